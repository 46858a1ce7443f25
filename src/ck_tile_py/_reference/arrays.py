"""Reading arrays of any library as float64, whole or a few rows at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def on_host(array: Any) -> NDArray[Any]:
    """PyTorch's floats become float64, as NumPy lacks some of their types."""
    if hasattr(array, "detach"):  # PyTorch
        array = array.detach().cpu()
        array = array.double() if array.is_floating_point() else array
    elif hasattr(array, "get"):  # CuPy
        array = array.get()
    return np.asarray(array)


def float64(array: Any) -> Floats:
    with np.errstate(invalid="ignore"):
        return on_host(array).astype(np.float64)


def integers(array: Any) -> Integers:
    return on_host(array).astype(np.int64)


@dataclass(frozen=True)
class Places:
    """For each of some positions of a sequence, its entry of the batch or page, and its row."""

    entries: Integers
    rows: Integers

    @staticmethod
    def within(entry: int, begin: int, end: int) -> "Places":
        rows = np.arange(begin, end)
        return Places(np.full_like(rows, entry), rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, positions: Integers | slice) -> "Places":
        return Places(self.entries[positions], self.rows[positions])


class Tensor:
    """An array whose leading axes are named: b for entries, h for heads and s for rows."""

    def __init__(self, array: Any, axes: str) -> None:
        self.array = array if hasattr(array, "shape") else np.asarray(array)
        self.axes = axes
        self.shape: tuple[int, ...] = tuple(self.array.shape)

    def size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def index(self, places: Places, head: int) -> tuple[Integers, ...]:
        heads = np.full_like(places.rows, head)
        return tuple(
            {"b": places.entries, "h": heads, "s": places.rows}[axis] for axis in self.axes
        )

    def read(self, places: Places, head: int) -> Floats:
        return float64(self.array[self.index(places, head)])

    def zeros(self, columns: int | None = None) -> "Tensor":
        return Tensor(np.zeros((*self.shape[:-1], columns or self.shape[-1])), self.axes)
