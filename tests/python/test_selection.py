"""The registry, the cost model and its explanations."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import DTYPES

import ck_tile_py as ck
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._registry import kernels_of

TARGETS = ["cpu", *gpu_targets()]
sizes = st.integers(0, 300) | st.integers(0, 2**22)
layouts = st.text("rc", min_size=3, max_size=3)


@pytest.mark.parametrize("arch", TARGETS)
@given(
    problem=st.builds(
        ck.GemmProblem, sizes, sizes, sizes | st.just(2**33), st.sampled_from(DTYPES), layouts
    )
)
def test_every_problem_has_a_kernel_and_every_kernel_a_verdict(arch, problem):
    assume(problem.m * problem.n <= 2**40)  # No memory holds more.
    explanation = ck.explain(problem, arch)
    assert explanation.kernel == ck.select(problem, arch)
    assert (explanation.kernel.arch, explanation.kernel.config.dtype) == (arch, problem.dtype)
    times = [estimate.seconds for estimate in explanation.ranking]
    assert times == sorted(times)
    assert all(refusal.reason for refusal in explanation.refused)
    judged = [verdict.kernel for verdict in (*explanation.ranking, *explanation.refused)]
    assert sorted(map(str, judged)) == sorted(
        n for n, k in kernels_of(arch).items() if k.op == "gemm"
    )


def test_an_explanation_reads_as_a_report():
    problem = ck.GemmProblem(4095, 4097, 4099, dtype="bf16")
    lines = str(ck.explain(problem, arch="gfx942")).splitlines()
    assert lines[0] == "gemm 4095x4097x4099 bf16 rcr on gfx942 with 304 compute units"
    assert f"us  {ck.select(problem, 'gfx942')}  (copies both operands" in lines[2]
    assert "Refused, as it takes fp16, and the operands are bf16:" in lines
    assert "Refused, as it reads layout rrr, and the problem is rcr:" in lines


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201", "sm_80", "sm_90a"])
def test_tiles_follow_the_shape_and_the_compute_units(arch):
    def area(m, n, k, **keywords):
        config = ck.select(ck.GemmProblem(m, n, k), arch, **keywords).config
        return config.tile_m * config.tile_n

    assert area(8192, 8192, 8192) > area(8, 4096, 4096)
    assert area(1024, 1024, 4096, compute_units=8) > area(1024, 1024, 4096, compute_units=512)


@pytest.mark.parametrize("layout", ["rcr", "rrr", "crr", "ccr"])
def test_tf32_is_chosen_only_when_allowed(layout):
    for allowed in (False, True):
        problem = ck.GemmProblem(4096, 4096, 4096, "fp32", layout, allow_tf32=allowed)
        assert bool(ck.select(problem, "sm_90").config.tf32) == allowed


def test_nvidia_transposes_fp32_only_for_a_product_that_repays_the_copy():
    def layout_for(m):
        return ck.select(ck.GemmProblem(m, 4096, 4096, "fp32", "rrr"), "sm_90").config.layout

    assert (layout_for(4096), layout_for(8)) == ("rcr", "rrr")


@pytest.mark.parametrize("tf32", [False, True])
def test_a_transposed_copy_is_explained_and_has_a_limit(tf32):
    def explained(n):
        return ck.explain(ck.GemmProblem(8192, n, 16384, "fp32", "rrr", allow_tf32=tf32), "sm_90")

    assert explained(16384).ranking[0].remark == "copies one operand to transpose it"
    beyond = explained(16388)
    assert not any(each.remark for each in beyond.ranking)
    assert any(
        "transposed copy of an operand, over 1 GiB" in each.reason for each in beyond.refused
    )


def test_the_narrow_tile_is_hoppers_own_only_on_request():
    def pipeline_of(**fields):
        config = ck.KernelConfig(arch="sm_90", dtype="fp16", tile_m=64, tile_n=32, **fields)
        return config.resolve()[0].pipeline

    assert (pipeline_of(), pipeline_of(pipeline="tma")) == ("compv4", "tma")


def test_a_few_rows_by_a_small_weight_take_narrow_tiles():
    def width_for(n):
        return ck.select(ck.GemmProblem(8, n, 2048, "bf16"), "sm_90").config.tile_n

    assert width_for(2048) == 32 < width_for(16384)


def test_one_problem_has_one_form():
    assert ck.GemmProblem(1, 2, 3, "float16", out_dtype="fp16") == ck.GemmProblem(1, 2, 3)
    assert str(ck.GemmProblem(1, 2, 3, out_dtype="fp32")) == "gemm 1x2x3 fp16 to fp32 rcr"


def test_the_default_target_is_the_first_gpu_or_the_cpu():
    present = ck.devices()
    assert present[0].name == "cpu"
    assert ck.select(ck.GemmProblem(64, 64, 64)).arch == present[min(1, len(present) - 1)].arch


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ck.GemmProblem(-1, 1, 1), ValueError, "m is -1"),
        (lambda: ck.GemmProblem(1, 1.5, 1), TypeError, "n is 1.5"),
        (lambda: ck.GemmProblem(1, 1, 1, dtype="fp64"), TypeError, "must be one of fp32, fp16"),
        (lambda: ck.GemmProblem(1, 1, 1, layout="nt"), ValueError, "layout is 'nt'"),
        (lambda: ck.select((1, 1, 1)), TypeError, "problem is a tuple"),
        (lambda: ck.select(ck.GemmProblem(1, 1, 1), "mi300"), ck.ConfigError, "nearest is gfx942"),
        (
            lambda: ck.explain(ck.GemmProblem(1, 1, 1), compute_units=0),
            ValueError,
            "compute_units is 0",
        ),
        (
            lambda: ck.select(ck.GemmProblem(2**48, 2**48, 1), "gfx942"),
            ck.UnsupportedError,
            "no built-in kernel can run(?s:.*)31-bit coordinates",
        ),
        (lambda: ck.registry().filter(op="gemn"), ValueError, "op is 'gemn'"),
        (lambda: ck.registry().filter(layout="RCR"), ValueError, "layout is 'RCR'"),
        (lambda: ck.registry().filter(tile=64), TypeError, "tile is not a field"),
        (lambda: ck.registry()["gemm_cpu_fp32_portable"], KeyError, "the nearest is gemm_cpu_fp32"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_the_registry_holds_the_built_targets():
    registry = ck.registry()
    assert {kernel.arch for kernel in registry} == set(ck.built_targets()) >= {"cpu"}
    assert all(registry[kernel.name] is kernel and kernel in registry for kernel in registry)
    subset = registry.filter(op="gemm", arch="CPU", dtype="float16")
    assert len(subset.filter(tf32=False)) == len(subset)
    assert 0 < len(subset) < len(registry)
    assert {(k.op, k.arch, k.config.dtype) for k in subset} == {("gemm", "cpu", "fp16")}


def test_built_in_gpu_kernels_have_code_and_do_not_spill():
    kernels = [kernel for kernel in ck.registry() if kernel.arch != "cpu"]
    if not kernels:
        pytest.skip("no GPU target was built")
    for kernel in kernels:
        assert kernel.code_object.startswith(b"\x7fELF")
        assert kernel.name.encode() in kernel.code_object
        resources = kernel.resources
        assert resources.spills == 0 < min(resources.vgprs, resources.occupancy)
