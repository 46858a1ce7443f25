"""The rules of include/ckt/hopper's convolution: those of the GEMM that it is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .config import CONV_LAYOUTS
from .recipe import Choices, Problem, one_of
from .targets import gpu_targets
from .tma_gemm import TmaGemm


def _with_layout(given: Mapping[str, Any]) -> dict[str, Any]:
    return {**given, "layout": CONV_LAYOUTS[given["op"]]}


@dataclass(frozen=True, kw_only=True)
class TmaConv(TmaGemm):
    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        target = gpu_targets().get(given["arch"])
        # The backward directions transpose an operand, which wgmma does for 16 bits only.
        has_instruction = given["dtype"] != "fp32" or given["op"] == "conv"
        return target is not None and target.family == "sm90" and has_instruction

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(_with_layout(given))

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {**super().choices(_with_layout(given)), "layout": [CONV_LAYOUTS[given["op"]]]}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from one_of("block_scales", self.block_scales, [False], f"for {self.op}")

    def name_parts(self) -> list[str]:
        return [part for part in super().name_parts() if part != self.layout]

    @property
    def source(self) -> str:
        direction = "forward" if self.op == "conv" else self.op.removeprefix("conv_")
        return self._source(
            "hopper/conv.hpp", "hopper::Conv", direction=f"ckt::ConvDirection::{direction}"
        )
