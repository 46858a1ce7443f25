"""Random arrays for an attention problem, on which kernels are checked and timed."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _attention
from .._attention_lengths import spread
from .._attention_problem import BACKWARD, KVCACHE, AttentionProblem, splits_of
from .arrays import DeviceArray
from .attention_validation import validate_attention
from .fills import Fill
from .validation import ArrayValidation, Validation
from .workload import Workload, downloaded, has_strays

# With more scores than this, only about so many rows of each result are compared with float64.
_MOST_SCORES_CHECKED_WHOLE = 1 << 20
_SAMPLED_ROWS = 64
# The tokens that share a factor.
_DESCALE_BLOCK = 128


@dataclass(frozen=True, kw_only=True)
class AttentionDetails:
    """What a problem leaves open. Each value counts only if the problem has its feature."""

    lengths: tuple[list[int], list[int]] | None = None
    """Of each sequence's queries and keys."""
    input_order: str | None = None
    """Of batch, heads, sequence and dim in memory, such as "bshd". Default: that of the shape."""
    v_order: str | None = None
    output_order: str | None = None
    fill: Fill | None = None
    scale: float | None = None
    softcap: float = 2.0  # Low enough to bend the usual scores.
    dropout: float = 0.1
    seed: Any = 1
    """Dropout's. An array goes to the device."""
    bias_batch: tuple[int, ...] = ()
    """The sizes of the bias before its last two."""
    band: tuple[float, float] | None = None
    """The least and the greatest of key - query that the bias leaves unmasked."""
    has_slopes_by_sequence: bool = False
    descale: str = "token"
    """What has a factor of its own: "tensor", "head", "page", "block" or "token"."""
    rotary_interleaved: bool = False
    shuffles_slots: bool = False
    """By `cache_batch_idx`."""
    lse: bool | None = None
    """Whether the forward calls return it. Default: only those that are checked."""
    dsinks: bool = False
    rows: int | None = None
    """The size of the sample that is checked, or 0 for all. Default: a large result is sampled."""


class AttentionWorkload(Workload):
    """Every array is on the host too, where NumPy checks the results."""

    problem: AttentionProblem

    def __init__(
        self,
        problem: AttentionProblem,
        device: Any = "cpu",
        *,
        seed: int = 0,
        details: AttentionDetails | None = None,
    ) -> None:
        super().__init__(device, seed)
        self.problem = p = problem
        self._details = d = details or AttentionDetails()
        self._queries, self._keys = d.lengths or p._lengths(p.batch)
        self._on_host: dict[str, Any] = {}
        self._on_device: dict[str, Any] = {"device": None if self.device.is_gpu else device}
        self._is_appended = not p.new_keys
        self._spares: list[DeviceArray] = []

        self._add(q=self._tensor(self._shape(p.heads, p.seq_q, p.head_dim), d.input_order))
        if p.packed:
            self._add(cu_seqlens_q=_boundaries(self._queries), max_seqlen_q=p.max_seqlen_q)
        if p.op == KVCACHE:
            self._add_cache()
        else:
            self._add_keys("k", "v", self._shape(p.heads_kv, p.seq_k))
            self._add(cu_seqlens_k=_boundaries(self._keys) if p.packed else None)
        self._add(max_seqlen_k=p.max_seqlen_k, causal=p.causal, window=p.window)
        self._add_terms()

        shape = self._shape(p.heads, p.seq_q, p.head_dim_v)
        if p.op == BACKWARD:
            self.bytes *= 2  # Each has a gradient.
            out, lse = _attention.attention(**self._on_device, return_lse=True)
            self._add(
                out=downloaded(out), lse=downloaded(lse), dout=self._tensor(shape, d.output_order)
            )
            self._add(deterministic=p.deterministic, return_dbias=p.dbias, return_dsinks=d.dsinks)
            for name in ("q", "k", "v", *["bias"] * p.dbias, *["sinks"] * d.dsinks):
                if isinstance(like := self._on_device[name], DeviceArray):
                    spare = DeviceArray.empty(self.device, like.shape, like.dtype_name)
                    self._spares.append(replace(spare, strides=like.strides))
        else:
            stored, back = _stored(shape, d.output_order)
            out = self._result(stored, p.dtype.replace("fp8", "bf16"))
            self.out = out.permute(back) if isinstance(out, DeviceArray) else out.transpose(back)
            self._on_device["out"] = self.out
            of_lse = shape[1::-1] if p.packed else shape[:-1]
            self.bytes += 4 * math.prod(of_lse) * bool(d.lse)
            if d.lse and isinstance(self._on_device["q"], DeviceArray):
                self._spares.append(DeviceArray.empty(self.device, of_lse, "fp32"))

    @property
    def flops(self) -> int:
        if (band := self._details.band) is None:
            return self.problem._flops_of(self.problem._scores(self._queries, self._keys))
        lengths = zip(self._queries, self._keys, strict=True)
        return self.problem._flops_of(sum(int(_within(band, *each).sum()) for each in lengths))

    def run(self, kernel: Any = None, schedule: Any = None, **options: Any) -> Any:
        """One call. `schedule` defaults to the problem's."""
        p = self.problem
        if splits := splits_of(schedule or p.schedule, p.op):
            options["num_splits"] = splits
        if self._details.lse:
            options["return_lse"] = True
        if self._spares:
            first = "dout" if p.op == BACKWARD else "q"
            options[first] = replace(self._on_device[first], spares=[*self._spares])
        return getattr(_attention, p.op)(**{**self._on_device, **options}, kernel=kernel)

    def check(self, kernel: Any = None, schedule: Any = None) -> Validation:
        """Some rows, or all, against float64; and that every element is finite."""
        p, arrays = self.problem, self._on_host
        # The call allocates results of its own, perhaps where the last one left right values.
        changed = "dout" if p.op == BACKWARD else "q"
        arrays[changed][...] = np.roll(arrays[changed], 1)
        self._on_device[changed] = self._resident(arrays[changed])
        if p.op == BACKWARD:
            names: tuple[str, ...] = ("dq", "dk", "dv", *["dbias"] * p.dbias, "dsinks")
        else:
            names = ("out", "lse")
            self._poison(self.out)
        for spare in self._spares:
            self._poison(spare)
        returned = self.run(kernel, schedule, return_lse=self._details.lse is not False)
        results = tuple(map(downloaded, returned if isinstance(returned, Sequence) else [returned]))
        if not self._is_appended:
            arrays |= {name: downloaded(self._on_device[name]) for name in ("k_cache", "v_cache")}
            self._is_appended = True

        for name, result in zip(names, results, strict=False):
            if name != "lse" and has_strays(result):
                return ArrayValidation(error=math.inf, array=name, has_strays=True)
        scores = p.heads * sum(q * k for q, k in zip(self._queries, self._keys, strict=True))
        tokens = p.heads * (sum(self._queries) + sum(self._keys))
        is_large = scores + tokens * p.head_dim > _MOST_SCORES_CHECKED_WHOLE
        rows = _SAMPLED_ROWS * is_large if self._details.rows is None else self._details.rows
        checked = results if results[1:] else results[0]
        return validate_attention(p.op, checked, (), None, {**arrays, "rows": rows or None})

    def _add(self, **arguments: Any) -> None:
        for name, value in arguments.items():
            if value is not None:
                is_array = isinstance(value, np.ndarray)
                self._on_host[name] = value
                self._on_device[name] = self._placed(value) if is_array else value

    def _shape(self, heads: int, rows: int, *columns: int) -> tuple[int, ...]:
        p = self.problem
        return (rows, heads, *columns) if p.packed else (p.batch, heads, rows, *columns)

    def _add_keys(self, k: str, v: str, shape: tuple[int, ...]) -> None:
        p, d = self.problem, self._details
        self._add(**{k: self._tensor((*shape, p.head_dim), d.input_order)})
        self._add(**{v: self._tensor((*shape, p.head_dim_v), d.v_order or d.input_order)})

    def _tensor(self, shape: tuple[int, ...], order: str | None) -> NDArray[Any]:
        stored, back = _stored(shape, order)
        return self._drawn(stored, self.problem.dtype, fill=self._details.fill).transpose(back)

    def _add_cache(self) -> None:
        """Its pages are scattered."""
        p, d = self.problem, self._details
        size = p.page_size or p.seq_k
        pages = -(-p.seq_k // size) if p.page_size else 1
        before = self.bytes
        self._add_keys("k_cache", "v_cache", (p.batch * pages, p.heads_kv, size))
        self.bytes = before + (self.bytes - before) * sum(self._keys) // max(p.batch * p.seq_k, 1)
        if p.page_size:
            table = self._rng.permutation(p.batch * pages).astype(np.int32)
            self._add(block_table=table.reshape(p.batch, pages))
        if d.shuffles_slots:
            self._add(cache_batch_idx=np.arange(p.batch, dtype=np.int32)[::-1].copy())

        added = [p.new_keys] * p.batch
        if p.packed:
            is_like_q = p.new_keys == p.seq_q and not d.lengths
            added = self._queries if is_like_q else spread(p.new_keys, p.batch, None)
            added = list(map(min, added, self._keys))
        if p.new_keys:
            self._add_keys("k_new", "v_new", self._shape(p.heads_kv, p.new_keys))
            self._add(cu_seqlens_k=_boundaries(added) if p.packed else None)
        lengths = [max(length - new, 0) for length, new in zip(self._keys, added, strict=True)]
        self._add(cache_lengths=np.array(lengths, np.int32))
        if p.rotary_dim:
            angles = self._rng.uniform(0, 2 * math.pi, (max(p.seq_k, 1), p.rotary_dim // 2))
            angles = angles.astype(np.float32)
            self._add(rotary_cos=np.cos(angles), rotary_sin=np.sin(angles))
            self._add(rotary_interleaved=d.rotary_interleaved)

    def _add_terms(self) -> None:
        p, d = self.problem, self._details
        if p.bias:
            shape = (max(self._queries, default=1), max(self._keys, default=1))
            if p.bias == "bool":
                bias = _within(d.band, *shape) if d.band else self._drawn(shape, "fp16") > -1
            else:
                bias = self._drawn((*d.bias_batch, *shape), p.bias, fill=d.fill)
                if d.band:
                    bias[..., ~_within(d.band, *shape)] = -np.inf
            self._add(bias=bias)
        if p.alibi:
            slopes = 2.0 ** (-8 * np.arange(1, p.heads + 1) / max(p.heads, 1))
            if d.has_slopes_by_sequence:
                slopes = slopes * self._rng.uniform(0.5, 1.5, (p.batch, 1))
            self._add(alibi_slopes=slopes.astype(np.float32))
        if p.sinks:
            # As heavy as all keys together, or a check could not tell that they were left out.
            weight = np.log(max([1, *self._keys]), dtype=np.float32)
            self._add(sinks=self._drawn((p.heads,), "fp32") + weight)
        if p.softcap:
            self._add(softcap=d.softcap)
        if p.dropout:
            self._add(dropout=d.dropout, seed=d.seed)
        usual = -(p.head_dim**-0.5) if p.negative_scale else None
        self._add(scale=usual if d.scale is None else d.scale)
        # A problem does not keep factors of whole tensors, which cost nothing.
        if p.descale or d.descale == "tensor":
            names = ("q", "k_cache", "v_cache") if p.op == KVCACHE else ("q", "k", "v")
            shapes = map(self._descale_shape, names)
            factors = [self._rng.uniform(0.5, 1.5, shape).astype(np.float32) for shape in shapes]
            self._on_host["descale"] = factors
            self._on_device["descale"] = list(map(self._placed, factors))

    def _descale_shape(self, name: str) -> tuple[int, ...]:
        kind, sizes = self._details.descale, self._on_host[name].shape[:-1]
        if kind == "tensor" or (kind, name) == ("page", "q"):
            return ()
        if kind == "page":
            return (sizes[0], 1, 1)
        axis = 0 if len(sizes) == 2 else 2
        rows = {"head": 1, "block": -(-sizes[axis] // _DESCALE_BLOCK), "token": sizes[axis]}
        return (*sizes[:axis], rows[kind], *sizes[axis + 1 :])


def _stored(shape: tuple[int, ...], order: str | None) -> tuple[tuple[int, ...], list[int]]:
    """A tensor's shape in memory, and the permutation that makes `shape` of that."""
    axes = "bhsd" if len(shape) == 4 else "shd"
    kept = [axis for axis in order or axes if axis in axes]
    return tuple(shape[axes.index(axis)] for axis in kept), list(map(kept.index, axes))


def _within(band: tuple[float, float], queries: int, keys: int) -> NDArray[np.bool_]:
    query, key = np.arange(queries)[:, None], np.arange(keys)
    return np.asarray((query + band[0] <= key) & (key <= query + band[1]))


def _boundaries(lengths: list[int]) -> NDArray[np.int32]:
    return np.array([0, *itertools.accumulate(lengths)], np.int32)
