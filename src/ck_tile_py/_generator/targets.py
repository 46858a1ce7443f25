"""The facts of each GPU target, and the spellings by which users name them."""

import functools
import json
import re
from dataclasses import dataclass
from typing import Any

from .errors import ConfigError, nearest, shown
from .paths import INSTANCES_DIR

CPU = "cpu"


@dataclass(frozen=True, kw_only=True)
class Target:
    """A row of instances/targets.json with its family's facts. docs/extending.md explains them."""

    name: str
    family: str
    backend: str
    wave_size: int
    lds_bytes: int
    lds_bytes_per_cu: int
    registers_per_simd: int
    flops_16_bit: int
    flops_8_bit: int
    flops_fp32: int
    cache_bytes: int
    compute_units: int
    clock_ghz: float
    memory_gb_per_second: float
    units_per_die: int | None = None
    byte_floats: tuple[str, ...] = ()
    products: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()

    @property
    def is_cdna(self) -> bool:
        return self.family.startswith("cdna")


@functools.cache
def gpu_targets() -> dict[str, Target]:
    facts = json.loads((INSTANCES_DIR / "targets.json").read_text(encoding="utf-8"))
    targets = {}
    for name, row in facts["targets"].items():
        given = {**facts["families"][row["family"]], **row}
        frozen: dict[str, Any] = {
            key: tuple(v) if isinstance(v, list) else v for key, v in given.items()
        }
        targets[name] = Target(name=name, **frozen)
    return targets


def canonical_arch(text: str) -> str:
    """The target that `text` names, whatever its letter case and feature suffixes."""
    if not isinstance(text, str):
        raise TypeError(f"arch is {text!r}, but must be a target's name, such as 'gfx942'")
    if text in gpu_targets():
        return text
    # Our code objects run with these features on or off.
    name, *features = text.strip().lower().split(":")
    if not all(re.fullmatch("(sramecc|xnack)[+-]", feature) for feature in features):
        name = text.strip().lower()
    if name == CPU:
        return CPU
    for target in gpu_targets().values():
        if name == target.name or name in target.aliases:
            return target.name
    raise ConfigError(
        f"unknown target {shown(text)}; the nearest is {_nearest(name)}. "
        f"The targets are {', '.join(gpu_targets())} and {CPU}."
    )


def _nearest(name: str) -> str:
    spellings = {
        spelling.lower(): target.name
        for target in gpu_targets().values()
        for spelling in (target.name, *target.aliases, *target.products)
    }
    return spellings[nearest(name, spellings)]


def parse_gpu_targets(text: str) -> list[str]:
    """The GPU targets in a GPU_TARGETS value, each once."""
    names = dict.fromkeys(canonical_arch(word) for word in re.split(r"[;,\s]+", text) if word)
    return [name for name in names if name != CPU]
