import click

from .._devices import built_targets
from .._generator.config import OPS, dtype_spelt
from .._generator.targets import CPU, canonical_arch
from .._lookup import kernels_of
from .._registry import Registry, registry
from .output import print_table


@click.command("list")
@click.option("--op", type=click.Choice(OPS))
@click.option("--arch", help="One target, which need not be built.")
@click.option("--dtype", type=dtype_spelt, metavar="TEXT", help="Such as fp16 or fp8.")
@click.option("--layout", help="Such as rcr. Every convolution kernel has nhwc and nchw.")
@click.option("--head-dim", type=int, help="The head size that an attention kernel was made for.")
def list_kernels(arch: str | None, **wanted: str | int | None) -> None:
    """List the built-in kernels, with their registers and LDS."""
    kernels = Registry._of(arch, kernels_of(canonical_arch(arch)).values()) if arch else registry()
    rows = []
    for kernel in kernels.filter(**wanted):
        has_figures = kernel.arch != CPU and kernel.arch in built_targets()
        figures = map(str, vars(kernel.resources).values()) if has_figures else ()
        rows.append([kernel.name, *figures])
    print_table(["kernel", "vgprs", "sgprs", "lds_bytes", "spills", "occupancy"], rows)
    click.echo(f"{len(rows)} kernels")
