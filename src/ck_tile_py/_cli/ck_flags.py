"""Commands whose flags may be spelt as Composable Kernel's programs spell theirs."""

import difflib
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_FLAG = re.compile(r"--?([A-Za-z?][\w-]*)(?:=(.*))?", re.DOTALL)
# A convolution's driver takes so many bare numbers.
CLASSIC_COUNT = 21


class Switch(click.Option):
    """Its value may be left out, and is then 1. `--no-NAME` makes it 0."""


class CkCommand(click.Command):
    """`-m 512`, `-m=512`, `--m 512` and `--M=512` are the same, and so are `_` and `-` in a name.

    An option that may be repeated also takes several words, as in `--datatype fp16 bf16`.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {
            _key(name): option
            for option in self.params
            if isinstance(option, click.Option)
            for name in option.opts
        }
        rest, flags, bare = list(args), [], []
        while rest:
            word = rest.pop(0)
            if word == "--":
                break
            if not (found := _FLAG.fullmatch(word)):
                bare.append(word)
                continue
            key, value = _key(found[1]), found[2]
            if key in ("help", "?") or (word == "-h" and not (rest and key in known)):
                return super().parse_args(ctx, ["--help"])
            if value is None and isinstance(known.get(key.removeprefix("no_")), Switch):
                value = "0" if key not in known else None
                key = key.removeprefix("no_")
            if key not in known:
                shown = [option.opts[0] for option in known.values() if not option.hidden]
                near = difflib.get_close_matches(f"-{key}", shown, n=1)
                raise click.NoSuchOption(word.partition("=")[0], possibilities=near, ctx=ctx)
            values = _taken(known[key], rest) if value is None else [value]
            if not values:
                raise click.BadOptionUsage(word, f"{word} needs a value", ctx)
            flags += [each for value in values for each in (known[key].opts[0], value)]
        return super().parse_args(ctx, [*flags, "--", *bare, *rest])


def _key(name: str) -> str:
    return name.lstrip("-").replace("-", "_").lower()


def _taken(option: click.Option, rest: list[str]) -> list[str]:
    """Removes the option's values from the front of `rest`."""
    words = list(itertools.takewhile(lambda word: not _FLAG.fullmatch(word), rest))
    if isinstance(option, Switch):
        numbers = len(list(itertools.takewhile(str.isdecimal, words)))
        if not words or numbers not in (0, 1, CLASSIC_COUNT + 1):
            return ["1"]
    values = words if option.multiple else words[:1]
    del rest[: len(values)]
    return values


def flag(names: str, kind: Any, default: Any, text: str, **more: Any) -> Decorator:
    """The first of the names, with its dashes as underscores, is the function's parameter."""
    spellings = names.split()
    shows_default = default is not None and default != ()
    return click.option(
        *spellings,
        _key(spellings[0]),
        type=kind,
        default=default,
        help=text,
        show_default=shows_default,
        **more,
    )


def switch(names: str, default: bool | None, text: str) -> Decorator:
    usual = None if default is None else str(int(default))
    return flag(names, click.BOOL, usual, text, cls=Switch, metavar="[0|1]")


def lacking(names: str, reason: str, harmless: Sequence[str] = ()) -> Decorator:
    """A flag of CK's whose feature we lack. It may have the values that turn the feature off."""

    def refuse(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value is not None and value.lower() not in harmless:
            raise click.UsageError(f"{option.opts[0]}={value} is not supported: {reason}", ctx)

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for name in names.split():
            command = click.option(name, hidden=True, expose_value=False, callback=refuse)(command)
        return command

    return decorate


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class Words(click.ParamType):  # type: ignore[type-arg]
    """One of several meanings, each with its spellings, in any case. The first is the value."""

    name = "word"

    def __init__(self, *meanings: str, lacking: str = "") -> None:
        self._meanings = {word: each.split()[0] for each in meanings for word in each.split()}
        self._lacking = lacking.split()

    def get_metavar(self, *_: Any, **__: Any) -> str:
        return f"[{'|'.join(dict.fromkeys(self._meanings.values()))}]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        word = str(value).lower().replace("-", "_")
        if word not in self._meanings:
            fault = "is not supported" if word in self._lacking else "is not known"
            allowed = ", ".join(dict.fromkeys(self._meanings.values()))
            self.fail(f"{value!r} {fault}; it must be one of {allowed}", param, ctx)
        return self._meanings[word]


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Integers between commas, or between the letter x."""

    name = "n[,n...]"

    def __init__(self, least: int) -> None:
        self._least = least

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[int, ...]:
        if isinstance(value, tuple):
            return value
        words: list[Any] = re.split("[,x]", str(value).removesuffix(","))
        return tuple(click.IntRange(self._least).convert(word, param, ctx) for word in words)
