"""Convolution by PyTorch in float64, and its gradients by autograd. It shares no code with ours."""

import numpy as np
import pytest

import ck_tile_py as ck

torch = pytest.importorskip("torch")
F = torch.nn.functional

_ACTIVATIONS = {
    None: lambda y: y,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


def _activated(y, activation):
    if isinstance(activation, ck.Clamp):
        return y.clamp(activation.low, activation.high)
    return (_ACTIVATIONS.get(activation) or getattr(F, activation))(y)


def _each(value, rank):
    return list(value) if isinstance(value, list | tuple) else [value] * rank


def _sides(padding, length, taps, stride, dilation):
    if padding == "same":
        last_read = (length - 1) // stride * stride + (taps - 1) * dilation
        total = max(last_read + 1 - length, 0)
        return total // 2, (total + 1) // 2
    return _each(0 if padding == "valid" else padding, 2)


def by_torch(case):
    """The result of a case of conv_support.py, none of whose tensors is empty."""
    given, rank = case.keywords, case.x.ndim - 2
    channels = 1 if given["layout"] == "nchw" else -1
    x, w, dy = (
        torch.from_numpy(np.nan_to_num(array.astype(np.float64))).movedim(channels, 1).contiguous()
        for array in (case.x, case.w, case.y)
    )
    stride, dilation = (_each(given.get(name, 1), rank) for name in ("stride", "dilation"))
    padding = _each(given.get("padding", 0), rank)
    sides = list(map(_sides, padding, x.shape[2:], w.shape[2:], stride, dilation))
    padded = F.pad(x.requires_grad_(), [side for pair in reversed(sides) for side in pair])
    bias = torch.from_numpy(given["bias"].astype(np.float64)) if "bias" in given else None
    convolve = getattr(F, f"conv{rank}d")
    y = convolve(padded, w.requires_grad_(), bias, stride, 0, dilation, given.get("groups", 1))
    if case.direction == "forward":
        result = _activated(y, given.get("activation"))
    else:
        (result,) = torch.autograd.grad(y, x if case.direction == "backward_data" else w, dy)
    return result.detach().movedim(1, channels).numpy()
