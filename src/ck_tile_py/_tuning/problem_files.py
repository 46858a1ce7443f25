"""Reads problems from a log, from JSON, from a table with a header, or one from each line."""

import codecs
import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._errors import ConfigError
from .._generator.json_text import MAX_BYTES, Node, parse_json
from .._problem_forms import CONV, form_of_words, has_every_size
from .._problem_text import fields_of_words, problem_of_fields, words_of
from .._problems import Problem
from .entries import FORMAT_VERSION

Fields = list[tuple[str, Any]]

_LOG_MARK = "ck_tile_py: "
# The kernel's name shows that the line was not cut short. Other output may come before or after.
_LOGGED = re.compile(
    _LOG_MARK + r"((gemm|conv|attention)\w* \d+(?:[x,]\d+)+(?: [\w=]+(?::\w+)*)+): \2_"
)
# Columns and keys that describe a row to its reader.
_NOTES = re.compile(
    r"|[_$].*|unnamed:.*|(name|label|layer|model|id|note|comment|remark|description|count|call)s?"
)
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_DELIMITERS = ",;\t|"


def read_problems(path: str | os.PathLike[str], **defaults: Any) -> list[Problem]:
    """The distinct problems of a file, or of what a run wrote with CK_TILE_LOG=1.

    `defaults` are fields, such as dtype="bf16", for the problems that do not state them.
    """
    with Path(path).expanduser().open("rb") as file:
        return read_stream(file, str(path), defaults)


def is_path(text: str) -> bool:
    """As against a problem's words. A file's name, if misspelt, should be reported as one."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        path = Path(text).expanduser()
        if path.exists() and not path.is_dir():
            return True
    return bool(re.search(r"/|\.[A-Za-z]", text))


def read_stream(file: io.BufferedReader, source: str, defaults: Mapping[str, Any]) -> list[Problem]:
    logged, lines = _sift(_lines(file), source)
    if logged is not None:
        # A key leaves out what is at the library's defaults, not at the caller's.
        rows, defaults = _keys(logged, source), {}
    elif _is_json(lines):
        rows = _json_rows(parse_json("\n".join(lines), source))
    else:
        rows = _text_rows(lines, source)
    problems: dict[Problem, None] = {}
    for place, fields in rows:
        with _at(place):
            problems[problem_of_fields(fields, defaults)] = None
    if not problems:
        raise ConfigError(f"{source}: it holds no problem, such as the line '4096 4096 4096 bf16'")
    return list(problems)


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, csv.Error) as error:
        # It may quote a value of any length.
        text = str(error)
        text = text if len(text) <= 600 else f"{text[:200]}...{text[-300:]}"
        raise ConfigError(f"{place}: {text}") from None


def _lines(file: io.BufferedReader) -> Iterator[str]:
    """A log may hold any bytes, and be too large to read at once."""
    head = file.peek(4)[:4]
    encoding = "utf-8-sig" if head.startswith(codecs.BOM_UTF8) else json.detect_encoding(head)
    text = io.TextIOWrapper(file, encoding, errors="replace")
    try:
        while line := text.readline(MAX_BYTES + 1):
            yield line.rstrip("\n\x1a").lstrip("\ufeff")
    finally:
        text.detach()


def _sift(lines: Iterable[str], source: str) -> tuple[dict[str, int] | None, list[str]]:
    """For a log, each key with its first line's number. For any other file, None and its lines."""
    logged: dict[str, int] | None = None
    kept, size = [], 0
    for number, line in enumerate(lines, 1):
        if _LOG_MARK in line:
            logged = logged or {}
            for key, _ in _LOGGED.findall(line):
                logged.setdefault(key, number)
        elif logged is None and (size := size + len(line) + 1) <= MAX_BYTES:
            # Comments and code fences become empty lines, so that the others keep their numbers.
            kept.append("" if line.lstrip().startswith(("//", "```")) else line)
    if logged is None and size > MAX_BYTES:
        raise ConfigError(f"{source}: it is over {MAX_BYTES >> 20} MB, and is not a log")
    return logged, kept


def _keys(logged: dict[str, int], source: str) -> Iterator[tuple[str, Fields]]:
    for key, number in logged.items():
        with _at(place := f"{source}, line {number}"):
            fields = fields_of_words(words_of(key))
        yield place, fields


def _is_json(lines: list[str]) -> bool:
    """Rows such as `[1, 2, 3]`, each whole on its line, are not one document."""
    filled = [line.strip() for line in lines if line.strip()]
    if not filled or filled[0][0] not in "[{":
        return False
    return not (filled[1:] and re.fullmatch(r"\[[^\[\]{}]*\],?|\{[^{}]*\},?", filled[0]))


def _json_rows(root: Node) -> Iterator[tuple[str, Fields]]:
    if {"problems", "format_version"} & root.keys:
        if (version := root.peek("format_version")).value is not None:
            version.integer(1, FORMAT_VERSION if "tuned" in root.keys else 1)
        if "tuned" in root.keys:
            nodes = [entry.peek("problem") for entry in root.peek("tuned").items()]
        else:
            members = root.members(("problems", "format_version"))
            nodes = list(members.get("problems", root.peek("problems")).items())
    else:
        starts_with_size = (
            root.is_list and root.value and re.fullmatch(r"[\d.]+", str(root.value[0]))
        )
        nodes = [root] if root.is_object or starts_with_size else list(root.items())
    for node in nodes:
        yield node.place, _json_fields(node)


def _json_fields(node: Node) -> Fields:
    if node.is_object:
        return [(key, value) for key, value in node.value if not _is_note(key)]
    if not (node.is_list or isinstance(node.value, str)):
        raise node.wrong("a problem: an object, a list such as [M, N, K], or text")
    with _at(node.place):
        return fields_of_words(map(str, node.value) if node.is_list else words_of(node.value))


def _is_note(name: str) -> bool:
    return bool(_NOTES.fullmatch(name.strip().lower()))


def _text_rows(lines: list[str], source: str) -> Iterator[tuple[str, Fields]]:
    # What stands above a header is its title, unless it is a problem too.
    headed = next((i for i, line in enumerate(lines) if _header_of(line)), 0)
    header: tuple[str | None, list[str]] | None = None
    for index, line in enumerate(lines):
        place = f"{source}, line {index + 1}"
        if found := _header_of(line):
            header = found
            continue
        # Blank, a comment, or a rule under a header.
        if re.fullmatch(r"[\s,;|:=\"-]*(#.*)?", line):
            continue
        if index < headed and len(re.findall(r"(?<![\w./:-])\d+(?![\w./:-])|\dx\d", line)) < 2:
            continue
        if line.lstrip().startswith("{"):
            yield place, _json_fields(parse_json(line.rstrip(", "), place))
            continue
        with _at(place):
            fields = _row(line, *header) if header else _plain_line(line)
        if fields is not None:
            yield place, fields


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return line.partition("#")[0].split()
    return [c.strip() for c in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _header_of(line: str) -> tuple[str | None, list[str]] | None:
    """Its delimiter, which is None for spaces, and its names."""
    if len(line) > 10_000 or "\0" in line or not re.search("[A-Za-z]", line):
        return None
    for delimiter in (*_DELIMITERS, None):
        names = _cells(line, delimiter)
        if has_every_size(names):
            return delimiter, names
    return None


def _row(line: str, delimiter: str | None, names: list[str]) -> Fields | None:
    """None for a spreadsheet's row of totals."""
    cells = _cells(line, delimiter)
    if next(filter(None, cells), "").lower().rstrip(":") in _SUMMARIES:
        return None
    if any(cells[len(names) :]):
        raise ValueError(f"it has {len(cells)} cells, but the header has {len(names)}")
    return [(name, cell) for name, cell in zip(names, cells, strict=False) if not _is_note(name)]


def _plain_line(line: str) -> Fields:
    line = line.partition("#")[0]
    is_conv = form_of_words(words_of(line.lower())) is CONV
    if not is_conv and re.search(r"\d,\d{3}\b", line) and re.search(r"\d[ \t]+\d", line):
        raise ValueError("commas and spaces both part its numbers; write 4096 for 4,096")
    return fields_of_words(words_of(line))
