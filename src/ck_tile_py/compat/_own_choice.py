"""Calls for which no kernel was configured, as those of CK's prebuilt libraries."""

from collections.abc import Callable
from typing import Any, TypeVar

from .._errors import BuildError, DeviceError
from .._generator.config import KernelConfig
from ._execution import Run, detect_gpu_arch, execute, usable_gpus

# What a runner reports in its result, as CK's do, and does not raise.
FAILURES = (ValueError, TypeError, OSError, BuildError, DeviceError)

_Value = TypeVar("_Value")


class _AnyKernel(KernelConfig):
    def __str__(self) -> str:
        return f"a {self.arch} kernel"


def own_target(arch: str | None) -> str:
    """That of a GPU that is present, `arch` for choice; else the one to simulate."""
    present = [gpu.arch for gpu in usable_gpus()]
    return present[0] if present and arch not in present else arch or detect_gpu_arch()


def execute_own_choice(
    call: Callable[..., _Value], arch: str | None = None, **timing: Any
) -> Run[_Value]:
    """As `execute`, with the kernel that we select for the call."""
    anything = _AnyKernel(arch=own_target(arch))
    return execute(lambda device, kernel: call(device=device, kernel=None), anything, **timing)
