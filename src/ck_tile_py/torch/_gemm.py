"""The operator `gemm`, and PyTorch's products in terms of it."""

import math
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedError
from .._gemm import gemm
from ._library import define
from ._tensors import broadcast, broadcasts_to, prepare, shape_error


def _run(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, device: str | None
) -> Tensor:
    tf32 = (
        a.dtype is torch.float32
        and a.is_cuda
        and torch.backends.cuda.matmul.fp32_precision == "tf32"
    )
    if c is None or (beta == 1 and c.shape == (b.shape[-1],)):
        return gemm(a, b, bias=c, alpha=alpha, device=device, allow_tf32=tf32)
    return gemm(a, b, c=c, alpha=alpha, beta=beta, device=device, allow_tf32=tf32)


def _result_shape(a: Tensor, b: Tensor) -> tuple[int, ...] | None:
    """None if they cannot be multiplied."""
    left, right = tuple(a.shape), tuple(b.shape)
    batch = left[:-2] if len(right) == 2 else broadcast(left[:-2], right[:-2])
    return None if batch is None or left[-1] != right[-2] else (*batch, left[-2], right[-1])


def _fake(a: Tensor, b: Tensor, *_: object) -> Tensor:
    if min(a.ndim, b.ndim) < 2 or (shape := _result_shape(a, b)) is None:
        raise shape_error("they must be (..., M, K) and (..., K, N)", a=a, b=b)
    return a.new_empty(shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, c, ctx.alpha, ctx.beta, ctx.device = inputs
    # Under a frozen weight, the activations need not be kept.
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.shapes = a.shape, b.shape, None if c is None else c.shape
    ctx.b_is_transposed = b.stride(-2) == 1


def _as_matrix(tensor: Tensor) -> Tensor:
    """Batched gradients, as of a vectorised Jacobian, have no rule for `flatten`."""
    *rows, columns = tensor.shape
    return tensor if len(rows) == 1 else tensor.reshape(math.prod(rows), columns)


def _summed_to(tensor: Tensor, shape: torch.Size) -> Tensor:
    return tensor if tensor.shape == shape else tensor.sum_to_size(shape)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    a_shape, b_shape, c_shape = ctx.shapes
    rest = (None, ctx.alpha, 0.0, ctx.device)
    da = db = dc = None
    if ctx.needs_input_grad[0]:
        da = _summed_to(_GEMM(grad, b.mT, *rest), a_shape)
    if ctx.needs_input_grad[1]:
        # A batch that shares b is one deep product, and b's gradient gets b's memory order.
        left, right = (_as_matrix(a), _as_matrix(grad)) if len(b_shape) == 2 else (a, grad)
        if ctx.b_is_transposed:
            db = _summed_to(_GEMM(right.transpose(-1, -2), left, *rest).transpose(-1, -2), b_shape)
        else:
            db = _summed_to(_GEMM(left.mT, right, *rest), b_shape)
    if c_shape is not None and ctx.needs_input_grad[2]:
        dc = grad.sum_to_size(c_shape)
        dc = dc if ctx.beta == 1 else dc * ctx.beta
    return da, db, dc, None, None, None


_GEMM = define(
    "gemm(Tensor a, Tensor b, Tensor? c, float alpha, float beta, str? device) -> Tensor",
    _run,
    _fake,
    _save,
    _backward,
    lambda result, a, *_: 2 * math.prod(result) * a[-1],
)


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, device: str | None = None
) -> Tensor:
    """`torch.nn.functional.linear`. `device` is as for `ck.gemm`."""
    x, w, bias = prepare(("input", "weight", "bias"), input, weight, bias, required=2)
    rank, w_shape = x.ndim, w.shape
    if rank == 0 or len(w_shape) not in (1, 2) or x.shape[-1] != w_shape[-1]:
        raise shape_error("they must be (..., K) and (N, K) or (K,)", input=x, weight=w)
    if bias is not None and (len(w_shape) == 1 or bias.shape != (w_shape[0],)):
        shape = (*x.shape[:-1], *w_shape[:-1])
        if not broadcasts_to(bias.shape, shape):
            raise shape_error(f"must broadcast to the result's, {shape}", bias=bias)
    if len(w_shape) == 1:
        return linear(x, w[None], None if bias is None else bias[..., None], device=device)[..., 0]
    result: Tensor = _GEMM(x[None] if rank == 1 else x, w.t(), bias, 1.0, 1.0, device)
    return result[0] if rank == 1 else result


def matmul(
    input: Tensor, other: Tensor, *, out: Tensor | None = None, device: str | None = None
) -> Tensor:
    """`torch.matmul`. `device` is as for `ck.gemm`."""
    a, b = prepare(("input", "other"), input, other, required=2, autocast=out is None)
    is_row, is_column = a.ndim == 1, b.ndim == 1
    a, b = a[None] if is_row else a, b[:, None] if is_column else b
    if a.ndim == 0 or b.ndim == 0 or _result_shape(a, b) is None:
        raise shape_error(
            "they must be (..., M, K) and (..., K, N), or vectors of K, and batches must broadcast",
            input=input,
            other=other,
        )
    result: Tensor = _GEMM(a, b, None, 1.0, 0.0, device)
    result = result.squeeze(-2) if is_row else result
    result = result.squeeze(-1) if is_column else result
    return result if out is None else _deliver(result, out)


def _deliver(result: Tensor, out: Tensor) -> Tensor:
    if not isinstance(out, Tensor) or (out.dtype, out.device) != (result.dtype, result.device):
        raise TypeError(f"out must be a tensor of type {result.dtype} on {result.device}")
    if torch.is_grad_enabled() and (result.requires_grad or out.requires_grad):
        raise ValueError("out is given, but a tensor requires gradients, which out cannot carry")
    if out.shape != result.shape:
        if out.numel():
            raise shape_error(f"must be empty, or have {tuple(result.shape)}", out=out)
        out.resize_(result.shape)
    return out.copy_(result)


def _product_of_rank(
    rank: int, a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, device: str | None
) -> Tensor:
    a, b, c = prepare(("the left operand", "the right operand", "input"), a, b, c, required=2)
    if not a.ndim == b.ndim == rank or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise shape_error(f"they must be matching tensors of {rank} dimensions", a=a, b=b)
    if c is not None and not broadcasts_to(c.shape, (*a.shape[:-1], b.shape[-1])):
        raise shape_error("must broadcast to the result's", input=c)
    if not (isinstance(alpha, int | float) and isinstance(beta, int | float)):
        raise TypeError("alpha and beta must be real numbers")
    if alpha == 0:
        raise UnsupportedError("alpha is 0, with which PyTorch may ignore NaN in the operands")
    result: Tensor = _GEMM(a, b, c, float(alpha), float(beta), device)
    return result


def mm(input: Tensor, mat2: Tensor, *, device: str | None) -> Tensor:
    return _product_of_rank(2, input, mat2, None, 1.0, 0.0, device)


def bmm(input: Tensor, mat2: Tensor, *, device: str | None) -> Tensor:
    return _product_of_rank(3, input, mat2, None, 1.0, 0.0, device)


def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    device: str | None,
) -> Tensor:
    return _product_of_rank(2, mat1, mat2, input, alpha, beta, device)


def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    device: str | None,
) -> Tensor:
    return _product_of_rank(3, batch1, batch2, input, alpha, beta, device)
