"""PyTorch's convolution functions, in terms of our operators."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedError
from ._conv_operators import BACKWARD_DATA, FORWARD, is_channels_last
from ._tensors import prepare, shape_error

Sizes = int | Sequence[int]
_SEQUENCES = (tuple, list)


def _integer(name: str, given: Any, least: int) -> int:
    if type(given) is int and given >= least:
        return operator.index(given)
    if not hasattr(given, "__index__"):
        raise TypeError(f"{name} has {given!r}, but must have integers")
    if given < least:
        raise ValueError(f"{name} has {given}, but the least is {least}")
    return operator.index(given)


def _for_each_axis(name: str, given: Any, axes: int, least: int) -> list[int]:
    if not isinstance(given, _SEQUENCES):
        return [_integer(name, given, least)] * axes
    if len(given) != axes and len(given) != 1:
        raise ValueError(f"{name} is {given}, but must have 1 or {axes} entries")
    for value in given:
        if type(value) is not int or value < least or len(given) != axes:
            return [_integer(name, each, least) for each in given] * (axes // len(given))
    return list(given)


def _operands(axes: int, input: Tensor, weight: Tensor, bias: Tensor | None) -> list[Any]:
    """With a batch dimension in the input."""
    x, w, bias = prepare(("input", "weight", "bias"), input, weight, bias, required=2)
    if x.ndim - axes not in (1, 2) or w.ndim != axes + 2:
        wanted = f"they must have {axes + 2} dimensions, or the input one less"
        raise shape_error(wanted, input=x, weight=w)
    return [x if x.ndim == w.ndim else x[None], w, bias]


def _require_bias(bias: Tensor | None, filters: int) -> None:
    if bias is not None and bias.shape != (filters,):
        raise shape_error(f"must have ({filters},), an element for each filter", bias=bias)


def convolve(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    device: str | None,
) -> Tensor:
    x, w, bias = _operands(axes, input, weight, bias)
    steps = _for_each_axis("stride", stride, axes, 1)
    gaps = _for_each_axis("dilation", dilation, axes, 1)
    groups = _integer("groups", groups, 1)
    if not isinstance(padding, str):
        left = right = _for_each_axis("padding", padding, axes, 0)
    elif padding == "valid":
        left = right = [0] * axes
    elif padding == "same" and max(steps) == 1:
        totals = [gap * (taps - 1) for gap, taps in zip(gaps, w.shape[2:], strict=True)]
        left, right = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
    else:
        raise ValueError(f"padding is {padding!r}, but must be 'valid', or 'same' with stride 1")
    x_shape, w_shape = x.shape, w.shape
    if x_shape[1] != w_shape[1] * groups or w_shape[0] % groups:
        wanted = f"with groups={groups} they must be (N, groups * C, ...) and (groups * K, C, ...)"
        raise shape_error(wanted, input=input, weight=w)
    for axis in range(axes):
        if left[axis] + x_shape[2 + axis] + right[axis] <= gaps[axis] * (w_shape[2 + axis] - 1):
            raise shape_error("the dilated filter must fit the padded input", input=input, weight=w)
    _require_bias(bias, w_shape[0])
    channels_last = is_channels_last(x) or is_channels_last(w)
    y: Tensor = FORWARD(x, w, bias, steps, left, right, gaps, groups, device, channels_last)
    return y if input.ndim == y.ndim else y[0]


def convolve_transposed(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    device: str | None,
) -> Tensor:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise UnsupportedError("torch.jit.trace cannot record the result's shape as an argument")
    x, w, bias = _operands(axes, input, weight, bias)
    steps = _for_each_axis("stride", stride, axes, 1)
    gaps = _for_each_axis("dilation", dilation, axes, 1)
    pads = _for_each_axis("padding", padding, axes, 0)
    extras = _for_each_axis("output_padding", output_padding, axes, 0)
    groups = _integer("groups", groups, 1)
    if x.shape[1] != w.shape[0] or w.shape[0] % groups:
        wanted = f"with groups={groups} they must be (N, groups * C, ...) and (groups * C, K, ...)"
        raise shape_error(wanted, input=input, weight=w)
    shape = [x.shape[0], w.shape[1] * groups]
    for axis in range(axes):
        if extras[axis] >= steps[axis]:
            raise UnsupportedError("output_padding must be less than stride")
        span = (x.shape[2 + axis] - 1) * steps[axis] + gaps[axis] * (w.shape[2 + axis] - 1) + 1
        shape.append(span + extras[axis] - 2 * pads[axis])
        if shape[-1] < 1:
            raise shape_error("the padding must leave a result", input=input, weight=w)
    _require_bias(bias, shape[1])
    channels_last = is_channels_last(x) or is_channels_last(w)
    y: Tensor = BACKWARD_DATA(x, w, shape, steps, pads, pads, gaps, groups, device, channels_last)
    if bias is not None:
        y += bias.view(-1, *[1] * axes)
    return y if input.ndim == y.ndim else y[0]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    device: str | None = None,
) -> Tensor:
    """`torch.nn.functional.conv1d`. `device` is as for `ck.conv`."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups, device=device)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    device: str | None = None,
) -> Tensor:
    """`torch.nn.functional.conv2d`. `device` is as for `ck.conv`."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups, device=device)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    device: str | None = None,
) -> Tensor:
    """`torch.nn.functional.conv3d`. `device` is as for `ck.conv`."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups, device=device)
