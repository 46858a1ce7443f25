"""Convolution and its gradients in float64, one tap at a time. Padding is never multiplied."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._activation import Clamp
from .activations import activation_of
from .arrays import Floats, Integers, float64
from .conv_geometry import Axis, Geometry, Padding, Steps, is_channels_first

# The image of each of some pixels, and then its place along each axis.
Pixels = tuple[Integers, ...]


def pixels_of(geometry: Geometry, shape: Sequence[int], numbers: Any = None) -> Pixels:
    """Those with these row-major numbers, or all, of a tensor of images."""
    sizes = geometry.channels_last(shape)[:-1]
    numbers = np.arange(math.prod(sizes)) if numbers is None else np.asarray(numbers, np.int64)
    return np.unravel_index(numbers, [max(size, 1) for size in sizes])


def read_pixels(geometry: Geometry, images: Any, pixels: Pixels) -> Floats:
    """A row of channels for each. Nothing else leaves the array's device."""
    return float64(images[geometry.in_layout((*pixels, slice(None)))])


def sums_at(
    geometry: Geometry,
    images: Any,
    w: Floats,
    pixels: Pixels,
    *,
    backward: bool,
    magnitudes: bool = False,
) -> Floats:
    """Rows of y from x, or `backward`, rows of dx from dy."""
    groups, filters, channels = geometry.groups, geometry.group_filters, geometry.group_channels
    depth, width = (filters, channels) if backward else (channels, filters)
    source_of = Axis.output_of if backward else Axis.input_of
    w = geometry.to_channels_last(np.abs(w) if magnitudes else w)
    entries, *places = pixels
    sums = np.zeros((len(entries), groups, width))
    for tap in np.ndindex(*geometry.taps):
        sources = list(map(source_of, geometry.axes, places, tap))
        (landed,) = np.nonzero(np.min(sources, axis=0) >= 0)
        if not landed.size:
            continue
        rows = read_pixels(geometry, images, tuple(each[landed] for each in (entries, *sources)))
        rows = (np.abs(rows) if magnitudes else rows).reshape(len(landed), groups, depth)
        weights = np.ascontiguousarray(w[(slice(None), *tap)]).reshape(groups, filters, channels)
        products = rows.swapaxes(0, 1) @ (weights if backward else weights.swapaxes(1, 2))
        sums[landed] += products.swapaxes(0, 1)
    return sums.reshape(len(entries), groups * width)


def weight_sums(axes: Sequence[Axis], groups: int, x: Floats, dy: Floats) -> Floats:
    """dw. All three have their channels last."""
    taps = [axis.taps for axis in axes]
    filters, channels = dy.shape[-1] // groups, x.shape[-1] // groups
    dw = np.zeros((groups * filters, *taps, channels))
    for tap in np.ndindex(*taps):
        inputs, outputs = zip(*map(Axis.pairs, axes, tap), strict=True)
        read, gradients = x[(slice(None), *inputs)], dy[(slice(None), *outputs)]
        count = math.prod(read.shape[:-1])
        left = gradients.reshape(count, groups, filters).transpose(1, 2, 0)
        right = read.reshape(count, groups, channels).swapaxes(0, 1)
        dw[(slice(None), *tap)] = (left @ right).reshape(groups * filters, channels)
    return dw


def bias_of(geometry: Geometry, bias: Any) -> Floats:
    filters = geometry.w_shape[0]
    values = np.zeros(filters) if bias is None else float64(bias)
    if values.shape != (filters,):
        raise ValueError(f"bias has shape {values.shape}, but must have ({filters},)")
    return values


def _as_images(geometry: Geometry, rows: Floats, shape: Sequence[int]) -> Floats:
    return geometry.to_layout(rows.reshape(geometry.channels_last(shape)))


def conv(
    x: Any,
    w: Any,
    *,
    bias: Any = None,
    activation: str | Clamp | None = None,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Floats:
    """What `ck.conv` computes, before any rounding."""
    channels_first, activate = is_channels_first(layout, x, w), activation_of(activation)
    x, w = float64(x), float64(w)
    geometry = Geometry(x.shape, w.shape, channels_first, stride, padding, dilation, groups)
    with np.errstate(all="ignore"):
        sums = sums_at(geometry, x, w, pixels_of(geometry, geometry.y_shape), backward=False)
        return _as_images(geometry, activate(sums + bias_of(geometry, bias)), geometry.y_shape)


def conv_backward_data(
    dy: Any,
    w: Any,
    x_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Floats:
    """What `ck.conv_backward_data` computes, before any rounding."""
    channels_first = is_channels_first(layout, dy, w)
    dy, w = float64(dy), float64(w)
    geometry = Geometry(x_shape, w.shape, channels_first, stride, padding, dilation, groups)
    geometry.require_dy(dy.shape)
    with np.errstate(all="ignore"):
        sums = sums_at(geometry, dy, w, pixels_of(geometry, x_shape), backward=True)
    return _as_images(geometry, sums, x_shape)


def conv_backward_weight(
    x: Any,
    dy: Any,
    w_shape: Sequence[int],
    *,
    stride: Steps = 1,
    padding: Padding = 0,
    dilation: Steps = 1,
    groups: int = 1,
    layout: str | None = None,
) -> Floats:
    """What `ck.conv_backward_weight` computes, before any rounding."""
    channels_first = is_channels_first(layout, x, dy)
    x, dy = float64(x), float64(dy)
    geometry = Geometry(x.shape, w_shape, channels_first, stride, padding, dilation, groups)
    geometry.require_dy(dy.shape)
    x, dy = geometry.to_channels_last(x), geometry.to_channels_last(dy)
    with np.errstate(all="ignore"):
        return geometry.to_layout(weight_sums(geometry.axes, geometry.groups, x, dy))
