"""Attention's arithmetic, on some queries of one head at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Integers, integers
from .calls import Call, broadcast_index

# Memory stays bounded, whatever the lengths.
_MOST_SCORES = 1 << 18
_FEWEST_QUERIES = 32


class Keys:
    """Of one sequence and kv head, with their values: all of them, or those at `positions`."""

    def __init__(
        self, call: Call, sequence: int, head: int, positions: Integers | None = None
    ) -> None:
        places = call.keys(sequence)
        self.sequence, self.head, self.length = sequence, head, len(places)
        self.positions = np.arange(self.length) if positions is None else positions
        self.places = places[self.positions]
        self.k, self.v = (
            call.stored_kv(name, sequence, head)[self.positions]
            * call.factors(name, self.places, head)
            for name in "kv"
        )


class Block:
    """Scores and probabilities are by (query, key), and what belongs to a row is a column."""

    def __init__(self, call: Call, keys: Keys, head: int, positions: Integers) -> None:
        sequence = keys.sequence
        self.call, self.keys, self.head, self.positions = call, keys, head, positions
        self.is_padding = sequence == call.count
        places = call.queries(sequence)
        self.places = places[positions]
        self.q = call.stored_q(sequence, head, positions) * call.factors("q", self.places, head)

        self.capped = call.scale * (self.q @ keys.k.T)
        if call.softcap:
            self.capped = call.softcap * np.tanh(self.capped / call.softcap)
        diagonal = 0 if call.top_left else keys.length - len(places)
        ahead = keys.positions - positions[:, None] - diagonal
        self.visible = (ahead >= -call.left) & (ahead <= call.right)
        self.bias = call.bias_of(sequence, head, positions, keys.positions)
        slope = 0 if self.is_padding else call.slopes[sequence, head]
        self.alibi = -slope * np.abs(ahead) if slope else 0.0
        scores = self.capped
        if self.bias is not None:
            self.visible &= self.bias != -np.inf
            scores = scores + self.bias
        self.scores = np.where(self.visible, scores + self.alibi, -np.inf)

        self.dropout_factors: Any = 1.0
        if call.dropout.rate:
            keeps = call.dropout.keeps(sequence, head, positions, keys.positions)
            self.dropout_factors = keeps * call.dropout.kept_scale

        # Not through the lse, in which a huge bias would swallow the logarithm of the sum.
        self.sink = call.sinks[head]
        greatest = self.scores.max(-1, keepdims=True, initial=self.sink)
        self.base = np.where(greatest == -np.inf, 0, greatest)
        weights, sink_weight = np.exp(self.scores - self.base), np.exp(self.sink - self.base)
        total = weights.sum(-1, keepdims=True) + sink_weight
        self.lse = self.base + np.log(total)
        self.total = np.where(total == 0, 1, total)
        self.p, self.sink_p = weights / self.total, sink_weight / self.total
        self.out = (self.p * self.dropout_factors) @ keys.v

    def adopt(self, out: Floats, lse: Floats) -> None:
        """Takes the rows' results as given, for a block that has only some of their keys."""
        self.out, self.lse, self.base = out, lse, np.where(lse == -np.inf, 0, lse)
        self.total = np.ones_like(lse)
        self.p, self.sink_p = np.exp(self.scores - self.base), np.exp(self.sink - self.base)


def blocks_of(call: Call, keys: Keys, head: int, positions: Integers | None) -> Iterator[Block]:
    if positions is None:
        positions = np.arange(len(call.queries(keys.sequence)))
    step = max(_MOST_SCORES // max(len(keys.positions), 1), _FEWEST_QUERIES)
    for start in range(0, len(positions), step):
        yield Block(call, keys, head, positions[start : start + step])


def by_head(rows: Any) -> Iterator[tuple[int, int, Integers]]:
    """(sequence, head, position) triples, gathered by their first two."""
    triples = integers(rows).reshape(-1, 3)
    for sequence, head in np.unique(triples[:, :2], axis=0).tolist():
        yield sequence, head, triples[(triples[:, :2] == (sequence, head)).all(-1), 2]


def blocks(call: Call, rows: Any = None) -> Iterator[Block]:
    """Of every query, or of these (sequence, head, query) triples."""
    if rows is not None:
        for sequence, head, positions in by_head(rows):
            yield from blocks_of(call, Keys(call, sequence, head // call.group), head, positions)
        return
    for sequence in call.sequences():
        for kv_head in range(call.kv_heads):
            keys = Keys(call, sequence, kv_head)
            for head in range(kv_head * call.group, (kv_head + 1) * call.group):
                yield from blocks_of(call, keys, head, None)


@dataclass(frozen=True)
class Shares:
    """What a block adds to each gradient, or to the bound on its error."""

    dq: Floats
    dk: Floats
    dv: Floats
    dscores: Floats
    dsink: float


class Backward:
    def __init__(self, block: Block, dout: Floats) -> None:
        call, keys = block.call, block.keys
        self.block, self.dout = block, dout
        self.dp = (dout @ keys.v.T) * block.dropout_factors
        self.delta = (dout * block.out).sum(-1, keepdims=True)
        dscores = np.where(block.visible, block.p * (self.dp - self.delta), 0)
        self.cap_slope = 1 - (block.capped / call.softcap) ** 2 if call.softcap else 1.0
        self.dproducts = np.where(block.visible, call.scale * self.cap_slope * dscores, 0)
        self.shares = Shares(
            dq=self.dproducts @ keys.k,
            dk=self.dproducts.T @ block.q,
            dv=(block.p * block.dropout_factors).T @ dout,
            dscores=dscores,
            dsink=-(block.sink_p * self.delta).sum(),
        )


class Gradients:
    """The sums of blocks' shares, in the arrays' own shapes."""

    def __init__(self, call: Call, with_dbias: bool) -> None:
        if with_dbias and call.bias is None:
            raise ValueError("return_dbias is True, but there is no bias")
        self._bias_shape = call.bias_shape
        self._dq, self._dk, self._dv = call.q.zeros(), call.k.zeros(), call.v.zeros()
        self._dbias = np.zeros(call.bias.shape) if with_dbias and call.bias is not None else None
        self._dsinks = np.zeros(call.heads)

    def add(self, block: Block, shares: Shares) -> None:
        if block.is_padding:
            return
        keys = block.keys
        self._dq.array[self._dq.index(block.places, block.head)] = shares.dq
        self._dk.array[self._dk.index(keys.places, keys.head)] += shares.dk
        self._dv.array[self._dv.index(keys.places, keys.head)] += shares.dv
        self._dsinks[block.head] += shares.dsink
        if self._dbias is not None:
            place = (keys.sequence, block.head, block.positions[:, None], keys.positions)
            np.add.at(self._dbias, broadcast_index(self._dbias.shape, *place), shares.dscores)

    def by_name(self, with_dsinks: bool) -> dict[str, Floats]:
        arrays = {"dq": self._dq.array, "dk": self._dk.array, "dv": self._dv.array}
        if self._dbias is not None:
            arrays["dbias"] = self._dbias.reshape(self._bias_shape or ())
        return {**arrays, "dsinks": self._dsinks} if with_dsinks else arrays
