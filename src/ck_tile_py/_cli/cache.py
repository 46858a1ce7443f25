from collections.abc import Sequence

import click

from .. import _cache_files
from .._cache import cache_dir
from .output import print_table


@click.command()
@click.argument("action", type=click.Choice(["show", "list", "clear"]), default="show")
@click.option("--clear", "clears", is_flag=True, help="The same as `clear`.")
@click.option("--tuning", "with_tuning", is_flag=True, help="Clear the tuning results too.")
@click.option("--compat", "with_compat", is_flag=True, help="Clear the files of CK's scripts too.")
def cache(action: str, clears: bool, with_tuning: bool, with_compat: bool) -> None:
    """Show the cache of compiled kernels, list its entries, or clear it.

    Clearing deletes only files that this package wrote, and is safe while programs run; but with
    --compat, a running script may lose a library whose path it holds.
    """
    clears = clears or action == "clear"
    if (with_tuning or with_compat) and not clears:
        raise click.UsageError(f"--{'tuning' if with_tuning else 'compat'} goes with clear")
    try:
        if clears:
            _clear(with_tuning, with_compat)
        _show(lists=action == "list")
    except OSError as error:
        raise click.ClickException(str(error)) from error


def _clear(with_tuning: bool, with_compat: bool) -> None:
    count, size = _cache_files.clear(cache_dir())
    click.echo(f"Deleted {_counted(count, 'compiled kernel')}, {_size(size)}")
    if with_tuning:
        from .. import tuning

        click.echo(f"Deleted {_counted(tuning.clear(), 'tuning result')}")
    if with_compat:
        for file in (files := _cache_files.compat_files(cache_dir())):
            file.unlink(missing_ok=True)
        click.echo(f"Deleted {_counted(len(files), 'file')} of CK's scripts")


def _show(lists: bool) -> None:
    root = cache_dir()
    compiled = _cache_files.compiled_entries(root)
    if lists:
        print_table(["kernel", "size"], [[each.kernel, _size(each.bytes)] for each in compiled])
    click.echo(f"Cache: {root}")
    click.echo(f"Compiled kernels: {_total([each.bytes for each in compiled], 'entry')}")
    if saved := _cache_files.saved_entries(root):
        click.echo(f"Saved sources: {_total([each.bytes for each in saved], 'entry')}")
    if compat := list(map(_cache_files.size_of, _cache_files.compat_files(root))):
        click.echo(f"Libraries and sources of CK's scripts: {_total(compat, 'file')}")
    tuned = [_cache_files.size_of(file) for file in root.glob("tuning/*.json")]
    click.echo(f"Tuning results: {_total(tuned, 'file')}")


def _total(sizes: Sequence[int], noun: str) -> str:
    return f"{_counted(len(sizes), noun)}, {_size(sum(sizes))}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun if count == 1 else 'entries' if noun == 'entry' else noun + 's'}"


def _size(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
