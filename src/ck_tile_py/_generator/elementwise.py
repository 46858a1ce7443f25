"""The GPU kernels that have nothing to choose: `add`, and those that serve GEMM's planner."""

from dataclasses import dataclass

from .config import Value
from .recipe import GpuRecipe

# Each with its header in include/ckt/wave.
GEMM_HELPERS = {"repack": "repack", "widen": "repack", "reduce": "reduce", "upload": "upload"}
# Those of them that the other planners launch too.
COPY_OPS = ("repack", "widen", "upload")


@dataclass(frozen=True, kw_only=True)
class Elementwise(GpuRecipe):
    description = "an element-wise kernel"

    @property
    def _threads(self) -> int:
        # A few tiles' partial sums must still spread over the whole chip.
        return 128 if self.op == "reduce" else 256

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": self._threads, "lds_bytes": 0}

    @property
    def source(self) -> str:
        return self.format_source(
            f"wave/{GEMM_HELPERS.get(self.op, 'elementwise')}.hpp",
            f"wave::{self.op.capitalize()}",
            {"threads": self._threads},
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {self._threads}, 0, 4)",
        )
