"""What each kind of kernel must tell the generator."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from .config import Value
from .targets import Target, gpu_targets

CPP_TYPES = {
    "fp32": "float",
    "fp16": "ckt::Half",
    "bf16": "ckt::BFloat16",
    "fp8": "ckt::Fp8",
    "bf8": "ckt::Bf8",
    "fp8_fnuz": "ckt::Fp8Fnuz",
    "bf8_fnuz": "ckt::Bf8Fnuz",
    "int8": "int8_t",
}


Choices = dict[str, Sequence[Value]]


@dataclass(frozen=True)
class Problem:
    """A broken rule."""

    rule: str
    """A short label with no numbers, by which pruned configs are counted."""
    fields: tuple[str, ...]
    """Every field, but op, arch and the types, whose change could mend it."""
    text: str


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """A config with nothing left out. Its fields are those of KernelConfig that it heeds."""

    op: str
    arch: str
    dtype: str

    description: ClassVar[str]

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        """Whether it has kernels of this op, arch and dtype. Attention's and conv's must say."""
        return True

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Good values for the fields beyond op, arch and dtype, to suit those given."""
        return {}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        """What wildcards and corrections try for each field but the types and the booleans.

        `given` has op, arch, dtype and any of the rest. A field's list must hold every value that
        could be valid with those, the best first. It may hold more, as `problems` decides.
        """
        return {}

    def problems(self) -> Iterator[Problem]:
        """The broken rules. The other methods may assume that there are none."""
        return iter(())

    @property
    def fits_registers(self) -> bool:
        """False if it is likely to spill, which autofill and autocorrection avoid."""
        return True

    def name_parts(self) -> list[str]:
        return []

    @abstractmethod
    def launch_facts(self) -> dict[str, Value]:
        """What the host needs beyond the fields: at least threads and lds_bytes.

        None may be named as a field of KernelConfig is, as `Kernel.config` is read from the row.
        """

    @property
    def name(self) -> str:
        return "_".join([self.op, self.arch, self.dtype, *self.name_parts()])

    @property
    def row(self) -> str:
        return format_row({"name": self.name, **vars(self), **self.launch_facts()})


@dataclass(frozen=True, kw_only=True)
class GpuRecipe(Recipe):
    @property
    def target(self) -> Target:
        return gpu_targets()[self.arch]

    @property
    def types(self) -> dict[str, str]:
        return {"Element": self.dtype}

    @property
    @abstractmethod
    def source(self) -> str: ...

    def format_source(
        self, header: str, template: str, constants: Mapping[str, Value], definition: str
    ) -> str:
        """`definition` is the macro call, in which the kernel's type is `Kernel`."""
        types = "".join(f"  using {name} = {CPP_TYPES[of]};\n" for name, of in self.types.items())
        members = "".join(
            f"  static constexpr auto {name} = "
            f"{str(value).lower() if isinstance(value, bool) else value};\n"
            for name, value in constants.items()
        )
        return (
            f"#define CKT_FAMILY_{self.target.family.upper()}\n"
            f'#include "ckt/{header}"\n\n'
            f"namespace {{\n"
            f"struct Config {{\n{types}{members}}};\n"
            f"}}  // namespace\n\n"
            f"using Kernel = ckt::{template}<Config>;\n"
            f"{definition}\n"
        )


@dataclass(frozen=True, kw_only=True)
class TiledGemm(GpuRecipe):
    """The fields that every GPU GEMM has."""

    layout: str
    tile_m: int
    tile_n: int
    tile_k: int
    wave_m: int
    wave_n: int
    wave_k: int
    warp_tile_m: int
    warp_tile_n: int
    warp_tile_k: int
    pipeline: str
    epilogue: str
    dtype_b: str
    block_scales: bool

    @property
    def types(self) -> dict[str, str]:
        return {"Element": self.dtype, "ElementB": self.dtype_b}

    @property
    def name(self) -> str:
        partner = [f"by_{self.dtype_b}"] * (self.dtype_b != self.dtype)
        scales = ["blockscales"] * self.block_scales
        return "_".join([self.op, self.arch, self.dtype, *partner, *self.name_parts(), *scales])

    @property
    def tile(self) -> str:
        return f"{self.tile_m}x{self.tile_n}x{self.tile_k}"


def format_row(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={int(value) if isinstance(value, bool) else value}" for key, value in values.items()
    )


def one_of(
    field: str, value: object, allowed: Collection[object], where: str = "", *depends_on: str
) -> Iterator[Problem]:
    """`depends_on` names the other fields that decide what is allowed."""
    if value not in allowed:
        choices = "one of " * (len(allowed) > 1) + ", ".join(map(str, allowed))
        text = f"{field} is {value!r}, but must be {choices}{where and f' {where}'}"
        yield Problem(f"unsupported {field}", (field, *depends_on), text)
