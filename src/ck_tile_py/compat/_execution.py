"""What runs where, for every operation.

The configured kernel runs on its GPU, or in the simulator if there is no GPU. If the GPU is
another, or the simulator cannot take the call, our own choice for the GPU or the CPU runs, with a
warning.
"""

import math
import os
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._devices import Device, devices
from .._errors import BuildError, DeviceError, SimulatorLimitError, publish
from .._generator.config import KernelConfig
from .._generator.targets import CPU, canonical_arch
from .._kernel import Kernel, _caller_level, compile_all, last_kernel
from .._measuring.timing import benchmark
from .._problems import whole_number

DEVICE_VARIABLE = "CK_TILE_COMPAT_DEVICE"

_Value = TypeVar("_Value")


class SubstitutionWarning(UserWarning):
    """Another kernel ran than the one that was configured."""


publish(SubstitutionWarning, module="ck_tile_py.compat")


@dataclass(frozen=True)
class Placement:
    device: str
    is_configured: bool
    """The configured kernel runs there. Otherwise our own choice does."""
    reason: str = ""
    """Why it does not, unless the user asked for that."""

    @property
    def is_simulated(self) -> bool:
        return self.device.startswith("sim:")


@dataclass(frozen=True)
class Run(Generic[_Value]):
    """What a call returned, with the kernel and the device that really ran."""

    value: _Value
    kernel: Kernel | None
    """None only if the call had nothing to compute."""
    device: str
    is_configured: bool
    times_ms: tuple[float, ...]
    """One for each timed call; a single NaN for the simulator."""

    @property
    def kernel_name(self) -> str:
        return self.kernel.name if self.kernel else ""

    @property
    def time_ms(self) -> float:
        return statistics.fmean(self.times_ms)

    def tflops(self, flops: float) -> float:
        return flops / self.time_ms / 1e9 if self.time_ms else math.nan


def usable_gpus() -> list[Device]:
    """Those present that CK_TILE_COMPAT_DEVICE allows."""
    asked = os.environ.get(DEVICE_VARIABLE, "")
    if asked in ("sim", CPU):
        return []
    if asked and asked != "gpu" and not asked.startswith("gpu:"):
        raise ValueError(f"{DEVICE_VARIABLE} is {asked!r}, but must be sim, cpu, gpu or gpu:N")
    gpus = [gpu for gpu in devices()[1:] if asked in ("", "gpu", gpu.name)]
    if asked and not gpus:
        raise DeviceError(f"{DEVICE_VARIABLE} is {asked!r}, but there is no such GPU")
    return gpus


def detect_gpu_arch(fallback: str = "gfx942") -> str:
    """The first AMD GPU's target, else `fallback`."""
    return next((gpu.arch for gpu in usable_gpus() if gpu.arch.startswith("gfx")), fallback)


def placement_of(arch: str) -> Placement:
    """Where a kernel for this target goes, but for the simulator's limit."""
    arch, gpus = canonical_arch(arch), usable_gpus()
    if arch == CPU or os.environ.get(DEVICE_VARIABLE) == CPU:
        return Placement(CPU, arch == CPU)
    if own := [gpu for gpu in gpus if gpu.arch == arch]:
        return Placement(own[0].name, True)
    if gpus:
        return Placement(gpus[0].name, False, f"the GPU is {gpus[0].arch}, not {arch}")
    if arch.startswith("gfx"):
        return Placement(f"sim:{arch}", True)
    return Placement(CPU, False, f"there is no {arch} GPU, and no simulator of one")


def execute(
    call: Callable[..., _Value],
    kernel: Kernel | KernelConfig,
    *,
    warmup: int = 0,
    repeat: int = 1,
    timer: str = "gpu",
    flush_cache: bool = False,
) -> Run[_Value]:
    """Runs `call(device=, kernel=)`, an operation on host arrays that may be repeated.

    A config must name its target. The simulator runs the call once, whatever the counts. The timer
    "gpu" leaves out the copies of the arrays, and is the host's clock on the CPU.
    """
    warmup = whole_number("warmup", warmup, 0, 10**9)
    repeat = whole_number("repeat", repeat, 1, 10**9)
    if timer not in ("gpu", "cpu"):
        raise ValueError(f"timer is {timer!r}, but must be 'gpu' or 'cpu'")
    assert kernel.arch
    place = placement_of(kernel.arch)
    if place.is_simulated:
        try:
            value = call(device=place.device, kernel=kernel)
            return Run(value, last_kernel(), place.device, True, (math.nan,))
        except SimulatorLimitError:
            place = Placement(CPU, False, "the problem is too large for the simulator")

    def placed() -> _Value:
        return call(device=place.device, kernel=kernel if place.is_configured else None)

    started = time.perf_counter()
    value = placed()
    seconds: tuple[float, ...] = (time.perf_counter() - started,)
    ran = last_kernel()
    if place.reason:
        warn(f"{place.reason}, so {ran} ran on {place.device} in place of {kernel}")
    # A GPU's first call loads the kernel's code, and is never the one that is timed.
    if place.device != CPU or warmup or repeat > 1 or flush_cache:
        clock = CPU if place.device == CPU or timer == "cpu" else None
        seconds = benchmark(placed, max(warmup - 1, 0), repeat, clock, flush_cache).samples
    times_ms = tuple(1e3 * each for each in seconds)
    return Run(value, ran, place.device, place.is_configured, times_ms)


def warn(message: str, category: type[Warning] = SubstitutionWarning) -> None:
    """At the script's own line."""
    warnings.warn(message, category, stacklevel=_caller_level())


def failure(what: str, error: object) -> str:
    """A result's `error`. It warns too, as scripts often print only that a run failed."""
    warn(f"{what} did not run: {error}", RuntimeWarning)
    return str(error)


def prepare(kernels: list[Kernel], jobs: int | None = None) -> list[str]:
    """Compiles in parallel, each kernel for where it will run. Gives each one's error, if any."""

    def error_of(chosen: list[Kernel], simulate: bool) -> str:
        try:
            compile_all(chosen, simulate=simulate, jobs=jobs)
        except BuildError as error:
            return str(error)
        return ""

    places = {kernel: placement_of(kernel.arch) for kernel in kernels}
    errors: dict[Kernel, str] = {}
    for simulate in (False, True):
        due = [k for k, at in places.items() if at.is_configured and at.is_simulated == simulate]
        if error := error_of(due, simulate):
            # Those that did compile are in the cache by now.
            errors |= {k: error_of([k], simulate) if len(due) > 1 else error for k in due}
    return [errors.get(kernel, "") for kernel in kernels]
