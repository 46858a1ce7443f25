"""Checks each element of a result against float64, within bounds set by type and depth."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import reference
from ._interop import dtype_name, numpy_dtype

_FP32_ROUNDOFF = 2.0**-24
# Half a unit in the last place: relative for normal numbers, absolute for subnormal ones.
_ROUNDOFF = {
    "fp32": (2.0**-24, 2.0**-150),
    "fp16": (2.0**-11, 2.0**-25),
    "bf16": (2.0**-8, 2.0**-134),
}
# No activation is steeper than hardswish, and each is good to a few of fp32's last places.
_STEEPEST_SLOPE = 1.5
_ACTIVATION_ROUNDOFFS = 8


def random_array(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    """Roughly normal values, with none that gfx90a would flush as subnormal."""
    values = rng.standard_normal(shape, dtype=np.float32)
    return np.asarray(values + np.copysign(np.float32(2**-10), values)).astype(numpy_dtype(dtype))


def error_ratio(result: Any, expected: NDArray[np.float64], slack: Any = 0.0) -> float:
    """The worst error, as a share of what `slack` and one rounding allow. At most 1 is right."""
    relative, absolute = _ROUNDOFF[dtype_name(result.dtype, "result")]
    got = reference._float64(result)
    if got.shape != expected.shape:
        return math.inf
    with np.errstate(all="ignore"):
        ratios = np.abs(got - expected) / (slack + relative * (np.abs(expected) + slack) + absolute)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    return float(np.max(np.where(same, 0, np.nan_to_num(ratios, nan=np.inf)), initial=0))


def gemm_error_ratio(
    result: Any, a: Any, b: Any, *, allow_tf32: bool = False, **epilogue: Any
) -> float:
    """`error_ratio` for `ck.gemm(a, b, **epilogue)`."""
    expected = reference.gemm(a, b, **epilogue)
    magnitudes: dict[str, Any] = {
        name: abs(value) if name in ("alpha", "beta") else np.abs(reference._float64(value))
        for name, value in epilogue.items()
        if value is not None and name != "activation"
    }
    terms = reference.gemm(
        np.abs(reference._float64(a)), np.abs(reference._float64(b)), **magnitudes
    )
    # The roundings of a sum of K terms add up like a random walk.
    share = (4 * math.sqrt(a.shape[-1]) + 4) * _FP32_ROUNDOFF + (2.0**-10 if allow_tf32 else 0)
    slack = share * terms
    if epilogue.get("activation") is not None:
        slack = _STEEPEST_SLOPE * slack + _ACTIVATION_ROUNDOFFS * _FP32_ROUNDOFF * np.abs(expected)
    return error_ratio(result, expected, slack)
