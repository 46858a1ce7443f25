from collections.abc import Sequence
from typing import Any, Literal, TypeVar, overload

from typing_extensions import TypedDict, Unpack

from . import _runtime
from ._devices import Device
from ._generator.config import KernelConfig
from ._kernel import Kernel

_Array = TypeVar("_Array")

class _Options(TypedDict, total=False):
    scale: float | None
    causal: bool | str
    window: Sequence[int] | None
    bias: Any
    alibi_slopes: Any
    softcap: float | None
    sinks: Any
    dropout: float
    seed: Any
    layout: str
    cu_seqlens_q: Any
    cu_seqlens_k: Any
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    descale: Any
    device: Device | str | None
    stream: Any
    kernel: Kernel | KernelConfig | str | None
    allow_tf32: bool

class _CacheOptions(_Options, total=False):
    k_new: Any
    v_new: Any
    block_table: Any
    rotary_cos: Any
    rotary_sin: Any
    rotary_interleaved: bool
    num_splits: int | None
    cache_batch_idx: Any

@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    return_lse: Literal[False] = False,
    num_splits: int | None = None,
    out: _Array | None = None,
    **options: Unpack[_Options],
) -> _Array: ...
@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    return_lse: Literal[True],
    num_splits: int | None = None,
    out: _Array | None = None,
    **options: Unpack[_Options],
) -> tuple[_Array, _Array]: ...
@overload
def attention(
    q: _Array,
    k: Any,
    v: Any,
    *,
    return_lse: bool,
    num_splits: int | None = None,
    out: _Array | None = None,
    **options: Unpack[_Options],
) -> _Array | tuple[_Array, _Array]: ...
@overload
def attention_kvcache(
    q: _Array,
    k_cache: Any,
    v_cache: Any,
    cache_lengths: Any,
    *,
    return_lse: Literal[False] = False,
    out: _Array | None = None,
    **options: Unpack[_CacheOptions],
) -> _Array: ...
@overload
def attention_kvcache(
    q: _Array,
    k_cache: Any,
    v_cache: Any,
    cache_lengths: Any,
    *,
    return_lse: Literal[True],
    out: _Array | None = None,
    **options: Unpack[_CacheOptions],
) -> tuple[_Array, _Array]: ...
@overload
def attention_kvcache(
    q: _Array,
    k_cache: Any,
    v_cache: Any,
    cache_lengths: Any,
    *,
    return_lse: bool,
    out: _Array | None = None,
    **options: Unpack[_CacheOptions],
) -> _Array | tuple[_Array, _Array]: ...
def attention_backward(
    dout: _Array,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    return_lse: bool = False,
    num_splits: int | None = None,
    deterministic: bool = True,
    return_dbias: bool = False,
    return_dsinks: bool = False,
    **options: Unpack[_Options],
) -> tuple[_Array, ...]: ...

attention_unchecked = attention
attention_backward_unchecked = attention_backward
attention_kvcache_unchecked = attention_kvcache

def kernels(arch: str, /) -> list[_runtime.Kernel]: ...

class Form:
    def __init__(self, fields: dict[str, Any], /) -> None: ...
    def select(self, policy: _runtime.Policy, site: _runtime.Site, /) -> _runtime.Kernel: ...
    def explain(self, policy: _runtime.Policy, site: _runtime.Site, /) -> _runtime.Findings: ...
    def key(self) -> str: ...
