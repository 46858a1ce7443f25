"""Reads a config's values from a file. Words come back as our own strings, never as the file's."""

import functools
import random
import re
from collections.abc import Sequence

from .config import ANY, DTYPE_SPELLINGS, LAYOUTS, OPS, SHAPES, Value, dtype_spelt, field_type
from .conv import is_tensor_layout
from .errors import ConfigError
from .instance import FAMILY_OF_OP
from .json_text import Node
from .kinds import MAX_SIZE, choices_of, identity_choices, kinds_of
from .sweep import MAX_CONFIGS, Fields, too_many
from .targets import CPU, canonical_arch, gpu_targets

# The values of a list that an estimate looks at.
SAMPLE = 8
_LACKING_DTYPES = ("pk_fp4", "pk_int4", "fp4", "int4", "mxfp4", "mxfp8", "fp64", "float64")


def lacking(node: Node, what: str) -> ConfigError:
    return node.error(f"this release has no kernels for {what}")


@functools.cache
def words_of(field: str) -> tuple[str, ...]:
    """Every value that some recipe has for a text field."""
    if field == "op":
        return OPS
    # `tf32` brings in the recipes that must be asked for.
    identities = (
        {"op": op, "arch": arch, "dtype": dtype, "tf32": True}
        for op in OPS
        for arch in identity_choices("arch", {})
        for dtype in identity_choices("dtype", {"op": op})
    )
    words = (
        str(word)
        for given in identities
        for kind in kinds_of(given)
        for word in choices_of(kind, given).get(field, [])
    )
    return tuple(dict.fromkeys([*(LAYOUTS if field == "layout" else ()), *words]))


def is_any(node: Node) -> bool:
    return isinstance(node.value, str | int | float) and str(node.value).strip() in (
        ANY,
        "-1",
        "-1.0",
    )


def read_value(field: str, node: Node) -> Value:
    if is_any(node):
        return ANY
    if field_type(field) is int:
        return node.integer(1, MAX_SIZE)
    if field_type(field) is bool:
        return node.boolean()
    if field == "arch":
        return read_target(node)
    if field in ("dtype", "dtype_b"):
        return read_dtype(node)
    if field == "layout" and is_tensor_layout(node.spelling()):
        return "nhwc"
    # The planners' helpers may be named, but are never suggested.
    is_any_op = field == "op" and node.spelling() in FAMILY_OF_OP
    return node.word(list(FAMILY_OF_OP) if is_any_op else words_of(field))


def read_dtype(node: Node) -> str:
    word = dtype_spelt(node.spelling())
    if word in _LACKING_DTYPES:
        raise lacking(node, word)
    return DTYPE_SPELLINGS.get(word) or node.word(DTYPE_SPELLINGS)


def read_target(node: Node) -> str:
    text = node.spelling()[:100]
    try:
        return canonical_arch(text)
    except ConfigError as error:
        raise node.error(str(error)) from None


@functools.cache
def target_groups() -> dict[str, list[str]]:
    groups = {ANY: [*gpu_targets(), CPU]}
    for target in gpu_targets().values():
        for group in (target.family, target.backend):
            groups.setdefault(group, []).append(target.name)
    return groups


def read_targets(node: Node) -> list[str]:
    """Each item is a target, a family or a back end."""
    found: list[str] = []
    for item in node.one_or_more():
        group = ANY if is_any(item) else item.spelling()
        found += target_groups().get(group) or [read_target(item)]
    return list(dict.fromkeys(found))


def read_shape(key: str, node: Node, *, fewest: int = 3) -> Fields:
    """A shorthand such as "128x128x32". `waves` may always leave out its last number."""
    names = SHAPES[key]
    if is_any(node):
        return dict.fromkeys(names, ANY)
    parts = re.split("[xX\u00d7]", node.value, maxsplit=3) if isinstance(node.value, str) else []
    if len(parts) not in (3, 2 if key == "waves" else fewest):
        raise node.wrong('sizes such as "2x2"' if key == "waves" else 'sizes such as "32x32x16"')
    sizes = (Node(part, node.source, node.path) for part in parts)
    return {name: read_value(name, size) for name, size in zip(names, sizes, strict=False)}


def read_options(node: Node, most: int | None = None) -> Sequence[Node]:
    """The values of a field: one, a list, {"values": [...]}, or {"min", "max", "step"}.

    With `most`, only a sample of so many, which disregards exclusions.
    """
    options = _options(node)
    if most and (count := count_options(node)) > most:
        picks = random.Random(0).sample(range(count), most)
        if isinstance(options, Node):
            return [options.item(index) for index in picks]
        return [Node(min(options[index], MAX_SIZE), node.source, node.path) for index in picks]
    if isinstance(options, Node):
        return list(options.one_or_more())
    if options[-1] > MAX_SIZE:
        raise node.peek("max").wrong(f"at most {MAX_SIZE}")
    excluded = node.peek("exclude")
    left_out = {each.integer(0, MAX_SIZE) for each in excluded.items()} if excluded.value else ()
    kept = [Node(size, node.source, node.path) for size in options if size not in left_out]
    if not kept:
        raise excluded.error("it leaves no value")
    return kept


def count_options(node: Node) -> int:
    """The length of `read_options`, at no cost, and but for exclusions."""
    options = _options(node)
    if isinstance(options, Node):
        return len(options.value) if options.is_list else 1
    count = (options.stop - options.start - 1) // options.step + 1
    if count > MAX_CONFIGS:
        raise too_many(node.place, count)
    return count


def _options(node: Node) -> Node | range:
    if not node.is_object:
        return node
    members = node.members(("values", "min", "max", "step", "exclude"))
    if members.keys() == {"values"}:
        return members["values"]
    if "values" in members or not {"min", "max"} <= members.keys():
        raise node.error("it must have either values, or min and max")
    low, huge = members["min"].integer(1, MAX_SIZE), 10**30
    step = members["step"].integer(1, huge) if "step" in members else 1
    return range(low, members["max"].integer(low, huge) + 1, step)
