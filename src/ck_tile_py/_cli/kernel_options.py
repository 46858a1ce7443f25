"""Kernels as a command line names them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click

from .._generator.config import FIELDS, SHAPES, KernelConfig, field_type
from .._generator.errors import nearest
from .._generator.json_text import Node


def config_options(command: Callable[..., None]) -> Callable[..., None]:
    """An option for each field of KernelConfig, and for each shorthand."""
    for name in reversed([*FIELDS, *SHAPES]):
        flag = "--" + name.replace("_", "-")
        if name in SHAPES:
            command = click.option(flag, metavar="MxN[xK]")(command)
        elif field_type(name) is bool:
            command = click.option(flag, is_flag=True, default=None)(command)
        else:
            command = click.option(flag, type=field_type(name))(command)
    return command


def fields_in(text: str) -> Iterator[tuple[str, str]]:
    """Of text such as "tile=128x128x64,pipeline=mem"."""
    for word in text.replace(",", " ").split():
        name, _, value = word.partition("=")
        yield name.lower().replace("-", "_"), value


def config_of(given: Iterable[tuple[str, Any]]) -> KernelConfig:
    values: dict[str, Any] = {}
    for name, value in given:
        for field, each in (
            _expanded(name, value) if value is not None and value is not False else ()
        ):
            if values.setdefault(field, each) != each:
                raise ValueError(f"{field} is given as both {values[field]} and {each}")
    return KernelConfig(**values)


def _expanded(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    """Values are spelt as in files."""
    from .._generator.vocabulary import read_shape, read_value

    if name in SHAPES:
        return read_shape(name, Node(value, name), fewest=2).items()
    if name not in FIELDS:
        known = [*FIELDS, *SHAPES]
        raise ValueError(
            f"{name!r} is not a field of a config; the nearest is {nearest(name, known)}"
        )
    return [(name, read_value(name, Node(value, name)))]
