"""`ck.reference`'s attention against PyTorch's, and its dropout against the kernels' header."""

import ctypes

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_strategies import backward_options, cache_options, forward_options
from attention_support import backward_case
from hypothesis import given, settings
from hypothesis import strategies as st
from support import compile_library

import ck_tile_py as ck

SMALL_HEADS = st.integers(1, 12)


@pytest.fixture(scope="module")
def by_torch():
    pytest.importorskip("torch", "2.5")
    import attention_by_torch

    return attention_by_torch


def assert_equal(results, expected):
    for result, own in zip(results, expected, strict=True):
        assert result.shape == own.shape
        np.testing.assert_allclose(result, own, rtol=1e-9, atol=1e-10, equal_nan=False)


@settings(max_examples=100)
@given(options=forward_options(140, head_sizes=SMALL_HEADS))
def test_forward_is_pytorch_s(by_torch, options):
    arguments = forward_case(**options)
    assert_equal(ck.reference.attention(**arguments, return_lse=True), by_torch.forward(arguments))


@settings(max_examples=100)
@given(options=backward_options(40, head_sizes=SMALL_HEADS))
def test_backward_is_autograd_s(by_torch, options):
    arguments = backward_case(**options)
    assert_equal(ck.reference.attention_backward(**arguments), by_torch.backward(arguments))


@settings(max_examples=100)
@given(options=cache_options(140, head_sizes=SMALL_HEADS))
def test_a_cache_is_pytorch_s_on_gathered_keys(by_torch, options):
    arguments = cache_case(**options)
    before = arguments["k_cache"].tobytes()
    result = ck.reference.attention_kvcache(**arguments, return_lse=True)
    assert_equal(result, by_torch.kvcache(arguments))
    assert arguments["k_cache"].tobytes() == before


@pytest.mark.parametrize("shape", [(3, 128), (5, 2), (9, 9)])
def test_the_causal_masks_are_pytorch_s_own(by_torch, shape):
    from torch.nn.attention.bias import causal_lower_right

    arguments = forward_case(seq_q=shape[0], seq_k=shape[1], dim=8)
    tensors = [by_torch.double(arguments[name]) for name in "qkv"]
    theirs = by_torch.scaled_dot_product_attention(*tensors, is_causal=True)
    assert_equal([ck.reference.attention(*tensors, causal="top_left")], [theirs.numpy()])
    if shape[0] <= shape[1]:
        theirs = by_torch.scaled_dot_product_attention(*tensors, causal_lower_right(*shape))
        assert_equal([ck.reference.attention(*tensors, causal="bottom_right")], [theirs.numpy()])


def test_chosen_rows_are_those_of_the_whole_in_their_order():
    rows = [(1, 3, 8), (0, 0, 0), (1, 3, 2), (0, 0, 0)]
    terms = {"seq_q": 9, "heads": 4, "kv_heads": 2, "dropout": 0.3, "causal": True, "bias": "bhqk"}
    for function, arguments in (
        (ck.reference.attention, forward_case(batch=2, **terms)),
        (ck.reference.attention_kvcache, cache_case(new=9, page_size=3, rotary_pairs=4, **terms)),
    ):
        whole = function(**arguments, return_lse=True)
        chosen = function(**arguments, return_lse=True, rows=rows)
        assert_equal(chosen, [x[tuple(np.transpose(rows))] for x in whole])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cache_lengths": np.array([99, 0])}, "room for"),
        ({"block_table": np.full((2, 19), -1)}, "a page that the cache lacks"),
        ({"dropout": 0.5}, "needs an int"),
        ({"causal": "left"}, "top_left"),
        ({"q": np.zeros((2, 3, 1, 64))}, "must divide"),
    ],
)
def test_the_reference_refuses_what_has_no_result(change, message):
    with pytest.raises(ValueError, match=message):
        ck.reference.attention_kvcache(**{**cache_case(page_size=4), **change})


def test_the_reference_takes_each_form_of_argument_that_the_functions_do():
    arguments = forward_case(dtype="fp8", seq_q=9)
    expected = ck.reference.attention(**arguments, descale=(2, 3, 4))
    for descale in (np.float32([2, 3, 4]), [np.full((1, 1, 1, 1), 2, np.float32), 3, 4]):
        assert_equal([ck.reference.attention(**arguments, descale=descale)], [expected])
    arguments = backward_case(seq_q=9)
    others = {"return_lse": True, "deterministic": False, "device": "cpu", "max_seqlen_q": 9}
    expected = ck.reference.attention_backward(**arguments)
    assert_equal(ck.reference.attention_backward(**arguments, **others), expected)


def test_the_dropout_mask_is_the_header_s(tmp_path):
    source = tmp_path / "bits.cpp"
    source.write_text("""
        #include "ckt/math/dropout.hpp"
        extern "C" uint32_t bits(const uint64_t* x) {
          const auto stream = ckt::math::DropoutStream::of(x[0], x[1], x[2], x[3]);
          return stream.bits(stream.query_word(x[4]), stream.key_word(x[5]));
        }""")
    bits = ctypes.CDLL(str(compile_library(source, tmp_path / "bits.so"))).bits
    bits.restype, shape = ctypes.c_uint32, (2, 3, 9, 11)
    for seed in (7, 2**63 - 1, np.array([-5, 2**40]), (-1, 2**63 + 1)):
        state = [*map(int, np.ravel(np.array(seed, object))), 0][:2]
        words = [bits((ctypes.c_uint64 * 6)(*state, *place)) for place in np.ndindex(shape)]
        expected = np.reshape(words, shape) >= 2**32 * 3 // 8
        assert np.array_equal(ck.reference.dropout_mask(shape, 0.375, seed), expected)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_even_and_unrelated_along_every_axis(rate):
    def scores(seed):
        keeps = ck.reference.dropout_mask((3, 4, 256, 256), rate, seed)
        return (keeps - (1 - rate)) / np.sqrt(rate * (1 - rate))

    def assert_unbiased(values, axes=None):
        sums = values.sum(axes)
        assert np.abs(sums).max() < 5 * np.sqrt(values.size / sums.size)

    z = scores(1)
    for axes in (None, 2, 3, (0, 1, 2), (0, 1, 3), (2, 3)):
        assert_unbiased(z, axes)
    for axis in range(4):
        for step in (1, 2, 32):
            if step < z.shape[axis]:
                assert_unbiased(z * np.roll(z, step, axis))
    # The bits come from a query's word plus a key's, which a rectangle's corners might betray.
    across = z * np.roll(z, 1, 2)
    assert_unbiased(across * np.roll(across, 1, 3))
    for other in (z.swapaxes(2, 3) * ~np.eye(256, dtype=bool), scores(2), scores(np.array([1, 1]))):
        assert_unbiased(z * other)
    assert np.array_equal(z, scores(np.array([1, 0])))
