"""What the attention operations refuse. Each error names its argument, and nothing is written."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import DLPackView, draw

import ck_tile_py as ck


def half(*shape):
    return draw(shape, "fp16")


def single(*shape):
    return draw(shape, "fp32")


def read_only(array):
    return np.broadcast_to(array, array.shape)


def on_a_gpu(array):
    return DLPackView(array, 4096, (2, 0))


Q, K, V = half(2, 4, 3, 8), half(2, 2, 5, 8), half(2, 2, 5, 6)
DENSE = {"q": Q, "k": K, "v": V}
FP8 = {name: draw(array.shape, "fp8") for name, array in DENSE.items()}
PACKED = {"q": half(5, 4, 8), "k": half(9, 2, 8), "v": half(9, 2, 6)}
PACKED |= {"cu_seqlens_q": [0, 2, 5], "cu_seqlens_k": [0, 7, 9]}
TOO_LONG = np.broadcast_to(half(8), (2, 4, 10**9 + 1, 8))

# All three operations refuse these.
BAD_OPTIONS = [
    ({"q": [1.0]}, TypeError, "q is a list"),
    ({"q": Q.astype(np.float64)}, TypeError, "q has type float64, but must be fp32, fp16"),
    ({"q": Q.astype(np.int64)}, TypeError, "q has type int64, but must be fp32"),
    ({"q": draw(Q.shape, "fp8_fnuz")}, TypeError, "q has type fp8_fnuz"),
    ({"q": single(*Q.shape)}, TypeError, "q has type fp32 and k"),
    ({"q": Q[0]}, ValueError, "(4, 3, 8), but must be (batch, heads, sequence, dim) in layout"),
    ({"q": Q[..., :0]}, ValueError, "its head size, the last dimension, must be from 1 to 256"),
    ({"q": half(2, 4, 3, 257)}, ValueError, "q has shape (2, 4, 3, 257), but its head size"),
    ({"q": Q[..., :7]}, ValueError, "(2, 4, 3, 7), but they must have one head size"),
    ({"q": Q[:, :3]}, ValueError, "has 2 heads, which must divide q's 3"),
    ({"q": TOO_LONG}, ck.UnsupportedError, "the most positions"),
    ({"layout": "bshd"}, ValueError, "and is (batch, sequence, heads, dim) in layout 'bshd'"),
    ({"layout": "sbhd"}, ValueError, "layout is 'sbhd', but must be 'bhsd' or 'bshd'"),
    ({"layout": None}, TypeError, "layout is None"),
    ({"scale": "1"}, TypeError, "scale is a str"),
    ({"scale": np.nan}, ValueError, "scale is nan, but must be finite"),
    ({"scale": 1e300}, ValueError, "scale is 1e+300, which fp32 cannot hold"),
    ({"softcap": -1}, ValueError, "softcap is -1, but must be positive"),
    ({"softcap": np.inf}, ValueError, "softcap is inf"),
    ({"softcap": 1e-60}, ValueError, "softcap is 1e-60"),
    ({"causal": "left"}, ValueError, "causal is 'left', but must be True, False, 'top_left' or"),
    ({"causal": 1}, TypeError, "causal is 1"),
    ({"window": 3}, TypeError, "window is 3, but must be a pair (left, right)"),
    ({"window": (1, 2, 3)}, ValueError, "window is (1, 2, 3)"),
    ({"window": (-2, 0)}, ValueError, "window is (-2, 0), but must be a pair"),
    ({"window": (1, 0.5)}, TypeError, "window[1] is a float, but must be an integer"),
    ({"bias": 1.0}, TypeError, "bias is a float"),
    ({"bias": draw((5,), "bf16")}, TypeError, "bias has type bf16, but must be fp32, fp16 or bool"),
    ({"bias": np.ones(5, np.int8)}, TypeError, "bias has type int8"),
    ({"bias": half(3, 4)}, ValueError, "bias has shape (3, 4), but must broadcast to ("),
    ({"bias": half(2, 3, 5)}, ValueError, "bias has shape (2, 3, 5)"),
    ({"bias": half(1, 1, 1, 3, 5)}, ValueError, "bias has shape (1, 1, 1, 3, 5)"),
    ({"bias": on_a_gpu(half(5))}, ValueError, "bias is on NVIDIA GPU 0, but"),
    ({"alibi_slopes": single(2)}, ValueError, "(2,), but must have shape (4,) or (2, 4)"),
    ({"alibi_slopes": single(3, 4)}, ValueError, "alibi_slopes has shape (3, 4)"),
    ({"alibi_slopes": [[1, 2], [3]]}, ValueError, "alibi_slopes has rows of unlike lengths"),
    ({"alibi_slopes": [1, 2, "3", 4]}, TypeError, "alibi_slopes[2] is a str"),
    ({"alibi_slopes": True}, TypeError, "alibi_slopes is a bool"),
    ({"sinks": single(2, 4)}, ValueError, "sinks has shape (2, 4), but must have shape (4,), with"),
    ({"sinks": np.arange(4)}, TypeError, "sinks has type int64, but must be fp32, fp16 or bf16"),
    ({"sinks": [0, 1e300, 0, 0]}, ValueError, "sinks has 1e+300, which fp32 cannot hold"),
    ({"sinks": on_a_gpu(single(4))}, ValueError, "sinks is on NVIDIA GPU 0"),
    ({"dropout": 0.5}, ValueError, "seed is None, but dropout of 0.5 needs one"),
    ({"dropout": 1.5, "seed": 1}, ValueError, "dropout is 1.5, but must be from 0 to 1"),
    ({"dropout": -0.1, "seed": 1}, ValueError, "dropout is -0.1"),
    ({"dropout": np.nan, "seed": 1}, ValueError, "dropout is nan"),
    ({"seed": 1.5}, TypeError, "seed is 1.5, but must be an integer, or a (seed, offset) pair"),
    ({"seed": True}, TypeError, "seed is True"),
    ({"seed": 2**64}, ValueError, "but must be from -2**63 to 2**64 - 1"),
    ({"seed": (1, 2, 3)}, ValueError, "seed is (1, 2, 3)"),
    ({"seed": (1, None)}, TypeError, "seed[1] is a NoneType"),
    ({"seed": np.zeros(2, np.int32)}, TypeError, "seed has type int32, but must be int64"),
    ({"seed": np.zeros(1, np.int64)}, ValueError, "seed has shape (1,), but must have shape (2,)"),
    ({"seed": on_a_gpu(np.zeros(2, np.int64))}, ValueError, "seed is on NVIDIA GPU 0"),
    ({"descale": (1, 1, 1)}, ValueError, "descale is given, but is only for fp8"),
    ({"cu_seqlens_k": [0, 5]}, ValueError, "cu_seqlens_q is None, but must be given with"),
    ({"max_seqlen_q": -1}, ValueError, "max_seqlen_q is -1, but must be 0 or more"),
    ({"max_seqlen_k": 2.0}, TypeError, "max_seqlen_k is a float, but must be an integer"),
    ({"num_splits": -1}, ValueError, "num_splits is -1, but must be 0 or more, or None"),
    ({"num_splits": True}, TypeError, "num_splits is a bool"),
    ({"return_lse": 1}, TypeError, "return_lse is a int"),
    ({"allow_tf32": None}, TypeError, "allow_tf32 is a NoneType"),
    ({"device": "cuda"}, ValueError, "device is 'cuda'"),
    ({"device": "gpu:99"}, ck.DeviceError, "GPU"),
    ({"stream": 0}, ValueError, "stream is given"),
    ({"kernel": 7}, TypeError, "kernel is a int"),
    ({"kernel": "add_cpu_fp16_portable"}, ck.UnsupportedError, "it computes add"),
    ({"casual": True}, TypeError, "unexpected keyword argument 'casual'"),
]

BAD_FORWARD = [
    ({"v": None}, TypeError, "v is a NoneType"),
    ({"v": single(*V.shape)}, TypeError, "q has type fp16 and v has type fp32"),
    ({"k": K[:1], "v": V[:1]}, ValueError, "(2, 4, 3, 8), but they must have one first dimension"),
    ({"v": V[:, :1]}, ValueError, "but they must have one number of heads"),
    ({"v": V[:, :, :4]}, ValueError, "v has shape (2, 2, 4, 6) and k has shape (2, 2, 5, 8)"),
    ({"k": K[:, :0], "v": V[:, :0]}, ValueError, "k has 0 heads, which must divide q's 4"),
    ({"causal": True}, ValueError, "3 queries and 5 keys it must be 'top_left' or 'bottom_right'"),
    ({"bias": half(3, 6)}, ValueError, "(batch, heads, queries, keys), which is (2, 4, 3, 5)"),
    ({"out": half(*Q.shape)}, ValueError, "but the result has shape (2, 4, 3, 6)"),
    ({"out": single(2, 4, 3, 6)}, TypeError, "out has type fp32, but the result has type fp16"),
    ({"out": Q[..., :6]}, ValueError, "out overlaps q"),
    ({"out": read_only(half(2, 4, 3, 6))}, ValueError, "out is read-only"),
    (FP8, TypeError, "out has type fp16, but the result has type bf16"),
    (FP8 | {"descale": 2.0}, TypeError, "descale is 2.0, but must be three factors"),
    (FP8 | {"descale": (1, 1)}, ValueError, "descale has 2 entries, but must have three"),
    (FP8 | {"descale": single(2)}, ValueError, "descale has shape (2,), but must be three"),
    (FP8 | {"descale": (1, -1, 1)}, ValueError, "descale[1] is -1, but must be finite and not"),
    (FP8 | {"descale": np.array([1, 1, np.inf])}, ValueError, "descale[2] is inf"),
    (FP8 | {"descale": (half(1), 1, 1)}, TypeError, "descale[0] has type fp16, but must be fp32"),
    (FP8 | {"descale": (1, None, 1)}, TypeError, "descale[1] is a NoneType"),
    (FP8 | {"descale": (1, single(2, 2), 1)}, ValueError, "broadcast to (2, 2, 5), which is k's"),
    (FP8 | {"descale": (single(1, 2, 4, 3), 1, 1)}, ValueError, "descale[0] has shape (1, 2, 4,"),
    ({"cu_seqlens_q": [0, 3]}, ValueError, "cu_seqlens_k is None, but must be given with"),
    (PACKED | DENSE, ValueError, "but must be (tokens, heads, dim) with cu_seqlens"),
    (PACKED | {"cu_seqlens_q": [1, 2, 5]}, ValueError, "cu_seqlens_q[0] is 1, but must be 0"),
    (PACKED | {"cu_seqlens_q": [0, 3, 2]}, ValueError, "[2] is 2, but must be at least the 3"),
    (PACKED | {"cu_seqlens_k": [0, 7, 10]}, ValueError, "[2] is 10, but must be at most k's 9"),
    (PACKED | {"cu_seqlens_k": [0, 2**32 + 7, 9]}, ValueError, "cu_seqlens_k[1] is 4294967303"),
    (PACKED | {"cu_seqlens_k": [0, 2**70, 9]}, ValueError, "but must fit int64"),
    (PACKED | {"cu_seqlens_k": [0, 9]}, ValueError, "must have that of cu_seqlens_q, (3,)"),
    (PACKED | {"cu_seqlens_q": []}, ValueError, "cu_seqlens_q has shape (0,), but must be a"),
    (PACKED | {"cu_seqlens_q": np.zeros((1, 1, 3), int)}, ValueError, "has shape (1, 1, 3)"),
    (PACKED | {"cu_seqlens_q": [0, 2.0, 5]}, TypeError, "cu_seqlens_q[1] is a float"),
    (PACKED | {"cu_seqlens_q": single(3)}, TypeError, "has type fp32, but must be int32 or int64"),
    (PACKED | {"bias": half(3, 6)}, ValueError, "broadcast to (2, 4, 3 or more, 7 or more)"),
]

BAD_BACKWARD = [
    (FP8, TypeError, "q has type fp8, but must be fp32, fp16 or bf16"),
    ({"dout": Q}, ValueError, "dout has shape (2, 4, 3, 8), but the forward call's result has"),
    ({"dout": single(2, 4, 3, 6)}, TypeError, "q has type fp16 and dout has type fp32"),
    ({"out": half(2, 3, 4, 6)}, ValueError, "out has shape (2, 3, 4, 6)"),
    ({"lse": half(2, 4, 3)}, TypeError, "lse has type fp16, but must be fp32"),
    ({"lse": single(2, 4, 3, 1)}, ValueError, "the forward call's lse has shape (2, 4, 3)"),
    ({"causal": True}, ValueError, "it must be 'top_left' or 'bottom_right'"),
    ({"deterministic": "yes"}, TypeError, "deterministic is a str"),
    ({"return_dbias": True}, ValueError, "return_dbias is True, but bias is None"),
    ({"return_dbias": True, "bias": np.ones(5, bool)}, ValueError, "a bool bias has no gradient"),
    ({"return_dsinks": True}, ValueError, "return_dsinks is True, but sinks is None"),
]

# The cache is two slots of 5 keys, or these pages of 2.
PAGES = {"k_cache": half(6, 2, 2, 8), "v_cache": half(6, 2, 2, 6)}
PAGES["block_table"] = [[0, 1, 2], [3, 4, 5]]
RAGGED = {"q": half(3, 4, 8), "k_new": half(3, 2, 8), "v_new": half(3, 2, 6)}
RAGGED["cu_seqlens_q"] = [0, 1, 3]
NO_APPEND = {"k_new": None, "v_new": None}
ROTARY = {"rotary_cos": single(5, 4), "rotary_sin": single(5, 4)}

BAD_CACHE = [
    ({"k_cache": K[:1], "v_cache": V[:1]}, ValueError, "must be the number of sequences, 2"),
    ({"v_cache": V[:1]}, ValueError, "v_cache has shape (1, 2, 5, 6) and k_cache has shape"),
    ({"k_cache": read_only(K)}, ValueError, "k_cache is read-only, but must be writable"),
    ({"v_cache": as_strided(V, strides=(0, *V.strides[1:]))}, ValueError, "v_cache has elements"),
    ({"v_cache": K[..., :6]}, ValueError, "k_cache overlaps v_cache"),
    ({"v_cache": K, "v_new": half(2, 2, 2, 8)}, ValueError, "k_cache overlaps v_cache"),
    ({"k_new": K[:, :, :2]}, ValueError, "k_cache overlaps k_new"),
    ({"bias": V[0, 0, :, 0]}, ValueError, "v_cache overlaps bias"),
    ({"out": as_strided(K, (2, 4, 3, 6), (144, 36, 12, 2))}, ValueError, "out overlaps k_cache"),
    ({"cache_lengths": None}, TypeError, "cache_lengths is None, but must be an integer, or one"),
    ({"cache_lengths": 2.0}, TypeError, "cache_lengths is 2.0"),
    ({"cache_lengths": [1]}, ValueError, "cache_lengths has shape (1,), but must have shape (2,)"),
    ({"cache_lengths": [1, -1]}, ValueError, "cache_lengths[1] is -1, but must be 0 or more"),
    ({"cache_lengths": -1}, ValueError, "cache_lengths is -1"),
    ({"cache_lengths": [3, 4]}, ValueError, "[1] is 4 and k_new adds 2, but the cache has only"),
    ({"cache_lengths": np.array(4)}, ValueError, "cache_lengths is 4 and k_new adds 2"),
    ({"cache_lengths": [0, 2**63 - 1]}, ValueError, "room for 5 keys a sequence"),
    ({"cache_lengths": 2**32 + 1}, ValueError, "cache_lengths is 4294967297"),
    (NO_APPEND | {"cache_lengths": 6}, ValueError, "is 6, but the cache has only room for 5"),
    ({"k_new": None}, ValueError, "k_new is None, but must be given with v_new"),
    ({"v_new": None}, ValueError, "v_new is None, but must be given with k_new"),
    ({"k_new": single(2, 2, 2, 8)}, TypeError, "k_cache has type fp16 and k_new has type fp32"),
    ({"k_new": half(1, 2, 2, 8)}, ValueError, "k_new has shape (1, 2, 2, 8) and q has shape"),
    ({"k_new": half(2, 4, 2, 8)}, ValueError, "but they must have one number of heads"),
    ({"v_new": half(2, 2, 2, 8)}, ValueError, "but they must have one head size"),
    ({"v_new": half(2, 2, 1, 6)}, ValueError, "but they must have one length"),
    ({"cache_batch_idx": [0]}, ValueError, "cache_batch_idx has shape (1,)"),
    ({"cache_batch_idx": [0, 2]}, ValueError, "[1] is 2, but must be at least 0 and less than 2"),
    ({"cache_batch_idx": [-1, 0]}, ValueError, "cache_batch_idx[0] is -1"),
    ({"cache_batch_idx": [1, 1]}, ValueError, "0 and of sequence 1 to position 3 of k_cache[1]"),
    (PAGES | {"block_table": [0, 1]}, ValueError, "has shape (2,), but must be (batch, pages)"),
    (PAGES | {"block_table": [[0, 1, 2]]}, ValueError, "block_table has shape (1, 3), but without"),
    (PAGES | {"block_table": [[0, 1], [3, 4]]}, ValueError, "4 keys a sequence (2 pages of 2)"),
    (PAGES | {"block_table": [[0, 1, 6], [3, 4, 5]]}, ValueError, "block_table[0, 2] is 6, but"),
    (PAGES | {"block_table": [[0, 1, 2], [3]]}, ValueError, "[1, 1] is -1, but sequence 1 uses"),
    (PAGES | {"block_table": [[0, 1, 2], [3, 1, 5]]}, ValueError, "position 1 of k_cache[1]"),
    (PAGES | {"block_table": [[0, 1, 2], [3, "4"]]}, TypeError, "block_table[1][1] is a str"),
    (PAGES | {"cache_batch_idx": [0, 2]}, ValueError, "2, the first dimension of block_table"),
    (RAGGED | {"cache_lengths": [4, 4]}, ValueError, "cache_lengths[1] is 4 and k_new adds 2"),
    (RAGGED | {"cu_seqlens_k": [0, 3, 3]}, ValueError, "cache_lengths[0] is 3 and k_new adds 3"),
    (RAGGED | {"cu_seqlens_k": [0, 1, 4]}, ValueError, "must be at most k_new's 3 tokens"),
    (RAGGED | {"cu_seqlens_k": [0, 3]}, ValueError, "must have that of cu_seqlens_q"),
    (RAGGED | {"q": half(4, 4, 8)}, ValueError, "without cu_seqlens_k it must have q's 4 tokens"),
    (RAGGED | NO_APPEND | {"cu_seqlens_k": [0, 1, 3]}, ValueError, "which divides the new keys"),
    ({"rotary_cos": single(5, 4)}, ValueError, "rotary_sin is None, but must be given with"),
    (ROTARY | {"rotary_sin": half(5, 4)}, TypeError, "and rotary_sin has type fp16"),
    (ROTARY | {"rotary_sin": single(5, 3)}, ValueError, "must have that of rotary_cos, (5, 4)"),
    (dict.fromkeys(ROTARY, single(5, 5)), ValueError, "at most 4 pairs for a head size of 8"),
    (dict.fromkeys(ROTARY, single(4, 4)), ValueError, "must have a row for each of 5 positions"),
    ({"rotary_interleaved": 1}, TypeError, "rotary_interleaved is a int"),
]


def cases(*tables):
    rows = [row for table in tables for row in table]
    return pytest.mark.parametrize(("change", "error", "words"), rows, ids=[r[2] for r in rows])


def assert_refused(operation, arguments, error, words):
    arrays = [x for x in arguments.values() if isinstance(x, np.ndarray) and x is not TOO_LONG]
    before = [array.tobytes() for array in arrays]
    with pytest.raises(error, match=re.escape(words)):
        operation(**arguments)
    assert [array.tobytes() for array in arrays] == before


def cache_arguments():
    new = {"k_new": half(2, 2, 2, 8), "v_new": half(2, 2, 2, 6)}
    return {"q": Q, "k_cache": K, "v_cache": V, "cache_lengths": [3, 2], **new}


def backward_arguments():
    return {"dout": half(2, 4, 3, 6), **DENSE, "out": half(2, 4, 3, 6), "lse": single(2, 4, 3)}


@cases(BAD_OPTIONS, BAD_FORWARD)
def test_attention(change, error, words):
    assert_refused(ck.attention, {**DENSE, "out": half(2, 4, 3, 6), **change}, error, words)


@cases(BAD_OPTIONS, BAD_BACKWARD)
def test_attention_backward(change, error, words):
    assert_refused(ck.attention_backward, backward_arguments() | change, error, words)


@cases(BAD_OPTIONS, BAD_CACHE)
def test_attention_kvcache(change, error, words):
    arguments = {**cache_arguments(), "out": half(2, 4, 3, 6), **change}
    assert_refused(ck.attention_kvcache, arguments, error, words)


def test_one_set_of_options_serves_both_passes():
    options = {"causal": "top_left", "return_lse": True, "num_splits": 2}
    arguments = (half(2, 4, 3, 6), Q, K, V, *ck.attention(Q, K, V, **options))
    plain = ck.attention_backward(*arguments, causal="top_left")
    assert all(map(np.array_equal, ck.attention_backward(*arguments, **options), plain))


@pytest.mark.parametrize("change", [{}, PAGES, RAGGED, ROTARY], ids=range(4))
def test_the_calls_that_those_spoil_are_valid(change):
    arguments = cache_arguments() | change
    copies = {name: arguments[name].copy() for name in ("k_cache", "v_cache")}
    assert np.isfinite(ck.attention_kvcache(**arguments | copies)).all()
    assert not np.array_equal(copies["k_cache"], arguments["k_cache"])


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
def test_a_kernel_that_cannot_serve_appends_nothing(device):
    q, k = single(1, 1, 1, 8), single(1, 1, 4, 8)
    ck.attention_kvcache(q, k, k, 4, device=device)
    arguments = cache_arguments() | {"device": device, "kernel": ck.last_kernel()}
    assert_refused(ck.attention_kvcache, arguments, ck.UnsupportedError, "it takes fp32")


def test_masks_and_indices_are_no_operands_elsewhere():
    for dtype in (bool, np.int64):
        array, name = np.ones((2, 2), dtype), np.dtype(dtype).name
        with pytest.raises(TypeError, match=f"a has type {name}, but must be fp32, .* or int8$"):
            ck.gemm(array, array)
        with pytest.raises(TypeError, match=f"x has type {name}"):
            ck.add(array, array)
        with pytest.raises(TypeError, match=f"out_dtype is '{name}'"):
            ck.gemm(half(2, 2), half(2, 2), out_dtype=name)
