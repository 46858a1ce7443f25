"""CK's names of types, and arrays of them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import ConfigError
from .._generator.ck_words import types_on
from .._generator.config import LIBRARY_NAMES, dtype_spelt, our_dtype_name
from .._generator.errors import nearest
from .._generator.targets import canonical_arch
from .._interop import numpy_dtype
from ._refusals import refuse_if_lacking


def dtype_on(arch: str, dtype: object, field: str = "dtype") -> str:
    """Our name for a type. CK's fp8 and bf8 are the target's own: FNUZ on gfx942, else OCP."""
    word = our_dtype_name(dtype) or dtype_spelt(str(dtype))
    refuse_if_lacking(field, word)
    if word not in LIBRARY_NAMES:
        raise ConfigError(
            f"{field} is {dtype!r}, but must be one of {', '.join(LIBRARY_NAMES)}; "
            f"the nearest is {nearest(word, LIBRARY_NAMES)}"
        )
    # A NumPy type, or its long name, says which encoding it is.
    if not (isinstance(dtype, str) and dtype.strip().lower() == word):
        return word
    return str(types_on(canonical_arch(arch), {"dtype": word})["dtype"])


def converted(argument: str, array: ArrayLike, dtype: str) -> NDArray[Any]:
    """The array's values in one of our types; itself, if it has that type. Floats are rounded."""
    values, wanted = np.asarray(array), numpy_dtype(dtype)
    if values.dtype == wanted:
        return values
    is_ours = our_dtype_name(values.dtype) is not None
    if values.dtype.kind not in "biuf" and not is_ours:
        raise TypeError(f"{argument} has type {values.dtype}, but must hold real numbers")
    # Not every pair of ml_dtypes' types has a cast.
    values = values.astype(np.float32) if is_ours and values.dtype.kind != "i" else values
    with np.errstate(invalid="ignore"):
        result: NDArray[Any] = values.astype(wanted)
    # Most 8-bit floats have no infinity, and overflow to NaN.
    overflows = wanted.itemsize == 1 and (np.isnan(result) & np.isfinite(values)).any()
    if overflows or (wanted.kind == "i" and not np.array_equal(result, values)):
        raise ValueError(f"{argument} has values that {dtype}, the kernel's type, cannot hold")
    return result
