"""Convolution on every back end, against float64."""

from dataclasses import replace

import numpy as np
import pytest
from conv_strategies import check_examples, conv_options
from conv_support import (
    BACK_ENDS,
    DIRECTIONS,
    EACH_KIND,
    LAYERS,
    OPS,
    by_kind,
    check_conv,
    conv_case,
    kind_of,
)
from support import ACTIVATIONS, DEVICES, DTYPES, GPU, arch_of, needs_gpu, run_python

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._registry import kernels_of

each_back_end = pytest.mark.parametrize("device", BACK_ENDS)
each_direction = pytest.mark.parametrize("direction", DIRECTIONS)


@each_back_end
@each_direction
def test_any_problem(device, direction):
    def check(options):
        check_conv(device, direction, **options)

    count = by_kind(device, cpu=100, sim=30, gpu=80)
    check_examples(check, conv_options(direction), count, device, direction)


@pytest.mark.parametrize(
    ("target", "dtype"), [("gfx950", "bf16"), ("gfx1100", "fp16"), ("gfx1201", "bf16")]
)
@each_direction
def test_a_sample_on_other_targets(target, dtype, direction):
    def check(options):
        check_conv(f"sim:{target}", direction, **options)

    check_examples(check, conv_options(direction, [dtype]), 5, target, direction)


@needs_gpu
@each_direction
def test_any_kernel_that_accepts_a_problem_is_right(direction):
    """The model would choose only a few of them for problems as small as these."""
    kernels = [each for each in kernels_of(arch_of("gpu")).values() if each.op == OPS[direction]]
    rng, reached = np.random.default_rng(0), set()

    def check(options):
        case, done = conv_case(direction, **options), set()
        for kernel in map(kernels.__getitem__, rng.permutation(len(kernels))):
            if kernel.config.dtype != options["dtype"] or kind_of(kernel) in done:
                continue
            case.keywords["allow_tf32"] = bool(kernel.config.tf32)
            try:
                case.check("gpu", kernel)
            except ck.UnsupportedError:
                continue
            done.add(kind_of(kernel))
        assert "wave" in done
        reached.update(done)

    check_examples(check, conv_options(direction), 80, "any kernel", direction)
    assert reached == set(map(kind_of, kernels))


# Each is at an edge of what some loader or planner can describe.
GEOMETRIES = {
    "pointwise": {"taps": 1},
    "pointwise_padded": {"taps": 1, "padding": [(2, 0), (0, 1)]},
    "one_output": {"taps": (9, 7)},
    "one_input": {"size": (1, 1), "padding": 1},
    "one_pixel": {"n": 1, "size": (1, 1, 1), "taps": 1},
    "windows_of_only_padding": {"size": (3, 2), "padding": 5},
    "stride_beyond_the_filter": {"size": (23, 12), "taps": 2, "stride": (9, 3)},
    "stride_beyond_the_input": {"stride": (100, 2**29), "padding": 1},
    "stride_and_dilation_share_a_factor": {"size": (19, 20), "stride": (4, 2), "dilation": 2},
    "patches": {"size": (16, 24), "taps": 8, "stride": 8},
    "unread_tail": {"size": (10, 8), "stride": 4},
    "far_dilation_1d": {"n": 1, "size": (50,), "dilation": 40000, "padding": "same"},
    "far_dilation_2d": {"dilation": (130, 3), "padding": "same"},
    "far_dilation_3d": {"size": (3, 4, 5), "dilation": (1, 17, 2), "padding": "same"},
    "long_filter": {"n": 1, "size": (90,), "taps": 71, "padding": [(70, 0)]},
    "depth_only": {"size": (6, 1, 1), "taps": (3, 1, 1), "padding": (1, 0, 0)},
}


@pytest.mark.parametrize("device", EACH_KIND)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_geometries_at_the_edges(device, geometry):
    layers = [LAYERS["dense"], {"c": 8, "k": 8, "groups": 8}, LAYERS["stem"]]
    if device.startswith("sim"):
        layers = layers[1:] if "direct" in device else [{"c": 16, "k": 8}]
    for direction in DIRECTIONS:
        for widths in layers:
            check_conv(device, direction, exact=True, **widths, **GEOMETRIES[geometry])


@pytest.mark.parametrize("device", ["cpu", GPU])
@each_direction
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("stride", [1, 2])
def test_layers_of_many_tiles(device, direction, layer, stride):
    options = {"n": 5, "size": (45, 38), "taps": 7 if layer == "stem" else 3, **LAYERS[layer]}
    dtype = ["fp16", "bf16"][stride - 1]
    check_conv(device, direction, dtype=dtype, exact=True, stride=stride, padding="same", **options)


@each_back_end
@pytest.mark.parametrize("layer", ["groups", "narrow", "depthwise", "stem"])
def test_every_activation(device, layer):
    for index, activation in enumerate(ACTIVATIONS):
        bias = [True, "fp32", None][index % 3]
        check_conv(device, "forward", n=1, activation=activation, bias=bias, **LAYERS[layer])


@pytest.mark.parametrize("device", DEVICES)
@each_direction
@pytest.mark.parametrize(
    "empty",
    [{"n": 0}, {"c": 0}, {"k": 0}, {"size": (0, 4)}, {"size": (4, 0), "padding": "same"}],
    ids=["images", "channels", "filters", "only_padding", "no_outputs"],
)
def test_an_empty_sum_is_zero_or_the_bias(device, direction, empty):
    fused = {"bias": "fp32", "activation": "relu"} if direction == "forward" else {}
    for layout in ("nhwc", "nchw"):
        options = {"padding": 2, "groups": 2, "layout": layout, **fused, **empty}
        case = conv_case(direction, exact=True, **options)
        case.check(device)
        assert case.call(device=device).shape == case.out.shape


@each_back_end
@each_direction
@pytest.mark.parametrize("layer", ["dense", "depthwise"])
def test_inputs_may_be_broadcast(device, direction, layer):
    names = {"forward": "xw", "backward_data": "yw", "backward_weight": "xy"}[direction]
    for name in names:
        for kept in (
            np.s_[:1],
            np.s_[:, :1],
            np.s_[:, :, :1],
            np.s_[..., :1],
            np.s_[:1, :1, :1, :1],
        ):
            case = conv_case(direction, size=(4, 5), padding=1, **LAYERS[layer])
            whole = getattr(case, name)
            setattr(case, name, np.broadcast_to(whole[kept], whole.shape))
            case.check(device)


@each_back_end
@each_direction
@pytest.mark.parametrize(
    "schedule", [ck.DataParallel(persistent=True), ck.SplitK(3), ck.StreamK()], ids=repr
)
def test_schedules(device, direction, schedule):
    fused = {"bias": True, "activation": "relu"} if direction == "forward" else {}
    for options in ({"c": 64, "k": 40}, {"c": 128, "k": 128, "groups": 2, "stride": 2}):
        check_conv(device, direction, exact=True, schedule=schedule, padding=1, **options, **fused)


@pytest.mark.parametrize("device", DEVICES)
@each_direction
def test_tf32_where_it_is_allowed(device, direction):
    check_conv(device, direction, dtype="fp32", allow_tf32=True, padding=1, **LAYERS["dense"])


@each_back_end
@each_direction
@pytest.mark.parametrize("layer", LAYERS)
def test_the_same_call_gives_the_same_bits(device, direction, layer):
    images = by_kind(device, cpu=12, sim=1, gpu=40)
    case = conv_case(direction, n=images, size=(14, 15), padding=1, **LAYERS[layer])
    assert len({case.run(device).tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
@each_direction
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("groups", [1, 8])
def test_workspace_does_not_grow_with_the_filter_s_area(
    device, direction, layout, groups, simulate_only
):
    """Partial sums do grow with it, but only up to the chip's blocks. So the input is large."""
    simulate_only([2**30])
    x = np.zeros((256, 64, 64, 8) if layout == "nhwc" else (256, 8, 64, 64), np.float16)
    taken = {}
    for taps in (3, 9):
        options = {"c": 8, "k": 8, "groups": groups, "padding": "same", "layout": layout}
        case = replace(conv_case(direction, taps=taps, **options), x=x, y=np.zeros_like(x))
        before = _runtime.workspace_bytes()
        case.call(device=device)
        taken[taps] = _runtime.workspace_bytes() - before
    unfolding = (9 * 9 - 3 * 3) * x.nbytes
    assert taken[9] - taken[3] < unfolding / 8


def test_the_cpu_unfolds_nothing():
    code = """
import re
def peak(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
x, w = np.ones((1, 160, 160, 32), np.float32), np.ones((32, 9, 9, 32), np.float32)
before = peak()
ck.conv(x, w, padding=4)
ck.conv_backward_data(x, w, x.shape, padding=4)
ck.conv_backward_weight(x, x, w.shape, padding=4)
print((peak() - before) / (81 * x.nbytes))
"""
    assert float(run_python(code, CK_TILE_NUM_THREADS=2)) < 1 / 8


@pytest.mark.parametrize("device", DEVICES)
@each_direction
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_last_kernel_is_the_call_s_and_can_be_named(device, direction, dtype):
    case = conv_case(direction, dtype=dtype)
    result, kernel = case.check(device), ck.last_kernel()
    assert (kernel.op, kernel.config.dtype) == (case.op, dtype)
    assert device == "cpu" or kernel.arch == arch_of(device)
    for choice in (kernel, kernel.name, kernel.config):
        assert case.run(device, choice).tobytes() == result.tobytes()
        assert ck.last_kernel().name == kernel.name
