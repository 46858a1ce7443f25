"""Multiplies out lists and wildcards, and counts what the rules prune."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .config import KernelConfig, Value, field_type, given_fields, is_wildcard
from .errors import ConfigError
from .instance import config_of, examine
from .kinds import (
    IDENTITY,
    Kind,
    choices_of,
    fields_of,
    heeded,
    identity_choices,
    kinds_of,
    settled,
    unheeded,
)
from .recipe import Problem, Recipe

MAX_CONFIGS = 1_000_000
_PROBES = 300
# So many of the sweeps with the most wildcards are probed each, lest a sample miss them.
_WIDEST = 20

Fields = dict[str, Any]
_Item = TypeVar("_Item")
# Fields, some perhaps wildcards, and the recipe class whose choices those take, once it is known.
_Node = tuple[Fields, Kind | None]


@dataclass(frozen=True)
class Sweep:
    """Configs that take one item from each axis. An item sets one field, or a few."""

    axes: Sequence[Sequence[Fields]]
    place: str = ""
    priority: int = 0
    preferred: Mapping[str, Value] = field(default_factory=dict)
    """Another program's defaults, which come before autofill where they are valid."""
    is_always_corrected: bool = False
    """It was written for kernels so unlike ours that to prune would leave nothing."""

    @property
    def patterns(self) -> Iterator[Fields]:
        return map(_joined, itertools.product(*self.axes))

    @property
    def size(self) -> int:
        """The number of patterns."""
        return math.prod(map(len, self.axes))

    @property
    def wildcards(self) -> int:
        """The number of fields that have one."""
        items = itertools.chain.from_iterable(self.axes)
        return len({name for item in items for name, value in item.items() if is_wildcard(value)})

    def examine(self, stated: Fields) -> tuple[Recipe | None, list[Problem]]:
        if self.preferred.keys() - stated.keys():
            recipe, _ = examine({**self.preferred, **stated})
            if recipe:
                return recipe, []
        return examine(stated)


@dataclass
class Pruned:
    """How many configs were dropped for each rule: the first that they broke."""

    counts: Counter[str] = field(default_factory=Counter)
    example: str = ""

    def add(self, problem: Problem) -> None:
        self.counts[problem.rule] += 1
        self.example = self.example or problem.text

    def __bool__(self) -> bool:
        return bool(self.counts)

    def __str__(self) -> str:
        reasons = "; ".join(f"{rule}: {count}" for rule, count in self.counts.most_common())
        return f"{self.counts.total()} pruned ({reasons})"


def expand(config: KernelConfig) -> list[KernelConfig]:
    sweep = Sweep([[given_fields(config)]])
    check_size([sweep], repr(config))
    found: dict[str, KernelConfig] = {}
    for stated, recipe in valid_recipes(sweep, Pruned()):
        if recipe.name not in found:
            found[recipe.name] = config_of(recipe, stated)
    return list(found.values())


def valid_recipes(sweep: Sweep, pruned: Pruned) -> Iterator[tuple[Fields, Recipe]]:
    """Each valid config of a sweep, as stated and as a recipe. Two may be the same kernel."""
    for pattern in sweep.patterns:
        for stated in _leaves((pattern, None)):
            recipe, problems = sweep.examine(stated)
            if recipe:
                yield stated, recipe
            else:
                pruned.add(problems[0])


def too_many(what: str, count: float) -> ConfigError:
    size = f"about {count:.2g}" if count < 1e100 else "countless"
    return ConfigError(
        f"{what} expands past a million configs: {size} or more would have to be checked. "
        "Give more fields a single value"
    )


def check_size(sweeps: Sequence[Sweep], what: str) -> None:
    """Refuses too many configs without making them. Lists are counted, and wildcards estimated."""
    total = sum(sweep.size for sweep in sweeps)
    wild = [(n, s) for s in sweeps if (n := s.wildcards)] if total <= MAX_CONFIGS else []
    check_growth(total, wild, lambda sweep: (sweep, sweep.size), what)


def check_growth(
    total: float,
    wild: Sequence[tuple[int, _Item]],
    read: Callable[[_Item], tuple[Sweep, int]],
    what: str,
) -> None:
    """Refuses `total` patterns if they are too many, with what their wildcards add.

    `wild` has the items with wildcards, each after its count of them. `read` gives an item's sweep,
    or a sample of that, and its whole number of patterns. Only a few items are read.
    """
    items = [item for _, item in sorted(wild, key=lambda each: -each[0])]
    for part in (items[:_WIDEST], items[_WIDEST:]):
        if not part or total > MAX_CONFIGS:
            break
        probed = [read(item) for item in part[:: -(-len(part) // _PROBES)]]
        # A few probes are enough to show that one sweep is far below the limit.
        if len(part) > 1 or _mean_growth(probed, _PROBES // 25) > MAX_CONFIGS / 1000:
            total += _mean_growth(probed, _PROBES) * len(part)
    if total > MAX_CONFIGS:
        raise too_many(what, total)


def _mean_growth(sweeps: list[tuple[Sweep, int]], probes: int) -> float:
    """How many configs the wildcards add. Each narrows the next, so they cannot be multiplied.

    This is Knuth's estimate of a tree's size: the mean, over random paths from a pattern to a
    config, of the product of the numbers of choices on the way.
    """
    generator = random.Random(0)
    paths = sweeps * max(probes // len(sweeps), 1)
    growth = 0
    for sweep, patterns in paths:
        node: _Node = (_joined([generator.choice(axis) for axis in sweep.axes]), None)
        leaves = 1
        while branches := _branches(node):
            leaves *= len(branches)
            node = generator.choice(branches)
        growth += patterns * (leaves - 1)
    return growth / len(paths)


def _joined(items: Sequence[Fields]) -> Fields:
    return {name: value for item in items for name, value in item.items()}


def _leaves(node: _Node) -> Iterator[Fields]:
    branches = _branches(node)
    if not branches:
        yield _without_wildcards(node[0])
    for branch in branches:
        yield from _leaves(branch)


def _without_wildcards(pattern: Fields) -> Fields:
    return {name: value for name, value in pattern.items() if not is_wildcard(value)}


def _branches(node: _Node) -> list[_Node]:
    """The choices for the next wildcard. None if all are chosen, or if none could be valid."""
    pattern, kind = node
    stated = _without_wildcards(pattern)
    if len(stated) == len(pattern):
        return []
    wild = pattern.keys() - stated.keys()
    for name in IDENTITY:
        if name in wild:
            return [({**pattern, name: value}, None) for value in identity_choices(name, stated)]
    given, problems = settled(stated)
    if problems:
        return []
    if kind is None:
        # A wildcard that could ask for a kind of kernel does.
        asking = {name: True for name in wild if name == "tf32"}
        kinds = [each for each in kinds_of(given | asking) if _may_be(each, given)]
        return [(_cut_to(each, pattern), each) for each in kinds]
    choices = choices_of(kind, heeded(kind, given))
    flags = [name for name in pattern if field_type(name) is bool]
    name = next(name for name in (*flags, *choices) if name in wild)
    values = [False, True] if name in flags else choices[name]
    return [({**pattern, name: value}, kind) for value in values]


def _may_be(kind: Kind, given: Fields) -> bool:
    pipelines = choices_of(kind, heeded(kind, given)).get("pipeline", [])
    return not unheeded(kind, given) and given.get("pipeline") in (None, *pipelines)


def _cut_to(kind: Kind, pattern: Fields) -> Fields:
    """A wildcard also matches a kernel that has no such field."""
    names = fields_of(kind)
    return {name: v for name, v in pattern.items() if name in names or not is_wildcard(v)}
