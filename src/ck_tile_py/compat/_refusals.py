"""What Composable Kernel has and we lack, refused by name."""

from .._errors import UnsupportedError

# By a part of the variant's, the type's or the module's name.
_LACKING = {
    "multi_abd": "several A or B tensors (multi-ABD)",
    "multiabd": "several A or B tensors (multi-ABD)",
    "contraction": "tensor contractions",
    "mx": "microscaled (MX) types",
    "fp4": "4-bit weights",
    "int4": "4-bit weights",
    "i4": "4-bit weights",
    "spars": "structured sparsity",
}


def lacking(word: str) -> str | None:
    """The feature that a word of CK's asks for, if we lack it."""
    spelling = word.lower().replace("-", "_")
    return next((feature for part, feature in _LACKING.items() if part in spelling), None)


def refusal(field: str, value: object, feature: str) -> UnsupportedError:
    return UnsupportedError(f"{field} is {value!r}, but ck_tile_py has no kernels for {feature}")


def refuse_if_lacking(field: str, word: str) -> None:
    if feature := lacking(word):
        raise refusal(field, word, feature)
