"""Each built-in wave kernel of convolution, and each choice that a config can make."""

import os

import numpy as np
import pytest
from conv_support import DIRECTIONS, GPU_WAVE, OPS, check_conv, conv_case, kernel_on, kind_of
from numpy.lib.stride_tricks import as_strided
from support import GPU, kernel_params, sparse, torch_with_gpu

import ck_tile_py as ck

DIRECTION_OF = {op: direction for direction, op in OPS.items()}


def exercise(device, kernel, direction, dtype):
    """Steps within a tap, across two and over many; whole and ragged tiles; phases; splits."""

    def check(depth, width, **options):
        c, k = (width, depth) if direction == "backward_data" else (depth, width)
        options = {"schedule": ck.DataParallel(), "n": 1, **options}
        check_conv(device, direction, kernel, dtype=dtype, c=c, k=k, exact=True, **options)

    check(3, 8, n=2, size=(23, 21), taps=(5, 4), stride=(1, 2), padding=[(2, 1), (0, 3)])
    ran = ck.last_kernel()
    step, tile_n = ran.config.tile_k, ran.config.tile_n
    check(2 * step + 8, 16, size=(3, 4), taps=(2, 1), padding=1, schedule=ck.SplitK(3))
    check(8, tile_n + 8, size=(5,), taps=2, dilation=3)
    check(24, 16, n=2, size=(3, 4, 5), taps=2, stride=(2, 1, 3), padding=1, groups=2)
    check(3 * step - 8, 8, size=(5,), taps=1)
    if direction == "backward_weight":
        # Rows long enough for offsets to hold, which they must not where there is padding.
        for padding in (0, [(0, 0), (0, 1)], [(0, 0), (1, 0)]):
            check(8, 8, size=(2, 5 * step + 3), taps=(1, 2), stride=(1, 2), padding=padding)
    if direction == "forward":
        check_conv(device, direction, kernel, dtype=dtype, n=1, bias=True, activation="silu")
    return ran


def built_in(device, keep=lambda config: True):
    def is_wanted(kernel):
        if kernel.op not in DIRECTION_OF or kind_of(kernel) != "wave":
            return False
        return keep(kernel.config) or os.environ.get("CK_TILE_TEST_EVERY_KERNEL")

    return kernel_params(device, is_wanted)


def sample(device, *kinds):
    """Each kind is a direction, a type and a tile's height."""
    return built_in(device, lambda c: (DIRECTION_OF[c.op], c.dtype, c.tile_m) in kinds)


@pytest.mark.parametrize(
    ("device", "kernel"),
    [
        *built_in("gpu"),
        *sample(
            "sim:gfx942",
            ("forward", "fp16", 128),
            ("backward_data", "bf16", 128),
            ("backward_weight", "fp32", 128),
            ("backward_weight", "bf16", 256),
        ),
        *sample("sim:gfx90a", ("backward_weight", "bf16", 64)),
        *sample(
            "sim:gfx950",
            ("forward", "bf16", 256),
            ("backward_data", "bf16", 128),
            ("backward_weight", "bf16", 256),
        ),
        *sample("sim:gfx1103", ("backward_data", "fp32", 64)),
        *sample("sim:gfx1201", ("backward_weight", "fp16", 128)),
    ],
)
def test_built_in_kernel(device, kernel):
    assert exercise(device, kernel.name, DIRECTION_OF[kernel.op], kernel.config.dtype) == kernel


@pytest.mark.parametrize("device", ["sim:gfx1103", GPU_WAVE])
def test_a_block_takes_items_of_several_phases(device):
    # More than four for each compute unit. Half of the phases have no taps.
    on_gpu = device == "gpu_wave"
    groups = ck.devices()[1].compute_units + 1 if on_gpu else 8
    options = {"c": 4 * groups, "k": 4 * groups, "groups": groups, "taps": (1, 3), "stride": 2}
    config = None if on_gpu else config_of((64, 64, 16), (2, 2), pipeline="compv4")
    schedule = ck.StreamK(persistent=True)
    check_conv(device, "backward_data", config, dtype="fp32", n=1, schedule=schedule, **options)


def config_of(tile, waves, **fields):
    names = ("tile_m", "tile_n", "tile_k", "wave_m", "wave_n")
    return ck.KernelConfig(**dict(zip(names, (*tile, *waves), strict=True)), **fields)


# With three waves, or long rows, a lane's loads lie at several depths.
CONFIGS = [
    ("forward", "fp16", config_of((96, 32, 64), (3, 1), pipeline="mem", scheduler="interwave")),
    ("forward", "fp32", config_of((16, 32, 64), (1, 1), pipeline="comp_async")),
    ("backward_data", "bf16", config_of((48, 32, 128), (3, 1), pipeline="mem", epilogue="default")),
    ("backward_weight", "fp16", config_of((48, 32, 128), (3, 1), pipeline="mem")),
]


@pytest.mark.filterwarnings("ignore:.* spills ")
@pytest.mark.parametrize("device", ["sim:gfx950", GPU])
@pytest.mark.parametrize(("direction", "dtype", "config"), CONFIGS)
def test_a_config_with_gemms_fields(device, direction, dtype, config):
    ran = exercise(device, config, direction, dtype).config
    for name, value in vars(config).items():
        assert value in (None, getattr(ran, name))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"op": "conv", "pipeline": "preshuffle"}, "compv4, pingpong for conv on gfx942"),
        (
            {
                "op": "conv_backward_data",
                "arch": "gfx950",
                "dtype": "fp32",
                "pipeline": "comp_async",
            },
            "compv4, pingpong for",
        ),
        ({"op": "conv", "block_scales": True}, "must be False for conv"),
    ],
)
def test_what_a_gather_cannot_do_is_refused(fields, words):
    assert any(words in problem for problem in ck.KernelConfig(**fields).problems())


# Those of the sample above, so that they are compiled once.
LARGE = {
    "forward": ("fp16", config_of((128, 128, 64), (2, 2), pipeline="compv3")),
    "backward_data": ("bf16", config_of((128, 128, 64), (2, 2), pipeline="compv3")),
    "backward_weight": ("fp32", config_of((128, 128, 32), (2, 2), pipeline="compv3")),
}


def counts(direction, **options):
    dtype, config = LARGE[direction]
    case = conv_case(direction, dtype=dtype, n=1, schedule=ck.DataParallel(), **options)
    with ck.sim.record() as report:
        case.check("sim:gfx942", config)
    return report


def test_the_forward_main_loop_has_no_bank_conflicts():
    few, many = (counts("forward", c=24, taps=taps, padding="same") for taps in (1, 5))
    assert many.lds_bytes > few.lds_bytes
    assert many.bank_conflicts == few.bank_conflicts


def test_a_pointwise_problem_costs_what_its_gemm_does():
    report = counts("forward", size=(8, 16), c=192, k=128, taps=1)
    assert report.matrix_instructions == 128 * 128 * 192 // 16**3
    assert report.global_bytes == 2 * (2 * 128 * 192 + 128 * 128)


@pytest.mark.parametrize(("taps", "padding"), [(3, 1), (1, 0)])
def test_strided_backward_data_multiplies_no_zeros(taps, padding):
    report = counts(
        "backward_data", size=(16, 32), c=128, k=64, taps=taps, stride=2, padding=padding
    )
    # Each of dy's 128 pixels meets each tap once.
    assert report.matrix_instructions == 128 * taps**2 * 128 * 64 // 16**3


def far_apart(values, axis, device):
    """A copy with over 4 GiB between the first and last index of one axis."""
    strides = [stride // values.itemsize for stride in values.strides]
    strides[axis] = -(-(5 << 30) // values.itemsize // (values.shape[axis] - 1) // 64) * 64
    size = (values.shape[axis] - 1) * strides[axis] + values.size
    if device == "gpu":
        torch = torch_with_gpu()
        dtype = getattr(torch, values.dtype.name)
        view = torch.empty(size, dtype=dtype, device="cuda").as_strided(values.shape, strides)
        return view.copy_(torch.from_numpy(values.astype(np.float32)))
    memory = sparse((size * values.itemsize,), "int8").view(values.dtype)
    view = as_strided(memory, values.shape, [stride * values.itemsize for stride in strides])
    view[...] = values
    return view


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
@pytest.mark.parametrize(
    ("direction", "name", "axis"),
    [
        *((each, "y" if each == "backward_data" else "x", a) for each in OPS for a in (0, 1, 2)),
        *((each, "w", axis) for each in DIRECTIONS[:2] for axis in (0, 1)),
    ],
)
def test_elements_beyond_one_buffers_reach(device, direction, name, axis):
    """Some tiles lie within a buffer's reach of a far start, and others span more than that."""
    if device == "gpu" and not torch_with_gpu():
        pytest.skip("needs PyTorch")
    dtype, config = LARGE[direction]
    case = conv_case(direction, dtype=dtype, size=(20, 14), c=8, k=8, padding=1, exact=True)
    expected = case.reference()
    setattr(case, name, far_apart(getattr(case, name), axis, device))
    if device == "gpu":
        torch = torch_with_gpu()
        for other in {"x", "w", "y"} - {name}:
            values = getattr(case, other)
            tensor = torch.from_numpy(values.astype(np.float32))
            setattr(case, other, tensor.to("cuda", getattr(torch, values.dtype.name)))
        result = case.call(kernel=kernel_on("gpu_wave")).float().cpu().numpy()
    else:
        result = case.call(device=device, kernel=config, schedule=ck.DataParallel())
    np.testing.assert_array_equal(result.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("direction", "name", "config"),
    [
        ("backward_data", "y", config_of((128, 128, 64), (2, 2), pipeline="comp_async")),
        ("backward_weight", "x", config_of((256, 256, 64), (2, 4), pipeline="pingpong")),
    ],
)
def test_far_steps_fill_tiles_that_are_read_transposed(direction, name, config):
    case = conv_case(direction, dtype="bf16", size=(20, 14), c=72, k=24, padding=1, exact=True)
    expected = case.reference()
    setattr(case, name, far_apart(getattr(case, name), 0, "sim:gfx950"))
    result = case.call(device="sim:gfx950", kernel=config, schedule=ck.DataParallel())
    np.testing.assert_array_equal(result.astype(np.float64), expected)
