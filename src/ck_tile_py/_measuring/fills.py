"""What operands can be filled with in place of the usual random values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Fill = Callable[[np.random.Generator, int, str], NDArray[Any]]
"""Gives so many values, in the order of memory, that are about to be stored as this type."""

# Of fp16. gfx90a would flush anything less.
_SMALLEST_NORMAL = 2.0**-14
# A prime, so that neighbouring rows and tiles differ.
_RAMP_LENGTH = 251


def without_subnormals(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values + np.copysign(_SMALLEST_NORMAL, values))


def constant(value: float) -> Fill:
    return lambda _rng, count, _dtype: np.full(count, value, np.float32)


def ramp(_rng: np.random.Generator, count: int, dtype: str) -> NDArray[Any]:
    """It rises through zero and starts again, as a plain count would overflow."""
    steps = np.arange(count) % _RAMP_LENGTH - _RAMP_LENGTH // 2
    return steps if dtype == "int8" else steps / 128


def integers(least: int, most: int) -> Fill:
    return lambda rng, count, _dtype: rng.integers(least, most + 1, count)


def alternating_integers(least: int, most: int) -> Fill:
    """Of these magnitudes, with every other one negative."""
    return lambda rng, count, _dtype: (
        rng.integers(least, most + 1, count) * (1 - np.arange(count) % 2 * 2)
    )


def uniform(low: float, high: float) -> Fill:
    return lambda rng, count, _dtype: without_subnormals(rng.uniform(low, high, count))


def normal(rng: np.random.Generator, count: int, _dtype: str) -> NDArray[Any]:
    return without_subnormals(rng.standard_normal(count))


def rounded_normal(rng: np.random.Generator, count: int, _dtype: str) -> NDArray[Any]:
    return np.round(rng.standard_normal(count))


def sine(rng: np.random.Generator, count: int, _dtype: str) -> NDArray[Any]:
    """Each array has a phase of its own."""
    return without_subnormals(np.sin(np.arange(count) + rng.uniform(0, 2 * np.pi)))
