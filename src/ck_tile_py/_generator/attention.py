"""What the recipes of all attention kernels share: their fields, first rules and names."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from .config import MAX_HEAD_SIZE, SHAPES
from .recipe import Choices, GpuRecipe, Problem, one_of

# A name gives each group of sizes after its tag, leaving out those that the recipe lacks.
NAMED_SIZES = {
    "h": ("head_dim", "head_dim_v"),
    "t": SHAPES["tile"],
    "w": SHAPES["waves"],
    "i": SHAPES["warp_tile"],
    "cluster": ("cluster_m",),
}
NAMED_WORDS = ("pipeline", "scheduler", "epilogue")
NAMED_FLAGS = {"tf32": "tf32", "score_terms": "terms"}
_USUAL_HEAD_SIZE = 128
_ROUND_HEAD_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class GpuAttention(GpuRecipe):
    """A subclass adds the other fields of KernelConfig that it heeds, and its name follows.

    It sets `description` and `pipeline_name`, defines `serves` (which is asked of the CPU too),
    and extends `defaults`, `choices` and `problems`. Its choices list every other size that it has.
    """

    head_dim: int
    head_dim_v: int
    score_terms: bool
    tile_m: int
    tile_n: int
    pipeline: str

    pipeline_name: ClassVar[str]

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        size = given.get("head_dim", given.get("head_dim_v", _USUAL_HEAD_SIZE))
        return {
            "head_dim": size,
            "head_dim_v": given.get("head_dim_v", size),
            "score_terms": given.get("score_terms", False),
            "pipeline": cls.pipeline_name,
        }

    @classmethod
    def choices(cls, given: Mapping[str, Any]) -> Choices:
        # For a recipe that takes any head size, a wildcard gives only the round ones.
        round_sizes = range(_ROUND_HEAD_SIZE, MAX_HEAD_SIZE + 1, _ROUND_HEAD_SIZE)
        heads = {name: [given[name]] if name in given else round_sizes for name in NAMED_SIZES["h"]}
        return {"pipeline": [cls.pipeline_name], **heads}

    def problems(self) -> Iterator[Problem]:
        where = f"for {self.op} of {self.dtype} on {self.arch}"
        yield from one_of("pipeline", self.pipeline, [self.pipeline_name], where)

    def name_parts(self) -> list[str]:
        fields = vars(self)
        sizes = {
            tag: [str(fields[name]) for name in names if name in fields]
            for tag, names in NAMED_SIZES.items()
        }
        return [
            *(fields[name] for name in NAMED_WORDS if name in fields),
            *(tag + "x".join(numbers) for tag, numbers in sizes.items() if numbers),
            *(word for name, word in NAMED_FLAGS.items() if fields.get(name)),
        ]


def head_size_problems(given: Mapping[str, Any]) -> Iterator[Problem]:
    for name in NAMED_SIZES["h"]:
        if given.get(name, 1) > MAX_HEAD_SIZE:
            text = f"{name} is {given[name]}, but must be at most {MAX_HEAD_SIZE}"
            yield Problem("head too large", (name,), text)
