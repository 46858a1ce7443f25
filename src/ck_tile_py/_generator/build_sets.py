"""What a build holds: the sets in instances/, the user's, and the operations asked for."""

import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .errors import ConfigError, nearest, shown
from .instance import FAMILY_OF_OP
from .json_text import read_json
from .kernel_sets import read_set
from .recipe import Recipe
from .targets import CPU

# Any other family is small, or serves these, and is always built.
_OPTIONAL_FAMILIES = ("gemm", "conv", "attention")


def check_ops(text: str) -> list[str]:
    """The families that a CK_TILE_OPS value builds."""
    names = [word for word in re.split(r"[;,\s]+", text.lower()) if word] or _OPTIONAL_FAMILIES
    for name in names:
        if name not in _OPTIONAL_FAMILIES:
            raise ConfigError(
                f"CK_TILE_OPS: unknown operation {shown(name)}; the nearest is "
                f"{nearest(name, _OPTIONAL_FAMILIES)}. It takes {', '.join(_OPTIONAL_FAMILIES)}."
            )
    families = dict.fromkeys(FAMILY_OF_OP.values())
    return [family for family in families if family in names or family not in _OPTIONAL_FAMILIES]


def find_sets(text: str, source_dir: Path) -> list[Path]:
    """The files in a CK_TILE_KERNEL_SETS value, each once."""
    # pip and CMake change the working folder, but PWD still says where the user typed the command.
    folders = dict.fromkeys([Path(os.environ.get("PWD") or source_dir), source_dir])

    def find(name: str, separators: Sequence[str]) -> list[Path]:
        for folder in folders:
            if os.path.isfile(path := folder / os.path.expanduser(name)):  # noqa: PTH111, PTH113
                return [path.resolve()]
        if not separators:
            places = " or ".join(map(str, folders))
            where = "" if name.startswith(("/", "~")) else f" in {places}"
            raise ConfigError(f"CK_TILE_KERNEL_SETS: there is no file {name!r}{where}")
        # A name may have a separator in it, so it is split only if there is no such file.
        parts = filter(None, map(str.strip, re.split(separators[0], name)))
        return [path for part in parts for path in find(part, separators[1:])]

    return list(dict.fromkeys(find(text, ("[;,]", "[:\n]", r"(?<=\.json)\s+"))))


def read_recipes(
    files: Sequence[Path],
    built: Sequence[str],
    isas: Sequence[str],
    families: Sequence[str],
    *,
    are_users: bool,
) -> dict[str, Recipe]:
    """The kernels of these sets for every target. The counts go to stdout, warnings to stderr."""
    recipes: dict[str, Recipe] = {}
    for file in files:
        try:
            found = read_set(functools.partial(read_json, file), ck_targets=built, corrects=False)
        except OSError as error:
            raise ConfigError(f"{file}: {error.strerror}") from None
        if not found.kernels:
            raise ConfigError(f"{file}: it names no kernels")
        left_out = {FAMILY_OF_OP[recipe.op] for recipe, _ in found.kernels.values()} - {*families}
        usable = {
            name: recipe
            for name, (recipe, _) in found.kernels.items()
            if FAMILY_OF_OP[recipe.op] not in left_out
            and (recipe.arch != CPU or vars(recipe)["isa"] in isas)
        }
        recipes |= usable
        here = sum(recipe.arch in (CPU, *built) for recipe in usable.values())
        summary = f"{len(usable)} kernels, {here} of them for the targets built"
        print(f"Kernel set {file.name}: {summary}; {found.pruned or '0 pruned'}")
        if are_users and left_out:
            found.notes.append(f"{file}: CK_TILE_OPS leaves out its {min(left_out)} kernels")
        elif are_users and not here:
            found.notes.append(f"{file}: none of its kernels is for a target of this build")
        if any(priority for _, priority in found.kernels.values()):
            found.notes.append(f"{file}: its priorities are dropped; built-in kernels all have 0")
        for note in found.notes:
            print(note, file=sys.stderr)
    return recipes
