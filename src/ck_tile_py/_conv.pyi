from collections.abc import Sequence
from typing import Any, TypeVar

from typing_extensions import TypedDict, Unpack

from . import _runtime
from ._activation import Clamp
from ._devices import Device
from ._generator.config import KernelConfig
from ._kernel import Kernel
from ._schedules import DataParallel, SplitK, StreamK

_Array = TypeVar("_Array")

class _Options(TypedDict, total=False):
    stride: int | Sequence[int]
    padding: int | str | Sequence[int | Sequence[int]]
    dilation: int | Sequence[int]
    groups: int
    layout: str | None
    schedule: DataParallel | SplitK | StreamK | None
    out: Any
    device: Device | str | None
    stream: Any
    kernel: Kernel | KernelConfig | str | None
    allow_tf32: bool

def conv(
    x: _Array,
    w: Any,
    *,
    bias: Any = None,
    activation: str | Clamp | None = None,
    **options: Unpack[_Options],
) -> _Array: ...
def conv_backward_data(
    dy: _Array, w: Any, x_shape: Sequence[int], **options: Unpack[_Options]
) -> _Array: ...
def conv_backward_weight(
    x: _Array, dy: Any, w_shape: Sequence[int], **options: Unpack[_Options]
) -> _Array: ...
def kernels(arch: str) -> list[_runtime.Kernel]: ...

class Form:
    def __init__(self, fields: dict[str, Any], /) -> None: ...
    def axes(self) -> list[tuple[int, int, int, int]]: ...
    def select(self, policy: _runtime.Policy, site: _runtime.Site, /) -> _runtime.Kernel: ...
    def explain(self, policy: _runtime.Policy, site: _runtime.Site, /) -> _runtime.Findings: ...
    def key(self) -> str: ...
