import sys
import warnings
from collections.abc import Iterator
from io import BufferedReader
from typing import TYPE_CHECKING, Any, cast

import click

from .output import print_table
from .problem_options import PROBLEM_WORDS, type_options

if TYPE_CHECKING:
    from .._problems import Problem

_FILE = click.Path(exists=True, dir_okay=False)


@click.command(epilog=PROBLEM_WORDS)
@click.argument("words", nargs=-1, metavar="[FILE | - | MxNxK | M N K | OP SIZES]...")
@type_options
@click.option("--device", help="cpu, gpu or gpu:1. Default: the first GPU, else the CPU.")
@click.option("--registry", type=_FILE, help="A file of the kernels that compete.")
@click.option(
    "--flush-cache/--no-flush-cache",
    default=None,
    help="Before each timed call. Default: only on a GPU.",
)
@click.option("--only-new", is_flag=True, help="Skip the problems that are tuned already.")
@click.option("--dry-run", is_flag=True, help="Only print the problems, as they were read.")
@click.option("--clear", is_flag=True, help="First delete all stored results.")
@click.option("--import", "imports", type=_FILE, multiple=True, help="First merge this export in.")
@click.option("--export", type=click.Path(dir_okay=False), help="Then write all results here.")
@click.option("--list", "lists", is_flag=True, help="Then show all results.")
def tune(
    words: tuple[str, ...],
    dtype: str | None,
    layout: str | None,
    dry_run: bool,
    clear: bool,
    imports: tuple[str, ...],
    export: str | None,
    lists: bool,
    **options: Any,
) -> None:
    """Check and time the kernels for some problems, and store the winners for all later calls.

    A FILE is a list of problems, or what a run wrote with CK_TILE_LOG=1; - is standard input.
    """
    from .. import tuning

    if not (words or clear or imports or export or lists):
        raise click.UsageError("give problems, such as 4096x4096x4096, or a file of them")
    defaults = {name: v.lower() for name, v in (("dtype", dtype), ("layout", layout)) if v}
    with warnings.catch_warnings():
        try:
            problems = list(dict.fromkeys(_problems(words, defaults)))
            if dry_run:
                click.echo("\n".join(map(str, problems)))
                return
            if clear:
                click.echo(f"Deleted {tuning.clear()} entries")
            for path in imports:
                with warnings.catch_warnings():
                    # What this process alone has is lost when it ends.
                    warnings.filterwarnings("error", "the tuning results cannot be saved")
                    click.echo(f"Imported {tuning.import_from(path)} entries from {path}")
            is_whole = _tune(problems, **options) if problems else True
            if export:
                click.echo(f"Exported {tuning.export_to(export)} entries to {export}")
        except (OSError, MemoryError, tuning.TuningWarning) as error:
            raise click.ClickException(str(error) or "there is not enough memory") from error
        if lists:
            _list()
    sys.exit(0 if is_whole else 1)


def _problems(words: tuple[str, ...], defaults: dict[str, str]) -> "Iterator[Problem]":
    from .._problem_text import split_problems
    from .._tuning.problem_files import is_path, read_problems, read_stream

    typed: list[str] = []
    for word in words:
        if word == "-":
            yield from read_stream(
                BufferedReader(cast(Any, sys.stdin.buffer)), "standard input", defaults
            )
        elif is_path(word):
            yield from read_problems(word, **defaults)
        else:
            typed.append(word)
    yield from split_problems(typed, defaults)


def _tune(problems: "list[Problem]", registry: str | None, **options: Any) -> bool:
    """Whether every problem had a winner."""
    from .._devices import devices
    from .._measure import device_named
    from .._registry import Registry
    from .._tuning.tuner import tune as tune_problems

    # Each result is printed, with its rejections.
    warnings.filterwarnings("ignore", "in tuning ")
    arch = device_named(options["device"] or devices()[:2][-1].name).arch
    kernels = Registry.load(registry, arch=arch) if registry else None
    results = tune_problems(
        problems, registry=kernels, progress=False, on_result=click.echo, **options
    )
    skipped = len(problems) - len(results) if options["only_new"] else 0
    click.echo(results.summary + (f"; {skipped} were tuned already" if skipped else ""))
    return all(result.trials for result in results)


def _list() -> None:
    from .. import tuning
    from .._measuring.timings import format_seconds

    rows = [
        [
            f"{e.device} ({e.compute_units})",
            str(e.problem),
            format_seconds(e.seconds),
            e.kernel,
            e.schedule._name,
        ]
        for e in tuning.entries()
    ]
    print_table(["device (units)", "problem", "time", "kernel", "schedule"], rows)
    click.echo(f"{len(rows)} entries")
