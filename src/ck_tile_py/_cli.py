"""The `ck-tile` command."""

import sys
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from . import __version__, _runtime, _selftest
from ._cache import cache_dir
from ._devices import built_targets, devices
from ._errors import BuildError, DeviceError
from ._generator.config import OPS
from ._generator.cpu import ISAS
from ._generator.targets import CPU, canonical_arch, gpu_targets
from ._problems import GemmProblem
from ._registry import Registry, kernels_of, registry
from ._selection import explain as explain_problem


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, TypeError, BuildError, DeviceError) as error:
            raise click.ClickException(str(error)) from error


def _print_table(headings: list[str], rows: list[list[str]], title: str | None = None) -> None:
    table = Table(*headings, title=title, title_justify="left", box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Wide enough that no kernel name is ever cut.
    Console(width=240, markup=False, highlight=False).print(table)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Inspect and test the kernels of ck_tile_py."""


@main.command()
def info() -> None:
    """Show what was built, and which devices are present."""
    built = (f"{target} ({len(kernels_of(target))} kernels)" for target in built_targets())
    click.echo(f"ck_tile_py {__version__}")
    click.echo(f"Built targets: {', '.join(built)}")
    click.echo(f"Simulated targets: {', '.join(t for t in gpu_targets() if t.startswith('gfx'))}")
    click.echo(f"CPU instruction sets: {', '.join(filter(_runtime.cpu_supports, ISAS))}")
    click.echo(f"Kernel cache: {cache_dir()}")
    click.echo("Devices:")
    for device in devices():
        units = "threads" if device.arch == CPU else "compute units"
        click.echo(
            f"  {device.name}: {device.product}, {device.arch}, {device.compute_units} {units}"
        )
    try:
        _runtime.require_gpu(0)
    except DeviceError as error:
        click.echo(f"  {error}")


@main.command("list")
@click.option("--op", type=click.Choice(OPS))
@click.option("--arch", help="One target, which need not be built.")
@click.option("--dtype", help="fp16, bf16 or fp32.")
@click.option("--layout", help="Such as rcr.")
def list_kernels(arch: str | None, **wanted: str | None) -> None:
    """List the built-in kernels, with their registers and LDS."""
    kernels = Registry._of(arch, kernels_of(canonical_arch(arch)).values()) if arch else registry()
    rows = []
    for kernel in kernels.filter(**wanted):
        has_figures = kernel.arch != CPU and kernel.arch in built_targets()
        figures = map(str, vars(kernel.resources).values()) if has_figures else ()
        rows.append([kernel.name, *figures])
    _print_table(["kernel", "vgprs", "sgprs", "lds_bytes", "spills", "occupancy"], rows)
    click.echo(f"{len(rows)} kernels")


@main.command()
@click.argument("words", nargs=-1, metavar="[gemm] [M N K]")
@click.option("-m", "--m", type=int)
@click.option("-n", "--n", type=int)
@click.option("-k", "--k", type=int)
@click.option("--dtype", default="fp16", show_default=True)
@click.option("--layout", default="rcr", show_default=True)
@click.option("--allow-tf32", is_flag=True)
@click.option("--arch", help="Any target, built or not. Default: the first GPU, else the CPU.")
@click.option("--compute-units", type=int, help="Default: the target's usual number.")
def explain(
    words: tuple[str, ...], arch: str | None, compute_units: int | None, **fields: Any
) -> None:
    """Rank the kernels for a problem, and say why the others are refused."""
    given = words[1:] if words[:1] == ("gemm",) else words
    flags = [fields.pop(name) for name in "mnk"]
    sizes = [*" ".join(given).replace("x", " ").split(), *(str(f) for f in flags if f is not None)]
    if len(sizes) != 3 or not all(map(str.isdecimal, sizes)) or (given and any(flags)):
        raise click.UsageError("give three sizes: M N K, or MxNxK, or -m, -n and -k")
    m, n, k = map(int, sizes)
    click.echo(explain_problem(GemmProblem(m, n, k, **fields), arch, compute_units=compute_units))


@main.command()
@click.option("--device", "chosen", multiple=True, help="Test only this one, such as sim:gfx950.")
def selftest(chosen: tuple[str, ...]) -> None:
    """Run and check each operation on every device, and on the simulator of each built gfx target.

    The error is the worst element's, as a share of what its type and depth allow.
    """
    for device in chosen:
        _selftest.require(device)
    outcomes = []
    for device in chosen or _selftest.default_devices():
        results = list(_selftest.run_on(device))
        rows = [
            [
                r.problem,
                "ok" if r.passed else "FAILED",
                f"{r.error:.3f}",
                r.speed,
                r.kernel or r.failure,
            ]
            for r in results
        ]
        headings = [
            "problem",
            "result",
            "error",
            "" if device.startswith("sim:") else "speed",
            "kernel",
        ]
        _print_table(headings, rows, title=device)
        click.echo()
        outcomes += results
    failed = sum(not outcome.passed for outcome in outcomes)
    click.echo(
        f"{failed} of {len(outcomes)} checks FAILED"
        if failed
        else f"All {len(outcomes)} checks passed"
    )
    sys.exit(1 if failed else 0)
