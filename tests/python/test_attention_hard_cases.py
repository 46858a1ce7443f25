"""Kinds of input on which other libraries have failed. Huge ones are in test_attention_huge.py."""

import ml_dtypes
import numpy as np
import pytest
from attention_cases import cache_case, forward_case, put
from attention_support import (
    BACK_ENDS,
    EVERY_BACK_END,
    backward_case,
    check_backward,
    check_forward,
    check_kvcache,
)
from support import DEVICES, before_a_guard_page, draw

import ck_tile_py as ck
from ck_tile_py._interop import numpy_dtype

on_each_back_end = pytest.mark.parametrize("device", BACK_ENDS)


def with_keys_as_columns(**options):
    """Scores are zero and V is the identity, so a row of the result is its probabilities."""
    arguments = forward_case(dim_v=options["seq_k"], **options)
    arguments["q"][...], arguments["v"][...] = 0, np.eye(options["seq_k"])
    return arguments


@on_each_back_end
def test_a_boolean_mask_with_rows_that_see_no_key(device):
    mask = draw((70, 200), "fp32") > 0
    mask[[0, 33, 69]], mask[5, :199], mask[5, 199] = False, False, True
    arguments = forward_case(seq_q=70, seq_k=200, bias=mask)
    out, lse = check_forward(device, **arguments)
    dq, dk, dv = check_backward(device, forward_on=device, **arguments)
    assert (lse[..., [0, 33, 69]] == -np.inf).all()
    assert not out[:, :, [0, 33, 69]].any()
    assert not dq[:, :, [0, 33, 69]].any()
    assert all(np.isfinite(x).all() for x in (dq, dk, dv))


@on_each_back_end
@pytest.mark.parametrize(
    ("keys", "causal", "seen"),
    [
        (128, "top_left", [1, 2, 3]),
        (128, "bottom_right", [126, 127, 128]),
        (2, "top_left", [1, 2, 2, 2, 2]),
        (2, "bottom_right", [0, 0, 0, 1, 2]),
    ],
)
def test_both_causal_alignments(device, keys, causal, seen):
    shape = {"heads": 1, "seq_q": len(seen), "seq_k": keys, "causal": causal}
    out, _ = check_forward(device, **with_keys_as_columns(**shape))
    assert [np.flatnonzero(row).tolist() for row in out[0, 0]] == [[*range(n)] for n in seen]
    check_backward(device, **shape)


@on_each_back_end
def test_a_window_is_inclusive(device):
    out, _ = check_forward(device, **with_keys_as_columns(seq_q=16, seq_k=16, window=(3, 0)))
    assert out[0, 0, 10].tolist() == [0] * 7 + [0.25] * 4 + [0] * 5


@on_each_back_end
def test_packed_sequences_with_no_queries_and_with_no_keys(device):
    arguments = forward_case(seq_q=[5, 0, 70, 3], seq_k=[9, 140, 0, 3])
    out, lse = check_forward(device, **arguments)
    dq, dk, dv = check_backward(device, forward_on=device, **arguments)
    assert (lse[:, 5:75] == -np.inf).all()
    assert not any(x.any() for x in (out[5:75], dq[5:75], dk[9:149], dv[9:149]))


@on_each_back_end
@pytest.mark.parametrize("hint", [1, 10**6])
def test_wrong_hints_of_the_longest_lengths_do_no_harm(device, hint):
    options = {"seq_q": [200, 3], "max_seqlen_q": hint, "max_seqlen_k": hint}
    check_forward(device, seq_k=[140, 9], **options)
    check_backward(device, seq_k=[140, 9], **options)
    check_kvcache(device, cached=[140, 9], **options)


@pytest.mark.parametrize("device", EVERY_BACK_END)
@pytest.mark.parametrize("page_size", [None, 4])
@pytest.mark.parametrize("num_splits", [1, 3])
def test_nan_beyond_a_cache_s_lengths_has_no_effect(device, page_size, num_splits):
    arguments = cache_case(dtype="bf16", cached=[13, 200], page_size=page_size, room=90)
    assert np.isnan(arguments["v_cache"]).mean() > 0.5
    out, _ = check_kvcache(device, **arguments, num_splits=num_splits)
    assert np.isfinite(out).all()


@on_each_back_end
@pytest.mark.parametrize("hidden_by", ["bias", "window"])
def test_a_sink_counts_once_though_the_first_split_is_masked(device, hidden_by):
    mask = {"bias": np.arange(600) >= 400} if hidden_by == "bias" else {"window": (199, 0)}
    arguments = cache_case(cached=[600], room=0, sinks=np.log(np.full(4, 200, np.float32)), **mask)
    arguments["q"][...], arguments["v_cache"][...] = 0, 1
    for num_splits in (1, 2, 3, 7, 64):
        out, _ = check_kvcache(device, **arguments, num_splits=num_splits)
        assert (out == 0.5).all()


@on_each_back_end
def test_dout_of_other_strides_gives_what_a_dense_one_does(device):
    arguments = backward_case(batch=2, seq_q=40)
    dout = arguments["dout"]
    constant = np.broadcast_to(np.array([0.5], np.float16), dout.shape)
    for awkward in (put(dout, {"order": "c"}), put(dout, {"pad": 3, "offset": 1}), constant):
        dense, other = (
            check_backward(device, **{**arguments, "dout": x}) for x in (put(awkward), awkward)
        )
        assert all(map(np.array_equal, dense, other))


@on_each_back_end
@pytest.mark.parametrize("seed", [7, np.array([-3, 2**40])], ids=["int", "array"])
def test_dropout_has_one_mask_forward_and_backward_on_every_device(device, seed):
    options = {"batch": 2, "kv_heads": 2, "seq_q": 64, "seq_k": 64, "dropout": 0.3, "seed": seed}
    arguments = with_keys_as_columns(**options)
    keeps = ck.reference.dropout_mask((2, 2, 64, 64), 0.3, seed)
    out, lse = check_forward(device, **arguments)
    assert np.array_equal(out != 0, keeps)
    np.testing.assert_allclose(lse, np.log(64), rtol=1e-6)
    _, _, dv = check_backward(device, **arguments, dout=arguments["v"].copy())
    assert np.array_equal(dv.swapaxes(2, 3) != 0, keeps)


@on_each_back_end
@pytest.mark.parametrize(
    ("dtype", "bias_dtype"), [("fp16", "fp16"), ("bf16", "bf16"), ("fp16", "fp32")]
)
def test_a_finite_bias_never_masks(device, dtype, bias_dtype):
    bias = draw((70, 200), bias_dtype)
    limits = ml_dtypes.finfo(numpy_dtype(bias_dtype))
    bias[[0, 40]], bias[1, :150], bias[2, 50:] = limits.min, limits.min, limits.min
    bias[3], bias[4, ::2], bias[4, 1::2] = limits.max, limits.max, limits.min
    bias[5, :100], bias[5, 100:] = -np.inf, limits.min
    arguments = forward_case(dtype=dtype, seq_q=70, seq_k=200, bias=bias)
    out, lse = check_forward(device, **arguments)
    assert np.isfinite(lse).all()
    assert out.any(-1).all()
    gradients = check_backward(device, forward_on=device, return_dbias=True, **arguments)
    assert all(np.isfinite(x).all() for x in gradients)
    cache = cache_case(dtype=dtype, cached=[200], heads=1, room=0, seq_q=6, bias=bias[:6])
    assert np.isfinite(check_kvcache(device, **cache, num_splits=3)[1]).all()


@on_each_back_end
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"softcap": 5.0}], ids=str)
@pytest.mark.parametrize("deterministic", [True, False])
def test_nan_in_one_packed_sequence_reaches_no_other(device, options, deterministic):
    arguments = forward_case(seq_q=[37, 5, 130, 70, 1], kv_heads=1, padding=9, **options)
    is_spoiled = np.repeat([False, True, False, True, False, False], [37, 5, 130, 70, 1, 9])
    for name in "qkv":
        arguments[name][is_spoiled] = np.nan
    out, _ = check_forward(device, **arguments)
    arguments = backward_case(**arguments, deterministic=deterministic)
    arguments["dout"][is_spoiled] = np.nan
    for result in (out, *check_backward(device, **arguments)):
        assert np.array_equal(np.isnan(result).any((1, 2)), is_spoiled)


@on_each_back_end
def test_nan_in_a_bias_beyond_a_packed_sequence_has_no_effect(device):
    bias = draw((2, 1, 200, 300), "fp32")
    bias[0, :, 37:], bias[1, :, :, 140:] = np.nan, np.nan
    arguments = forward_case(seq_q=[37, 200], seq_k=[300, 140], heads=1, bias=bias)
    out, _ = check_forward(device, **arguments)
    assert all(np.isfinite(x).all() for x in (out, *check_backward(device, **arguments)))


@pytest.mark.parametrize("device", DEVICES[:2])
@pytest.mark.parametrize("dim", [64, 37])
def test_nothing_past_the_last_element_is_read(device, dim):
    def guarded(arguments):
        names = {"q", "k", "v", "k_cache", "v_cache", "out", "dout", "bias"} & {*arguments}
        return {**arguments, **{name: before_a_guard_page(arguments[name]) for name in names}}

    options = {"seq_q": 37, "dim": dim, "bias": "hqk", "bias_dtype": "fp16"}
    check_forward(device, **guarded(forward_case(**options)))
    check_backward(device, **guarded(backward_case(**options, return_dbias=True)))
    check_kvcache(device, **guarded(cache_case(cached=[4, 36], new=1, room=0, **options)))
