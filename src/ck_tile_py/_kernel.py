import functools
import json
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from . import _runtime
from ._cached import cached_property
from ._errors import BuildError, DeviceError
from ._generator.config import KernelConfig, field_type
from ._generator.targets import CPU, gpu_targets

if TYPE_CHECKING:
    from ._cache import Compiled


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What a kernel takes of a GPU. All are zero for a CPU kernel."""

    vgprs: int = 0
    """Vector registers of a lane, CDNA's accumulation registers included."""
    sgprs: int = 0
    """Scalar registers of a wave; zero on NVIDIA."""
    lds_bytes: int = 0
    spills: int = 0
    """Vector registers spilled, or words of scratch memory, whichever is more."""
    occupancy: int = 0
    """Waves that fit on one SIMD."""


class Kernel:
    """One compiled, or compilable, instance. Registries, `select` and `last_kernel` give these."""

    def __init__(self, native: _runtime.Kernel) -> None:
        self._native = native

    @property
    def name(self) -> str:
        """Stable, and unique across targets."""
        return self._native.name

    @property
    def op(self) -> str:
        return self._native.op

    @property
    def arch(self) -> str:
        return self._native.arch

    @cached_property
    def config(self) -> KernelConfig:
        row = self._native.fields
        given: dict[str, Any] = {
            name: row[name] if field_type(name) is str else field_type(name)(int(row[name]))
            for name in (field.name for field in fields(KernelConfig))
            if name in row
        }
        unsaid = {"dtype_b": given["dtype"], "block_scales": False}
        return KernelConfig(**dict(given.items() - unsaid.items()))

    @property
    def code_object(self) -> bytes:
        """The GPU's ELF file, compiled now if it was not built in. Empty for a CPU kernel."""
        if self.arch == CPU or self._native.report:
            return self._native.code
        return _compile(self, simulate=False).path.read_bytes()

    @cached_property
    def resources(self) -> Resources:
        """Compiles the kernel if it was not built in."""
        if self.arch == CPU:
            return Resources()
        built_in = self._native.report
        report = json.loads(built_in) if built_in else _compile(self, simulate=False).report
        row = self._native.fields
        lds_bytes = int(row["lds_bytes"])
        if "occupancy" not in report:
            report["occupancy"] = _cuda_occupancy(
                self.arch, report["vgprs"], int(row["threads"]), lds_bytes
            )
        return Resources(lds_bytes=lds_bytes, **report)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel._restore, (self.config,)

    @classmethod
    def _restore(cls, config: KernelConfig) -> "Kernel":
        from ._lookup import kernel_of

        return kernel_of(config)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

    def __str__(self) -> str:
        return self.name


def _cuda_occupancy(arch: str, registers: int, threads: int, lds_bytes: int) -> int:
    """ptxas does not report it. Registers come in eights, and a scheduler holds 16 warps."""
    target = gpu_targets()[arch]
    warps_per_simd = max(threads // target.wave_size // 4, 1)
    by_registers = min(target.registers_per_simd // (-(-registers // 8) * 8), 16) // warps_per_simd
    return min(by_registers, target.lds_bytes_per_cu // max(lds_bytes, 1)) * warps_per_simd


@functools.cache
def wrap(native: _runtime.Kernel) -> Kernel:
    return Kernel(native)


def last_kernel() -> Kernel | None:
    """The kernel that this thread's latest call ran; None before the first."""
    native = _runtime.last_kernel()
    return wrap(native) if native else None


def compile_all(
    kernels: Iterable[Kernel],
    *,
    simulate: bool = False,
    progress: bool | None = None,
    jobs: int | None = None,
) -> None:
    """Compiles into the cache, in parallel, those of the kernels that have no code yet.

    A failure does not stop the others; one BuildError then tells of all. `simulate` compiles for
    the simulator. `progress` defaults to a bar on a terminal, and `jobs` to the cores allowed.
    """
    from ._compile import compile_many

    lacking = [
        kernel
        for kernel in dict.fromkeys(kernels)
        if kernel.arch != CPU and (simulate or not kernel._native.report)
    ]
    configs = {kernel.name: kernel.config for kernel in lacking}
    for name, compiled in compile_many(configs, simulate, progress, jobs).items():
        _warn_of_spills(name, compiled)


def _compile(kernel: Kernel, *, simulate: bool) -> "Compiled":
    # It takes longer to import than all the rest of the package.
    from ._compile import compile_one

    compiled = compile_one(kernel.config, simulate)
    _warn_of_spills(kernel.name, compiled)
    return compiled


def _warn_of_spills(name: str, compiled: "Compiled") -> None:
    if spills := compiled.report.get("spills"):
        warnings.warn(
            f"{name} spills {spills} registers, which slows it", stacklevel=_caller_level()
        )


def _caller_level() -> int:
    """The `stacklevel` of the nearest code that is not ours."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ck_tile_py"):
        frame, level = frame.f_back, level + 1
    return level


def provide_code(native: _runtime.Kernel, simulate: bool) -> bytes:
    """The path of the code that a device lacks. The native modules call this."""
    try:
        return os.fsencode(_compile(wrap(native), simulate=simulate).path)
    except BuildError as error:
        if simulate or native.arch in _runtime.built_targets():
            raise
        raise DeviceError(
            f"this installation was not built for {native.arch}, and {error}. To build it in, run "
            f"`GPU_TARGETS={native.arch} pip install --force-reinstall .` in the source folder."
        ) from error
