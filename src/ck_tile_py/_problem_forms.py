"""The words by which each family's problems are written, and which family some words are of."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._attention_problem import FORWARD, OP_SPELLINGS, SIZES, AttentionProblem, splits_of
from ._conv_problem import TENSOR_LAYOUTS, ConvProblem
from ._conv_text import SHAPES, make_conv
from ._generator.config import ATTENTION_OPS, CONV_OPS, dtype_spelt
from ._generator.conv import DIRECTIONS
from ._problems import GemmProblem, Problem
from ._schedules import schedule_named

TUNED_OPS = ("gemm", *CONV_OPS, *ATTENTION_OPS)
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
    layouts: str = ""
    """A pattern."""

    def sizes_in(self, word: str) -> list[str]:
        """Of a word of numbers. A convolution's sizes are whole shapes."""
        return [word] if self.sizes == SHAPES else re.findall(r"[^x*\u00d7]+", word)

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
    layouts="[rc]{3}",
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
CONV = TextForm(
    ops=tuple(DIRECTIONS),
    sizes=SHAPES,
    size_rule="a convolution has two shapes, x's and w's, as in conv 8x56x56x64 128x3x3x64",
    fields=_fields_of(ConvProblem, "direction"),
    flags=("allow_tf32", "bias"),
    counts=("groups",),
    synonyms={
        **_OF_TYPES,
        **{"tf32": "allow_tf32", "variant": "direction", "pad": "padding"},
        **{"strides": "stride", "dilations": "dilation"},
        **{"input_shape": "x_shape", "weight_shape": "w_shape", "filter_shape": "w_shape"},
    },
    make=make_conv,
    layouts="|".join(TENSOR_LAYOUTS),
)
_FORMS = (GEMM, ATTENTION, CONV)
# Alone, "forward" is attention's.
_CONV_WORDS = {*CONV.ops} - {*ATTENTION.ops}
OP_WORDS = {*ATTENTION.ops, *CONV.ops}


def is_for_another(form: TextForm, name: str, value: Any) -> bool:
    """Whether a default that was given for several problems is only another family's."""
    if not form.field_named(name):
        return is_a_field(name)
    others = (each for each in _FORMS if each is not form and each.layouts)
    return name == "layout" and any(re.fullmatch(each.layouts, str(value)) for each in others)


def is_a_field(name: str) -> bool:
    return any(form.field_named(name) for form in _FORMS)


def has_every_size(names: Sequence[str]) -> bool:
    return any({*form.sizes} <= set(map(form.field_named, names)) for form in _FORMS)


def form_of_fields(given: Iterable[tuple[str, Any]]) -> TextForm:
    """By the operation, or else by the names of the sizes."""
    named = {ATTENTION.field_named(name) or CONV.field_named(name): value for name, value in given}
    op = str(named.get("op")).strip().lower()
    if op in _CONV_WORDS or (named.keys() & {*SHAPES} and (op in CONV.ops or "op" not in named)):
        return CONV
    if "op" in named:
        return ATTENTION if op in ATTENTION.ops else GEMM
    return ATTENTION if named.keys() & {*SIZES} - {"batch"} else GEMM


def form_of_words(words: Sequence[str]) -> TextForm:
    """Likewise, or by five sizes in one word. Five apart may be a mistyped GEMM."""
    if _CONV_WORDS.intersection(words):
        return CONV
    named = form_of_fields(word.partition("=")[::2] for word in words if "=" in word)
    if named is not CONV and any(
        word in ATTENTION.ops or re.fullmatch(r"\d+([x*\u00d7]\d+){4}", word) for word in words
    ):
        return ATTENTION
    return named
