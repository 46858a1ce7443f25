"""The rules that a wave GEMM's fields must keep."""

from collections.abc import Iterator

from . import wave_choices as allowed
from .config import BYTE_FLOATS
from .recipe import Problem, one_of
from .wave_choices import MAX_THREADS, SCALE_BLOCK, SIMDS, VECTOR_BYTES
from .wave_gemm_sizes import WaveGemmSizes

# Two for each SIMD, which take turns.
_PINGPONG_WAVES = 2 * SIMDS
# Of a tile that is transposed as it is read from LDS.
_PANEL_ROWS = 64


class WaveGemmRules(WaveGemmSizes):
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
        if self._threads > MAX_THREADS:
            yield Problem(
                "too many threads",
                ("wave_m", "wave_n"),
                f"{self._waves} waves are {self._threads} threads; a block has {MAX_THREADS}",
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
