"""Runs a configured GEMM on a script's arrays, in the types and layouts of its config."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _gemm
from .._errors import BuildError, ConfigError, DeviceError, UnsupportedError
from .._generator.targets import CPU, canonical_arch
from .._interop import numpy_dtype
from .._kernel import Kernel
from .._problems import whole_number
from .._schedules import DataParallel, Schedule, StreamK
from ._execution import execute, failure
from ._gemm_configs import order_of
from ._gemm_correction import EPILOGUES, ConfiguredGemm
from ._storage import operand

OK, FAILED, NO_KERNEL = 0, -1, -2


@dataclass
class GemmResult:
    """`kernel_name` is CK's name for the configured kernel, or ours for one that ran in its place.

    In the simulator, `time_ms` and `tflops` are NaN. A failed run's `output` is empty.
    """

    output: Any
    time_ms: float
    status: int
    tflops: float
    kernel_name: str
    device: str = ""
    kernel: Kernel | None = None
    error: str = ""
    times_ms: tuple[float, ...] = ()
    """Of each timed call. `time_ms` is their mean."""

    @property
    def success(self) -> bool:
        return self.status == OK

    @property
    def C(self) -> Any:
        return self.output


class GroupedGemmResult(GemmResult):
    @property
    def outputs(self) -> list[NDArray[Any]]:
        return list(self.output)


_Result = TypeVar("_Result", bound=GemmResult)


class _Weight(np.ndarray[Any, Any]):
    """A read-only weight that keeps its shuffled copy for each device and type."""

    # Views and results of arithmetic have other values, and so keep none.
    copies: dict[tuple[str, str], _gemm.PreshuffledWeight] | None = None

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def is_preshuffle_supported(arch: str) -> bool:
    try:
        return canonical_arch(arch) != CPU
    except ConfigError:
        return False


def preshuffle_weight_matrix(
    B: ArrayLike, warp_tile_n: int, warp_tile_k: int, arch: str = "gfx942"
) -> NDArray[Any]:
    """A read-only copy of B, (K, N), which a preshuffle kernel's first run shuffles for all runs.

    NumPy still reads B's own values from it, as the shuffled order is the device's.
    """
    canonical_arch(arch)
    weight = np.array(B).view(_Weight)
    if weight.ndim != 2:
        raise ValueError(f"B has shape {weight.shape}, but must be a matrix")
    tiles = {"warp_tile_k": warp_tile_k, "warp_tile_n": warp_tile_n}
    for side, size, (name, tile) in zip("KN", weight.shape, tiles.items(), strict=True):
        if size % whole_number(name, tile, 1, 1 << 31):
            raise ValueError(f"{side} is {size}, but must be divisible by {name}, {tile}")
    weight.copies, weight.flags.writeable = {}, False
    return weight


def checked_sizes(M: int, N: int, K: int) -> tuple[int, int, int]:
    m, n, k = (whole_number(*each, 0, 1 << 62) for each in (("M", M), ("N", N), ("K", K)))
    return m, n, k


def _matrix(
    argument: str, array: ArrayLike, shape: tuple[int, int], dtype: str, order: str
) -> NDArray[Any]:
    values = operand(argument, array, dtype)
    if values.shape != shape:
        raise ValueError(f"{argument} has shape {values.shape}, but M, N and K make it {shape}")
    return np.asarray(values, order="C" if order == "r" else "F")


def _arrays(
    gemm: ConfiguredGemm, A: ArrayLike, B: ArrayLike, sizes: Sequence[int], out_dtype: str
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    (m, n, k), layout = checked_sizes(*sizes), gemm.config.layout
    a = _matrix("A", A, (m, k), gemm.dtype("a"), layout[0])
    b = _matrix("B", B, (k, n), gemm.dtype("b"), layout[1])
    return a, b, np.empty((m, n), numpy_dtype(out_dtype), "C" if layout[2] == "r" else "F")


def _schedule(gemm: ConfiguredGemm, is_configured: bool) -> Schedule | None:
    config = gemm.config
    if config.variant == "stream_k":
        return StreamK(config.reduction_strategy, bool(config.persistent))
    return DataParallel(bool(config.persistent)) if is_configured else None


def run_gemm(
    gemm: ConfiguredGemm,
    A: ArrayLike,
    B: ArrayLike,
    sizes: Sequence[int],
    Ds: Sequence[ArrayLike] | None = None,
    out_dtype: str | None = None,
    **timing: Any,
) -> GemmResult:
    """A is (M, K) and B (K, N), whatever the layout. `timing` has the keywords of `execute`."""
    config, out_dtype = gemm.config, out_dtype or gemm.dtype("c")
    a, b, out = _arrays(gemm, A, B, sizes, out_dtype)
    keywords: dict[str, Any] = {"out": out, "out_dtype": out_dtype}
    if Ds is None and config.variant == "multi_d" and config.elementwise_op != "PassThrough":
        Ds = ()
    if Ds is not None:
        if len(Ds) != config.num_d_tensors:
            raise ValueError(
                f"Ds has {len(Ds)} tensors, but the kernel takes {config.num_d_tensors}"
            )
        shape, order = (len(a), b.shape[1]), order_of(config, "d_layout")
        keywords["d"] = [_matrix(f"Ds[{i}]", d, shape, out_dtype, order) for i, d in enumerate(Ds)]
        keywords |= EPILOGUES[config.elementwise_op]
    kept = B.copies if isinstance(B, _Weight) and not B.flags.writeable else None
    copies = {} if kept is None else kept

    def call(device: str, kernel: Kernel | None) -> NDArray[Any]:
        weight: Any = b
        if kernel and kernel.config.pipeline == "preshuffle" and config.layout == "rcr":
            if (key := (device, gemm.dtype("b"))) not in copies:
                copies[key] = _gemm.preshuffle(b, device=device)
            weight = copies[key]
        schedule = _schedule(gemm, kernel is not None)
        return _gemm.gemm(a, weight, device=device, kernel=kernel, schedule=schedule, **keywords)

    return _result(GemmResult, gemm, call, [sizes], timing)


def run_grouped(
    gemm: ConfiguredGemm,
    A_list: Sequence[ArrayLike],
    B_list: Sequence[ArrayLike],
    groups: Sequence[Sequence[int]],
    **timing: Any,
) -> GroupedGemmResult:
    if not len(A_list) == len(B_list) == len(groups) > 0:
        raise ValueError(
            f"A_list has {len(A_list)} matrices, B_list {len(B_list)} and the problem "
            f"{len(groups)} groups, but all must have the same number, and at least one"
        )
    each_group = zip(A_list, B_list, groups, strict=True)
    arrays = [_arrays(gemm, A, B, sizes, gemm.dtype("c")) for A, B, sizes in each_group]
    a, b, out = map(list, zip(*arrays, strict=True))
    call = functools.partial(
        _gemm.grouped_gemm, a, b, out=out, out_dtype=gemm.dtype("c"), schedule=_schedule(gemm, True)
    )
    return _result(GroupedGemmResult, gemm, call, groups, timing)


def _result(
    kind: type[_Result],
    gemm: ConfiguredGemm,
    call: Callable[..., Any],
    products: Sequence[Sequence[int]],
    timing: dict[str, Any],
) -> _Result:
    try:
        if reason := next(filter(None, map(gemm.misfit, products)), None):
            raise UnsupportedError(reason)
        run = execute(call, gemm.kernel, **timing)
    except (BuildError, DeviceError, UnsupportedError) as error:
        reason = failure(gemm.config.name, error)
        status = NO_KERNEL if isinstance(error, UnsupportedError) else FAILED
        return kind(np.empty((0, 0)), math.nan, status, math.nan, "", error=reason)
    name = gemm.config.name if run.is_configured else run.kernel_name
    speed = run.tflops(sum(2 * math.prod(map(int, sizes)) for sizes in products))
    return kind(run.value, run.time_ms, OK, speed, name, run.device, run.kernel, "", run.times_ms)
