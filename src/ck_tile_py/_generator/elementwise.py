"""The GPU kernels that have nothing to choose: `add`, and those that serve the planners."""

from dataclasses import dataclass

from .config import Value
from .recipe import GpuRecipe

# Each with its header in include/ckt/wave.
GEMM_HELPERS = {"repack": "repack", "widen": "repack", "reduce": "reduce", "upload": "upload"}
GEMM_HELPERS["rearrange"] = "rearrange"
# Those of them that serve more than one family.
COPY_OPS = ("repack", "widen", "upload", "reduce")


@dataclass(frozen=True, kw_only=True)
class Elementwise(GpuRecipe):
    description = "an element-wise kernel"

    @property
    def _threads(self) -> int:
        # A few tiles' partial sums must still spread over the whole chip.
        return 128 if self.op == "reduce" else 256

    @property
    def _lds_bytes(self) -> int:
        return 16384 if self.op == "rearrange" else 0

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": self._threads, "lds_bytes": self._lds_bytes}

    @property
    def source(self) -> str:
        return self.format_source(
            f"wave/{GEMM_HELPERS.get(self.op, 'elementwise')}.hpp",
            f"wave::{self.op.capitalize()}",
            {"threads": self._threads},
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {self._threads}, {self._lds_bytes}, 4)",
        )
