"""Convolution's configs, registries and files."""

import json
import re
from dataclasses import replace

import pytest
from test_kernel_files import FILES, edited, names, read

import ck_tile_py as ck
from ck_tile_py import KernelConfig
from ck_tile_py._generator.config import CONV_LAYOUTS, CONV_OPS
from ck_tile_py._generator.names import recipe_named
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._lookup import kernels_of

pytestmark = pytest.mark.filterwarnings("error")
TARGETS = ("cpu", *gpu_targets())
WIDE = {"min": 1, "max": 9999}


def built_in(arch):
    return [kernel for kernel in kernels_of(arch).values() if kernel.op in CONV_OPS]


@pytest.mark.parametrize("arch", TARGETS)
def test_every_target_has_every_direction_and_type(arch):
    wanted = {(op, dtype) for op in CONV_OPS for dtype in ("fp32", "fp16", "bf16")}
    assert {(kernel.op, kernel.config.dtype) for kernel in built_in(arch)} == wanted
    for op, dtype in wanted:
        config, corrections = KernelConfig(op=op, arch=arch, dtype=dtype).resolve()
        assert not (corrections or config.problems() or config.tf32)
    for kernel in built_in(arch):
        assert kernel.config.resolve() == (kernel.config, [])
        assert recipe_named(kernel.name), f"{kernel} cannot be read from its name"


@pytest.mark.parametrize("arch", ["cpu", "gfx942", "sm_90a"])
@pytest.mark.parametrize("op", CONV_OPS)
def test_every_spelling_of_the_layout_means_one_kernel(arch, op):
    layouts = [None, "*", CONV_LAYOUTS[op], "nhwc", "nchw", "nhwgc", "ngcdhw", "nwgc_gkxc_nwgk"]
    configs = [KernelConfig(op=op, arch=arch, layout=layout) for layout in layouts]
    assert len(ck.Registry().add([config.resolve()[0] for config in configs])) == 1
    assert len(read([{"op": op, "arch": arch, "isa": "avx2" if arch == "cpu" else None,
                      "layout": layouts[2:]}])) == 1  # fmt: skip

    wrong = replace(configs[0], layout="ccr")
    assert f"or be {CONV_LAYOUTS[op]}, nhwc or nchw" in wrong.problems()[0]
    config, (correction,) = wrong.resolve()
    assert config == configs[0].resolve()[0]
    assert (correction.field, correction.reason) == ("layout", wrong.problems()[0])


def test_a_gemm_has_no_tensor_layout():
    assert "layout is 'nhwc'" in KernelConfig(layout="nhwc").problems()[0]


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"tile_m": 100, "wave_m": 2, "warp_tile_m": 32}, "tile_m", "2 x 32"),
        ({"pipeline": "preshuffle"}, "pipeline", "must be one of"),
        ({"pipeline": "tma"}, "pipeline", "on gfx942"),
        ({"head_dim": 64}, "head_dim", "does not apply"),
        ({"block_scales": True}, "block_scales", "block_scales"),
    ],
)
def test_an_invalid_config_is_explained_and_corrected(fields, field, words):
    config = KernelConfig(op="conv_backward_weight", **fields)
    assert words in config.problems()[0]
    mended, (correction,) = config.resolve()
    assert (correction.field, mended.problems()) == (field, [])


@pytest.mark.parametrize("fields", [{"dtype": "fp8"}, {"dtype_b": "bf16"}, {"op": "conv2d"}])
def test_the_identity_is_never_guessed(fields):
    with pytest.raises(ck.ConfigError, match=next(iter(fields))):
        KernelConfig(**{"op": "conv", **fields}).resolve()


def test_hopper_defaults_to_its_own_kernel_but_never_to_tf32():
    def pipeline(**fields):
        return KernelConfig(op="conv", arch="sm_90a", **fields).resolve()[0].pipeline

    assert pipeline() == pipeline(dtype="fp32", tf32=True) == "tma"
    assert "tma" not in (pipeline(dtype="fp32"), pipeline(scheduler="interwave"))


def test_wildcards():
    found = KernelConfig(op="*", arch="gfx950", tile_m=64, tile_n=64, pipeline="*").expand()
    pipelines = {op: {each.pipeline for each in found if each.op == op} for op in CONV_OPS}
    assert {"mem", "compv3", "compv4", "comp_async", "pingpong"} <= pipelines["conv_backward_data"]
    assert pipelines["conv_backward_data"] == pipelines["conv"]
    assert not any(config.problems() for config in found)


def test_filters_and_exports():
    everything = ck.Registry("all").add(list(kernels_of("sm_90a").values()) + built_in("cpu"))
    registry = everything.filter(layout="nchw")
    assert set(registry) == {*built_in("sm_90a"), *built_in("cpu")}
    assert set(everything.filter(op="conv", layout="nhwgc")) == set(registry.filter(op="conv"))
    text = registry.to_json()
    assert json.loads(text)["format_version"] == 3
    assert ck.Registry.from_json(text).to_json() == text


def test_cks_sweep_is_pruned_with_reasons():
    with pytest.warns(UserWarning, match=r"4 pruned \(tile not a multiple"):
        registry = ck.Registry.load(FILES / "ck_conv_sweep.json")
    assert registry.name == "conv_training"
    assert names(registry) == [
        f"conv_backward_data_gfx942_bf16_rrr_compv3_cshuffle_intrawave_{m}x64x32_2x2x1_32x32x16"
        for m in (64, 128)
    ]


def test_cks_registry():
    registry = ck.Registry.load(FILES / "ck_conv_registry.json")
    assert (registry.name, names(registry)) == (
        "layers",
        [
            "conv_gfx942_fp16_rcr_compv4_cshuffle_intrawave_128x128x32_2x2x1_32x32x16",
            "conv_backward_weight_gfx950_bf16_crr_mem_cshuffle_interwave_64x64x64_2x2x1_16x16x32",
        ],
    )


def test_cks_nominal_tile_m_is_filled_in():
    document = edited("ck_conv_registry.json", "kernels.0.algorithm.tile_m", 1)
    document["kernels"][1]["algorithm"]["num_groups_to_merge"] = 4
    with pytest.warns(UserWarning, match="merge: our kernels have no such"):
        assert [kernel.config.tile_m for kernel in read(document)] == [128, 64]
    document["kernels"][0]["algorithm"]["tile_k"] = 128
    with pytest.warns(UserWarning, match=r"tile_k: 128 -> 64 \(it needs \d+ bytes of LDS"):
        assert next(iter(read(document))).config.tile_m == 128


@pytest.mark.parametrize(
    ("entry", "start"),
    [
        ({"variant": "2d_bwdw", "dtype": "bf16", "wave_m": 2}, "conv_backward_weight_gfx90a_bf16"),
        ({"layout": "ngchw", "pipeline": "mem"}, "conv_gfx90a_fp16_rcr_mem"),
        ({"name": "conv_bwdd_bf16_2d_compv4_128x128"}, "conv_backward_data_gfx90a_bf16_rrr_compv4"),
        (
            {"name": "grouped_conv_fwd_fp16_nwgc_1d_mem_default_interwave_64x32x64_2x1x1_16x16x16"},
            "conv_gfx90a_fp16_rcr_mem_default_interwave_64x32x64_2x1x1_16x16x16",
        ),
    ],
)  # fmt: skip
def test_cks_lone_configs(entry, start):
    for document in (entry, [entry]):
        (name,) = names(read(document, arch="gfx90a"))
        assert name.startswith(start)


@pytest.mark.parametrize(
    ("file", "path", "value", "words"),
    [
        ("sweep", "datatype.output", "fp32", "mixes bf16 and fp32"),
        ("sweep", "datatype.input", "int8", "convolution of type int8"),
        ("sweep", "datatype.acc", "fp16", "sums of type fp16"),
        ("sweep", "variant", "bwd_dta", "the nearest is bwd_data"),
        ("sweep", "ndim", 4, "ndim: it is 4"),
        ("sweep", "layout", "rcr", "such as nhwgc"),
        ("sweep", "gpu_target", "gfx950", "targets twice"),
        ("sweep", "vector_config.vector_size_d", 4, "vector_config: unknown key"),
        ("sweep", "tile_config.wave_m", 2, "wave_m is there twice"),
        ("sweep", "tile_config", {"tile_m": WIDE, "tile_n": WIDE}, "a million"),
        ("registry", "kernels.1.algorithm.wave_n", 2, "kernels[1]: wave and wave_n both"),
        ("registry", "kernels.0.algorithm.warp", "32x32", "algorithm.warp: it is '32x32'"),
        ("registry", "kernels.0.algorithm.warp_m", 2, "unknown key 'warp_m'"),
    ],
)  # fmt: skip
def test_what_is_unknown_or_lacking_is_refused_with_its_place(file, path, value, words):
    with pytest.raises(ck.ConfigError, match=re.escape(words)):
        read(edited(f"ck_conv_{file}.json", path, value))
