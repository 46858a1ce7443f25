import os
from pathlib import Path

import click


def print_table(headings: list[str], rows: list[list[str]], title: str | None = None) -> None:
    # They are slow to import, and many commands print no table.
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, title=title, title_justify="left", box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Wide enough that no kernel name is ever cut.
    Console(width=240, markup=False, highlight=False).print(table)


def require_writable(path: Path) -> None:
    has_folder = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    if path.is_dir() or not (os.access(path, os.W_OK) or has_folder):
        raise click.ClickException(f"{path} cannot be written")
