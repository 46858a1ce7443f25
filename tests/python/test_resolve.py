"""Autofill, autocorrection and wildcards."""

import dataclasses
import itertools
import pickle
import random

import numpy as np
import pytest
from support import check_gemm, operands
from test_configs import SAMPLE

import ck_tile_py as ck
from ck_tile_py._generator.config import FIELDS, given_fields
from ck_tile_py._generator.instance import recipe_of
from ck_tile_py._generator.kinds import choices_of
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._registry import kernels_of

SMALL = dataclasses.replace(SAMPLE, tile_m=128, tile_n=128)


def changes(config):
    return {each.field: each.new for each in config.resolve()[1]}


@pytest.mark.parametrize("arch", ["cpu", *gpu_targets()])
def test_a_valid_config_is_never_rewritten(arch):
    assert SAMPLE.resolve() == (SAMPLE, [])
    for kernel in kernels_of(arch).values():
        assert kernel.config.resolve() == (kernel.config, [])
        assert kernel.config.expand() == [kernel.config]
        recipe = recipe_of(kernel.config)
        for name, values in choices_of(type(recipe), vars(recipe)).items():
            assert getattr(recipe, name) in values


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"tile_k": 256},
        {"wave_m": 3},
        {"tile_m": 16, "warp_tile_k": 16},
        {"scheduler": "interwave"},
        {"arch": "sm_90", "warp_tile_n": 256},
        {"arch": "gfx90a", "dtype": "fp8", "dtype_b": "bf8"},
        {"arch": "cpu", "layout": "rrr"},
    ],
    ids=str,
)
def test_autofill_suits_the_given_fields_and_is_no_correction(given):
    config, corrections = ck.KernelConfig(**given).resolve()
    assert corrections == config.problems() == ck.KernelConfig(**given).problems() == []
    assert given.items() <= given_fields(config).items()
    assert recipe_of(config).fits_registers
    assert config.pipeline not in (None, "preshuffle")


def test_autofill_never_lowers_precision():
    assert not ck.KernelConfig(arch="sm_90a", dtype="fp32", tile_n=256).resolve()[0].tf32


@pytest.mark.parametrize(
    ("change", "mended"),
    [
        ({"tile_m": 100}, {"tile_m": 128}),
        ({"tile_m": 94}, {"tile_m": 64}),
        ({"tile_m": 200}, {"tile_m": 192}),
        ({"tile_k": 40}, {"tile_k": 32}),
        ({"tile_k": 128}, {"tile_k": 64}),
        ({"wave_m": 3}, {"wave_m": 4}),
        ({"wave_k": 2}, {"wave_k": 1}),
        ({"warp_tile_k": 64}, {"warp_tile_k": 16}),
        ({"warp_tile_n": 64}, {"warp_tile_n": 32}),
        ({"tile_m": 4096, "tile_n": 4096}, {"tile_m": 256, "tile_n": 256}),
        ({"arch": "gfx1100", "wave_n": 4}, {"warp_tile_m": 16, "warp_tile_n": 16}),
        ({"scheduler": "interwave"}, {"scheduler": "intrawave"}),
        ({"pipeline": "compv6"}, {"pipeline": "compv4"}),
        ({"pipeline": " CompV3"}, {"pipeline": "compv3"}),
        ({"epilogue": "defualt"}, {"epilogue": "default"}),
        # The operands' layout is not ours to change.
        ({"arch": "gfx950", "pipeline": "comp_async", "layout": "any"}, {"pipeline": "compv4"}),
        ({"cluster_m": 2}, {"cluster_m": None}),
        ({"tile_m": "64", "tile_n": 0, "tile_k": 32.0}, {"tile_m": 64, "tile_n": 64, "tile_k": 32}),
    ],
    ids=str,
)
def test_a_correction_goes_to_the_nearest_valid_value(change, mended):
    assert changes(dataclasses.replace(SMALL, **change)) == mended


def test_a_correction_says_why():
    config, (correction,) = dataclasses.replace(SAMPLE, tile_k=64).resolve()
    assert config == SAMPLE
    reason = "it needs 131072 bytes of LDS, and gfx942 has 65536"
    assert correction == ck.Correction("tile_k", 64, 32, reason)
    assert pickle.loads(pickle.dumps(correction)) == correction
    assert changes(ck.KernelConfig(arch="sm_90a", cluster_m=4)) == {"cluster_m": 2}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"arch": "gfx9420"}, "the nearest is gfx942"),
        ({"op": "gem"}, "the nearest is gemm"),
        ({"dtype": "bfp16"}, "the nearest is fp16"),
        ({"dtype": "fp16", "dtype_b": "int8"}, "must be fp16 with dtype fp16"),
        ({"tile_m": "large"}, "tile_m is 'large'"),
        ({"tile_m": float("nan")}, "tile_m is nan"),
        ({"tile_m": [64, 128]}, r"tile_m is \[64, 128\]"),
        ({"tile_m": np.arange(3)}, "tile_m is array"),
        ({"pipeline": 4}, "pipeline is 4"),
    ],
    ids=str,
)
def test_what_cannot_be_guessed_is_refused(given, words):
    with pytest.raises(ck.ConfigError, match=words):
        ck.KernelConfig(**given).resolve()
    assert ck.KernelConfig(**given).expand() == []


def wild_config(generator):
    sizes = [1, 2, 3, 4, 8, 16, 24, 32, 64, 100, 128, 256, 1000]
    values = {
        "arch": ["cpu", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_90a"],
        "dtype": ["fp32", "fp16", "fp8", "bf8_fnuz", "int8"],
        "layout": ["rcr", "rrr", "ccr", "any"],
        "pipeline": [
            "mem",
            "compv3",
            "compv4",
            "comp_async",
            "tma",
            "preshuffle",
            "pingpong",
            "direct",
        ],
        "scheduler": ["intrawave", "interwave"],
        "epilogue": ["cshuffle", "default"],
        "block_scales": [False, True],
        **{name: sizes for name in FIELDS if name.startswith(("tile", "wave", "warp"))},
    }
    share = generator.choice([0.3, 0.6, 1])
    given = {name: generator.choice(values[name]) for name in values if generator.random() < share}
    return ck.KernelConfig(**given)


@pytest.mark.parametrize("seed", range(40))
def test_any_config_resolves_to_a_valid_one_that_keeps_all_it_can(seed):
    config = wild_config(random.Random(seed))
    resolved, corrections = config.resolve()
    assert resolved.problems() == []
    assert resolved.resolve() == (resolved, [])
    assert bool(corrections) == bool(config.problems())
    changed = {n: v for n, v in given_fields(config).items() if getattr(resolved, n) != v}
    assert changed == {each.field: each.old for each in corrections}
    for each in corrections:
        assert each.reason and each.new == getattr(resolved, each.field)
        assert dataclasses.replace(resolved, **{each.field: each.old}).problems()
        if type(each.new) is int:
            others = dataclasses.replace(resolved, **{each.field: "*"}).expand()
            gaps = [abs(getattr(other, each.field) - each.old) for other in others]
            assert abs(each.new - each.old) == min(gaps)


@pytest.mark.parametrize(
    ("base", "trials"),
    [
        (SMALL, {"wave_m": range(1, 20), "wave_n": range(1, 20), "warp_tile_k": range(4, 68, 4)}),
        (SMALL, {"tile_m": range(16, 1100, 16), "tile_n": range(16, 1100, 16)}),
        (
            SMALL,
            {"warp_tile_m": [8, 16, 32, 64], "warp_tile_n": [16, 32], "tile_k": range(8, 300, 8)},
        ),
        (
            ck.KernelConfig(arch="sm_90a", pipeline="tma"),
            {"tile_m": range(32, 300, 32), "tile_n": range(8, 400, 8), "cluster_m": [1, 2, 4]},
        ),
        (
            ck.KernelConfig(arch="cpu", dtype="bf16"),
            {"isa": ["portable", "avx2", "avx512", "avx512_bf16", "amx_bf16"]},
        ),
    ],
)
def test_wildcards_find_what_trying_everything_finds(base, trials):
    tried = (
        dataclasses.replace(base, **dict(zip(trials, values, strict=True)))
        for values in itertools.product(*trials.values())
    )
    valid = {config.resolve()[0] for config in tried if not config.problems()}
    found = dataclasses.replace(base, **dict.fromkeys(trials, ck.ANY_INT)).expand()
    assert len(found) == len(valid) > 1
    assert set(found) == valid


def test_wildcards_of_words_targets_and_types():
    pairs = {
        (c.pipeline, c.scheduler) for c in ck.KernelConfig(pipeline="*", scheduler=-1).expand()
    }
    assert pairs == {("mem", "interwave")} | {
        (pipeline, "intrawave")
        for pipeline in ("mem", "compv3", "compv4", "preshuffle", "pingpong")
    }
    asynchronous = ck.KernelConfig(arch="*", pipeline="comp_async")
    assert [config.arch for config in asynchronous.expand()] == ["gfx950", "sm_80", "sm_90a"]
    assert asynchronous.problems() == []
    assert asynchronous.resolve() == (asynchronous.expand()[0], [])
    # The 8-bit floats that it lacks would be its bf16 kernel again.
    dtypes = [config.dtype for config in ck.KernelConfig(arch="gfx942", dtype="*").expand()]
    assert dtypes == ["fp32", "fp16", "bf16", "fp8_fnuz", "bf8_fnuz", "int8"]
    hopper = ck.KernelConfig(arch="sm_90a", pipeline="*", scheduler="*").expand()
    assert ("tma", None) in {(config.pipeline, config.scheduler) for config in hopper}
    assert "wave_k is 2" in ck.KernelConfig(tile_m="*", wave_k=2).problems()[0]


def test_too_many_wildcards_are_refused():
    with pytest.raises(ck.ConfigError, match="past a million configs"):
        ck.KernelConfig(**dict.fromkeys(FIELDS, "*")).expand()


def test_in_a_call_a_wildcard_is_a_field_left_out():
    config = ck.KernelConfig(arch="*", dtype="*", layout="*", isa="*", pipeline="direct")
    check_gemm("cpu", *operands(9, 9, 9, "bf16", "rrr"), kernel=config)
    assert (ck.last_kernel().config.dtype, ck.last_kernel().config.pipeline) == ("bf16", "direct")


def test_a_config_takes_what_it_can_from_the_call():
    small = {"tile_m": 32, "tile_n": 64}
    a, b = operands(40, 72, 264, "fp8", "rrr")
    scales = {"scale_a": np.full((40, 3), 2, np.float32), "scale_b": np.ones((3, 1), np.float32)}
    check_gemm("sim:gfx90a", a, b, kernel=ck.KernelConfig(dtype="bf16", **small), **scales)
    assert (ck.last_kernel().config.layout, ck.last_kernel().config.block_scales) == ("rrr", True)
    # This pipeline has no rrr kernel, so its operand is copied.
    check_gemm("sim:gfx950", a, b, kernel=ck.KernelConfig(pipeline="preshuffle", **small))
    assert (ck.last_kernel().config.layout, ck.last_kernel().config.dtype) == ("rcr", "fp8")
