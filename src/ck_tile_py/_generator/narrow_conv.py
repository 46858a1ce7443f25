"""The GPU kernels for depthwise layers, narrow groups and stems.

Their tiles are chosen at run time, to fit the LDS that is set here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .config import Value
from .recipe import Choices, GpuRecipe, Problem, one_of
from .targets import CPU

_DEPTHWISE, _GROUPS, _STEM = PIPELINES = ("direct_depthwise", "direct_groups", "direct_stem")
_ASYNC_FAMILIES = ("sm80", "sm90")
# What CUDA keeps of a compute unit's LDS for each block.
_RESERVED_LDS = 1024


class _Form(NamedTuple):
    header: str
    template: str
    threads: int
    """In waves of 32 lanes. The matrix kernels have as many waves where those are wider."""
    most_blocks: int
    """That registers leave room for."""
    least_lds_kib: int
    """That a usual layer's weights and a fair tile need."""


_SLIDING = _Form("depthwise", "Depthwise", 256, 3, 32)
_GROUPED = _Form("grouped", "Grouped", 128, 4, 32)
_FORMS = {
    (_DEPTHWISE, "conv"): _SLIDING,
    (_DEPTHWISE, "conv_backward_data"): _SLIDING,
    (_DEPTHWISE, "conv_backward_weight"): _Form("depthwise_weight", "DepthwiseWeight", 256, 3, 32),
    (_GROUPS, "conv"): _GROUPED,
    (_GROUPS, "conv_backward_data"): _GROUPED,
    (_GROUPS, "conv_backward_weight"): _Form("grouped_weight", "GroupedWeight", 128, 4, 32),
    (_STEM, "conv"): _Form("stem", "Stem", 128, 3, 48),
    (_STEM, "conv_backward_data"): _Form("stem_data", "StemData", 256, 2, 60),
    (_STEM, "conv_backward_weight"): _Form("grouped_weight", "GroupedWeight", 128, 2, 48),
}
# A stem's backward data leaves the rest of the LDS to be the first-level cache.
_STEM_DATA_LDS = 80 * 1024


@dataclass(frozen=True, kw_only=True)
class NarrowConv(GpuRecipe):
    description = "a direct convolution kernel"

    pipeline: str

    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        return bool(given["arch"] != CPU)

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"pipeline": _DEPTHWISE, **given}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {"pipeline": PIPELINES}

    def problems(self) -> Iterator[Problem]:
        # Not every matrix unit takes fp32.
        allowed = PIPELINES[:1] if self.dtype == "fp32" else PIPELINES
        yield from one_of("pipeline", self.pipeline, allowed, f"for a direct {self.dtype} kernel")

    def name_parts(self) -> list[str]:
        return [self.pipeline]

    @property
    def _form(self) -> _Form:
        return _FORMS[self.pipeline, self.op]

    @property
    def _shape(self) -> dict[str, Value]:
        """What a wave holds, where the kernel leaves that open."""
        is_stem = self.pipeline == _STEM
        if self._form.header in ("grouped", "stem"):
            is_rdna = self.target.family.startswith("rdna")
            shape: dict[str, Value] = {
                "positions_per_wave": 32 if is_rdna else 48 if is_stem else 64
            }
            if self.target.is_cdna:
                # CDNA4 reads two pieces for each position at once, which want to be neighbours.
                reads_pairs = self.target.family == "cdna4"
                shape["skews_window"] = not reads_pairs
                shape["splits_columns"] = not (reads_pairs and is_stem)
            return shape
        if self._form.header == "grouped_weight":
            bands, input_run, output_run = (1, 4, 4) if is_stem else (3, 2, 1)
            return {"bands": bands, "input_run": input_run, "output_run": output_run}
        return {}

    @property
    def _fetches_ahead(self) -> bool:
        return self.target.is_cdna and self._form.header != "stem_data"

    @property
    def _loads_in_flight(self) -> int:
        if self._fetches_ahead:
            # Of each window. Backward weight has two, of which a stem's dy is much the larger.
            return 6 if self.op == "conv_backward_weight" and self.pipeline != _STEM else 8
        # A stem's pixels come a few bytes at a time.
        return 8 if self.pipeline == _STEM and self.target.backend == "cuda" else 4

    def launch_facts(self) -> dict[str, Value]:
        form, target = self._form, self.target
        blocks = min(form.most_blocks, target.lds_bytes_per_cu // (form.least_lds_kib * 1024))
        if target.is_cdna:
            # A fourth would leave a lane 128 registers, and a third too few for this epilogue.
            blocks = min(blocks, 2 if (self.pipeline, self.op) == (_DEPTHWISE, "conv") else 3)
        reserved = _RESERVED_LDS * (target.backend == "cuda")
        lds_bytes = min(target.lds_bytes, (target.lds_bytes_per_cu // blocks - reserved) & -1024)
        waves = form.threads // (target.wave_size if self.pipeline == _DEPTHWISE else 32)
        if form.header == "stem_data":
            lds_bytes = min(lds_bytes, _STEM_DATA_LDS)
            waves //= 1 if lds_bytes == _STEM_DATA_LDS else 2
        ahead: dict[str, Value] = {}
        if self._fetches_ahead:
            ahead = {"fetches_ahead": True, "bank_bytes": 256 if target.family == "cdna4" else 128}
        return {
            "threads": waves * target.wave_size,
            "wave_size": target.wave_size,
            "lds_bytes": lds_bytes,
            "blocks_per_cu": blocks,
            "loads_in_flight": self._loads_in_flight,
            **ahead,
            **self._shape,
        }

    @property
    def source(self) -> str:
        facts = self.launch_facts()
        constants = {
            "fetches_ahead": False,
            "skews_window": False,
            "splits_columns": False,
            **facts,
            "is_forward": self.op == "conv",
            "loads_async": self.target.family in _ASYNC_FAMILIES,
        }
        sizes = ", ".join(str(facts[name]) for name in ("threads", "lds_bytes", "blocks_per_cu"))
        return self.format_source(
            f"wave/narrow/{self._form.header}.hpp",
            f"narrow::{self._form.template}",
            constants,
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {sizes})",
        )
