"""Checks a convolution's result against float64, with GEMM's bounds for a sum of its depth."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _validation
from ._interop import dtype_name
from ._reference.activations import activation_of
from ._reference.arrays import Floats, Integers, float64
from ._reference.conv import bias_of, pixels_of, read_pixels, sums_at, weight_sums
from ._reference.conv_geometry import Geometry, is_channels_first

FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT = "conv", "conv_backward_data", "conv_backward_weight"
_WITHOUT_EFFECT = ("schedule", "out", "device", "stream", "kernel")
# Of the images that a weight's gradient holds as float64 at one time.
_MOST_ELEMENTS_AT_ONCE = 1 << 24


def _sample(count: int, wanted: int) -> Integers:
    """The first, the last, and one from each stretch between: at random, to meet every phase."""
    wanted = max(wanted, 2)
    if count <= wanted:
        return np.arange(count)
    bounds = np.linspace(0, count, wanted + 1).astype(np.int64)
    chosen = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    chosen[0], chosen[-1] = 0, count - 1
    return chosen


def _is_spoilt(values: Floats, axes: Sequence[int]) -> Any:
    return ~np.isfinite(values).all(tuple(axes))


class ConvExpectation:
    """What `op(first, second[, shape], **keywords)` should give. It can judge many results.

    `rows=n` limits it to about n pixels of the result, or to about n pairs of a filter and a
    channel of a weight's gradient. An array for `rows` has the row-major numbers of the pixels.
    Only what the sample needs is read, so the arrays may be huge, and PyTorch's or CuPy's on a GPU.
    """

    def __init__(
        self,
        op: str,
        first: Any,
        second: Any,
        shape: Sequence[int] = (),
        /,
        *,
        rows: Any = None,
        bias: Any = None,
        activation: Any = None,
        layout: str | None = None,
        allow_tf32: bool = False,
        **keywords: Any,
    ) -> None:
        options = {name: value for name, value in keywords.items() if name not in _WITHOUT_EFFECT}
        x_shape = options.pop("x_shape", shape) if op == BACKWARD_DATA else first.shape
        w_shape = options.pop("w_shape", shape) if op == BACKWARD_WEIGHT else second.shape
        geometry = Geometry(x_shape, w_shape, is_channels_first(layout, first, second), **options)
        if op != FORWARD:
            geometry.require_dy((first if op == BACKWARD_DATA else second).shape)
        shapes = {FORWARD: geometry.y_shape, BACKWARD_DATA: x_shape, BACKWARD_WEIGHT: w_shape}
        self._geometry, self._op, self.shape = geometry, op, tuple(shapes[op])
        self.dtype = dtype_name(first.dtype, "the first operand")

        with np.errstate(all="ignore"):
            expect = self._expect_filters if op == BACKWARD_WEIGHT else self._expect_pixels
            sums, terms, depth = expect(first, second, rows)
            if bias is not None:
                values = bias_of(geometry, bias)
                sums, terms = sums + values, terms + np.abs(values)
            self.expected: Floats = activation_of(activation)(sums)
            may_cut = allow_tf32 and self.dtype == "fp32"
            shares = _validation.sum_shares(depth, may_cut, activation is not None)
            slack = shares.of_terms * terms + shares.of_value * np.abs(self.expected)
        # An activation can make an infinite sum finite, and that must not pass whatever it is.
        self._slack = np.where(np.isfinite(terms), slack, 0)

    def _expect_pixels(self, images: Any, w: Any, rows: Any) -> tuple[Floats, Floats, int]:
        geometry, backward = self._geometry, self._op == BACKWARD_DATA
        if rows is None:
            images = float64(images)
        elif np.ndim(rows) == 0:
            rows = _sample(math.prod(geometry.channels_last(self.shape)[:-1]), rows)
        self._pixels, w = pixels_of(geometry, self.shape, rows), float64(w)
        sums, terms = (
            sums_at(geometry, images, w, self._pixels, backward=backward, magnitudes=magnitudes)
            for magnitudes in (False, True)
        )
        filters, channels = geometry.group_filters, geometry.group_channels
        grouped = geometry.to_channels_last(w).reshape(
            geometry.groups, filters, math.prod(geometry.taps), channels
        )
        self._may_be_nan = _is_spoilt(grouped, (1 if backward else 3, 2)).reshape(-1)
        if not backward:
            return sums, terms, math.prod(geometry.taps) * channels
        # Only the taps of one phase of the stride reach a pixel.
        taps = [-(-a.taps * math.gcd(a.stride, a.dilation) // a.stride) for a in geometry.axes]
        return sums, terms, math.prod(taps) * filters

    def _expect_filters(self, x: Any, dy: Any, rows: int | None) -> tuple[Floats, Floats, int]:
        geometry = self._geometry
        counts = geometry.group_filters, geometry.group_channels
        side = geometry.groups * max(counts) if rows is None else math.isqrt(rows)
        groups = _sample(geometry.groups, side // max(*counts, 1))
        filters, self._channels = (_sample(count, side // len(groups)) for count in counts)
        self._filters = (groups[:, None] * counts[0] + filters).reshape(-1)
        channels = (groups[:, None] * counts[1] + self._channels).reshape(-1)

        def read(images: Any, some: slice, chosen: Integers) -> Floats:
            index = geometry.in_layout([some, *[slice(None)] * (len(self.shape) - 2), chosen])
            return np.ascontiguousarray(geometry.to_channels_last(float64(images[index])))

        inputs, outputs = (math.prod(geometry.channels_last(of.shape)[1:-1]) for of in (x, dy))
        each = max(inputs * len(channels), outputs * len(self._filters), 1)
        count, step = x.shape[0], max(_MOST_ELEMENTS_AT_ONCE // each, 1)
        sums: Any = 0
        terms: Any = 0
        spoilt = np.zeros(len(self._filters), bool)
        for some in (slice(start, start + step) for start in range(0, max(count, 1), step)):
            images, gradients = read(x, some, channels), read(dy, some, self._filters)
            spoilt |= _is_spoilt(gradients, range(gradients.ndim - 1))
            sums += weight_sums(geometry.axes, len(groups), images, gradients)
            terms += weight_sums(geometry.axes, len(groups), np.abs(images), np.abs(gradients))
        self._may_be_nan = spoilt.reshape(len(spoilt), *[1] * (len(self.shape) - 1))
        return sums, terms, count * outputs

    def _read(self, result: Any) -> Floats:
        if self._op != BACKWARD_WEIGHT:
            return read_pixels(self._geometry, result, self._pixels)
        return self._geometry.to_channels_last(float64(result[self._filters]))[..., self._channels]

    def error_ratio(self, result: Any) -> float:
        """The worst element's error, as a share of what it is allowed. At most 1 is right."""
        if tuple(result.shape) != self.shape or dtype_name(result.dtype, "result") != self.dtype:
            return math.inf
        got = self._read(result)
        ratios = _validation.ratios_of(got, self.dtype, self.expected, self._slack)
        # A kernel may skip the padding, or multiply its zeros by a factor that is not finite.
        return float(np.max(np.where(self._may_be_nan & np.isnan(got), 0, ratios), initial=0))


def conv_error_ratio(op: str, result: Any, /, *operands: Any, **keywords: Any) -> float:
    """The arguments after `result` are the call's, and `rows` is as for ConvExpectation."""
    return ConvExpectation(op, *operands, **keywords).error_ratio(result)
