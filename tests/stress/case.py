"""One call with its arguments, and how it runs between guard bands on any device."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from support import Memories, _memory_of

import ck_tile_py as ck
from ck_tile_py import _measure
from ck_tile_py._interop import our_dtype_name
from ck_tile_py._measuring.arrays import DeviceArray

_GUARD_BYTES = 1024
# NaN in every type of float, as is each array's own guard band.
_GUARD_BYTE = 0xFF
_ALIGNMENT = 256


@dataclass
class Case:
    op: str
    arguments: dict
    """By name. The first one's library makes the results."""
    judge: Callable
    """From copies of `written` and then of `results`, the worst error as a share of its bound."""
    written: list
    """The arrays among the arguments that may change."""
    results: list = field(default_factory=list)
    """Places between guard bands, for the results that no argument can name."""
    on_host: frozenset = frozenset()
    """The arguments that stay on the host when the others go to a GPU."""
    is_preshuffled: bool = False
    is_deterministic: bool = True

    def __str__(self):
        lines = sorted(f"  {name} = {_described(value)}" for name, value in self.arguments.items())
        return "\n".join([self.op + ", with b preshuffled" * self.is_preshuffled, *lines])

    def run(self, device, kernel=None, *, in_arena=False, stream=None):
        """What `judge` takes. No other byte may have changed, and the arguments are restored."""
        values, written = self.arguments.values(), [*self.written, *self.results]
        memories = Arena(values, written, device, stream) if in_arena else Memories(values, written)
        moved = memories.moved if in_arena else lambda value: value
        given = {
            name: value if name in self.on_host else moved(value)
            for name, value in self.arguments.items()
        }
        where = {"device": device, "stream": stream}
        spares = [_as_device_array(moved(result)) for result in self.results]
        if spares:
            first = next(iter(given))
            given[first] = replace(_as_device_array(given[first]), spares=spares)
        if self.is_preshuffled:
            given["b"] = _each(lambda b: ck.preshuffle(b, **where), given["b"])
        getattr(ck, self.op)(**given, **where, kernel=kernel)
        assert not spares, "a result was allocated elsewhere"
        return memories.take_written()


def _each(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_each(function, entry) for entry in value)
    return function(value)


def _described(value):
    def describe(view):
        if not isinstance(view, np.ndarray):
            return view
        strides = tuple(stride // view.itemsize for stride in view.strides)
        # NumPy leaves an empty view wherever its memory happens to start.
        offset = view.ctypes.data % 64 if view.size else 0
        return f"{view.dtype}{list(view.shape)} by {strides} at {offset}"

    return _each(describe, value)


def _as_device_array(view, device=None, address=None):
    if isinstance(view, DeviceArray):
        return view
    return DeviceArray(
        view,
        device or _measure.device_named("cpu"),
        address or view.ctypes.data,
        our_dtype_name(view.dtype) or view.dtype.name,
        view.shape,
        tuple(stride // view.itemsize for stride in view.strides),
    )


class _Buffers(threading.local):
    """Allocating and freeing on a GPU would take longer than a case does."""

    def __init__(self):
        self._held = {}

    def address(self, device, size):
        capacity, buffer = self._held.get(device, (0, None))
        if capacity < size:
            capacity = max(2 * size, 1 << 20)
            buffer = _measure.Buffer(_measure.device_named(device), capacity + _ALIGNMENT)
            self._held[device] = capacity, buffer
        return buffer.address + -buffer.address % _ALIGNMENT


_buffers = _Buffers()


class Arena(Memories):
    """A copy of all of them in one block of the device's memory, with guard bands between.

    One transfer each way lets many processes share a GPU.
    """

    def __init__(self, values, written, device, stream):
        super().__init__(values, written)
        self._device, self._stream = _measure.device_named(device), stream or 0
        self._starts, end = {}, 0
        for origin, memory in self._memories.items():
            start = end + _GUARD_BYTES
            self._starts[origin] = start = start + (origin - start) % _ALIGNMENT
            end = start + memory.size
        self._image = np.full(end + _GUARD_BYTES, _GUARD_BYTE, np.uint8)
        for memory, part in self._parts():
            part[...] = memory
        self._address = _buffers.address(device, self._image.size)
        self._transfer(_measure.upload, self._address, self._image.ctypes.data)

    def moved(self, value):
        """The same views of the copy."""

        def move(view):
            if not isinstance(view, np.ndarray):
                return view
            origin = _memory_of(view).ctypes.data
            address = self._address + self._starts[origin] + view.ctypes.data - origin
            return _as_device_array(view, self._device, address)

        return _each(move, value)

    def take_written(self):
        self._transfer(_measure.download, self._image.ctypes.data, self._address)
        for memory, part in self._parts():
            memory[...] = part
            part[...] = _GUARD_BYTE
        assert self._image.min() == _GUARD_BYTE, "memory between the arrays changed"
        return super().take_written()

    def _parts(self):
        for origin, memory in self._memories.items():
            yield memory, self._image[self._starts[origin] :][: memory.size]

    def _transfer(self, copy, to, source):
        copy(self._device, to, source, self._image.size, self._stream)
