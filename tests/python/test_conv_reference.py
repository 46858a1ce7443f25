"""`ck.reference`'s convolutions, held to PyTorch's and to sums done by hand."""

import numpy as np
import pytest
from conv_by_torch import by_torch, torch
from conv_strategies import conv_options
from conv_support import DIRECTIONS, conv_case
from hypothesis import given, settings
from hypothesis import strategies as st

import ck_tile_py as ck


@pytest.mark.parametrize("direction", DIRECTIONS)
@settings(max_examples=60)
@given(data=st.data())
def test_the_reference_is_pytorchs_convolution(direction, data):
    case = conv_case(direction, **data.draw(conv_options(direction)))
    np.testing.assert_allclose(
        case.reference(), by_torch(case), rtol=1e-10, atol=1e-10, strict=True
    )


def test_filters_are_not_flipped_and_the_odd_zero_is_on_the_right():
    x, w = np.array([1, 2, 3.0]).reshape(1, 3, 1), np.array([1, 10.0]).reshape(1, 2, 1)
    assert ck.reference.conv(x, w, padding="same").ravel().tolist() == [21, 32, 3]
    assert ck.reference.conv(x, w, padding=[(1, 0)], stride=2).ravel().tolist() == [10, 32]
    dx = ck.reference.conv_backward_data(x, w, x.shape, padding="same")
    assert dx.ravel().tolist() == [1, 12, 23]
    dw = ck.reference.conv_backward_weight(x, x, w.shape, padding="same")
    assert dw.ravel().tolist() == [14, 8]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("empty", [{"n": 0}, {"c": 0}, {"k": 0}, {"size": (0, 4)}])
def test_an_empty_sum_is_zero(direction, empty):
    case = conv_case(direction, padding=2, **empty)
    np.testing.assert_array_equal(case.reference(), np.zeros(case.out.shape), strict=True)


def test_pytorchs_tensors_must_state_their_layout():
    x, w = torch.ones(1, 3, 3, 3, dtype=torch.bfloat16), torch.ones(2, 3, 3, 3, requires_grad=True)
    assert ck.reference.conv(x, w, layout="nchw").tolist() == [[[[27]], [[27]]]]
    with pytest.raises(ValueError, match="layout"):
        ck.reference.conv(x, w)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"groups": 3}, "3 groups"),
        ({"stride": 0}, "stride has 0"),
        ({"stride": (1, 1, 1)}, "2 spatial axes"),
        ({"dilation": 4}, "spans 9.* 7"),
        ({"padding": "full"}, "'full'"),
        ({"padding": 1}, r"dy has shape \(2, 7, 5, 24\).*\(2, 9, 7, 24\)"),
    ],
)
def test_the_reference_refuses_what_does_not_fit(keywords, words):
    case = conv_case("backward_data")
    with pytest.raises(ValueError, match=words):
        ck.reference.conv_backward_data(*case.operands, **keywords)
