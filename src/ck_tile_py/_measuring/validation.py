"""`validate`, and the expectation of a whole call that it and the workloads share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import _gemm, _measure, _validation
from .._errors import UnsupportedError, publish
from .._generator.config import ATTENTION_OPS, CONV_OPS
from .._interop import dtype_name, host_offsets
from .._problems import usual_result
from . import libraries, products
from .arrays import DeviceArray
from .expectations import DeviceExpectation, HostExpectation

_COMMON_KEYWORDS = ("out", "device", "stream", "kernel", "allow_tf32")
_GEMM_KEYWORDS = (*products.EPILOGUE_KEYWORDS, "out_dtype", "schedule", *_COMMON_KEYWORDS)
_KEYWORDS = {
    "gemm": _GEMM_KEYWORDS,
    "grouped_gemm": ("offsets", *_GEMM_KEYWORDS),
    "add": _COMMON_KEYWORDS,
}


@dataclass(frozen=True, kw_only=True)
class Validation:
    """What `validate` found. It is true if the result is right."""

    error: float = 0.0
    """The worst element's, as a share of what its type and depth allow. At most 1 is right."""
    index: tuple[int, ...] | None = None
    """That element's, led by the group's if the result is a list. None if there is no element."""
    got: float = 0.0
    expected: float = 0.0
    wrong: int = 0
    """How many elements are wrong."""
    elements: int = 0
    """How many were checked."""

    @property
    def passed(self) -> bool:
        return self.error <= 1

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        share = f"{self.error:.3g} times its allowed error"
        if self.passed:
            return f"passed: the worst of {self.elements} elements has {share}"
        return (
            f"FAILED: {self.wrong} of {self.elements} elements are wrong; the worst, at "
            f"{self.index}, is {self.got:.9g} for {self.expected:.9g}, which is {share}"
        )


publish(Validation)


@dataclass(frozen=True, kw_only=True)
class ArrayValidation(Validation):
    """It names the worst array, and neither names nor counts elements."""

    array: str
    is_sampled: bool = False
    has_strays: bool = False

    def __str__(self) -> str:
        if self.has_strays:
            return f"FAILED: {self.array} has elements that are not finite, or were not written"
        among = " among the sampled rows" * self.is_sampled
        return (
            f"{'passed' if self.passed else 'FAILED'}: the worst element{among} is in "
            f"{self.array}, and has {self.error:.3g} times its allowed error"
        )


def validate(
    operation: Any, result: Any, /, *operands: Any, against: Any = None, **keywords: Any
) -> Validation:
    """Checks each element of `result`, which `operation(*operands, **keywords)` should give.

    operation: `gemm`, `grouped_gemm`, `add`, a convolution or attention function, or its name.
    against: "cpu" for `ck.reference`; a GPU, or a simulator, for a plain fp64 kernel there. The
        default is where the arrays live. Convolution and attention have only "cpu", and for them
        `rows=n` checks a sample.
    """
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", None)
    if name in ATTENTION_OPS:
        from .attention_validation import validate_attention

        return validate_attention(str(name), result, operands, against, keywords)
    if name in CONV_OPS:
        from .conv_validation import validate_conv

        return validate_conv(str(name), result, operands, against, keywords)
    if name not in _KEYWORDS:
        known = ", ".join([*_KEYWORDS, *CONV_OPS, *ATTENTION_OPS])
        raise ValueError(f"operation is {operation!r}, but must be one of {known}")
    if len(operands) != 2:
        raise TypeError(f"{name} has two operands, but the result is followed by {len(operands)}")
    for keyword in keywords:
        if keyword not in _KEYWORDS[name]:
            raise TypeError(f"{name}() has no keyword argument {keyword!r}")
    is_listed = name == "grouped_gemm" and keywords.get("offsets") is None
    if is_listed and not isinstance(result, list | tuple):
        raise TypeError(f"result is a {type(result).__name__}, but without offsets it is a list")

    reader = Reader([result, *operands], keywords.get("stream"))
    parts = [reader.borrow("result", part) for part in (result if is_listed else [result])]
    dtype = _result_type(parts, operands[0], keywords, reader)
    expectation = Expectation(name, operands, keywords, dtype, reader, against)
    if is_listed and len(parts) != len(operands[0]):
        raise ValueError(f"result has {len(parts)} entries, but a has {len(operands[0])} groups")
    return expectation.compare(parts)


def _result_type(
    parts: Sequence[DeviceArray], first: Any, keywords: dict[str, Any], reader: "Reader"
) -> str:
    """The call's, not the result's own: a narrower one would bring a wider allowance."""
    arrays, hint = libraries.arrays_in(first), ""
    if keywords.get("out_dtype") is not None:
        wanted = dtype_name(keywords["out_dtype"], "out_dtype")
    elif arrays:
        is_scaled = any(keywords.get(name) is not None for name in ("scale_a", "scale_b"))
        wanted = usual_result(reader.borrow("a", arrays[0]).dtype_name, is_scaled)
        hint = ", as the call has no out_dtype"
    else:
        return "fp32"  # There are no groups, or else the operand is about to be refused.
    for part in parts:
        if part.dtype_name != wanted:
            raise TypeError(f"result has type {part.dtype_name}, but must have type {wanted}{hint}")
    return wanted


class Reader:
    """Reads a call's arrays, which are on the host or on one GPU."""

    def __init__(self, main_arguments: Sequence[Any], stream: Any = None) -> None:
        arrays = (array for given in main_arguments for array in libraries.arrays_in(given))
        place = next(filter(None, map(libraries.place_of, arrays)), None)
        self.home, current = place or (_measure.device_named("cpu"), 0)
        chosen = current if stream is None else _measure.stream_of(stream)
        self.stream = chosen if place else 0

    def borrow(self, argument: str, array: Any) -> DeviceArray:
        if isinstance(array, _gemm.PreshuffledWeight):
            raise UnsupportedError(f"{argument} is preshuffled; give the array it was made from")
        borrowed = DeviceArray.borrow(argument, array, self.stream)
        if borrowed.device.is_gpu and borrowed.device is not self.home:
            raise ValueError(f"{argument} is on a GPU that the result and the operands are not on")
        return borrowed


class Expectation:
    """What a call should give."""

    def __init__(
        self,
        operation: str,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        result_dtype: str,
        reader: Reader,
        against: Any = None,
    ) -> None:
        judge = reader.home if against is None else _judge_named(against, reader.home)
        allow_tf32 = keywords.get("allow_tf32", False)
        if not isinstance(allow_tf32, bool):
            raise TypeError(f"allow_tf32 is {allow_tf32!r}, but must be True or False")
        on_hopper = _ran_on_hopper(reader.home, keywords.get("device"))

        def expect(product: products.Product) -> HostExpectation | DeviceExpectation:
            if operation == "add":
                shares = _validation.Shares(0, _validation._FP32_ROUNDOFF)
            else:
                may_cut = allow_tf32 and product.a.dtype_name == "fp32"
                shares = _validation.gemm_shares(
                    product.a, result_dtype, product.epilogue, may_cut, on_hopper
                )
            if judge.arch == "cpu":
                return HostExpectation(product, result_dtype, shares, reader.stream)
            own_stream = reader.stream if judge is reader.home else 0
            return DeviceExpectation(
                product, result_dtype, shares, reader.stream, judge, own_stream
            )

        self._parts = [
            (product, expect(product) if math.prod(product.shape) else None)
            for product in _products(operation, operands, keywords, reader)
        ]

    def compare(self, results: Sequence[DeviceArray]) -> Validation:
        """`results` has one array, unless the call gives a list."""
        worst: dict[str, Any] = {}
        wrong = elements = 0
        for product, expectation in self._parts:
            part = product.part_of(results)
            if expectation is None:
                continue
            _refuse_overwritten(product, part)
            found = expectation.compare(part)
            wrong += found.wrong
            elements += part.size
            if found.error > worst.get("error", -1):
                index = product.index_in_result(found.flat_index)
                worst = {"error": found.error, "index": index}
                worst |= {"got": found.got, "expected": found.expected}
        return Validation(**worst, wrong=wrong, elements=elements)


def _judge_named(against: Any, home: _measure.Device) -> _measure.Device:
    if home.is_gpu and isinstance(against, str) and against == "gpu":
        return home
    try:
        return _measure.device_named(against)
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("device is", "against is", 1)) from None


def _ran_on_hopper(home: _measure.Device, device: Any) -> bool:
    """Host arrays bear no trace of it, so without `device=` the thread's latest call tells."""
    if not home.is_gpu and device is None:
        return _validation._hopper_summed_fp8()
    return (home if home.is_gpu else _measure.device_named(device)).arch == "sm_90a"


def _products(
    operation: str, operands: Sequence[Any], keywords: dict[str, Any], reader: Reader
) -> list[products.Product]:
    a, b = operands
    epilogue = {name: keywords[name] for name in products.EPILOGUE_KEYWORDS if name in keywords}
    if operation == "add":
        return [products.add_product(reader.borrow, a, b)]
    if operation == "gemm":
        return [products.gemm_product(reader.borrow, a, b, epilogue)]
    if (offsets := keywords.get("offsets")) is None:
        return list(products.listed_products(reader.borrow, a, b, epilogue))

    on_gpu = any(map(libraries.gpu_of, libraries.arrays_in(offsets)))
    bounds = (
        reader.borrow("offsets", offsets).get(reader.stream) if on_gpu else host_offsets(offsets)
    )
    if bounds is None or bounds.ndim != 1 or bounds.dtype.kind != "i":
        raise TypeError("offsets must be a list of integers, or a one-dimensional array of them")
    found = list(products.offset_products(reader.borrow, a, b, bounds.tolist(), epilogue))
    rows = reader.borrow("a", a).shape[0]
    if not on_gpu and (bounds[0] or bounds[-1] != rows or (bounds[1:] < bounds[:-1]).any()):
        raise ValueError(f"offsets is {bounds.tolist()}, but must rise from 0 to {rows}")
    return found


def _refuse_overwritten(product: products.Product, result: DeviceArray) -> None:
    c = product.epilogue.get("c")
    if c is not None and product.epilogue.get("beta") != 0 and c.address == result.address:
        raise ValueError("c is the result, which has overwritten it; give a copy made beforehand")
