"""Each of CK's attention calls, as one of ours."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._attention_problem import BACKWARD, FORWARD, KVCACHE
from .._errors import UnsupportedError
from .._problems import whole_number
from ._execution import warn
from ._fmha_arrays import Array, Sequences, Tensor, ordered, orders, paged, table_rows
from ._fmha_config import FmhaProblem
from ._fmha_options import ForwardOptions, Options, rope_of, rotary_keywords
from ._storage import operand

API_FAMILIES = ("fwd", "splitkv", "pagedkv", "appendkv", "batch_prefill")
_OF_APPENDKV = ("k_cache", "v_cache", "cache_lengths", "rotary_cos", "rotary_sin")


@dataclass(frozen=True)
class Call:
    op: str
    operands: tuple[Any, ...]
    keywords: dict[str, Any]
    tensors: tuple[Tensor, ...]
    """Q, and for the backward pass K and V, whose forms the results take."""
    scores: int
    """Of one head, with no regard to masks, as CK counts."""
    caches: dict[str, Array] = field(default_factory=dict)


class _Batch:
    def __init__(
        self, Q: ArrayLike, K: ArrayLike, prob: FmhaProblem, dtype: str, options: Options
    ) -> None:
        for name in FmhaProblem.__dataclass_fields__:
            whole_number(name, getattr(prob, name), 0, 2**31 - 1)
        self.prob, self.dtype, self.options = prob, dtype, options
        self.queries = Sequences.of("seqlens_q", options.seqlens_q, prob.batch, prob.seqlen_q)
        self.keys = Sequences.of("seqlens_k", options.seqlens_k, prob.batch, prob.seqlen_k)
        self.order = "bhsd" if options.perm else "bshd"
        # For a Q with as many queries as heads, whose own shape fits both orders.
        if np.ndim(K) == 4 and (middle := np.shape(K)[1:3]).count(prob.nhead_k) == 1:
            self.order = "bhsd" if middle[0] == prob.nhead_k else "bshd"
        self.q = Tensor.read("Q", Q, dtype, prob.q_shape(), orders(self.order), self.queries)
        self.order = self.q.axes or self.order
        self.is_packed = bool(options.is_group_mode) or options.has_lengths or not self.q.axes

    @property
    def scores(self) -> int:
        return int(self.queries.lengths @ self.keys.lengths)

    def read_keys(self, K: ArrayLike, V: ArrayLike, keys: Sequences) -> tuple[Tensor, Tensor]:
        prob = replace(self.prob, seqlen_k=keys.room)
        of_v = orders(self.order, has_columns=not self.options.is_v_rowmajor)
        return (
            Tensor.read("K", K, self.dtype, prob.k_shape(), orders(self.order), keys),
            Tensor.read("V", V, self.dtype, prob.v_shape(), of_v, keys),
        )

    def packing(self, keys: Sequences | None) -> dict[str, Any]:
        if not self.is_packed:
            return {}
        return {"cu_seqlens_q": self.queries.boundaries, "cu_seqlens_k": keys and keys.boundaries}

    def cache(self, argument: str, array: Array, of_v: bool) -> Array:
        """A view of a script's own cache or pool of pages, whose length only it knows."""
        if array.ndim == 5:
            raise UnsupportedError(
                f"{argument} has 5 dimensions, but ck_tile_py has no kernels for the vectorized "
                "cache layout; give the linear one, of 4"
            )
        wanted = (self.prob.nhead_k, self.prob.hdim_v if of_v else self.prob.hdim_q)
        has_columns = not self.options.is_v_rowmajor if of_v else None
        for axes in orders(self.order, has_columns=has_columns) if array.ndim == 4 else ():
            if (view := ordered(array, axes)).shape[1::2] == wanted:
                return view
        raise ValueError(
            f"{argument} has shape {array.shape}, but must have 4 dimensions, "
            f"with {wanted[0]} heads of size {wanted[1]}"
        )


def forward_call(
    family: str,
    Q: ArrayLike,
    K: ArrayLike,
    V: ArrayLike,
    prob: FmhaProblem,
    dtype: str,
    options: ForwardOptions,
) -> Call:
    takers = {**dict.fromkeys(_OF_APPENDKV, API_FAMILIES[3:4]), "block_table": API_FAMILIES[1:]}
    for name, families in takers.items():
        if getattr(options, name) is not None and family not in families:
            raise ValueError(
                f"{name} is given, but api_family is {family!r}, not {' or '.join(families)}"
            )
    if family != "appendkv" and rope_of(options):
        warn(
            f"rope_type has no effect in api_family {family!r}: only appendkv rotates", UserWarning
        )
    batch = _Batch(Q, K, prob, dtype, options)
    batch.is_packed |= family == "batch_prefill"
    if family == "appendkv":
        return _append_call(batch, K, V, options)
    q = batch.q.form(batch.is_packed)
    if family == "fwd":
        tensors = batch.read_keys(K, V, batch.keys)
        k, v = (each.form(batch.is_packed) for each in tensors)
        keywords = batch.packing(batch.keys) | _descale(batch, options, tensors, batch.is_packed)
        return Call(FORWARD, (q, k, v), keywords, (batch.q,), batch.scores)

    if (table := options.block_table) is not None:
        k = batch.cache("K", operand("K", K, dtype), of_v=False)
        v = batch.cache("V", operand("V", V, dtype), of_v=True)
        table = table_rows(table, batch.keys.lengths, k.shape[2])
        keywords = _descale(batch, options)
    else:
        tensors, page_size = batch.read_keys(K, V, batch.keys), 0
        k, v = (each.form(packed=False) for each in tensors)
        if family != "splitkv" or options.paged_kv:
            page_size = whole_number("page_size", options.page_size, 1, 2**30)
            (k, table), (v, _) = paged(k, page_size), paged(v, page_size)
        keywords = _descale(batch, options, tensors, page_size=page_size)
    splits = options.num_splits if family == "splitkv" else None
    keywords |= {**batch.packing(None), "block_table": table, "num_splits": splits}
    return Call(KVCACHE, (q, k, v, batch.keys.lengths), keywords, (batch.q,), batch.scores)


def _descale(
    batch: _Batch,
    options: ForwardOptions,
    keys: tuple[Tensor, ...] = (),
    packed: bool = False,
    page_size: int = 0,
) -> dict[str, Any]:
    """Without `keys`, the factors of K and V are those of a cache, which is passed as it is."""
    if options.descale is None:
        return {}
    if np.isscalar(options.descale) or len(options.descale) != 3:
        raise ValueError("descale must have three factors: of Q, of K and of V")
    of_q, *others = options.descale
    for index, tensor in enumerate(keys):
        others[index] = tensor.factors(others[index], packed, page_size)
    return {"descale": [batch.q.factors(of_q, batch.is_packed), *others]}


def _append_call(batch: _Batch, K: ArrayLike, V: ArrayLike, options: ForwardOptions) -> Call:
    """K and V are the new keys. With no cache, they may also start with the keys of one."""
    prob, table = batch.prob, options.block_table
    room = prob.seqlen_k if options.seqlen_knew is None else options.seqlen_knew
    room = whole_number("seqlen_knew", room, 0, 2**30)
    if options.k_cache is not None or options.v_cache is not None:
        new = Sequences.of("seqlens_k", options.seqlens_k, prob.batch, room)
        k_new, v_new = batch.read_keys(K, V, new)
        caches = {name: _own_cache(name, batch, options) for name in ("k_cache", "v_cache")}
        k, v = (batch.cache(name, array, name == "v_cache") for name, array in caches.items())
        caches = {name: getattr(options, name) for name in caches}
        if options.cache_lengths is None:
            raise ValueError("cache_lengths is None, but a cache needs the count of its keys")
        held = np.broadcast_to(options.cache_lengths, (prob.batch,))
        if table is not None:
            table = table_rows(table, held + new.lengths, k.shape[2])
    elif table is not None or options.cache_lengths is not None:
        raise ValueError("block_table and cache_lengths describe a cache, but k_cache is None")
    else:
        k_new, v_new, k, v, held = _split(batch, K, V, room)
        if options.paged_kv:
            page_size = whole_number("page_size", options.page_size, 1, 2**30)
            (k, table), (v, _) = paged(k, page_size), paged(v, page_size)
        caches = {"k_cache": k, "v_cache": v, **({} if table is None else {"block_table": table})}

    total = held + k_new.sequences.lengths
    keywords = {
        **batch.packing(k_new.sequences),
        **_descale(batch, options),
        **rotary_keywords(options, int(total.max(initial=1)), prob.hdim_q),
        **{"k_new": k_new.form(batch.is_packed), "v_new": v_new.form(batch.is_packed)},
        "block_table": table,
    }
    operands = (batch.q.form(batch.is_packed), k, v, held)
    return Call(KVCACHE, operands, keywords, (batch.q,), int(batch.queries.lengths @ total), caches)


def _own_cache(name: str, batch: _Batch, options: ForwardOptions) -> Array:
    given = getattr(options, name)
    if not isinstance(given, np.ndarray):
        raise TypeError(f"{name} is a {type(given).__name__}, but must be a NumPy array")
    cache = operand(name, given, batch.dtype)
    if given.size and not np.may_share_memory(cache, given):
        raise TypeError(
            f"{name} has type {given.dtype}, but is written in place, so must be {batch.dtype}"
        )
    return cache


def _split(
    batch: _Batch, K: ArrayLike, V: ArrayLike, count: int
) -> tuple[Tensor, Tensor, Array, Array, Array]:
    """Each sequence's last `count` keys; caches that hold those before them; and how many those."""
    prob = batch.prob
    keys = batch.keys
    if np.size(K) == prob.batch * prob.nhead_k * count * prob.hdim_q and count != prob.seqlen_k:
        keys = Sequences.of("seqlens_k", batch.options.seqlens_k, prob.batch, count)
    elif count > prob.seqlen_k:
        raise ValueError(f"seqlen_knew is {count}, but K must then have as many keys")
    new = Sequences(np.minimum(keys.lengths, count), count)
    held = keys.lengths - new.lengths
    rows = np.minimum(held[:, None] + np.arange(count), keys.room - 1)[:, None, :, None]
    is_held = (np.arange(keys.room) < held[:, None])[:, None, :, None]
    wholes = [each.form(packed=False) for each in batch.read_keys(K, V, keys)]
    k_new, v_new = (Tensor(np.take_along_axis(each, rows, 2), "bhsd", new) for each in wholes)
    k, v = (np.ascontiguousarray(np.where(is_held, each, np.zeros_like(each))) for each in wholes)
    return k_new, v_new, k, v, held


def backward_call(
    Q: ArrayLike,
    K: ArrayLike,
    V: ArrayLike,
    out: ArrayLike,
    LSE: ArrayLike,
    dO: ArrayLike,
    prob: FmhaProblem,
    dtype: str,
    options: Options,
) -> Call:
    batch = _Batch(Q, K, prob, dtype, options)
    inputs = (batch.q, *batch.read_keys(K, V, batch.keys))
    result, dout = (
        Tensor.read(name, array, dtype, prob.o_shape(), orders(batch.order), batch.queries)
        for name, array in (("out", out), ("dO", dO))
    )
    operands = [each.form(batch.is_packed) for each in (dout, *inputs, result)]
    lse = batch.q.read_lse(LSE, batch.is_packed)
    return Call(BACKWARD, (*operands, lse), batch.packing(batch.keys), inputs, batch.scores)
