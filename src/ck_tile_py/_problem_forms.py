"""The words by which each family's problems are written, and which family some words are of."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._attention_problem import FORWARD, OP_SPELLINGS, SIZES, AttentionProblem, splits_of
from ._generator.config import ATTENTION_OPS, dtype_spelt
from ._problems import GemmProblem, Problem
from ._schedules import schedule_named

TUNED_OPS = ("gemm", *ATTENTION_OPS)
_OF_TYPES = dict.fromkeys(("type", "datatype", "data_type"), "dtype")
_OF_BATCHES = dict.fromkeys(("batch_count", "batch_size"), "batch")


@dataclass(frozen=True)
class TextForm:
    ops: tuple[str, ...]
    sizes: tuple[str, ...]
    size_rule: str
    fields: tuple[str, ...]
    flags: tuple[str, ...]
    """A bare word sets one."""
    counts: tuple[str, ...]
    synonyms: Mapping[str, str]
    make: Callable[[dict[str, Any]], Problem]

    def field_named(self, name: str) -> str | None:
        """The field that `name` spells, in any case, and with spaces or hyphens for underscores."""
        spelling = re.sub(r"[\s-]+", "_", name.strip().lower())
        spelling = self.synonyms.get(spelling, spelling)
        return spelling if spelling in self.fields else None


def _make_gemm(values: dict[str, Any]) -> Problem:
    values.pop("op", None)
    return GemmProblem(**values)


def _make_attention(values: dict[str, Any]) -> Problem:
    """A key gives the window by its sides, and the splits as a schedule."""
    sides = [values.pop(name, None) for name in ("window_left", "window_right")]
    if sides != [None, None]:
        _set_once(values, "window", [-1 if side is None else side for side in sides])
    if "schedule" in values:
        op = OP_SPELLINGS.get(values.get("op", FORWARD), FORWARD)
        _set_once(values, "num_splits", splits_of(schedule_named(str(values.pop("schedule"))), op))
    window = values.get("window")
    if isinstance(window, str) and (pair := re.fullmatch(r"\W??(-?\d+) *[:,] *(-?\d+)\W?", window)):
        values["window"] = (int(pair[1]), int(pair[2]))
    for name in values.keys() & {"softcap", "dropout"}:
        with contextlib.suppress(ValueError, TypeError):
            values[name] = float(values[name])
    if isinstance(values.get("bias"), str):
        values["bias"] = dtype_spelt(values["bias"])
    return AttentionProblem(**values)


def _set_once(values: dict[str, Any], name: str, value: Any) -> None:
    if name in values:
        raise ValueError(f"{name} is given twice")
    values[name] = value


def _fields_of(problem: type, *others: str) -> tuple[str, ...]:
    return (*(field.name for field in dataclasses.fields(problem)), *others)


GEMM = TextForm(
    ops=("gemm",),
    sizes=("m", "n", "k"),
    size_rule="a problem has three sizes, M N K",
    fields=_fields_of(GemmProblem, "op"),
    flags=("allow_tf32", "bias", "c", "preshuffled"),
    counts=("m", "n", "k", "batch", "groups", "d"),
    synonyms={**_OF_TYPES, **_OF_BATCHES, "tf32": "allow_tf32", "dtype_a": "dtype"},
    make=_make_gemm,
)
ATTENTION = TextForm(
    ops=tuple(OP_SPELLINGS),
    sizes=SIZES,
    size_rule=f"attention has five sizes: {', '.join(SIZES)}",
    fields=_fields_of(AttentionProblem, "window_left", "window_right", "schedule"),
    flags=(
        *("packed", "causal", "bias", "alibi", "softcap", "sinks", "dropout"),
        *("negative_scale", "deterministic", "dbias"),
    ),
    counts=(
        *(*SIZES, "heads_kv", "head_dim_v", "max_seqlen_q", "max_seqlen_k", "window_left"),
        *("window_right", "page_size", "new_keys", "rotary_dim", "num_splits"),
    ),
    # With Composable Kernel's.
    synonyms={
        **_OF_TYPES,
        **_OF_BATCHES,
        **dict.fromkeys(("heads_q", "nhead", "nhead_q", "num_heads"), "heads"),
        **dict.fromkeys(("kv_heads", "nhead_k", "num_kv_heads"), "heads_kv"),
        **dict.fromkeys(("hdim", "hdim_q", "head_size"), "head_dim"),
        **{"hdim_v": "head_dim_v", "seqlen_q": "seq_q", "seqlen_k": "seq_k"},
    },
    make=_make_attention,
)
_FORMS = (GEMM, ATTENTION)


def is_a_field(name: str) -> bool:
    return any(form.field_named(name) for form in _FORMS)


def has_every_size(names: Sequence[str]) -> bool:
    return any({*form.sizes} <= set(map(form.field_named, names)) for form in _FORMS)


def form_of_fields(given: Iterable[tuple[str, Any]]) -> TextForm:
    """By the operation, or else by the names of the sizes."""
    named = {ATTENTION.field_named(name): value for name, value in given}
    if "op" in named:
        return ATTENTION if str(named["op"]).strip().lower() in ATTENTION.ops else GEMM
    return ATTENTION if named.keys() & {*SIZES} - {"batch"} else GEMM


def form_of_words(words: Sequence[str]) -> TextForm:
    """Likewise, or by five sizes in one word. Five apart may be a mistyped GEMM."""
    if any(word in ATTENTION.ops or re.fullmatch(r"\d+([x*\u00d7]\d+){4}", word) for word in words):
        return ATTENTION
    return form_of_fields(word.partition("=")[::2] for word in words if "=" in word)
