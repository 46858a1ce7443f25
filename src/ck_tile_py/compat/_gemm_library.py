"""What stands for one of CK's shared libraries: some configs, and a small file that lists them."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._dispatcher import Dispatcher
from .._errors import ConfigError, UnsupportedError
from .._generator.export import export_json
from .._interop import numpy_dtype
from .._problems import GemmProblem
from .._registry import Registry, _now
from ._execution import detect_gpu_arch, placement_of, prepare, warn
from ._folders import get_build_dir, store
from ._gemm_configs import GemmConfig, GemmKernelConfig
from ._gemm_correction import ConfiguredGemm, configured
from ._gemm_running import checked_sizes, run_gemm
from ._storage import dtype_held

_FORMAT_VERSION = 1
PathLike = str | os.PathLike[str]


def configured_aloud(config: GemmConfig) -> ConfiguredGemm:
    """For a caller that has no other way to report the corrections."""
    gemm = configured(config)
    if gemm.corrections:
        changes = "; ".join(map(str, gemm.corrections))
        warn(f"a config was corrected to {gemm.config.name}: {changes}")
    return gemm


def chosen(gemms: Sequence[ConfiguredGemm], sizes: Sequence[int], A: Any = None) -> ConfiguredGemm:
    """The cost model's best of those like the first that suits the sizes, A's type and the GPU."""
    sizes, given = checked_sizes(*sizes), getattr(A, "dtype", None)
    dtype = dtype_held(given)
    able = [gemm for gemm in gemms if not gemm.misfit(sizes)] or gemms[:1]
    registered, usable = ({gemm.dtype("a") for gemm in each} for each in (gemms, able))
    if dtype in registered - usable:
        warn(f"no {dtype} kernel takes the sizes {sizes}, so A is converted for another")
    if len(able) == 1:
        return able[0]

    def distance(gemm: ConfiguredGemm) -> tuple[bool, int, bool]:
        lost_bytes = getattr(given, "itemsize", 0) - numpy_dtype(gemm.dtype("a")).itemsize
        is_absent = not placement_of(gemm.kernel.arch).is_configured
        return gemm.dtype("a") != dtype, max(lost_bytes, 0), is_absent

    def signature(gemm: ConfiguredGemm) -> tuple[str, ...]:
        return gemm.kernel.arch, gemm.config.layout, *map(gemm.dtype, "abc")

    first = min(able, key=distance)
    rivals = [gemm for gemm in able if signature(gemm) == signature(first)]
    arch, layout, a, b, c = signature(first)
    problem = GemmProblem(*sizes, a, layout, dtype_b=b, out_dtype=c, schedule="data_parallel")
    registry = Registry().add(gemm.kernel for gemm in rivals)
    try:
        best = Dispatcher(registry).select(problem, arch)
    except UnsupportedError:
        return first  # Its run gives the reason.
    return next(gemm for gemm in rivals if gemm.kernel == best)


def name_chosen(gemms: Sequence[ConfiguredGemm], sizes: Sequence[int]) -> str | None:
    """None if none of them takes these sizes."""
    if not gemms or any(size < 0 for size in sizes):
        return None
    gemm = chosen(gemms, sizes)
    return None if gemm.misfit(sizes) else gemm.config.name


class DispatcherLib:
    """Any number of GEMM kernels. `path` names a file from which `load` makes the same again."""

    def __init__(self, configs: Iterable[GemmConfig]) -> None:
        self._gemms = [configured_aloud(config) for config in configs]
        self._path: Path | None = None
        if not self._gemms:
            raise ValueError("configs is empty, but a library needs a kernel")

    @classmethod
    def find(cls) -> Path:
        """The library of the default config, for the GPU present."""
        return _default().path

    @classmethod
    def load(cls, path: PathLike | None = None) -> "DispatcherLib | None":
        """None, with a warning, for a file that is absent or is no library of ours."""
        try:
            return _default() if path is None else read_library(path)
        except (OSError, ConfigError, UnsupportedError) as error:
            warn(str(error), RuntimeWarning)
            return None

    @classmethod
    def compile(cls, output_path: PathLike | None = None) -> Path | None:
        """Compiles the default library. None, with a warning, if that fails."""
        lib = cls.auto()
        if lib is None:
            return None
        return store(Path(output_path), lib._text()) if output_path else lib.path

    @classmethod
    def auto(cls, recompile: bool = False) -> "DispatcherLib | None":
        """The default library, compiled. The cache is never stale, so `recompile` adds nothing."""
        lib = _default()
        return lib if lib.initialize() else None

    @property
    def path(self) -> Path:
        if self._path:
            return self._path
        text = self._text()
        key = hashlib.sha256(text.encode()).hexdigest()[:16]
        first = self._gemms[0].kernel.name
        return store(get_build_dir() / "libraries" / f"lib{first}-{key}.json", text)

    def _text(self) -> str:
        kernels = [asdict(gemm.config) for gemm in self._gemms]
        document = {"format_version": _FORMAT_VERSION, "gemm_library": kernels}
        return json.dumps(document, indent=2, default=_plain) + "\n"

    def initialize(self) -> bool:
        """Compiles the kernels for where they will run. A failure gives a warning."""
        errors = list(filter(None, prepare([gemm.kernel for gemm in self._gemms])))
        if errors:
            warn(errors[0], RuntimeWarning)
        return not errors

    @property
    def kernel_names(self) -> list[str]:
        return [gemm.config.name for gemm in self._gemms]

    def get_kernel_count(self) -> int:
        return len(self._gemms)

    def get_kernel_name(self) -> str:
        """The first kernel's."""
        return self.kernel_names[0]

    def is_supported(self, M: int, N: int, K: int) -> bool:
        return self.select_kernel(M, N, K) is not None

    def select_kernel(self, M: int, N: int, K: int) -> str | None:
        return name_chosen(self._gemms, (M, N, K))

    def run_gemm(
        self, A: NDArray[Any], B: NDArray[Any], C: NDArray[Any], M: int, N: int, K: int
    ) -> tuple[int, float]:
        """The status and the time in ms. The arrays are buffers, in the kernel's own layout."""
        gemm = chosen(self._gemms, (M, N, K), A)
        a, b, c = (
            _in_buffer(name, array, shape, gemm.dtype(name.lower()), order)
            for name, array, shape, order in zip(
                "ABC", (A, B, C), ((M, K), (K, N), (M, N)), gemm.config.layout, strict=True
            )
        )
        if not c.flags.writeable or (c.dtype.kind in "iub" and c.dtype.name != gemm.dtype("c")):
            raise ValueError(f"C must be writable, and able to hold {gemm.dtype('c')}")
        result = run_gemm(gemm, a, b, (M, N, K))
        if result.success:
            c[...] = result.output
        return result.status, result.time_ms

    def export_json(self) -> str:
        """Our export, which has all of CK's keys, with CK's names for the kernels."""
        kernels = [(gemm.kernel.config, 0) for gemm in self._gemms]
        signatures = list(map(_signature_of, self._gemms))
        document = json.loads(export_json("default", _now(), kernels, signatures))
        document["metadata"] |= {"export_version": "1.0", "dispatcher_version": "1.0.0"}
        for entry, name, gemm in zip(
            document["kernels"], self.kernel_names, self._gemms, strict=True
        ):
            entry |= {"name": name, "identifier": name.removeprefix("gemm_")}
            entry["algorithm"]["persistent"] = bool(gemm.config.persistent)
        return json.dumps(document, indent=2)

    export_registry_json = export_json

    def cleanup(self) -> None:
        """A library holds no memory between runs, and stays usable."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.kernel_names)})"


def _signature_of(gemm: ConfiguredGemm) -> dict[str, Any]:
    """What a config says and its kernel does not, as we give that with each call."""
    config = gemm.config
    signature: dict[str, Any] = {"dtype_c": gemm.dtype("c"), "grouped": config.variant == "grouped"}
    if config.variant == "multi_d":
        signature["elementwise_op"] = config.elementwise_op
        signature["num_d_tensors"] = int(config.num_d_tensors)
    return signature


def _default() -> DispatcherLib:
    """CK's default, corrected in silence where the GPU needs it, as nobody asked for its sizes."""
    return DispatcherLib([configured(GemmKernelConfig(gfx_arch=detect_gpu_arch())).config])


def _plain(value: Any) -> Any:
    """A config may hold NumPy's numbers and types."""
    return value.item() if isinstance(value, np.generic) else np.dtype(value).name


def read_library(path: PathLike) -> DispatcherLib:
    try:
        document = json.loads(Path(path).read_bytes())
        version = document["format_version"]
        if version > _FORMAT_VERSION:
            raise ConfigError(f"{path} has format_version {version}; upgrade ck_tile_py")
        configs = [GemmKernelConfig(**entry) for entry in document["gemm_library"]]
    except ConfigError:
        raise
    except (ValueError, LookupError, TypeError):
        raise ConfigError(
            f"{path} is no library of ck_tile_py's, and CK's own are never loaded; "
            "take the path that a setup function gives"
        ) from None
    lib = DispatcherLib(configs)
    lib._path = Path(path)
    return lib


def _in_buffer(
    argument: str, array: NDArray[Any], shape: tuple[int, int], dtype: str, order: str
) -> NDArray[Any]:
    """The matrix in an array's memory. Unsigned integers are the bits of a type NumPy lacks."""
    if not isinstance(array, np.ndarray) or not array.flags.forc:
        raise ValueError(f"{argument} must be a contiguous NumPy array")
    if array.size != shape[0] * shape[1]:
        raise ValueError(f"{argument} has {array.size} elements, but M, N and K make it {shape}")
    flat = array.ravel("K")
    if flat.dtype.kind == "u" and dtype != "int8" and flat.itemsize == numpy_dtype(dtype).itemsize:
        flat = flat.view(numpy_dtype(dtype))
    return flat.reshape(shape, order="C" if order == "r" else "F")
