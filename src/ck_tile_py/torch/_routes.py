"""Which of PyTorch's functions `accelerate` looks at, and what stands in for each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import UnsupportedError
from . import _attention, _conv, _gemm

KINDS = ("linear", "matmul", "conv", "attention")


class Route(NamedTuple):
    name: str
    kind: str
    ours: Callable[..., Tensor] | None


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    *others: Any,
    **keywords: Any,
) -> Tensor:
    if dropout_p > 0 and not torch.is_grad_enabled():
        raise UnsupportedError(
            "dropout with gradients off, which a reentrant checkpoint would repeat with "
            "PyTorch's mask"
        )
    return _attention.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, *others, **keywords
    )


def _table() -> dict[Any, Route]:
    routes: dict[Any, Route] = {}

    def add(name: str, kind: str, ours: Callable[..., Tensor] | None = None) -> None:
        for owner in (torch, Tensor, functional, torch.linalg):
            if (theirs := getattr(owner, name, None)) is not None:
                routes[theirs] = Route(name, kind, ours)

    add("linear", "linear", _gemm.linear)
    add("bilinear", "linear")
    add("linear_cross_entropy", "linear")
    for product in (_gemm.matmul, _gemm.mm, _gemm.bmm, _gemm.addmm, _gemm.baddbmm):
        add(product.__name__, "matmul", product)
    routes[Tensor.__matmul__] = routes[torch.matmul]
    for axes in (1, 2, 3):
        add(f"conv{axes}d", "conv", partial(_conv.convolve, axes))
        add(f"conv_transpose{axes}d", "conv", partial(_conv.convolve_transposed, axes))
    add("scaled_dot_product_attention", "attention", _attend)

    # Work of the same kinds, which is only reported.
    for names in (
        ("einsum", "tensordot", "inner", "multi_dot", "mv", "addmv", "addmv_"),
        ("dot", "vdot", "vecdot", "chain_matmul", "matrix_power"),
        ("addbmm", "addmm_", "baddbmm_", "addbmm_", "_int_mm", "_scaled_mm", "_grouped_mm"),
        ("lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell"),
        ("rnn_tanh_cell", "rnn_relu_cell"),
    ):
        for name in names:
            add(name, "matmul")
    add("convolution", "conv")
    add("conv_tbc", "conv")
    return routes


ROUTES = _table()
