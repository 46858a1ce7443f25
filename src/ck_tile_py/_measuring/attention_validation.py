"""`validate` for the attention functions."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _attention_validation as checks
from .._attention_problem import BACKWARD, FORWARD, KVCACHE
from .._errors import UnsupportedError
from .validation import ArrayValidation

# Each with its operands.
_CHECKS: dict[str, tuple[Callable[..., dict[str, float]], tuple[str, ...]]] = {
    FORWARD: (checks.attention_error_ratios, ("q", "k", "v")),
    BACKWARD: (checks.backward_error_ratios, ("dout", "q", "k", "v", "out", "lse")),
    KVCACHE: (checks.kvcache_error_ratios, ("q", "k_cache", "v_cache", "cache_lengths")),
}


def validate_attention(
    op: str, result: Any, operands: Sequence[Any], against: Any, keywords: dict[str, Any]
) -> ArrayValidation:
    check, names = _CHECKS[op]
    if against is not None and str(against) != "cpu":
        raise UnsupportedError(f"against is {against!r}, but only NumPy checks attention: 'cpu'")
    if missing := [name for name in names[len(operands) :] if name not in keywords]:
        raise TypeError(f"{op} has the operands {', '.join(names)}, but {missing[0]} is not given")
    unused = "return_lse" if op == BACKWARD else "out"
    options = {name: value for name, value in keywords.items() if name != unused}
    ratios = check(result, *operands, **options)
    worst = max(ratios, key=ratios.__getitem__)
    is_sampled = keywords.get("rows") is not None
    return ArrayValidation(error=ratios[worst], array=worst, is_sampled=is_sampled)
