"""What the configs of all convolution kernels share."""

import re

from .config import CONV_LAYOUTS, CONV_OPS

# Our words and CK's for each op.
DIRECTIONS = {
    word: op
    for op, words in zip(
        CONV_OPS,
        (
            ("forward", "fwd"),
            ("backward_data", "bwd_data", "bwdd"),
            ("backward_weight", "bwd_weight", "bwdw"),
        ),
        strict=True,
    )
    for word in (op, *words)
}

# Ours, and CK's for the input ("nhwgc"), the weight ("gkyxc") and the result, alone or joined.
_PLACES = "(?:d?h)?w"
_TAPS = "(?:z?y)?x"
_TENSOR = f"g?n{_PLACES}g?[ck]|g?ng?[ck]{_PLACES}|g?k{_TAPS}g?c|g?kc{_TAPS}"
_TENSOR_LAYOUTS = re.compile(f"(?:{_TENSOR})(?:_(?:{_TENSOR})){{0,2}}")


def is_tensor_layout(word: str) -> bool:
    """Whether it names an order of a convolution's tensors. One kernel serves them all."""
    return bool(_TENSOR_LAYOUTS.fullmatch(word))


def is_own_layout(op: str, word: str) -> bool:
    return word == CONV_LAYOUTS[op] or is_tensor_layout(word)
