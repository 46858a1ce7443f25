"""Reads one of CK's FMHA kernels: its generator's config, a config's fields, or an export's row."""

import re
from collections.abc import Callable, Mapping, Sequence

from .config import SHAPES
from .json_text import Node
from .kinds import MAX_SIZE, fields_of, kinds_of
from .sweep import Fields, Sweep
from .vocabulary import lacking, read_dtype, read_target, read_value, words_of

DEFAULT_TARGET = "gfx950"

# "" is a stage that the planner launches by itself.
_OPS = {
    "fwd": "attention",
    **dict.fromkeys(("bwd", "bwd_dq_dk_dv"), "attention_backward"),
    **dict.fromkeys(("fwd_splitkv", "fwd_pagedkv", "batch_prefill"), "attention_kvcache"),
    **dict.fromkeys(("fwd_splitkv_combine", "fwd_appendkv", "bwd_dot_do_o", "bwd_convert_dq"), ""),
}
# CK's forms of `qr` for one family. The family decides here.
_AS_QR = (
    *("qr_pagedkv", "qr_nwarp_sshuffle", "batch_prefill_gfx11"),
    *("bwd", "appendkv", "splitkv_combine"),
)
# The rules correct these.
_OTHER_PIPELINES = (
    *("qr_async", "qr_async_trload", "qr_async_trload_v3", "v3", "qs"),
    "batch_prefill_async",
)
_FP8_TYPES = ("fp8", "fp8bf16", "fp8fp16", "fp8fp32")
# Each of CK's spellings, with its number there.
MASKS = {
    **dict.fromkeys(("no", "no_mask"), 0),
    **dict.fromkeys(("top_left", "causal", "t"), 1),
    **dict.fromkeys(("bottom_right", "b"), 2),
    **dict.fromkeys(("generic", "window", "window_generic", "g"), 3),
}
BIASES = {"no": 0, "no_bias": 0, "bias": 1, "elementwise": 1, "elementwise_bias": 1, "alibi": 2}
ROPES = {"none": 0, "no": 0, "inter": 1, "interleaved": 1, "half": 2, "half_rotated": 2}
_DROPOUTS = ("", "no", *(f"dropout_wg{n}{s}" for n in (16, 32) for s in ("", "_storerandval")))

# Each list of sizes, with the lengths that it may have, and our fields for its first few.
_LISTS = {
    "tile": ((6, 9), SHAPES["tile"][:2]),
    "wave": ((9,), SHAPES["waves"]),
    "warp": ((9,), SHAPES["warp_tile"]),
}
_SIZES = {
    "hdim_q": "head_dim",
    "hdim_v": "head_dim_v",
    **{f"{key}_{name[-1]}0": name for key, (_, names) in _LISTS.items() for name in names},
}
# The later products' sizes, which follow from the first one's here.
_LATER_SIZES = (
    *("tile_k0", "tile_n1", "tile_k1", "tile_k0max", "tile_bwd6", "tile_bwd7", "tile_bwd8"),
    *(f"{key}_{axis}{stage}" for key in ("wave", "warp") for axis in "mnk" for stage in (1, 2)),
)


def _size(node: Node) -> int:
    return node.integer(0, MAX_SIZE)


def _padding(node: Node) -> object:
    return [isinstance(each.value, bool) or _size(each) for each in node.one_or_more()]


def _among(*words: str) -> Callable[[Node], str]:
    return lambda node: node.word(words)


# Each of our kernels serves every value of these.
_SERVED: dict[str, Callable[[Node], object]] = {
    **dict.fromkeys(("lse", "paged_kv", "sink", "dbias", "deterministic"), Node.boolean),
    **dict.fromkeys(("skip_min_seqlen_q", "fp8_static_quant", "use_trload"), Node.boolean),
    **dict.fromkeys(("page_size", "max_splits_log2", "max_seq_len_q", *_LATER_SIZES), _size),
    **dict.fromkeys(("padding", "pad_s", "pad_sk", "pad_d", "pad_dv"), _padding),
    **dict.fromkeys(("name", "identifier", "tile_tag"), Node.text),
    "mode": _among("batch", "group"),
    "vlayout": _among("r", "c", "row", "col", "row_major", "col_major"),
    "mask": _among(*MASKS, "s_no", "s_mask"),
    "qscale": _among("no", "no_scale", "pertensor", "blockscale", "kv_blockscale"),
    "rope": _among(*ROPES),
    "kv_memory_layout": _among("vectorized", "linear"),
    "kv_lookup_table": _among("vllm", "sglang"),
}
# Whether each asks for a kernel with score terms.
_TERMS: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(("dropout", "logits", "store_randval"), Node.boolean),
    "bias": lambda node: BIASES[node.word(tuple(BIASES))] > 0,
    "dropout_variant": lambda node: node.word(_DROPOUTS).startswith("dropout"),
}
# These change CK's speed but not its results, and we have no such setting.
_TUNING = ("block_per_cu", "num_wave_groups")
_KEYS = (
    *("arch", "gfx_arch", "family", "data_type", "dtype", "pipeline"),
    *(*_LISTS, *_SIZES, *_SERVED, *_TERMS, *_TUNING),
)
_SECTIONS = ("signature", "algorithm")
_MARKS = {"family", "data_type", "hdim_q", "hdim_v", "vlayout", "tile_m0", "tile_n0"}


def is_fmha(node: Node) -> bool:
    name = node.peek("name").value
    is_named = isinstance(name, str) and name[:200].strip().lower().startswith("fmha_")
    has_marks = bool((node.keys | node.peek("signature").keys) & _MARKS)
    return "kernels" not in node.keys and (has_marks or (is_named and "op" not in node.keys))


def read_fmha(entry: Node, usual_targets: Sequence[str], notes: list[str]) -> list[Sweep]:
    """None for a stage that has no config here."""
    members = entry.members((*_KEYS, *_SECTIONS))
    for section in filter(members.__contains__, _SECTIONS):
        inner = members.pop(section).members(_KEYS)
        if twice := inner.keys() & members.keys():
            raise entry.error(f"the key {min(twice)} is there twice")
        members |= inner
    for key, node in members.items():
        if key in _SERVED:
            _SERVED[key](node)
        elif key in _TUNING and node.integer(-1, MAX_SIZE) > 1:
            notes.append(f"{node.place}: our kernels have no such setting, so it has no effect")

    fields: Fields = {}
    for key in filter(members.__contains__, ("name", "identifier")):
        fields |= _from_name(members[key])
    fields |= _sizes(members) | _words(members, notes)
    if sum(_TERMS[key](node) for key, node in members.items() if key in _TERMS):
        fields["score_terms"] = True
    if not fields.setdefault("op", _OPS["fwd"]):
        notes.append(f"{entry.place}: passed over, as this stage is built in and has no config")
        return []
    named = members.get("arch") or members.get("gfx_arch")
    targets = [read_target(named)] if named else usual_targets or [DEFAULT_TARGET]
    axis = [_heeded({"arch": arch, "dtype": "fp16", **fields}) for arch in targets]
    return [Sweep([axis], entry.place, is_always_corrected=True)]


def _words(members: Mapping[str, Node], notes: list[str]) -> Fields:
    fields: Fields = {}
    if "family" in members:
        fields["op"] = members["family"].word(_OPS)
    if node := members.get("data_type") or members.get("dtype"):
        fields["dtype"] = _dtype(node)
        if fields["dtype"] == "fp8":
            notes.append(f"{node.place}: our fp8 attention takes OCP's encoding, and gives bf16")
    if "pipeline" in members:
        known = {word: word for word in (*words_of("pipeline"), *_OTHER_PIPELINES)}
        fields["pipeline"] = members["pipeline"].word(known | dict.fromkeys(_AS_QR, "qr"))
    return fields


def _dtype(node: Node) -> str:
    dtype = "fp8" if node.spelling() in _FP8_TYPES else read_dtype(node)
    if dtype not in ("fp32", "fp16", "bf16", "fp8"):
        raise lacking(node, f"attention of type {dtype}")
    return dtype


def _sizes(members: Mapping[str, Node]) -> Fields:
    nodes = {name: members[key] for key, name in _SIZES.items() if key in members}
    for key, (lengths, names) in _LISTS.items():
        if key in members:
            sizes = list(members[key].items())
            if len(sizes) not in lengths:
                counts = " or ".join(map(str, lengths))
                raise members[key].error(f"it has {len(sizes)} sizes, but must have {counts}")
            nodes |= zip(names, sizes, strict=False)
            for size in sizes:
                _size(size)
    # CK writes zero for a size that a family lacks.
    return {name: read_value(name, node) for name, node in nodes.items() if _size(node)}


def _from_name(node: Node) -> Fields:
    """CK's export has the sizes and the score terms nowhere else."""
    name = node.spelling()
    fields: Fields = {}
    families = "|".join(sorted(_OPS, key=len, reverse=True))
    if start := re.match(f"fmha_({families})_([a-z0-9]+)_", name):
        fields = {"op": _OPS[start[1]], "dtype": _dtype(Node(start[2], node.source, node.path))}
    for keys, pattern in (
        (("hdim_q", "hdim_v"), r"_hq?([0-9]+)(?:(?:x|_hv)([0-9]+))?_"),
        (("tile_m0", "tile_n0"), r"_t([0-9]+)x([0-9]+)x"),
    ):
        if found := re.search(pattern, name):
            sizes = (Node(size or found[1], node.source, node.path) for size in found.groups())
            fields |= _sizes(dict(zip(keys, sizes, strict=True)))
    if re.search(r"_(b[12]|do1|bias=(bias|alibi)|drop=1|logits=1)(_|$)", name):
        fields["score_terms"] = True
    return fields


def _heeded(fields: Fields) -> Fields:
    """Without the sizes that no kernel of this operation has."""
    known = frozenset().union(*map(fields_of, kinds_of(fields)))
    return {name: value for name, value in fields.items() if name in known or not known}
