"""The rules of include/ckt/wave's convolution: its GEMM's, less what a gather cannot do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from . import wave_choices as allowed
from .config import CONV_LAYOUTS, Value
from .recipe import Choices, Problem, one_of
from .targets import CPU, Target, gpu_targets
from .wave_gemm import WaveGemm

_DIRECTIONS = {
    "conv": "forward",
    "conv_backward_data": "backward_data",
    "conv_backward_weight": "backward_weight",
}
# A row's window: its position on each axis, and its offset.
_WINDOW_REGISTERS = 4


def _pipelines(target: Target, dtype: str, layout: str) -> list[str]:
    return [
        name
        for name in allowed.pipelines(target)
        if name not in ("preshuffle", "tma") and layout in allowed.layouts(name, target, dtype)
    ]


@dataclass(frozen=True, kw_only=True)
class WaveConv(WaveGemm):
    description = "a wave convolution"

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return given["arch"] != CPU and given["op"] in _DIRECTIONS

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        own = {"layout": CONV_LAYOUTS[given["op"]]}
        return super().defaults({**given, **own}) | own

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        layout = CONV_LAYOUTS[given["op"]]
        pipelines = _pipelines(gpu_targets()[given["arch"]], given["dtype"], layout)
        return super().choices(given) | {"layout": [layout], "pipeline": pipelines}

    def _choice_rules(self) -> Iterator[Problem]:
        layout, where = CONV_LAYOUTS[self.op], f"for {self.op}"
        pipelines = _pipelines(self.target, self.dtype, layout)
        broken = [
            *one_of("layout", self.layout, [layout], where),
            *one_of("pipeline", self.pipeline, pipelines, f"{where} on {self.arch}"),
            *one_of("block_scales", self.block_scales, [False], where),
        ]
        yield from broken or super()._choice_rules()

    @property
    def _registers(self) -> int:
        rows = self.tile_n if self.op == "conv_backward_weight" else self.tile_m
        loads = -(
            -rows * self.tile_k * self._element_bytes // allowed.VECTOR_BYTES // self._threads
        )
        return super()._registers + _WINDOW_REGISTERS * loads

    @property
    def fits_registers(self) -> bool:
        # GEMM's estimate is generous enough for the windows too, and gives both the same defaults.
        return super()._registers <= self._register_limit

    @property
    def source(self) -> str:
        direction = f"ckt::ConvDirection::{_DIRECTIONS[self.op]}"
        constants: dict[str, Value] = {**self._constants, "direction": direction}
        return self.format_source("wave/conv.hpp", "wave::Conv", constants, self._definition)
