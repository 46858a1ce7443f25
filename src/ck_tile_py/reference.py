"""Plain float64 NumPy versions of the operations, to check results against. No call runs these."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._activation import Clamp
from ._gemm import PreshuffledWeight
from ._reference.activations import activation_of
from ._reference.arrays import float64
from ._reference.attention import attention, attention_backward, attention_kvcache
from ._reference.conv import conv, conv_backward_data, conv_backward_weight
from ._reference.dropout import dropout_mask

__all__ = [
    "add",
    "attention",
    "attention_backward",
    "attention_kvcache",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "dropout_mask",
    "gemm",
    "grouped_gemm",
]

_Float64 = NDArray[np.float64]
# The depth, and the width of b, that one block scale covers.
_BLOCK = 128


def _refuse_weight(b: Any) -> None:
    if isinstance(b, PreshuffledWeight):
        raise TypeError("b is preshuffled, but the reference needs the array that it was made from")


def _float64(array: Any) -> _Float64:
    _refuse_weight(array)
    return float64(array)


def _tensors(d: Any) -> list[Any]:
    return [] if d is None else list(d) if isinstance(d, list | tuple) else [d]


def _scaled(matrices: _Float64, scale: Any, name: str) -> _Float64:
    """Operand "a" or "b", of at least two dimensions, times its scale."""
    if scale is None:
        return matrices
    factors = _float64(scale)
    if factors.size == 1:
        return matrices * factors.reshape(())
    rows, columns = matrices.shape[-2:]
    blocks = (rows if name == "a" else -(-rows // _BLOCK), -(-columns // _BLOCK))
    lines = (rows, 1) if name == "a" else (1, columns)
    if factors.shape[-2:] in ((1, 1), lines):
        return matrices * factors
    if factors.shape[-2:] != blocks:
        raise ValueError(
            f"scale_{name} has shape {factors.shape}, but must be a scalar, {lines} or {blocks}"
        )
    if name == "b":
        factors = factors[..., np.arange(rows) // _BLOCK, :]
    return matrices * factors[..., np.arange(columns) // _BLOCK]


def _operands(a: _Float64, b: _Float64, scale_a: Any, scale_b: Any) -> tuple[_Float64, _Float64]:
    """Scaled, with vectors made matrices."""
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    return _scaled(a, scale_a, "a"), _scaled(b, scale_b, "b")


def _without_vector_axes(product: _Float64, a: _Float64, b: _Float64) -> _Float64:
    return product.squeeze(tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1))


def gemm(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    d: Any = (),
    d_op: str = "add",
    activation: str | Clamp | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
) -> _Float64:
    """What `ck.gemm` computes, before any rounding."""
    activate = activation_of(activation)
    if d_op not in ("add", "multiply"):
        raise ValueError(f"d_op is {d_op!r}, but must be 'add' or 'multiply'")
    with np.errstate(all="ignore"):
        a, b = _float64(a), _float64(b)
        product = np.matmul(*_operands(a, b, scale_a, scale_b))
        result = float(alpha) * _without_vector_axes(product, a, b)
        if bias is not None:
            result = result + _float64(bias).reshape(-1 if b.ndim > 1 else ())
        if c is not None and beta != 0:
            result = result + (1.0 if beta is None else float(beta)) * _float64(c)
        for tensor in map(_float64, _tensors(d)):
            result = result + tensor if d_op == "add" else result * tensor
        return np.asarray(activate(result))


_Group = tuple[Any, Any, dict[str, Any]]


def _listed_groups(a: Any, b: Any, keywords: dict[str, Any]) -> Iterator[_Group]:
    for group, pair in enumerate(zip(a, b, strict=True)):
        own = {
            name: value[group] if isinstance(value, list | tuple) and value else value
            for name, value in keywords.items()
        }
        yield *pair, own


def _groups_of_rows(a: Any, b: Any, offsets: Any, keywords: dict[str, Any]) -> Iterator[_Group]:
    _refuse_weight(b)
    bounds = [int(bound) for bound in _float64(offsets)]
    (m, _), (count, _, n) = a.shape, b.shape
    if len(bounds) != count + 1 or (bounds[0], bounds[-1]) != (0, m) or bounds != sorted(bounds):
        raise ValueError(f"offsets is {bounds}, but must be {count + 1} that rise from 0 to {m}")
    given = {name: value for name, value in keywords.items() if value is not None}
    arrays = {
        name: _float64(given[name]) for name in {"bias", "c", "scale_a", "scale_b"} & {*given}
    }
    tensors = [np.broadcast_to(_float64(d), (m, n)) for d in _tensors(given.get("d"))]
    for group in range(count):
        rows = slice(bounds[group], bounds[group + 1])
        own = {**given, "d": [tensor[rows] for tensor in tensors]}
        for name, array in arrays.items():
            if name == "bias":
                own[name] = array[group]
            elif name == "c":
                own[name] = np.broadcast_to(array, (m, n))[rows]
            else:
                scale = array[group % len(array)] if array.ndim == 3 else array
                own[name] = scale[rows] if name == "scale_a" and scale.size != 1 else scale
        yield a[rows], b[group], own


def grouped_gemm(a: Any, b: Any, *, offsets: Any = None, **keywords: Any) -> Any:
    """What `ck.grouped_gemm` computes, before any rounding. The keywords are those of `gemm`."""
    if offsets is None:
        return [gemm(x, y, **own) for x, y, own in _listed_groups(a, b, keywords)]
    parts = [gemm(x, y, **own) for x, y, own in _groups_of_rows(a, b, offsets, keywords)]
    return np.concatenate([np.empty((0, b.shape[-1])), *parts])


def add(x: Any, y: Any) -> _Float64:
    """What `ck.add` computes, before any rounding."""
    with np.errstate(all="ignore"):
        return np.asarray(_float64(x) + _float64(y))
