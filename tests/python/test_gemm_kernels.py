"""Each built-in kernel, and each choice that a config can make."""

import numpy as np
import pytest
from support import GFX, GPU, arch_of, check_gemm, draw, nans, needs_gpu, operands, placed

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._registry import kernels_of


def exercise(device, kernel, dtype, layout):
    """Whole and ragged tiles, each remainder of the unrolled loops, and operands to realign."""
    layout = "rcr" if layout == "any" else layout

    def check(m, n, k, pad=0, **keywords):
        a, b = operands(m, n, k, dtype, layout, pad=pad)
        tf32 = bool(getattr(kernel, "config", kernel).tf32)
        check_gemm(device, a, b, kernel=kernel, allow_tf32=tf32, **keywords)

    check(264, 280, 136)
    ran = ck.last_kernel()
    depth = ran.config.tile_k or 32
    for steps in (1, 2, 3, 4, 15):
        check(24, 40, steps * depth - 8 * (steps % 2 and depth > 8))
    for activation in (None, "silu"):
        check(72, 264, 40, bias=placed(draw((264,), dtype)), alpha=0.5, activation=activation)
    check(67, 45, 133, pad=3, c=draw((67, 45), "fp32"), out=nans((67, 45), "fp32", pad=1))
    c = placed(draw((24, 264), dtype))
    check(24, 264, 16, c=c, out=c)
    check(1, 1, 1)
    return ran


def built_in(device, keep=lambda config: True):
    if device == "gpu" and len(ck.devices()) < 2:
        return [pytest.param(device, None, marks=needs_gpu, id="gpu")]
    kernels = [k for k in kernels_of(arch_of(device)).values() if k.op == "gemm" and keep(k.config)]
    return [pytest.param(device, kernel, id=f"{device[:3]}-{kernel}") for kernel in kernels]


def a_sample(config):
    return (config.dtype, config.layout) in {
        ("fp16", "rcr"),
        ("bf16", "crr"),
        ("bf16", "any"),
        ("fp32", "rrr"),
        ("fp32", "any"),
    }


@pytest.mark.parametrize(
    ("device", "kernel"),
    [
        *built_in("cpu"),
        *built_in("gpu"),
        *built_in("sim:gfx942"),
        *(case for arch in GFX if arch != "gfx942" for case in built_in(f"sim:{arch}", a_sample)),
    ],
)
def test_built_in_kernel(device, kernel):
    config = kernel.config
    if config.isa and not _runtime.cpu_supports(config.isa):
        with pytest.raises(ck.UnsupportedError, match=f"lacks {config.isa}"):
            ck.gemm(*operands(8, 8, 8, config.dtype), kernel=kernel)
        pytest.skip(f"this processor lacks {config.isa}")
    assert exercise(device, kernel, config.dtype, config.layout) == kernel


LOOPS = [
    ("mem", "intrawave"),
    ("mem", "interwave"),
    ("compv3", "intrawave"),
    ("compv4", "intrawave"),
]


@pytest.mark.parametrize("device", ["sim:gfx942", "sim:gfx1201", GPU])
@pytest.mark.parametrize(("pipeline", "scheduler"), LOOPS)
@pytest.mark.parametrize(
    ("epilogue", "dtype", "layout"), [("cshuffle", "fp16", "rrr"), ("default", "bf16", "ccr")]
)
def test_pipelines_schedulers_and_epilogues(device, pipeline, scheduler, epilogue, dtype, layout):
    config = ck.KernelConfig(
        tile_m=64, tile_n=96, tile_k=64, pipeline=pipeline, scheduler=scheduler, epilogue=epilogue
    )
    ran = exercise(device, config, dtype, layout).config
    assert (ran.pipeline, ran.scheduler, ran.epilogue) == (pipeline, scheduler, epilogue)
    assert (ran.dtype, ran.layout, ran.arch) == (dtype, layout, arch_of(device))


@pytest.mark.parametrize("device", ["sim:gfx950", GPU])
@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_loads_straight_to_lds(device, dtype):
    config = ck.KernelConfig(
        arch=arch_of(device), dtype=dtype, tile_m=64, tile_n=64, pipeline="comp_async"
    )
    if config.problems():
        pytest.skip(config.problems()[0])
    exercise(device, config, dtype, "rcr")


@pytest.mark.parametrize("device", ["sim:gfx942", "sim:gfx950", GPU])
@pytest.mark.parametrize(
    ("dtype", "side", "depth"),
    [
        ("fp16", 16, 16),
        ("bf16", 32, 8),
        ("fp16", 32, 16),
        ("fp32", 16, 4),
        ("fp32", 16, 8),
        ("fp32", 32, 4),
        ("fp32", 32, 8),
    ],
)
def test_warp_tiles(device, dtype, side, depth):
    warp_tile = {"warp_tile_m": side, "warp_tile_n": side, "warp_tile_k": depth}
    config = ck.KernelConfig(arch=arch_of(device), dtype=dtype, tile_m=64, tile_n=64, **warp_tile)
    if config.problems():
        pytest.skip(config.problems()[0])
    exercise(device, config, dtype, "rrr")


@needs_gpu
@pytest.mark.parametrize(
    ("layout", "tile"),
    [
        ("crr", (64, 64, 2)),
        ("rrr", (64, 256, 1)),
        ("rrr", (128, 192, 2)),
        ("ccr", (128, 80, 2)),
        ("rcr", (64, 240, 1)),
    ],
)
def test_hopper_tiles_outside_the_set(layout, tile):
    if arch_of("gpu") != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    config = ck.KernelConfig(tile_m=tile[0], tile_n=tile[1], cluster_m=tile[2], pipeline="tma")
    exercise("gpu", config, "bf16", layout)


@pytest.mark.parametrize(
    ("device", "kernel"), built_in("gpu", lambda config: config.pipeline == "tma")
)
@pytest.mark.parametrize("fused", [False, True])
def test_persistent_blocks_take_many_tiles(device, kernel, fused):
    config = kernel.config
    # Integers, so that the result is exact and the reference cheap.
    a, b = operands(3208, 3080, 200, config.dtype, config.layout)
    a[...], b[...] = np.sign(a), np.sign(b)
    bias = np.sign(draw((3080,), config.dtype)) if fused else None
    result = ck.gemm(a, b, bias=bias, device=device, kernel=kernel, allow_tf32=config.tf32)
    expected = a.astype(np.float32) @ b.astype(np.float32) + (
        bias.astype(np.float32) if fused else 0
    )
    assert np.array_equal(result.astype(np.float32), expected)


def test_a_named_kernel_stores_a_column_major_result():
    a, b = operands(72, 40, 64, "fp16", "rrr")
    for layout in ("rrr", "ccr"):
        kernel = ck.select(ck.GemmProblem(4096, 4096, 4096, "fp16", layout), "gfx942")
        check_gemm("sim:gfx942", a, b, out=nans((72, 40), "fp16", order="c"), kernel=kernel.name)
        assert ck.last_kernel() == kernel
