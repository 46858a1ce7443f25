"""A script's attention tensors as ours, and back: their order, their lengths and their pages."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._storage import operand

Array = NDArray[Any]
_OURS = "bhsd"
_DESCALE_BLOCK = 128


def ordered(array: Array, axes: str, wanted: str = _OURS) -> Array:
    """A view. The letters stand for the batch, the head, the sequence and the dim."""
    return array.transpose([axes.index(axis) for axis in wanted])


def orders(usual: str, *, has_columns: bool | None = None) -> list[str]:
    """Those that a tensor may have, the likeliest first. Only V may be column-major."""
    by_rows = list(dict.fromkeys([usual, "bhsd", "bshd"]))
    if has_columns is None:
        return by_rows
    by_columns = [axes.translate(str.maketrans("sd", "ds")) for axes in by_rows]
    pairs = zip(by_columns, by_rows, strict=True)
    return [axes for pair in pairs for axes in (pair if has_columns else pair[::-1])]


@dataclass(frozen=True)
class Sequences:
    """The queries, or the keys, of a batch. Each has `room` rows in a padded tensor."""

    lengths: Array
    room: int

    @classmethod
    def of(cls, argument: str, lengths: Any, batch: int, room: int) -> "Sequences":
        values = np.asarray([room] * batch if lengths is None else lengths)
        if values.shape != (batch,) or (batch and values.dtype.kind not in "iu"):
            raise ValueError(f"{argument} is {lengths!r}, but must be {batch} integers")
        if batch and not 0 <= values.min() <= values.max() <= room:
            raise ValueError(f"{argument} is {lengths!r}, but each must be from 0 to {room}")
        return cls(values.astype(np.int64), room)

    @property
    def boundaries(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @property
    def _is_real(self) -> Array:
        return np.arange(self.room) < self.lengths[:, None]

    def packed(self, padded: Array) -> Array:
        """From (batch, head, sequence, ...) to (token, head, ...)."""
        tokens: Array = padded.swapaxes(1, 2)[self._is_real]
        return tokens

    def padded(self, packed: Array, fill: float = 0) -> Array:
        result = np.full((len(self.lengths), self.room, *packed.shape[1:]), fill, packed.dtype)
        result[self._is_real] = packed
        return result.swapaxes(1, 2)


@dataclass(frozen=True)
class Tensor:
    """A script's array, which is padded or packed, and gives either form."""

    values: Array
    """In our order."""
    axes: str
    """The script's order; "" if packed."""
    sequences: Sequences

    @classmethod
    def read(
        cls,
        argument: str,
        array: ArrayLike,
        dtype: str,
        shape: tuple[int, int, int, int],
        possible: list[str],
        sequences: Sequences,
    ) -> "Tensor":
        """The shape decides the order. Where it fits several, the first of `possible` does."""
        values = operand(argument, array, dtype)
        packed = (int(sequences.lengths.sum()), shape[1], shape[3])
        if values.shape == packed:
            return cls(values, "", sequences)
        shapes = [tuple(shape[_OURS.index(axis)] for axis in axes) for axes in possible]
        if values.shape not in shapes:
            raise ValueError(
                f"{argument} has shape {values.shape}, but the problem needs {shapes[0]}, "
                f"or {packed} if it is packed"
            )
        axes = possible[shapes.index(values.shape)]
        return cls(ordered(values, axes), axes, sequences)

    def form(self, packed: bool) -> Array:
        if packed == (not self.axes):
            return self.values
        return self.sequences.packed(self.values) if packed else self.sequences.padded(self.values)

    def like(self, result: Array) -> Array:
        """A result in either of our forms, in the script's form of this tensor."""
        values = Tensor(result, _OURS * (result.ndim == 4), self.sequences).form(not self.axes)
        return np.ascontiguousarray(ordered(values, _OURS, self.axes) if self.axes else values)

    def factors(self, factor: Any, packed: bool, page_size: int = 0) -> Any:
        """An fp8 tensor's descale, for the form and the pages in which a call gets the tensor."""
        if np.size(factor) == 1 or (packed == (not self.axes) and not page_size):
            return factor
        given = np.asarray(factor, np.float32)
        room = self.sequences.room
        if self.axes and given.shape[-1] == -(-room // _DESCALE_BLOCK):
            given = np.repeat(given, _DESCALE_BLOCK, axis=-1)[..., :room]
        by_token = np.broadcast_to(given, self.values.shape[:-1])[..., None]
        formed = replace(self, values=by_token).form(packed)
        return (paged(formed, page_size)[0] if page_size else formed)[..., 0]

    def lse_like(self, lse: Array) -> Array:
        """(batch, head, query), or (head, token) if this tensor is packed."""
        if self.axes and lse.ndim == 2:
            return np.ascontiguousarray(self.sequences.padded(lse.T, -np.inf))
        return lse

    def read_lse(self, array: ArrayLike, packed: bool) -> Array:
        lse, heads = operand("LSE", array, "fp32"), self.values.shape[1]
        padded = (len(self.sequences.lengths), heads, self.sequences.room)
        shape = padded if self.axes else (heads, len(self.values))
        if lse.shape not in (shape, (*shape, 1)):
            raise ValueError(f"LSE has shape {lse.shape}, but the problem needs {shape}")
        lse = lse.reshape(shape)
        return self.sequences.packed(lse).T if packed and self.axes else lse


def paged(padded: Array, page_size: int) -> tuple[Array, Array]:
    """A pool of pages and its table. The sequences' pages alternate, as in a server's pool."""
    batch, heads, room, dim = padded.shape
    pages = -(-room // page_size)
    whole = np.zeros((batch, heads, pages * page_size, dim), padded.dtype)
    whole[:, :, :room] = padded
    pool = whole.reshape(batch, heads, pages, page_size, dim).transpose(2, 0, 1, 3, 4)
    table = np.arange(pages * batch, dtype=np.int32).reshape(pages, batch).T
    return pool.reshape(pages * batch, heads, page_size, dim), table


def table_rows(table: Any, lengths: Array, page_size: int) -> Any:
    """SGLang's flat table is cut into vLLM's rows."""
    if not len(table) or np.ndim(table[0]):
        return table
    counts = -(-lengths // page_size)
    if len(table) != counts.sum():
        raise ValueError(
            f"block_table is flat, with {len(table)} pages, but the sequences fill {counts.sum()}"
        )
    return [row.tolist() for row in np.split(np.asarray(table), np.cumsum(counts)[:-1])]
