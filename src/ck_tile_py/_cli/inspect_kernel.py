import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from .._devices import built_targets, devices
from .._generator.config import given_fields
from .._generator.targets import CPU, canonical_arch, gpu_targets
from .._kernel import Kernel
from .._lookup import completed, kernel_named, kernel_of
from .kernel_options import config_of, config_options, fields_in
from .output import print_table

if TYPE_CHECKING:
    from .._inspection.listing import Instruction, Listing

FORMAT_VERSION = 1
_OPCODES_SHOWN = 3
_SOURCES = {
    "amdgcn": "clang's assembly",
    "sass": "nvdisasm's listing of the machine code",
    "ptx": "PTX, which ptxas has yet to optimise. The machine code needs an nvdisasm as new as "
    "nvcc: run `pip install -U nvidia-cuda-nvdisasm`",
}
_ABOUT_CPU = (
    "A CPU kernel is a function of the library, not a code object, so it has no GPU resources and "
    "no listing of its own."
)


@click.command("inspect")
@click.argument("name", required=False, metavar="[KERNEL]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
@click.option(
    "--assembly",
    type=click.Choice(["loop", "all"]),
    is_flag=False,
    flag_value="all",
    help="Print the assembly instead: all of it, or the hot loop's.",
)
@config_options
def inspect_kernel(name: str | None, as_json: bool, assembly: str | None, **flags: Any) -> None:
    """Show a kernel's resources, and the instruction mix of its hot loop.

    KERNEL is a name from `ck-tile list`. Or give fields of a config, of any target, built or not.
    """
    from .._inspection.listing import listing_of
    from .._inspection.loops import hot_loop

    kernel = _kernel(name, flags)
    report: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "name": kernel.name,
        "config": given_fields(kernel.config),
        "built_in": kernel.arch == CPU or bool(kernel._native.report),
    }
    if kernel.arch == CPU:
        if assembly:
            raise click.ClickException(_ABOUT_CPU)
        report |= {"resources": None, "hot_loop": None, "note": _ABOUT_CPU}
        click.echo(json.dumps(report, indent=2) if as_json else f"{_heading(report)}\n{_ABOUT_CPU}")
        return

    if as_json or not assembly:
        report["resources"] = vars(kernel.resources) | {
            "threads": int(kernel._native.fields["threads"]),
            "code_bytes": len(kernel.code_object),
        }
    if not (as_json or assembly):
        # First, as a built-in kernel's are known even if there is no compiler for the rest.
        click.echo(f"{_heading(report)}\nResources: {_words(report['resources'])}")

    listing = listing_of(kernel)
    code = listing.instructions()
    hot = hot_loop(listing.language, code)
    loop = [code[index] for index in sorted(hot.loop.members)] if hot else []
    report["language"] = listing.language
    report["hot_loop"] = hot and {
        "chosen_as": hot.reason,
        "depth": hot.loop.depth,
        "other_such_loops": hot.rivals,
        **_mix(listing.language, loop),
    }
    report["whole_kernel"] = _mix(listing.language, code)
    if assembly == "loop" and not hot:
        raise click.ClickException(f"{kernel.name} has no loop")
    if assembly:
        report["assembly"] = listing.text if assembly == "all" else _lines_of(listing, loop)
    if as_json or assembly:
        click.echo(json.dumps(report, indent=2) if as_json else report["assembly"])
    else:
        _print_mix(report)


def _kernel(name: str | None, flags: dict[str, Any]) -> Kernel:
    is_name = bool(name and "=" not in name)
    config = config_of([*flags.items(), *([] if is_name else fields_in(name or ""))])
    if is_name == bool(given_fields(config)):
        raise click.UsageError("give a kernel's name, or else fields such as --arch and --tile")
    if name and is_name:
        return kernel_named(name, None)
    arch = canonical_arch(config.arch or usual_arch(config.isa))
    return kernel_of(completed(replace(config, arch=arch), "gemm", arch, "fp16", ""))


def usual_arch(isa: str | None = None) -> str:
    if isa:
        return CPU
    known = (
        arch for arch in (*(d.arch for d in devices()), *built_targets()) if arch in gpu_targets()
    )
    return next(known, "gfx942")


def _mix(language: str, code: "list[Instruction]") -> dict[str, Any]:
    from .._inspection.kinds import KINDS, bytes_per_lane, kind_of

    kinds: dict[str, Any] = {kind: {"count": 0, "opcodes": {}, "by_bytes": {}} for kind in KINDS}
    for opcode, count in Counter(each.opcode for each in code).most_common():
        entry = kinds[kind_of(language, opcode)]
        entry["count"] += count
        entry["opcodes"][opcode] = count
        if width := bytes_per_lane(language, opcode):
            entry["by_bytes"][width] = entry["by_bytes"].get(width, 0) + count
    return {"instructions": len(code), "kinds": kinds}


def _lines_of(listing: "Listing", loop: "Iterable[Instruction]") -> str:
    """With the labels that lead to them."""
    lines = listing.text.split("\n")
    chosen = {each.line for each in loop}
    labels = {line - 1 for line in chosen if lines[line - 1].split(";")[0].strip().endswith(":")}
    return "\n".join(lines[line] for line in sorted(chosen | labels))


def _words(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _heading(report: dict[str, Any]) -> str:
    origin = "built in" if report["built_in"] else "compiled on demand"
    return f"{report['name']} ({origin})\nConfig: {_words(report['config'])}"


def _print_mix(report: dict[str, Any]) -> None:
    hot, whole = report["hot_loop"], report["whole_kernel"]
    click.echo(f"Counted in {_SOURCES[report['language']]}.")
    if hot:
        others = hot["other_such_loops"]
        rivals = f"; the heaviest of {others + 1} such" if others else ""
        click.echo(f"Hot loop: {hot['chosen_as']}, at depth {hot['depth']}{rivals}.\n")
    else:
        click.echo("The kernel has no loop.\n")

    columns = [hot, whole] if hot else [whole]
    rows = []
    for kind, entry in columns[0]["kinds"].items():
        if not whole["kinds"][kind]["count"]:
            continue
        widths = sorted(entry["by_bytes"].items(), reverse=True)
        opcodes = [f"{count} {opcode}" for opcode, count in entry["opcodes"].items()]
        rows.append(
            [
                kind,
                *(str(column["kinds"][kind]["count"]) for column in columns),
                ", ".join(f"{count} x {width} B" for width, count in widths),
                ", ".join(opcodes[:_OPCODES_SHOWN] + ["..."] * (len(opcodes) > _OPCODES_SHOWN)),
            ]
        )
    rows.append(["all", *(str(column["instructions"]) for column in columns)])
    counts = ["hot loop", "kernel"][-len(columns) :]
    print_table(["kind", *counts, "a lane moves", "opcodes"], rows)
