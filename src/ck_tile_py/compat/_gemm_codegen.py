"""Writes the sources of GEMM kernels, under CK's names and their targets'."""

import functools
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._errors import ConfigError, UnsupportedError
from .._generator.instance import recipe_of
from .._generator.recipe import GpuRecipe
from .._generator.targets import canonical_arch
from .._lookup import kernels_of
from ._folders import get_generated_kernels_dir, store
from ._gemm_configs import GemmConfig, GemmKernelConfig, widened
from ._gemm_correction import REFUSALS, ConfiguredGemm, config_of, configured, with_signature
from ._gemm_library import PathLike

_SIZE_CLASSES = ("compute", "memory", "latency")
_PRESETS = ("essential", "all", *_SIZE_CLASSES, "preshuffle", "multi_d")


@dataclass
class CodegenResult:
    success: bool
    output_dir: Path
    variant: str
    stdout: str = ""
    stderr: str = ""
    kernel_count: int = 0
    elapsed_seconds: float = 0.0
    instance_names: list[str] = field(default_factory=list)

    def get_generated_kernels(self) -> list[Path]:
        return [self.output_dir / f"{name}.hpp" for name in self.instance_names]

    def print_instances(self, prefix: str = "    ") -> None:
        for name in self.instance_names:
            print(prefix + name)


def _stem(gemm: ConfiguredGemm) -> str:
    """CK's name says neither the target nor B's type."""
    mixed = f"_{gemm.dtype('b')}" if gemm.dtype("b") != gemm.dtype("a") else ""
    return re.sub(r"\W", "", f"{gemm.config.name}{mixed}_{gemm.kernel.arch}")


def write_header(gemm: ConfiguredGemm, folder: Path, force: bool = False) -> Path:
    recipe = recipe_of(gemm.kernel.config)
    assert isinstance(recipe, GpuRecipe)
    return store(folder / f"{_stem(gemm)}.hpp", recipe.source, force)


def find_matching_kernel_header(config: GemmConfig) -> Path | None:
    path = get_generated_kernels_dir() / f"{_stem(configured(config))}.hpp"
    return path if path.is_file() else None


def cleanup_generated_kernels(keep_default: bool = True, verbose: bool = False) -> int:
    """Deletes the generated GEMM sources, and counts them. Compiled kernels stay in the cache."""
    kept = f"{GemmKernelConfig().name}_gfx"
    paths = get_generated_kernels_dir().glob("gemm_*.hpp")
    doomed = [path for path in paths if not (keep_default and path.name.startswith(kept))]
    for path in doomed:
        path.unlink(missing_ok=True)
    if verbose:
        print(f"  Deleted {len(doomed)} generated sources")
    return len(doomed)


def _size_class(tile_m: int) -> str:
    return "compute" if tile_m >= 256 else "memory" if tile_m >= 128 else "latency"


def _built_in(variant: str, dtype: str, layout: str, arch: str) -> list[GemmKernelConfig]:
    """Our sets' kernels for these operands, as configs of this variant."""
    plain = with_signature(GemmKernelConfig(), dtype, layout, arch, variant=variant)
    wanted = configured(plain).kernel.config
    found = (kernel.config for kernel in kernels_of(canonical_arch(arch)).values())
    return [
        with_signature(config_of(each), dtype, layout, arch, variant=variant)
        for each in found
        if (each.op, each.dtype, each.layout) == ("gemm", wanted.dtype, wanted.layout)
        and (each.pipeline == "preshuffle") == (variant == "preshuffle")
        and not (each.block_scales or each.dtype_b or each.tf32)
    ] or [plain]


def preset_configs(preset: str, arch: str) -> list[GemmKernelConfig]:
    words = re.fullmatch(rf"(\w+)_([rc]{{3}})_({'|'.join(_PRESETS)})", preset)
    if not words:
        raise ConfigError(
            f"preset is {preset!r}, but must be like 'fp16_rcr_essential', "
            f"and end in one of {', '.join(_PRESETS)}"
        )
    dtype, layout, kind = words.groups()
    variant = kind if kind in CodegenRunner.VARIANTS else "standard"
    found = _built_in(variant, dtype, layout, arch)
    return [c for c in found if kind not in _SIZE_CLASSES or kind == _size_class(c.tile_m)]


class CodegenRunner:
    """Our generator runs in this process and compiles nothing, so it needs no path or workers."""

    VARIANTS = ("standard", "preshuffle", "multi_d")

    def __init__(
        self,
        codegen_path: PathLike | None = None,
        output_dir: PathLike | None = None,
        datatype: str = "fp16",
        layout: str = "rcr",
        gpu_target: str = "gfx942",
        max_workers: int | None = None,
    ) -> None:
        self.codegen_path, self.max_workers = codegen_path, max_workers
        self.output_dir = Path(output_dir or get_generated_kernels_dir())
        self.datatype, self.layout, self.gpu_target = datatype, layout, gpu_target

    def generate(
        self,
        variant: str = "standard",
        output_dir: PathLike | None = None,
        extra_args: Sequence[str] | None = None,
        show_instances: bool = False,
    ) -> CodegenResult:
        """The kernels of our built-in sets for this runner's type, layout and target."""

        def configs() -> list[GemmKernelConfig]:
            if extra_args:
                raise UnsupportedError(f"extra_args is {extra_args}, but those are CK's own flags")
            return _built_in(variant, self.datatype, self.layout, self.gpu_target)

        return self._write(variant, configs, output_dir, show_instances)

    def generate_all(self, output_dir: PathLike | None = None) -> list[CodegenResult]:
        return self.generate_all_parallel(output_dir, verbose=False)

    def generate_all_parallel(
        self,
        output_dir: PathLike | None = None,
        variants: Iterable[str] | None = None,
        verbose: bool = True,
        show_instances: bool = False,
    ) -> list[CodegenResult]:
        batch = [{"variant": each, "output_dir": output_dir} for each in variants or self.VARIANTS]
        return self.generate_batch_parallel(batch, verbose, show_instances)

    def generate_batch_parallel(
        self, batch: Iterable[Mapping[str, Any]], verbose: bool = True, show_instances: bool = False
    ) -> list[CodegenResult]:
        """An entry may give variant, datatype, layout, gpu_target, output_dir and extra_args."""
        results = []
        for entry in batch:
            names = ("output_dir", "datatype", "layout", "gpu_target")
            runner = CodegenRunner(**{name: entry.get(name) or vars(self)[name] for name in names})
            variant, flags = entry.get("variant", "standard"), entry.get("extra_args")
            results.append(runner.generate(variant, None, flags, show_instances))
        return _reported(results, verbose)

    def generate_configs_parallel(
        self,
        configs: Iterable[GemmConfig],
        output_dir: PathLike | None = None,
        verbose: bool = True,
        show_instances: bool = False,
    ) -> list[CodegenResult]:
        results = [self.generate_from_config(c, output_dir, False, show_instances) for c in configs]
        return _reported(results, verbose)

    def generate_from_config(
        self,
        config: GemmConfig,
        output_dir: PathLike | None = None,
        force: bool = False,
        show_instances: bool = False,
    ) -> CodegenResult:
        """That one kernel. `stdout` has its corrections."""
        label = f"config:{widened(config).tile_str}"
        return self._write(label, lambda: [config], output_dir, show_instances, force)

    def generate_preselected(
        self, preset: str = "fp16_rcr_essential", output_dir: PathLike | None = None
    ) -> CodegenResult:
        """A preset is a type, a layout and a kind, and takes its kernels from our built-in sets."""
        configs = functools.partial(preset_configs, preset, self.gpu_target)
        return self._write(f"preselected:{preset}", configs, output_dir, False)

    def ensure_kernels_exist(self) -> bool:
        return bool(self.list_kernels()) or self.generate().success

    def list_kernels(self) -> list[Path]:
        return sorted(self.output_dir.glob("gemm_*.hpp"))

    def categorize_kernels(self) -> dict[str, Any]:
        """The files by variant, and the standard ones by `tile_m`; and two counts."""
        paths = self.list_kernels()
        kinds: dict[str, list[Path]] = {kind: [] for kind in _PRESETS[2:]}
        for path in paths:
            if "_preshuffle" in path.name or "_multid_" in path.name:
                kinds["multi_d" if "_multid_" in path.name else "preshuffle"].append(path)
            elif tile := re.search(r"_(\d+)x\d+x\d+", path.name):
                kinds[_size_class(int(tile[1]))].append(path)
        standard = sum(len(kinds[kind]) for kind in _SIZE_CLASSES)
        return {"total": len(paths), "standard": standard, **kinds}

    def _write(
        self,
        label: str,
        configs: Callable[[], Sequence[GemmConfig]],
        output_dir: PathLike | None,
        shows: bool,
        force: bool = False,
    ) -> CodegenResult:
        started = time.perf_counter()
        result = CodegenResult(False, Path(output_dir or self.output_dir), label)
        try:
            gemms = list(map(configured, configs()))
            stems = [write_header(gemm, result.output_dir, force).stem for gemm in gemms]
        except (*REFUSALS, OSError) as error:
            return replace(result, stderr=str(error))
        result.success, result.instance_names = True, list(dict.fromkeys(stems))
        result.kernel_count = len(result.instance_names)
        result.stdout = "".join(f"Corrected {c}\n" for gemm in gemms for c in gemm.corrections)
        result.elapsed_seconds = time.perf_counter() - started
        if shows:
            result.print_instances()
        return result


def _reported(results: list[CodegenResult], verbose: bool) -> list[CodegenResult]:
    for each in results if verbose else ():
        print(
            f"  {each.variant}: {f'{each.kernel_count} kernels' if each.success else each.stderr}"
        )
    return results
