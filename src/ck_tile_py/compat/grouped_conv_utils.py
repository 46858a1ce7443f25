"""CK's `grouped_conv_utils`. docs/migrating-conv-attention.md lists the differences."""

import json
import os
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from .._errors import UnsupportedError, publish
from .._generator.json_text import parse_json
from .._kernel import Kernel
from ._choice_files import save_choices
from ._conv_calls import convolve, dtype_of
from ._conv_kernels import VARIANTS, ConvChoice, variant_of, warn_if_corrected
from ._conv_library import ConvLibrary
from ._conv_problems import GroupedConvProblem
from ._conv_validation import (
    GroupedConvValidationResult,
    auto_correct_grouped_conv_config,
    validate_grouped_conv_config,
)
from ._execution import detect_gpu_arch, failure, prepare, warn
from ._grouped_conv_config import (
    GroupedConvDataType,
    GroupedConvKernelConfig,
    choice_of,
    config_from_json,
    format_grouped_conv_summary,
    get_grouped_conv_default_config,
)
from ._own_choice import FAILURES

__all__ = [
    "GpuGroupedConvRunner",
    "GroupedConvDataType",
    "GroupedConvDispatcherLib",
    "GroupedConvKernelConfig",
    "GroupedConvProblem",
    "GroupedConvRegistry",
    "GroupedConvResult",
    "GroupedConvValidationResult",
    "auto_correct_grouped_conv_config",
    "detect_gpu_arch",
    "format_grouped_conv_summary",
    "get_grouped_conv_default_config",
    "setup_multiple_grouped_conv_dispatchers",
    "validate_grouped_conv_config",
]
publish(GroupedConvDataType, GroupedConvKernelConfig, module=__name__)
publish(GroupedConvProblem, GroupedConvValidationResult, module=__name__)


@dataclass
class GroupedConvResult:
    """A simulated run's time and rate are NaN."""

    success: bool = False
    time_ms: float = 0.0
    tflops: float = 0.0
    output: NDArray[Any] | None = None
    error: str = ""
    kernel_name: str = ""
    device: str = ""
    kernel: Kernel | None = None


class GroupedConvDispatcherLib(ConvLibrary):
    """A runner's kernels."""


class GpuGroupedConvRunner:
    """Runs a library's kernels; with no path, the built-in one that we select for each call."""

    def __init__(self, lib_path: str | os.PathLike[str] | None = None) -> None:
        self.lib: GroupedConvDispatcherLib | None = None
        self._error: str | None = None
        self._traceback: str | None = None
        try:
            self.lib = GroupedConvDispatcherLib(lib_path)
        except FAILURES as error:
            self._error, self._traceback = str(error), traceback.format_exc()

    def is_available(self) -> bool:
        return self.lib is not None

    def get_init_error(self) -> str | None:
        return self._error

    def get_init_traceback(self) -> str | None:
        return self._traceback

    @property
    def library_path(self) -> str | None:
        return str(self.lib.path) if self.lib else None

    def cleanup(self) -> None:
        """A runner holds no memory between calls, and stays usable."""

    def run(
        self,
        input_np: ArrayLike,
        weight_np: ArrayLike,
        problem: GroupedConvProblem,
        output_np: NDArray[Any] | None = None,
        verbose: bool = False,
        *,
        kernel: GroupedConvKernelConfig | None = None,
        warmup: int = 0,
        repeat: int = 1,
        timer: str = "gpu",
        flush_cache: bool = False,
    ) -> GroupedConvResult:
        """The operands are (X, W) forward, (dY, W) for bwd_data and (X, dY) for bwd_weight.

        `kernel` is one of the library's configs. The default is the first that suits the call.
        """
        timing = {"warmup": warmup, "repeat": repeat, "timer": timer, "flush_cache": flush_cache}
        if self.lib is None:
            return GroupedConvResult(error=failure("the convolution", self._error))
        try:
            choice = self.lib._choice_for(problem, dtype_of(input_np))
            if kernel is not None and (choice := choice_of(kernel)[0]) not in self.lib._choices:
                raise UnsupportedError(f"kernel is {kernel.name}, but the library lacks it")
            run = convolve(choice, problem, input_np, weight_np, output_np, None, **timing)
        except FAILURES as error:
            if verbose:
                traceback.print_exc()
            return GroupedConvResult(error=failure("the convolution", error))
        ran = (run.kernel_name, run.device, run.kernel)
        return GroupedConvResult(True, run.time_ms, run.tflops(problem._flops), run.value, "", *ran)


class GroupedConvRegistry:
    """Configs, in the order in which they were added."""

    def __init__(self, name: str = "default") -> None:
        self.name = name
        self._configs: list[GroupedConvKernelConfig] = []

    def add(self, config: GroupedConvKernelConfig) -> None:
        if not isinstance(config, GroupedConvKernelConfig):
            kind = type(config).__name__
            raise TypeError(f"config is a {kind}, but must be a GroupedConvKernelConfig")
        self._configs.append(config)

    @property
    def kernels(self) -> list[GroupedConvKernelConfig]:
        return list(self._configs)

    def __len__(self) -> int:
        return len(self._configs)

    def select(
        self,
        problem: GroupedConvProblem,
        heuristic: Callable[[GroupedConvProblem], Iterable[str]] | None = None,
    ) -> GroupedConvKernelConfig | None:
        """The heuristic ranks parts of names. Failing those, the first for the direction serves."""
        able = self.filter_by_variant(problem.direction).kernels
        able.sort(key=lambda config: config.ndim_spatial != problem.ndim_spatial)
        hints = heuristic(problem) if heuristic and able else ()
        hinted = (config for hint in hints for config in able if hint in config.name)
        return next(hinted, able[0] if able else None)

    def filter_by_variant(self, variant: str) -> "GroupedConvRegistry":
        wanted = variant_of(variant)
        return self._of(wanted, (c for c in self._configs if variant_of(c.variant) == wanted))

    def filter_by_arch(self, arch: str) -> "GroupedConvRegistry":
        return self._of(arch, (config for config in self._configs if config.arch == arch))

    def to_json(self, indent: int = 2) -> str:
        """CK's form, which `ck.Registry.from_json` reads too."""
        kernels = [config.to_json_obj() for config in self._configs]
        return json.dumps({"name": self.name, "kernels": kernels}, indent=indent, default=int)

    @classmethod
    def from_json(cls, json_str: str) -> "GroupedConvRegistry":
        """JSON of any other form raises ConfigError."""
        root = parse_json(json_str, "the JSON text")
        members = root.members(("name", "kernels"))
        if "kernels" not in members:
            raise root.error("it has no list of kernels")
        registry = cls(members["name"].text() if "name" in members else "imported")
        if members["kernels"].value != []:
            registry._configs += map(config_from_json, members["kernels"].items())
        return registry

    def build(
        self, verbose: bool = False, max_workers: int | None = None
    ) -> dict[tuple[str, int], GpuGroupedConvRunner]:
        """A runner for each variant and number of dimensions, with all the kernels of those."""
        groups: dict[tuple[str, int], list[ConvChoice]] = {}
        for choice in filter(None, _built(self._configs, verbose, max_workers)):
            groups.setdefault((VARIANTS[choice.kernel.op], choice.ndim), []).append(choice)
        return {key: GpuGroupedConvRunner(save_choices("conv", c)) for key, c in groups.items()}

    def print_registry(self, indent: str = "  ") -> None:
        print(f"{indent}Registry {self.name!r}: {len(self)} kernels")
        for index, config in enumerate(self._configs):
            is_valid = validate_grouped_conv_config(config).is_valid
            print(f"{indent}  [{index}] {config.name} (valid={is_valid})")

    def _of(self, part: str, configs: Iterable[GroupedConvKernelConfig]) -> "GroupedConvRegistry":
        registry = type(self)(f"{self.name}_{part}")
        registry._configs += configs
        return registry


def setup_multiple_grouped_conv_dispatchers(
    configs: Iterable[GroupedConvKernelConfig], verbose: bool = True, max_workers: int | None = None
) -> list[Path | None]:
    """Each config's library, for `GpuGroupedConvRunner`; None, with a warning, if it failed."""
    built = _built(list(configs), verbose, max_workers)
    return [save_choices("conv", [choice]) if choice else None for choice in built]


def _built(
    configs: list[GroupedConvKernelConfig], verbose: bool, max_workers: int | None
) -> list[ConvChoice | None]:
    """Neither caller's result has a place for errors or corrections, so they are warnings."""
    choices: dict[int, ConvChoice] = {}
    for index, config in enumerate(configs):
        try:
            choices[index], corrections = choice_of(config)
        except FAILURES as error:
            warn(f"{config.name} was not built: {error}", UserWarning)
            continue
        if verbose:
            print(f"  {config.name}: {choices[index].kernel}", *corrections, sep="\n    ")
        else:
            warn_if_corrected(choices[index], corrections)
    errors = prepare([choice.kernel for choice in choices.values()], max_workers or None)
    for index, message in zip(list(choices), errors, strict=True):
        if message:
            warn(f"{choices.pop(index).name} was not built: {message}", UserWarning)
    return [choices.get(index) for index in range(len(configs))]
