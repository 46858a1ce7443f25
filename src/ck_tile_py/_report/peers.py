"""PyTorch's call for a row of workloads.toml, on random tensors of its own."""

import functools
import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _measure
from .._attention_problem import BACKWARD, AttentionProblem
from .._conv_problem import BACKWARD_WEIGHT, FORWARD, ConvProblem
from .._generator.config import BYTE_FLOATS, LIBRARY_NAMES
from .._measuring.survey import AnyProblem
from .._problems import GemmProblem

_Call = Callable[[], object]
_Draw = Callable[..., Any]


@functools.cache
def pytorch() -> Any:
    """None if it is not installed."""
    try:
        return importlib.import_module("torch")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        return None


def pytorch_device(device: _measure.Device) -> str | None:
    """None if there is no PyTorch, or its build is not for this device."""
    torch = pytorch()
    if not (torch and device.is_gpu):
        return "cpu" if torch else None
    fits = torch.cuda.is_available() and bool(torch.version.hip) == device.arch.startswith("gfx")
    return f"cuda:{device.dlpack_device[1]}" if fits else None


def call_for(problem: AnyProblem, device: _measure.Device) -> _Call | None:
    if not (where := pytorch_device(device)):
        return None
    torch = pytorch()
    torch.backends.cudnn.benchmark = True
    if device.is_gpu:
        torch.cuda.set_device(where)
        torch.cuda.empty_cache()

    def draw(*shape: int) -> Any:
        dtype = getattr(torch, LIBRARY_NAMES[problem.dtype])
        drawn = torch.bfloat16 if problem.dtype in BYTE_FLOATS else dtype
        return torch.randn(shape, device=where, dtype=drawn).to(dtype)

    if isinstance(problem, GemmProblem):
        return _gemm(problem, draw)
    return _conv(problem, draw) if isinstance(problem, ConvProblem) else _attention(problem, draw)


def _gemm(p: GemmProblem, draw: _Draw) -> _Call:
    torch = pytorch()
    if p.groups or p.batch > 1:
        # The groups of a workload are equal, so a batch does the same work.
        count, rows = (p.groups, p.m // p.groups) if p.groups else (p.batch, p.m)
        return partial(torch.bmm, draw(count, rows, p.k), draw(count, p.n, p.k).mT)
    a, b = draw(p.m, p.k), draw(p.n, p.k).T
    if p.dtype not in BYTE_FLOATS:
        return partial(torch.mm, a, b)
    one = torch.ones((), device=a.device)
    return partial(torch._scaled_mm, a, b, scale_a=one, scale_b=one, out_dtype=torch.float16)


def _conv(p: ConvProblem, draw: _Draw) -> _Call:
    torch = pytorch()
    x, w, dy = (draw(*shape).permute(0, 3, 1, 2) for shape in (p.x_shape, p.w_shape, p.y_shape))
    geometry = p.stride, [left for left, _ in p.padding], p.dilation, False, [0, 0], p.groups
    if p.op == FORWARD:
        return partial(torch.convolution, x, w, None, *geometry)
    wanted = [p.op != BACKWARD_WEIGHT, p.op == BACKWARD_WEIGHT, False]
    return lambda: torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[wanted[1]]


def _attention(p: AttentionProblem, draw: _Draw) -> _Call:
    torch = pytorch()
    shapes = (p.heads, p.seq_q), (p.heads_kv, p.seq_k), (p.heads_kv, p.seq_k)
    tensors = [
        draw(p.batch, *shape, p.head_dim).requires_grad_(p.op == BACKWARD) for shape in shapes
    ]
    # Older versions lack the keyword.
    grouped = {"enable_gqa": True} if p.heads != p.heads_kv else {}
    attend = torch.nn.functional.scaled_dot_product_attention
    forward = partial(attend, *tensors, is_causal=bool(p.causal), **grouped)
    if p.op != BACKWARD:
        return forward
    out = forward()
    return partial(torch.autograd.grad, out, tensors, torch.randn_like(out), retain_graph=True)
