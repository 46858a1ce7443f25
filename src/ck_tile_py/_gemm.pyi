from typing import Any, TypeVar

from . import _runtime
from ._activation import Clamp
from ._devices import Device
from ._generator.config import KernelConfig
from ._kernel import Kernel
from ._problems import GemmProblem

_Array = TypeVar("_Array")

def gemm(
    a: _Array,
    b: Any,
    *,
    bias: Any = None,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    activation: str | Clamp | None = None,
    out_dtype: Any = None,
    out: _Array | None = None,
    device: Device | str | None = None,
    stream: Any = None,
    kernel: Kernel | KernelConfig | str | None = None,
    allow_tf32: bool = False,
) -> _Array: ...
def kernels(arch: str, /) -> list[_runtime.Kernel]: ...
def select(problem: GemmProblem, arch: str, compute_units: int, /) -> _runtime.Kernel: ...
def rank(
    problem: GemmProblem, arch: str, compute_units: int, /
) -> list[tuple[_runtime.Kernel, float, str, str]]: ...
