"""The rules of include/ckt/wave's GEMM."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import wave_choices as allowed
from .config import BYTE_FLOATS, ELEMENT_BYTES, Value
from .recipe import Choices, Problem, TiledGemm, one_of
from .targets import gpu_targets
from .wave_choices import SCALE_BLOCK, VECTOR_BYTES

_SIMDS = 4
_MAX_THREADS = 1024
_MEM_BYTES_IN_FLIGHT = 32 * 1024
# Addresses, loop state and the epilogue's temporaries.
_OTHER_REGISTERS = 64
# Two for each SIMD, which take turns.
_PINGPONG_WAVES = 2 * _SIMDS
# Of a tile that is transposed as it is read from LDS.
_PANEL_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class WaveGemm(TiledGemm):
    scheduler: str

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
        most_waves = _MAX_THREADS // target.wave_size
        most_sums = _SIMDS * target.wave_size * target.registers_per_simd // 2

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

    def problems(self) -> Iterator[Problem]:
        # Each group of rules relies on those before it.
        for rules in (self._choice_rules, self._shape_rules, self._capacity_rules):
            if broken := list(rules()):
                yield from broken
                return

    def _choice_rules(self) -> Iterator[Problem]:
        target, pipeline = self.target, self.pipeline
        if self.dtype in BYTE_FLOATS and target.backend == "cuda":
            yield from one_of("pipeline", pipeline, ["tma"], f"for {self.dtype} on {self.arch}")
            return
        yield from one_of("pipeline", pipeline, allowed.pipelines(target), f"on {self.arch}")
        where = f"with pipeline {pipeline}"
        layouts = allowed.layouts(pipeline, target, self.dtype)
        yield from one_of("layout", self.layout, layouts, where, "pipeline")
        yield from one_of(
            "scheduler", self.scheduler, allowed.schedulers(pipeline), where, "pipeline"
        )
        yield from one_of("epilogue", self.epilogue, allowed.EPILOGUES)
        yield from one_of("wave_k", self.wave_k, [1])
        where = f"for {self.dtype} on {self.arch}"
        yield from one_of("tile_k", self.tile_k, allowed.tile_depths(self.dtype), where)
        warp_tiles = [
            f"{side}x{side}x{depth}" for side, depth in allowed.warp_tiles(target, self.dtype)
        ]
        for problem in one_of("the warp tile", self._warp_tile, warp_tiles, where):
            sizes = ("warp_tile_m", "warp_tile_n", "warp_tile_k")
            yield Problem("unsupported warp tile", sizes, problem.text)

    def _scale_rules(self) -> Iterator[Problem]:
        if self.pipeline == "comp_async":
            yield Problem(
                "block scales with comp_async",
                ("pipeline", "block_scales"),
                "pipeline is 'comp_async', but block scales need one that loads through registers",
            )
        if self.tile_k > SCALE_BLOCK:
            yield Problem(
                "step deeper than a block of scales",
                ("tile_k", "block_scales"),
                f"tile_k is {self.tile_k}, but must be at most {SCALE_BLOCK} with block scales",
            )
        if SCALE_BLOCK * self.wave_n % self.tile_n:
            yield Problem(
                "wave across two blocks of scales",
                ("tile_n", "wave_n", "block_scales"),
                f"tile_n / wave_n is {self.tile_n} / {self.wave_n}, "
                f"but must divide {SCALE_BLOCK} with block scales",
            )

    def _pingpong_rules(self) -> Iterator[Problem]:
        if self._waves != _PINGPONG_WAVES:
            yield Problem(
                "pingpong without eight waves",
                ("wave_m", "wave_n", "pipeline"),
                f"wave_m x wave_n is {self._waves}, "
                f"but must be {_PINGPONG_WAVES} with pipeline pingpong",
            )
        if self._loads_to_lds and self.tile_m < 2 * self.wave_m * self.warp_tile_m:
            yield Problem(
                "too few rows to take turns",
                ("tile_m", "wave_m", "warp_tile_m", "pipeline"),
                f"tile_m is {self.tile_m}, but must be at least 2 x wave_m x warp_tile_m = "
                f"2 x {self.wave_m} x {self.warp_tile_m} with pipeline pingpong on {self.arch}",
            )

    def _panel_rules(self) -> Iterator[Problem]:
        for name, contiguous in zip(("tile_m", "tile_n"), self._contiguous, strict=True):
            if contiguous == "rows" and (rows := getattr(self, name)) % _PANEL_ROWS:
                yield Problem(
                    "tile not whole panels",
                    (name, "layout", "pipeline"),
                    f"{name} is {rows}, but must be a multiple of {_PANEL_ROWS} with layout "
                    f"{self.layout} and pipeline {self.pipeline} on {self.arch}",
                )

    def _shape_rules(self) -> Iterator[Problem]:
        if self.block_scales:
            yield from self._scale_rules()
        if self.pipeline == "preshuffle" and self._lane_bytes < VECTOR_BYTES:
            yield Problem(
                "warp tile too shallow to preshuffle",
                ("warp_tile_k", "warp_tile_m", "warp_tile_n", "pipeline"),
                f"warp tile {self._warp_tile} gives a lane {self._lane_bytes} bytes, "
                f"but pipeline preshuffle loads {VECTOR_BYTES} at once",
            )
        if self.pipeline == "pingpong":
            yield from self._pingpong_rules()
        if self._loads_to_lds:
            yield from self._panel_rules()
        if self._threads > _MAX_THREADS:
            yield Problem(
                "too many threads",
                ("wave_m", "wave_n"),
                f"{self._waves} waves are {self._threads} threads; a block has {_MAX_THREADS}",
            )
        for axis, tile, waves, warp_tile in (
            ("m", self.tile_m, self.wave_m, self.warp_tile_m),
            ("n", self.tile_n, self.wave_n, self.warp_tile_n),
            ("k", self.tile_k, self.wave_k, self.warp_tile_k),
        ):
            if tile % (waves * warp_tile):
                yield Problem(
                    "tile not a multiple of waves x warp tile",
                    (f"tile_{axis}", f"wave_{axis}", f"warp_tile_{axis}"),
                    f"tile_{axis} is {tile}, but must be a multiple of "
                    f"wave_{axis} x warp_tile_{axis} = {waves} x {warp_tile}",
                )
        for axis, rows, contiguous in zip(
            "mn", (self.tile_m, self.tile_n), self._contiguous, strict=True
        ):
            if axis == "n" and self.pipeline == "preshuffle":
                continue
            whole_block = self._loads_to_lds
            lanes = self._threads if whole_block else self.target.wave_size
            # Transposing narrow elements takes several vectors a lane, to fill whole words.
            vectors = 4 // self._element_bytes if contiguous == "rows" and not whole_block else 1
            unit = lanes * vectors * VECTOR_BYTES // self._element_bytes
            if rows * self.tile_k % unit:
                yield Problem(
                    "tile not a whole number of loads",
                    (f"tile_{axis}", "tile_k", *("wave_m", "wave_n", "pipeline") * whole_block),
                    f"tile_{axis} x tile_k is {rows * self.tile_k}, but must be a multiple of "
                    f"{unit}, which {lanes} lanes load at once",
                )

    def _capacity_rules(self) -> Iterator[Problem]:
        target = self.target
        if self._lds_bytes > target.lds_bytes:
            yield Problem(
                "too much LDS",
                ("tile_k", "tile_m", "tile_n", "pipeline"),
                f"it needs {self._lds_bytes} bytes of LDS, and {self.arch} has {target.lds_bytes}",
            )
        # The matrix unit's sums may take half of a lane's registers; the operands need the rest.
        limit = self._register_limit // 2
        if self._sums > limit:
            yield Problem(
                "too many registers",
                ("tile_m", "tile_n", "wave_m", "wave_n"),
                f"a lane would hold {self._sums} sums; {self._waves} waves leave room for {limit}",
            )

    @property
    def _element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def _waves(self) -> int:
        return self.wave_m * self.wave_n

    @property
    def _threads(self) -> int:
        return self._waves * self.target.wave_size

    @property
    def _warp_tile(self) -> str:
        return f"{self.warp_tile_m}x{self.warp_tile_n}x{self.warp_tile_k}"

    @property
    def _lane_bytes(self) -> int:
        return allowed.lane_bytes(self.target, self.dtype, self.warp_tile_m, self.warp_tile_k)

    @property
    def _contiguous(self) -> tuple[str, str]:
        if self.layout == "any":
            return "neither", "neither"
        return (
            "depth" if self.layout[0] == "r" else "rows",
            "depth" if self.layout[1] == "c" else "rows",
        )

    @property
    def _loads_to_lds(self) -> bool:
        if self.pipeline != "pingpong":
            return self.pipeline == "comp_async"
        can_be_read = self.layout in allowed.layouts("comp_async", self.target, self.dtype)
        return self.target.family == "cdna4" and can_be_read and not self.block_scales

    @property
    def _sums(self) -> int:
        return self.tile_m * self.tile_n // self._threads

    @property
    def _step_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * self.tile_k * self._element_bytes

    @property
    def _stage_bytes(self) -> int:
        rows = self.tile_m + (0 if self.pipeline == "preshuffle" else self.tile_n)
        return rows * self.tile_k * self._element_bytes

    @property
    def _stages(self) -> int:
        return 1 if self.pipeline in ("mem", "compv3") else 2

    @property
    def _prefetch(self) -> int:
        """Steps on their way into registers."""
        if self.pipeline == "preshuffle":
            # With the step in use, an even number. A deep ring is for tiles that memory bounds.
            return 3 if self._step_bytes < _MEM_BYTES_IN_FLIGHT and self._sums <= 32 else 1
        if self.pipeline == "mem":
            return min(max(-(-_MEM_BYTES_IN_FLIGHT // self._stage_bytes), 2), 8)
        return 0 if self._loads_to_lds else 1

    @property
    def _has_third_stage(self) -> bool:
        """Of A alone, so that two steps are in flight."""
        return self.pipeline == "pingpong" and self._loads_to_lds

    @property
    def _lds_bytes(self) -> int:
        patches = self._waves * self.warp_tile_m**2 * 4 if self.epilogue == "cshuffle" else 0
        third = self.tile_m * self.tile_k * self._element_bytes * self._has_third_stage
        return max(self._stages * self._stage_bytes + third, patches)

    @property
    def _registers(self) -> int:
        """A generous estimate: the compiler is held to the occupancy that follows from it."""
        target = self.target
        staged = self._prefetch * self._stage_bytes // self._threads // 4
        if self.layout == "any":
            staged *= 4
        height, width = self.tile_m // self.wave_m, self.tile_n // self.wave_n
        reads_whole_steps = self.pipeline in ("compv3", "pingpong")
        depth = self.tile_k if reads_whole_steps else min(2 * self.warp_tile_k, self.tile_k)
        depth_of_b = (self._prefetch + 1) * self.tile_k if self.pipeline == "preshuffle" else depth
        elements = height * depth // (1 + self._has_third_stage) + width * depth_of_b
        fragments = elements * self._element_bytes // 4 // target.wave_size
        if self.dtype == "fp32" and not target.is_cdna:
            fragments *= 3
        elif target.family == "rdna3":
            fragments *= 2
        # ptxas takes no scheduling hints, and hoists far more than it must round staged loads.
        hoisted = _OTHER_REGISTERS if target.backend == "cuda" and staged else 0
        scaling = 0
        if self.block_scales:
            # The unscaled sums, and for each row an address and the scales in flight.
            scaling = self._sums if self.tile_k > self.warp_tile_k else 0
            scaling += height // self.warp_tile_m * (self._prefetch + 3)
        return self._sums + staged + fragments + hoisted + scaling + _OTHER_REGISTERS

    @property
    def _register_limit(self) -> int:
        share = self.target.registers_per_simd // -(-self._waves // _SIMDS)
        return min(share, 512 if self.target.is_cdna else 256)

    @property
    def fits_registers(self) -> bool:
        return self._registers <= self._register_limit

    @property
    def _blocks_per_cu(self) -> int:
        target = self.target
        by_registers = target.registers_per_simd // self._registers * _SIMDS // self._waves
        return max(min(target.lds_bytes_per_cu // self._lds_bytes, by_registers, 4), 1)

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
