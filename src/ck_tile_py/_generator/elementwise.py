"""The GPU kernels of include/ckt/wave/elementwise.hpp, which have nothing to choose."""

from dataclasses import dataclass

from .config import Value
from .recipe import GpuRecipe

_THREADS = 256


@dataclass(frozen=True, kw_only=True)
class Elementwise(GpuRecipe):
    description = "an element-wise kernel"

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": _THREADS, "lds_bytes": 0}

    @property
    def source(self) -> str:
        return self.format_source(
            "wave/elementwise.hpp",
            f"wave::{self.op.capitalize()}",
            {"threads": _THREADS},
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {_THREADS}, 0, 4)",
        )
