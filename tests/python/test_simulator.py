"""The simulator's counts and limits, and faults planted in the real kernels."""

import os

import numpy as np
import pytest
from support import GFX, check_gemm, operands, run_python

import ck_tile_py as ck
from ck_tile_py._generator.paths import INCLUDE_DIR
from ck_tile_py._registry import kernels_of


def record(config, device="sim:gfx942", size=256):
    a, b = operands(size, size, size, config.dtype or "fp16")
    with ck.sim.record() as report:
        check_gemm(device, a, b, kernel=config, schedule=ck.DataParallel())
    return report


@pytest.mark.parametrize(
    ("target", "products"), list(zip(GFX, [16**3, 16**3, 2 * 16**3, 16**3, 16**3], strict=True))
)
def test_every_product_is_made_once_on_the_matrix_unit(target, products):
    report = record(ck.KernelConfig(tile_m=128, tile_n=128), f"sim:{target}")
    assert report.matrix_instructions == 256**3 // products
    # Each operand is read by two tiles, and the result is written once.
    assert report.global_bytes == (2 + 2 + 1) * 256 * 256 * 2


def test_only_cshuffle_passes_the_result_through_lds():
    default, cshuffle = (record(ck.KernelConfig(epilogue=name)) for name in ("default", "cshuffle"))
    assert cshuffle.lds_bytes - default.lds_bytes == 2 * 256 * 256 * 4


@pytest.mark.parametrize(
    "kernel",
    [
        kernel
        for arch, byte_float in (("gfx942", "fp8_fnuz"), ("gfx950", "fp8"))
        for dtype in ("fp16", byte_float)
        for kernel in kernels_of(arch).values()
        if (kernel.op, kernel.config.dtype, kernel.config.dtype_b, kernel.config.layout)
        == ("gemm", dtype, None, "rcr")
    ],
    ids=str,
)
def test_main_loops_have_no_bank_conflicts(kernel):
    def conflicts(k):
        scale = np.ones((64, k // 128), np.float32) if kernel.config.block_scales else None
        a, b = operands(64, 64, k, kernel.config.dtype)
        with ck.sim.record() as report:
            ck.gemm(
                a,
                b,
                scale_a=scale,
                device=f"sim:{kernel.arch}",
                kernel=kernel,
                schedule=ck.DataParallel(),
            )
        return report.bank_conflicts

    assert conflicts(1024) == conflicts(256)


def test_preshuffled_weights_bypass_lds():
    config = ck.KernelConfig(wave_m=1, wave_n=4, pipeline="preshuffle", epilogue="default")
    a, b = operands(128, 128, 256, "fp16")
    weight = ck.preshuffle(b, device="sim:gfx942")
    with ck.sim.record() as report:
        ck.gemm(a, weight, device="sim:gfx942", kernel=config, schedule=ck.DataParallel())
    assert report.global_bytes == a.nbytes + b.nbytes + 128 * 128 * 2
    # A is stored once, with one step of zeros after it, and read by four waves.
    assert report.lds_bytes == (1 + 4) * a.nbytes + 128 * 32 * 2


def test_narrow_reads_do_conflict():
    assert (
        record(ck.KernelConfig(warp_tile_k=16, warp_tile_m=16, epilogue="default")).bank_conflicts
        > 0
    )


def test_a_report_ends_with_its_block():
    report = record(ck.KernelConfig())
    before = repr(report)
    record(ck.KernelConfig())
    assert repr(report) == before


def test_work_past_the_limit_is_refused_before_anything_runs():
    a = np.zeros((4096, 4096), np.float16)
    for operation, limit in ((ck.gemm, a), (ck.add, np.broadcast_to(a, (8, 4096, 4096)))):
        with ck.sim.record() as report, pytest.raises(ck.UnsupportedError, match=r"2\^32"):
            operation(a, limit, device="sim:gfx942")
        assert report.global_bytes == 0


@pytest.mark.parametrize(
    ("header", "right", "wrong", "pipeline", "words"),
    [
        (
            "wave/pipelines.hpp",
            "    multiply_stage(tile, lds, 0, [] {});\n    arch::block_barrier();\n  };",
            "    multiply_stage(tile, lds, 0, [] {});\n  };",
            "mem",
            "LDS race",
        ),
        (
            "wave/pipelines.hpp",
            "wait_for_steps<1>",
            "wait_for_steps<2>",
            "comp_async",
            "short wait",
        ),
        (
            "wave/pingpong.hpp",
            "free_a = a;",
            "free_a = a == 2 * kBytesOfA ? 0 : a + kBytesOfA;",
            "pingpong",
            "may not have landed",
        ),
        (
            "math/epilogue.hpp",
            "row >= item.row_end",
            "row > item.row_end",
            "compv3",
            "out-of-bounds global store",
        ),
    ],
    ids=["missing barrier", "short wait", "stage refilled too soon", "out-of-bounds store"],
)
def test_a_fault_planted_in_a_real_kernel_is_reported(
    tmp_path, header, right, wrong, pipeline, words
):
    source = (INCLUDE_DIR / "ckt" / header).read_text()
    assert source.count(right) == 1
    planted = tmp_path / "ckt" / header
    planted.parent.mkdir(parents=True)
    planted.write_text(source.replace(right, wrong))
    output = run_python(
        "a, b = np.ones((40, 1024), np.float16), np.ones((64, 1024), np.float16).T\n"
        f"config = ck.KernelConfig(tile_m=64, tile_n=64, tile_k=64, pipeline={pipeline!r})\n"
        "try:\n"
        "    ck.gemm(a, b, device='sim:gfx950', kernel=config)\n"
        "except ck.sim.SimulationError as error:\n"
        "    print(error)",
        CXX=f"{os.environ.get('CXX', 'c++')} -I{tmp_path}",
        CK_TILE_CACHE_DIR=tmp_path / "cache",
    )
    assert words.lower() in output.lower()
    assert f"gemm_gfx950_fp16_rcr_{pipeline}" in output
