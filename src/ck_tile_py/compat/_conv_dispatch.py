"""The registry and the dispatcher of `conv_utils`, and the functions that set both up."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from .._dispatcher import Dispatcher
from .._registry import Registry
from ._choice_files import save_choices
from ._conv_calls import best_of, dtype_of
from ._conv_codegen import (
    FIELD_NAMES,
    EnhancedConvCodegenRunner,
    choice_of,
    forget_generated,
    generated,
    remember,
)
from ._conv_config import ArchInfo, ConvAlgorithm, ConvKernelConfig, ConvSignature
from ._conv_kernels import ConvChoice, warn_if_corrected
from ._conv_problems import ConvProblem
from ._conv_runners import ConvDispatcherLib, GpuConvRunner
from ._conv_validation import judged
from ._execution import detect_gpu_arch, failure, prepare
from ._own_choice import FAILURES


class ConvRegistry:
    """Configs, and perhaps a library, whose kernels it then counts."""

    def __init__(self, lib: ConvDispatcherLib | None = None, name: str = "default") -> None:
        self._lib, self._name = lib, name
        self._configs: list[ConvKernelConfig] = []

    @property
    def name(self) -> str:
        return self._name

    @property
    def kernel_count(self) -> int:
        return self._lib.kernel_count() if self._lib else len(self._configs)

    def register_kernel(self, config: ConvKernelConfig) -> bool:
        if not isinstance(config, ConvKernelConfig):
            raise TypeError(f"config is a {type(config).__name__}, but must be a ConvKernelConfig")
        self._configs.append(config)
        return True

    def get_kernels(self) -> list[ConvKernelConfig]:
        return list(self._configs)

    def clear(self) -> None:
        self._configs.clear()

    def bind_library(self, lib: ConvDispatcherLib) -> None:
        self._lib = lib

    def __repr__(self) -> str:
        return f"ConvRegistry(name={self.name!r}, kernels={self.kernel_count})"


class ConvDispatcher:
    """Chooses by our cost model among the registry's configs, or if it has none, the library's."""

    def __init__(
        self, registry: ConvRegistry | None = None, lib: ConvDispatcherLib | None = None
    ) -> None:
        self._registry = ConvRegistry(lib) if registry is None else registry
        self._lib = lib

    @property
    def registry(self) -> ConvRegistry:
        return self._registry

    def select_kernel(self, problem: ConvProblem) -> str | None:
        """The name of the best config; None if none is for this problem."""
        try:
            return self._best(problem, "").name
        except FAILURES:
            return None

    def is_supported(self, problem: ConvProblem) -> bool:
        return self.select_kernel(problem) is not None

    def run(
        self,
        input_np: ArrayLike,
        weight_np: ArrayLike,
        problem: ConvProblem,
        output_np: NDArray[Any] | None = None,
        *,
        bias: ArrayLike | None = None,
    ) -> dict[str, Any]:
        """As `GpuConvRunner.run`, with the best config, of the arrays' type if there is one."""
        try:
            path = save_choices("conv", [self._best(problem, dtype_of(input_np))])
        except FAILURES as error:
            return {"success": False, "error": failure("the convolution", error)}
        runner = GpuConvRunner(path, warmup=0, repeat=1)
        return runner.run(input_np, weight_np, problem, output_np, bias=bias)

    def __repr__(self) -> str:
        return (
            f"ConvDispatcher(registry={self.registry.name}, kernels={self.registry.kernel_count})"
        )

    def _best(self, problem: ConvProblem, dtype: str) -> ConvChoice:
        choices, refusals = [], []
        for config in self._registry.get_kernels():
            try:
                choice, corrections = choice_of(config)
            except FAILURES as error:
                refusals.append(error)
                continue
            warn_if_corrected(choice, corrections)
            choices.append(choice)
        if refusals and not choices:
            raise refusals[0]
        if not choices and (lib := self._lib or self._registry._lib):
            choices = lib._choices or [ConvChoice(each.name, each) for each in lib._kernels()]
            dtype = dtype or "fp16"
        first = best_of(choices, problem, dtype)

        def purpose(each: ConvChoice) -> tuple[object, ...]:
            config = each.kernel.config
            call = each.ndim, each.channels_first, each.has_bias, each.clamp
            return config.op, config.arch, config.dtype, *call

        rivals = [each for each in choices if purpose(each) == purpose(first)]
        ours = problem._ours(str(first.kernel.config.dtype))
        registry = Registry().add(each.kernel for each in rivals)
        best = Dispatcher(registry).select(ours, first.kernel.arch)
        return next(each for each in rivals if each.kernel == best)


@dataclass
class ConvSetupResult:
    """`config` has been corrected, and `corrections` say how."""

    success: bool
    dispatcher: ConvDispatcher | None = None
    lib: ConvDispatcherLib | None = None
    config: ConvKernelConfig | None = None
    error: str = ""
    codegen: EnhancedConvCodegenRunner | None = None
    kernel_header: Path | None = None
    corrections: list[str] = field(default_factory=list)


def setup_conv_dispatcher(
    direction: str = "forward",
    dtype: str = "fp16",
    dims: int = 2,
    tile_n: int = 1,
    tile_k: int = 128,
    tile_c: int = 128,
    verbose: bool = True,
) -> ConvSetupResult:
    """Builds a `compv3` kernel for the GPU present."""
    what = ConvSignature(layout="nhwgc", direction=direction, num_dims=dims).dtype(dtype)
    how = ConvAlgorithm(tile_n, tile_k, tile_c, pipeline="compv3")
    return _set_up(ConvKernelConfig(what, how, ArchInfo(detect_gpu_arch())), verbose, False)


def setup_conv_dispatcher_enhanced(
    direction: str = "forward",
    dtype: str = "fp16",
    dims: int = 2,
    tile_k: int = 128,
    tile_c: int = 128,
    wave_m: int = 2,
    wave_n: int = 2,
    wave_k: int = 1,
    warp_m: int = 32,
    warp_n: int = 32,
    warp_k: int = 16,
    pipeline: str = "compv4",
    scheduler: str = "intrawave",
    epilogue: str = "cshuffle",
    arch: str = "gfx942",
    verbose: bool = True,
    auto_correct: bool = True,
    generate_kernel: bool = True,
) -> ConvSetupResult:
    """Builds this kernel. `generate_kernel` also writes its source."""
    what = ConvSignature(layout="nhwgc", direction=direction, num_dims=dims).dtype(dtype)
    how = ConvAlgorithm(1, tile_k, tile_c, pipeline=pipeline, scheduler=scheduler)
    how.wave(wave_m, wave_n, wave_k).warp(warp_m, warp_n, warp_k).epilogue = epilogue
    config = ConvKernelConfig(what, how, ArchInfo(arch))
    return _set_up(config, verbose, generate_kernel, auto_correct)


def _set_up(
    config: ConvKernelConfig, verbose: bool, writes_source: bool, corrects: bool = True
) -> ConvSetupResult:
    result = ConvSetupResult(False, config=config)
    try:
        choice, corrections = choice_of(config)
        if not corrects:
            fields = {ours: getattr(config.algorithm, name) for ours, name in FIELD_NAMES.items()}
            identity = {
                name: getattr(choice.kernel.config, name) for name in ("op", "arch", "dtype")
            }
            result.error = "; ".join(judged(fields | identity, FIELD_NAMES).errors)
        result.error = result.error or prepare([choice.kernel])[0]
    except FAILURES as error:
        result.error = str(error)
    if result.error:
        if verbose:
            print(f"  {config.name()} was not built: {result.error}")
        return result

    vars(config.algorithm).update({each.field: each.new for each in corrections if each.new})
    result.corrections = list(map(str, corrections))
    choice = replace(choice, name=config.name())
    remember(choice)
    if writes_source:
        what = config.signature
        result.codegen = EnhancedConvCodegenRunner(
            what.dtype_in, what.direction, what.num_dims, config.arch.name
        )
        result.kernel_header = result.codegen.generate_from_config(config).kernel_path
    result.lib = ConvDispatcherLib(save_choices("conv", [choice]))
    registry = ConvRegistry(result.lib)
    result.success, result.dispatcher = registry.register_kernel(config), ConvDispatcher(registry)
    if verbose:
        print(f"  {choice.kernel}", *result.corrections, sep="\n    ")
    return result


def cleanup_conv() -> None:
    """Forgets what was generated, so that a `GpuConvRunner()` selects for itself again."""
    forget_generated()


def reset_for_conv_example(verbose: bool = False) -> None:
    """As `cleanup_conv`. A stale file is never run, so none is deleted."""
    if verbose and generated:
        print(f"  Forgot {len(generated)} generated kernels")
    cleanup_conv()
