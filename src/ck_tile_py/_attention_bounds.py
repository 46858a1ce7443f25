"""How far attention's results may lie from float64, derived from each rounding on the way.

Every bound leaves out the last rounding of its result, which `error_ratios` adds.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._reference.arrays import Floats
from ._reference.blocks import Backward, Block, Shares
from ._validation import narrow_sums_loss

FP32 = 2.0**-24
_SMALLEST_FP32 = 2.0**-126
# Half a unit in the last place: relative for normal numbers, absolute for subnormal ones.
_ROUNDOFF = {
    "fp32": (0.0, _SMALLEST_FP32),
    "bf16": (2.0**-8, _SMALLEST_FP32),
    "fp16": (2.0**-11, 2.0**-25),
}
_SMALLEST_FP16 = 2.0**-14
# fp32 roundings: of the scale, the descale factors and the change to base 2; in tanh; in exp2.
_SCALING, _TANH, _EXP = 12, 16, 8


@dataclass(frozen=True)
class Precision:
    dtype: str
    """The result's, to which P and dS are rounded too."""
    tf32: bool = False
    flushes: bool = False
    """Whether matrix instructions read subnormals as zero."""
    narrow_sums: bool = False
    """Whether q.k is summed by Hopper's fp8 instruction."""

    def of_sum(self, terms: int) -> float:
        """As a share of the sum of the terms' magnitudes. Roundings add up like a random walk."""
        return (4 * math.sqrt(terms) + 4) * FP32 + (2.0**-10 if self.tf32 else 0)

    def of_rounding(self, values: Floats, unit: Any = 1.0) -> Floats:
        """The most lost by rounding `values / unit` to the type, with the values' signs."""
        relative, absolute = _ROUNDOFF[self.dtype]
        if self.flushes and self.dtype == "fp16":
            absolute = _SMALLEST_FP16
        sizes = np.abs(values)
        lost = np.maximum(relative * sizes, np.minimum(sizes, absolute * unit))
        return np.asarray(np.copysign(lost, values))


def _through_product(roundings: Floats, other: Floats, worst: Floats | None = None) -> Floats:
    """What the roundings of a matrix's elements can do to its product with `other`.

    Unlike values round independently, and four times the root of the squares is then seven standard
    deviations or more. Equal values round alike, which the signed sum covers. `worst` is the most
    that an element loses, if it is rounded twice and `roundings` is the root of the two squares.
    """
    walk = 4 * np.sqrt(roundings**2 @ other**2) + np.abs(roundings @ other)
    most = np.abs(roundings if worst is None else worst) @ np.abs(other)
    return np.asarray(np.minimum(most, walk))


class BlockBounds:
    """`q_error` bounds how far the kernel's q, once turned and rounded, lies from the block's."""

    def __init__(self, block: Block, precision: Precision, q_error: Any = 0.0) -> None:
        call, self.block, self.precision = block.call, block, precision
        of_products = precision.of_sum(block.q.shape[-1]) + _SCALING * FP32
        self.capped = abs(call.scale) * (
            (of_products * np.abs(block.q) + q_error) @ np.abs(block.keys.k).T
        )
        if precision.narrow_sums:
            q, k = block.q, block.keys.k.T
            self.capped += abs(call.scale) * narrow_sums_loss(q, k, np.abs(q), np.abs(k))
        if call.softcap:
            self.capped += _TANH * FP32 * np.abs(block.capped)
        scores = self.capped
        if block.bias is not None or np.ndim(block.alibi):
            scores = scores + FP32 * (2 * np.abs(block.scores) + 3 * np.abs(block.alibi))
        if block.bias is not None:
            # Such a bias swallows the rest in float64 as in fp32, and both scores are exactly it.
            rest = np.abs(block.capped) + self.capped + np.abs(block.alibi)
            scores = np.where(rest < 2.0**-56 * np.abs(block.bias), 0, scores)
        exponents = block.scores - block.base
        self._log_p = exponents - np.log(block.total)
        self._log_weights = np.where(block.visible, scores + FP32 * (_EXP - 4 * exponents), 0)

        self._log_sink = 0.0
        if np.isfinite(block.sink):
            self._log_sink = FP32 * (_EXP + 4 * abs(block.sink) + 4 * (block.base - block.sink))
        raised = np.exp(self._log_p + self._log_weights).sum(-1, keepdims=True)
        raised += block.sink_p * np.exp(np.minimum(self._log_sink, 1))
        self._of_keys = precision.of_sum(block.keys.length) + _SCALING * FP32
        self._log_total = np.log(np.maximum(raised, 1)) + self._of_keys

    def lse(self) -> Floats:
        return np.asarray(self._log_total + FP32 * (_EXP + 4 * np.log(self.block.total)))

    def _p(self, log_total: Floats) -> Floats:
        """No probability passes 1 by much, however far off a score may be."""
        log_error = self._log_weights + log_total
        error = np.minimum(np.exp(self._log_p + log_error), 2) - self.block.p
        return np.where(self.block.visible, error + _SMALLEST_FP32, 0)

    def out(self) -> Floats:
        block, v = self.block, self.block.keys.v
        kept = block.p * block.dropout_factors
        errors = self._p(self._log_total) * block.dropout_factors + self._of_keys * kept
        # What is rounded is relative to the greatest score so far.
        unit = max(block.call.dropout.kept_scale, 1) / block.total
        rounded = self.precision.of_rounding(kept, unit)
        return np.asarray(errors @ np.abs(v) + _through_product(rounded, v))

    def gradients(self, backward: Backward, out: Floats, lse: Floats) -> Shares:
        """For a kernel that is given this rounded `out` and `lse`."""
        block, precision, dout = self.block, self.precision, backward.dout
        call, keys, factors = block.call, block.keys, block.dropout_factors
        log_total = self.lse() + np.where(lse == block.lse, 0, np.abs(lse - block.lse))
        p = self._p(log_total)

        of_columns = precision.of_sum(dout.shape[-1]) + _SCALING * FP32
        delta = np.abs((dout * (out - block.out)).sum(-1, keepdims=True))
        delta += of_columns * np.abs(dout * out).sum(-1, keepdims=True)
        dp = of_columns * (np.abs(dout) @ np.abs(keys.v).T) * factors
        excess = np.abs(backward.dp - backward.delta)
        dscores = np.where(block.visible, p * excess + (block.p + p) * (dp + delta), 0)
        dscores += _SMALLEST_FP32 * block.visible

        exact = np.abs(backward.shares.dscores)
        dproducts = dscores * backward.cap_slope
        if call.softcap:
            dproducts += (exact + dscores) * (2 * self.capped / abs(call.softcap) + 4 * FP32)
        dproducts = abs(call.scale) * np.where(block.visible, dproducts, 0)
        # dS may be made from the rounded P, and be rounded before the scale or after it.
        rounded = precision.of_rounding(backward.dproducts, max(abs(call.scale), 1))
        of_p = precision.of_rounding(block.p) * excess * backward.cap_slope * abs(call.scale)
        of_p = np.where(block.visible, of_p, 0)
        worst, rounded = np.abs(rounded) + of_p, np.copysign(np.hypot(rounded, of_p), rounded)
        dproducts *= 1 + _ROUNDOFF[precision.dtype][0]

        queries = len(call.queries(keys.sequence))
        of_queries = precision.of_sum(queries * call.group) + _SCALING * FP32
        sizes, kept = np.abs(backward.dproducts), block.p * factors
        rounded_p = precision.of_rounding(kept, max(call.dropout.kept_scale, 1))
        of_all = precision.of_sum(call.q.size("b") * call.q.size("s"))
        sink_p = block.sink_p * np.expm1(np.minimum(self._log_sink + log_total, 1))
        dsink = (sink_p + of_all * block.sink_p) * np.abs(backward.delta) + block.sink_p * delta
        return Shares(
            dq=(dproducts + self._of_keys * sizes) @ np.abs(keys.k)
            + _through_product(rounded, keys.k, worst),
            dk=(dproducts + of_queries * sizes).T @ np.abs(block.q)
            + _through_product(rounded.T, block.q, worst.T),
            dv=(p * factors + of_queries * kept).T @ np.abs(dout)
            + _through_product(rounded_p.T, dout),
            dscores=dscores + precision.of_sum(self._summed_into_dbias(queries)) * exact,
            dsink=(dsink + sink_p * delta).sum() + _SMALLEST_FP32 * np.isfinite(block.sink),
        )

    def _summed_into_dbias(self, queries: int) -> int:
        call = self.block.call
        if call.bias is None:
            return 0
        sizes = (call.count, call.heads, queries, self.block.keys.length)
        return math.prod(n for n, own in zip(sizes, call.bias.shape, strict=True) if own == 1)
