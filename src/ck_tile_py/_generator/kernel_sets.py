"""Reads the kernel sets in instances/. docs/extending.md describes the format."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .config import KernelConfig
from .cpu import BF16_ISAS, ISAS
from .errors import ConfigError
from .instance import recipe_of
from .recipe import Recipe
from .targets import CPU, gpu_targets

FORMAT_VERSION = 1

_SHORTHANDS = {
    "tile": ("tile_m", "tile_n", "tile_k"),
    "waves": ("wave_m", "wave_n"),
    "warp_tile": ("warp_tile_m", "warp_tile_n", "warp_tile_k"),
}


def read_set(path: Path, isas: Sequence[str]) -> list[Recipe]:
    """The set's kernels for every GPU target, and for these CPU instruction sets."""
    document = json.loads(path.read_text(encoding="utf-8"))
    if document.get("format_version") != FORMAT_VERSION:
        raise ConfigError(f"{path}: format_version must be {FORMAT_VERSION}")
    recipes: dict[str, Recipe] = {}
    for index, entry in enumerate(document["kernels"]):
        try:
            for config in _configs(entry, isas):
                recipe = recipe_of(config)
                recipes.setdefault(recipe.name, recipe)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{path}, kernels[{index}]: {error}") from error
    return list(recipes.values())


def _configs(entry: dict[str, Any], isas: Sequence[str]) -> Iterator[KernelConfig]:
    lists = {key: value if isinstance(value, list) else [value] for key, value in entry.items()}
    for arch in _archs(lists.pop("arch", [CPU, "hip", "cuda"])):
        choices = {**lists, "isa": _isas(lists.get("isa"), isas)} if arch == CPU else lists
        for values in itertools.product(*choices.values()):
            fields = dict(zip(choices, values, strict=True))
            for key, names in _SHORTHANDS.items():
                if key in fields:
                    fields.update(zip(names, map(int, fields.pop(key).split("x")), strict=True))
            yield KernelConfig(arch=arch, **fields)


def _isas(named: list[str] | None, built: Sequence[str]) -> list[str]:
    """By default, the sets that serve every type. A misspelt name stays in, to be reported."""
    if named is None:
        return [isa for isa in built if isa not in BF16_ISAS]
    return [isa for isa in named if isa in built or isa not in ISAS]


def _archs(groups: list[str]) -> Iterator[str]:
    """A group is a target, a family or a back end."""
    for group in groups:
        members = [t.name for t in gpu_targets().values() if group in (t.family, t.backend)]
        yield from members or [group]
