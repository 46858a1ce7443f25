"""Reads the values of CK's sweeps as they are written, valid together or not."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._generator import ck_sweeps
from .._generator.ck_words import TRAITS, trait_words
from .._generator.errors import nearest
from .._generator.json_text import Node, read_json
from .._generator.kinds import MAX_SIZE
from .._generator.vocabulary import read_options
from ._execution import warn
from ._gemm_library import PathLike

Reader = Callable[[Node], Any]
Sections = Mapping[str, Mapping[str, Reader]]


def _size(node: Node) -> int:
    return node.integer(1, MAX_SIZE)


def _trait(field: str) -> Reader:
    return lambda node: node.word(list(trait_words(field)))


def _sizes(*stems: str, sides: str = "mnk") -> dict[str, Reader]:
    return {f"{stem}_{side}": _size for stem in stems for side in sides}


_TILES = _sizes("tile", "warp", "warp_tile")
_TRAITS: dict[str, Reader] = {
    **{name: _trait(name) for name in TRAITS},
    **{f"pad_{side}": Node.boolean for side in "mnk"},
}
_GEMM_SECTIONS: Sections = {
    "tile_config": _TILES,
    "trait_config": {**_TRAITS, "persistent": Node.boolean},
}
_CONV_SECTIONS: Sections = {
    "tile_config": _TILES,
    "trait_config": {**_TRAITS, "double_smem_buffer": Node.boolean, "num_groups_to_merge": _size},
    "vector_config": _sizes("vector_size", sides="abc"),
    "occupancy_config": {"block_per_cu": _size, "num_wave_groups": _size},
}
_CONV_KEYS = (
    *_CONV_SECTIONS,
    *("kernel_set_name", "datatype", "variant", "ndim", "layout", "gpu_targets", "gpu_target"),
)


@dataclass(frozen=True)
class SweepFile:
    source: str
    top: dict[str, Node]
    values: dict[str, list[Any]]
    """Of each key that a section gives."""


def members(node: Node, known: Collection[str]) -> dict[str, Node]:
    """CK passes over unknown keys, so files have them. We warn, unless no key is known."""
    found = node.members([*known, *node.keys])
    if unknown := [key for key in found if key not in known]:
        text = f"unknown key {unknown[0]!r}; the nearest is {nearest(unknown[0], known)}"
        if len(unknown) == len(found):
            raise node.error(text)
        warn(f"{node.place}: {text}. Passed over: {', '.join(unknown)}", UserWarning)
    return {key: member for key, member in found.items() if key in known}


def _read(root: Node, keys: Collection[str], sections: Sections) -> SweepFile:
    top = members(root, keys)
    values = {
        key: list(map(readers[key], read_options(node)))
        for section, readers in sections.items()
        if section in top
        for key, node in members(top[section], readers).items()
    }
    return SweepFile(root.source, top, values)


def read_gemm_sweep(file: PathLike | Node) -> SweepFile:
    root = file if isinstance(file, Node) else read_json(file)
    return _read(root, (*ck_sweeps.KEYS, "problem"), _GEMM_SECTIONS)


def read_conv_sweep(root: Node) -> SweepFile:
    return _read(root, _CONV_KEYS, _CONV_SECTIONS)
