"""The three convolution operators. Each one's gradients are the other two."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._conv import conv, conv_backward_data, conv_backward_weight
from ._library import define

# Every operator's last arguments. `channels_last` is the result's memory order: it is stated, as a
# compiler may change the strides of the operands.
_OPTIONS = (
    "int[] stride, int[] left, int[] right, int[] dilation, int groups, str? device, "
    "bool channels_last"
)


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would take the strides for that order. It need not be dense."""
    sizes, strides = tensor.shape, tensor.stride()
    least = strides[1]
    if len(sizes) < 4 or least == 0:
        return False
    for axis in (1, 3, 2, 0) if len(sizes) == 4 else (1, 4, 3, 2, 0):
        if sizes[axis] == 0 or strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * sizes[axis]
    return True


def _empty(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    order = torch.contiguous_format
    if channels_last:
        order = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


def _empty_y(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, left, right, dilation, _, _, channels_last = options
    shape, w_shape = list(x.shape), w.shape
    shape[1] = w_shape[0]
    for axis, step in enumerate(stride):
        room = left[axis] + shape[2 + axis] + right[axis] - dilation[axis] * (w_shape[2 + axis] - 1)
        shape[2 + axis] = (room - 1) // step + 1
    return _empty(x, shape, channels_last)


def _empty_gradient(first: Tensor, second: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
    return _empty(first, shape, options[-1])


def _keywords(out: Tensor, options: Sequence[Any]) -> dict[str, Any]:
    stride, left, right, dilation, groups, device, _ = options
    return {
        "stride": tuple(stride),
        "padding": list(zip(left, right, strict=True)),
        "dilation": tuple(dilation),
        "groups": groups,
        "layout": "nchw",
        "out": out,
        "device": device,
        "allow_tf32": out.dtype is torch.float32
        and out.is_cuda
        and torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
    }


def _run_forward(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return conv(x, w, bias=bias, **_keywords(_empty_y(x, w, bias, *options), options))


def _run_data(dy: Tensor, w: Tensor, shape: list[int], *options: Any) -> Tensor:
    return conv_backward_data(dy, w, shape, **_keywords(_empty(dy, shape, options[-1]), options))


def _run_weight(x: Tensor, dy: Tensor, shape: list[int], *options: Any) -> Tensor:
    return conv_backward_weight(x, dy, shape, **_keywords(_empty(x, shape, options[-1]), options))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[3:-1]


def _gradients(ctx: Any, roles: str, grad: Tensor) -> tuple[Tensor | None, ...]:
    """`roles` has a letter of x, w and y for each of the two operands, and for the result."""
    tensors = dict(zip(roles, (*ctx.saved_tensors, grad), strict=True))
    x, w, y = tensors["x"], tensors["w"], tensors["y"]

    def gradient(role: str) -> Any:
        options = (*ctx.options, is_channels_last(tensors[role]))
        if role == "x":
            return BACKWARD_DATA(y, w, x.shape, *options)
        if role == "w":
            return BACKWARD_WEIGHT(x, y, w.shape, *options)
        return FORWARD(x, w, None, *options)

    needed = ctx.needs_input_grad
    return (
        gradient(roles[0]) if needed[0] else None,
        gradient(roles[1]) if needed[1] else None,
        grad.sum((0, *range(2, grad.ndim))) if roles == "xwy" and needed[2] else None,
        *[None] * (len(ctx.options) + 1),
    )


def _flops(y_shape: Sequence[int], w_shape: Sequence[int]) -> int:
    return 2 * math.prod(y_shape) * math.prod(w_shape[1:])


FORWARD = define(
    f"conv(Tensor x, Tensor w, Tensor? bias, {_OPTIONS}) -> Tensor",
    _run_forward,
    _empty_y,
    _save,
    lambda ctx, grad: _gradients(ctx, "xwy", grad),
    lambda y, x, w, *_: _flops(y, w),
)
BACKWARD_DATA = define(
    f"conv_backward_data(Tensor dy, Tensor w, SymInt[] x_shape, {_OPTIONS}) -> Tensor",
    _run_data,
    _empty_gradient,
    _save,
    lambda ctx, grad: _gradients(ctx, "ywx", grad),
    lambda x, y, w, *_: _flops(y, w),
)
BACKWARD_WEIGHT = define(
    f"conv_backward_weight(Tensor x, Tensor dy, SymInt[] w_shape, {_OPTIONS}) -> Tensor",
    _run_weight,
    _empty_gradient,
    _save,
    lambda ctx, grad: _gradients(ctx, "xyw", grad),
    lambda w, x, y, *_: _flops(y, w),
)
