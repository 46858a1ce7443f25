"""Which recipe classes a config may mean, and the rules that come before any recipe's."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .attention import head_size_problems
from .attention_helpers import ATTENTION_HELPERS, AttentionHelper
from .config import (
    ATTENTION_NEEDS,
    ATTENTION_OPS,
    BYTE_FLOATS,
    CONV_LAYOUTS,
    CONV_OPS,
    DTYPES_OF_OP,
    ELEMENT_BYTES,
    LAYOUTS,
    NEUTRAL_VALUES,
    OPS,
    Value,
    field_type,
)
from .conv import is_own_layout
from .cpu import CpuAttention, CpuConv, CpuGemm, CpuKernel
from .elementwise import GEMM_HELPERS, Elementwise
from .errors import ConfigError, nearest, shown
from .measure import MEASURING_OPS, Measuring
from .narrow_conv import NarrowConv
from .recipe import Choices, Problem, Recipe, one_of
from .targets import CPU, canonical_arch, gpu_targets
from .tma_attention import RoundDq, TmaAttention, TmaAttentionBackward
from .tma_conv import TmaConv
from .tma_gemm import NARROW_TILE_N, TmaGemm
from .wave_attention import WaveAttention
from .wave_attention_backward import Dbias, WaveAttentionBackward
from .wave_conv import WaveConv
from .wave_gemm import WaveGemm

Kind = type[Recipe]

# Attention's recipes, each asked whether it `serves`. Of two that would do, the earlier is taken.
ATTENTION_KINDS: tuple[Kind, ...] = (
    TmaAttention,
    TmaAttentionBackward,
    # Every GPU's: forward and cache.
    WaveAttention,
    WaveAttentionBackward,
    CpuAttention,
)
# Convolution's, likewise. A config reaches them with no `layout`: one that has that field sets it
# to CONV_LAYOUTS[op] in its defaults and choices. Each lists its pipelines in its choices.
CONV_KINDS: tuple[Kind, ...] = (
    TmaConv,
    # Every GPU's implicit GEMM.
    WaveConv,
    # Narrow layers.
    NarrowConv,
    CpuConv,
)
# The GPU kernels that planners launch, by op. They are in no registry, and take any type.
HELPER_KINDS: dict[str, Kind] = {
    "dbias": Dbias,
    **dict.fromkeys(GEMM_HELPERS, Elementwise),
    **dict.fromkeys(MEASURING_OPS, Measuring),
    **dict.fromkeys(ATTENTION_HELPERS, AttentionHelper),
    "attention_round_dq": RoundDq,
}

# What is computed, and where. A correction never changes these.
IDENTITY = ("op", "arch", "dtype", "dtype_b")
ASSUMED = {"op": "gemm", "arch": "gfx942", "dtype": "fp16"}
MAX_SIZE = 1 << 16


def identity_choices(field: str, given: Mapping[str, Any]) -> Sequence[Value]:
    """The values of one of IDENTITY, given those before it."""
    if field == "op":
        return OPS
    if field == "arch":
        return [*gpu_targets(), CPU]
    if field == "dtype":
        return DTYPES_OF_OP.get(given.get("op", ASSUMED["op"]), tuple(ELEMENT_BYTES))
    dtype = given.get("dtype", ASSUMED["dtype"])
    if given.get("op") in ATTENTION_OPS:
        return [dtype]
    return [dtype, *(partner for each, partner in BYTE_FLOATS.items() if each == dtype)]


def settled(stated: Mapping[str, Any]) -> tuple[dict[str, Any], list[Problem]]:
    """The fields of the kernel that really serves, or the problems that no recipe could judge."""
    given = {**ASSUMED, **stated}
    if problems := list(type_problems(given)):
        return given, problems
    try:
        given["arch"] = canonical_arch(given["arch"])
    except ConfigError as error:
        return given, [Problem("unknown target", ("arch",), str(error))]
    if problems := list(_identity_problems(given)):
        return given, problems
    if given["op"] == "gemm":
        _settle_types(given)
    if given["op"] in ATTENTION_OPS:
        return given, _settle_attention(given)
    if given["op"] in CONV_OPS:
        return given, _settle_conv(given)
    if given["arch"] == CPU and given.get("layout") in LAYOUTS:
        given["layout"] = "any"  # One kernel serves them all.
    return given, []


def type_problems(given: Mapping[str, Any]) -> Iterator[Problem]:
    for name, value in given.items():
        kind = field_type(name)
        if type(value) is not kind:
            text = f"{name} is {shown(value)}, but must be of type {kind.__name__}"
            yield Problem("wrong type", (name,), text)
        elif kind is int and not 0 < given[name] <= MAX_SIZE:
            text = f"{name} is {shown(value)}, but must be from 1 to {MAX_SIZE}"
            yield Problem("size out of range", (name,), text)


def _identity_problems(given: Mapping[str, Any]) -> Iterator[Problem]:
    if given["op"] in HELPER_KINDS and given["arch"] != CPU:
        given = {**given, "op": "gemm"}
    for name in ("op", "dtype", "dtype_b"):
        if name in given and given[name] not in (allowed := identity_choices(name, given)):
            where = f"with dtype {given['dtype']}" if name == "dtype_b" else ""
            (problem,) = one_of(name, given[name], allowed, where)
            hint = f"; the nearest is {nearest(given[name], map(str, allowed))}"
            yield Problem(problem.rule, problem.fields, problem.text + hint * (len(allowed) > 1))
            return


def _settle_types(given: dict[str, Any]) -> None:
    """Names the kernel that really serves these operands."""
    if given["arch"] == CPU:
        # One kernel takes either partner, with block scales or without.
        given.pop("dtype_b", None)
        given.pop("block_scales", None)
    elif given["dtype"] in BYTE_FLOATS.keys() - gpu_targets()[given["arch"]].byte_floats:
        given["dtype"] = given["dtype_b"] = "bf16"  # The planner widens them.


def _settle_attention(given: dict[str, Any]) -> list[Problem]:
    if problems := list(head_size_problems(given)):
        return problems
    if given["arch"] == CPU:
        for name in ATTENTION_NEEDS:
            given.pop(name, None)  # One kernel serves them all.
    return _lack_of_kinds(given)


def _settle_conv(given: dict[str, Any]) -> list[Problem]:
    op = given["op"]
    layout = given.get("layout", CONV_LAYOUTS[op])
    if not is_own_layout(op, layout) and (layout, given["arch"]) != ("any", CPU):
        text = (
            f"layout is {shown(layout)}, but must be left out for {op}, or be {CONV_LAYOUTS[op]}, "
            "nhwc or nchw, which all mean the same kernel"
        )
        return [Problem("unsupported layout", ("layout",), text)]
    given.pop("layout", None)
    return _lack_of_kinds(given)


def _lack_of_kinds(given: Mapping[str, Any]) -> list[Problem]:
    if kinds_of(given):
        return []
    text = f"{given['arch']} has no {given['op']} kernel for {given['dtype']}"
    return [Problem("no such kernel", ("op",), text)]


def kinds_of(given: Mapping[str, Any]) -> list[Kind]:
    """The recipe classes of this operation on this target, the likeliest first."""
    if given["op"] in ATTENTION_OPS:
        return _attention_kinds(given)
    if given["op"] in CONV_OPS:
        return _conv_kinds(given)
    if given["arch"] == CPU:
        return [CpuGemm if given["op"] == "gemm" else CpuKernel]
    if given["op"] != "gemm":
        return [HELPER_KINDS.get(given["op"], Elementwise)]
    if gpu_targets()[given["arch"]].family != "sm90":
        return [WaveGemm]
    if given.get("pipeline") == "tma" or given.get("tf32") or given.get("cluster_m", 1) > 1:
        suits_tma = given.get("pipeline", "tma") == "tma"
    elif given["dtype"] == "fp32":
        return [WaveGemm]  # Nobody gets tf32 without asking for it.
    elif given.get("tile_n") == NARROW_TILE_N:
        suits_tma = False  # Stored configs of this width mean the wave kernel.
    else:
        # Hopper's own kernel is the default wherever the other fields allow it.
        suits_tma = given.keys() <= fields_of(TmaGemm) - {"pipeline"} and not any(
            TmaGemm(**TmaGemm.defaults(given)).problems()
        )
    return [TmaGemm, WaveGemm] if suits_tma else [WaveGemm, TmaGemm]


def _attention_kinds(given: Mapping[str, Any]) -> list[Kind]:
    def misfit(kind: Kind) -> tuple[bool, bool]:
        pipeline = getattr(kind, "pipeline_name", None)
        return given.get("pipeline", pipeline) != pipeline, bool(unheeded(kind, given))

    return sorted((kind for kind in ATTENTION_KINDS if kind.serves(given)), key=misfit)


def _conv_kinds(given: Mapping[str, Any]) -> list[Kind]:
    identity = {name: given[name] for name in ("op", "arch", "dtype")}

    def has_pipeline(kind: Kind) -> bool:
        return given.get("pipeline") in kind.choices(identity).get("pipeline", ())

    def is_offered(kind: Kind) -> bool:
        # Nobody gets tf32 without asking for it.
        rounds = given["dtype"] == "fp32" and "tf32" in fields_of(kind)
        return not rounds or given.get("tf32") or has_pipeline(kind)

    kinds = (kind for kind in CONV_KINDS if kind.serves(given) and is_offered(kind))
    return sorted(kinds, key=lambda kind: (not has_pipeline(kind), bool(unheeded(kind, given))))


@functools.cache
def fields_of(kind: Kind) -> frozenset[str]:
    return frozenset(kind.field_names())


def choices_of(kind: Kind, given: Mapping[str, Any]) -> Choices:
    choices = kind.choices(given)
    if kind is WaveGemm:
        choices["pipeline"] = [name for name in choices["pipeline"] if name != "tma"]
    return choices


def heeded(kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
    names = fields_of(kind)
    return {name: value for name, value in given.items() if name in names}


def unheeded(kind: Kind, given: Mapping[str, Any]) -> list[Problem]:
    """The fields that this kind of kernel would ignore."""
    names, neutral = fields_of(kind), {**NEUTRAL_VALUES, "dtype_b": given["dtype"]}
    return [
        Problem(f"{name} does not apply", (name,), f"{name} does not apply to {kind.description}")
        for name, value in given.items()
        if name not in names and value != neutral.get(name)
    ]
