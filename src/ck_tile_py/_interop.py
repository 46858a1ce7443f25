"""The paths of argument handling that need not be fast. The native modules call these by name."""

import numbers
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _runtime
from ._generator.targets import canonical_arch as canonical_arch

_LIBRARY_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_SPELLINGS = {spelling: name for name, long in _LIBRARY_NAMES.items() for spelling in (name, long)}

# DLPack's device types.
_CUDA = (2, 13)
_ROCM = 10


def dtype_name(dtype: Any, argument: str) -> str:
    """Our name for one of our names, or for a NumPy or PyTorch dtype."""
    if isinstance(dtype, str):
        spelling = dtype
    elif _library_of(dtype) == "torch":
        spelling = str(dtype).removeprefix("torch.")
    elif isinstance(dtype, np.dtype | type):
        spelling = np.dtype(dtype).name
    else:
        spelling = ""
    if spelling not in _SPELLINGS:
        raise TypeError(f"{argument} is {dtype!r}, but must be fp32, fp16 or bf16")
    return _SPELLINGS[spelling]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(_LIBRARY_NAMES[name])


def real_number(argument: str, value: Any) -> float:
    # Not arrays: reading one from a GPU would synchronise.
    if not (isinstance(value, numbers.Real) or _library_of(value) == "ml_dtypes"):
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


def stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, numbers.Integral) or isinstance(handle, bool):
        raise TypeError(
            f"stream is a {type(stream).__name__}, but must be an integer handle, "
            "or a PyTorch or CuPy stream"
        )
    # No address lies in the first page; 0, 1 and 2 are the runtimes' default streams.
    if not (0 <= int(handle) <= 2 or 4096 <= int(handle) < 2**64):
        raise ValueError(f"stream is {handle}, which is no stream's handle")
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
        raise TypeError(f"{argument} is not a dense fp32, fp16 or bf16 array: {error}") from error


def is_immutable(array: Any) -> bool:
    """Older DLPack has no read-only flag, and JAX's arrays must never be written."""
    return _library_of(array) == "jax"


def empty_like(model: Any, shape: tuple[int, ...], dtype: str, stream: int) -> Any:
    """A new array of the model's library, owned by `stream`; None if we must allocate it."""
    library = _library_of(model)
    if library == "torch":
        torch = sys.modules["torch"]
        owner = (
            torch.cuda.ExternalStream(stream, model.device)
            if stream
            else torch.cuda.default_stream(model.device)
        )
        with torch.cuda.stream(owner):
            return model.new_empty(shape, dtype=getattr(torch, _LIBRARY_NAMES[dtype]))
    if library == "cupy":
        cupy = sys.modules["cupy"]
        with model.device:
            if stream == current_stream(model):
                return cupy.empty(shape, numpy_dtype(dtype))
            with cupy.cuda.ExternalStream(stream):
                return cupy.empty(shape, numpy_dtype(dtype))
    if model.__dlpack_device__()[0] not in (*_CUDA, _ROCM) and not _importer(model):
        return np.empty(shape, numpy_dtype(dtype))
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
            _runtime.order_streams(device_type, ordinal, self.stream, stream or 0)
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
