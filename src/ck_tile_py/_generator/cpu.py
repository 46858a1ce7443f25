"""CPU kernels: functions of lib/cpu, which CMake compiles once for each instruction set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from .config import ATTENTION_OPS, CONV_OPS, Value
from .recipe import Choices, Problem, Recipe, one_of
from .targets import CPU

# The widest first.
ISAS = ("amx_bf16", "avx512_bf16", "avx512", "avx2", "portable")
# These have gemm, attention and conv of only some types, and leave all else to avx512.
_AS_BF16 = ("bf16", "fp8", "bf8", "fp8_fnuz", "bf8_fnuz")  # All are exact in bf16.
_GEMM_DTYPES = {"amx_bf16": (*_AS_BF16, "int8"), "avx512_bf16": _AS_BF16}
BF16_ISAS = tuple(_GEMM_DTYPES)
_PIPELINES = ("packed", "direct")


@dataclass(frozen=True, kw_only=True)
class CpuKernel(Recipe):
    isa: str

    description = "a CPU kernel"

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"isa": "portable"}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {"isa": ISAS}

    def problems(self) -> Iterator[Problem]:
        yield from one_of("isa", self.isa, ISAS)
        dtypes = _GEMM_DTYPES.get(self.isa)
        if dtypes and (self.op == "add" or self.dtype not in dtypes):
            has = f"a gemm of {', '.join(dtypes)}"
            if self.op in ATTENTION_OPS:
                has = "attention of bf16, fp8"
            elif self.op in CONV_OPS:
                has = "convolution of bf16"
            text = f"{self.isa} has only {has}; use avx512 for {self.dtype} {self.op}"
            yield Problem("unsupported isa", ("isa",), text)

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

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {**super().choices(given), "layout": ["any"], "pipeline": _PIPELINES}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from one_of("layout", self.layout, ["any"], "on the CPU")
        yield from one_of("pipeline", self.pipeline, _PIPELINES, "on the CPU")
        if self.isa == "amx_bf16" and self.pipeline == "direct":
            text = "amx_bf16 has only the packed pipeline"
            yield Problem("unsupported pipeline", ("pipeline", "isa"), text)
        if self.isa == "avx512_bf16" and self.pipeline == "direct" and self.dtype in _AS_BF16[1:]:
            text = f"avx512_bf16 has only the packed pipeline for {self.dtype}"
            yield Problem("unsupported pipeline", ("pipeline", "isa"), text)

    def name_parts(self) -> list[str]:
        return [self.isa, self.pipeline]


@dataclass(frozen=True, kw_only=True)
class CpuAttention(CpuKernel):
    pipeline: str

    pipeline_name: ClassVar[str] = "flash"

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return bool(given["arch"] == CPU)

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**super().defaults(given), "pipeline": cls.pipeline_name}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {**super().choices(given), "pipeline": [cls.pipeline_name]}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from one_of("pipeline", self.pipeline, [self.pipeline_name], "on the CPU")

    def name_parts(self) -> list[str]:
        return [self.isa, self.pipeline]

    @property
    def symbol(self) -> str:
        return f"ckt_cpu_attention_{self.isa}_{self.pipeline}"


@dataclass(frozen=True, kw_only=True)
class CpuConv(CpuKernel):
    pipeline: str

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return bool(given["arch"] == CPU)

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**super().defaults(given), "pipeline": "packed"}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {**super().choices(given), "pipeline": _PIPELINES}

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        yield from one_of("pipeline", self.pipeline, _PIPELINES, "on the CPU")
        if self.isa in BF16_ISAS and self.pipeline == "direct":
            text = f"{self.isa} has only the packed pipeline for convolution"
            yield Problem("unsupported pipeline", ("pipeline", "isa"), text)

    def name_parts(self) -> list[str]:
        return [self.isa, self.pipeline]

    @property
    def symbol(self) -> str:
        return f"ckt_cpu_conv_{self.isa}_{self.pipeline}"
