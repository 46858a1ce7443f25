from typing import Any, TypeVar

from . import _runtime
from ._devices import Device
from ._generator.config import KernelConfig
from ._kernel import Kernel

_Array = TypeVar("_Array")

def add(
    x: _Array,
    y: Any,
    *,
    out: _Array | None = None,
    device: Device | str | None = None,
    stream: Any = None,
    kernel: Kernel | KernelConfig | str | None = None,
    allow_tf32: bool = False,
) -> _Array: ...
def kernels(arch: str, /) -> list[_runtime.Kernel]: ...
