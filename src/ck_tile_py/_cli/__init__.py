"""The `ck-tile` command. Each subcommand is a module."""

import warnings
from typing import Any

import click

from .. import __version__
from .._errors import BuildError, DeviceError
from . import (
    bench,
    cache,
    compile_program,
    explain,
    generate,
    info,
    inspect_kernel,
    list_kernels,
    report,
    selftest,
    tune,
)
from .drivers import attention, conv, gemm


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: click.echo(
                    f"Warning: {text}", err=True
                )
                return super().invoke(ctx)
        except (ValueError, TypeError, BuildError, DeviceError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"there is not enough memory: {error}") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Inspect, test, time and tune the kernels of ck_tile_py."""


main.add_command(attention.attention)
main.add_command(bench.bench)
main.add_command(cache.cache)
main.add_command(compile_program.compile_program)
main.add_command(conv.conv)
main.add_command(explain.explain)
main.add_command(gemm.gemm)
main.add_command(generate.generate)
main.add_command(info.info)
main.add_command(inspect_kernel.inspect_kernel)
main.add_command(list_kernels.list_kernels)
main.add_command(report.report)
main.add_command(selftest.selftest)
main.add_command(gemm.streamk)
main.add_command(tune.tune)
