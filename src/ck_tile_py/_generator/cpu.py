"""CPU kernels: functions of lib/cpu, which CMake compiles once for each instruction set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .config import Value
from .recipe import Recipe, one_of

# The widest first.
ISAS = ("avx512_bf16", "avx512", "avx2", "portable")


@dataclass(frozen=True, kw_only=True)
class CpuKernel(Recipe):
    isa: str

    description = "a CPU kernel"

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"isa": "portable"}

    def problems(self) -> Iterator[str]:
        yield from one_of("isa", self.isa, ISAS)

    def name_parts(self) -> list[str]:
        return [self.isa]

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": 0, "lds_bytes": 0}

    @property
    def symbol(self) -> str:
        return "_".join(["ckt_cpu", self.op, *self.name_parts()])


@dataclass(frozen=True, kw_only=True)
class CpuGemm(CpuKernel):
    layout: str
    pipeline: str

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**super().defaults(given), "layout": "any", "pipeline": "packed"}

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        yield from one_of("layout", self.layout, ["any"], "on the CPU")
        yield from one_of("pipeline", self.pipeline, ["packed", "direct"], "on the CPU")

    def name_parts(self) -> list[str]:
        return [self.isa, self.pipeline]
