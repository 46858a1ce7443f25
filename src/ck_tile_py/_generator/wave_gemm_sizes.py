"""What a wave GEMM's fields come to: its stages, LDS, registers and occupancy."""

from dataclasses import dataclass

from . import wave_choices as allowed
from .config import ELEMENT_BYTES
from .recipe import TiledGemm
from .wave_choices import SIMDS

_MEM_BYTES_IN_FLIGHT = 32 * 1024
# Addresses, loop state and the epilogue's temporaries.
_OTHER_REGISTERS = 64


@dataclass(frozen=True, kw_only=True)
class WaveGemmSizes(TiledGemm):
    scheduler: str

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
        share = self.target.registers_per_simd // -(-self._waves // SIMDS)
        return min(share, 512 if self.target.is_cdna else 256)

    @property
    def fits_registers(self) -> bool:
        return self._registers <= self._register_limit

    @property
    def _blocks_per_cu(self) -> int:
        target = self.target
        by_registers = target.registers_per_simd // self._registers * SIMDS // self._waves
        return max(min(target.lds_bytes_per_cu // self._lds_bytes, by_registers, 4), 1)
