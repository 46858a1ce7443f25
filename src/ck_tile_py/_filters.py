"""The arguments of `Registry.filter`."""

from numbers import Real
from typing import Any

from ._generator.config import (
    CONV_OPS,
    FIELDS,
    LAYOUTS,
    NEUTRAL_VALUES,
    OPS,
    KernelConfig,
    field_type,
    given_fields,
    is_wildcard,
)
from ._generator.conv import is_tensor_layout
from ._generator.targets import canonical_arch
from ._interop import dtype_name

# Stands for every order of a convolution's tensors, as each of its kernels takes them all.
_TENSOR_LAYOUT = "nhwc"


def matches(config: KernelConfig, allowed: dict[str, list[Any]]) -> bool:
    fields = {**NEUTRAL_VALUES, "dtype_b": config.dtype, **given_fields(config)}
    if config.op in CONV_OPS and _TENSOR_LAYOUT in allowed.get("layout", ()):
        fields["layout"] = _TENSOR_LAYOUT
    return all(fields.get(name) in values for name, values in allowed.items())


def checked_filter(wanted: dict[str, Any]) -> dict[str, list[Any]]:
    """The values that each field may have. A misspelt one must not pass for a lack of kernels."""
    allowed = {}
    for name, given in wanted.items():
        if name not in FIELDS:
            raise TypeError(f"{name} is not a field of KernelConfig; they are {', '.join(FIELDS)}")
        values = list(given) if isinstance(given, list | tuple | set | range) else [given]
        if given is not None and not any(map(is_wildcard, values)):
            allowed[name] = [_checked(name, value) for value in values]
    return allowed


def _checked(name: str, value: Any) -> Any:
    if name == "arch":
        return canonical_arch(value)
    if name in ("dtype", "dtype_b"):
        return dtype_name(value, name)
    if field_type(name) is not str:
        if not isinstance(value, Real):
            raise TypeError(f"{name} is {value!r}, but must be of type {field_type(name).__name__}")
    elif name == "layout" and isinstance(value, str) and is_tensor_layout(value):
        return _TENSOR_LAYOUT
    elif value not in (words := _words(name)):
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(words)}")
    return value


def _words(name: str) -> tuple[str, ...]:
    if name in ("op", "layout"):
        return OPS if name == "op" else (*LAYOUTS, "any", "nhwc", "nchw")
    from ._generator.vocabulary import words_of  # It takes a tenth of a second.

    return words_of(name)
