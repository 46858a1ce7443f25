"""Each built-in kernel, and each choice that a config can make."""

import os

import numpy as np
import pytest
from support import (
    GPU,
    arch_of,
    check_gemm,
    check_grouped,
    draw,
    kernel_params,
    nans,
    needs_gpu,
    operands,
    placed,
)

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._generator.config import ELEMENT_BYTES
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._validation import gemm_error_ratio

# No built-in kernel has more blocks on a compute unit.
MOST_BLOCKS_PER_UNIT = 4


class Driver:
    """Makes problems that suit one kernel, and checks its results."""

    def __init__(self, device, kernel, dtype, layout):
        self.device, self.kernel, self.dtype = device, kernel, dtype
        self.config = getattr(kernel, "config", kernel)
        self.layout = "rcr" if layout == "any" else layout
        self.vector = max(16 // ELEMENT_BYTES[dtype], 8)
        self.float_type = "fp32" if ELEMENT_BYTES[dtype] == 1 else dtype
        self.result_type = (
            "int32" if dtype == "int8" and not self.config.block_scales else self.float_type
        )

    def operands(self, m, n, k, batch=(), pad=0):
        """a, b and the scales."""

        def matrices(rows, columns, dtype, order, seed):
            values = draw((*batch, rows, columns), dtype, seed)
            if order == "r":
                return placed(values, pad=pad)
            return placed(values.swapaxes(-1, -2), pad=pad).swapaxes(-1, -2)

        # The scales of a single block are those of rows, which any kernel applies.
        k += 128 * bool(self.config.block_scales and k <= 128)
        a = matrices(m, k, self.dtype, self.layout[0], 1)
        b = matrices(k, n, self.config.dtype_b or self.dtype, self.layout[1], 2)
        if not self.config.block_scales:
            return a, b, {}
        blocks = -(-k // 128)
        scale_a = matrices(m, blocks, "fp32", "c", 3)
        return a, b, {"scale_a": scale_a, "scale_b": matrices(blocks, -(-n // 128), "fp32", "r", 4)}

    def check(self, m, n, k, batch=(), pad=0, **keywords):
        a, b, scales = self.operands(m, n, k, batch, pad)
        keywords = {"out": nans((*batch, m, n), self.result_type), **scales, **keywords}
        if self.config.pipeline == "preshuffle":
            keywords.setdefault("preshuffled", True)
        tf32 = bool(self.config.tf32)
        check_gemm(self.device, a, b, kernel=self.kernel, allow_tf32=tf32, **keywords)

    def check_many_items(self, depth):
        """More tiles than blocks, and the last few are shared."""
        count = MOST_BLOCKS_PER_UNIT * compute_units(self.device) + 5
        self.check(16, 32, depth, batch=(count,), schedule=ck.StreamK(persistent=True))


def compute_units(device):
    return (ck.devices()[1] if device == "gpu" else gpu_targets()[arch_of(device)]).compute_units


def exercise(device, kernel, dtype, layout):
    """Whole and ragged tiles, each remainder of the unrolled loops, and operands to realign."""
    driver = Driver(device, kernel, dtype, layout)
    check, vector, floats = driver.check, driver.vector, driver.float_type

    check(256 + vector, 256 + 3 * vector, 128 + vector)
    ran = ck.last_kernel()
    depth = ran.config.tile_k or 32
    for steps in (1, 2, 3, 4, 15):
        check(3 * vector, 5 * vector, steps * depth - vector * (steps % 2 and depth > vector))
    if ran.config.pipeline == "tma":
        # Loads stop at the edges: here within the second block's rows, and its share of b.
        check(4 * ran.config.tile_m - vector, 2 * ran.config.tile_n - vector, 2 * depth)
    for activation in (None, "silu"):
        fused = {"bias": placed(draw((264,), floats)), "alpha": 0.5, "activation": activation}
        check(72, 264, 40, out=nans((72, 264), floats), **fused)
    check(67, 45, 133, pad=3, c=draw((67, 45), "fp32"), out=nans((67, 45), "fp32", pad=1))
    c = placed(draw((24, 264), driver.result_type))
    check(24, 264, 16, c=c, out=c)
    check(1, 1, 1)
    if device != "cpu":
        # Items that start inside a block of scales, and b in the form that was not read above.
        other_form = ran.config.layout[1] == "c" and ran.config.pipeline != "preshuffle"
        check(19, 35, 8 * depth + 5, schedule=ck.SplitK(3), preshuffled=other_form)
    if device in ("gpu", "sim:gfx1103"):
        driver.check_many_items(3 * depth)
    return ran


def built_in(device, keep=lambda config: True):
    return kernel_params(device, lambda kernel: kernel.op == "gemm" and keep(kernel.config))


def a_sample(config):
    """Enough for what a family does not share with gfx942: its instructions and its tiles."""
    if os.environ.get("CK_TILE_TEST_EVERY_KERNEL"):
        return True
    if config.block_scales:
        return config.dtype in ("fp32", "int8", "fp8") and config.tile_m > 64
    if config.pipeline == "preshuffle":
        return (config.dtype, config.tile_m) in {("bf16", 16), ("int8", 64), ("fp8", 64)}
    if config.dtype_b:
        return config.dtype == "fp8" and config.tile_m < 64
    if config.dtype in ("int8", "fp8"):
        return (config.dtype, config.layout) == ("int8", "ccr") or config.tile_m == 256
    return (config.dtype, config.layout) in {
        ("fp16", "rcr"),
        ("bf16", "crr"),
        ("bf16", "any"),
        ("fp32", "rrr"),
        ("fp32", "any"),
    }


# One of each other family. gfx1103 has so few compute units that its blocks take several items.
SAMPLED = ["gfx90a", "gfx950", "gfx1103", "gfx1201"]


@pytest.mark.parametrize(
    ("device", "kernel"),
    [
        *built_in("cpu"),
        *built_in("gpu"),
        *built_in("sim:gfx942"),
        *(case for arch in SAMPLED for case in built_in(f"sim:{arch}", a_sample)),
    ],
)
def test_built_in_kernel(device, kernel):
    config = kernel.config
    if config.isa and not _runtime.cpu_supports(config.isa):
        with pytest.raises(ck.UnsupportedError, match=f"lacks {config.isa}"):
            ck.gemm(*operands(8, 8, 8, config.dtype), kernel=kernel)
        pytest.skip(f"this processor lacks {config.isa}")
    assert exercise(device, kernel, config.dtype, config.layout) == kernel


def takes_any_layout(config):
    return config.dtype == "fp32" and config.pipeline in ("tma", "comp_async")


@pytest.mark.parametrize("layout", ["rrr", "crr", "ccr"])
@pytest.mark.parametrize(("device", "kernel"), built_in("gpu", takes_any_layout))
def test_fp32_kernels_of_one_layout_take_transposed_copies(device, kernel, layout):
    assert exercise(device, kernel, "fp32", layout) == kernel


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


@pytest.mark.parametrize(
    ("device", "dtype", "dtype_b", "warp_tile", "layout"),
    [
        ("sim:gfx90a", "int8", None, (32, 16), "crr"),
        ("sim:gfx942", "bf8_fnuz", "fp8_fnuz", (32, 32), "any"),
        ("sim:gfx942", "int8", None, (32, 64), "rrr"),
        ("sim:gfx950", "fp8", "bf8", (32, 64), "ccr"),
        ("sim:gfx950", "bf8", "fp8", (16, 32), "rcr"),
        ("sim:gfx950", "int8", None, (32, 32), "rcr"),
        ("sim:gfx1201", "bf8", "bf8", (16, 16), "crr"),
        *(
            pytest.param("gpu", "int8", None, (16, 32), layout, marks=needs_gpu)
            for layout in ("rcr", "crr", "any")
        ),
    ],
)
def test_eight_bit_warp_tiles_and_layouts(device, dtype, dtype_b, warp_tile, layout):
    side, depth = warp_tile
    sizes = {"tile_m": 64, "tile_n": 64, "warp_tile_m": side, "warp_tile_k": depth}
    config = ck.KernelConfig(
        arch=arch_of(device),
        dtype=dtype,
        dtype_b=dtype_b,
        layout=layout,
        pipeline="compv4",
        **sizes,
    )
    if device == "gpu" and config.problems():
        pytest.skip(config.problems()[0])
    ran = exercise(device, config, dtype, layout).config
    assert (ran.dtype, ran.warp_tile_n, ran.layout) == (dtype, side, layout)


@pytest.mark.parametrize("device", ["sim:gfx1103", GPU])
@pytest.mark.parametrize(
    ("pipeline", "dtype", "layout", "block_scales"),
    [
        ("mem", "bf16", "any", True),
        ("compv3", "fp16", "crr", True),
        ("compv4", "fp32", "rrr", True),
        ("preshuffle", "int8", "rcr", True),
        ("preshuffle", "bf16", "rcr", False),
        ("preshuffle", "fp32", "rcr", False),
    ],
)
def test_block_scales_and_preshuffling_in_each_loop(device, pipeline, dtype, layout, block_scales):
    config = ck.KernelConfig(
        tile_m=32, tile_n=64, layout=layout, pipeline=pipeline, block_scales=block_scales
    )
    ran = exercise(device, config, dtype, layout).config
    assert (ran.pipeline, bool(ran.block_scales)) == (pipeline, block_scales)


def eight_waves(tile, waves, **fields):
    names = ("tile_m", "tile_n", "tile_k", "wave_m", "wave_n")
    sizes = dict(zip(names, (*tile, *waves), strict=True))
    return ck.KernelConfig(pipeline="pingpong", **sizes, **fields)


@pytest.mark.parametrize(
    ("device", "dtype", "layout", "config"),
    [
        # Unequal halves of a wave's rows, which start inside a panel.
        (
            "sim:gfx950",
            "fp16",
            "crr",
            eight_waves((192, 64, 64), (4, 2), warp_tile_k=16, warp_tile_m=16),
        ),
        ("sim:gfx950", "bf16", "rrr", eight_waves((128, 128, 32), (2, 4), warp_tile_m=32)),
        # These go through registers.
        ("sim:gfx950", "int8", "ccr", eight_waves((64, 128, 64), (2, 4), block_scales=True)),
        ("sim:gfx90a", "fp32", "crr", eight_waves((96, 64, 32), (2, 4), epilogue="default")),
    ],
)
def test_pingpong_outside_the_set(device, dtype, layout, config):
    assert exercise(device, config, dtype, layout).config.pipeline == "pingpong"


@pytest.mark.parametrize("pipeline", ["comp_async", "preshuffle"])
def test_a_cdna_block_takes_several_items(pipeline):
    config = ck.KernelConfig(tile_m=16, tile_n=32, wave_m=1, wave_n=1, pipeline=pipeline)
    Driver("sim:gfx950", config, "int8", "rcr").check_many_items(192)


def test_waves_that_take_turns_take_several_items(simulate_only):
    """Each item must leave the two halves of the waves in step."""
    config = eight_waves((128, 128, 32), (2, 4), warp_tile_m=32)
    count = 2 * MOST_BLOCKS_PER_UNIT * compute_units("sim:gfx950")
    a, b, _ = Driver("sim:gfx950", config, "bf16", "rrr").operands(8, 8, 72, batch=(count,))
    out = nans((count, 8, 8), "bf16")
    simulate_only([0])
    ck.gemm(a, b, out=out, device="sim:gfx950", kernel=config, schedule=ck.DataParallel(True))
    taken = np.flatnonzero(~np.isnan(out[:, 0, 0].astype(np.float32)))
    assert len(taken) > 1
    assert all(gemm_error_ratio(out[each], a[each], b[each]) <= 1 for each in taken)


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
def test_block_scales_may_be_absent_or_anywhere(device):
    config = ck.KernelConfig(
        tile_m=32, tile_n=192, wave_m=1, wave_n=3, pipeline="compv4", block_scales=True
    )
    driver = Driver(device, config, "int8", "rcr")
    a, b, scales = driver.operands(37, 390, 400)
    backwards = {name: placed(scale, steps=(-3, -2)) for name, scale in scales.items()}
    for given in (backwards, *({name: scale} for name, scale in backwards.items())):
        check_gemm(device, a, b, kernel=config, out=nans((37, 390), "fp32"), **given)

    a, b, scales = driver.operands(40, 200, 272, batch=(3,))
    groups = {"offsets": np.array([0, 35, 35, 40], np.int32), "scale_a": scales["scale_a"][0]}
    out = nans((40, 200), "fp32")
    check_grouped(device, a[0], b, kernel=config, out=out, scale_b=scales["scale_b"], **groups)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"arch": "sm_90a", "dtype": "fp8", "pipeline": "compv4"}, "must be tma for fp8 on sm_90a"),
        ({"block_scales": True, "tile_k": 256, "tile_m": 32, "tile_n": 32}, "at most 128"),
        ({"block_scales": True, "tile_n": 96, "wave_n": 2}, "96 / 2, but must divide 128"),
        ({"block_scales": True, "arch": "gfx950", "pipeline": "comp_async"}, "through registers"),
        ({"pipeline": "pingpong", "wave_m": 2, "wave_n": 2}, "is 4, but must be 8"),
        ({"pipeline": "pingpong", "arch": "gfx1201"}, "preshuffle on gfx1201"),
        ({"pipeline": "pingpong", "arch": "gfx950", "wave_m": 8, "tile_m": 128}, "at least 2 x"),
        ({"pipeline": "comp_async", "arch": "gfx950", "layout": "rrr", "tile_n": 96}, "of 64 with"),
        ({"pipeline": "comp_async", "arch": "gfx950", "layout": "rrr", "dtype": "fp8"}, "be rcr"),
        ({"pipeline": "preshuffle", "layout": "rrr"}, "must be rcr with pipeline preshuffle"),
        ({"pipeline": "preshuffle", "warp_tile_m": 32, "warp_tile_k": 8}, "a lane 8 bytes"),
        ({"dtype": "int8", "layout": "crr", "tile_m": 32, "tile_k": 64}, "multiple of 4096"),
    ],
)
def test_what_the_loops_cannot_do_is_refused(fields, words):
    assert any(words in problem for problem in ck.KernelConfig(**fields).problems())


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
    ("device", "kernel"),
    built_in(
        "gpu",
        lambda config: (
            config.pipeline == "tma" and ELEMENT_BYTES[config.dtype] > 1 and not config.block_scales
        ),
    ),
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
