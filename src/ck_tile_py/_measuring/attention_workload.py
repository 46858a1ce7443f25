"""Random arrays for an attention problem, on which kernels are checked and timed."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _attention
from .._attention_lengths import spread
from .._attention_problem import BACKWARD, KVCACHE, AttentionProblem, splits_of
from .arrays import DeviceArray
from .attention_validation import validate_attention
from .validation import ArrayValidation, Validation
from .workload import Workload, downloaded, is_finite

# With more scores than this, only about so many rows of each result are compared with float64.
_MOST_SCORES_CHECKED_WHOLE = 1 << 20
_SAMPLED_ROWS = 64


class AttentionWorkload(Workload):
    """Every array is on the host too, where NumPy checks the results."""

    problem: AttentionProblem

    def __init__(self, problem: AttentionProblem, device: Any = "cpu", *, seed: int = 0) -> None:
        super().__init__(device, seed)
        self.problem = p = problem
        self._queries, self._keys = p._lengths(p.batch)
        self._on_host: dict[str, Any] = {}
        self._on_device: dict[str, Any] = {"device": None if self.device.is_gpu else device}
        self._is_appended = not p.new_keys
        self._gradients: list[DeviceArray] = []

        self._add(q=self._drawn(self._shape(p.heads, p.seq_q, p.head_dim), p.dtype))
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
            self._add(out=downloaded(out), lse=downloaded(lse), dout=self._drawn(shape, p.dtype))
            self._add(deterministic=p.deterministic, return_dbias=p.dbias)
            for name in ("q", "k", "v", *["bias"] * p.dbias):
                if isinstance(like := self._on_device[name], DeviceArray):
                    self._gradients.append(
                        DeviceArray.empty(self.device, like.shape, like.dtype_name)
                    )
        else:
            self.out = self._on_device["out"] = self._result(shape, p.dtype.replace("fp8", "bf16"))

    def run(self, kernel: Any = None, schedule: Any = None, **options: Any) -> Any:
        """One call. `schedule` defaults to the problem's."""
        p = self.problem
        if splits := splits_of(schedule or p.schedule, p.op):
            options["num_splits"] = splits
        if self._gradients:
            options["dout"] = replace(self._on_device["dout"], spares=[*self._gradients])
        return getattr(_attention, p.op)(**{**self._on_device, **options}, kernel=kernel)

    def check(self, kernel: Any = None, schedule: Any = None) -> Validation:
        """Some rows, or all, against float64; and that every element is finite."""
        p, arrays = self.problem, self._on_host
        # The call allocates results of its own, perhaps where the last one left right values.
        changed = "dout" if p.op == BACKWARD else "q"
        arrays[changed] = np.roll(arrays[changed], 1)
        self._on_device[changed] = self._resident(arrays[changed])
        if p.op == BACKWARD:
            names: tuple[str, ...] = ("dq", "dk", "dv", "dbias")
            for gradient in self._gradients:
                self._poison(gradient)
        else:
            names = ("out", "lse")
            self._poison(self.out)
        results = tuple(map(downloaded, self.run(kernel, schedule, return_lse=True)))
        if not self._is_appended:
            arrays |= {name: downloaded(self._on_device[name]) for name in ("k_cache", "v_cache")}
            self._is_appended = True

        for name, result in zip(names, results, strict=False):
            if name != "lse" and not is_finite(result):
                return ArrayValidation(error=math.inf, array=name, has_strays=True)
        scores = p.heads * sum(q * k for q, k in zip(self._queries, self._keys, strict=True))
        tokens = p.heads * (sum(self._queries) + sum(self._keys))
        is_sampled = scores + tokens * p.head_dim > _MOST_SCORES_CHECKED_WHOLE
        rows = _SAMPLED_ROWS if is_sampled else None
        return validate_attention(p.op, results, (), None, {**arrays, "rows": rows})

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
        p = self.problem
        for name, columns in ((k, p.head_dim), (v, p.head_dim_v)):
            self._add(**{name: self._drawn((*shape, columns), p.dtype)})

    def _add_cache(self) -> None:
        """Every sequence ends at the longest length, and its pages are scattered."""
        p = self.problem
        size = p.page_size or p.seq_k
        pages = -(-p.seq_k // size) if p.page_size else 1
        before = self.bytes
        self._add_keys("k_cache", "v_cache", (p.batch * pages, p.heads_kv, size))
        if p.max_seqlen_k:
            self.bytes = before + (self.bytes - before) * p.max_seqlen_k // p.seq_k
        if p.page_size:
            table = self._rng.permutation(p.batch * pages).astype(np.int32)
            self._add(block_table=table.reshape(p.batch, pages))

        added = [p.new_keys] * p.batch
        if p.packed:
            added = self._queries if p.new_keys == p.seq_q else spread(p.new_keys, p.batch, None)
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

    def _add_terms(self) -> None:
        p = self.problem
        if p.bias:
            shape = (max(self._queries, default=1), max(self._keys, default=1))
            bias = self._drawn(shape, "fp16" if p.bias == "bool" else p.bias)
            self._add(bias=bias > -1 if p.bias == "bool" else bias)
        if p.alibi:
            slopes = 2.0 ** (-8 * np.arange(1, p.heads + 1) / max(p.heads, 1))
            self._add(alibi_slopes=slopes.astype(np.float32))
        if p.sinks:
            self._add(sinks=self._drawn((p.heads,), "fp32"))
        if p.softcap:
            self._add(softcap=2.0)  # Low enough to bend the usual scores.
        if p.dropout:
            self._add(dropout=0.1, seed=1)
        if p.negative_scale:
            self._add(scale=-(p.head_dim**-0.5))
        if p.descale:
            names = ("q", "k_cache", "v_cache") if p.op == KVCACHE else ("q", "k", "v")
            shapes = (self._on_host[name].shape[:-1] for name in names)
            factors = [self._rng.uniform(0.5, 1.5, shape).astype(np.float32) for shape in shapes]
            self._on_host["descale"] = factors
            self._on_device["descale"] = list(map(self._placed, factors))


def _boundaries(lengths: list[int]) -> NDArray[np.int32]:
    return np.array([0, *itertools.accumulate(lengths)], np.int32)
