"""The attention operators, on tensors of (batch, heads, sequence, dim)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._attention import attention, attention_backward
from ._library import define

_OPTIONS = "Tensor? bias, Tensor? seed, float dropout, str? causal, float? scale, str? device"


def _keywords(options: Sequence[Any]) -> dict[str, Any]:
    bias, seed, dropout, causal, scale, device = options
    return {
        "bias": bias,
        "seed": seed,
        "dropout": dropout,
        "causal": causal or False,
        "scale": scale,
        "device": device,
    }


def _run_forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Any:
    return attention(q, k, v, return_lse=True, **_keywords(options))


def _run_backward(*arguments: Any) -> list[Tensor]:
    gradients = attention_backward(
        *arguments[:6],
        return_dbias=arguments[6],
        deterministic=torch.are_deterministic_algorithms_enabled(),
        **_keywords(arguments[7:]),
    )
    return list(gradients)


def _empty_like(pattern: Tensor, shape: Sequence[int]) -> Tensor:
    """In the pattern's memory order, as `follow_order` in python_libs/array.cpp lays results out."""
    if 0 in shape:
        return pattern.new_empty(shape)
    sizes, steps = pattern.shape, pattern.stride()
    order = list(range(len(shape)))
    places = [axis for axis in order if sizes[axis] > 1 and steps[axis] != 0]
    for place, axis in zip(places, sorted(places, key=lambda axis: -steps[axis]), strict=True):
        order[place] = axis
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride = stride * shape[axis]
    return pattern.new_empty_strided(shape, strides)


def _fake_forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32)
    return _empty_like(q, (*q.shape[:-1], v.shape[-1])), lse


def _fake_backward(*arguments: Any) -> list[Tensor]:
    _, q, k, v, _, _, with_dbias, bias, *_ = arguments
    return [_empty_like(of, of.shape) for of in ((q, k, v, bias) if with_dbias else (q, k, v))]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, dout: Tensor | None, dlse: None) -> tuple[Tensor | None, ...]:
    q, k, v, bias, seed, out, lse = ctx.saved_tensors
    gradients = []
    if dout is not None:
        with_dbias = ctx.needs_input_grad[3]
        gradients = BACKWARD(dout, q, k, v, out, lse, with_dbias, bias, seed, *ctx.options)
    return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))


FORWARD = define(
    f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)",
    _run_forward,
    _fake_forward,
    _save,
    _backward,
)
BACKWARD = define(
    "attention_backward(Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    f"bool return_dbias, {_OPTIONS}) -> Tensor[]",
    _run_backward,
    _fake_backward,
)
