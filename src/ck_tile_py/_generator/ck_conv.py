"""Reads CK's convolution forms: a sweep, a kernel of a grouped registry, or a config's fields."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from . import ck_words
from .ck_exports import algorithm_in_name
from .config import CONV_OPS, SHAPES, WIDE_DTYPES
from .conv import DIRECTIONS, is_tensor_layout
from .json_text import Node
from .sweep import Fields, Sweep, check_growth
from .vocabulary import (
    SAMPLE,
    count_options,
    is_any,
    lacking,
    read_dtype,
    read_options,
    read_shape,
    read_targets,
    read_value,
)

_DEFAULTS = {**ck_words.DEFAULTS, "pipeline": "compv3"}
_SIZES = {name: name for names in SHAPES.values() for name in names}
# Only in this section is "warp_m" sure to count waves.
_OF_TILE_CONFIG = {name.replace("wave", "warp"): name for name in SHAPES["waves"]}
_SHAPES = {"wave": "waves", "warp": "warp_tile"}
_TYPES = ("input", "weight", "output", "acc")
_TARGETS = ("arch", "gfx_arch", "gpu_target", "gpu_targets")
_OWN_SECTIONS = ("vector_config", "occupancy_config")
_SECTIONS = ("signature", "algorithm", "tile_config", "trait_config", *_OWN_SECTIONS)


def _layout(node: Node) -> None:
    if not is_tensor_layout(node.spelling()):
        raise node.wrong("an order of a convolution's tensors, such as nhwgc or ngchw")


# Each of our kernels serves every value of these, or they follow from other fields.
_SERVED: dict[str, Callable[[Node], object]] = {
    **dict.fromkeys(("ndim", "ndim_spatial"), lambda node: node.integer(1, 3)),
    **dict.fromkeys(("pad_m", "pad_n", "pad_k", "double_smem_buffer"), Node.boolean),
    **dict.fromkeys(("split_image", "explicit_gemm", "two_stage"), Node.boolean),
    **dict.fromkeys(
        ("vector_sizes", "vector_size_a", "vector_size_b", "vector_size_c"),
        lambda node: node.integer(1, 64),
    ),
    "layout": _layout,
}
# These change CK's speed but not its results, and we have no such setting.
_TUNING = ("block_per_cu", "num_wave_groups", "num_groups_to_merge")
_KEYS = (
    *("name", "kernel_set_name", "variant", "dtype", "datatype", *_TARGETS),
    *(*_SIZES, *_SHAPES, *ck_words.TRAITS, *_SERVED, *_TUNING),
)
_MARKS = {*_SERVED, *_OWN_SECTIONS, "num_groups_to_merge"} - {"pad_m", "pad_n", "pad_k", "layout"}


def is_conv(node: Node) -> bool:
    """Ours always name their operation, and CK's never do."""
    keys = node.keys
    parts = [node, *map(node.peek, keys & {"signature", "algorithm", "trait_config"})]
    keys = keys.union(*(part.keys for part in parts[1:]))
    if keys & {"op", "kernels"}:
        return False

    def words(key: str) -> list[str]:
        values = (part.peek(key).value for part in parts) if key in keys else ()
        return [value[:200].strip().lower() for value in values if isinstance(value, str)]

    return bool(
        keys & _MARKS
        or any(map(_op_spelt, words("variant")))
        or any(map(is_tensor_layout, words("layout")))
        or any(re.match("(grouped_)?conv_", name) for name in words("name"))
        or ("datatype" in keys and node.peek("datatype").keys & set(_TYPES[:3]))
    )


def read_conv(entry: Node, usual_targets: Sequence[str], notes: list[str]) -> Sweep:
    members = _flattened(entry)
    named = [members[key] for key in _TARGETS if key in members]
    if named[1:]:
        raise entry.error("it names its targets twice")
    targets = read_targets(named[0]) if named else usual_targets
    from_name = _from_name(members["name"]) if "name" in members else {}
    types = _read_types(members)
    listed = members.keys() & {"variant", *_SIZES, *_SHAPES, *ck_words.TRAITS}

    def sweep(most: int | None) -> Sweep:
        first = {"op": CONV_OPS[0], **from_name}
        axes = [[{**first, "arch": arch, **each} for arch in targets for each in types]]
        for key in (key for key in _KEYS if key in listed):
            axes.append([_fields(key, node) for node in read_options(members[key], most)])
        # CK's own defaults break our rules, so to prune a lone config would leave nothing.
        is_lone = all(len(axis) == 1 for axis in axes[1:]) and not Sweep(axes).wildcards
        return Sweep(axes, entry.place, preferred=_DEFAULTS, is_always_corrected=is_lone)

    count = math.prod(count_options(members[key]) for key in listed) * len(targets) * len(types)
    check_growth(count, [(1, SAMPLE)], lambda most: (sweep(most), count), entry.place)
    for key, node in members.items():
        if key in _SERVED or key in _TUNING:
            options = [option for option in read_options(node) if not is_any(option)]
            if key in _SERVED:
                for option in options:
                    _SERVED[key](option)
            elif sum(option.integer(0, 1 << 16) > 1 for option in options):
                notes.append(f"{node.place}: our kernels have no such setting, so it has no effect")
    found = sweep(None)
    if not found.is_always_corrected:
        return replace(found, axes=[list(map(_without_nominal_rows, axis)) for axis in found.axes])
    changes: list[str] = []
    fitted = [with_fitted_tile(stated, changes) for stated in found.patterns]
    notes += (f"{entry.place}: {change}" for change in changes)
    return replace(found, axes=[fitted])


def with_fitted_tile(stated: Fields, notes: list[str]) -> Fields:
    """CK's usual tile_m of 1 is no kernel's, and the nearest valid tile would be the thinnest.

    So it counts as left out, and the tile's depth is the first thing to give way.
    """
    if stated.get("tile_m") != 1:
        return stated
    stated, judge = _without_nominal_rows(stated), Sweep([], preferred=_DEFAULTS)
    _, problems = judge.examine(stated)
    if problems and isinstance(given := stated.get("tile_k"), int):
        for depth in (64, 32, 16):
            if depth < given and judge.examine(shallower := {**stated, "tile_k": depth})[0]:
                change = f"tile_k: {given} -> {depth} ({problems[0].text})"
                notes.append(f"on {stated['arch']}, corrected {change}")
                return shallower
    return stated


def _without_nominal_rows(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if (name, value) != ("tile_m", 1)}


def _flattened(entry: Node) -> dict[str, Node]:
    members = entry.members((*_KEYS, *_SECTIONS))
    for section in [key for key in _SECTIONS if key in members]:
        renamed = _OF_TILE_CONFIG if section == "tile_config" else {}
        for key, node in members.pop(section).members((*_KEYS, *renamed)).items():
            if members.setdefault(renamed.get(key, key), node) is not node:
                raise entry.error(f"the key {renamed.get(key, key)} is there twice")
    for key, shape in _SHAPES.items():
        if key in members and (twice := members.keys() & set(SHAPES[shape])):
            raise entry.error(f"{key} and {min(twice)} both give {min(twice)}")
    return members


def _op_spelt(word: str) -> str | None:
    return DIRECTIONS.get(re.sub("^[123]d_", "", word))


def _fields(key: str, node: Node) -> Fields:
    if key == "variant":
        return {"op": _op_spelt(node.spelling()) or node.word(DIRECTIONS)}
    if key in _SHAPES:
        return read_shape(_SHAPES[key], node)
    if key in ck_words.TRAITS:
        return ck_words.read_trait(key, node)
    return {key: read_value(key, node)}


def _read_types(members: Mapping[str, Node]) -> list[Fields]:
    if members.keys() >= {"dtype", "datatype"}:
        raise members["dtype"].error("datatype gives the type too")
    node = members.get("dtype") or members.get("datatype")
    if node is None:
        return [{}]
    if not node.is_object:
        return [{"dtype": name} for name in dict.fromkeys(map(_dtype, node.one_or_more()))]
    parts = node.members(_TYPES)
    ck_words.check_settings({"acc": parts.pop("acc")} if "acc" in parts else {}, [])
    names = list(dict.fromkeys(map(_dtype, parts.values())))
    if names[1:]:
        raise lacking(node, f"a convolution that mixes {' and '.join(names)}")
    return [{"dtype": names[0]} if names else {}]


def _dtype(node: Node) -> str:
    if (dtype := read_dtype(node)) not in WIDE_DTYPES:
        raise lacking(node, f"convolution of type {dtype}")
    return dtype


def _from_name(node: Node) -> Fields:
    """The keys come first. The older names' two sizes count channels, and are no tile of ours."""
    name = node.spelling()
    directions = "|".join(sorted(DIRECTIONS, key=len, reverse=True))
    start = re.match(f"(?:grouped_)?conv_({directions})_([a-z]+[0-9]+)(?:_|$)", name)
    if not start:
        return {}
    dtype = _dtype(Node(start[2], node.source, node.path))
    return {"op": DIRECTIONS[start[1]], "dtype": dtype, **algorithm_in_name(node)}
