import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._devices import devices
from .output import print_table

if TYPE_CHECKING:
    from .._report.report import Report

_FAULTS_SHOWN = 20
_INTERRUPTED = 130


@click.command()
@click.option(
    "--device", help="cpu, gpu, gpu:1 or sim:gfx942. Default: the first GPU, else the CPU."
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: ck-tile-report-TARGET.json.",
)
@click.option("--quick", is_flag=True, help="A sample of the kernels, and one row of each group.")
def report(device: str | None, output: Path | None, quick: bool) -> None:
    """Check every built-in kernel, time the benchmark rows beside PyTorch, and write one file.

    The file names no user, host or path, and nothing is sent anywhere. The run goes on after a
    crash, and Ctrl-C keeps what was found. The status is 1 if a check did not pass.
    """
    from .._report.report import UNFINISHED, Report

    if output and (str(output) == "-" or (output.exists() and not output.is_file())):
        raise click.UsageError(f"--output is {output}, but must be a plain file: it is rewritten")
    if not device and len(devices()) == 1:
        click.echo("No GPU was found, so this report is of the CPU. `ck-tile info` says why.")
    made = Report(device or devices()[:2][-1].name, quick)
    path = output or Path(f"ck-tile-report-{made.device.arch}.json")
    click.echo(f"{made.device.product}: {len(made.tasks)} checks, to be written to {path}")

    endings = (signal.SIGTERM, signal.SIGHUP)
    # One that is ignored, as under nohup, stays so.
    usual = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]
    is_interrupted = False
    try:
        for each in usual:
            signal.signal(each, signal.default_int_handler)
        made.run(path)
    except KeyboardInterrupt:
        is_interrupted = True
    except OSError as error:
        raise click.ClickException(str(error)) from error
    finally:
        for each in usual:
            signal.signal(each, signal.SIG_DFL)

    counts = made.counts()
    del counts[UNFINISHED]
    _print_speed(made)
    _print_faults(made, set(counts) - {"passed"})
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none ran"
    start = "Interrupted. " if is_interrupted else ""
    click.echo(f"{start}Of {len(made.tasks)} checks: {tally}. The report is in {path}")
    sys.exit(_INTERRUPTED if is_interrupted else int(counts["passed"] < len(made.tasks)))


def _print_speed(made: "Report") -> None:
    if ratios := made.ratios():
        rows = [[g, f"{r['ratio']:.2f}", f"{r['rows']} of {r['of']}"] for g, r in ratios.items()]
        print_table(["group", "PyTorch's time over ours", "rows"], rows)
    elif made.pytorch and not made.pytorch["is_peer"]:
        click.echo("There is no PyTorch for this device, so our times stand alone.")
    if lost := sum("comparison_failure" in entry for entry in made.entries["speed"]):
        click.echo(f"The comparison with PyTorch failed on {lost} of the rows. The file says why.")


def _print_faults(made: "Report", statuses: set[str]) -> None:
    faults = [e for entries in made.entries.values() for e in entries if e["status"] in statuses]
    for entry in faults[:_FAULTS_SHOWN]:
        kernel = f" with {entry['kernel']}" if "kernel" in entry else ""
        click.echo(f"{entry['status']}: {entry['problem']}{kernel}: {entry['message']}", err=True)
    if len(faults) > _FAULTS_SHOWN:
        click.echo(f"The file has {len(faults) - _FAULTS_SHOWN} more like these.", err=True)
