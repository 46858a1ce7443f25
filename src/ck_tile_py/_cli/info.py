import click

from .. import __version__, _runtime
from .._cache import cache_dir
from .._devices import built_targets, devices
from .._errors import DeviceError
from .._families import LEFT_OUT
from .._generator.cpu import ISAS
from .._generator.targets import CPU, gpu_targets
from .._lookup import kernels_of


@click.command()
def info() -> None:
    """Show what was built, and which devices are present."""
    built = (f"{target} ({len(kernels_of(target))} kernels)" for target in built_targets())
    click.echo(f"ck_tile_py {__version__}")
    click.echo(f"Built targets: {', '.join(built)}")
    for family in LEFT_OUT:
        click.echo(f"Left out by CK_TILE_OPS: {family}")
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
