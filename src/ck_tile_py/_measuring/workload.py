"""Random operands for a problem, on which kernels are checked and timed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _gemm, _measure
from .._activation import Clamp
from .._interop import numpy_dtype
from .._problems import GemmProblem, Problem
from .._validation import random_array
from .arrays import DeviceArray
from .fills import Fill, without_subnormals
from .products import SCALE_BLOCK
from .timing import benchmark, cache_flusher
from .timings import Timings
from .validation import Expectation, Reader, Validation

# Drawing takes longer than all else, so large arrays repeat. The period is a prime, lest a wrong
# row or tile equal the right one.
_PERIOD = 1_048_573
# NaN in every float type. For int32, where those bits are -1, a number that no sum comes near.
_FLOAT_POISON, _INTEGER_POISON = 0xFF, 0x80
_INT8_DEVIATION = 74
_INFINITY_BITS = {"float32": 0x7F800000, "float16": 0x7C00, "bfloat16": 0x7F80}


class Workload:
    """What all families' workloads share. A subclass makes the arrays, which stay on the device."""

    problem: Problem
    out: Any

    def __init__(self, device: Any, seed: int) -> None:
        self.device = _measure.device_named(device)
        self.bytes = 0
        """Of all operands and the result: the least that a call moves."""
        self._rng = np.random.default_rng(seed)
        self._flusher = cache_flusher()

    @property
    def flops(self) -> int:
        return self.problem.flops

    def run(self, kernel: Any = None, schedule: Any = None) -> Any:
        raise NotImplementedError

    def check(self, kernel: Any = None, schedule: Any = None) -> Validation:
        raise NotImplementedError

    def error(self, kernel: Any = None, schedule: Any = None) -> float:
        """That of `check`: at most 1 is right."""
        return self.check(kernel, schedule).error

    def time(self, kernel: Any = None, schedule: Any = None, **options: Any) -> Timings:
        """The options are `benchmark`'s."""
        return benchmark(lambda: self.run(kernel, schedule), **options)

    def _poison(self, result: Any) -> None:
        byte = _poison_byte(result)
        if isinstance(result, DeviceArray):
            result.owner.fill(byte * 0x01010101, 0)
        else:
            result[...] = np.full(result.itemsize, byte, np.uint8).view(result.dtype)

    def _placed(self, array: NDArray[Any]) -> Any:
        self.bytes += array.nbytes
        return self._resident(array)

    def _resident(self, array: NDArray[Any]) -> Any:
        return DeviceArray.upload(self.device, array) if self.device.is_gpu else array

    def _result(self, shape: tuple[int, ...], dtype: str, order: str = "r") -> Any:
        if not self.device.is_gpu:
            return self._placed(_empty(shape, dtype, order))
        self.bytes += math.prod(shape) * numpy_dtype(dtype).itemsize
        stored = DeviceArray.empty(self.device, _stored_shape(shape, order), dtype)
        return stored.transposed() if order == "c" else stored

    def _random(self, shape: tuple[int, ...], dtype: str, order: str = "r") -> Any:
        return self._placed(self._drawn(shape, dtype, order))

    def _drawn(
        self,
        shape: tuple[int, ...],
        dtype: str,
        order: str = "r",
        scale: float = 1,
        fill: Fill | None = None,
    ) -> NDArray[Any]:
        """A `fill` takes the place of the usual values, and of their `scale`."""
        array = _empty(shape, dtype, order)
        flat = (array.swapaxes(-1, -2) if order == "c" else array).reshape(-1)
        count = min(flat.size, _PERIOD)
        if fill:
            drawn = fill(self._rng, count, dtype).astype(np.float32).astype(array.dtype)
        else:
            drawn = random_array(self._rng, (count,), dtype)
            if scale != 1:
                drawn = without_subnormals(drawn.astype(np.float32) * scale).astype(drawn.dtype)
        for start in range(0, flat.size, _PERIOD):
            flat[start : start + _PERIOD] = drawn[: flat.size - start]
        return array


@dataclass(frozen=True, kw_only=True)
class _SpoiltPadding(Validation):
    def __str__(self) -> str:
        return "FAILED: the padding between the lines of the result was written"


class GemmWorkload(Workload):
    """The arrays stay on the device, and the right result is computed once, when first needed.

    `against` is as for `validate`: by default a GPU checks its own results, and NumPy the others.
    `strides` count the elements from one line of a, b and the result to the next; 0 is dense.
    """

    problem: GemmProblem

    def __init__(
        self,
        problem: GemmProblem,
        device: Any = "cpu",
        *,
        against: Any = None,
        seed: int = 0,
        fill: Fill | None = None,
        strides: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        super().__init__(device, seed)
        self.problem = problem
        self._against = against
        self._expectation: Expectation | None = None

        p = problem
        batch = () if p.batch == 1 else (p.batch,)
        weights = batch if p.groups is None else (p.groups,)
        self._operation = _gemm.gemm if p.groups is None else _gemm.grouped_gemm
        a = self._drawn((*batch, p.m, p.k), p.dtype, p.layout[0], fill=fill)
        self._a = self._padded(a, p.dtype, p.layout[0], strides[0])
        b = self._drawn((*weights, p.k, p.n), p.dtype_b or p.dtype, p.layout[1], fill=fill)
        self._b = self._padded(b, p.dtype_b or p.dtype, p.layout[1], strides[1])
        self._weight = _gemm.preshuffle(self._b, device=device) if p.preshuffled else self._b
        self._add_result((*batch, p.m, p.n), strides[2])
        self._keywords = {
            **self._epilogue((*batch, p.m, p.n)),
            **self._scales(batch, weights),
            "out_dtype": p.result_dtype,
            "allow_tf32": p.allow_tf32,
            "device": None if self.device.is_gpu else device,
        }
        if p.groups is not None:
            bounds = np.arange(p.groups + 1) * p.m // max(p.groups, 1)
            self._keywords["offsets"] = self._placed(bounds.astype(np.int32))

    def run(self, kernel: Any = None, schedule: Any = None) -> Any:
        """One call into `out`, which it returns. `schedule` defaults to the problem's."""
        return self._operation(
            self._a,
            self._weight,
            out=self.out,
            kernel=kernel,
            schedule=schedule or self.problem.schedule,
            **self._keywords,
        )

    def check(self, kernel: Any = None, schedule: Any = None) -> Validation:
        """Runs into a poisoned result, so that an element left unwritten is wrong too."""
        self._poison(self._room)
        self.run(kernel, schedule)
        if self._padding is not None:
            padding = np.ascontiguousarray(downloaded(self._padding))
            if (padding.view(np.uint8) != _poison_byte(padding)).any():
                return _SpoiltPadding(error=math.inf)
        if self._expectation is None:
            operands = (self._a, self._b)
            self._expectation = Expectation(
                self._operation.__name__,
                operands,
                self._keywords,
                self.problem.result_dtype,
                Reader(operands),
                self._against,
            )
        return self._expectation.compare([DeviceArray.borrow("out", self.out)])

    def _padded(self, values: NDArray[Any], dtype: str, order: str, stride: int) -> Any:
        """Poison lies between its lines, so a kernel that reads it is wrong."""
        if not stride:
            return self._placed(values)
        self.bytes += values.nbytes
        room = _empty(_widened(values.shape, order, stride), dtype, order)
        self._poison(room)
        length = _stored_shape(values.shape, order)[-1]
        _cut(room, order, 0, length)[...] = values
        return _cut(self._resident(room), order, 0, length)

    def _add_result(self, shape: tuple[int, ...], stride: int) -> None:
        order, dtype = self.problem.layout[2], self.problem.result_dtype
        length, before = _stored_shape(shape, order)[-1], self.bytes
        self._room = self._result(_widened(shape, order, stride or length), dtype, order)
        self.bytes = before + math.prod(shape) * numpy_dtype(dtype).itemsize
        self.out = _cut(self._room, order, 0, length) if stride else self._room
        self._padding = _cut(self._room, order, length, stride) if stride > length else None

    def _epilogue(self, shape: tuple[int, ...]) -> dict[str, Any]:
        p = self.problem
        dtype = p.result_dtype
        keywords: dict[str, Any] = {
            "d": [self._random(shape, dtype, p.layout[2]) for _ in range(p.d)],
            "d_op": p.d_op,
            "activation": p.activation,
        }
        if p.bias:
            keywords["bias"] = self._random((p.n,) if p.groups is None else (p.groups, p.n), dtype)
        if p.c:
            keywords["c"] = self._random(shape, dtype, p.layout[2])
        # Sums that overflowed, or that an activation flattened, would hide a kernel's faults.
        deviation = math.sqrt(max(p.k, 1)) * (_INT8_DEVIATION**2 if p.dtype == "int8" else 1)
        if dtype != "int32" and (p.activation or p.dtype == "int8"):
            keywords["alpha"], deviation = 1 / deviation, 1
        if p.activation == "clamp":
            keywords["activation"] = Clamp(-2 * deviation, 2 * deviation)
        return keywords

    def _scales(self, batch: tuple[int, ...], weights: tuple[int, ...]) -> dict[str, Any]:
        p = self.problem
        depth, width = -(-p.k // SCALE_BLOCK), -(-p.n // SCALE_BLOCK)
        of_a = {"row": (*batch, p.m, 1), "block": (*batch, p.m, depth)}
        of_b = {"column": (*weights, 1, p.n), "block": (*weights, depth, width)}
        return {
            name: self._placed(self._rng.uniform(0.5, 1.5, shapes[kind]).astype(np.float32))
            for name, kind, shapes in (("scale_a", p.scale_a, of_a), ("scale_b", p.scale_b, of_b))
            if kind
        }


def downloaded(array: Any) -> NDArray[Any]:
    return array if isinstance(array, np.ndarray) else DeviceArray.borrow("result", array).get()


def has_strays(array: NDArray[Any], may_overflow: bool = False) -> bool:
    """NaN or infinity. By its bits, as NumPy takes seconds over a large array of a 16-bit type."""
    bits = array.view(f"u{array.itemsize}")
    magnitudes = bits & (np.iinfo(bits.dtype).max >> 1)
    return bool(magnitudes.max(initial=0) >= _INFINITY_BITS[array.dtype.name] + may_overflow)


def _poison_byte(array: Any) -> int:
    return _INTEGER_POISON if array.dtype == np.int32 else _FLOAT_POISON


def _widened(shape: tuple[int, ...], order: str, length: int) -> tuple[int, ...]:
    """With lines, which are rows or columns by `order`, of this length."""
    return _stored_shape((*_stored_shape(shape, order)[:-1], length), order)


def _cut(array: Any, order: str, start: int, stop: int) -> Any:
    """This stretch of each line."""
    if isinstance(array, DeviceArray):
        return array.narrow(-2 if order == "c" else -1, start, stop)
    return array[..., start:stop, :] if order == "c" else array[..., start:stop]


def _stored_shape(shape: tuple[int, ...], order: str) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2]) if order == "c" else shape


def _empty(shape: tuple[int, ...], dtype: str, order: str) -> NDArray[Any]:
    """It starts on a cache line, so that times do not depend on the allocator's luck."""
    size = math.prod(shape) * numpy_dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    stored = memory[start : start + size].view(numpy_dtype(dtype))
    stored = stored.reshape(_stored_shape(shape, order))
    return stored.swapaxes(-1, -2) if order == "c" else stored
