"""The activations in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._activation import Clamp
from .arrays import Floats


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x)))


_BY_NAME: dict[str, Callable[[Floats], Any]] = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * _sigmoid(x),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


def activation_of(activation: str | Clamp | None) -> Callable[[Floats], Any]:
    if activation is None:
        return lambda x: x
    if isinstance(activation, Clamp):
        return lambda x: np.clip(x, activation.low, activation.high)
    if activation not in _BY_NAME:
        names = ", ".join(_BY_NAME)
        raise ValueError(f"activation is {activation!r}, but must be {names}, a Clamp or None")
    return _BY_NAME[activation]
