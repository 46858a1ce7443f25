"""The recipe of include/ckt/wave's GEMM: its defaults, its choices and its source."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import wave_choices as allowed
from .config import ELEMENT_BYTES, Value
from .recipe import Choices
from .targets import gpu_targets
from .wave_choices import MAX_THREADS, SIMDS
from .wave_gemm_rules import WaveGemmRules


@dataclass(frozen=True, kw_only=True)
class WaveGemm(WaveGemmRules):
    description = "a wave GEMM"

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        target = gpu_targets()[given["arch"]]
        tile = 64 if given.get("layout") == "any" else 128
        takes_turns = given.get("pipeline") == "pingpong"
        warp_tiles = allowed.warp_tiles(target, given["dtype"], given.get("block_scales", False))
        warp_tiles = [
            (side, depth)
            for side, depth in warp_tiles
            if given.get("warp_tile_m", side) == given.get("warp_tile_n", side) == side
            and given.get("warp_tile_k", depth) == depth
        ] or warp_tiles[:1]
        fixed: dict[str, Any] = {
            "layout": "rcr",
            "tile_m": tile,
            "tile_n": tile,
            "tile_k": max(64 // ELEMENT_BYTES[given["dtype"]], warp_tiles[0][1]),
            "wave_k": 1,
            "dtype_b": given["dtype"],
            "block_scales": False,
            "pipeline": "mem" if given.get("scheduler") == "interwave" else "compv4",
            "scheduler": "intrawave",
            "epilogue": "cshuffle",
        }
        grids = [(2, 2), (4, 1), (1, 4), (2, 4), (4, 2), (2, 1), (1, 2), (1, 1)]
        if takes_turns:
            grids = [(2, 4), (4, 2), (1, 8), (8, 1)]
        if given.get("pipeline") == "preshuffle":
            grids.insert(0, (1, 4))  # Waves above one another would each load the same B.
        grids = list({(given.get("wave_m", m), given.get("wave_n", n)): 0 for m, n in grids})
        fields: Iterator[dict[str, Any]] = (
            fixed
            | {"wave_m": m, "wave_n": n}
            | {"warp_tile_m": side, "warp_tile_n": side, "warp_tile_k": depth}
            | dict(given)
            for (side, depth), (m, n) in itertools.product(warp_tiles, grids)
        )
        options = (cls(**each) for each in fields)
        best = None
        for option in options:
            if not any(option.problems()):
                if option.fits_registers:
                    return dict(vars(option))
                best = best or option
        side, depth = warp_tiles[0]
        plain = {"warp_tile_m": side, "warp_tile_n": side, "warp_tile_k": depth}
        return (
            dict(vars(best))
            if best
            else fixed | plain | {"wave_m": 2, "wave_n": 4 if takes_turns else 2}
        )

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        target, dtype = gpu_targets()[given["arch"]], given["dtype"]
        warp_tiles = allowed.warp_tiles(target, dtype, given.get("block_scales", False))
        sides, depths = zip(*warp_tiles, strict=True)
        most_waves = MAX_THREADS // target.wave_size
        most_sums = SIMDS * target.wave_size * target.registers_per_simd // 2

        def tiles(axis: str, other: str) -> range:
            step = given.get(f"wave_{axis}", 1) * given.get(f"warp_tile_{axis}", min(sides))
            most = most_sums // given.get(f"tile_{other}", min(sides))
            # Preshuffled, B does not pass through LDS.
            if "tile_k" in given and (
                axis == "m" or given.get("pipeline") not in (None, "preshuffle")
            ):
                most = min(most, target.lds_bytes // (given["tile_k"] * ELEMENT_BYTES[dtype]))
            return range(step, most + 1, step)

        return {
            "pipeline": allowed.pipelines(target),
            "layout": allowed.layouts(given.get("pipeline"), target, dtype),
            "scheduler": allowed.schedulers(given.get("pipeline")),
            "epilogue": allowed.EPILOGUES,
            "wave_k": [1],
            "tile_k": allowed.tile_depths(dtype),
            "warp_tile_m": list(dict.fromkeys(sides)),
            "warp_tile_n": [given["warp_tile_m"]] if "warp_tile_m" in given else sorted({*sides}),
            "warp_tile_k": list(dict.fromkeys(depths)),
            "wave_m": range(1, most_waves // given.get("wave_n", 1) + 1),
            "wave_n": range(1, most_waves // given.get("wave_m", 1) + 1),
            "tile_m": tiles("m", "n"),
            "tile_n": tiles("n", "m"),
        }

    def name_parts(self) -> list[str]:
        return [
            self.layout,
            self.pipeline,
            self.epilogue,
            self.scheduler,
            self.tile,
            f"{self.wave_m}x{self.wave_n}x{self.wave_k}",
            self._warp_tile,
        ]

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
            "blocks_per_cu": self._blocks_per_cu,
            "steps_in_flight": max(self._prefetch, 1) + self._has_third_stage,
        }

    @property
    def _constants(self) -> dict[str, Value]:
        sizes = ("tile_m", "tile_n", "tile_k", "wave_m", "wave_n", "warp_tile_m", "warp_tile_k")
        epilogue = "direct" if self.epilogue == "default" else self.epilogue
        return {
            **{name: getattr(self, name) for name in sizes},
            "contiguous_a": f"ckt::wave::Contiguous::{self._contiguous[0]}",
            "contiguous_b": f"ckt::wave::Contiguous::{self._contiguous[1]}",
            "pipeline": f"ckt::wave::Pipeline::{self.pipeline}",
            "scheduler": f"ckt::wave::Scheduler::{self.scheduler}",
            "epilogue": f"ckt::wave::EpilogueKind::{epilogue}",
            "block_scales": self.block_scales,
            "stages": self._stages,
            "prefetch": self._prefetch,
            "threads": self._threads,
            "lds_bytes": self._lds_bytes,
        }

    @property
    def _definition(self) -> str:
        return (
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, "
            f"{self._threads}, {self._lds_bytes}, {self._blocks_per_cu})"
        )

    @property
    def source(self) -> str:
        return self.format_source("wave/gemm.hpp", "wave::Gemm", self._constants, self._definition)
