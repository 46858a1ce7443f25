"""The small GPU kernels that serve attention's planner. Each reads its types at run time."""

from dataclasses import dataclass

from .config import Value
from .recipe import GpuRecipe

# Each with the bytes of LDS that a thread takes.
ATTENTION_HELPERS = {
    "attention_append": 0,
    "attention_merge": 24,
    "attention_statistics": 12,
    "attention_dsinks": 4,
}
_THREADS = 256


@dataclass(frozen=True, kw_only=True)
class AttentionHelper(GpuRecipe):
    description = "a kernel that serves attention"

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": _THREADS, "lds_bytes": _THREADS * ATTENTION_HELPERS[self.op]}

    @property
    def source(self) -> str:
        facts = self.launch_facts()
        job = self.op.removeprefix("attention_")
        return self.format_source(
            f"wave/attention_helpers/{job}.hpp",
            f"wave::Attention{job.capitalize()}",
            facts,
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {_THREADS}, {facts['lds_bytes']}, 3)",
        )
