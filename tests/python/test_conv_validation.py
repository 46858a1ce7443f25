"""The bounds pass a right convolution, and fail those that are nearly right."""

import numpy as np
import pytest
from conv_strategies import conv_options
from conv_support import DIRECTIONS, conv_case
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DTYPES, sparse

import ck_tile_py as ck
from ck_tile_py._conv_validation import conv_error_ratio

each_direction = pytest.mark.parametrize("direction", DIRECTIONS)
each_type = pytest.mark.parametrize("dtype", DTYPES)
whole_or_sampled = pytest.mark.parametrize("rows", [None, 16])


def rounded(case):
    return case.reference().astype(case.out.dtype)


@each_direction
@settings(max_examples=25)
@given(data=st.data(), rows=st.sampled_from([None, 1, 9, 200]))
def test_the_rounded_reference_passes(direction, data, rows):
    case = conv_case(direction, **data.draw(conv_options(direction)))
    assert case.error_ratio(rounded(case), rows) <= 1


@each_direction
@each_type
@whole_or_sampled
def test_a_dropped_tap_fails(direction, dtype, rows):
    case = conv_case(direction, dtype=dtype, c=64, k=64, taps=5, padding=2)
    faulty = conv_case(direction, dtype=dtype, c=64, k=64, taps=5, padding=2)
    if direction == "backward_weight":
        faulty.y[-1, -1, -1] = 0
    else:
        faulty.w[:, -1, -1] = 0
    assert case.error_ratio(rounded(faulty), rows) > 10


@each_direction
@each_type
@whole_or_sampled
def test_a_pad_off_by_one_fails(direction, dtype, rows):
    case = conv_case(direction, dtype=dtype, taps=2, padding="same")
    faulty = conv_case(direction, dtype=dtype, taps=2, padding=[(0, 1), (1, 0)])
    assert case.error_ratio(rounded(faulty), rows) > 10


@each_direction
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_a_partial_sum_in_16_bits_fails(direction, dtype):
    case = conv_case(direction, dtype=dtype, padding=1)
    whole = case.reference()
    split = case.y if direction == "backward_weight" else case.w
    saved, split[:, :2] = split.copy(), 0
    part = case.reference()
    split[...] = saved
    narrow = part.astype(split.dtype).astype(np.float64)
    assert case.error_ratio((whole - part + narrow).astype(split.dtype)) > 2


@each_direction
def test_tf32_fails_unless_it_is_allowed(direction):
    case, cut = (conv_case(direction, dtype="fp32") for _ in range(2))
    for operand in cut.operands[:2]:
        operand[...] = operand.astype(np.float16)  # It has tf32's ten bits.
    assert case.error_ratio(rounded(cut)) > 2
    case.keywords["allow_tf32"] = True
    assert case.error_ratio(rounded(cut)) <= 1


@each_direction
@whole_or_sampled
@pytest.mark.parametrize("corner", [0, -1])
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_one_element_left_unwritten_fails(direction, rows, corner, layout):
    case = conv_case(direction, groups=4, layout=layout)
    result = rounded(case)
    result[(corner,) * 4] = np.nan
    assert case.error_ratio(result, rows) == np.inf


def test_a_pixel_that_no_tap_reaches_must_be_zero():
    case = conv_case("backward_data", dtype="fp32", taps=1, stride=2)
    result = rounded(case)
    result[0, 1, 1, 0] = 1e-30
    assert case.error_ratio(result) > 1


def test_another_shape_or_type_fails():
    case = conv_case("forward", dtype="fp32")
    assert case.error_ratio(rounded(case)[:1]) == np.inf
    assert case.error_ratio(rounded(case).astype(np.float16)) == np.inf


def test_nan_must_be_in_its_window_and_nowhere_else():
    case = conv_case("forward", groups=2)
    clean = rounded(case)
    case.x[0, 0, 0, 0] = np.nan
    result = rounded(case)
    assert np.argwhere(np.isnan(result)).tolist() == [[0, 0, 0, k] for k in range(12)]
    assert case.error_ratio(result) <= 1
    assert case.error_ratio(clean) == np.inf
    result[0, 0, 1, 0] = np.nan
    assert case.error_ratio(result) == np.inf


def test_padding_times_an_infinite_weight_may_be_nan_in_that_filter_only():
    case = conv_case("forward", padding=1)
    case.w[3, 0, 0, 0] = np.inf
    result = rounded(case)
    assert np.isfinite(result[0, 0, 0, 3])
    assert case.error_ratio(result) <= 1
    result[0, 0, 0, 3] = np.nan
    assert case.error_ratio(result) <= 1
    result[0, 0, 0, 4] = np.nan
    assert case.error_ratio(result) == np.inf


def test_a_sample_reads_only_its_own_windows():
    x, y = sparse((1, 2**16, 2**16, 2), "fp16"), sparse((1, 2**16, 2**16, 1), "fp16")
    w = np.ones((1, 3, 3, 2), np.float16)
    x[0, -1, -1] = 1
    assert conv_error_ratio("conv", y, x, w, padding=1, rows=32) > 1
    y[0, -2:, -2:] = ck.reference.conv(x[:, -2:, -2:], w, padding=1)[0]
    assert conv_error_ratio("conv", y, x, w, padding=1, rows=32) == 0
