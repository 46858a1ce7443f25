"""CK's `fmha_utils`: attention. docs/migrating-conv-attention.md lists the differences."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field

from .._errors import publish
from .._kernel import Kernel
from . import _execution
from ._choice_files import save_choices
from ._fmha_config import FmhaKernelConfig, FmhaKernelSpec, FmhaProblem, choice_of, spec_to_config
from ._fmha_reference import (
    FmhaValidator,
    cpu_attention_bwd,
    cpu_attention_fwd,
    cpu_attention_fwd_with_intermediates,
)
from ._fmha_runner import FmhaResult, FmhaRunner
from ._own_choice import FAILURES

__all__ = [
    "FmhaKernelConfig",
    "FmhaKernelSpec",
    "FmhaProblem",
    "FmhaRegistry",
    "FmhaResult",
    "FmhaRunner",
    "FmhaSetupResult",
    "FmhaValidator",
    "cpu_attention_bwd",
    "cpu_attention_fwd",
    "cpu_attention_fwd_with_intermediates",
    "detect_gpu_arch",
    "setup_fmha_dispatcher",
    "setup_multiple_fmha_dispatchers",
    "spec_to_config",
]
publish(FmhaKernelConfig, FmhaKernelSpec, FmhaProblem, module=__name__)
publish(FmhaResult, FmhaRunner, FmhaValidator, module=__name__)


@dataclass
class FmhaSetupResult:
    """`config` is the script's own, and `corrections` lead from it to the kernel."""

    success: bool
    config: FmhaKernelConfig | None = None
    runner: FmhaRunner | None = None
    library_path: str = ""
    error: str = ""
    build_time_s: float = 0.0
    kernel_name: str = ""
    corrections: list[str] = field(default_factory=list)


def detect_gpu_arch(fallback: str = "gfx950") -> str:
    """The first AMD GPU's target, else `fallback`."""
    return _execution.detect_gpu_arch(fallback)


def setup_fmha_dispatcher(
    config: FmhaKernelConfig,
    output_dir: str | os.PathLike[str] | None = None,
    verbose: bool = False,
) -> FmhaSetupResult:
    """Corrects the config, and compiles its kernel for where it will run."""
    return setup_multiple_fmha_dispatchers([config], output_dir, verbose)[0]


def setup_multiple_fmha_dispatchers(
    configs: Iterable[FmhaKernelConfig],
    output_dir: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    max_workers: int | None = None,
    executor: Executor | None = None,
    progress_callback: Callable[[str, int, int], object] | None = None,
) -> list[FmhaSetupResult]:
    """A result for each config. The callback gets "codegen" or "compile", a count and a total."""
    started = time.perf_counter()
    report = progress_callback or (lambda stage, done, total: None)
    results = [FmhaSetupResult(False, config) for config in configs]
    choices = {}
    for index, result in enumerate(results):
        if not isinstance(result.config, FmhaKernelConfig):
            kind = type(result.config).__name__
            raise TypeError(f"a config is a {kind}, but must be an FmhaKernelConfig")
        try:
            choice, corrections = choice_of(result.config)
            choices[index], result.corrections = choice, list(map(str, corrections))
        except FAILURES as error:
            result.error = str(error)
        report("codegen", index + 1, len(results))

    kernels = list(dict.fromkeys(each.kernel for each in choices.values() if each.kernel))
    errors: dict[Kernel | None, str] = {}
    workers = max_workers or len(os.sched_getaffinity(0))
    with contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(workers) as pool:
        for kernel, message in zip(kernels, pool.map(_compile_error, kernels), strict=True):
            errors[kernel] = message
            report("compile", len(errors), len(kernels))

    for index, choice in choices.items():
        result = results[index]
        result.error = errors.get(choice.kernel, "")
        if not result.error:
            try:
                result.runner = FmhaRunner(save_choices("fmha", [choice], output_dir))
                result.success, result.library_path = True, result.runner.library_path
                result.kernel_name = choice.kernel.name if choice.kernel else ""
            except OSError as error:
                result.error = str(error)
    for result in results:
        result.build_time_s = time.perf_counter() - started
        if verbose:
            outcome = result.error or result.kernel_name or "a stage that is built in"
            print(f"  {outcome}", *result.corrections, sep="\n    ")
    return results


def _compile_error(kernel: Kernel) -> str:
    return _execution.prepare([kernel], jobs=1)[0]


class FmhaRegistry:
    """Configs that are built together."""

    def __init__(self, name: str = "fmha") -> None:
        self.name = name
        self._configs: list[FmhaKernelConfig] = []

    def register_kernel(self, config: FmhaKernelConfig) -> None:
        self._configs.append(config)

    def __len__(self) -> int:
        return len(self._configs)

    def build(self, verbose: bool = False, max_workers: int | None = None) -> list[FmhaSetupResult]:
        return setup_multiple_fmha_dispatchers(self._configs, None, verbose, max_workers)
