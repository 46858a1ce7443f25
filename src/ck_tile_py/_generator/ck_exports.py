"""Reads one kernel of an export: ours, CK's full one, or either that CK's Python users get."""

import re

from . import ck_words
from .config import ATTENTION_NEEDS, FIELDS, LIBRARY_NAMES, SHAPES
from .json_text import Node
from .sweep import Fields, Sweep
from .vocabulary import lacking, read_dtype, read_shape, read_target, read_value

PRIORITY_LIMIT = 1 << 63
SHAPE_KEYS = {"tile_shape": "tile", "wave_shape": "waves", "warp_tile_shape": "warp_tile"}
ORDERS = {"row_major": "r", "col_major": "c"}
# Our fields that CK lacks go in these two objects, under their own names.
OUR_SIGNATURE = ("op", "block_scales", "tf32", *ATTENTION_NEEDS)
_CK_FIELDS = {"arch", "dtype", "dtype_b", "layout", *ck_words.TRAITS}.union(*SHAPES.values())
OUR_ALGORITHM = tuple(name for name in FIELDS if name not in {*_CK_FIELDS, *OUR_SIGNATURE})

_SIGNATURE = (
    *("dtype_a", "dtype_b", "dtype_c", "dtype_acc", "layout_a", "layout_b", "layout_c"),
    *("transpose_a", "transpose_b", "grouped", "structured_sparsity", "split_k"),
    *("num_d_tensors", "elementwise_op", *OUR_SIGNATURE),
)
_ALGORITHM = (
    *(*SHAPE_KEYS, *ck_words.TRAITS, "block_size", "num_wave_groups", "double_buffer"),
    *("persistent", "preshuffle", "transpose_c", *OUR_ALGORITHM),
)
_ENTRY = ("name", "identifier", "gfx_arch", "signature", "algorithm", "priority")
_SUMMARY = ("tile", "dtypes", "layout", "pipeline", "target")
# A kernel with any of these keys is in one of the forms above.
MARKS = {"identifier", "signature", "algorithm", "dtypes"}


def read_priority(members: dict[str, Node]) -> int:
    node = members.get("priority")
    return node.integer(-PRIORITY_LIMIT, PRIORITY_LIMIT) if node else 0


def read_exported(entry: Node, usual_targets: list[str], notes: list[str]) -> Sweep:
    members = entry.members(_SUMMARY if entry.keys & set(_SUMMARY) else _ENTRY)
    named = members.get("gfx_arch") or members.get("target")
    targets = [read_target(named)] if named else usual_targets
    if members.keys() & set(_SUMMARY):
        fields = _from_summary(members, notes)
    else:
        fields = _from_objects(members, notes)
    # Ours always name their operation, and mean each word as we do.
    if "op" in fields:
        return Sweep(
            [[{"arch": a, **fields} for a in targets]], entry.place, read_priority(members)
        )

    for key in ("name", "identifier"):
        if key in members:
            fields = _from_name(members[key]) | fields
    if "dtype" not in fields:
        notes.append(f"{entry.place}: it gives no type, so fp16 is assumed")
    axis = [{"arch": arch, **ck_words.types_on(arch, fields)} for arch in targets]
    return Sweep([axis], entry.place, read_priority(members), ck_words.DEFAULTS)


def _from_summary(members: dict[str, Node], notes: list[str]) -> Fields:
    fields: Fields = {}
    if "dtypes" in members:
        types = members["dtypes"].members(("a", "b", "c"))
        ck_words.check_settings(types, notes)
        names = (("dtype", "a"), ("dtype_b", "b"))
        fields = {name: read_dtype(types[key]) for name, key in names if key in types}
    if "tile" in members:
        fields |= read_shape("tile", members["tile"])
    if "layout" in members:
        fields["layout"] = ck_words.read_layout(members["layout"])
    if "pipeline" in members:
        fields |= ck_words.read_trait("pipeline", members["pipeline"])
    return fields


def _from_objects(entry: dict[str, Node], notes: list[str]) -> Fields:
    members: dict[str, Node] = {}
    for key, known in (("signature", _SIGNATURE), ("algorithm", _ALGORITHM)):
        members |= entry[key].members(known) if key in entry else {}
    ck_words.check_settings(members, notes)
    fields = _layout(members)
    for key, node in members.items():
        if key in ("dtype_a", "dtype_b"):
            fields[key.removesuffix("_a")] = read_dtype(node)
        elif key in SHAPE_KEYS:
            fields |= _sizes(SHAPES[SHAPE_KEYS[key]], node)
        elif key in ck_words.TRAITS:
            fields |= ck_words.read_trait(key, node)
        elif key in FIELDS:
            fields[key] = read_value(key, node)
    if "preshuffle" in members and members["preshuffle"].boolean():
        fields["pipeline"] = "preshuffle"
    return fields


def _sizes(names: tuple[str, ...], node: Node) -> Fields:
    """Zero is how we write a size that a kernel does not have."""
    sides = node.members(("m", "n", "k"))
    given = {name: sides[name[-1]] for name in names if name[-1] in sides}
    return {name: read_value(name, n) for name, n in given.items() if n.value not in (0, "0")}


def _layout(members: dict[str, Node]) -> Fields:
    nodes = [members.get(f"layout_{operand}") for operand in "abc"]
    known = (*ORDERS, "any", "none", "packed_external")
    words = [node.word(known) if node else "" for node in nodes]
    for node, word in zip(nodes, words, strict=True):
        if node and word == "packed_external":
            raise lacking(node, "operands in CK's packed_external layout")
    if nodes[2] and words[2] == "col_major":
        raise lacking(nodes[2], "a column-major result, which runs as the transposed product")
    if "any" in words:
        return {"layout": "any"}
    if not ORDERS.keys() & words[:2]:
        return {}
    return {"layout": ORDERS.get(words[0], "r") + ORDERS.get(words[1], "c") + "r"}


def _from_name(node: Node) -> Fields:
    """CK's shorter export has the types, the layout and the traits nowhere else."""
    name = node.spelling()
    for suffix, what in (("_sparse", "structured sparsity"), ("_multiabd", "multi_abd")):
        if suffix in name:
            raise lacking(node, what)

    fields: Fields = {}
    dtypes = "|".join(sorted([*LIBRARY_NAMES, "pk_fp4", "pk_int4", "fp64"], key=len, reverse=True))
    for word in _find(node, dtypes)[:1]:
        fields["dtype"] = read_dtype(word)
    for word in _find(node, "[rc]{3,4}")[:1]:
        fields["layout"] = ck_words.read_layout(word)
    return fields | algorithm_in_name(node)


def _find(name: Node, words: str) -> list[Node]:
    found = re.findall(rf"(?<![a-z0-9])({words})(?![a-z0-9])", name.spelling())
    return [Node(word, name.source, name.path) for word in found]


def algorithm_in_name(node: Node) -> Fields:
    """The traits, and the tile, the waves and the warp tile."""
    fields: Fields = {}
    for trait in ck_words.TRAITS:
        meant = [word for word, ours in ck_words.trait_words(trait).items() if ours]
        for word in _find(node, "|".join(meant))[-1:]:
            fields |= ck_words.read_trait(trait, word)
    for key, word in zip(SHAPES, _find(node, r"\d+x\d+x\d+"), strict=False):
        fields |= read_shape(key, word)
    return fields
