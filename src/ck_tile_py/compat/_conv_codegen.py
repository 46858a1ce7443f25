"""From a config of `conv_utils` to its kernel, and to the file of that kernel's source."""

import math
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

from .._activation import Clamp
from .._conv_problem import FORWARD
from .._errors import ConfigError
from .._generator.config import Correction, dtype_spelt
from .._generator.instance import recipe_of
from .._generator.recipe import GpuRecipe
from ._configs import renamed
from ._conv_config import ArchInfo, ConvAlgorithm, ConvKernelConfig, ConvKernelSet, ConvSignature
from ._conv_kernels import (
    ConvChoice,
    checked_ndim,
    conv_dtype,
    has_channels_first,
    nearest_conv_kernel,
    op_of,
    word_of,
)
from ._conv_validation import OLDER_TILE, OLDER_WARP
from ._execution import detect_gpu_arch, warn
from ._folders import get_generated_kernels_dir, store
from ._own_choice import FAILURES
from ._refusals import refusal

_SAME_NAMES = ("wave_m", "wave_n", "wave_k", "pipeline", "scheduler", "epilogue")
FIELD_NAMES = {**OLDER_TILE, **OLDER_WARP, **{name: name for name in _SAME_NAMES}}

# CK's runners take no config, and run what was last built into its one library. Newest first.
generated: list[ConvChoice] = []
# Why the last config was refused, if it was.
last_refusal: list[str] = []


def choice_of(config: ConvKernelConfig) -> tuple[ConvChoice, list[Correction]]:
    what, how = config.signature, config.algorithm
    _refuse_what_we_lack(what, how)
    op, element_op = op_of("direction", what.direction), _element_op(what.out_element_op)
    if element_op != "passthrough" and op != FORWARD:
        raise refusal("out_element_op", what.out_element_op, "an operation on a gradient")
    clamp = None
    if element_op == "biasclamp" and (how.clamp_min, how.clamp_max) != (-math.inf, math.inf):
        clamp = list(vars(Clamp(how.clamp_min, how.clamp_max)).values())
    fields = {ours: getattr(how, name) for ours, name in FIELD_NAMES.items()}
    fields |= {"op": op, "arch": config.arch.name, "dtype": what.dtype_in}
    kernel, errors, fitted = nearest_conv_kernel(fields)
    choice = ConvChoice(
        config.name(),
        kernel,
        ndim=checked_ndim("num_dims", what.num_dims),
        channels_first=has_channels_first(what.layout),
        has_bias=element_op != "passthrough",
        clamp=clamp,
        split_k=int(how.split_k),
        persistent=bool(how.persistent),
    )
    return choice, renamed([*errors, *fitted], FIELD_NAMES)


def _element_op(word: object) -> str:
    return word_of(word).replace("_", "")


def _refuse_what_we_lack(what: ConvSignature, how: ConvAlgorithm) -> None:
    dtype = conv_dtype("dtype_in", what.dtype_in)
    for name in ("dtype_wei", "dtype_out"):
        if conv_dtype(name, given := getattr(what, name)) != dtype:
            raise refusal(name, given, f"a convolution that mixes it with {dtype}")
    if dtype_spelt(word_of(what.dtype_acc)) != "fp32":
        raise refusal("dtype_acc", what.dtype_acc, "sums of that type")
    for name in ("in_element_op", "wei_element_op", "out_element_op"):
        served = ("passthrough", *(("bias", "biasclamp") if name == "out_element_op" else ()))
        if _element_op(given := getattr(what, name)) not in served:
            raise refusal(name, given, "a convolution with that operation")
    if how.use_structured_sparsity:
        raise refusal("use_structured_sparsity", True, "structured sparsity")
    # With atomic_add, CK sums its splits into zeros, so the result is the same.
    if word_of(how.memory_op) not in ("set", "atomic_add"):
        raise refusal("memory_op", how.memory_op, "combining a result with the old one")


def remember(choice: ConvChoice) -> None:
    generated[:] = [choice, *(each for each in generated if each != choice)]
    last_refusal.clear()


def forget_generated() -> None:
    generated.clear()
    last_refusal.clear()


@dataclass
class ConvCodegenResult:
    """`stdout` has the config's corrections, and `stderr` the reason for a failure."""

    success: bool
    output_dir: Path | None = None
    kernel_path: Path | None = None
    kernel_count: int = 0
    stdout: str = ""
    stderr: str = ""
    elapsed_seconds: float = 0.0


class EnhancedConvCodegenRunner:
    """Writes a config's kernel, which a `GpuConvRunner()` then runs. The config alone counts."""

    def __init__(
        self,
        datatype: str = "fp16",
        direction: str = "forward",
        ndim: int = 2,
        gpu_target: str = "gfx942",
    ) -> None:
        self.datatype, self.direction, self.ndim = datatype, direction, ndim
        self.gpu_target = gpu_target
        self.output_dir = get_generated_kernels_dir()

    def generate_from_config(
        self,
        config: ConvKernelConfig,
        output_dir: str | os.PathLike[str] | None = None,
        force: bool = False,
        show_instances: bool = False,
    ) -> ConvCodegenResult:
        started = time.perf_counter()
        result = ConvCodegenResult(False, folder := Path(output_dir or self.output_dir))
        try:
            choice, corrections = choice_of(config)
            recipe = recipe_of(choice.kernel.config)
            if not isinstance(recipe, GpuRecipe):
                raise ConfigError("the target is cpu, whose kernels are built in, with no source")
            result.kernel_path = store(folder / _file_name(choice), recipe.source, force)
        except FAILURES as error:
            last_refusal[:] = [str(error)]
            return replace(result, stderr=str(error))
        remember(choice)
        if show_instances:
            print(f"  {choice.kernel}")
        result.stdout = "".join(f"Corrected {each}\n" for each in corrections)
        seconds = time.perf_counter() - started
        return replace(result, success=True, kernel_count=1, elapsed_seconds=seconds)


class ConvCodegenRunner:
    """The same, with a path for a result: None, with a warning, if the config is refused."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.output_dir = get_generated_kernels_dir()

    def generate(self, config: ConvKernelConfig) -> Path | None:
        runner = EnhancedConvCodegenRunner()
        result = runner.generate_from_config(config, self.output_dir, False, self.verbose)
        if not result.success:
            warn(f"{config.name()} was not generated: {result.stderr}", UserWarning)
        return result.kernel_path

    def generate_set(self, kernel_set: ConvKernelSet, parallel: bool = True) -> list[Path]:
        """Nothing is compiled here, so nothing would gain by running in parallel."""
        return list(filter(None, map(self.generate, kernel_set)))


def find_matching_conv_kernel_header(
    dtype: str = "fp16",
    conv_type: str = "forward",
    ndim: int = 2,
    pipeline: str = "compv3",
    scheduler: str = "intrawave",
    tile_k: int = 128,
    tile_c: int = 128,
    wave_m: int = 2,
    wave_n: int = 2,
    wave_k: int = 1,
) -> Path | None:
    """The generated source of just this kernel, for the GPU present."""
    what = ConvSignature(direction=conv_type, num_dims=ndim).dtype(dtype)
    how = ConvAlgorithm(1, tile_k, tile_c, pipeline=pipeline, scheduler=scheduler)
    config = ConvKernelConfig(what, how.wave(wave_m, wave_n, wave_k), ArchInfo(detect_gpu_arch()))
    try:
        path = get_generated_kernels_dir() / _file_name(choice_of(config)[0])
    except FAILURES:
        return None
    return path if path.is_file() else None


def cleanup_generated_conv_kernels(keep_default: bool = True, verbose: bool = False) -> int:
    """Deletes the generated sources, and counts them. Compiled kernels stay in the cache."""
    kept = f"{ConvKernelConfig().name()}-"
    paths = get_generated_kernels_dir().glob("conv_*.hpp")
    doomed = [path for path in paths if not (keep_default and path.name.startswith(kept))]
    for path in doomed:
        path.unlink(missing_ok=True)
    forget_generated()
    if verbose:
        print(f"  Deleted {len(doomed)} generated sources")
    return len(doomed)


def _file_name(choice: ConvChoice) -> str:
    """CK's name says neither the target nor the waves, so ours follows it."""
    stem = "".join(each for each in choice.name if each.isalnum() or each == "_")
    return f"{stem}-{choice.kernel.name}.hpp"
