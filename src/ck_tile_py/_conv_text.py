"""Reads a convolution's shapes and per-axis options from text."""

import json
import re
from typing import Any

from ._conv_problem import ConvProblem, axes_text

SHAPES = ("x_shape", "w_shape")
PER_AXIS = ("stride", "padding", "dilation")
_NUMBER = r"[+-]?[0-9]{1,20}"
_ENTRY = rf"{_NUMBER}(?::{_NUMBER})?"
_BETWEEN = r"\s*[x*,\u00d7]\s*|\s+"
_NAMED_LIST = re.compile(
    r"(?i)\b((?:\w*shape|strides?|pad(?:ding)?|dilations?)=)"
    r"([(\[](?:[-\d\s,]|[(\[][-\d\s,]*[)\]])*[)\]]|\d+(?:,\d+)+(?![\dx]))"
)


def join_lists(text: str) -> str:
    """With `stride=(2, 1)` as `stride=2x1`, which is one word."""
    return _NAMED_LIST.sub(lambda found: found[1] + axes_text(_numbers(found[2])), text)


def make_conv(values: dict[str, Any]) -> ConvProblem:
    for name in values.keys() & {*SHAPES, *PER_AXIS}:
        if isinstance(values[name], str):
            values[name] = _numbers(values[name])
    for name in values.keys() & set(PER_AXIS):
        # One entry is every axis's.
        if isinstance(values[name], tuple) and len(values[name]) == 1:
            shape = values["x_shape"]
            values[name] *= len(shape) - 2 if isinstance(shape, tuple | list) else 1
    return ConvProblem(**values)


def _numbers(text: str) -> Any:
    """Other text comes back as it is, for ConvProblem to take or refuse."""
    if re.fullmatch(rf"{_ENTRY}(?:(?:{_BETWEEN}){_ENTRY}){{0,9}}", text):
        entries = (tuple(map(int, each.split(":"))) for each in re.split(_BETWEEN, text))
        return tuple(each if each[1:] else each[0] for each in entries)
    if re.fullmatch(r"[(\[][-\d\s,()\[\]]{0,200}", text):
        listed = re.sub(r",\s*]", "]", text.replace("(", "[").replace(")", "]"))
        try:
            return json.loads(listed)
        except ValueError:
            pass
    return text
