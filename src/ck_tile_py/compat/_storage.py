"""NumPy has no bf16 or fp8, so CK's scripts keep them as unsigned bits, or in wider floats."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._generator.config import BYTE_FLOATS, our_dtype_name
from .._interop import numpy_dtype
from ._dtypes import converted

_BITS = {"bf16": np.uint16, **dict.fromkeys(BYTE_FLOATS, np.uint8)}


def dtype_held(dtype: Any) -> str | None:
    """Our name for what a script's array of this type holds."""
    return "bf16" if dtype == np.uint16 else our_dtype_name(dtype)


def operand(argument: str, array: ArrayLike, dtype: str) -> NDArray[Any]:
    """The array in the kernel's type."""
    values = np.asarray(array)
    if dtype in _BITS and values.dtype == _BITS[dtype]:
        return values.view(numpy_dtype(dtype))
    if values.dtype in _BITS.values() and dtype != "int8":
        raise TypeError(
            f"{argument} has type {values.dtype}, which stands for the bits of bf16 or fp8, "
            f"but the kernel's type is {dtype}"
        )
    return converted(argument, values, dtype)


def stored_as(result: NDArray[Any], like: DTypeLike) -> NDArray[Any]:
    """A result, kept as the script keeps an array of type `like`. No integer type holds one."""
    dtype = np.dtype(like)
    if dtype == np.uint16 and our_dtype_name(result.dtype) == "bf16":
        return result.view(dtype)
    if dtype == result.dtype or not (dtype.kind == "f" or our_dtype_name(dtype) == "bf16"):
        return result
    return result.astype(np.float32).astype(dtype, copy=False)
