"""The rules of include/ckt/hopper's GEMM. The tile and the cluster are chosen; the rest follows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .config import BYTE_FLOATS, ELEMENT_BYTES, LAYOUTS, Value
from .recipe import Choices, Problem, TiledGemm, one_of

_LINE_BYTES = 128
_STAGING_BYTES_PER_ROW = 256
# Barriers, work items and a copy of the plan.
_CONTROL_BYTES = 3072
_MAX_STAGES = 16
# The widest tile whose sums, and one step's products beside them, fit a lane's registers.
_WIDEST_TWICE = 192
# It takes two wgmmas, the first of this many columns, and two blocks that each load half of B.
_EXTRA_WIDE, _EXTRA_WIDE_PART = 320, 192
# It spreads a small B over more blocks. A narrower one gains nothing: its steps take as long.
NARROW_TILE_N = 32


def _free_choices(given: Mapping[str, Any]) -> Choices:
    dtype, block_scales = given["dtype"], given.get("block_scales")
    # A row-major B comes in panels of 64 columns.
    has_panels = given.get("layout", "rcr")[1:2] == "r"
    widths: Sequence[int] = range(64, 257, 64 if has_panels else 16)
    if block_scales:
        widths = [64, 128, 256]  # No part of a tile may cross a block's edge.
    elif dtype in BYTE_FLOATS:
        widths = [n for n in widths if n <= _WIDEST_TWICE or n % 32 == 0]
    elif given.get("tile_m") == 192:
        widths = [n for n in widths if n <= 192]  # Three warpgroups have 160 registers each.
    elif given["op"] == "gemm" and ELEMENT_BYTES[dtype] == 2 and given.get("tile_m") != 64:
        widths = [*widths, _EXTRA_WIDE]
    if given["op"] == "gemm" and not (block_scales or has_panels) and given.get("tile_m", 64) == 64:
        widths = [NARROW_TILE_N, *widths]
    return {
        "pipeline": ["tma"],
        # wgmma transposes 16-bit operands only.
        "layout": LAYOUTS if ELEMENT_BYTES[dtype] == 2 else ["rcr"],
        "tile_m": [64, 128] if block_scales or dtype in BYTE_FLOATS else [64, 128, 192],
        "tile_n": widths,
        "cluster_m": [2] if given.get("tile_n") == _EXTRA_WIDE else [1, 2],
    }


def _derived(dtype: str, tile_m: int, tile_n: int) -> dict[str, Value]:
    """A "wave" here is a warpgroup, and the warp tile is one wgmma."""
    return {
        "tile_k": _LINE_BYTES // ELEMENT_BYTES[dtype],
        "wave_m": tile_m // 64,
        "wave_n": 1,
        "wave_k": 1,
        "warp_tile_m": 64,
        "warp_tile_n": 64 if tile_n == _EXTRA_WIDE else tile_n,
        "warp_tile_k": 32 // ELEMENT_BYTES[dtype],
        "epilogue": "cshuffle",
        "tf32": dtype == "fp32",
    }


@dataclass(frozen=True, kw_only=True)
class TmaGemm(TiledGemm):
    cluster_m: int
    tf32: bool

    description = "pipeline tma"

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        cluster = 2 if given.get("tile_n") == _EXTRA_WIDE else 1
        chosen = {"layout": "rcr", "tile_m": 128, "tile_n": 128, "cluster_m": cluster, **given}
        derived = _derived(given["dtype"], chosen["tile_m"], chosen["tile_n"])
        types = {"dtype_b": given["dtype"], "block_scales": False}
        return {"pipeline": "tma", **types, **derived, **chosen}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        free = _free_choices(given)
        sides = [[given[name]] if name in given else free[name] for name in ("tile_m", "tile_n")]
        derived = [_derived(given["dtype"], m, n) for m in sides[0] for n in sides[1]]  # type: ignore[arg-type]
        return free | {name: list({each[name]: 0 for each in derived}) for name in derived[0]}

    def problems(self) -> Iterator[Problem]:
        scales = ", block scales" * self.block_scales
        where = f"with pipeline tma, {self.dtype}{scales} and layout {self.layout}"
        for name, allowed in _free_choices(vars(self)).items():
            others = ["tile_m"] if name == "tile_n" else []
            yield from one_of(name, getattr(self, name), allowed, where, *others)
        for name, value in _derived(self.dtype, self.tile_m, self.tile_n).items():
            yield from one_of(
                name, getattr(self, name), [value], f"for this tile {where}", "tile_m", "tile_n"
            )

    @property
    def _threads(self) -> int:
        return (self.wave_m + 1) * 128

    @property
    def _part_n(self) -> int:
        """The columns that are multiplied at once."""
        if self.tile_n == _EXTRA_WIDE:
            return _EXTRA_WIDE_PART
        sums_each_step = self.block_scales or self.dtype in BYTE_FLOATS
        return self.tile_n // 2 if sums_each_step and self.tile_n > _WIDEST_TWICE else self.tile_n

    @property
    def _stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * _LINE_BYTES

    @property
    def _other_bytes(self) -> int:
        return self.tile_m * _STAGING_BYTES_PER_ROW + _CONTROL_BYTES

    @property
    def _stages(self) -> int:
        return min((self.target.lds_bytes - self._other_bytes) // self._stage_bytes, _MAX_STAGES)

    @property
    def _lds_bytes(self) -> int:
        return self._stages * self._stage_bytes + self._other_bytes

    def name_parts(self) -> list[str]:
        return [self.layout, "tma", self.tile, f"cluster{self.cluster_m}", *["tf32"] * self.tf32]

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
            "blocks_per_cu": 1,
            "steps_in_flight": self._stages - 1,
        }

    @property
    def source(self) -> str:
        return self._source("hopper/gemm.hpp", "hopper::Gemm")

    def _source(self, header: str, template: str, **further: Value) -> str:
        constants: dict[str, Value] = {
            **further,
            "tile_m": self.tile_m,
            "tile_n": self.tile_n,
            "part_n": self._part_n,
            "block_scales": self.block_scales,
            "transposed_a": self.layout[0] == "c",
            "transposed_b": self.layout[1] == "r",
            "cluster_m": self.cluster_m,
            "stages": self._stages,
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
        }
        arguments = f"{self.name}, Kernel, {self._threads}"
        definition = (
            f"CKT_DEFINE_CLUSTER_KERNEL({arguments}, {self.cluster_m})"
            if self.cluster_m > 1
            else f"CKT_DEFINE_KERNEL({arguments}, {self._lds_bytes}, 1)"
        )
        return self.format_source(header, template, constants, definition)
