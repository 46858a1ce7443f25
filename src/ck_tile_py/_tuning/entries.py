"""A tuned entry, and the JSON in which the cache and exports hold entries."""

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from .._cached import cached_property
from .._errors import ConfigError
from .._families import LEFT_OUT
from .._generator.json_text import Node, read_json
from .._generator.targets import canonical_arch
from .._problem_text import parse_problem
from .._problems import GemmProblem, Problem
from .._schedules import Schedule, schedule_named

# Version 2 adds attention and convolution. A file of GEMMs stays at 1, for older releases to share.
FORMAT_VERSION = 2
_REQUIRED = ("arch", "device", "compute_units", "problem", "kernel", "schedule", "seconds")


class NewerFormatError(ConfigError):
    """The file is not damaged, so it must be left as it is."""


@dataclass(frozen=True, kw_only=True)
class TunedEntry:
    """The fastest way that was found to run one problem on one model of device."""

    arch: str
    device: str
    """The product's name."""
    compute_units: int
    """For a CPU, threads."""
    problem: Problem
    kernel: str
    schedule: Schedule
    seconds: float
    among: tuple[str, ...] = ()
    """The kernels that competed. Empty if they were the built-in ones."""

    @cached_property
    def _key(self) -> str:
        return self.problem._key(self.arch)

    @property
    def _contest(self) -> tuple[object, ...]:
        return contest_of(self.arch, self.device, self.compute_units, self._key, self.among)


def contest_of(
    arch: str, device: str, compute_units: int, key: str, among: tuple[str, ...]
) -> tuple[object, ...]:
    """What an entry shares with the one that it replaces."""
    return arch, device, compute_units, key, among


def merged(*groups: Iterable[TunedEntry]) -> list[TunedEntry]:
    """Of the entries of one contest, the last stays."""
    return list({entry._contest: entry for group in groups for entry in group}.values())


def to_json(entries: Iterable[TunedEntry]) -> str:
    """An entry a line, so that line tools and version control can work on it."""
    lines, version = [], 1
    for entry in entries:
        version = version if isinstance(entry.problem, GemmProblem) else FORMAT_VERSION
        fields = {name: getattr(entry, name) for name in _REQUIRED}
        fields |= {"problem": entry._key, "schedule": entry.schedule._name}
        lines.append(json.dumps(fields | ({"among": entry.among} if entry.among else {})))
    body = ",".join(f"\n  {line}" for line in lines)
    return f'{{"format_version": {version}, "tuned": [{body}\n]}}\n'


def read_entries(path: str | os.PathLike[str]) -> tuple[list[TunedEntry], list[ConfigError]]:
    """The entries that are whole, and the faults of the others. A worse fault is raised."""
    root = read_json(path)
    version = root.peek("format_version")
    # Before all else, as a newer format may differ in any way.
    if version.value is not None and (number := version.integer(1, 2**63)) > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format_version {number}, but this version of ck_tile_py reads up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    if not {"format_version", "tuned"} & root.keys:
        raise root.error("it holds no tuning results, which are under the key 'tuned'")
    members = _members(root, ("format_version", "tuned"))
    entries, faults = [], []
    for node in members["tuned"].items():
        try:
            entries.append(_entry(node))
        except ConfigError as fault:
            faults.append(fault)
    return entries, faults


def _members(node: Node, required: tuple[str, ...], *optional: str) -> dict[str, Node]:
    members = node.members((*required, *optional))
    if missing := [name for name in required if name not in members]:
        raise node.error(f"it lacks {', '.join(missing)}")
    return members


def _entry(node: Node) -> TunedEntry:
    members = _members(node, _REQUIRED, "among")
    texts = {name: _line(members[name]) for name in ("arch", "device", "problem", "schedule")}
    try:
        arch = canonical_arch(texts["arch"])
        problem = parse_problem(texts["problem"])
        schedule = schedule_named(texts["schedule"].lower())
    except (ValueError, TypeError) as error:
        raise node.error(str(error)) from None
    if schedule is None or not problem._admits(schedule):
        raise members["schedule"].wrong(f"one that the tuner would try for {problem}")
    rivals = members["among"].items() if "among" in members else ()
    entry = TunedEntry(
        arch=arch,
        device=texts["device"],
        compute_units=members["compute_units"].integer(1, 1 << 16),
        problem=problem,
        kernel=_kernel_name(members["kernel"]),
        schedule=schedule,
        seconds=_seconds(members["seconds"]),
        among=tuple(sorted({_kernel_name(rival) for rival in rivals})),
    )
    if problem._family in LEFT_OUT:
        # This build cannot make the key, and must keep the entry for those that can.
        vars(entry)["_key"] = texts["problem"]
    return entry


def _line(node: Node) -> str:
    text = node.text().strip()
    if not (0 < len(text) <= 1000 and text.isprintable()):
        raise node.wrong("a short line of text")
    return text


def _kernel_name(node: Node) -> str:
    name = _line(node).lower()
    if not re.fullmatch("[a-z0-9_]+", name):
        raise node.wrong("a kernel's name")
    return name


def _seconds(node: Node) -> float:
    try:
        seconds = float(node.value)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if isinstance(node.value, bool) or not 0 <= seconds < math.inf:
        raise node.wrong("a time in seconds")
    return seconds
