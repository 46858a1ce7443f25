"""The rules of include/ckt/wave/attention's backward pass, and of its helper for dbias."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .attention import GpuAttention
from .config import ELEMENT_BYTES, Value
from .recipe import Choices, GpuRecipe, Problem, one_of
from .targets import CPU, Target, gpu_targets

_FRAGMENT = 16
_SIMDS = 4
_MAX_THREADS = 1024
_MAX_WAVE_ROWS = 64
_MAX_STEP = 128
_HEAD_PARTS = (1, 2, 4, 8)
# The widths of a panel in LDS, in bytes.
_NARROWEST_PANEL, _WIDEST_PANEL = 64, 256
# Addresses, loop state, and the operands on their way from LDS.
_OTHER_REGISTERS = 48
_PATCH_REGISTERS = 32


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _slice(target: Target, dtype: str) -> int:
    """The depth of one product, which a step must be a multiple of."""
    is_shallow = dtype == "fp32" or target.family.startswith("rdna")
    return _FRAGMENT if is_shallow else 2 * _FRAGMENT


@dataclass(frozen=True, kw_only=True)
class WaveAttentionBackward(GpuAttention):
    """A block owns tile_m queries or tile_n keys, and streams the others tile_k at a time.

    wave_m waves share out what it owns, and wave_k waves the head's columns.
    """

    tile_k: int
    wave_m: int
    wave_k: int

    description = "a qr attention backward kernel"
    pipeline_name = "qr"

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return bool(given["op"] == "attention_backward" and given["arch"] != CPU)

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        shared = super().defaults(given)
        step = _slice(gpu_targets()[given["arch"]], given["dtype"])
        # Fewer parts repeat less of the softmax, and more rows reuse more of what is read.
        shapes = [
            {"wave_k": parts, "wave_m": waves, "tile_k": step}
            | {"tile_m": waves * queries, "tile_n": waves * _FRAGMENT}
            for parts in _HEAD_PARTS
            for waves in ([given["wave_m"]] if "wave_m" in given else [4, 2, 1])
            for queries in (2 * _FRAGMENT, _FRAGMENT)
        ]
        options = [cls(**{**shared, **shape, **given}) for shape in shapes]
        valid = [option for option in options if not any(option.problems())]
        good = (option for option in valid if option.fits_registers)
        return dict(vars(next(good, (valid or options)[0])))

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        target = gpu_targets()[given["arch"]]
        most_waves = _MAX_THREADS // target.wave_size // given.get("wave_k", 1)
        least = given.get("wave_m", 1) * _FRAGMENT
        tiles = range(least, given.get("wave_m", most_waves) * _MAX_WAVE_ROWS + 1, least)
        step = _slice(target, given["dtype"])
        return {
            **super().choices(given),
            "wave_k": _HEAD_PARTS,
            "wave_m": range(1, most_waves + 1),
            "tile_k": range(step, _MAX_STEP + 1, step),
            "tile_m": tiles,
            "tile_n": tiles,
        }

    def problems(self) -> Iterator[Problem]:
        # Each group of rules relies on those before it.
        for rules in (super().problems, self._shape_rules, self._capacity_rules):
            if broken := list(rules()):
                yield from broken
                return

    def _shape_rules(self) -> Iterator[Problem]:
        step = _slice(self.target, self.dtype)
        where = f"for {self.dtype} on {self.arch}"
        yield from one_of("tile_k", self.tile_k, range(step, _MAX_STEP + 1, step), where)
        yield from one_of("wave_k", self.wave_k, _HEAD_PARTS)
        if self._threads > _MAX_THREADS:
            yield Problem(
                "too many threads",
                ("wave_m", "wave_k"),
                f"{self._waves} waves are {self._threads} threads; a block has {_MAX_THREADS}",
            )
        if self._threads < self.tile_k:
            yield Problem(
                "step longer than the block",
                ("tile_k", "wave_m", "wave_k"),
                f"tile_k is {self.tile_k}, but must be at most the block's {self._threads} threads",
            )
        for name, tile in (("tile_m", self.tile_m), ("tile_n", self.tile_n)):
            if tile % (self.wave_m * _FRAGMENT) or tile > self.wave_m * _MAX_WAVE_ROWS:
                yield Problem(
                    "tile not whole fragments for each wave",
                    (name, "wave_m"),
                    f"{name} is {tile}, but must be wave_m = {self.wave_m} times a multiple of "
                    f"{_FRAGMENT} up to {_MAX_WAVE_ROWS}",
                )

    def _capacity_rules(self) -> Iterator[Problem]:
        target = self.target
        sizes = ("tile_m", "tile_n", "wave_m", "wave_k", "head_dim", "head_dim_v")
        if self._lds_bytes > target.lds_bytes:
            yield Problem(
                "too much LDS",
                ("tile_k", *sizes),
                f"it needs {self._lds_bytes} bytes of LDS, and {self.arch} has {target.lds_bytes}",
            )
        held = max(self._held_registers(owns_keys) for owns_keys in (False, True))
        if held > self._register_limit:
            yield Problem(
                "too many registers",
                sizes,
                f"a lane's rows and gradients would take {held} registers; "
                f"{self._waves} waves leave it {self._register_limit}",
            )

    @property
    def _element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def _waves(self) -> int:
        return self.wave_m * self.wave_k

    @property
    def _threads(self) -> int:
        return self._waves * self.target.wave_size

    @property
    def _wave_columns(self) -> tuple[int, int]:
        """A wave's part of each head size, in whole panels."""
        narrowest = _NARROWEST_PANEL // self._element_bytes
        return (
            _round_up(-(-self.head_dim // self.wave_k), narrowest),
            _round_up(-(-self.head_dim_v // self.wave_k), narrowest),
        )

    def _panel(self, columns: int) -> int:
        # A lane reads down a whole panel at once, and narrow waves have fewer lanes to hold it.
        widest = _WIDEST_PANEL if self.target.is_cdna else _WIDEST_PANEL // 2
        return math.gcd(columns, widest // self._element_bytes)

    def _wave_rows(self, owns_keys: bool) -> int:
        return (self.tile_n if owns_keys else self.tile_m) // self.wave_m

    @property
    def _step_bytes(self) -> int:
        return self.tile_k * self.wave_k * sum(self._wave_columns) * self._element_bytes

    def _lds_bytes_with(self, stages: int) -> int:
        statistics = _round_up(3 * 4 * self.tile_k, _WIDEST_PANEL)
        parts = 2 * 4 * max(self.tile_m, self.tile_n) * self.tile_k * self.wave_k
        return stages * (self._step_bytes + statistics) + parts * (self.wave_k > 1)

    def _blocks_with(self, stages: int) -> int:
        target = self.target
        by_registers = target.registers_per_simd // self._registers * _SIMDS // self._waves
        by_lds = target.lds_bytes_per_cu // self._lds_bytes_with(stages)
        return max(min(by_lds, by_registers, 4), 1)

    @property
    def _loads_to_lds(self) -> bool:
        fits = self._lds_bytes_with(2) <= self.target.lds_bytes
        return self.target.family == "cdna4" and self._element_bytes == 2 and fits

    @property
    def _stages(self) -> int:
        """Loads straight to LDS need two. Else a second saves a barrier, but is worth no block."""
        if self._loads_to_lds:
            return 2
        fits = self._lds_bytes_with(2) <= self.target.lds_bytes
        return 2 if fits and self._blocks_with(2) == self._blocks_with(1) else 1

    @property
    def _lds_bytes(self) -> int:
        return self._lds_bytes_with(self._stages)

    def _held_registers(self, owns_keys: bool) -> int:
        """Those of the owned rows and their gradients."""
        columns, value_columns = self._wave_columns
        row_bytes = (columns + value_columns) * self._element_bytes
        row_bytes += 4 * (columns + value_columns * owns_keys)
        return self._wave_rows(owns_keys) * row_bytes // 4 // self.target.wave_size

    @property
    def _registers(self) -> int:
        """A generous estimate: the compiler is held to the occupancy that follows from it."""

        def of_role(owns_keys: bool) -> int:
            scores = self._wave_rows(owns_keys) * self.tile_k // self.target.wave_size
            return self._held_registers(owns_keys) + scores * (4 if self.score_terms else 2)

        staged = -(-self._step_bytes // self._threads // 4)
        # Plain multiply-adds take several rows of each operand at once.
        others = _OTHER_REGISTERS * (2 if self.dtype == "fp32" and not self.target.is_cdna else 1)
        return max(of_role(False), of_role(True)) + staged + others

    @property
    def _register_limit(self) -> int:
        share = self.target.registers_per_simd // -(-self._waves // _SIMDS)
        return min(share, 512 if self.target.is_cdna else 256)

    @property
    def fits_registers(self) -> bool:
        return self._registers <= self._register_limit

    @property
    def _has_spare_registers(self) -> bool:
        """Enough to read a second patch of a tile's columns, at no cost in blocks."""
        waves = -(-self._waves * self._blocks_with(self._stages) // _SIMDS)
        share = self.target.registers_per_simd // waves
        return self.target.is_cdna and self._registers + _PATCH_REGISTERS <= share

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
            "blocks_per_cu": self._blocks_with(self._stages),
            "key_tile": self.tile_n,
            "query_tile": self.tile_m,
        }

    @property
    def source(self) -> str:
        columns, value_columns = self._wave_columns
        names = ("tile_m", "tile_n", "tile_k", "wave_m", "wave_k", "score_terms")
        constants: dict[str, Value] = {
            **{name: getattr(self, name) for name in names},
            "head_dim": columns * self.wave_k,
            "head_dim_v": value_columns * self.wave_k,
            "panel": self._panel(columns),
            "panel_v": self._panel(value_columns),
            "stages": self._stages,
            "loads_to_lds": self._loads_to_lds,
            "patches_ahead": int(self._has_spare_registers),
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
        }
        definition = (
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, "
            f"{self._threads}, {self._lds_bytes}, {self._blocks_with(self._stages)})"
        )
        return self.format_source(
            "wave/attention/backward.hpp", "wave::AttentionBackward", constants, definition
        )


@dataclass(frozen=True, kw_only=True)
class Dbias(GpuRecipe):
    description = "the kernel for dbias"

    def launch_facts(self) -> dict[str, Value]:
        waves, wave_size = 4, self.target.wave_size
        # Sixteen scores for each lane.
        queries, keys = waves * _FRAGMENT, wave_size
        chunk_bytes = 128
        return {
            "threads": waves * wave_size,
            "lds_bytes": max(keys * chunk_bytes, queries * (keys + 1) * 4),
            "query_tile": queries,
            "key_tile": keys,
            "chunk": chunk_bytes // ELEMENT_BYTES[self.dtype],
        }

    @property
    def source(self) -> str:
        facts = self.launch_facts()
        definition = (
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {facts['threads']}, {facts['lds_bytes']}, 2)"
        )
        return self.format_source("wave/attention/dbias.hpp", "wave::Dbias", facts, definition)
