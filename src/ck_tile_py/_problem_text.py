"""Reads a problem from text: its key, its `str`, or the words that a person would type."""

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ._conv_text import join_lists
from ._generator.config import DTYPE_SPELLINGS, dtype_spelt
from ._problem_forms import (
    CONV,
    OP_WORDS,
    TUNED_OPS,
    TextForm,
    form_of_fields,
    form_of_words,
    is_a_field,
    is_for_another,
)
from ._problems import Problem

_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_ABSENT = ("", "none", "null")


def schedule_spelt(text: str) -> str:
    """Its full name: `stream_k` has StreamK's default reduction."""
    return re.sub(r"^stream_k(?=(:persistent)?$)", "stream_k:linear", text.strip().lower())


def problem_of_fields(
    given: Iterable[tuple[str, Any]], defaults: Mapping[str, Any] | None = None
) -> Problem:
    """Values may be text. Raises ValueError or TypeError."""
    given = list(given)
    form = form_of_fields([(name, value) for name, value in given if not _is_absent(value)])
    values: dict[str, Any] = {}
    for name, value in given:
        field = form.field_named(name)
        if field is None and _is_absent(value) and is_a_field(name):
            continue  # A table of several operations has the columns of all.
        if field is None:
            nearest = difflib.get_close_matches(name[:64].lower(), form.fields, n=1, cutoff=0)[0]
            raise ValueError(
                f"{name[:64]!r} is not a field of a problem; the nearest is {nearest}. "
                "A column or key whose name starts with _ is ignored"
            )
        if field in values:
            raise ValueError(f"{field} is given twice")
        values[field] = _value_of(form, field, value)
    if values.get("op") not in (None, *form.ops):
        raise ValueError(f"op is {values['op']!r}, but must be one of {', '.join(TUNED_OPS)}")
    if missing := [name for name in form.sizes if values.get(name) is None]:
        raise ValueError(f"it lacks {' and '.join(missing)}: {form.size_rule}")
    stated = {name: value for name, value in values.items() if value is not None}
    usual = {
        name: _value_of(form, name, value)
        for name, value in (defaults or {}).items()
        if not is_for_another(form, name, value)
    }
    return form.make({**usual, **stated})


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _ABSENT)


def _value_of(form: TextForm, field: str, value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if field in form.flags and isinstance(value, int):
        value = str(value)
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text in _ABSENT:
        return None
    if "dtype" in field:
        return dtype_spelt(text)
    if field == "schedule":
        return schedule_spelt(text)
    if field in form.flags:
        return _TRUTHS.get(text, text)
    if field in form.counts and re.fullmatch(r"[1-9][0-9]{0,2}([,_'\s][0-9]{3}){1,6}", text):
        return int(re.sub("[^0-9]", "", text))
    # An exponent passes only if every digit is there, as 1.43e4 may be a rounded 14336.
    scientific = re.fullmatch(r"[1-9](?:\.([0-9]*))?e\+?([0-9]{1,2})", text)
    if field in form.counts and scientific and len(scientific[1] or "") >= int(scientific[2]):
        return _value_of(form, field, float(text))
    # "4.000" may mean four thousand, so only the ".0" or ".00" of a spreadsheet passes.
    if field in form.counts and (number := re.fullmatch(r"([+-]?[0-9]{1,20})(\.00?)?", text)):
        return int(number[1])
    return text


def fields_of_words(words: Iterable[str]) -> list[tuple[str, str]]:
    """Of an operation, sizes apart or as `MxNxK`, a type, a layout, flags and `field=value`."""
    words = [word.strip().lower() for word in words if word.strip()]
    form = form_of_words(words)
    found: list[tuple[str, str]] = []
    sizes: list[str] = []
    previous = ""
    for word in words:
        if "=" in word:
            name, _, value = word.partition("=")
            found.append((name, value))
        elif re.fullmatch(r"[+-]?[0-9][0-9.]*([x*\u00d7][0-9.]*)*", word):
            sizes += form.sizes_in(word)
        elif word in form.ops:
            # As in "conv backward_data", where the first word only names the family.
            if previous == "conv":
                found.pop()
            found.append(("op", word))
        elif dtype_spelt(word) in DTYPE_SPELLINGS:
            found.append(("out_dtype" if previous == "to" else "dtype", word))
        elif re.fullmatch(form.layouts or "[rc]{3}", word):
            found.append(("layout", word))
        elif form.field_named(word) in form.flags:
            found.append((word, "1"))
        elif word not in ("to", "x", "\u00d7"):
            layout = "nchw" if form is CONV else "rcr"
            raise ValueError(
                f"{word[:64]!r} is not a size, a type such as bf16, a layout such as {layout}, "
                "or field=value"
            )
        previous = word
    if len(sizes) not in (0, len(form.sizes)):
        raise ValueError(f"it has {len(sizes)} sizes, but {form.size_rule}")
    return [*zip(form.sizes, sizes, strict=False), *found]


def words_of(text: str) -> list[str]:
    text = join_lists("=".join(part.strip() for part in text.split("=")))
    text = re.sub(r"(?i)(window=)[(\[]?(-?\d+)\s*,\s*(-?\d+)", r"\1\2:\3", text)
    return re.split(r"[\s,;|()\[\]\"']+", text)


def parse_problem(text: str, defaults: Mapping[str, Any] | None = None) -> Problem:
    """Such as "4096 4096 4096 bf16" or "gemm 16x4096x512 bf16 rcr bias=1 activation=gelu"."""
    return problem_of_fields(fields_of_words(words_of(text)), defaults)


def split_problems(words: Iterable[str], defaults: Mapping[str, Any]) -> list[Problem]:
    """Of a command line, where a problem runs from its sizes to the next one's."""
    groups: list[list[str]] = []
    sizes = 0
    for word, following in itertools.pairwise([*filter(None, words_of(" ".join(words))), ""]):
        has_sizes = word[0].isdigit()
        is_op = word in ("gemm", "conv") or (word in OP_WORDS and following[:1].isdigit())
        if not groups or ((has_sizes or is_op) and sizes >= len(form_of_words(groups[-1]).sizes)):
            groups.append([])
            sizes = 0
        groups[-1].append(word)
        sizes += len(form_of_words(groups[-1]).sizes_in(word)) if has_sizes else 0
    problems = []
    for group in groups:
        try:
            problems.append(problem_of_fields(fields_of_words(group), defaults))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{' '.join(group)!r} is no file, and no problem: {error}") from None
    return problems
