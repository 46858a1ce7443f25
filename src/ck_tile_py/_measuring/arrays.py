"""Arrays in a device's memory, which the operations read in place through DLPack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _measure
from .._cached import cached_property
from .._interop import dtype_name, numpy_dtype


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))


# Of masks and of seeds. No dtype argument may name them.
_OTHER_TYPES = ("bool", "int64")


def _numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(name) if name in _OTHER_TYPES else numpy_dtype(name)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A strided view of memory that `owner` keeps alive. Strides count elements.

    It orders nothing between streams: copies wait, and other work is the caller's to order.
    """

    owner: Any
    device: _measure.Device
    address: int
    dtype_name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    spares: "list[DeviceArray] | None" = None
    """A call whose first array is this one takes its results from these, and allocates nothing."""

    @classmethod
    def empty(cls, device: _measure.Device, shape: Sequence[int], dtype: str) -> "DeviceArray":
        buffer = _measure.Buffer(device, math.prod(shape) * _numpy_type(dtype).itemsize)
        return cls(buffer, device, buffer.address, dtype, tuple(shape), row_major_strides(shape))

    @classmethod
    def borrow(cls, argument: str, array: Any, stream: int | None = None) -> "DeviceArray":
        """Any library's array, where it lies. Its data is ready on `stream`."""
        if isinstance(array, cls):
            return array
        owner, device, address, dtype, shape, strides = _measure.import_array(
            argument, array, stream
        )
        return cls(owner, device, address, dtype, tuple(shape), tuple(strides))

    @classmethod
    def upload(cls, device: _measure.Device, array: NDArray[Any], stream: int = 0) -> "DeviceArray":
        """A dense copy, with the same order of dimensions in memory."""
        dtype = array.dtype.name
        dtype = dtype if dtype in _OTHER_TYPES else dtype_name(array.dtype, "array")
        order = sorted(range(array.ndim), key=lambda d: -abs(array.strides[d]))
        dense = np.asarray(array.transpose(order), _numpy_type(dtype), order="C")
        copy = cls.empty(device, dense.shape, dtype)
        _measure.upload(device, copy.address, dense.ctypes.data, dense.nbytes, stream)
        strides = tuple(copy.strides[order.index(d)] for d in range(array.ndim))
        return replace(copy, shape=array.shape, strides=strides)

    def take_spare(self, shape: tuple[int, ...], dtype: str) -> "DeviceArray | None":
        spares = self.spares or []
        fitting = (i for i, s in enumerate(spares) if (s.shape, s.dtype_name) == (shape, dtype))
        return None if (index := next(fitting, None)) is None else spares.pop(index)

    def get(self, stream: int = 0) -> NDArray[Any]:
        """A copy on the host."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + 1, self.dtype)
        start = self.address - before * span.itemsize
        _measure.download(self.device, span.ctypes.data, start, span.nbytes, stream)
        strides = [step * span.itemsize for step in self.strides]
        return np.ndarray(
            self.shape, span.dtype, span.view(np.uint8), before * span.itemsize, strides
        )

    def to(self, device: _measure.Device, stream: int = 0) -> "DeviceArray":
        """Itself if `device` can address it, else a copy. Its data is ready on `stream`."""
        if device.dlpack_device == self.device.dlpack_device:
            return self
        return self.upload(device, self.get(stream))

    @property
    def dtype(self) -> np.dtype[Any]:
        return _numpy_type(self.dtype_name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def at(self, dimension: int, index: int) -> "DeviceArray":
        """One entry of a dimension, which the view then lacks."""
        view = self.narrow(dimension, index, index + 1)
        kept = [d for d in range(self.ndim) if d != dimension % self.ndim]
        return view.permute(kept)

    def narrow(self, dimension: int, start: int, stop: int) -> "DeviceArray":
        if not 0 <= start <= stop <= self.shape[dimension]:
            raise IndexError(f"{start}:{stop} is outside dimension {dimension} of {self.shape}")
        shape = list(self.shape)
        shape[dimension] = stop - start
        address = self.address + start * self.strides[dimension] * self.dtype.itemsize
        return replace(self, address=address, shape=tuple(shape))

    def permute(self, order: Sequence[int]) -> "DeviceArray":
        shape, strides = (tuple(of[d] for d in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def transposed(self) -> "DeviceArray":
        """With the last two dimensions swapped."""
        return self.permute([*range(self.ndim - 2), -1, -2])

    def with_dimension(self, position: int) -> "DeviceArray":
        """With one more, of size 1, as `numpy.expand_dims` adds it."""
        cut = position % (self.ndim + 1)
        shape = (*self.shape[:cut], 1, *self.shape[cut:])
        return replace(self, shape=shape, strides=(*self.strides[:cut], 0, *self.strides[cut:]))

    def broadcast_to(self, argument: str, shape: Sequence[int]) -> "DeviceArray":
        extra = len(shape) - self.ndim
        sizes, strides = (1,) * extra + self.shape, (0,) * extra + self.strides
        if extra < 0 or any(had not in (1, size) for had, size in zip(sizes, shape, strict=True)):
            raise ValueError(
                f"{argument} has shape {self.shape}, but must broadcast to {tuple(shape)}"
            )
        strides = tuple(step * (had != 1) for had, step in zip(sizes, strides, strict=True))
        return replace(self, shape=tuple(shape), strides=strides)

    @cached_property
    def _exported(self) -> Any:
        return _measure.export_array(
            self.owner, self.device, self.address, self.dtype_name, self.shape, self.strides
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return self._exported.__dlpack__(**options)
