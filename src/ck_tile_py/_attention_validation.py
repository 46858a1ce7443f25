"""Checks each element of attention's results against float64.

Each function takes a result and the arguments of the call that made it, which was this thread's
latest. It gives every array's worst error, as a share of what is allowed: at most 1 is right.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _runtime
from ._attention_bounds import FP32, BlockBounds, Precision
from ._interop import dtype_name, numpy_dtype
from ._reference.arrays import Floats, Integers, Places, Tensor, float64
from ._reference.blocks import Backward, Block, Gradients, Keys, Shares, blocks, blocks_of, by_head
from ._reference.cache import CacheCall
from ._reference.calls import Call
from ._validation import error_ratio

_GREATEST_FP8 = 448.0
# Sampled rows come from this many heads at most, as each is read whole.
_SAMPLED_HEADS = 4


class _Worst:
    def __init__(self) -> None:
        self.ratios: dict[str, float] = defaultdict(float)

    def note(self, name: str, ratio: float) -> None:
        self.ratios[name] = max(self.ratios[name], ratio)

    def compare(
        self, name: str, result: Tensor, places: Places, head: int, expected: Floats, slack: Floats
    ) -> None:
        self.note(name, error_ratio(result.array[result.index(places, head)], expected, slack))

    def check_kind(self, name: str, result: Any, shape: tuple[int, ...], dtype: str) -> bool:
        fits = tuple(result.shape) == shape and dtype_name(result.dtype, name) == dtype
        self.note(name, 0 if fits else math.inf)
        return fits


def _precision(call: Call, options: dict[str, Any]) -> Precision:
    kernel, dtype = _runtime.last_kernel(), dtype_name(call.q.array.dtype, "q")
    tf32 = dtype == "fp32" and bool(options.get("allow_tf32"))
    flushes = bool(kernel and kernel.arch == "gfx90a")
    is_narrow = dtype == "fp8" and bool(kernel and kernel.fields.get("pipeline") == "tma")
    return Precision("bf16" if dtype == "fp8" else dtype, tf32, flushes, is_narrow)


def _sampled(call: Call, count: int, of_keys: bool = False) -> list[tuple[int, int, int]]:
    """About `count` (sequence, head, position) triples, with the very first and the very last."""
    rng, heads = np.random.default_rng(0), call.kv_heads if of_keys else call.heads
    lines = np.linspace(0, call.count * heads - 1, min(call.count * heads, _SAMPLED_HEADS))
    rows = []
    for sequence, head in (divmod(round(line), heads) for line in lines):
        if length := len(call.keys(sequence) if of_keys else call.queries(sequence)):
            positions = {0, length - 1, *rng.integers(length, size=count // len(lines)).tolist()}
            rows += [(sequence, head, position) for position in sorted(positions)]
    return rows


def _rounded(terms: tuple[Floats, Floats], dtype: str, turned: bool) -> tuple[Floats, Floats]:
    """The least and the greatest that an fp32 sum of two products may round to."""
    exact = terms[0] + terms[1]
    slack = 3 * FP32 * (np.abs(terms[0]) + np.abs(terms[1])) if turned else 0
    limit = _GREATEST_FP8 if dtype == "fp8" else np.inf
    low, high = (np.clip(x, -limit, limit) for x in (exact - slack, exact + slack))
    low, high = (float64(x.astype(np.float32).astype(numpy_dtype(dtype))) for x in (low, high))
    return low, high


class _CallAfterAppend(CacheCall):
    """It sees what the kernel did: the keys in the cache, and q turned and rounded."""

    def q_range(self, sequence: int, head: int, positions: Integers) -> tuple[Floats, Floats]:
        terms = self.q_terms(sequence, head, positions)
        return _rounded(terms, dtype_name(self.q.array.dtype, "q"), bool(self.rotary))

    def stored_q(self, sequence: int, head: int, positions: Integers) -> Floats:
        return np.asarray(np.mean(self.q_range(sequence, head, positions), axis=0))

    def stored_kv(self, name: str, sequence: int, kv_head: int) -> Floats:
        return Call.stored_kv(self, name, sequence, kv_head)

    def q_error(self, block: Block, flushes: bool) -> Floats:
        low, high = self.q_range(block.keys.sequence, block.head, block.positions)
        errors = (high - low) / 2 + (2.0**-14 if flushes and self.rotary else 0)
        return errors * np.abs(self.factors("q", block.places, block.head))

    def appended_rightly(self, name: str, sequence: int, kv_head: int) -> bool:
        places = self.keys(sequence)[self.cached_length(sequence) :]
        stored = (self.k if name == "k" else self.v).read(places, kv_head)
        terms = self.new_terms(name, sequence, kv_head)
        turned = bool(self.rotary) and name == "k"
        low, high = _rounded(terms, dtype_name(self.q.array.dtype, "q"), turned)
        return bool((((low <= stored) & (stored <= high)) | np.isnan(low) & np.isnan(stored)).all())


def _forward_ratios(call: Call, result: Any, rows: Any, precision: Precision) -> dict[str, float]:
    out, lse = result if isinstance(result, tuple) else (result, None)
    worst, shape = _Worst(), (*call.q.shape[:-1], call.v.shape[-1])
    fits = worst.check_kind("out", out, shape, precision.dtype)
    if lse is not None:
        fits &= worst.check_kind("lse", lse, tuple(map(call.q.size, call.lse_axes)), "fp32")
    if not fits:
        return dict(worst.ratios)

    with np.errstate(all="ignore"):
        for block in blocks(call, _sampled(call, rows) if isinstance(rows, int) else rows):
            q_error: Any = 0.0
            if isinstance(call, _CallAfterAppend):
                q_error = call.q_error(block, precision.flushes)
            bounds, where = BlockBounds(block, precision, q_error), (block.places, block.head)
            worst.compare("out", Tensor(out, call.q.axes), *where, block.out, bounds.out())
            if lse is not None:
                given = Tensor(lse, call.lse_axes)
                worst.compare("lse", given, *where, block.lse[:, 0], bounds.lse()[:, 0])
    return dict(worst.ratios)


def attention_error_ratios(
    result: Any, q: Any, k: Any, v: Any, *, rows: Any = None, **options: Any
) -> dict[str, float]:
    """`result` is `out` or `(out, lse)`.

    `rows` limits the check to (sequence, head, query) triples, or to about that many of a sample.
    """
    call = Call(q, k, v, **options)
    return _forward_ratios(call, result, rows, _precision(call, options))


def kvcache_error_ratios(
    result: Any,
    q: Any,
    k_cache: Any,
    v_cache: Any,
    cache_lengths: Any,
    *,
    rows: Any = None,
    **options: Any,
) -> dict[str, float]:
    """The same, with the caches as the call left them. What it appended is checked too."""
    call = _CallAfterAppend(q, k_cache, v_cache, cache_lengths, **options)
    rows = _sampled(call, rows) if isinstance(rows, int) else rows
    ratios = _forward_ratios(call, result, rows, _precision(call, options))
    lines = (
        list(np.ndindex(call.count, call.kv_heads))
        if rows is None
        else [(sequence, head // call.group) for sequence, head, _ in by_head(rows)]
    )
    with np.errstate(all="ignore"):
        for name in call.new:
            is_right = all(call.appended_rightly(name, *line) for line in lines)
            ratios[f"{name}_cache"] = 0.0 if is_right else math.inf
    return ratios


class _BackwardCheck:
    def __init__(self, call: Call, precision: Precision, dout: Any, out: Any, lse: Any) -> None:
        self.call, self._precision = call, precision
        self._dout, self._out = Tensor(dout, call.q.axes), Tensor(out, call.q.axes)
        self._lse = Tensor(lse, call.lse_axes)

    def shares(self, block: Block, has_all_keys: bool = True) -> tuple[Shares, Shares]:
        """The exact ones, and their bounds."""
        dout, out, lse = (
            x.read(block.places, block.head) for x in (self._dout, self._out, self._lse)
        )
        if not has_all_keys:
            block.adopt(out, lse[:, None])
        backward = Backward(block, dout)
        bounds = BlockBounds(block, self._precision).gradients(backward, out, lse[:, None])
        return backward.shares, bounds

    def whole(self, results: dict[str, Any], worst: _Worst) -> None:
        exact, slack = (Gradients(self.call, "dbias" in results) for _ in range(2))
        for block in blocks(self.call):
            for sums, shares in zip((exact, slack), self.shares(block), strict=True):
                sums.add(block, shares)
        expected, allowed = (sums.by_name("dsinks" in results) for sums in (exact, slack))
        for name, result in results.items():
            worst.note(name, error_ratio(result, expected[name], allowed[name]))

    def sampled(self, results: dict[str, Any], worst: _Worst, rows: Any, key_rows: Any) -> None:
        call = self.call
        dq, dk, dv = (Tensor(results[name], call.q.axes) for name in ("dq", "dk", "dv"))
        for block in blocks(call, rows):
            exact, slack = self.shares(block)
            worst.compare("dq", dq, block.places, block.head, exact.dq, slack.dq)
        for sequence, kv_head, positions in by_head(key_rows):
            keys = Keys(call, sequence, kv_head, positions)
            sums_k, sums_v = np.zeros((2, *keys.k.shape)), np.zeros((2, *keys.v.shape))
            for block in self._blocks_that_see(keys):
                exact, slack = self.shares(block, has_all_keys=False)
                sums_k += [exact.dk, slack.dk]
                sums_v += [exact.dv, slack.dv]
            worst.compare("dk", dk, keys.places, kv_head, *sums_k)
            worst.compare("dv", dv, keys.places, kv_head, *sums_v)

    def _blocks_that_see(self, keys: Keys) -> Iterator[Block]:
        for head in range(keys.head * self.call.group, (keys.head + 1) * self.call.group):
            yield from blocks_of(self.call, keys, head, None)


def backward_error_ratios(
    result: tuple[Any, ...],
    dout: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    rows: Any = None,
    key_rows: Any = None,
    return_dbias: bool = False,
    return_dsinks: bool = False,
    **options: Any,
) -> dict[str, float]:
    """With `rows`, only those of dq are checked, and of dk and dv only `key_rows`.

    These are (sequence, kv head, key) triples or a count, by default the count in `rows`. Their
    check takes `out` and `lse` as exact, so it does not suit a huge bias.
    """
    call, worst = Call(q, k, v, **options), _Worst()
    precision = _precision(call, options)
    kinds = {
        f"d{name}": (x.shape, precision.dtype) for name, x in zip("qkv", (q, k, v), strict=True)
    }
    if return_dbias:
        kinds["dbias"] = options["bias"].shape, dtype_name(options["bias"].dtype, "bias")
    if return_dsinks:
        kinds["dsinks"] = (call.heads,), dtype_name(result[-1].dtype, "dsinks")
    results = dict(zip(kinds, result, strict=True))
    fits = [worst.check_kind(n, results[n], tuple(s), dtype) for n, (s, dtype) in kinds.items()]
    if not all(fits):
        return dict(worst.ratios)

    check = _BackwardCheck(call, precision, dout, out, lse)
    with np.errstate(all="ignore"):
        if rows is None:
            check.whole(results, worst)
            return dict(worst.ratios)
        if key_rows is None:
            key_rows = rows if isinstance(rows, int) else len(rows)
        check.sampled(
            results,
            worst,
            _sampled(call, rows) if isinstance(rows, int) else rows,
            _sampled(call, key_rows, of_keys=True) if isinstance(key_rows, int) else key_rows,
        )
    return {name: worst.ratios[name] for name in ("dq", "dk", "dv")}
