"""CK's newer module for GEMM: every variant, runners that start from a path, and sweeps."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._generator.ck_words import TRAITS
from .._generator.sweep import MAX_CONFIGS, too_many
from .._generator.vocabulary import read_options
from .._interop import numpy_dtype
from .._problems import usual_result
from . import _gemm_dispatch, _sweep_files
from ._dtypes import dtype_on
from ._execution import detect_gpu_arch, warn
from ._gemm_configs import GemmConfig, GemmKernelConfig
from ._gemm_correction import EPILOGUES, SIZES, is_valid, with_signature
from ._gemm_library import DispatcherLib, PathLike, chosen, read_library
from ._gemm_running import GemmResult, GroupedGemmResult, run_gemm, run_grouped
from ._refusals import refuse_if_lacking

__all__ = [
    "GemmDispatcherLib",
    "GemmKernelConfig",
    "GemmProblem",
    "GemmResult",
    "GpuGemmRunner",
    "GpuGroupedGemmRunner",
    "GpuMultiABDRunner",
    "GpuMultiDGemmRunner",
    "GroupedGemmProblem",
    "GroupedGemmResult",
    "MultiDGemmProblem",
    "MultiDGemmResult",
    "expand_sweep",
    "numpy_dtype_for",
    "output_dtype_for",
    "output_numpy_dtype_for",
    "setup_multiple_gemm_dispatchers",
]

MultiDGemmResult = GemmResult


def numpy_dtype_for(dtype: str, arch: str | None = None) -> np.dtype[Any]:
    """fp8 and bf8 are the target's own encodings; by default, `detect_gpu_arch()`'s."""
    return numpy_dtype(dtype_on(arch or detect_gpu_arch(), dtype))


def output_dtype_for(dtype: str) -> str:
    return usual_result(dtype_on(detect_gpu_arch(), dtype), False)


def output_numpy_dtype_for(dtype: str) -> np.dtype[Any]:
    return numpy_dtype(output_dtype_for(dtype))


@dataclass
class GemmProblem:
    M: int
    N: int
    K: int

    @property
    def flops(self) -> float:
        return 2.0 * self.M * self.N * self.K

    def to_dict(self) -> dict[str, int]:
        return asdict(self)

    @classmethod
    def from_dict(cls, d: Mapping[str, int]) -> "GemmProblem":
        return cls(**{name: int(d[name]) for name in cls.__dataclass_fields__ if name in d})


@dataclass
class MultiDGemmProblem(GemmProblem):
    num_d: int = 2


@dataclass
class GroupedGemmProblem:
    groups: list[tuple[int, int, int]]
    """Each one's M, N and K."""

    @classmethod
    def uniform(cls, group_count: int, M: int, N: int, K: int) -> "GroupedGemmProblem":
        return cls([(M, N, K)] * group_count)

    @property
    def group_count(self) -> int:
        return len(self.groups)

    @property
    def flops(self) -> float:
        return sum(GemmProblem(*sizes).flops for sizes in self.groups)

    def to_dict(self) -> dict[str, Any]:
        return {"groups": [list(map(int, sizes)) for sizes in self.groups]}

    @classmethod
    def from_dict(cls, d: Mapping[str, Any]) -> "GroupedGemmProblem":
        return cls([(int(m), int(n), int(k)) for m, n, k in d["groups"]])


class GemmDispatcherLib(DispatcherLib):
    def __init__(self, so_path: PathLike) -> None:
        vars(self).update(vars(read_library(so_path)))

    run = DispatcherLib.run_gemm


class _Runner:
    """Each `run` also takes the keywords warmup, repeat, timer and flush_cache."""

    def __init__(self, lib_path: PathLike) -> None:
        if lib_path is None:
            raise TypeError("lib_path is None, which is what a setup that failed gives")
        self.lib = GemmDispatcherLib(lib_path)

    @property
    def kernel_name(self) -> str:
        return self.lib.get_kernel_name()


class GpuGemmRunner(_Runner):
    def run(self, A: ArrayLike, B: ArrayLike, problem: GemmProblem, **timing: Any) -> GemmResult:
        """A is (M, K) and B (K, N), whatever the kernel's layout."""
        sizes = (problem.M, problem.N, problem.K)
        return run_gemm(chosen(self.lib._gemms, sizes, A), A, B, sizes, **timing)


class GpuGroupedGemmRunner(_Runner):
    def __init__(
        self, lib_path: PathLike, dtype: str | None = None, layout: str | None = None
    ) -> None:
        """The library knows its type and layout; those given must agree."""
        super().__init__(lib_path)
        gemm = self._gemm = self.lib._gemms[0]
        if dtype and dtype_on(gemm.kernel.arch, dtype) != gemm.dtype("a"):
            raise ValueError(f"dtype is {dtype!r}, but the kernel is {self.kernel_name}")
        if layout and layout != gemm.config.layout:
            raise ValueError(f"layout is {layout!r}, but the kernel is {self.kernel_name}")

    def run(
        self,
        A_list: Sequence[ArrayLike],
        B_list: Sequence[ArrayLike],
        problem: GroupedGemmProblem,
        **timing: Any,
    ) -> GroupedGemmResult:
        return run_grouped(self._gemm, A_list, B_list, problem.groups, **timing)


class GpuMultiDGemmRunner(_Runner):
    def __init__(self, lib_path: PathLike) -> None:
        super().__init__(lib_path)
        self._gemm = self.lib._gemms[0]
        if self._gemm.config.variant != "multi_d":
            raise RuntimeError(f"{self.kernel_name} is not of the variant multi_d")

    @property
    def num_d_tensors(self) -> int:
        return self._gemm.config.num_d_tensors

    def run(
        self,
        A: ArrayLike,
        B: ArrayLike,
        Ds: Sequence[ArrayLike],
        problem: GemmProblem,
        **timing: Any,
    ) -> GemmResult:
        if isinstance(problem, MultiDGemmProblem) and problem.num_d != len(Ds):
            raise ValueError(
                f"Ds has {len(Ds)} tensors, but the problem's num_d is {problem.num_d}"
            )
        return run_gemm(self._gemm, A, B, (problem.M, problem.N, problem.K), Ds, **timing)


class GpuMultiABDRunner:
    """Scripts import it beside the others, so it is refused only when one is made."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        refuse_if_lacking("variant", "multi_abd")


def setup_multiple_gemm_dispatchers(
    configs: Iterable[GemmConfig], verbose: bool = True, max_workers: int | None = None
) -> list[Path | None]:
    """Compiles in parallel. Gives each config's path for a runner, or None with a warning."""
    setups = _gemm_dispatch.setup_multiple_gemm_dispatchers(configs, "", verbose, max_workers)
    for index, setup in enumerate(setups):
        if setup.error:
            warn(f"config {index} has no library: {setup.error}", RuntimeWarning)
        elif setup.corrections:
            warn(f"config {index} was corrected: {'; '.join(setup.corrections)}")
    return [setup.lib.path if setup.lib else None for setup in setups]


def expand_sweep(
    config_path: PathLike,
    arch: str | None = None,
    dtype: str = "fp16",
    layout: str = "rcr",
    variant: str = "standard",
    num_a_tensors: int = 2,
    num_b_tensors: int = 2,
    num_d_tensors: int = 2,
    a_elementwise_op: str = "PassThrough",
    b_elementwise_op: str = "PassThrough",
    cde_elementwise_op: str = "PassThrough",
    mabd_cli_overrides: Mapping[str, Any] | None = None,
) -> list[GemmKernelConfig]:
    """The valid configs of a sweep's file. Of the last seven arguments, only D's count is read."""
    pipeline = "preshufflev2" if variant == "preshuffle" else "compv3"
    usual = GemmKernelConfig(variant=variant, pipeline=pipeline, num_d_tensors=num_d_tensors)
    usual.pad_m = usual.pad_n = usual.pad_k = False
    usual = with_signature(usual, dtype, layout, arch or detect_gpu_arch())
    is_valid(usual)  # For its refusals.
    sweep = _sweep_files.read_gemm_sweep(config_path)
    # In these files, "warp_m" counts waves.
    names = {name.replace("wave", "warp"): name for name in (*SIZES, *TRAITS)}
    given = sweep.values | _variant_values(sweep, variant)
    axes = {names.get(key, key): list(dict.fromkeys(values)) for key, values in given.items()}

    def combinations(decides: bool) -> Iterator[dict[str, Any]]:
        """Of the fields that decide whether a config is valid, or of the others."""
        part = {name: axis for name, axis in axes.items() if (name in names.values()) == decides}
        if (count := math.prod(map(len, part.values()))) > MAX_CONFIGS:
            raise too_many(sweep.source, count)
        return (dict(zip(part, each, strict=True)) for each in itertools.product(*part.values()))

    valid = filter(is_valid, (replace(usual, **each) for each in combinations(True)))
    configs = [replace(config, **each) for config in valid for each in combinations(False)]
    if not configs:
        warn(f"{config_path} has no valid config for {dtype} on {usual.gfx_arch}", RuntimeWarning)
    return configs


def _variant_values(sweep: _sweep_files.SweepFile, variant: str) -> dict[str, list[Any]]:
    readers_of: dict[str, dict[str, _sweep_files.Reader]] = {
        "stream_k": {"reduction_strategy": lambda node: node.word(("atomic", "linear", "tree"))},
        "multi_d": {
            "elementwise_ops": lambda node: node.word(list(EPILOGUES)),
            "num_d_tensors": lambda node: node.integer(0, 8),
        },
    }
    readers = readers_of.get(variant, {})
    section = sweep.top.get("streamk_config" if variant == "stream_k" else "multi_d_config")
    nodes = section.members(readers) if section and readers else {}
    found = {key: list(map(readers[key], read_options(node))) for key, node in nodes.items()}
    if variant == "multi_d":
        found["elementwise_op"] = found.pop("elementwise_ops", ["MultiDAdd"])
    return found
