"""Builds the arguments of attention calls. Whatever must not be read holds NaN."""

import numpy as np
from support import draw, nans, placed

from ck_tile_py._interop import numpy_dtype


def _is_list(lengths):
    return isinstance(lengths, list | tuple)


def _starts(lengths, index_dtype):
    return np.cumsum([0, *lengths]).astype(index_dtype)


def _shape(layout, entries, heads, rows, columns):
    return (entries, heads, rows, columns) if layout == "bhsd" else (entries, rows, heads, columns)


def put(values, place=None):
    """`placed`, where `columns=True` makes the rows adjacent, as in a column-major V."""
    place = dict(place or {})
    if steps := place.get("steps"):
        place["steps"] = tuple(steps[-values.ndim :])
    if place.pop("columns", False):
        return placed(values.swapaxes(-1, -2), **place).swapaxes(-1, -2)
    return placed(values, **place)


class _Builder:
    def __init__(self, dtype, layout, padding, place, data_seed):
        self.dtype, self.layout, self.padding = dtype, layout, padding
        self._place, self._seed = place or {}, 100 * data_seed

    def draw(self, shape, dtype="fp32"):
        self._seed += 1
        return draw(tuple(shape), dtype, self._seed)

    def put(self, name, values):
        return put(values, self._place.get(name))

    def tensor(self, name, batch, heads, lengths, columns):
        if not _is_list(lengths):
            shape = _shape(self.layout, batch, heads, lengths, columns)
            return self.put(name, self.draw(shape, self.dtype))
        values = self.draw((sum(lengths) + self.padding, heads, columns), self.dtype)
        values[sum(lengths) :] = np.nan
        return self.put(name, values)

    def _factors(self, kind, tensor, is_packed):
        if not isinstance(kind, str):
            return kind
        shape, rows = list(tensor.shape[:-1]), 0 if is_packed else self.layout.index("s")
        shape[rows] = {"row": shape[rows], "block": -(-shape[rows] // 128)}.get(kind, 1)
        values = np.asarray(0.25 + np.abs(self.draw(() if kind == "tensor" else shape)) / 2)
        return 0.75 if kind == "number" else values.astype(np.float32)

    def terms(self, options, tensors, scores_shape, bias_dtype):
        """The options, with their shorthands made arrays."""
        options, (batch, heads, *_) = dict(options), scores_shape
        if isinstance(bias := options.get("bias"), str):
            shape = [
                1 if axis == "1" else size
                for axis, size in zip(bias, scores_shape[4 - len(bias) :], strict=True)
            ]
            values = self.draw(shape) > -0.5 if bias_dtype == "bool" else None
            values = self.draw(shape, bias_dtype) if values is None else values
            options["bias"] = self.put("bias", values)
        if isinstance(slopes := options.get("alibi_slopes"), str):
            shape = (batch, heads)[2 - len(slopes) :]
            options["alibi_slopes"] = self.put("alibi_slopes", np.abs(self.draw(shape)) / 16)
        if options.get("sinks") is True:
            options["sinks"] = self.put("sinks", self.draw((heads,)) + 2)
        if options.get("dropout"):
            options.setdefault("seed", 2024)
        if (kinds := options.get("descale")) is not None:
            kinds = (kinds,) * 3 if isinstance(kinds, str) else kinds
            pairs = zip(kinds, tensors, strict=True)
            options["descale"] = tuple(self._factors(kind, x, x.ndim == 3) for kind, x in pairs)
        return options


def forward_case(
    *,
    dtype="fp16",
    batch=1,
    heads=2,
    kv_heads=None,
    seq_q=70,
    seq_k=None,
    dim=64,
    dim_v=None,
    layout="bhsd",
    padding=0,
    bias_dtype="fp32",
    index_dtype="int32",
    place=None,
    data_seed=0,
    **options,
):
    """The arguments of `ck.attention`, by name.

    Lists for `seq_q` and `seq_k` make the tensors packed, with `padding` more rows of NaN. `place`
    has `put`'s keywords by the array's name. The other options are the function's own, or stand for
    random arrays:

    bias          Its axes, with 1 where it is broadcast: "bhqk", "b11k", "qk". `bias_dtype` may be
                  "bool".
    alibi_slopes  "h" or "bh".
    sinks         True.
    descale       "number", "tensor", "head", "row" or "block", or three of these.
    """
    seq_k, kv_heads = seq_q if seq_k is None else seq_k, kv_heads or heads
    build = _Builder(dtype, layout, padding, place, data_seed)
    arguments = {
        "q": build.tensor("q", batch, heads, seq_q, dim),
        "k": build.tensor("k", batch, kv_heads, seq_k, dim),
        "v": build.tensor("v", batch, kv_heads, seq_k, dim_v or dim),
    }
    if _is_list(seq_q):
        options["cu_seqlens_q"] = build.put("cu_seqlens_q", _starts(seq_q, index_dtype))
        options["cu_seqlens_k"] = build.put("cu_seqlens_k", _starts(seq_k, index_dtype))
        batch, seq_q, seq_k = len(seq_q), max(seq_q, default=1), max(seq_k, default=1)
    options = build.terms(options, arguments.values(), (batch, heads, seq_q, seq_k), bias_dtype)
    return {**arguments, "layout": layout, **options}


def cache_case(
    *,
    dtype="fp16",
    cached=(70, 13),
    heads=4,
    kv_heads=None,
    seq_q=1,
    new=0,
    dim=64,
    dim_v=None,
    layout="bhsd",
    page_size=None,
    room=5,
    slots=False,
    rotary_pairs=0,
    rotary_dtype="fp32",
    padding=0,
    bias_dtype="fp32",
    index_dtype="int32",
    place=None,
    data_seed=0,
    **options,
):
    """The arguments of `ck.attention_kvcache`, by name. The rest is as for `forward_case`.

    `cached` has each sequence's length before the call. A list for `seq_q` packs q, and `new`, the
    keys to append, is then 0 or a list too. The longest sequence has `room` for so many more keys.
    With `page_size` the cache is paged, in a random order. `slots` adds a `cache_batch_idx`.
    """
    batch, kv_heads, dims = len(cached), kv_heads or heads, (dim, dim_v or dim)
    build = _Builder(dtype, layout, padding, place, data_seed)
    rng = np.random.default_rng(data_seed)
    longest = int(np.max(np.add(cached, new), initial=0))
    size = page_size or longest + room
    slot_count, pages_each = batch + 2 * slots, -(-(longest + room) // size) if page_size else 1
    slot_of = rng.permutation(slot_count)[:batch] if slots else np.arange(batch)
    entries = slot_count * pages_each + 2 * bool(page_size)
    table = rng.permutation(entries) if page_size else np.arange(entries)
    table = table[: slot_count * pages_each].reshape(slot_count, pages_each)

    arguments = {"q": build.tensor("q", batch, heads, seq_q, dim)}
    for name, columns in zip(("k_cache", "v_cache"), dims, strict=True):
        cache = nans((entries, size, kv_heads, columns), numpy_dtype(dtype))
        for slot, length in zip(slot_of, cached, strict=True):
            pages, rows = np.divmod(np.arange(length), max(size, 1))
            cache[table[slot, pages], rows] = build.draw((length, kv_heads, columns), dtype)
        arguments[name] = build.put(name, cache.swapaxes(1, 2) if layout == "bhsd" else cache)
    tensors = list(arguments.values())

    indices = {"cache_lengths": cached}
    if page_size:
        indices["block_table"] = table
    if slots:
        indices["cache_batch_idx"] = slot_of
    if _is_list(seq_q):
        indices["cu_seqlens_q"] = _starts(seq_q, index_dtype)
    if _is_list(new) and new != seq_q:
        indices["cu_seqlens_k"] = _starts(new, index_dtype)
    arguments |= {name: build.put(name, np.array(x, index_dtype)) for name, x in indices.items()}
    if new:
        for name, columns in zip(("k_new", "v_new"), dims, strict=True):
            arguments[name] = build.tensor(name, batch, kv_heads, new, columns)
    if rotary_pairs:
        angles = 3 * build.draw((max(size * pages_each, 1), rotary_pairs))
        for name, function in (("rotary_cos", np.cos), ("rotary_sin", np.sin)):
            arguments[name] = build.put(name, function(angles).astype(numpy_dtype(rotary_dtype)))
    scores_shape = (batch, heads, int(np.max(seq_q)), size * pages_each)
    return {
        **arguments,
        "layout": layout,
        **build.terms(options, tensors, scores_shape, bias_dtype),
    }


def appended(arguments):
    """True for the rows of a cache that a call with these arguments appends."""
    cache, layout = arguments["k_cache"], arguments.get("layout", "bhsd")
    mask = np.zeros(cache.shape[:-1], bool)
    if (new := arguments.get("k_new")) is None:
        return mask
    by_row = mask.swapaxes(1, 2) if layout == "bhsd" else mask
    starts = arguments.get("cu_seqlens_k", arguments.get("cu_seqlens_q"))
    counts = [new.shape[layout.index("s")]] * len(new) if starts is None else np.diff(starts)
    lengths = np.broadcast_to(arguments["cache_lengths"], len(counts))
    slots = arguments.get("cache_batch_idx", range(len(counts)))
    table = arguments.get("block_table", np.arange(len(cache))[:, None])
    for slot, length, count in zip(slots, lengths, counts, strict=True):
        pages, rows = np.divmod(length + np.arange(count), max(by_row.shape[1], 1))
        by_row[table[slot, pages], rows] = True
    return mask
