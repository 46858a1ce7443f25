"""What each of the tutorial's kernels does on gfx942: in the simulator, and as compiled."""

import json
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._generator.toolchain import device_compiler
from ck_tile_py._inspection.kinds import kind_of
from ck_tile_py._inspection.listing import Listing
from ck_tile_py._inspection.loops import hot_loop

TARGET = gpu_targets()["gfx942"]
UNITS_PER_DIE = TARGET.units_per_die or TARGET.compute_units
DIES = TARGET.compute_units // UNITS_PER_DIE
LETTERS = "NABCDEFGH"
ATTENTION_VARIANTS = ("plain", "opt", "qk_swizzle", "cache_aware")
ACCESSES = ("global load", "LDS write", "LDS read")
LOAD_WAIT = "wait for global loads"


def _number(pattern: str, text: str) -> int:
    if not (found := re.search(pattern, text)):
        raise ValueError(f"{pattern!r} is not in:\n{text[-2000:]}")
    return int(found[1])


@dataclass(frozen=True)
class Counts:
    """Of a whole run at the simulator's default size."""

    kernel: str
    blocks: int
    lds_of_block: int
    bank_conflicts: int
    lds_bytes: int
    global_bytes: int

    @classmethod
    def of(cls, output: str) -> "Counts":
        labels = ("blocks", "bytes of LDS", "bank conflicts", "LDS bytes", "global bytes")
        return cls(output.split()[0], *(_number(rf"(\d+) {label}", output) for label in labels))


@dataclass(frozen=True)
class Code:
    registers: int
    scratch_bytes: int
    loop: tuple[tuple[str, str], ...]
    """The kind and opcode of each instruction of the main loop."""

    @classmethod
    def of(cls, assembly: str) -> "Code":
        code = Listing("amdgcn", assembly).instructions()
        if not (hot := hot_loop("amdgcn", code)):
            raise ValueError("the kernel has no loop")
        lines = assembly.split("\n")
        loop = tuple(
            (
                LOAD_WAIT if "vmcnt" in lines[each.line] else kind_of("amdgcn", each.opcode),
                each.opcode,
            )
            for each in (code[index] for index in sorted(hot.loop.members))
        )
        figures = (
            _number(rf"; {name}: (\d+)", assembly) for name in ("TotalNumVgprs", "ScratchSize")
        )
        return cls(next(figures), next(figures), loop)

    def opcodes(self, kind: str) -> Counter[str]:
        return Counter(opcode for its_kind, opcode in self.loop if its_kind == kind)

    def kinds(self, *wanted: str) -> list[str]:
        return [kind for kind, _ in self.loop if kind in wanted]

    def cover(self) -> int:
        """The fewest matrix instructions between a global load and the next wait for loads."""
        kinds = self.kinds("matrix", "global load", LOAD_WAIT)
        # A wait may come in the loop's next round.
        rests = (kinds[i:] + kinds for i, kind in enumerate(kinds) if kind == "global load")
        return min(rest[: rest.index(LOAD_WAIT)].count("matrix") for rest in rests)


@dataclass(frozen=True)
class Program:
    build: Path
    name: str

    @cached_property
    def counts(self) -> Counts:
        command = [str(self.build / "bin" / self.name), f"-device=sim:{TARGET.name}"]
        return Counts.of(subprocess.check_output(command, text=True))

    @cached_property
    def code(self) -> Code:
        source = self.build / f"tutorial/kernels/{self.counts.kernel}_{TARGET.name}.cpp"
        return Code.of(device_compiler(TARGET).assembly_of(source.read_text(encoding="utf-8")))


class Facts:
    def __init__(self, build: Path) -> None:
        self.gemm = {letter: Program(build, f"basic_gemm_{letter}") for letter in LETTERS}
        self.attention = {
            variant: Program(build, f"basic_flash_attention_fwd_{variant}")
            for variant in ATTENTION_VARIANTS
        }
        self.maps: dict[str, Any] = json.loads(
            subprocess.check_output([str(build / "bin/tutorial_index_maps")])
        )

    def first_tiles(self, letter: str, n: int, die: int) -> list[tuple[int, int]]:
        """Those that a die's compute units take first, where C is 3328 x n."""
        order = self.maps[f"order_{letter}_{n}"][0]
        return [(row, column) for row, column in order[die::DIES][:UNITS_PER_DIE]]

    def strips(self, letter: str, n: int) -> int:
        """The rows of tiles of A and B that each die's first tiles need, summed over the dies."""
        dies = (self.first_tiles(letter, n, die) for die in range(DIES))
        return sum(len(set(axis)) for tiles in dies for axis in zip(*tiles, strict=True))

    def dies_per_head(self, is_cache_aware: bool) -> int:
        """The most that read one head's K and V, at the default size of 64 heads."""
        order = self.maps["attention_orders"][is_cache_aware]
        pairs = {(row * 64 // len(order), block % DIES) for block, (row, _) in enumerate(order)}
        return max(Counter(head for head, _ in pairs).values())
