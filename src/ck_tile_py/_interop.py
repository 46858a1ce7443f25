"""The paths of argument handling that need not be fast. The native modules call these by name."""

import contextlib
import numbers
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _runtime
from ._errors import UnsupportedError
from ._generator.config import LIBRARY_NAMES
from ._generator.config import our_dtype_name as our_dtype_name
from ._generator.targets import canonical_arch as canonical_arch

# DLPack's device types.
_CUDA = (2, 13)
_ROCM = 10


def dtype_name(dtype: Any, argument: str) -> str:
    if name := our_dtype_name(dtype):
        return name
    raise TypeError(f"{argument} is {dtype!r}, but must be one of {', '.join(LIBRARY_NAMES)}")


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in ("fp32", "fp16", "int8", "int32"):
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(LIBRARY_NAMES[name])


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or _library_of(value) == "ml_dtypes"


def real_number(argument: str, value: Any) -> float:
    # Not arrays: reading one from a GPU would synchronise.
    if not is_number(value):
        raise TypeError(f"{argument} is a {type(value).__name__}, but must be a real number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{argument} is too large for fp32") from None


def _library_of(value: Any) -> str:
    for base in type(value).__mro__:
        name = base.__module__.partition(".")[0]
        if name in ("torch", "cupy", "jax", "jaxlib"):
            return name.removesuffix("lib")
    return type(value).__module__.partition(".")[0]


def _host_array(array: Any, kinds: str) -> NDArray[Any] | None:
    """As NumPy sees it, if it is on the host and its type is of one of these kinds."""
    if _library_of(array) == "torch":
        array = array.detach()
    try:
        values = array if isinstance(array, np.ndarray) else np.from_dlpack(array)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None
    return values if values.dtype.kind in kinds and not np.ma.isMaskedArray(values) else None


def _is_table(values: Sequence[Any]) -> bool:
    return bool(values) and all(isinstance(row, list | tuple) for row in values)


def _integers(argument: str, values: Sequence[Any]) -> list[int]:
    if {*map(type, values)} <= {int}:
        return list(values)
    for index, value in enumerate(values):
        if not isinstance(value, numbers.Integral) or isinstance(value, bool):
            raise TypeError(
                f"{argument}[{index}] is a {type(value).__name__}, but must be an integer"
            )
    return [int(value) for value in values]


def host_integers(argument: str, given: Any, dtype: str) -> NDArray[Any] | None:
    """A list, or a host array of any integer type, as `dtype`. None for anything else.

    The shorter rows of a list of lists are padded with -1.
    """
    values: list[Any]
    if not isinstance(given, list | tuple):
        if (array := _host_array(given, "iu")) is None:
            return None
        if np.array_equal(converted := array.astype(dtype), array):
            return converted
        values = array.tolist()
    elif _is_table(given):
        rows = [_integers(f"{argument}[{index}]", row) for index, row in enumerate(given)]
        width = max(map(len, rows))
        values = [row + [-1] * (width - len(row)) for row in rows]
    else:
        values = _integers(argument, given)
    with contextlib.suppress(OverflowError):
        wide = np.array(values, np.int64)
        if wide.dtype == dtype or np.array_equal(wide.astype(dtype), wide):
            return wide.astype(dtype, copy=False)
    exact = np.array(values, object)
    raise ValueError(
        f"the values of {argument} lie from {exact.min()} to {exact.max()}, but must fit {dtype}"
    )


def host_offsets(offsets: Any) -> NDArray[np.int32] | None:
    return host_integers("offsets", offsets, "int32")


def _reals(argument: str, values: Sequence[Any]) -> list[float]:
    return [real_number(f"{argument}[{index}]", value) for index, value in enumerate(values)]


def host_reals(argument: str, given: Any) -> NDArray[np.float32] | None:
    """A list, or a host array of floats, as fp32. None for anything else."""
    values: NDArray[Any] | None
    if not isinstance(given, list | tuple):
        values = _host_array(given, "f")
    elif not _is_table(given):
        values = np.array(_reals(argument, given))
    elif len(set(map(len, given))) == 1:
        values = np.array([_reals(f"{argument}[{index}]", row) for index, row in enumerate(given)])
    else:
        raise ValueError(f"{argument} has rows of unlike lengths, but they must have one length")
    if values is None:
        return None
    with np.errstate(over="ignore"):
        narrowed = values.astype(np.float32)
    if (lost := values[np.isinf(narrowed) & np.isfinite(values)]).size:
        raise ValueError(f"{argument} has {lost[0]}, which fp32 cannot hold")
    return narrowed


def stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, numbers.Integral) or isinstance(handle, bool):
        raise TypeError(
            f"stream is a {type(stream).__name__}, but must be an integer handle, "
            "or a PyTorch or CuPy stream"
        )
    return int(handle)


def current_stream(array: Any) -> int:
    library = _library_of(array)
    if library == "torch":
        return stream_handle(sys.modules["torch"].cuda.current_stream(array.device))
    if library == "cupy":
        return stream_handle(sys.modules["cupy"].cuda.get_current_stream(array.device.id))
    return 0


def export(argument: str, array: Any, stream: int | None) -> Any:
    """A DLPack capsule whose data is ready on `stream`, by default the array's current one."""
    if not hasattr(array, "__dlpack__") or isinstance(array, type):
        raise TypeError(
            f"{argument} is a {type(array).__name__}, but must be a NumPy, PyTorch or DLPack array"
        )
    if _library_of(array) == "torch":
        array = array.detach()
    try:
        device_type = array.__dlpack_device__()[0]
        options = {}
        if device_type in (*_CUDA, _ROCM):
            handle = current_stream(array) if stream is None else stream
            # DLPack calls CUDA's default stream 1.
            options["stream"] = handle or int(device_type != _ROCM)
        try:
            return array.__dlpack__(max_version=(1, 0), **options)
        except TypeError:
            return array.__dlpack__(**options)
    except (BufferError, RuntimeError) as error:
        raise TypeError(
            f"{argument} is not a dense array that DLPack can carry: {error}"
        ) from error


_held: dict[_runtime.Marker, object] = {}


def hold_until_done(loans: list[tuple[Any, Any]], stream: int) -> None:
    """Keeps arrays and their capsules until a later call finds that `stream` has used them.

    Their library might otherwise reuse the memory on a stream of its own. CuPy would not, and
    freeing memory of ours waits for the device.
    """
    if others := [loan for loan in loans if _library_of(loan[0]) not in ("cupy", "ck_tile_py")]:
        for marker in list(_held):
            if not marker.is_passed():
                break
            _held.pop(marker, None)
        device_type, ordinal = others[0][0].__dlpack_device__()
        _held[_runtime.Marker(device_type, ordinal, stream)] = others


def refuse_tracing() -> None:
    """A trace would record the result's allocation, and not the kernel that fills it."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if sys.modules["torch"].jit.is_tracing() or (proxies and proxies.get_proxy_mode()):
        raise UnsupportedError(
            "PyTorch is tracing, and cannot record this call: use ck_tile_py.torch's operators"
        )


def refuse_tangent(argument: str, tensor: Any) -> None:
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"{argument} has a forward-mode tangent, which this call would lose: detach it"
        )


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """With aligned elements in the machine's byte order. What was broadcast stays so."""
    held = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    copy = np.array(held, dtype=array.dtype.newbyteorder("="))
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def is_immutable(array: Any) -> bool:
    """Older DLPack has no read-only flag, and JAX's arrays must never be written."""
    return _library_of(array) == "jax"


def empty_like(
    model: Any, shape: tuple[int, ...], strides: tuple[int, ...], dtype: str, stream: int
) -> Any:
    """A new array of the model's library, owned by `stream`; None if we must allocate it.

    `strides` are dense ones, or none for row-major.
    """
    library = _library_of(model)
    if library == "ck_tile_py" and getattr(model, "spares", None):
        return model.take_spare(shape, dtype)  # A timed call must not wait for an allocation.
    if library == "torch":
        torch = sys.modules["torch"]
        owner = (
            torch.cuda.ExternalStream(stream, model.device)
            if stream
            else torch.cuda.default_stream(model.device)
        )
        theirs = getattr(torch, LIBRARY_NAMES[dtype])
        with torch.cuda.stream(owner):
            if strides:
                return model.new_empty_strided(shape, strides, dtype=theirs)
            return model.new_empty(shape, dtype=theirs)

    def made_by(module: Any) -> Any:
        if not strides:
            return module.empty(shape, numpy_dtype(dtype))
        order = sorted(range(len(shape)), key=lambda d: -strides[d])
        in_memory = module.empty([shape[d] for d in order], numpy_dtype(dtype))
        return in_memory.transpose([order.index(d) for d in range(len(shape))])

    if library == "cupy":
        cupy = sys.modules["cupy"]
        with model.device:
            if stream == current_stream(model):
                return made_by(cupy)
            with cupy.cuda.ExternalStream(stream):
                return made_by(cupy)
    if model.__dlpack_device__()[0] not in (*_CUDA, _ROCM) and not _importer(model):
        return made_by(np)
    return None


def _importer(model: Any) -> Any:
    if hasattr(model, "__array_namespace__"):
        return getattr(model.__array_namespace__(), "from_dlpack", None)
    return getattr(sys.modules.get(_library_of(model)), "from_dlpack", None)


@dataclass(frozen=True)
class _Result:
    """A DLPack array that makes its consumer's stream wait for the one that computes it."""

    array: Any
    stream: int

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        device_type, ordinal = self.__dlpack_device__()
        if device_type in (*_CUDA, _ROCM) and stream != -1:
            _runtime.Marker(device_type, ordinal, self.stream).delay(stream or 0)
        return self.array.__dlpack__(**options)


def import_like(model: Any, array: Any, stream: int) -> Any:
    result = _Result(array, stream)
    importer = _importer(model)
    return importer(result) if importer else result


def address_view(
    address: int, element_bytes: int, shape: Sequence[int], strides: Sequence[int]
) -> NDArray[Any]:
    interface = {
        "version": 3,
        "data": (address, True),
        "typestr": f"|V{element_bytes}",
        "shape": tuple(shape),
        "strides": tuple(stride * element_bytes for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share_memory(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return bool(np.shares_memory(one, other))


def overlaps_itself(array: NDArray[Any]) -> bool:
    # Two elements that meet differ first in some dimension, and can be shifted to its start.
    rest = np.asarray(array)
    while rest.ndim:
        if share_memory(rest[:1], rest[1:]):
            return True
        rest = rest[0, ...]
    return False
