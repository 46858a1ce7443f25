"""`validate` for the convolution functions."""

from collections.abc import Sequence
from typing import Any

from .._conv_validation import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvExpectation
from .._errors import UnsupportedError
from .._interop import dtype_name
from .._problems import whole_number
from .validation import ArrayValidation

RESULTS = {FORWARD: "y", BACKWARD_DATA: "dx", BACKWARD_WEIGHT: "dw"}
_OPERANDS = {
    FORWARD: ("x", "w"),
    BACKWARD_DATA: ("dy", "w", "x_shape"),
    BACKWARD_WEIGHT: ("x", "dy", "w_shape"),
}
_KEYWORDS = (
    *("stride", "padding", "dilation", "groups", "layout", "schedule", "rows"),
    *("out", "device", "stream", "kernel", "allow_tf32"),
)


def validate_conv(
    op: str, result: Any, operands: Sequence[Any], against: Any, keywords: dict[str, Any]
) -> ArrayValidation:
    if against is not None and str(against) != "cpu":
        raise UnsupportedError(f"against is {against!r}, but only NumPy checks convolution: 'cpu'")
    names, options = _OPERANDS[op], dict(keywords)
    given = [*operands, *(options.pop(name) for name in names[len(operands) :] if name in options)]
    if len(given) != len(names):
        raise TypeError(f"{op} has the operands {', '.join(names)}, but {len(given)} are given")
    for name in options:
        if name not in (*_KEYWORDS, *("bias", "activation") * (op == FORWARD)):
            raise TypeError(f"{op}() has no keyword argument {name!r}")
    if options.get("rows") is not None:
        options["rows"] = whole_number("rows", options["rows"], 1, 2**48)
    for name, array in zip(("result", *names[:2]), (result, *given), strict=False):
        if not (hasattr(array, "shape") and hasattr(array, "dtype")):
            raise TypeError(f"{name} is a {type(array).__name__}, but must be an array")

    expectation = ConvExpectation(op, *given, **options)
    if (shape := tuple(map(int, result.shape))) != expectation.shape:
        raise ValueError(f"result has shape {shape}, but must have {expectation.shape}")
    if (dtype := dtype_name(result.dtype, "result")) != expectation.dtype:
        raise TypeError(f"result has type {dtype}, but must have type {expectation.dtype}")
    return ArrayValidation(
        error=expectation.error_ratio(result),
        array=RESULTS[op],
        is_sampled=options.get("rows") is not None,
    )
