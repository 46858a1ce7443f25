"""The attention operators, on tensors of (batch, heads, sequence, dim)."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._attention import attention, attention_backward
from ._gemm import matmul
from ._library import define

MAX_HEAD_SIZE = 256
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


def _run_backward(*arguments: Any) -> tuple[Tensor, ...]:
    """An unwanted dbias is empty: PyTorch can batch only a fixed number of results."""
    gradients = attention_backward(
        *arguments[:6],
        return_dbias=arguments[6],
        deterministic=torch.are_deterministic_algorithms_enabled(),
        **_keywords(arguments[7:]),
    )
    return (*gradients,) if arguments[6] else (*gradients, arguments[1].new_empty(0))


def _empty_like(pattern: Tensor, shape: Sequence[int]) -> Tensor:
    """In the pattern's memory order, as by `follow_order` in python_libs/array.cpp."""
    # It brings SymPy, which eager programs need not wait for.
    from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

    if any(guard_or_false(size == 0) for size in shape):
        return pattern.new_empty(shape)
    sizes, steps = pattern.shape, pattern.stride()

    def outer_first(axis: int, other: int) -> int:
        step, base = steps[axis], steps[other]
        if guard_or_false(step > base):
            return -1
        # Where a size that depends on data leaves that open, a multiple is taken to be larger.
        return -(guard_or_true(step > base) and guard_or_false(step % base == 0))

    order = list(range(len(shape)))
    places = [a for a in order if guard_or_true(sizes[a] > 1) and guard_or_true(steps[a] != 0)]
    by_stride = sorted(places, key=functools.cmp_to_key(outer_first))
    for place, axis in zip(places, by_stride, strict=True):
        order[place] = axis
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride = stride * shape[axis]
    return pattern.new_empty_strided(shape, strides)


def _fake_forward(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32)
    return _empty_like(q, (*q.shape[:-1], v.shape[-1])), lse


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    _, q, k, v, _, _, with_dbias, bias, *_ = arguments
    dbias = _empty_like(bias, bias.shape) if with_dbias else q.new_empty(0)
    return (*[_empty_like(of, of.shape) for of in (q, k, v)], dbias)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, dout: Tensor | None, dlse: None) -> tuple[Tensor | None, ...]:
    q, k, v, bias, seed, out, lse = ctx.saved_tensors
    gradients = ()
    if dout is not None:
        with_dbias = ctx.needs_input_grad[3]
        gradients = BACKWARD(dout, q, k, v, out, lse, with_dbias, bias, seed, *ctx.options)
        gradients = gradients[: 3 + with_dbias]
    return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))


def _kept(q: Tensor, keys: int, seed: Tensor, dropout: float, device: str | None) -> Tensor:
    """Dropout's mask. With the identity for v, attention's result is its probabilities."""
    batch, heads, queries, _ = q.shape
    q, k = (q.new_zeros(batch, heads, length, 8) for length in (queries, keys))
    parts = torch.split(torch.eye(keys, dtype=q.dtype, device=q.device), MAX_HEAD_SIZE, 1)
    options = (None, seed, dropout, None, None, device)
    return (
        torch.cat([FORWARD(q, k, v.expand(batch, heads, -1, -1), *options)[0] for v in parts], -1)
        != 0
    )


def _unfused(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    """Attention as two products, which have gradients of every order."""
    bias, seed, dropout, causal, scale, device = options
    queries, keys = q.shape[2], k.shape[2]
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = matmul(q, k.mT, device=device) * (q.shape[3] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores.where(bias, -torch.inf) if bias.dtype == torch.bool else scores + bias
    if causal:
        visible = q.new_ones(queries, keys, dtype=torch.bool)
        scores = scores.where(
            visible.tril(0 if causal == "top_left" else keys - queries), -torch.inf
        )
    is_empty = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)
    if dropout > 0:
        weights = weights * _kept(q, keys, seed, dropout, device) / (1 - dropout or 1)
    return matmul(weights, v, device=device)


def _save_for_second(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:4], *inputs[7:9])
    ctx.with_dbias, ctx.options = inputs[6], inputs[9:]


def _second_backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    """`out` and `lse` get no gradient, as they are made again from q, k and v."""
    *saved, seed = ctx.saved_tensors
    goes_on = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(grads[0].device.type, enabled=False):
        # Copies, since one tensor may have several roles.
        dout, q, k, v, bias = operands = [
            each.to(torch.float32, copy=True).requires_grad_()
            if each is not None and each.is_floating_point()
            else each
            for each in saved
        ]
        operands = operands[: 4 + ctx.with_dbias]
        out = _unfused(q, k, v, bias, seed, *ctx.options)
        first = torch.autograd.grad(out, operands[1:], dout, create_graph=True)
        weights = [each.float() for each in grads[: len(first)]]
        second = torch.autograd.grad(first, operands, weights, create_graph=goes_on)
    return (*second[:4], None, None, None, second[4] if ctx.with_dbias else None, *[None] * 5)


def _flops(q: Sequence[int], v: Sequence[int], with_keys: int, with_values: int) -> int:
    """Of so many products. As PyTorch counts them, a mask spares none."""
    return 2 * math.prod(q[:-1]) * v[-2] * (with_keys * q[-1] + with_values * v[-1])


FORWARD = define(
    f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)",
    _run_forward,
    _fake_forward,
    _save,
    _backward,
    lambda out, q, k, v, *_: _flops(q, v, 1, 1),
)
BACKWARD = define(
    "attention_backward(Tensor dout, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    f"bool return_dbias, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _run_backward,
    _fake_backward,
    _save_for_second,
    _second_backward,
    lambda out, dout, q, k, v, *_: _flops(q, v, 3, 2),
)
