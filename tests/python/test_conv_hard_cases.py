"""Convolutions that other libraries have got wrong. The huge ones are in test_conv_huge.py."""

import numpy as np
import pytest
from conv_support import (
    BACK_ENDS,
    DIRECTIONS,
    EACH_KIND,
    GPU_DIRECT,
    GPU_TMA,
    GPU_WAVE,
    LAYERS,
    check_conv,
    conv_case,
)
from support import DEVICES, DTYPES, before_a_guard_page

import ck_tile_py as ck
from ck_tile_py._interop import numpy_dtype

each_back_end = pytest.mark.parametrize("device", BACK_ENDS)
each_kind = pytest.mark.parametrize("device", EACH_KIND)
each_direction = pytest.mark.parametrize("direction", DIRECTIONS)
each_layer = pytest.mark.parametrize("layer", LAYERS)


@each_back_end
@each_layer
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_backward_data_writes_zeros_where_no_tap_lands(device, layer, layout):
    options = {"size": (8, 7), "taps": 1, "stride": 2, "layout": layout, **LAYERS[layer]}
    dx = check_conv(device, "backward_data", **options)
    dx = np.moveaxis(dx, 1, -1) if layout == "nchw" else dx
    assert (dx[:, 1::2] == 0).all() and (dx[:, :, 1::2] == 0).all()


@each_back_end
@each_layer
@pytest.mark.parametrize("dtype", DTYPES)
def test_backward_data_computes_every_phase(device, layer, dtype):
    options = {"size": (8, 8), "stride": 2, "padding": 1, **LAYERS[layer]}
    dx = check_conv(device, "backward_data", dtype=dtype, **options)
    assert (dx != 0).any(-1).all()


@pytest.mark.parametrize("c", [16, 64])
def test_strided_backward_data_multiplies_no_zeros(c):
    def instructions(stride):
        size = (32 * stride,) * 2
        case = conv_case("backward_data", n=1, size=size, c=c, k=64, stride=stride, padding=1)
        with ck.sim.record() as report:
            case.check("sim:gfx942", kernels[0] if kernels else None)
        kernels.append(ck.last_kernel())
        return report.matrix_instructions

    # The two have one dy, and so the same products.
    kernels = []
    assert 0 < instructions(2) <= instructions(1)


@each_back_end
@pytest.mark.parametrize("schedule", [None, ck.SplitK(16), ck.StreamK()], ids=repr)
def test_backward_weight_sums_its_splits_in_fp32(device, schedule):
    options = {"n": 8, "size": (16, 16, 16), "c": 16, "k": 16, "taps": 1, "schedule": schedule}
    check_conv(device, "backward_weight", dtype="bf16", exact=True, **options)


@each_back_end
@each_layer
def test_a_long_sum_of_ones_does_not_stall(device, layer):
    case = conv_case("backward_weight", dtype="bf16", n=3, size=(18, 18), **LAYERS[layer])
    case.x[...] = case.y[...] = 1
    assert (case.run(device) == 3 * 16 * 16).all()


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942_direct", GPU_WAVE, GPU_TMA, GPU_DIRECT])
@each_direction
@each_layer
def test_what_is_not_finite_stays_in_its_group_image_and_window(device, direction, layer):
    names = {"forward": "xw", "backward_data": "yw", "backward_weight": "xy"}[direction]
    for name in names:
        # The first and last elements border on the padding, other groups and other images.
        for stride, index, value in [
            (1, (1, 0, 0, -1), np.nan),
            (1, (0, -1, -1, 0), np.inf),
            (2, (0, -1, -1, 0), np.nan),
            (2, (1, 1, 1, 2), -np.inf),
        ]:
            case = conv_case(direction, size=(6, 8), stride=stride, padding=1, **LAYERS[layer])
            tensor = getattr(case, name)
            tensor[(*index[:-1], index[-1] % tensor.shape[-1])] = value
            is_finite = np.isfinite(case.check(device))
            assert is_finite.any() and not is_finite.all()


@each_kind
@each_direction
@pytest.mark.parametrize("width", [1, 3, 4, 8, 24, 64])
def test_nan_in_one_group_leaves_the_others_finite(device, direction, width):
    case = conv_case(direction, size=(5, 6), c=4 * width, k=4 * width, groups=4, padding=1)
    group = slice(width, 2 * width)
    for tensor in (case.x[..., group], case.y[..., group], case.w[group]):
        tensor[...] = np.nan
    result = case.check(device)
    by_channel = result if direction == "backward_weight" else np.moveaxis(result, -1, 0)
    assert np.isnan(by_channel[group]).all()
    assert np.isfinite(np.delete(by_channel, group, 0)).all()


@each_kind
@pytest.mark.parametrize("direction", ["forward", "backward_weight"])
@each_layer
def test_nan_between_the_windows_has_no_effect(device, direction, layer):
    case = conv_case(direction, size=(12, 12), stride=4, **LAYERS[layer])
    case.x[:, 3::4] = case.x[:, :, 3::4] = np.nan
    assert np.isfinite(case.check(device)).all()


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@each_direction
@each_layer
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_nothing_is_read_past_the_end_of_a_tensor(device, direction, layer, layout):
    case = conv_case(direction, size=(5, 7), padding=1, layout=layout, **LAYERS[layer])
    case.x, case.w, case.y = map(before_a_guard_page, (case.x, case.w, case.y))
    assert case.error_ratio(case.call(out=case.out, device=device)) <= 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("groups", [1, 8])
def test_results_are_rounded_once_to_nearest_even(device, groups):
    x = np.zeros((2, 1, 3, 8), numpy_dtype("bf16"))
    x[:, 0, :, 0] = [[1, 2**-8, 2**-9], [1, 2**-8, 0]]
    w = np.ones((8, 1, 3, 8 // groups), x.dtype)
    assert ck.conv(x, w, groups=groups, device=device)[:, 0, 0, 0].tolist() == [1.0078125, 1]
    # If it were rounded before the bias too, it would stay at 1.
    bias = np.float32([2**-10] * 8)
    assert ck.conv(x, w, bias=bias, groups=groups, device=device)[1, 0, 0, 0] == 1.0078125
