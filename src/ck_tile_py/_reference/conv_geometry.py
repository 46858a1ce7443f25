"""The sizes of a convolution, read from its shapes and options."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Integers

Steps = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True)
class Axis:
    """Output o, by tap t, reads input `o * stride + t * dilation - left`."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    left: int

    def input_of(self, outputs: Integers, tap: int) -> Integers:
        """Negative in the padding."""
        inputs = outputs * self.stride + tap * self.dilation - self.left
        return np.where(inputs < self.inputs, inputs, -1)

    def output_of(self, inputs: Integers, tap: int) -> Integers:
        """Negative where no output reads the input by this tap."""
        outputs, rest = np.divmod(inputs + self.left - tap * self.dilation, self.stride)
        return np.where((rest == 0) & (outputs < self.outputs), outputs, -1)

    def pairs(self, tap: int) -> tuple[slice, slice]:
        """The inputs that this tap reads, and the outputs that read them."""
        shift = tap * self.dilation - self.left
        first = max(-(shift // self.stride), 0)
        count = max(min((self.inputs - 1 - shift) // self.stride + 1, self.outputs) - first, 0)
        start = first * self.stride + shift
        return slice(start, start + count * self.stride, self.stride), slice(first, first + count)


def _for_each_axis(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} is {value}, but there are {count} spatial axes")
    return value


def _at_least(name: str, value: Any, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} has {value}, but must be at least {least}")
    return operator.index(value)


def _axis(inputs: int, taps: int, stride: Any, dilation: Any, padding: Any) -> Axis:
    stride, dilation = _at_least("stride", stride, 1), _at_least("dilation", dilation, 1)
    span = (_at_least("the filter's length", taps, 1) - 1) * dilation + 1
    if isinstance(padding, str):
        if padding == "same":
            outputs = -(-inputs // stride)
            left = max((outputs - 1) * stride + span - inputs, 0) // 2
            return Axis(inputs, outputs, taps, stride, dilation, left)
        if padding != "valid":
            raise ValueError(f"padding is {padding!r}, but must be 'same', 'valid' or numbers")
        padding = 0
    sides = padding if isinstance(padding, list | tuple) else (padding, padding)
    left, right = (_at_least("padding", side, 0) for side in sides)
    if span > (padded := left + inputs + right):
        raise ValueError(f"the filter spans {span}, which is more than the padded input's {padded}")
    return Axis(inputs, (padded - span) // stride + 1, taps, stride, dilation, left)


def is_channels_first(layout: str | None, *arrays: Any) -> bool:
    if layout is None and any(hasattr(array, "detach") for array in arrays):
        raise ValueError("layout must be given for PyTorch's tensors: 'nchw' or 'nhwc'")
    if layout not in (None, "nhwc", "nchw"):
        raise ValueError(f"layout is {layout!r}, but must be 'nhwc' or 'nchw'")
    return layout == "nchw"


class Geometry:
    def __init__(
        self,
        x_shape: Sequence[int],
        w_shape: Sequence[int],
        channels_first: bool,
        stride: Steps = 1,
        padding: Padding = 0,
        dilation: Steps = 1,
        groups: int = 1,
    ) -> None:
        self.x_shape, self.w_shape = tuple(x_shape), tuple(w_shape)
        shapes = f"x has shape {self.x_shape} and w has shape {self.w_shape}"
        if len(x_shape) != len(w_shape) or len(x_shape) not in (3, 4, 5):
            raise ValueError(f"{shapes}, but both must have 3, 4 or 5 dimensions")
        self.channels_first = channels_first
        self.groups = _at_least("groups", groups, 1)
        self.images, *lengths, channels = self.channels_last(self.x_shape)
        filters, *taps, self.group_channels = self.channels_last(self.w_shape)
        if filters % self.groups or channels != self.groups * self.group_channels:
            raise ValueError(f"{shapes}, whose channels and filters do not make {groups} groups")
        self.group_filters = filters // self.groups
        options = {"stride": stride, "dilation": dilation, "padding": padding}
        each = [_for_each_axis(name, value, len(taps)) for name, value in options.items()]
        self.axes = [_axis(*numbers) for numbers in zip(lengths, taps, *each, strict=True)]
        self.taps = tuple(taps)
        outputs = [axis.outputs for axis in self.axes]
        self.y_shape = self.in_layout((self.images, *outputs, filters))

    def channels_last(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        """A shape or an index of this layout, as "nhwc" has it."""
        return (entries[0], *entries[2:], entries[1]) if self.channels_first else tuple(entries)

    def in_layout(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        """The reverse."""
        return (entries[0], entries[-1], *entries[1:-1]) if self.channels_first else tuple(entries)

    def to_channels_last(self, array: Floats) -> Floats:
        return array.transpose(self.channels_last(range(array.ndim)))

    def to_layout(self, array: Floats) -> Floats:
        return array.transpose(self.in_layout(range(array.ndim)))

    def require_dy(self, shape: Sequence[int]) -> None:
        if tuple(shape) != self.y_shape:
            raise ValueError(
                f"dy has shape {tuple(shape)}, but must have {self.y_shape}, as x has shape "
                f"{self.x_shape} and w has shape {self.w_shape}"
            )
