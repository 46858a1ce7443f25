"""Checks each element of a result against float64, within bounds set by type and depth."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _runtime, reference
from ._activation import Clamp
from ._interop import dtype_name, numpy_dtype

_FP32_ROUNDOFF = 2.0**-24
# Half a unit in the last place: relative for normal numbers, absolute for subnormal ones.
_ROUNDOFF = {
    "fp32": (2.0**-24, 2.0**-150),
    "fp16": (2.0**-11, 2.0**-25),
    "bf16": (2.0**-8, 2.0**-134),
}
# The least magnitude that rounds to infinity.
_OVERFLOW = {"fp32": 2.0**128 - 2.0**103, "fp16": 2.0**16 - 2.0**4, "bf16": 2.0**128 - 2.0**119}
_SMALLEST_NORMAL = {"fp8": 2.0**-6, "bf8": 2.0**-14}
# Hopper sums 32 products of 8-bit floats and the running sum at a time. It cuts each of them, and
# then their sum, 13 bits below the largest. The running sum moves into fp32 every 128 products.
_HOPPER_STEP = 32
_HOPPER_RUN = 128
_HOPPER_CUT = 2.0**-13
# No activation is steeper than hardswish, and each is good to a few of fp32's last places.
_STEEPEST_SLOPE = 1.5
_ACTIVATION_ROUNDOFFS = 8


def random_array(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Roughly normal values, with none that gfx90a would flush as subnormal.

    Integers are uniform over all of int8.
    """
    if dtype in ("int8", "int32"):
        return rng.integers(-128, 128, shape, dtype=numpy_dtype(dtype))
    values = rng.standard_normal(shape, dtype=np.float32)
    return np.asarray(values + np.copysign(np.float32(2**-10), values)).astype(numpy_dtype(dtype))


def rounding_of(dtype: str) -> tuple[float, float, float]:
    """A result type's relative and absolute roundoff, and where it overflows."""
    return (0, 0.5, 0) if dtype == "int32" else (*_ROUNDOFF[dtype], _OVERFLOW[dtype])


def storable(expected: NDArray[np.float64], dtype: str) -> NDArray[np.float64]:
    """An int32 result saturates, and has zero for NaN."""
    return np.clip(np.nan_to_num(expected), -(2**31), 2**31 - 1) if dtype == "int32" else expected


def error_ratios(result: Any, expected: NDArray[np.float64], slack: Any) -> NDArray[np.float64]:
    """Each element's error, as a share of what `slack` and one rounding allow."""
    dtype = dtype_name(result.dtype, "result")
    return ratios_of(reference._float64(result), dtype, expected, slack)


def ratios_of(
    got: NDArray[np.float64], dtype: str, expected: NDArray[np.float64], slack: Any
) -> NDArray[np.float64]:
    """The same for values that were stored as `dtype`."""
    expected = storable(expected, dtype)
    relative, absolute, overflow = rounding_of(dtype)
    with np.errstate(all="ignore"):
        ratios = np.abs(got - expected) / (slack + relative * (np.abs(expected) + slack) + absolute)
        overflows = np.isinf(got) & (np.sign(got) * expected + slack >= overflow)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected)) | overflows
    return np.where(same, 0, np.where(np.isnan(ratios), np.inf, ratios))


def error_ratio(result: Any, expected: NDArray[np.float64], slack: Any = 0.0) -> float:
    """The worst of `error_ratios`. At most 1 is right."""
    if tuple(result.shape) != expected.shape:
        return math.inf
    return float(np.max(error_ratios(result, expected, slack), initial=0))


def hopper_fp8_allowance(a: Any, b: Any, scale_a: Any = None, scale_b: Any = None) -> Any:
    """The most that Hopper's narrow sums can lose of each element of the scaled product."""
    wide = [reference._float64(operand) for operand in (a, b)]
    x, y = reference._operands(wide[0], wide[1], scale_a, scale_b)
    # The hardware lines terms up by exponent, and a subnormal's is that of the smallest normal.
    floors = [_SMALLEST_NORMAL[dtype_name(operand.dtype, "operand")] for operand in (a, b)]
    raised_a, raised_b = (np.maximum(np.abs(v), f) for v, f in zip(wide, floors, strict=True))
    size_x, size_y = map(np.abs, reference._operands(raised_a, raised_b, scale_a, scale_b))
    return reference._without_vector_axes(narrow_sums_loss(x, y, size_x, size_y), *wide)


def narrow_sums_loss(x: Any, y: Any, size_x: Any, size_y: Any) -> Any:
    """Of `x @ y` on Hopper, where the sizes are the magnitudes by which terms are lined up."""
    lost = x[..., :0] @ y[..., :0, :]
    for start in range(0, x.shape[-1], _HOPPER_STEP):
        if start % _HOPPER_RUN == 0:
            running = np.zeros_like(lost)
        step = slice(start, start + _HOPPER_STEP)
        products = size_x[..., step].max(-1, keepdims=True) * size_y[..., step, :].max(
            -2, keepdims=True
        )
        lost += (_HOPPER_STEP + 1) * np.maximum(np.abs(running), products)
        running += x[..., step] @ y[..., step, :]
        lost += np.abs(running)
    return _HOPPER_CUT * lost


def _hopper_summed_fp8() -> bool:
    kernel = _runtime.last_kernel()
    return bool(kernel and kernel.arch == "sm_90a" and kernel.fields["dtype"] in _SMALLEST_NORMAL)


def _as_fp32(epilogue: dict[str, Any]) -> dict[str, Any]:
    """With the numbers that a call rounds to fp32 so rounded."""
    rounded = {name: np.float32(epilogue[name]) for name in {"alpha", "beta"} & {*epilogue}}
    if isinstance(clamp := epilogue.get("activation"), Clamp):
        low, high = np.array([clamp.low, clamp.high], np.float32)
        return {**epilogue, **rounded, "activation": Clamp(low, high)}
    return {**epilogue, **rounded}


def _magnitudes(epilogue: dict[str, Any]) -> dict[str, Any]:
    sizes = {
        name: np.abs(reference._float64(value))
        for name, value in epilogue.items()
        if name not in ("activation", "d", "d_op")
    }
    tensors = [np.abs(reference._float64(d)) for d in reference._tensors(epilogue.get("d"))]
    return {**sizes, "d": tensors, "d_op": epilogue.get("d_op", "add")}


@dataclass(frozen=True)
class Shares:
    """An element's slack is the sum of these shares."""

    of_terms: float
    """Of the sum of the magnitudes of its terms."""
    of_value: float = 0
    of_hopper_allowance: float = 0


def sum_shares(depth: int, allow_tf32: bool, is_activated: bool, roundings: float = 4) -> Shares:
    """For an fp32 sum of `depth` products, whose epilogue rounds `roundings` times."""
    # The roundings of a sum add up like a random walk.
    of_terms = (roundings + 4 * math.sqrt(depth)) * _FP32_ROUNDOFF + (2.0**-10 if allow_tf32 else 0)
    if not is_activated:
        return Shares(of_terms)
    return Shares(_STEEPEST_SLOPE * of_terms, _ACTIVATION_ROUNDOFFS * _FP32_ROUNDOFF)


def gemm_shares(
    a: Any, result_dtype: str, epilogue: dict[str, Any], allow_tf32: bool, on_hopper: bool
) -> Shares:
    """It reads no array's data. `epilogue` has no entry that is None."""
    scales = [epilogue[name] for name in ("scale_a", "scale_b") if name in epilogue]
    # A scale may be rounded to fp32, and so is its product.
    roundings = 4.0 + len(reference._tensors(epilogue.get("d"))) + 2 * len(scales)
    if result_dtype == "int32":
        # The sum is exact, and the rest is fp64, both here and in the kernel.
        return Shares(2 * roundings * 2.0**-53)

    dtype = dtype_name(a.dtype, "a")
    # Integers' sums are not rounded, unless block scales make them floats.
    is_rounded = dtype != "int8" or any(math.prod(getattr(s, "shape", ())) > 1 for s in scales)
    is_activated = "activation" in epilogue
    shares = sum_shares(a.shape[-1] if is_rounded else 0, allow_tf32, is_activated, roundings)
    is_narrow = on_hopper and dtype in _SMALLEST_NORMAL
    return replace(shares, of_hopper_allowance=is_narrow * (_STEEPEST_SLOPE if is_activated else 1))


def gemm_expectation(
    a: Any, b: Any, result_dtype: str, epilogue: dict[str, Any], shares: Shares
) -> tuple[NDArray[np.float64], Any]:
    """The exact result, and each element's slack."""
    sizes = _magnitudes(epilogue)
    terms = reference.gemm(np.abs(reference._float64(a)), np.abs(reference._float64(b)), **sizes)
    if result_dtype == "int32":
        expected = reference.gemm(a, b, **_as_fp32(epilogue))
        return expected, np.nan_to_num(shares.of_terms * terms, posinf=0)

    expected = reference.gemm(a, b, **epilogue)
    with np.errstate(all="ignore"):
        slack = shares.of_terms * terms
        if shares.of_hopper_allowance:
            scales = {name: epilogue[name] for name in ("scale_a", "scale_b") if name in epilogue}
            factors = [sizes.get("alpha", 1), *(sizes["d"] if sizes["d_op"] == "multiply" else ())]
            allowance = math.prod(factors) * hopper_fp8_allowance(a, b, **scales)
            slack = slack + shares.of_hopper_allowance * allowance
        if shares.of_value:
            slack = slack + shares.of_value * np.abs(expected)
    return expected, slack


def gemm_error_ratio(
    result: Any, a: Any, b: Any, *, allow_tf32: bool = False, **epilogue: Any
) -> float:
    """`error_ratio` for `ck.gemm(a, b, **epilogue)`, which was this thread's latest call."""
    epilogue = {
        name: value
        for name, value in epilogue.items()
        if value is not None and name not in ("out_dtype", "schedule")
    }
    dtype = dtype_name(result.dtype, "result")
    shares = gemm_shares(a, dtype, epilogue, allow_tf32, _hopper_summed_fp8())
    return error_ratio(result, *gemm_expectation(a, b, dtype, epilogue, shares))


def grouped_error_ratio(
    result: Any, a: Any, b: Any, *, offsets: Any = None, **keywords: Any
) -> float:
    """The worst `gemm_error_ratio` of the groups of `ck.grouped_gemm(a, b, ...)`."""
    if offsets is None:
        groups = list(reference._listed_groups(a, b, keywords))
    else:
        groups = list(reference._groups_of_rows(a, b, offsets, keywords))
        if len(result) != len(a):
            return math.inf
        bounds = reference._float64(offsets).astype(int)
        result = [result[begin:end] for begin, end in itertools.pairwise(bounds)]
    parts = zip(result, groups, strict=True)
    return max((gemm_error_ratio(part, x, y, **own) for part, (x, y, own) in parts), default=0.0)
