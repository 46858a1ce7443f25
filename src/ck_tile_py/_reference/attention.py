"""The three attention functions."""

from typing import Any

import numpy as np

from .arrays import Floats, Tensor, integers
from .blocks import Backward, Gradients, blocks
from .cache import CacheCall
from .calls import Call


def _whole(call: Call) -> tuple[Floats, Floats]:
    out, lse = call.q.zeros(call.v.shape[-1]), call.new_lse()
    for block in blocks(call):
        out.array[out.index(block.places, block.head)] = block.out
        lse.array[lse.index(block.places, block.head)] = block.lse[:, 0]
    return out.array, lse.array


def _chosen(call: Call, rows: Any) -> tuple[Floats, Floats]:
    found = {
        (block.keys.sequence, block.head, position): [*out, *lse]
        for block in blocks(call, rows)
        for position, out, lse in zip(block.positions, block.out, block.lse, strict=True)
    }
    results = [found[tuple(row)] for row in integers(rows).reshape(-1, 3)]
    table = np.reshape(results, (-1, call.v.shape[-1] + 1))
    return table[:, :-1], table[:, -1]


def _forward(call: Call, return_lse: bool, rows: Any) -> Any:
    with np.errstate(all="ignore"):
        out, lse = _whole(call) if rows is None else _chosen(call, rows)
    return (out, lse) if return_lse else out


def attention(
    q: Any, k: Any, v: Any, *, return_lse: bool = False, rows: Any = None, **options: Any
) -> Any:
    """What `ck.attention` computes, before any rounding. The options are its own.

    With `rows`, n triples of (sequence, head, query), only those are computed, and only their heads
    are read: `out` is then (n, V's head size) and `lse` is (n,).
    """
    return _forward(Call(q, k, v, **options), return_lse, rows)


def attention_kvcache(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    cache_lengths: Any,
    *,
    return_lse: bool = False,
    rows: Any = None,
    **options: Any,
) -> Any:
    """What `ck.attention_kvcache` returns, before any rounding. `rows` is as for `attention`.

    The caches are left as they are, and may hold `k_new` and `v_new` already or not.
    """
    return _forward(CacheCall(q, k_cache, v_cache, cache_lengths, **options), return_lse, rows)


def attention_backward(
    dout: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any = None,
    lse: Any = None,
    *,
    return_dbias: bool = False,
    return_dsinks: bool = False,
    **options: Any,
) -> tuple[Floats, ...]:
    """What `ck.attention_backward` computes, before any rounding.

    `out` and `lse` have been rounded, so they are not read, but computed anew.
    """
    call = Call(q, k, v, **options)
    gradients, upstream = Gradients(call, return_dbias), Tensor(dout, call.q.axes)
    with np.errstate(all="ignore"):
        for block in blocks(call):
            gradients.add(block, Backward(block, upstream.read(block.places, block.head)).shares)
    return tuple(gradients.by_name(return_dsinks).values())
