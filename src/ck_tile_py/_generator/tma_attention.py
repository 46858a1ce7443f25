"""The rules of include/ckt/hopper/attention. Heads and the tile are chosen; the rest follows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .attention import GpuAttention
from .config import ELEMENT_BYTES, Value
from .recipe import Choices, GpuRecipe, Problem, one_of
from .targets import gpu_targets

_LINE_BYTES = 128
# Barriers and work items.
_CONTROL_BYTES = 1024
_MAX_STAGES = 8
# Of a consumer thread, by the number of warpgroups, less about what addresses and counters take.
_REGISTERS_FOR_TILES = {1: 216, 2: 200, 3: 132}
_HEAD_SIZES = (128, 64, 96, 160, 192, 256)


def _tile_bytes(rows: int, columns: int, element_bytes: int = 2) -> int:
    return rows * -(-columns * element_bytes // _LINE_BYTES) * _LINE_BYTES


@dataclass(frozen=True, kw_only=True)
class _TmaRecipe(GpuAttention):
    description = "pipeline tma"
    pipeline_name = "tma"

    @classmethod
    def _is_hopper(cls, given: Mapping[str, Any]) -> bool:
        target = gpu_targets().get(given["arch"])
        return target is not None and target.family == "sm90"

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        for name, allowed in self.choices(vars(self)).items():
            if name != "pipeline":
                yield from one_of(name, getattr(self, name), allowed, "with pipeline tma")

    def _source(self, header: str, template: str, derived: Mapping[str, Value]) -> str:
        facts = self.launch_facts()
        own = {
            name: getattr(self, name) for name in ("head_dim", "score_terms", "tile_m", "tile_n")
        }
        constants = {**own, **derived, "threads": facts["threads"], "lds_bytes": facts["lds_bytes"]}
        return self.format_source(
            f"hopper/attention/{header}.hpp",
            f"hopper::{template}",
            constants,
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, {facts['threads']}, {facts['lds_bytes']}, 1)",
        )


@dataclass(frozen=True, kw_only=True)
class TmaAttention(_TmaRecipe):
    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        dtypes = {"attention": ("fp16", "bf16", "fp8"), "attention_kvcache": ("fp16", "bf16")}
        return cls._is_hopper(given) and given["dtype"] in dtypes.get(given["op"], ())

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        common = super().defaults(given)
        is_wide = max(common["head_dim"], common["head_dim_v"]) > 128
        return {**common, "tile_m": 128, "tile_n": 64 if is_wide or common["score_terms"] else 128}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        return {
            **super().choices(given),
            # wgmma's sums of fp8 are narrow, and so may be no deeper than this.
            "head_dim": [128] if given["dtype"] == "fp8" else _HEAD_SIZES,
            "head_dim_v": _HEAD_SIZES,
            "tile_m": [128, 64, 192],
            "tile_n": [128, *range(32, 128, 16), *range(144, 257, 16)],
        }

    def problems(self) -> Iterator[Problem]:
        if problems := list(super().problems()):
            yield from problems
            return
        if self.dtype == "fp8":
            yield from one_of("score_terms", self.score_terms, [False], "with pipeline tma and fp8")
        sizes = ("tile_n", "tile_m", "head_dim", "head_dim_v")
        if self._tile_registers > (most := _REGISTERS_FOR_TILES[self._warpgroups]):
            text = f"scores and sums need {self._tile_registers} registers, and may have {most}"
            yield Problem("too many registers", sizes, text)
        if self._stages < 2:
            needed = self._lds_bytes(1, 2)
            text = f"two stages need {needed} bytes of LDS, and {self.arch} has {self._room}"
            yield Problem("LDS exceeded", sizes, text)

    @property
    def types(self) -> dict[str, str]:
        return {"Element": self.dtype, "ElementV": "bf16" if self.dtype == "fp8" else self.dtype}

    @property
    def _warpgroups(self) -> int:
        return self.tile_m // 64

    @property
    def _room(self) -> int:
        return self.target.lds_bytes

    @property
    def _tile_registers(self) -> int:
        """Scores, the last block's rounded weights, and sums. Score terms need room to work."""
        return self.tile_n * 3 // 4 + self.head_dim_v // 2 + 36 * self.score_terms

    @property
    def _holds_queries(self) -> bool:
        """In registers, which spares a third of q.k's reads of LDS."""
        spare = _REGISTERS_FOR_TILES[self._warpgroups] - self._tile_registers
        has_instruction = (
            self.dtype != "fp8" and self.tile_n in _HEAD_SIZES and not self.score_terms
        )
        return has_instruction and spare >= self.head_dim // 4

    def _lds_bytes(self, query_stages: int, stages: int) -> int:
        size = ELEMENT_BYTES[self.dtype]
        stage = _tile_bytes(self.tile_n, self.head_dim, size)
        stage += _tile_bytes(self.tile_n, self.head_dim_v)
        queries = query_stages * _tile_bytes(self.tile_m, self.head_dim, size)
        return queries + stages * stage + _CONTROL_BYTES

    @property
    def _query_stages(self) -> int:
        return 2 if not self._holds_queries and self._lds_bytes(2, 2) <= self._room else 1

    @property
    def _stages(self) -> int:
        counts = range(_MAX_STAGES + 1)
        return max(n for n in counts if self._lds_bytes(self._query_stages, n) <= self._room)

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": (self._warpgroups + 1) * 128,
            "lds_bytes": self._lds_bytes(self._query_stages, self._stages),
            "blocks_per_cu": 1,
            "warpgroups": self._warpgroups,
        }

    @property
    def source(self) -> str:
        derived: dict[str, Value] = {
            "head_dim_v": self.head_dim_v,
            "has_cache": self.op == "attention_kvcache",
            "holds_queries": self._holds_queries,
            "query_stages": self._query_stages,
            "stages": self._stages,
        }
        return self._source("forward", "Attention", derived)


@dataclass(frozen=True, kw_only=True)
class TmaAttentionBackward(_TmaRecipe):
    @classmethod
    def serves(cls, given: Mapping[str, Any]) -> bool:
        is_16_bit = given["dtype"] in ("fp16", "bf16")
        return cls._is_hopper(given) and given["op"] == "attention_backward" and is_16_bit

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        common = super().defaults(given)
        tiles = cls.choices({**given, **common})
        return {**common, "tile_m": tiles["tile_m"][0], "tile_n": tiles["tile_n"][0]}

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        sizes = [given["head_dim"]] if "head_dim" in given else [128, 64, 256]
        is_tall = 64 in sizes and not given.get("score_terms")
        return {
            **super().choices(given),
            "head_dim": [128, 64, 256],
            "head_dim_v": [size for size in sizes if size in (128, 64, 256)] or [128],
            "tile_m": [128, 64] if is_tall else [64],
            "tile_n": list(dict.fromkeys(64 if size > 128 else 128 for size in sizes)),
        }

    def problems(self) -> Iterator[Problem]:
        for problem in super().problems():
            yield Problem(problem.rule, (*problem.fields, "head_dim"), problem.text)

    @property
    def _dq_rounds(self) -> int:
        """At head size 256, LDS has room for only a quarter of a step's dq."""
        return 4 if self.head_dim == 256 else 1

    def _lds_bytes(self, stages: int) -> int:
        stage = 2 * _tile_bytes(self.tile_m, self.head_dim) + 3 * 4 * self.tile_m
        held = 2 * (_tile_bytes(self.tile_n, self.head_dim) + _tile_bytes(self.tile_n, self.tile_m))
        dq = 4 * self.tile_m * self.head_dim // self._dq_rounds
        return held + dq + stages * stage + _CONTROL_BYTES

    @property
    def _stages(self) -> int:
        return max(n for n in range(5) if self._lds_bytes(n) <= self.target.lds_bytes)

    def launch_facts(self) -> dict[str, Value]:
        return {
            "threads": 384,
            "lds_bytes": self._lds_bytes(self._stages),
            "blocks_per_cu": 1,
            "warpgroups": 2,
        }

    @property
    def source(self) -> str:
        derived: dict[str, Value] = {
            "stages": self._stages,
            "dq_rounds": self._dq_rounds,
        }
        return self._source("backward", "AttentionBackward", derived)


@dataclass(frozen=True, kw_only=True)
class RoundDq(GpuRecipe):
    description = "the kernel that rounds dq"

    def launch_facts(self) -> dict[str, Value]:
        return {"threads": 128, "lds_bytes": 0}

    @property
    def source(self) -> str:
        return self.format_source(
            "hopper/attention/round_dq.hpp",
            "hopper::RoundDq",
            {"threads": 128},
            f"CKT_DEFINE_KERNEL({self.name}, Kernel, 128, 0, 8)",
        )
