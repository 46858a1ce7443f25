"""The entries of a kernel set: reading one, and counting the configs of many."""

import functools
from collections.abc import Sequence
from typing import Any

from . import ck_conv, ck_exports, ck_fmha
from .config import ANY, ANY_INT, ATTENTION_OPS, FIELDS, SHAPES
from .cpu import BF16_ISAS, ISAS, CpuGemm
from .json_text import Node
from .kinds import fields_of
from .sweep import MAX_CONFIGS, Fields, Sweep, check_growth
from .targets import CPU, gpu_targets
from .vocabulary import (
    SAMPLE,
    count_options,
    read_options,
    read_shape,
    read_targets,
    read_value,
    target_groups,
)

ENTRY_KEYS = (*FIELDS, *SHAPES, "priority")
_GPU_KEYS = {*SHAPES, *FIELDS} - fields_of(CpuGemm) - {"dtype_b", "block_scales"}
_GPU_KEYS -= {"cluster_m", "tf32"}  # Their neutral values suit any kernel.

# What one key does to an entry: its number of values, of wildcard fields, and of targets if any.
_Effect = tuple[int, int, int]
_PLAIN: _Effect = (1, 0, 0)


def read_entry(entry: Node, usual_targets: Sequence[str], most: int | None = None) -> Sweep:
    """With no `usual_targets`, all that have such fields. `most` samples each list."""
    for axis in "mnk":
        if f"warp_{axis}" in entry.keys:
            raise entry.error(
                f"warp_{axis} has two meanings in CK; write wave_{axis} for a number of waves, "
                f"or warp_tile_{axis} for the matrix instruction's tile"
            )
    members = entry.members(ENTRY_KEYS)
    priority = ck_exports.read_priority(members)
    axes: list[list[Fields]] = []
    # In the fields' order, not the file's, so that the kernels' order does not depend on that.
    for key in (key for key in ENTRY_KEYS if key in members):
        if key in SHAPES:
            # Attention's forward kernels have no depths.
            ops = {item.get("op") for axis in axes for item in axis}
            fewest = 2 if ops & set(ATTENTION_OPS) else 3
            nodes = read_options(members[key], most)
            axes.append([read_shape(key, node, fewest=fewest) for node in nodes])
            if twice := {name for item in axes[-1] for name in item}.intersection(members):
                raise entry.error(f"{key} and {min(twice)} both give {min(twice)}")
        elif key not in ("arch", "priority"):
            axes.append([{key: read_value(key, n)} for n in read_options(members[key], most)])

    if "arch" in members:
        targets: Sequence[str] = read_targets(members["arch"])
    else:
        given = {name for axis in axes for item in axis for name in item if item[name] != ANY}
        gpus = [] if "isa" in given else [*gpu_targets()]
        targets = usual_targets or (gpus if gpus and given & _GPU_KEYS else [CPU, *gpus])
    places: list[Fields] = []
    for arch in targets:
        # By default, the instruction sets that serve every type.
        is_open = arch == CPU and "isa" not in members
        isas = [isa for isa in ISAS if isa not in BF16_ISAS]
        places += [{"arch": arch, "isa": isa} for isa in isas] if is_open else [{"arch": arch}]
    return Sweep([places, *axes], entry.place, priority)


def check_entries(entries: Node, usual_targets: Sequence[str]) -> None:
    """Refuses too many configs from the lists' lengths and a sample of the entries with wildcards.

    To read every value would take many seconds. What this overlooks, `check_size` finds then.
    """
    usual_count = len(usual_targets or gpu_targets())
    known: dict[Any, _Effect] = {}
    total, wild = 0, []
    for index, entry in enumerate(entries.value if entries.is_list else ()):
        count, wildcards, targets = 1, 0, 0
        for pair in entry if isinstance(entry, tuple) else ():
            hashable = (pair[0], *pair[1]) if type(pair[1]) is list else pair
            try:
                effect = known[hashable]
            except KeyError:
                effect = known[hashable] = _effect(pair, entries, index)
            except TypeError:  # There is a list deeper down.
                effect = _effect(pair, entries, index)
            if effect is not _PLAIN:
                count *= effect[0]
                wildcards += effect[1]
                targets = effect[2] or targets
        count *= targets or usual_count
        total += count
        if total > MAX_CONFIGS:
            break
        if wildcards:
            wild.append((wildcards, (index, count)))

    def read(item: tuple[int, int]) -> tuple[Sweep, int]:
        entry = entries.item(item[0])
        if entry.keys & ck_exports.MARKS or ck_fmha.is_fmha(entry) or ck_conv.is_conv(entry):
            return Sweep([]), 1
        return read_entry(entry, usual_targets, SAMPLE), item[1]

    check_growth(total, wild, read, entries.source)


def _effect(pair: tuple[str, Any], entries: Node, index: int) -> _Effect:
    (key, fields), value = _key(pair[0]), pair[1]
    if isinstance(value, tuple) and len(value) == 1 and value[0][0] == "values":
        value = value[0][1]
    values = value if isinstance(value, list) else [value]
    if key == "arch":
        words = {name.strip().lower() for name in values if isinstance(name, str)}
        return 1, 0, len({each for word in words for each in target_groups().get(word, [word])})
    if not fields:
        return (1, 0, 1) if key in ck_exports.MARKS else _PLAIN
    if isinstance(value, tuple):
        return count_options(Node(value, entries.source, f"{entries.path}[{index}].{key}")), 0, 0
    if ANY in values or ANY_INT in values:
        return len(values), fields, 0
    if isinstance(value, str) and (wildcards := value.count(ANY) + value.count(str(ANY_INT))):
        return 1, wildcards, 0
    return (len(values), 0, 0) if len(values) > 1 else _PLAIN


@functools.lru_cache(maxsize=256)
def _key(written: str) -> tuple[str, int]:
    """With the number of fields that it gives."""
    key = written.strip().lower()
    return key, len(SHAPES.get(key, ())) or int(key in FIELDS)
