"""Random cases of attention: forward, backward, and with a cache."""

import math

import attention_cases
import attention_support
import numpy as np
from attention_strategies import BIAS_AXES, PAGE_SIZES
from support import DTYPES, nans, placed

from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)

from .case import Case

_INDICES = ("cu_seqlens_q", "cu_seqlens_k", "cache_lengths", "block_table", "cache_batch_idx")
_ARRAYS = (
    *("q", "k", "v", "k_cache", "v_cache", "k_new", "v_new", "out", "dout", "lse", "bias"),
    *("sinks", "alibi_slopes", "rotary_cos", "rotary_sin", *_INDICES),
)
_DESCALES = ("number", "tensor", "head", "row", "block")
# This bounds the reference's time.
_LONGEST = 300


def _head_size(dice):
    if dice.is_tidy or dice.chance(0.3):
        return dice.weighted({16: 3, 32: 3, 64: 4, 96: 1, 128: 3, 192: 1, 256: 1})
    return dice.size(256) or 1


def _sequences(dice):
    return dice.weighted({1: 5, 2: 3, 3: 1, 4: 0.5} if dice.reach < 100 else {1: 4, 2: 1})


def _terms(dice, dtype):
    terms = {
        "softcap": dice.pick(0.5, 3.0, 50.0),
        "alibi_slopes": dice.pick("h", "bh"),
        "dropout": dice.pick(0.1, 0.1, 0.5, 0.9, 1.0),
        "bias": dice.choice(BIAS_AXES),
        "scale": dice.pick(0.0, -0.2, 0.1),
    }
    terms = {name: value for name, value in terms.items() if dice.chance(0.35)}
    if "dropout" in terms:
        terms["seed"] = dice.pick(dice.getrandbits(63), (dice.getrandbits(9), dice.getrandbits(40)))
    if "bias" in terms:
        terms["bias_dtype"] = dice.pick("fp32", "bool", dtype.replace("fp8", "bf16"))
    return terms


def _common(dice, dtype):
    kv_heads = dice.pick(1, 1, 2) if dice.reach < 100 else 1
    options = {
        "dtype": dtype,
        "kv_heads": kv_heads,
        "heads": kv_heads * dice.weighted({1: 8, 2: 3, 3: 1, 4: 1}),
        "dim": _head_size(dice),
        "layout": dice.pick("bhsd", "bshd"),
        "causal": dice.pick(False, "top_left", "bottom_right"),
        "index_dtype": dice.pick("int32", "int64"),
        "data_seed": dice.getrandbits(24),
        "place": {
            name: dice.placement(4, "r" if dice.is_tidy else "rrrc")
            for name in _ARRAYS
            if dice.chance(0.4)
        },
    }
    rare = {
        "dim_v": _head_size(dice),
        "window": tuple(dice.pick(-1, dice.randint(0, 5), dice.size()) for _ in range(2)),
        "sinks": True,
        "scale": dice.pick(0.02, 0.3, 1.0),
    }
    options |= {name: value for name, value in rare.items() if dice.chance(0.25)}
    # Half of the cases reach the kernels that have no score terms.
    if dice.chance(0.5):
        options |= _terms(dice, dtype)
    if dtype == "fp8" and dice.chance(0.7):
        options["descale"] = tuple(dice.choices(_DESCALES, k=3))
    return options


def _batch(dice):
    count = _sequences(dice)
    seq_q, seq_k = ([dice.size(_LONGEST) for _ in range(count)] for _ in "qk")
    seq_k = dice.pick(seq_k, seq_k, seq_q)
    if dice.chance(0.3):
        return {"seq_q": seq_q, "seq_k": seq_k, "padding": dice.pick(0, 0, 1, 70)}
    return {"seq_q": seq_q[0], "seq_k": seq_k[0], "batch": count}


def _nans_like(array):
    """Dense, and in its memory order, as the library's own results are."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return nans(array.transpose(order).shape, array.dtype).transpose(np.argsort(order))


def _out_and_lse(dice, arguments, values):
    q, layout = arguments["q"], arguments["layout"]
    shape = (*q.shape[:-1], values.shape[-1])
    placement = dice.placement(q.ndim, "r" if dice.is_tidy else "rrrc")
    out = nans(shape, attention_support.result_dtype(q), **placement)
    rows = q[..., 0] if q.ndim == 4 and layout == "bhsd" else q[..., 0].swapaxes(-1, -2)
    return out, nans(rows.shape, "fp32")


def _place_descales(dice, arguments):
    def place(factor):
        return placed(factor, **dice.placement(factor.ndim)) if hasattr(factor, "ndim") else factor

    if "descale" in arguments:
        arguments["descale"] = tuple(map(place, arguments["descale"]))


def _on_host(dice):
    return frozenset(name for name in _INDICES if dice.chance(0.4))


def forward_case(dice, dtype=None):
    options = _common(dice, dtype or dice.pick(*DTYPES, "fp8"))
    arguments = attention_cases.forward_case(**options, **_batch(dice))
    _place_descales(dice, arguments)
    out, lse = _out_and_lse(dice, arguments, arguments["v"])
    splits, has_lse = dice.pick(None, None, dice.randint(1, 9)), dice.chance(0.7)

    def judge(*results):
        return max(attention_error_ratios(results if has_lse else results[0], **arguments).values())

    given = {**arguments, "out": out, "return_lse": has_lse, "num_splits": splits}
    return Case("attention", given, judge, [out], [lse] * has_lse, _on_host(dice))


def backward_case(dice, dtype=None):
    options = _common(dice, dtype or dice.choice(DTYPES))
    arguments = attention_support.backward_case(
        **options,
        **_batch(dice),
        deterministic=dice.chance(0.5),
        return_dbias=options.get("bias_dtype", "bool") != "bool" and dice.chance(0.7),
        return_dsinks="sinks" in options and dice.chance(0.7),
    )
    names = [*"qkv", *(name for name in ("bias", "sinks") if arguments[f"return_d{name}"])]
    return Case(
        "attention_backward",
        {"dout": arguments["dout"], **arguments},
        lambda *results: max(backward_error_ratios(results, **arguments).values()),
        [],
        [_nans_like(arguments[name]) for name in names],
        _on_host(dice),
        is_deterministic=arguments["deterministic"],
    )


def _cache_options(dice, dim):
    count, is_packed = _sequences(dice), dice.chance(0.4)

    def lengths():
        each = [dice.pick(1, dice.randint(0, 8), dice.size(_LONGEST // 2)) for _ in range(count)]
        return each if is_packed else each[0]

    seq_q = lengths()
    options = {
        "cached": [dice.size() for _ in range(count)],
        "seq_q": seq_q,
        "new": dice.pick(seq_q, seq_q, 0, lengths()),
        "padding": dice.pick(0, 3) * is_packed,
        "page_size": dice.pick(None, dice.choice(PAGE_SIZES)),
        "room": dice.pick(0, 5, 5, 130),
        "slots": dice.chance(0.4),
        "num_splits": dice.pick(None, dice.randint(1, 9)),
    }
    if options["new"] and dim > 1 and dice.chance(0.5):
        options["rotary_pairs"] = dice.pick(dim // 2, dice.randint(1, dim // 2))
        options["rotary_interleaved"] = dice.chance(0.5)
        options["rotary_dtype"] = dice.choice(DTYPES)
    return options


def cache_case(dice, dtype=None):
    options = _common(dice, dtype or dice.pick(*DTYPES, "fp8"))
    arguments = attention_cases.cache_case(**options, **_cache_options(dice, options["dim"]))
    _place_descales(dice, arguments)
    out, lse = _out_and_lse(dice, arguments, arguments["v_cache"])
    names = ("k_cache", "v_cache") if "k_new" in arguments else ()

    def judge(out, *others):
        *caches, lse = others
        caches, kept = dict(zip(names, caches, strict=True)), ~attention_cases.appended(arguments)
        if any(caches[name][kept].tobytes() != arguments[name][kept].tobytes() for name in names):
            return math.inf
        return max(kvcache_error_ratios((out, lse), **{**arguments, **caches}).values())

    given = {**arguments, "out": out, "return_lse": True}
    written = [out, *(arguments[name] for name in names)]
    return Case("attention_kvcache", given, judge, written, [lse], _on_host(dice))
