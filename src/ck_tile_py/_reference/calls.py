"""An attention call's arguments: where each sequence lies, and what its scores are made of."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Integers, Places, Tensor, float64, integers, on_host
from .dropout import Dropout

# The rows that one block of descale factors covers.
_BLOCK = 128
# Keywords of the real functions that leave the exact result as it is.
_WITHOUT_EFFECT = {
    "allow_tf32",
    "deterministic",
    "device",
    "kernel",
    "max_seqlen_k",
    "max_seqlen_q",
    "num_splits",
    "return_lse",
    "stream",
}


def boundaries(name: str, given: Any, rows: int) -> list[int]:
    """With one more sequence at the end, of the rows that belong to none."""
    starts = [*map(int, integers(given)), rows]
    if starts[0] != 0 or starts != sorted(starts):
        raise ValueError(f"{name} is {starts[:-1]}, but must rise from 0 to at most {rows}")
    return starts


def broadcast_index(shape: Sequence[int], *index: Any) -> tuple[Any, ...]:
    return tuple(at * (size > 1) for at, size in zip(index, shape, strict=True))


def _factors_of_rows(given: Any, tensor: Tensor) -> Tensor:
    factors, shape = float64(given), tensor.shape[:-1]
    own = () if factors.size == 1 else factors.shape
    factors = factors.reshape((1,) * (len(shape) - len(own)) + own)
    axis, rows = tensor.axes.index("s"), tensor.size("s")
    if factors.shape[axis] != rows and factors.shape[axis] == -(-rows // _BLOCK):
        factors = factors.take(np.arange(rows) // _BLOCK, axis)
    return Tensor(np.broadcast_to(factors, shape), tensor.axes)


class Call:
    """Packed tensors have a sequence number `count` too: the padding, which sees no key."""

    has_cache = False

    def __init__(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        scale: float | None = None,
        causal: bool | str = False,
        window: tuple[int, int] | None = None,
        bias: Any = None,
        alibi_slopes: Any = None,
        softcap: float | None = None,
        sinks: Any = None,
        dropout: float = 0.0,
        seed: Any = None,
        layout: str = "bhsd",
        cu_seqlens_q: Any = None,
        cu_seqlens_k: Any = None,
        descale: Any = None,
        **others: Any,
    ) -> None:
        if unknown := sorted(others.keys() - _WITHOUT_EFFECT):
            raise TypeError(f"the reference takes no keyword {unknown[0]!r}")
        if layout not in ("bhsd", "bshd"):
            raise ValueError(f"layout is {layout!r}, but must be 'bhsd' or 'bshd'")
        self.is_packed = cu_seqlens_q is not None
        self.q = Tensor(q, "sh" if self.is_packed else layout[:3])
        self.k, self.v = (Tensor(x, layout[:3] if self.has_cache else self.q.axes) for x in (k, v))
        self.heads, self.kv_heads = self.q.size("h"), self.k.size("h")
        self.group = self.heads // max(self.kv_heads, 1)
        if self.group * self.kv_heads != self.heads:
            raise ValueError(f"k has {self.kv_heads} heads, which must divide q's {self.heads}")

        self.count, self.lse_axes = self.q.size("b"), "hs" if self.is_packed else "bhs"
        if self.is_packed:
            self._query_starts = boundaries("cu_seqlens_q", cu_seqlens_q, self.q.size("s"))
            self.count = len(self._query_starts) - 2
        if self.is_packed and not self.has_cache:
            if cu_seqlens_k is None:
                raise ValueError("cu_seqlens_k is None, but cu_seqlens_q needs it")
            self._key_starts = boundaries("cu_seqlens_k", cu_seqlens_k, self.k.size("s"))

        self._set_band(causal, window)
        self.scale = 1 / math.sqrt(self.q.shape[-1]) if scale is None else float(scale)
        self.softcap = float(softcap or 0)
        self.dropout = Dropout(dropout, seed)
        self.bias_shape = None if bias is None else tuple(np.shape(bias))
        self.bias = None if bias is None else Tensor(bias, "").array[(None,) * (4 - np.ndim(bias))]
        slopes = float64(0 if alibi_slopes is None else alibi_slopes)
        self.slopes = np.broadcast_to(slopes, (self.count, self.heads))
        self.sinks = np.broadcast_to(float64(-np.inf if sinks is None else sinks), self.heads)
        factors = zip((1, 1, 1) if descale is None else descale, "qkv", strict=True)
        self._factors = {name: _factors_of_rows(f, getattr(self, name)) for f, name in factors}

    def _set_band(self, causal: bool | str, window: tuple[int, int] | None) -> None:
        if causal not in (False, True, "top_left", "bottom_right"):
            raise ValueError(f"causal is {causal!r}, but must be a bool, top_left or bottom_right")
        is_plain = not (self.is_packed or self.has_cache)
        if causal is True and is_plain and self.q.size("s") != self.k.size("s"):
            raise ValueError(
                "causal is True, but q and k differ in length: say 'top_left' or 'bottom_right'"
            )
        self.top_left = causal == "top_left"
        left, right = (math.inf if side == -1 else side for side in window or (-1, -1))
        self.left, self.right = left, 0 if causal else right

    def sequences(self) -> range:
        return range(self.count + self.is_packed)

    def queries(self, sequence: int) -> Places:
        if self.is_packed:
            return Places.within(0, *self._query_starts[sequence : sequence + 2])
        return Places.within(sequence, 0, self.q.size("s"))

    def keys(self, sequence: int) -> Places:
        if sequence == self.count:
            return Places.within(0, 0, 0)
        if self.is_packed:
            return Places.within(0, *self._key_starts[sequence : sequence + 2])
        return Places.within(sequence, 0, self.k.size("s"))

    def stored_q(self, sequence: int, head: int, positions: Integers) -> Floats:
        """As it is multiplied, before any descale."""
        return self.q.read(self.queries(sequence)[positions], head)

    def stored_kv(self, name: str, sequence: int, kv_head: int) -> Floats:
        return (self.k if name == "k" else self.v).read(self.keys(sequence), kv_head)

    def factors(self, name: str, places: Places, head: int) -> Floats:
        return self._factors[name].read(places, head)[:, None]

    def bias_of(self, sequence: int, head: int, queries: Integers, keys: Integers) -> Floats | None:
        """With -inf where a boolean one masks."""
        if self.bias is None or not (len(queries) and len(keys)):
            return None
        entry, head, queries, keys = broadcast_index(self.bias.shape, sequence, head, queries, keys)
        terms: NDArray[Any] = on_host(self.bias[entry, head][queries])[:, keys]
        return np.where(terms, 0, -np.inf) if terms.dtype == bool else float64(terms)

    def new_lse(self) -> Tensor:
        return Tensor(np.zeros([self.q.size(axis) for axis in self.lse_axes]), self.lse_axes)
