import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._errors import BuildError

if TYPE_CHECKING:
    from .._generator.recipe import GpuRecipe
    from .._generator.toolchain import Compiler, Report

_PACKAGE = Path(__file__).absolute().parents[1]
_DATA = _PACKAGE / "_data"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FAMILIES = ("gemm", "conv", "attention")


def _print_cmake_dir(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(_DATA / "cmake")
        context.exit()


@click.command("compile")
@click.argument("source", type=_FILE)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The program. Default: the source's name without its suffix, in this folder.",
)
@click.option(
    "--arch", "-arch", help="The targets that ANY means. Default: those built, or else gfx942."
)
@click.option("--kernel-set", "kernel_sets", type=_FILE, multiple=True, help="A file of kernels.")
@click.option("--max-kernels", type=click.IntRange(1), help="The most that wildcards may give.")
@click.option("--no-simulator", is_flag=True, help="Build only the code for GPUs.")
@click.option(
    "--cmake-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_cmake_dir,
    help="Print the folder in which find_package(ck_tile_py) finds this installation.",
)
def compile_program(
    source: Path,
    flags: tuple[str, ...],
    output: Path | None,
    arch: str | None,
    kernel_sets: tuple[Path, ...],
    max_kernels: int | None,
    no_simulator: bool,
) -> None:
    """Build one C++ file, with the kernels that it declares.

    FLAGS, after `--`, go to the compiler, which is CXX or else c++. The program needs no Python.
    """
    from .. import built_targets
    from .._families import LEFT_OUT
    from .._generator.program import MAX_KERNELS, Settings, make_kernels_object
    from .._generator.targets import parse_gpu_targets

    output = output or Path(source.stem)
    if any(output.exists() and output.samefile(each) for each in (source, *kernel_sets)):
        raise click.UsageError(f"the program would replace {output}: name another with -o")
    if not output.absolute().parent.is_dir():
        raise click.UsageError(f"there is no folder {output.parent} for the program")
    families = [family for family in _FAMILIES if family not in LEFT_OUT]
    libraries = _libraries(families)
    settings = Settings(
        cxx=_host_compiler(),
        built_targets=parse_gpu_targets(",".join(built_targets())),
        families=families,
        targets=parse_gpu_targets(arch or ""),
        kernel_sets=kernel_sets,
        max_kernels=max_kernels or MAX_KERNELS,
        simulator=not no_simulator,
    )
    # Only the linker takes these, and the other steps would warn of them.
    own_flags = [flag for flag in flags if not flag.startswith(("-l", "-L", "-Wl,"))]
    with tempfile.TemporaryDirectory(prefix="ck_tile_py-") as folder:
        program, kernels = Path(folder, "program.o"), Path(folder, "kernels.o")
        _run(
            f"{source} did not compile",
            [*settings.cxx, "-std=c++20", "-O2", f"-I{_DATA / 'include'}", *own_flags, "-fno-lto"],
            ["-x", "c++", "-c", source.absolute() if str(source)[0] == "-" else source],
            ["-o", program],
        )
        make_kernels_object([program], kernels, settings, _compile_kernel)
        _run(
            f"{source} did not link",
            [*settings.cxx, program, kernels, *libraries],
            ["-pthread", "-Xlinker", "-rpath", "-Xlinker", _PACKAGE, *flags, "-o", output],
        )
    click.echo(f"Built {output}")


def _host_compiler() -> tuple[str, ...]:
    name, *flags = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if found := shutil.which(name):
        return found, *flags
    raise BuildError(f"{name} was not found: install GCC or Clang, or name one in CXX")


def _libraries(families: Sequence[str]) -> list[Path]:
    names = ["dispatcher", *families, "planning", "copies", "measure"]
    libraries = [_DATA / "lib" / f"libckt_{name}.a" for name in names]
    libraries += [_PACKAGE / f"libckt_{name}.so" for name in ("runtime", "code")]
    for library in libraries:
        if not library.exists():
            raise BuildError(f"{library} is missing: build the CMake target ckt_dispatcher")
    return libraries


def _compile_kernel(recipe: "GpuRecipe", compiler: "Compiler") -> "tuple[Path, Report]":
    from .._cache import compile_cached

    compiled = compile_cached(recipe, compiler)
    return compiled.path, compiled.report


def _run(failure: str, *parts: Sequence[str | Path]) -> None:
    """The compiler's messages go straight to the user."""
    if subprocess.run([word for part in parts for word in part], check=False).returncode:
        raise BuildError(failure)
