"""CK's registry, dispatcher and runner, and the functions that set them up."""

import copy
import gc
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._interop import dtype_name
from .._validation import random_array
from ._execution import prepare
from ._gemm_codegen import CodegenRunner, write_header
from ._gemm_configs import GemmConfig, widened
from ._gemm_correction import (
    REFUSALS,
    ConfiguredGemm,
    auto_correct_kernel_config,
    configured,
    forget_configs,
)
from ._gemm_library import DispatcherLib, chosen, configured_aloud, name_chosen
from ._gemm_running import GemmResult, checked_sizes, run_gemm


class Registry:
    """Named configs. While it has none, the kernels of its library stand in for them."""

    def __init__(self, lib: DispatcherLib | None = None, name: str = "default") -> None:
        self._name = name
        self._configs: list[GemmConfig] = []
        self.bind_library(lib)

    @property
    def name(self) -> str:
        return self._name

    @property
    def kernel_count(self) -> int:
        return len(self._configs) or (self._lib.get_kernel_count() if self._lib else 0)

    def register_kernel(self, config: GemmConfig) -> bool:
        """Keeps a copy, which is checked when it is built or selected."""
        widened(config)
        self._configs.append(copy.copy(config))
        return True

    def get_kernels(self) -> list[Any]:
        return list(self._configs)

    def clear(self) -> None:
        self._configs.clear()

    def bind_library(self, lib: DispatcherLib | None) -> None:
        self._lib = lib if lib is None else _checked_library(lib)

    def build(
        self, verbose: bool = False, max_workers: int | None = None
    ) -> list["GemmSetupResult"]:
        return setup_multiple_gemm_dispatchers(self._configs, self._name, verbose, max_workers)

    def __repr__(self) -> str:
        return f"Registry(name={self._name!r}, kernels={self.kernel_count})"


class Dispatcher:
    """Selects among its registry's kernels, by our cost model, and runs them."""

    def __init__(self, registry: Registry, lib: DispatcherLib | None = None) -> None:
        if not isinstance(registry, Registry):
            raise TypeError(f"registry is a {type(registry).__name__}, but must be a Registry")
        self._registry = registry
        self._lib = lib if lib is None else _checked_library(lib)

    @property
    def registry(self) -> Registry:
        return self._registry

    def _gemms(self) -> list[ConfiguredGemm]:
        lib = self._lib or self._registry._lib
        own = [configured_aloud(config) for config in self._registry._configs]
        return own or (lib._gemms if lib else [])

    def select_kernel(self, M: int, N: int, K: int) -> str | None:
        return name_chosen(self._gemms(), (M, N, K))

    def is_supported(self, M: int, N: int, K: int) -> bool:
        return self.select_kernel(M, N, K) is not None

    def run(self, A: ArrayLike, B: ArrayLike, M: int, N: int, K: int, **timing: Any) -> GemmResult:
        """A is (M, K) and B (K, N). `timing` is warmup, repeat, timer and flush_cache."""
        if not (gemms := self._gemms()):
            raise RuntimeError("the dispatcher has no library, and its registry has no kernel")
        return run_gemm(chosen(gemms, (M, N, K), A), A, B, (M, N, K), **timing)

    def __repr__(self) -> str:
        return f"Dispatcher(registry={self._registry.name}, kernels={self._registry.kernel_count})"


class GemmRunner:
    def __init__(self, lib: DispatcherLib) -> None:
        self.lib = _checked_library(lib)

    def run(self, A: ArrayLike, B: ArrayLike, dtype: Any = None, **timing: Any) -> GemmResult:
        """A is (M, K) and B (K, N). `dtype` is the result's, by default the config's."""
        of_a, of_b = np.shape(A), np.shape(B)
        if len(of_a) != 2 or len(of_b) != 2 or of_a[1] != of_b[0]:
            raise ValueError(f"A and B have shapes {of_a} and {of_b}, not (M, K) and (K, N)")
        sizes = (of_a[0], of_b[1], of_a[1])
        out_dtype = None if dtype is None else dtype_name(dtype, "dtype")
        return run_gemm(chosen(self.lib._gemms, sizes, A), A, B, sizes, None, out_dtype, **timing)

    def benchmark(
        self, M: int, N: int, K: int, warmup: int = 2, iterations: int = 10, **timing: Any
    ) -> dict[str, Any]:
        """On random operands. The simulator runs once, and its times are NaN."""
        gemm, rng = chosen(self.lib._gemms, checked_sizes(M, N, K)), np.random.default_rng(0)
        A, B = (
            random_array(rng, (M, K), gemm.dtype("a")),
            random_array(rng, (K, N), gemm.dtype("b")),
        )
        result = run_gemm(gemm, A, B, (M, N, K), warmup=warmup, repeat=iterations, **timing)
        if not result.success:
            return {"error": result.error}
        times = result.times_ms
        return {
            **{"M": M, "N": N, "K": K},
            **{"min_ms": min(times), "avg_ms": result.time_ms, "max_ms": max(times)},
            **{"tflops": result.tflops, "iterations": len(times)},
            **{"kernel_name": result.kernel_name, "device": result.device},
        }


def _checked_library(lib: object) -> DispatcherLib:
    if not isinstance(lib, DispatcherLib):
        raise TypeError(f"lib is a {type(lib).__name__}, but must be a DispatcherLib")
    return lib


@dataclass
class GemmSetupResult:
    """`config` is as corrected. Without `success`, `error` says why, and nothing can be run."""

    success: bool
    dispatcher: Dispatcher | None = None
    lib: DispatcherLib | None = None
    registry: Registry | None = None
    codegen: CodegenRunner | None = None
    config: Any = None
    kernel_header: Path | None = None
    error: str = ""
    corrections: list[str] = field(default_factory=list)


def setup_gemm_dispatcher(
    config: GemmConfig,
    registry_name: str = "gemm_registry",
    verbose: bool = True,
    auto_rebuild: bool = True,
) -> GemmSetupResult:
    """Corrects the config and compiles it; without `auto_rebuild`, its first run compiles it."""
    return _set_up([(config, registry_name)], verbose, None, compiles=auto_rebuild)[0]


def setup_multiple_gemm_dispatchers(
    configs: Iterable[GemmConfig],
    registry_name: str = "gemm_registry",
    verbose: bool = True,
    max_workers: int | None = None,
) -> list[GemmSetupResult]:
    """One result for each config. They compile in parallel."""
    named = [(config, f"{registry_name}_{i}") for i, config in enumerate(configs)]
    return _set_up(named, verbose, max_workers or None, compiles=True)


def _set_up(
    named: list[tuple[Any, str]], verbose: bool, jobs: int | None, compiles: bool
) -> list[GemmSetupResult]:
    results = [GemmSetupResult(False, config=config) for config, _ in named]
    for result in results:
        try:
            result.config, _, result.corrections = auto_correct_kernel_config(result.config)
        except REFUSALS as error:
            result.error = str(error)
    valid = [result for result in results if not result.error]
    if compiles:
        errors = prepare([configured(result.config).kernel for result in valid], jobs)
        for result, failure in zip(valid, errors, strict=True):
            result.error = failure
    for result, (_, name) in zip(results, named, strict=True):
        if not result.error:
            _connect(result, name)
        if verbose:
            for line in result.corrections:
                print(f"  Corrected {line}")
            print(f"  Ready: {result.lib.kernel_names[0]}" if result.lib else f"  {result.error}")
    return results


def _connect(result: GemmSetupResult, name: str) -> None:
    gemm = configured(result.config)
    result.codegen = CodegenRunner(
        datatype=gemm.config.dtype_a, layout=gemm.config.layout, gpu_target=gemm.kernel.arch
    )
    result.kernel_header = write_header(gemm, result.codegen.output_dir)
    result.lib = DispatcherLib([result.config])
    result.registry = Registry(result.lib, name)
    result.registry.register_kernel(result.config)
    result.dispatcher = Dispatcher(result.registry, result.lib)
    result.success = True


def cleanup_gemm() -> None:
    """Frees what finished runs left. Libraries and dispatchers stay usable."""
    forget_configs()
    gc.collect()


def reset_for_example(verbose: bool = False) -> None:
    cleanup_gemm()
    if verbose:
        print("  Reset. Compiled kernels stay in the cache.")
