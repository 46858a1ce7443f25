"""Attention's configs, names, registries and files."""

import json
import warnings
from pathlib import Path

import pytest
from support import draw
from test_kernel_files import edited

import ck_tile_py as ck
from ck_tile_py._generator.build_sets import read_recipes
from ck_tile_py._generator.config import ATTENTION_OPS, DTYPES_OF_OP
from ck_tile_py._generator.names import recipe_named
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._lookup import kernel_of, kernels_of

FILES = Path(__file__).parent / "kernel_files"
TARGETS = ["cpu", *gpu_targets()]


def load(document):
    """The kernels, and what the warning says."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        registry = ck.Registry.from_json(json.dumps(document))
    return list(registry), "\n".join(str(each.message) for each in caught)


def sample(name):
    return json.loads((FILES / f"{name}.json").read_text())


@pytest.mark.parametrize("arch", TARGETS)
def test_every_operation_and_type_has_a_default_and_a_kernel_for_everything(arch):
    for op in ATTENTION_OPS:
        for dtype in DTYPES_OF_OP[op]:
            config, corrections = ck.KernelConfig(op=op, arch=arch, dtype=dtype).resolve()
            assert (config.problems(), corrections) == ([], [])
            hardest = ck.AttentionProblem(2, 6, 9, 70, 255, dtype, op=op, bias=True, dropout=0.1)
            assert ck.select(hardest, arch).op == op


@pytest.mark.parametrize("arch", ["cpu", "gfx942", "gfx1201", "sm_90a"])
def test_a_name_spells_out_its_config(arch):
    kernels = [kernel for kernel in kernels_of(arch).values() if kernel.op in ATTENTION_OPS]
    assert {kernel.op for kernel in kernels} == set(ATTENTION_OPS)
    for kernel in kernels:
        assert recipe_named(kernel.name).name == kernel.name
        assert kernel_of(kernel.config) is kernel
    assert recipe_named(kernels[0].name + "_terms_terms") is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"op": "attention_backward", "dtype": "fp8"}, "must be one of fp32, fp16, bf16"),
        ({"op": "attention", "dtype": "int8"}, "must be one of fp32, fp16, bf16, fp8"),
        ({"op": "attention", "head_dim": 257}, "head_dim is 257, but must be at most 256"),
        ({"op": "attention", "arch": "cpu", "head_dim_v": 512}, "must be at most 256"),
        ({"op": "attention", "layout": "rcr"}, "layout does not apply"),
        ({"op": "attention", "pipeline": "compv4"}, "must be qr"),
        ({"op": "gemm", "head_dim": 64}, "head_dim does not apply"),
    ],
)
def test_problems_name_the_rule(fields, words):
    assert words in "; ".join(ck.KernelConfig(**fields).problems())


@pytest.mark.parametrize("op", ATTENTION_OPS)
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90a"])
@pytest.mark.parametrize("size", [1, 65, 129])
def test_a_correction_never_shrinks_a_head(op, arch, size):
    given = ck.KernelConfig(op=op, arch=arch, head_dim=size, score_terms=True, tile_m=100)
    config, corrections = given.resolve()
    assert config.problems() == []
    assert size <= config.head_dim < size + 64 and config.score_terms
    assert all(each.reason for each in corrections)
    assert "tile_m" in {each.field for each in corrections} <= {"tile_m", "head_dim"}


def test_a_head_that_no_kernel_takes_is_not_corrected():
    with pytest.raises(ck.ConfigError, match="head_dim is 512"):
        ck.KernelConfig(op="attention", head_dim=512).resolve()


@pytest.mark.parametrize("op", ATTENTION_OPS)
def test_wildcards_and_filters(op):
    pattern = ck.KernelConfig(op=op, arch="gfx950", head_dim="*", score_terms="*")
    configs = pattern.expand()
    assert {(c.head_dim, c.score_terms) for c in configs} >= {(64, False), (256, True)}
    assert not any(config.problems() for config in configs)
    registry = ck.Registry().add(pattern)
    assert len(registry) == len(configs)
    (kernel,) = registry.filter(op=op, head_dim=64, score_terms=False)
    assert (kernel.config.head_dim, kernel.config.pipeline) == (64, "qr")
    every_op = ck.KernelConfig(op="*", arch="gfx950", head_dim=64).expand()
    assert [config.op for config in every_op] == list(ATTENTION_OPS)


def test_a_config_takes_what_it_lacks_from_the_call():
    q, v = draw((1, 2, 5, 40), "bf16"), draw((1, 2, 5, 8), "bf16")
    config = ck.KernelConfig(tile_m=32, tile_n=32)
    ck.attention(q, q, v, softcap=5, kernel=config, device="sim:gfx942")
    ran = ck.last_kernel().config
    assert (ran.op, ran.arch, ran.dtype, ran.tile_m) == ("attention", "gfx942", "bf16", 32)
    assert (ran.head_dim, ran.head_dim_v, ran.score_terms) == (64, 32, True)
    ck.attention_kvcache(q, q, v, 5, kernel=ck.KernelConfig(isa="portable"))
    assert (ck.last_kernel().op, ck.last_kernel().config.isa) == ("attention_kvcache", "portable")
    for fields, words in [
        ({"head_dim": 32}, "its head_dim is 32, and q's head size is 40"),
        ({"score_terms": False}, "no score_terms, and the problem has a soft cap"),
        ({"op": "gemm"}, "gemm"),
    ]:
        with pytest.raises(ck.UnsupportedError, match=words):
            ck.attention(q, q, v, softcap=5, kernel=ck.KernelConfig(**fields), device="sim:gfx942")


def test_an_export_has_the_oldest_version_that_holds_it():
    registry = ck.Registry("mixed").add(ck.KernelConfig())
    assert json.loads(registry.to_json())["format_version"] == 2
    registry.add(ck.KernelConfig(op="attention_kvcache", dtype="fp8", head_dim=64), priority=3)
    document = json.loads(registry.to_json())
    signature = document["kernels"][0]["signature"]
    assert (document["format_version"], signature["dtype_c"], signature["head_dim"]) == (
        3,
        "bf16",
        64,
    )
    assert ck.Registry.from_json(registry.to_json()).to_json() == registry.to_json()


def test_a_kernel_set():
    entry = {"op": ["attention", "attention_kvcache"], "arch": "cdna4", "head_dim": [64, 72]}
    kernels, said = load({"format_version": 3, "kernels": [entry | {"tile": "64x64"}]})
    assert [(k.op, k.config.head_dim, k.config.tile_n) for k in kernels] == [
        ("attention", 64, 64),
        ("attention_kvcache", 64, 64),
    ]
    assert "2 pruned" in said


def test_ck_s_generator_configs_are_corrected_with_reasons():
    (forward, backward), said = load(sample("ck_fmha_codegen"))
    config = forward.config
    assert (config.op, config.arch, config.dtype) == ("attention", "gfx942", "bf16")
    assert (config.head_dim, config.head_dim_v, config.score_terms) == (96, 96, True)
    assert (config.tile_m, config.tile_n, config.wave_m, config.warp_tile_m) == (128, 128, 4, 32)
    assert "head_dim: 80 -> 96 (head_dim is 80" in said
    assert "pipeline: 'qr_async' -> 'qr'" in said
    assert "[1]: passed over" in said
    assert (backward.op, backward.config.head_dim) == ("attention_backward", 64)


def test_ck_s_other_forms_are_taken_as_written():
    (kernel,), said = load(sample("ck_fmha_config"))
    assert (kernel.name, said) == (
        "attention_kvcache_gfx950_fp16_qr_h64x64_t64x64_w4x1_i16x16_terms",
        "",
    )
    (kernel,), said = load(sample("ck_fmha_export"))
    assert kernel.name.startswith("attention_gfx942_bf16_qr_h192x128_t128x32_") and not said
    assert kernel.config.score_terms
    (kernel,) = ck.Registry.load(FILES / "ck_fmha_config.json", arch="gfx1201")
    assert kernel.arch == "gfx1201"


def test_ck_s_fp8_is_not_taken_for_ours_in_silence():
    (kernel,), said = load(edited("ck_fmha_config.json", "data_type", "fp8fp32"))
    assert kernel.config.dtype == "fp8" and "OCP's encoding, and gives bf16" in said


def test_the_build_corrects_ck_s_configs_too(capsys):
    files = [FILES / "ck_fmha_codegen.json"]
    assert len(read_recipes(files, ["gfx942"], [], ["attention"], are_users=True)) == 2
    assert "corrected" in capsys.readouterr().err
    assert not read_recipes(files, ["gfx942"], [], ["gemm"], are_users=True)
    assert "CK_TILE_OPS leaves out its attention kernels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file", "path", "value", "words"),
    [
        ("config", "family", "fwd_appendkv", "passed over.*gives no kernel"),
        ("config", "family", "fwdd", "family: unknown value 'fwdd'; the nearest is fwd"),
        ("config", "data_type", "bf8", "no kernels for attention of type bf8"),
        ("config", "data_type", "mxfp4", "no kernels for mxfp4"),
        ("config", "hdim_q", 512, "head_dim is 512"),
        ("config", "hdim", 64, "unknown key 'hdim'"),
        ("config", "bias", "learned", "bias: unknown value"),
        ("config", "gfx_arch", "gfx1250", "unknown target"),
        ("codegen", "0.algorithm.tile", [128, 128], "it has 2 sizes, but must have 6 or 9"),
        ("codegen", "0.signature.mask", 7, r"\[0\].signature.mask: it is 7"),
        ("codegen", "2.signature.data_type", "fp8", "must be one of fp32, fp16, bf16"),
    ],
)
def test_what_ck_s_files_may_not_say(file, path, value, words):
    with pytest.raises(ck.ConfigError, match=words):
        load(edited(f"ck_fmha_{file}.json", path, value))
