"""Reads a file of kernels, in any of the forms that docs/files.md describes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from . import ck_conv, ck_exports, ck_fmha, ck_sweeps, ck_words
from .config import KernelConfig, given_fields
from .correction import resolve
from .entries import ENTRY_KEYS, check_entries, read_entry
from .errors import ConfigError
from .json_text import Node, uncollected
from .recipe import Recipe
from .sweep import Fields, Pruned, Sweep, check_size, valid_recipes

# Version 1 has sets only; 2 adds exports, wildcards, ranges and priorities; 3 adds attention
# and convolution.
FORMAT_VERSION = 3

_LIST_KEYS = (
    *("format_version", "name", "kernels", "metadata", "statistics"),
    *("registry", "kernel_count", "cpp_registry"),
)
_METADATA_KEYS = (
    "timestamp",
    "registry_name",
    "total_kernels",
    "export_version",
    "dispatcher_version",
)
_MARKS_OF_AN_ENTRY = {*ENTRY_KEYS} - {*ck_sweeps.KEYS}
_MARKS_OF_A_SWEEP = {*ck_sweeps.KEYS} - {*ENTRY_KEYS}
_CK_MAJOR_VERSION = "1"


@dataclass
class KernelSet:
    source: str
    name: str | None = None
    timestamp: str | None = None
    kernels: dict[str, tuple[Recipe, int]] = field(default_factory=dict)
    """By name, each with its priority."""
    pruned: Pruned = field(default_factory=Pruned)
    notes: list[str] = field(default_factory=list)
    """All that the user should hear of, but the count of pruned configs."""

    def add(self, recipe: Recipe, priority: int) -> None:
        name = recipe.name
        if name not in self.kernels or priority > self.kernels[name][1]:
            self.kernels.pop(name, None)
            self.kernels[name] = recipe, priority


def read_set(
    parse: Callable[[], Node],
    *,
    targets: Sequence[str] = (),
    ck_targets: Sequence[str] = (),
    corrects: bool,
) -> KernelSet:
    """The valid kernels of a document. With `corrects`, an entry for one config is never pruned.

    An entry that names no target is for `targets`, or else for all; or, in one of CK's forms, for
    `ck_targets`, or else CK's default.
    """
    found, sweeps = _read_document(parse, targets, ck_targets)
    add_sweeps(sweeps, found, corrects=corrects)
    return found


def add_sweeps(sweeps: Sequence[Sweep], found: KernelSet, *, corrects: bool) -> None:
    check_size(sweeps, found.source)
    for sweep in sweeps:
        # CK's files give one config for several targets; in ours, each target takes what it can.
        single = len(sweep.axes[0]) if sweep.preferred else 1
        if sweep.is_always_corrected or (corrects and sweep.size == single and not sweep.wildcards):
            for stated in sweep.patterns:
                recipe = sweep.examine(stated)[0] or _corrected(sweep, stated, found.notes)
                found.add(recipe, sweep.priority)
        else:
            _add_valid(sweep, found)
    if found.notes and not found.kernels:
        counts = f": {found.pruned}" if found.pruned else ""
        raise ConfigError(f"{found.notes[-1]}. It gives no kernel{counts}")


def _read_document(
    parse: Callable[[], Node], targets: Sequence[str], ck_targets: Sequence[str]
) -> tuple[KernelSet, list[Sweep]]:
    """The document is freed before the collector could walk it, which takes longer than parsing."""
    with uncollected():
        try:
            root = parse()
            found = KernelSet(root.source)
            return found, _read_sweeps(root, found, targets, ck_targets)
        except ConfigError as error:
            refusal = str(error)  # Its traceback holds the document.
        finally:
            root = Node(None, "")
    raise ConfigError(refusal)


def _add_valid(sweep: Sweep, found: KernelSet) -> None:
    pruned, is_barren = Pruned(), True
    for _, recipe in valid_recipes(sweep, pruned):
        found.add(recipe, sweep.priority)
        is_barren = False
    found.pruned.counts += pruned.counts
    if is_barren:
        found.notes.append(f"{sweep.place}: no config is valid; of the first, {pruned.example}")


def _corrected(sweep: Sweep, stated: Fields, notes: list[str]) -> Recipe:
    try:
        config, corrections = resolve(KernelConfig(**stated))
    except ConfigError as error:
        raise ConfigError(f"{sweep.place}: {error}") from None
    fields = given_fields(config)
    recipe, _ = sweep.examine({name: fields[name] for name in stated if name in fields})
    assert recipe
    notes.append(f"{sweep.place}: on {recipe.arch}, corrected {'; '.join(map(str, corrections))}")
    return recipe


def _read_sweeps(
    root: Node, found: KernelSet, targets: Sequence[str], ck_targets: Sequence[str]
) -> list[Sweep]:
    gemm_targets = [*(ck_targets or (ck_words.DEFAULT_TARGET,))]
    if root.is_list:
        entries = root
    elif not root.is_object:
        raise root.wrong("an object, or a list of configs")
    elif ck_fmha.is_fmha(root):
        return ck_fmha.read_fmha(root, ck_targets, found.notes)
    elif ck_conv.is_conv(root):
        found.name = _name_of_sweep(root)
        return [ck_conv.read_conv(root, gemm_targets, found.notes)]
    elif root.keys & _MARKS_OF_AN_ENTRY and not root.keys & {*_LIST_KEYS, *_MARKS_OF_A_SWEEP}:
        return [read_entry(root, targets)]
    else:
        _check_version(root)
        if "kernels" not in root.keys:
            if not root.members((*ck_sweeps.KEYS, *_LIST_KEYS)).keys() - set(_LIST_KEYS):
                raise root.error("it names no kernels")
            found.name = _name_of_sweep(root)
            return ck_sweeps.read_ck_sweep(root, gemm_targets, found.notes)
        entries = _read_header(root, found)

    is_summary = "registry" in root.keys
    if not is_summary:
        check_entries(entries, targets)
    sweeps = []
    for entry in entries.items():
        if ck_fmha.is_fmha(entry):
            sweeps += ck_fmha.read_fmha(entry, ck_targets, found.notes)
        elif ck_conv.is_conv(entry):
            sweeps.append(ck_conv.read_conv(entry, gemm_targets, found.notes))
        elif is_summary or entry.keys & ck_exports.MARKS:
            sweeps.append(ck_exports.read_exported(entry, gemm_targets, found.notes))
        else:
            sweeps.append(read_entry(entry, targets))
    return sweeps


def _name_of_sweep(root: Node) -> str | None:
    name = root.peek("kernel_set_name")
    return None if name.value is None else name.text()


def _check_version(root: Node) -> None:
    """First of all, as a later version may have keys that this one does not know."""
    ours, theirs = root.peek("format_version"), root.peek("metadata").peek("export_version")
    if ours.value is not None and (version := ours.integer(1, 1 << 63)) > FORMAT_VERSION:
        raise ours.error(
            f"it is {version}, which is newer than the {FORMAT_VERSION} that this release reads; "
            "upgrade ck_tile_py"
        )
    if theirs.value is not None and str(theirs.value).split(".")[0].strip() != _CK_MAJOR_VERSION:
        raise theirs.wrong(f"{_CK_MAJOR_VERSION}.x, the version that this release reads")


def _read_header(root: Node, found: KernelSet) -> Node:
    """The list of kernels. The counts and the statistics follow from it, so they are not read."""
    members = root.members(_LIST_KEYS)
    if "kernels" not in members:
        raise root.error("it has no list of kernels")
    metadata = members["metadata"].members(_METADATA_KEYS) if "metadata" in members else {}
    if name := members.get("name") or members.get("registry") or metadata.get("registry_name"):
        found.name = name.text()
    if "format_version" in members and "timestamp" in metadata:
        found.timestamp = metadata["timestamp"].text()
    return members["kernels"]
