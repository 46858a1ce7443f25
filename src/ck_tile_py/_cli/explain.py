from typing import Any

import click

from .._dispatcher import Dispatcher
from .._problem_forms import form_of_fields
from .._problem_text import fields_of_words, problem_of_fields, words_of
from .._registry import Registry
from .._selection import site_of
from .problem_options import PROBLEM_WORDS, size_options, type_options


@click.command(epilog=PROBLEM_WORDS)
@click.argument("words", nargs=-1, metavar="[OP] [M N K | SIZES] [FIELD=VALUE]...")
@size_options
@type_options
@click.option("--allow-tf32", is_flag=True)
@click.option("--arch", help="Any target, built or not. Default: the first GPU, else the CPU.")
@click.option("--compute-units", type=int, help="Default: the target's usual number.")
@click.option(
    "--registry",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of kernels, in place of the built-in ones.",
)
@click.option("--strategy", type=click.Choice(["auto", "model", "first_fit"]), default="auto")
def explain(
    words: tuple[str, ...],
    arch: str | None,
    compute_units: int | None,
    registry: str | None,
    strategy: str,
    **flags: Any,
) -> None:
    """Rank the kernels for a problem, say which runs, and why the others are refused."""
    flagged = [(name, v) for name, v in flags.items() if v is not None and v is not False]
    usage = (
        "give three sizes: M N K, or MxNxK, or -m, -n and -k; or attention and its five; "
        "or conv and its two shapes"
    )
    try:
        fields = [*fields_of_words(words_of(" ".join(words))), *flagged]
    except ValueError as error:
        raise click.UsageError(f"{error}; {usage}") from None
    form = form_of_fields(fields)
    named = (form.field_named(name) for name, _ in fields)
    if sorted(name for name in named if name in form.sizes) != sorted(form.sizes):
        raise click.UsageError(usage)
    pool = Registry.load(registry, arch=site_of(arch, None).arch) if registry else None
    dispatcher = Dispatcher(pool, strategy)
    click.echo(dispatcher.explain(problem_of_fields(fields), arch, compute_units=compute_units))
