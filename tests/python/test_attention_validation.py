"""The error bounds pass a kernel that rounds as it may, and fail one with any small fault."""

import numpy as np
import pytest
from attention_cases import appended, cache_case, forward_case
from attention_support import backward_case, result_dtype, run_attention
from support import DTYPES, draw

import ck_tile_py as ck
from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)

BLOCK = 64


def wide(array):
    return array.astype(np.float32)


def model_scores(q, k, scale=None, softcap=None, bias=0, causal=False, **_):
    scale = np.float32(scale or q.shape[-1] ** -0.5)
    capped = scale * (wide(q) @ wide(k).swapaxes(-1, -2))
    capped = softcap * np.tanh(capped / softcap) if softcap else capped
    mask = np.tri(q.shape[-2], k.shape[-2], dtype=bool) | (not causal)
    return np.where(mask, capped + wide(np.asarray(bias)), -np.inf), capped, scale


def model_forward(q, k, v, sums=np.float32, **options):
    """Flash attention in fp32, which rounds its weights to the result's type."""
    scores, _, _ = model_scores(q, k, **options)
    greatest, total, out = np.float32(-np.inf), np.float32(0), np.float32(0)
    for start in range(0, k.shape[-2], BLOCK):
        part = scores[..., start : start + BLOCK]
        raised = np.maximum(greatest, part.max(-1, keepdims=True))
        weights, shrink, greatest = np.exp(part - raised), np.exp(greatest - raised), raised
        total = total * shrink + weights.sum(-1, keepdims=True)
        step = wide(weights.astype(result_dtype(q))) @ wide(v[..., start : start + BLOCK, :])
        out = wide((out * shrink + step).astype(sums))
    return (out / total).astype(result_dtype(q)), (greatest + np.log(total))[..., 0]


def model_backward(dout, q, k, v, out, lse, fault=None, **options):
    scores, capped, scale = model_scores(q, k, **options)
    p = np.exp(scores - lse[..., None])
    if fault != "lse alone":
        p /= p.sum(-1, keepdims=True)
    if fault == "last query":
        p[..., -1, :] = 0
    delta = (wide(dout) * wide(out))[..., : -1 if fault == "short delta" else None]
    dbias = p * (wide(dout) @ wide(v).swapaxes(-1, -2) - delta.sum(-1, keepdims=True))
    softcap = None if fault == "no cap" else options.get("softcap")
    ds = wide((dbias * (1 - (capped / softcap) ** 2 if softcap else 1)).astype(q.dtype))
    dv = wide(p.astype(q.dtype)).swapaxes(-1, -2) @ wide(dout)
    gradients = scale * ds @ wide(k), scale * ds.swapaxes(-1, -2) @ wide(q), dv
    dbias = [dbias.sum(0)] if options.get("return_dbias") else []
    return (*(x.astype(q.dtype) for x in gradients), *dbias)


def rounded(arguments, **changes):
    """The best that a kernel can do, had it been given other arguments."""
    function = ck.reference.attention if "k" in arguments else ck.reference.attention_kvcache
    out, lse = function(**{**arguments, **changes}, return_lse=True)
    return out.astype(result_dtype(arguments["q"])), lse.astype(np.float32)


SOUND = [
    {"seq_q": 40, "seq_k": 1500, "dim": 128},
    {"seq_q": 200, "causal": True, "dim": 8},
    {"seq_q": 90, "scale": 1.5},
    {"seq_q": 90, "scale": 1e-6},
    {"seq_q": 90, "softcap": 2.0, "scale": 0.5, "bias": "hqk", "batch": 3},
    {"seq_q": 3, "seq_k": 1, "dim": 1},
]


@pytest.mark.parametrize("dtype", [*DTYPES, "fp8"])
@pytest.mark.parametrize("options", SOUND, ids=str)
@pytest.mark.parametrize("positive", [False, True])
def test_a_sound_kernel_passes(dtype, options, positive):
    arguments = forward_case(dtype=dtype, **options)
    if positive:
        arguments["v"] = np.abs(arguments["v"])
    assert max(attention_error_ratios(model_forward(**arguments), **arguments).values()) <= 1
    if dtype == "fp8":
        return
    arguments = backward_case(**arguments, return_dbias="bias" in options)
    if positive:
        arguments["dout"] = np.ones_like(arguments["dout"])
    assert max(backward_error_ratios(model_backward(**arguments), **arguments).values()) <= 1


FAULTS = {
    "the last key is dropped": {"bias": np.arange(300) < 299},
    "the window is a key short": {"window": (199, 20)},
    "the window is a key long": {"window": (200, 21)},
    "the scale is off by a twentieth": {"scale": 1.05 / 8},
    "the cap is off by a fifth": {"softcap": 6.0},
    "the sink counts twice": {"sinks": np.full(2, 3 + np.log(2))},
    "the dropout has another offset": {"seed": np.array([2024, 1])},
    "the ALiBi slope has the wrong sign": {"alibi_slopes": np.full(2, -1e-3)},
}


def with_every_term(dtype):
    terms = {"sinks": np.full(2, 3.0), "alibi_slopes": np.full(2, 1e-3), "softcap": 5.0}
    return forward_case(dtype=dtype, seq_q=300, window=(200, 20), dropout=0.1, **terms)


@pytest.mark.parametrize("dtype", [*DTYPES, "fp8"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_forward_pass_fails(dtype, fault):
    arguments = with_every_term(dtype)
    assert max(attention_error_ratios(rounded(arguments), **arguments).values()) <= 1
    ratios = attention_error_ratios(rounded(arguments, **FAULTS[fault]), **arguments)
    assert ratios["lse"] > 1 or "dropout" in fault
    assert ratios["out"] > 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", FAULTS)
def test_each_gradient_of_a_faulty_pass_fails(dtype, fault):
    arguments = backward_case(**with_every_term(dtype))
    gradients = ck.reference.attention_backward(**{**arguments, **FAULTS[fault]})
    result = tuple(x.astype(arguments["q"].dtype) for x in gradients)
    assert min(backward_error_ratios(result, **arguments).values()) > 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("fault", "spoiled"),
    [("last query", "dq dk dv dbias"), ("short delta", "dq dk dbias"), ("no cap", "dq dk")],
)
def test_a_fault_of_the_backward_pass_alone_fails(dtype, fault, spoiled):
    arguments = backward_case(dtype=dtype, seq_q=200, softcap=8.0, bias="hqk", return_dbias=True)
    result = model_backward(**arguments, fault=fault)
    ratios = backward_error_ratios(result, **arguments)
    assert [name for name in ratios if ratios[name] > 1] == spoiled.split()
    sampled = backward_error_ratios(result, rows=40, **arguments)
    assert {name for name in sampled if sampled[name] > 1} == {*spoiled.split()} - {"dbias"}


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_sampled_rows_of_16384_keys_show_a_dropped_block_and_narrow_sums(dtype):
    arguments = forward_case(dtype=dtype, heads=1, seq_q=16, seq_k=16384, dim=128)

    def ratio(result):
        return attention_error_ratios(result[0], rows=8, **arguments)["out"]

    assert ratio(model_forward(**arguments)) <= 1
    assert ratio(rounded(arguments, bias=np.arange(16384) >= 16)) > 1
    assert ratio(model_forward(**arguments, sums=arguments["q"].dtype)) > 1


def test_fp32_may_not_drop_to_tf32_unasked():
    arguments = forward_case(dtype="fp32")
    cut = {name: (arguments[name].view(np.int32) & -8192).view(np.float32) for name in "qkv"}
    result = model_forward(**cut)
    assert attention_error_ratios(result, **arguments)["out"] > 1
    assert attention_error_ratios(result, **arguments, allow_tf32=True)["out"] <= 1


def test_a_huge_bias_does_not_loosen_the_bounds():
    bias = draw((2, 70, 70), "fp32")
    bias[:, 5] = np.finfo(np.float32).min
    arguments = forward_case(bias=bias)
    assert max(attention_error_ratios(model_forward(**arguments), **arguments).values()) <= 1
    masked = rounded(arguments, bias=np.where(bias < -1e30, -np.inf, bias))
    assert min(attention_error_ratios(masked, **arguments).values()) > 1
    arguments = backward_case(**arguments)
    for fault in (None, "lse alone"):
        ratios = backward_error_ratios(model_backward(**arguments, fault=fault), **arguments)
        assert [ratio > 1 for ratio in ratios.values()] == [bool(fault)] * 3


def test_what_must_be_zero_must_be_exactly_zero():
    arguments = forward_case(seq_q=[5, 4], seq_k=[0, 9], padding=2, sinks=True)
    for row in (0, 10):
        out, lse = rounded(arguments)
        assert max(attention_error_ratios((out, lse), **arguments).values()) <= 1
        out[row, 1, 3], lse[1, row] = 1e-6, -np.inf
        assert min(attention_error_ratios((out, lse), **arguments).values()) > 1
    arguments = backward_case(**arguments, return_dsinks=True)
    *gradients, dsinks = ck.reference.attention_backward(**arguments)
    result = (*(x.astype(np.float16) for x in gradients), dsinks.astype(np.float32))
    assert max(backward_error_ratios(result, **arguments).values()) <= 1
    for gradient in result[:3]:
        gradient[-1, 0, 0] = 1e-6
    result[3][0] *= 1.01
    assert min(backward_error_ratios(result, **arguments).values()) > 1


def test_nan_and_a_wrong_type_or_shape_fail():
    arguments = forward_case()
    out, lse = rounded(arguments)
    assert attention_error_ratios(wide(out), **arguments)["out"] > 1
    assert attention_error_ratios((out, lse[..., None]), **arguments)["lse"] > 1
    out[0, 1, 69, 63] = np.nan
    assert attention_error_ratios(out, **arguments)["out"] > 1
    assert attention_error_ratios(out, rows=4, **arguments)["out"] > 1


@pytest.mark.parametrize("dtype", [*DTYPES, "fp8"])
@pytest.mark.parametrize(("key_shift", "query_shift"), [(0, 0), (1, 0), (0, 1)])
def test_rotary_at_the_wrong_position_fails(dtype, key_shift, query_shift):
    arguments = cache_case(dtype=dtype, cached=[90], seq_q=3, new=3, rotary_pairs=32)

    def turned(array, shift):
        cos, sin = (arguments[name][90 + shift :][:3] for name in ("rotary_cos", "rotary_sin"))
        x, y = np.split(wide(array), 2, -1)
        return np.concatenate([x * cos - y * sin, x * sin + y * cos], -1).astype(array.dtype)

    k, v, rows = arguments["k_cache"], arguments["v_cache"], appended(arguments)
    k[rows] = turned(arguments["k_new"], key_shift).reshape(-1, 64)
    v[rows] = arguments["v_new"].reshape(-1, 64)
    result = model_forward(turned(arguments["q"], query_shift), k[:, :, :93], v[:, :, :93])
    ratios = kvcache_error_ratios(result, **arguments)
    spoiled = ["out", "lse"] * query_shift + ["k_cache"] * key_shift
    assert [name for name in ratios if ratios[name] > 1] == spoiled


@pytest.mark.parametrize("size", [3, 500, 5000, 1 << 22])
def test_a_result_that_is_never_written_is_nan(size):
    np.zeros(size, np.float16)
    (result,), _ = run_attention(lambda **_: np.empty(size, np.float16), "cpu", {}, (), [2 * size])
    assert np.isnan(result).all()
