import importlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from .._devices import devices
from .._lookup import kernel_named
from .._problem_text import schedule_spelt
from .._registry import Registry
from .._schedules import schedule_named
from .kernel_options import config_of, fields_in
from .output import print_table, require_writable
from .problem_options import PROBLEM_WORDS, size_options, type_options

if TYPE_CHECKING:
    from .._measuring.survey import AnyProblem, Choice, Row

_OUTPUT = click.Path(dir_okay=False, allow_dash=True)


@click.command(epilog=PROBLEM_WORDS)
@click.argument("words", nargs=-1, metavar="[FILE | - | MxNxK | M N K | OP SIZES]...")
@size_options
@type_options
@click.option(
    "--device", help="cpu, gpu, gpu:1 or sim:gfx942. Default: the first GPU, else the CPU."
)
@click.option(
    "--kernel",
    "kernels",
    multiple=True,
    help="A name; fields, as in tile=128x128x64,pipeline=*; all that can serve; or auto, the "
    "default. May be repeated.",
)
@click.option(
    "--registry",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of kernels, in place of the built-in ones. Implies --kernel all.",
)
@click.option(
    "--schedule",
    "schedules",
    multiple=True,
    help="auto, data_parallel, split_k:4, stream_k:tree:persistent and so on. May be repeated.",
)
@click.option("--warmup", type=click.IntRange(0), default=5, show_default=True)
@click.option("--repeat", type=click.IntRange(1), default=20, show_default=True)
@click.option("--timer", type=click.Choice(["gpu", "cpu"]), help="Default: the device's own.")
@click.option(
    "--flush-cache/--no-flush-cache",
    default=None,
    help="Before each timed call. Default: only on a GPU.",
)
@click.option(
    "--validate",
    type=click.Choice(["cpu", "gpu", "none"]),
    help="Against NumPy, or a plain GPU kernel. Default: gpu on a GPU, else cpu.",
)
@click.option("--json", "json_path", type=_OUTPUT, help="Write the results here; - for the output.")
@click.option("--plot", type=_OUTPUT, help="Draw a chart in this .png, .svg or .pdf file.")
def bench(
    words: tuple[str, ...],
    device: str | None,
    kernels: tuple[str, ...],
    registry: str | None,
    schedules: tuple[str, ...],
    json_path: str | None,
    plot: str | None,
    **options: Any,
) -> None:
    """Check and time problems on random operands. The status is 1 if a result is wrong.

    A FILE is a list of problems, or what a run wrote with CK_TILE_LOG=1; - is standard input.
    """
    from .._files import write_atomically
    from .._measuring.survey import Survey

    problems = _problems(words, {name: options.pop(name) for name in (*"mnk", "dtype", "layout")})
    survey = Survey(device or devices()[:2][-1].name, **options)
    chart = _chart_module(plot, survey.is_simulated) if plot else None
    for path in {json_path, plot} - {None, "-"}:
        require_writable(Path(str(path)))
    pool = Registry.load(registry, arch=survey.device.arch) if registry else None
    choices = [_choice(text, pool) for text in kernels or ["all" if pool else "auto"]]
    named = [schedule_named(schedule_spelt(text)) for text in schedules]

    rows: list[Row] = []
    try:
        rows.extend(survey.run(problems, choices, named, pool))
    finally:
        # What was measured before an interruption is still shown.
        if rows and json_path != "-":
            _print(rows, survey.summary)
    text = json.dumps(survey.document(rows), indent=2, allow_nan=False)
    try:
        if json_path == "-":
            click.echo(text)
        elif json_path:
            write_atomically(Path(json_path), text + "\n")
        if chart and any(row.timings for row in rows):
            chart.draw(rows, survey.summary, plot)
    except OSError as error:
        raise click.ClickException(str(error)) from error
    complaints = list(_complaints(rows))
    for complaint in complaints:
        click.echo(complaint, err=True)
    sys.exit(1 if complaints else 0)


def _problems(words: Sequence[str], flags: dict[str, Any]) -> "list[AnyProblem]":
    from .tune import _problems as read_problems

    sizes = [str(flags[name]) for name in "mnk" if flags[name] is not None]
    if len(sizes) != (0 if words else 3):
        raise click.UsageError("give problems, such as 4096x4096x4096; a file; or -m, -n and -k")
    defaults = {name: flags[name].lower() for name in ("dtype", "layout") if flags[name]}
    try:
        found = dict.fromkeys(read_problems((*words, *sizes), defaults))
    except OSError as error:
        raise click.ClickException(str(error)) from error
    if not found:
        raise click.ClickException("there is no problem in what was given")
    return cast("list[AnyProblem]", list(found))


def _choice(text: str, pool: Registry | None) -> "Choice":
    if text in ("auto", "all"):
        return text
    if "=" in text:
        return config_of(fields_in(text))
    return pool[text] if pool and text in pool else kernel_named(text, None)


def _chart_module(path: str, is_simulated: bool) -> Any:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError(f"--plot is {path!r}, but must end in .png, .svg or .pdf")
    if is_simulated:
        raise click.UsageError("--plot draws speeds, and the simulator has none")
    try:
        importlib.import_module("matplotlib.figure")
    except ImportError as error:
        raise click.ClickException(
            f"--plot needs matplotlib, the extra `plot`: run `pip install matplotlib` ({error})"
        ) from error
    return importlib.import_module(".chart", __package__)


def _print(rows: "list[Row]", summary: str) -> None:
    from .._measuring.timings import format_seconds

    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"

    def verdict(row: "Row") -> str:
        if row.validation is None:
            return "refused" if row.refusal else "failed" if row.failure else "-"
        return f"{row.validation.error:.3f}" if row.validation else "WRONG"

    cells = [
        [
            str(row.problem),
            format_seconds(row.timings.median) if row.timings else "-",
            figure(row.tflops),
            figure(row.gb_per_second),
            verdict(row),
            row.schedule,
            row.kernel,
        ]
        for row in rows
    ]
    click.echo(summary)
    print_table(["problem", "time", "TFLOP/s", "GB/s", "error", "schedule", "kernel"], cells)
    for refusal in dict.fromkeys(row.refusal for row in rows if row.refusal):
        click.echo(f"Refused: {refusal}")


def _complaints(rows: "list[Row]") -> Iterator[str]:
    for row in rows:
        if row.failure or (row.validation is not None and not row.validation):
            yield f"{row.problem} with {row.kernel}: {row.failure or row.validation}"
    served = {row.problem for row in rows if not row.refusal}
    for problem in dict.fromkeys(row.problem for row in rows if row.problem not in served):
        yield f"{problem}: no kernel ran"
