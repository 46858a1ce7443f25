"""Reads the records that DECL_KERNEL_SET leaves in object files, and gives each set's kernels."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import ck_conv, ck_fmha, ck_words
from .config import ANY, SHAPES
from .entries import read_entry
from .errors import BuildError, ConfigError
from .json_text import Node, parse_json, read_json
from .kernel_sets import KernelSet, add_sweeps
from .paths import INSTANCES_DIR
from .recipe import Recipe
from .sweep import Fields, Pruned, Sweep, valid_recipes
from .vocabulary import is_any, read_dtype, read_targets, read_value

# See KernelSet::record in include/ckt/dispatcher/declarations.hpp.
_RECORD = re.compile(rb'ckt declarations v([0-9]+)\n(\["[^\0]*)\0')
_RECORD_VERSION = 1

_SIZES = tuple(name for names in SHAPES.values() for name in names)
_GEMM_FIELDS = (*_SIZES, "cluster_m", "tf32", "block_scales")
_GEMM_KEYS = (
    *("dtype", "dtype_b", "dtype_c", "dtype_acc", "layout", "elementwise_op", "num_d_tensors"),
    *("preshuffle", *ck_words.TRAITS, *_GEMM_FIELDS),
)
_CONV_TYPES = ("input", "weight", "output", "acc")
_FMHA_WILDCARDS = {
    "pipeline": "pipeline",
    **{f"tile_{side}0": f"tile_{side}" for side in "mn"},
    **{f"wave_{side}0": f"wave_{side}" for side in "mnk"},
    **{f"warp_{side}0": f"warp_tile_{side}" for side in "mnk"},
}


@dataclass(frozen=True)
class Declaration:
    place: str
    members: dict[str, Any]


def read_declarations(objects: Sequence[Path]) -> dict[str, list[Declaration]]:
    """By set, in the order written."""
    records: dict[bytes, None] = {}
    for path in objects:
        content = path.read_bytes()
        if content.startswith(b"BC\xc0\xde"):
            raise BuildError(f"{path} is LLVM bitcode: compile what declares kernels with -fno-lto")
        for version, record in _RECORD.findall(content):
            if int(version) != _RECORD_VERSION:
                raise BuildError(f"{path} was compiled with another release's headers")
            records[record] = None

    def place_of(record: bytes) -> tuple[str, str, int]:
        name, file, line = json.loads(record.partition(b"\n")[0].decode(errors="replace"))
        return name, file, line

    # A compiler lays a file's records out in any order.
    files = list(dict.fromkeys(place_of(record)[1] for record in records))
    sets: dict[str, list[Declaration]] = {}
    for record in sorted(records, key=lambda r: (files.index(place_of(r)[1]), place_of(r)[2], r)):
        name, file, line = place_of(record)
        sets.setdefault(name, []).extend(
            Declaration(
                f"{file}:{line}: {name}[{index}]", json.loads(text.decode(errors="replace"))
            )
            for index, text in enumerate(record.splitlines()[1:])
        )
    return sets


def kernels_of(name: str, declared: Sequence[Declaration], targets: Sequence[str]) -> KernelSet:
    """`targets` are what ANY means."""
    found = KernelSet(f"the set {name}")
    for declaration in sorted(declared, key=_rank):
        members = dict(declaration.members)
        kind, arch = members.pop("kind"), _node(members.pop("arch"), declaration.place)
        members.pop("selection_rank", None)
        archs = targets if is_any(arch) else read_targets(arch)
        # Each is judged alone, lest a kernel of another hide that it gives none.
        own = KernelSet(declaration.place)
        if kind == "built_in":
            for recipe in _built_in_gemms(_node(members, own.source), archs):
                own.add(recipe, 0)
        elif sweeps := _READERS[kind](members, archs, own):
            add_sweeps(sweeps, own, corrects=True)
        for recipe, priority in own.kernels.values():
            found.add(recipe, priority)
        found.notes += own.notes
        found.pruned.counts += own.pruned.counts
    return found


def built_in_recipes(arch: str, ops: Sequence[str]) -> Iterator[Recipe]:
    """Those of the sets in instances/, without the cost of the other targets and operations."""
    for file in sorted(set(INSTANCES_DIR.glob("*.json")) - {INSTANCES_DIR / "targets.json"}):
        for entry in read_json(file).peek("kernels").items():
            op = entry.peek("op").value or "gemm"
            if not set(ops).intersection(op if isinstance(op, list) else [op]):
                continue
            places, *axes = read_entry(entry, ()).axes
            sweep = Sweep([[place for place in places if place["arch"] == arch], *axes])
            yield from (recipe for _, recipe in valid_recipes(sweep, Pruned()) if recipe.op in ops)


def _rank(declaration: Declaration) -> int:
    rank = declaration.members.get("selection_rank", 0)
    return -1 if rank == ANY else int(rank)


def _node(value: object, place: str) -> Node:
    return parse_json(json.dumps(value), place)


def _gemm_fields(node: Node, notes: list[str]) -> Fields:
    members = node.members(_GEMM_KEYS)
    ck_words.check_settings(members, notes)
    fields: Fields = {}
    for key, member in members.items():
        if key in ("dtype", "dtype_b"):
            fields[key] = ANY if is_any(member) else read_dtype(member)
        elif key == "layout":
            is_ours = is_any(member) or member.spelling() == "any"
            fields[key] = read_value(key, member) if is_ours else ck_words.read_layout(member)
        elif key in ck_words.TRAITS:
            fields |= ck_words.read_trait(key, member)
        elif key in _GEMM_FIELDS:
            fields[key] = read_value(key, member)
    if fields.get("dtype_b") == fields.get("dtype"):
        fields.pop("dtype_b", None)
    if "preshuffle" in members and members["preshuffle"].boolean():
        fields["pipeline"] = "preshuffle"
    return fields


def _built_in_gemms(node: Node, archs: Sequence[str]) -> list[Recipe]:
    fields = _gemm_fields(node, [])
    found = [
        recipe
        for arch in archs
        for recipe in built_in_recipes(arch, ["gemm"])
        if ck_words.types_on(arch, fields).items() <= vars(recipe).items()
        and not vars(recipe).get("block_scales")
    ]
    if not found:
        wanted = " ".join(fields.values())
        raise ConfigError(f"{node.place}: no built-in kernel of {', '.join(archs)} is for {wanted}")
    return found


def _read_gemm(members: dict[str, Any], archs: Sequence[str], found: KernelSet) -> list[Sweep]:
    fields = _gemm_fields(_node(members, found.source), found.notes)
    axis = [{"arch": arch, **ck_words.types_on(arch, fields)} for arch in archs]
    return [Sweep([axis], found.source, preferred=ck_words.DEFAULTS)]


def _read_conv(members: dict[str, Any], archs: Sequence[str], found: KernelSet) -> list[Sweep]:
    # Sums of several blocks meet as the call's schedule says.
    _node(members.pop("memory_op", "set"), found.source).word(("set", "atomic_add"))
    types = {key: members.pop(key) for key in _CONV_TYPES if key in members}
    return [
        ck_conv.read_conv(_node({**members, "datatype": types}, found.source), archs, found.notes)
    ]


def _read_fmha(members: dict[str, Any], archs: Sequence[str], found: KernelSet) -> list[Sweep]:
    wild = {ours: ANY for key, ours in _FMHA_WILDCARDS.items() if members.get(key) == ANY}
    plain = {
        key: value
        for key, value in members.items()
        if value != ANY or key.startswith(("family", "data_type", "hdim"))
    }
    sweeps = ck_fmha.read_fmha(_node(plain, found.source), archs, found.notes)
    # As in CK, a kernel has score terms only if it asks for them.
    lean = {"score_terms": False}
    return [
        replace(each, axes=[*each.axes, [wild]], preferred=lean, is_always_corrected=not wild)
        for each in sweeps
    ]


_READERS = {"gemm": _read_gemm, "conv": _read_conv, "fmha": _read_fmha}
