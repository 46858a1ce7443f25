"""From CK's flags, and the values that go with them, to our attention's keywords."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._errors import UnsupportedError
from .._generator.ck_fmha import BIASES, MASKS, ROPES
from .._generator.config import WIDE_DTYPES, dtype_spelt, our_dtype_name
from .._problems import whole_number
from ._execution import warn
from ._fmha_config import FmhaProblem
from ._refusals import refusal
from ._storage import operand

# Each of CK's types, with the type of Q, K and V, and that in which a script gets the result.
_DATA_TYPES = {
    "fp16": ("fp16", np.float16),
    "bf16": ("bf16", np.float32),
    "fp32": ("fp32", np.float32),
    "fp8fp16": ("fp8", np.float16),
    **dict.fromkeys(("fp8", "fp8bf16", "fp8fp32"), ("fp8", np.float32)),
}
_ROTARY_BASE = 10000.0

_Value = TypeVar("_Value")


@dataclass(kw_only=True)
class Options:
    """The keywords of both passes. None leaves one to the config."""

    is_v_rowmajor: int | None = None
    is_group_mode: int | None = None
    perm: int = 1
    window_left: int = -1
    window_right: int = -1
    # CK's runner has no way to pass the rest.
    scale: float | None = None
    bias: Any = None
    alibi_slopes: Any = None
    softcap: float | None = None
    sinks: Any = None
    dropout: float | None = None
    seed: Any = (1, 0)
    seqlens_q: Any = None
    seqlens_k: Any = None
    warmup: int = 0
    repeat: int = 1
    timer: str = "gpu"
    flush_cache: bool = False

    @property
    def timing(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("warmup", "repeat", "timer", "flush_cache")}

    @property
    def has_lengths(self) -> bool:
        return self.seqlens_q is not None or self.seqlens_k is not None


@dataclass(kw_only=True)
class ForwardOptions(Options):
    num_splits: int = 4
    page_size: int = 64
    paged_kv: int = 0
    rope_type: int | str = 0
    seqlen_knew: int | None = None
    # These choose among CK's kernels, and each of ours serves all their values.
    kv_layout: int = 0
    kv_lookup: int = 0
    skip_min_seqlen_q: int = 0
    traits_hdim_q: int = 0
    traits_hdim_v: int = 0
    # CK's runner has no way to pass the rest.
    descale: Any = None
    block_table: Any = None
    k_cache: Any = None
    v_cache: Any = None
    cache_lengths: Any = None
    rotary_cos: Any = None
    rotary_sin: Any = None


def types_of(data_type: object) -> tuple[str, Any]:
    """Ours for Q, K and V, and NumPy's for the result."""
    word = our_dtype_name(data_type) or dtype_spelt(str(data_type))
    if word in ("bf8", "mxfp8", "mxfp4"):
        raise refusal("data_type", data_type, f"attention of type {word}")
    if word not in _DATA_TYPES:
        raise ValueError(f"data_type is {data_type!r}, but must be one of {', '.join(_DATA_TYPES)}")
    return _DATA_TYPES[word]


def score_keywords(
    options: Options, prob: FmhaProblem, dtype: str, flags: Mapping[str, Any]
) -> dict[str, Any]:
    """A value takes effect without its flag. A flag without one gets what CK's runner passes."""
    bias, slopes, sinks = options.bias, options.alibi_slopes, options.sinks
    bias_type, dropout = _number("bias_type", flags["bias_type"], BIASES), options.dropout
    if bias_type == 1 and bias is None:
        zeros = np.zeros((1, 1, prob.seqlen_q, prob.seqlen_k), np.float32)
        bias = _assumed("bias_type is 1", "bias", zeros, "zero")
    if bias_type == 2 and slopes is None:
        slopes = _assumed("bias_type is 2", "alibi_slopes", np.zeros(prob.nhead_q), "zero")
    if flags.get("has_sink") and sinks is None:
        sinks = _assumed("has_sink is set", "sinks", np.zeros(prob.nhead_q), "a logit of zero")
    if flags["has_dropout"] and dropout is None:
        dropout = _assumed("has_dropout is set", "dropout", 0.2, "0.2")
    if flags.get("has_logits") and options.softcap is None:
        _assumed("has_logits is set", "softcap", None, "left out")
    keywords = {
        **{"scale": options.scale, "softcap": options.softcap, "sinks": sinks},
        **{"bias": None if bias is None else _bias(bias, dtype), "alibi_slopes": slopes},
        **({"dropout": dropout, "seed": options.seed} if dropout else {}),
    }
    return keywords | _mask(
        _number("mask_type", flags["mask_type"], MASKS), options, prob, keywords
    )


def needs_score_terms(keywords: Mapping[str, Any]) -> bool:
    scale = keywords["scale"]
    return (
        any(keywords[name] is not None for name in ("bias", "alibi_slopes"))
        or bool(keywords["softcap"] or keywords.get("dropout"))
        or (scale is not None and scale <= 0)
    )


def rope_of(options: ForwardOptions) -> int:
    return _number("rope_type", options.rope_type, ROPES)


def rotary_keywords(options: ForwardOptions, positions: int, head_size: int) -> dict[str, Any]:
    rope = rope_of(options)
    cos, sin = options.rotary_cos, options.rotary_sin
    if cos is None and sin is None:
        if not rope:
            return {}
        pairs = head_size // 2
        angles = np.arange(positions)[:, None] / _ROTARY_BASE ** (np.arange(pairs) / pairs)
        cos, sin = np.cos(angles), np.sin(angles)
        warn(
            f"rope_type is {rope}, but rotary_cos= and rotary_sin= were not given, "
            f"so they are the usual ones, of base {_ROTARY_BASE:g}",
            UserWarning,
        )
    elif not rope:
        raise ValueError("rope_type is 0, but rotary tables need 1 (inter) or 2 (half)")
    tables = {"rotary_cos": cos, "rotary_sin": sin}
    given = {name: np.asarray(t, np.float32) for name, t in tables.items() if t is not None}
    return {**given, "rotary_interleaved": rope == 1}


def _number(argument: str, value: Any, names: Mapping[str, int]) -> int:
    number: Any = names.get(value) if isinstance(value, str) else value
    if number not in names.values():
        usual = {each: name for name, each in reversed(list(names.items()))}
        known = ", ".join(f"{each} ({name})" for each, name in sorted(usual.items()))
        raise ValueError(f"{argument} is {value!r}, but must be one of {known}")
    return int(number)


def _assumed(cause: str, keyword: str, value: _Value, description: str) -> _Value:
    warn(f"{cause}, but {keyword}= was not given, so it is {description}", UserWarning)
    return value


def _bias(bias: Any, dtype: str) -> NDArray[Any]:
    values = np.asarray(bias)
    if values.dtype == bool or (our_dtype_name(values.dtype) == dtype and dtype in WIDE_DTYPES):
        return values
    return operand("bias", values, "bf16" if values.dtype == np.uint16 else "fp32")


def _mask(
    mask_type: int, options: Options, prob: FmhaProblem, terms: Mapping[str, Any]
) -> dict[str, Any]:
    left, right = (
        whole_number(name, getattr(options, name), -1, 2**31 - 1)
        for name in ("window_left", "window_right")
    )
    if mask_type in (1, 2) and right <= 0:
        causal = "top_left" if mask_type == 1 else "bottom_right"
        return {"causal": causal, "window": (left, -1)}
    if mask_type != 1 or (prob.seqlen_q == prob.seqlen_k and not options.has_lengths):
        return {"window": (left, right)}
    # Our windows that reach past the diagonal are all about the bottom right one.
    if terms["bias"] is not None or terms["alibi_slopes"] is not None:
        raise UnsupportedError(
            f"window_right is {right}, but with mask_type 1, unequal lengths and a bias "
            "it must be 0 or -1; put the window into the bias"
        )
    ahead = np.arange(prob.seqlen_k) - np.arange(prob.seqlen_q)[:, None]
    return {"bias": (ahead <= right) & ((ahead >= -left) | (left < 0))}
