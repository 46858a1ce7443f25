"""An attention call against a cache: slots, pages, new keys and rotary embedding."""

from typing import Any

import numpy as np

from .arrays import Floats, Integers, Places, Tensor, float64, integers
from .calls import Call, boundaries


class Rotary:
    def __init__(self, cos: Any, sin: Any, interleaved: bool) -> None:
        self._cos, self._sin = Tensor(cos, "s").array, Tensor(sin, "s").array
        pairs = np.arange(self._cos.shape[1])
        self._columns = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))

    def terms(self, rows: Floats, positions: Integers) -> tuple[Floats, Floats]:
        """Two arrays whose sum is the turned rows."""
        positions = np.clip(positions, 0, self._cos.shape[0] - 1)
        cos, sin = float64(self._cos[positions]), float64(self._sin[positions])
        (x, y), along, across = self._columns, rows.copy(), np.zeros_like(rows)
        along[:, x], along[:, y] = rows[:, x] * cos, rows[:, y] * cos
        across[:, x], across[:, y] = -rows[:, y] * sin, rows[:, x] * sin
        return along, across


class CacheCall(Call):
    """It reads the new keys from `k_new` and `v_new`, so they need not be in the cache yet."""

    has_cache = True

    def __init__(
        self,
        q: Any,
        k_cache: Any,
        v_cache: Any,
        cache_lengths: Any,
        *,
        k_new: Any = None,
        v_new: Any = None,
        block_table: Any = None,
        rotary_cos: Any = None,
        rotary_sin: Any = None,
        rotary_interleaved: bool = False,
        cache_batch_idx: Any = None,
        cu_seqlens_k: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(q, k_cache, v_cache, **options)
        self._lengths = np.broadcast_to(integers(cache_lengths), self.count)
        self._slots = range(self.count) if cache_batch_idx is None else integers(cache_batch_idx)
        self._table: Any = None
        if isinstance(block_table, list | tuple):
            self._table = [integers(row) for row in block_table]  # They may differ in length.
        elif block_table is not None:
            self._table = integers(block_table)
        self.rotary = None
        if rotary_cos is not None:
            self.rotary = Rotary(rotary_cos, rotary_sin, rotary_interleaved)
        self.new = {}
        if k_new is not None:
            self.new = {"k": Tensor(k_new, self.q.axes), "v": Tensor(v_new, self.q.axes)}
        if self.new and self.is_packed:
            starts = options["cu_seqlens_q"] if cu_seqlens_k is None else cu_seqlens_k
            self._key_starts = boundaries("cu_seqlens_k", starts, self.new["k"].size("s"))

    def _new_rows(self, sequence: int) -> Places:
        if not self.new or sequence == self.count:
            return Places.within(0, 0, 0)
        if self.is_packed:
            return Places.within(0, *self._key_starts[sequence : sequence + 2])
        return Places.within(sequence, 0, self.new["k"].size("s"))

    def cached_length(self, sequence: int) -> int:
        return 0 if sequence == self.count else int(self._lengths[sequence])

    def keys(self, sequence: int) -> Places:
        if sequence == self.count:
            return Places.within(0, 0, 0)
        cached, slot, size = self.cached_length(sequence), self._slots[sequence], self.k.size("s")
        length = cached + len(self._new_rows(sequence))
        pages = np.array([slot]) if self._table is None else self._table[slot]
        if not 0 <= cached <= length <= len(pages) * size:
            raise ValueError(
                f"cache_lengths[{sequence}] is {cached} and {length - cached} keys are new, "
                f"but there is room for {len(pages) * size}"
            )
        page, rows = np.divmod(np.arange(length), max(size, 1))
        if slot < 0 or not ((pages[page] >= 0) & (pages[page] < self.k.size("b"))).all():
            raise ValueError(f"sequence {sequence} has a slot or a page that the cache lacks")
        return Places(pages[page], rows)

    def _turned(self, rows: Floats, positions: Integers) -> tuple[Floats, Floats]:
        return self.rotary.terms(rows, positions) if self.rotary else (rows, np.zeros_like(rows))

    def q_terms(self, sequence: int, head: int, positions: Integers) -> tuple[Floats, Floats]:
        diagonal = len(self.keys(sequence)) - len(self.queries(sequence))
        return self._turned(super().stored_q(sequence, head, positions), positions + diagonal)

    def new_terms(self, name: str, sequence: int, kv_head: int) -> tuple[Floats, Floats]:
        """Two arrays whose sum is appended."""
        rows = self.new[name].read(self._new_rows(sequence), kv_head)
        if name == "v":
            return rows, np.zeros_like(rows)
        return self._turned(rows, self.cached_length(sequence) + np.arange(len(rows)))

    def stored_q(self, sequence: int, head: int, positions: Integers) -> Floats:
        return np.asarray(np.add(*self.q_terms(sequence, head, positions)))

    def stored_kv(self, name: str, sequence: int, kv_head: int) -> Floats:
        rows = super().stored_kv(name, sequence, kv_head)
        if self.new:
            rows[self.cached_length(sequence) :] = np.add(*self.new_terms(name, sequence, kv_head))
        return rows
