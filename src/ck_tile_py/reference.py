"""Plain float64 NumPy versions of the operations, to check results against. No call runs these."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._activation import Clamp

__all__ = ["add", "gemm"]

_Float64 = NDArray[np.float64]


def _sigmoid(x: _Float64) -> _Float64:
    return np.asarray(1 / (1 + np.exp(-x)))


_ACTIVATIONS: dict[str, Callable[[_Float64], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


def _float64(array: Any) -> _Float64:
    if hasattr(array, "detach"):  # PyTorch
        array = array.detach().cpu().double()
    elif hasattr(array, "get"):  # CuPy
        array = array.get()
    return np.asarray(array).astype(np.float64)


def gemm(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    activation: str | Clamp | None = None,
) -> _Float64:
    """What `ck.gemm` computes, before any rounding."""
    if not (activation is None or isinstance(activation, Clamp) or activation in _ACTIVATIONS):
        names = ", ".join(_ACTIVATIONS)
        raise ValueError(f"activation is {activation!r}, but must be {names}, a Clamp or None")
    with np.errstate(all="ignore"):
        result = alpha * (_float64(a) @ _float64(b))
        if bias is not None:
            result = result + _float64(bias).reshape(-1 if np.ndim(b) > 1 else ())
        if c is not None and beta != 0:
            result = result + (1.0 if beta is None else beta) * _float64(c)
        if isinstance(activation, Clamp):
            result = np.clip(result, activation.low, activation.high)
        elif activation is not None:
            result = _ACTIVATIONS[activation](result)
    return np.asarray(result)


def add(x: Any, y: Any) -> _Float64:
    """What `ck.add` computes, before any rounding."""
    with np.errstate(all="ignore"):
        return np.asarray(_float64(x) + _float64(y))
