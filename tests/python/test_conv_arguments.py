"""What convolution accepts and refuses, and the arrays that it gives back."""

import inspect
import itertools
import re

import numpy as np
import pytest
from conv_support import DIRECTIONS, conv_case
from support import DEVICES, draw, nans, run_manual

import ck_tile_py as ck

each_direction = pytest.mark.parametrize("direction", DIRECTIONS)
X, W = r"\(2, 9, 7, 16\)", r"\(24, 3, 3, 16\)"


def assert_refused(case, error, words, operands=None, **keywords):
    before = case.out.tobytes()
    given = {**case.keywords, "out": case.out, **keywords}
    with pytest.raises(error, match=words):
        getattr(ck, case.op)(*operands or case.operands, **given)
    assert case.out.tobytes() == before


@pytest.mark.parametrize("device", DEVICES)
@each_direction
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"groups": 3}, f"{X}.*{W}.*groups is 3.* 16 channels"),
        ({"groups": 16}, f"{X}.*{W}.*groups is 16.* 24 filters"),
        ({"groups": 2}, f"{X}.*{W}.*has 16 channels, but must have 8"),
        ({"dilation": 4}, f"{X}.*{W}.*axis 1 the filter spans 9.*padded input's 7"),
        ({"dilation": 6, "padding": [(1, 2), 3]}, "axis 0 the filter spans 13.*padded input's 12"),
        ({"stride": 0}, f"stride is 0.*{X}.*{W}"),
        ({"stride": (1, 0)}, r"stride is \(1, 0\), but must be from 1"),
    ],
)
def test_sizes_that_do_not_fit_are_given(device, direction, keywords, words):
    assert_refused(conv_case(direction), ValueError, words, device=device, **keywords)


@pytest.mark.parametrize("direction", DIRECTIONS[1:])
@pytest.mark.parametrize("axis", range(4))
def test_a_dy_that_does_not_fit_is_refused(direction, axis):
    case = conv_case(direction)
    case.y = np.delete(case.y, 0, axis)
    words = rf"dy has shape {re.escape(str(case.y.shape))}, but must have \(2, 7, 5, 24\).*{X}.*{W}"
    assert_refused(case, ValueError, words)


@each_direction
@pytest.mark.parametrize(
    ("keywords", "error", "words"),
    [
        ({"stride": -1}, ValueError, "stride is -1"),
        ({"stride": 2**70}, ValueError, f"stride is {2**70}"),
        ({"stride": 1.0}, TypeError, "stride is a float"),
        ({"stride": True}, TypeError, "stride is a bool"),
        ({"stride": None}, TypeError, "stride is a NoneType"),
        ({"stride": (1, 1, 1)}, ValueError, "have 2 spatial axes.* for each axis"),
        ({"stride": ()}, ValueError, "have 2 spatial axes.* for each axis"),
        ({"stride": np.array([1, 1])}, TypeError, "ndarray, but must be an integer, or a list"),
        ({"padding": None}, TypeError, "NoneType, but must be an integer, 'same', 'valid', or a"),
        ({"dilation": 0}, ValueError, "dilation is 0"),
        ({"dilation": 2**29}, ValueError, "the filter spans"),
        ({"padding": -1}, ValueError, "padding has -1"),
        ({"padding": [(0, -1), 0]}, ValueError, "padding has -1"),
        ({"padding": [(0, 0, 0), 0]}, ValueError, r"\(left, right\) pair"),
        ({"padding": (0, 0, 0, 0)}, ValueError, "have 2 spatial axes.* for each axis"),
        ({"padding": "full"}, ValueError, "padding is 'full', but must be 'same', 'valid'"),
        ({"padding": ["same", 0]}, TypeError, "padding is a str"),
        ({"padding": 2**29}, ck.UnsupportedError, "padded length is over"),
        ({"groups": 0}, ValueError, "groups has 0"),
        ({"groups": 1.0}, TypeError, "groups is a float"),
        ({"layout": "hwcn"}, ValueError, "layout is 'hwcn', but must be 'nhwc' or 'nchw'"),
        ({"layout": 1}, TypeError, "layout is 1"),
        ({"layout": "nchw"}, ValueError, "in layout 'nchw'"),
        ({"schedule": 2}, TypeError, "schedule is 2"),
        ({"allow_tf32": 1}, TypeError, "allow_tf32"),
        ({"stream": 0}, ValueError, "stream is given"),
        ({"device": "gpu:99"}, ck.DeviceError, "GPU"),
        ({"kernel": "none_such"}, ValueError, "none_such"),
        ({"strides": 1}, TypeError, "strides"),
    ],
)
def test_bad_keywords(direction, keywords, error, words):
    assert_refused(conv_case(direction), error, words, **keywords)


def test_a_bare_pair_of_pads_in_one_dimension_is_shown_its_form():
    words = r"have 1 spatial axis.*\[\(2, 0\)\]"
    assert_refused(conv_case("forward", size=(9,)), ValueError, words, padding=(2, 0))


@pytest.mark.parametrize("direction", DIRECTIONS[1:])
def test_a_tensor_given_for_its_shape_is_named_and_not_printed(direction):
    case = conv_case(direction)
    *arrays, shape = case.operands
    words = "^[xw]_shape is a numpy.ndarray, but must be a tuple or a list of sizes$"
    assert_refused(case, TypeError, words, (*arrays, np.zeros(shape)))


@each_direction
def test_bad_tensors(direction):
    case = conv_case(direction)
    first, second, *shape = case.operands
    for operands, error, words in [
        ((first.astype(np.float32), second), TypeError, "fp32.*fp16.*one type"),
        ((first.astype(np.float64), second), TypeError, "float64, but must be .*bf16"),
        ((first.astype(np.int8), second.astype(np.int8)), TypeError, "int8, but must be .*bf16"),
        ((first, second.tolist()), TypeError, "list"),
        ((first, None), TypeError, "None"),
        ((first[0], second), ValueError, re.escape(str(first.shape[1:]))),
        ((first[0, 0], second[0, 0]), ValueError, "2 dimensions, but must have 3, 4 or 5"),
        ((first[None, None], second[None, None]), ValueError, "6 dimensions"),
    ]:
        assert_refused(case, error, words, (*operands, *shape))


@pytest.mark.parametrize("direction", DIRECTIONS[1:])
def test_bad_shapes(direction):
    case = conv_case(direction)
    *arrays, shape = case.operands
    for given, error in [
        (None, TypeError),
        (case.out, TypeError),
        ((2.0, *shape[1:]), TypeError),
        ((-1, *shape[1:]), ValueError),
        ((2**70, *shape[1:]), ValueError),
        ((shape[0], 2**70, *shape[2:]), ValueError),
        (shape[1:], ValueError),
        ((), ValueError),
    ]:
        assert_refused(case, error, "[xw]_shape", (*arrays, given))


def test_a_filter_needs_a_tap():
    case = conv_case("forward")
    assert_refused(case, ValueError, "no taps", (case.x, case.w[:, :0]))


def test_bad_bias_and_activation():
    case = conv_case("forward")
    for bias in (draw((23,), "fp16"), draw((1, 24), "fp16"), draw((), "fp16")):
        assert_refused(case, ValueError, r"bias has shape .*must have \(24,\)", bias=bias)
    assert_refused(case, TypeError, "bias has type bf16", bias=draw((24,), "bf16"))
    assert_refused(case, ValueError, "activation is 'swish'.*'silu'", activation="swish")
    for direction in DIRECTIONS[1:]:
        assert_refused(conv_case(direction), TypeError, "activation", activation="relu")


@each_direction
def test_bad_out(direction):
    case = conv_case(direction, k=16, size=(3, 3), n=16, padding=1)
    assert_refused(case, ValueError, "out has shape", out=case.out[1:])
    assert_refused(case, TypeError, "out has type fp32", out=nans(case.out.shape, "fp32"))
    assert_refused(case, ValueError, "read-only", out=np.broadcast_to(case.out, case.out.shape))
    for operand in case.operands[:2]:
        assert_refused(case, ValueError, "out overlaps", out=operand)
    if direction == "forward":
        assert_refused(case, ValueError, "out overlaps bias", bias=case.y[0, 0, 0])


def test_a_kernel_of_another_direction_or_type_is_refused():
    case = conv_case("forward")
    for other in (conv_case("backward_data"), conv_case("forward", dtype="bf16")):
        other.call()
        assert_refused(case, ck.UnsupportedError, ck.last_kernel().name, kernel=ck.last_kernel())


def test_a_result_too_big_for_memory_is_an_error():
    x, w = np.ones((1, 1, 1, 1, 1), np.float32), np.ones((1, 1, 1, 1, 1), np.float32)
    with pytest.raises((MemoryError, ValueError)):
        ck.conv(x, w, padding=2**28)


@each_direction
def test_each_spelling_of_the_options_gives_the_same(direction):
    case = conv_case(direction, stride=2, padding=1)
    first, second, *shape = case.operands
    expected = case.call().tobytes()
    for keywords in [
        {"stride": [2, np.int64(2)], "padding": (1, [1, 1]), "dilation": (1, 1)},
        {"stride": np.int32(2), "padding": "same", "groups": np.uint8(1), "layout": None},
    ]:
        assert (
            getattr(ck, case.op)(first, second, *map(list, shape), **keywords).tobytes() == expected
        )
    names = inspect.signature(getattr(ck, case.op)).parameters
    by_name = dict(zip(names, case.operands, strict=False))
    assert getattr(ck, case.op)(**by_name, stride=2, padding=1).tobytes() == expected


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@each_direction
def test_a_result_has_the_first_argument_s_memory_order(device, direction, layout):
    case = conv_case(direction, layout=layout, c=8, k=8)
    first, *others = case.operands
    orders = list(itertools.permutations(range(4)))
    for order in orders if device == "cpu" else orders[::7]:
        permuted = np.ascontiguousarray(first.transpose(order)).transpose(np.argsort(order))
        result = getattr(ck, case.op)(permuted, *others, layout=layout, device=device)
        assert result.transpose(order).flags.c_contiguous
        assert case.error_ratio(result) <= 1


OPEN_ORDERS = {
    "one_image": {"n": 1},
    "one_channel": {"c": 1},
    "one_filter": {"k": 1},
    "one_row": {"size": (1, 5), "padding": 2},
    "one_column": {"size": (5, 1), "padding": 2},
    "one_pixel": {"size": (1, 1), "padding": 2},
    "one_output": {"size": (3, 3)},
    "one_output_row": {"size": (3, 6)},
    "one_plane": {"size": (3, 1, 4), "padding": (0, 2, 0)},
}


@each_direction
@pytest.mark.parametrize("name", OPEN_ORDERS)
def test_lengths_of_one_leave_nhwc_row_major(direction, name):
    case = conv_case(direction, **OPEN_ORDERS[name])
    assert case.call().flags.c_contiguous
    # Filters as JAX and TensorFlow hold them.
    case.w = np.moveaxis(np.ascontiguousarray(np.moveaxis(case.w, 0, -1)), -1, 0)
    assert case.call().flags.c_contiguous


@each_direction
@pytest.mark.parametrize("name", OPEN_ORDERS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_pytorch_s_memory_formats_are_kept(direction, name, channels_last):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    case = conv_case(direction, layout="nchw", **OPEN_ORDERS[name])
    last = torch.channels_last if case.x.ndim == 4 else torch.channels_last_3d
    form = last if channels_last else torch.contiguous_format
    case.x, case.w, case.y = (
        torch.from_numpy(array).clone(memory_format=form) for array in (case.x, case.w, case.y)
    )
    result = case.call()
    assert result.is_contiguous(memory_format=form) and result.dtype == torch.half
    assert case.error_ratio(result) <= 1


def test_the_gradient_of_a_sum_follows_the_filters():
    case = conv_case("backward_data", layout="nchw", memory="nhwc")
    case.y = np.broadcast_to(np.float16(1), case.y.shape)
    assert np.moveaxis(case.call(), 1, -1).flags.c_contiguous


@each_direction
@pytest.mark.parametrize("which", [0, 1])
def test_pytorch_s_tensors_must_state_the_layout(direction, which):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    case = conv_case(direction)
    operands = list(case.operands)
    operands[which] = torch.from_numpy(operands[which])
    assert_refused(case, ValueError, "PyTorch tensor, so layout must be", operands, layout=None)


def test_the_manual_s_examples_run():
    run_manual("conv.md")
