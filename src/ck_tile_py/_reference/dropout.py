"""Dropout's random bits: the hash of include/ckt/math/dropout.hpp."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Integers, on_host

_ODD = 0x9E3779B97F4A7C15


def _mix64(x: int) -> int:
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _mix32(words: NDArray[Any]) -> NDArray[Any]:
    x: NDArray[Any] = words.astype(np.uint32)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(x ^ x >> 16)


class Dropout:
    def __init__(self, rate: float, seed: Any) -> None:
        if not 0 <= rate <= 1:
            raise ValueError(f"dropout is {rate}, but must be from 0 to 1")
        if rate and seed is None:
            raise ValueError("seed is None, but dropout needs an int or a (seed, offset) array")
        self.rate = float(rate)
        self.kept_scale = 0.0 if rate == 1 else 1 / (1 - self.rate)
        words = (
            seed if isinstance(seed, list | tuple) else on_host(0 if seed is None else seed).flat
        )
        seed, offset = [*map(int, words), 0][:2]
        self._of_call = _mix64(_mix64(seed + _ODD) + offset + _ODD)

    def keeps(
        self, sequence: int, head: int, queries: Integers, keys: Integers
    ) -> NDArray[np.bool_]:
        word = _mix64(_mix64(self._of_call + sequence + _ODD) + head + _ODD)
        bits = _mix32(_mix32(queries + word % 2**32)[:, None] + _mix32(keys + (word >> 32)))
        return bits.astype(np.int64) >= int(self.rate * 2**32)


def dropout_mask(shape: tuple[int, int, int, int], dropout: float, seed: Any) -> NDArray[np.bool_]:
    """True where attention keeps a probability, by (batch, heads, seq_q, seq_k).

    Positions count within a sequence, so a smaller shape gives a corner of a larger one's mask.
    """
    source, mask = Dropout(dropout, seed), np.empty(shape, bool)
    for sequence, head in np.ndindex(*shape[:2]):
        mask[sequence, head] = source.keeps(sequence, head, *map(np.arange, shape[2:]))
    return mask
