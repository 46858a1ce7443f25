"""The C++ that puts rows and code objects into the libraries."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from .cpu import CpuKernel
from .recipe import Recipe, format_row
from .targets import CPU, gpu_targets


def target_table(built: Collection[str]) -> str:
    rows = [format_row({"name": CPU, "backend": CPU, "built": True})]
    for target in gpu_targets().values():
        facts = {
            key: value
            for key, value in vars(target).items()
            if isinstance(value, str | int | float)
        }
        rows.append(format_row({**facts, "built": target.name in built}))
    lines = "".join(f'      "{row}",\n' for row in rows)
    return (
        "#include <span>\n\nnamespace ckt {\nstd::span<const char* const> target_rows() {\n"
        f"  static const char* const rows[] = {{\n{lines}  }};\n  return rows;\n}}\n}}\n"
    )


def gpu_table(family: str, recipes: Sequence[Recipe], built: Collection[str], folder: Path) -> str:
    """Every target has its rows, so that selection can answer for those that were not built."""
    on_gpus = [recipe for recipe in recipes if recipe.arch != CPU]
    embedded = "".join(_embed(recipe.name, folder) for recipe in on_gpus if recipe.arch in built)
    return (
        f'#include "ckt/host/kernel_table.hpp"\n\n{embedded}\n'
        f"namespace ckt {{\n{_sets(on_gpus, built)}\n"
        f"std::span<const EmbeddedSet> {family}_gpu_sets() {{ return sets; }}\n}}\n"
    )


def family_table(family: str, recipes: Sequence[Recipe]) -> str:
    """The CPU's kernels, which are functions of the family's library, joined with the GPUs'."""
    on_cpu = [recipe for recipe in recipes if isinstance(recipe, CpuKernel)]
    symbols = dict.fromkeys(recipe.symbol for recipe in on_cpu)
    declarations = "".join(f'extern "C" void {symbol}(const void*);\n' for symbol in symbols)
    return (
        f'#include "ckt/host/kernel_table.hpp"\n\n{declarations}\n'
        f"namespace ckt {{\n{_sets(on_cpu, ())}\n"
        f"std::span<const EmbeddedSet> {family}_gpu_sets();\n\n"
        f"KernelTable& {family}_table() {{\n"
        # Neither is ever destroyed. Each has a pointer, or a user's leak checker would report it.
        "  static const auto* joined = [] {\n"
        "    auto* all = new std::vector<EmbeddedSet>(std::begin(sets), std::end(sets));\n"
        f"    for (const EmbeddedSet& set : {family}_gpu_sets()) all->push_back(set);\n"
        "    return all;\n"
        "  }();\n  static auto* table = new KernelTable(*joined);\n  return *table;\n}\n}\n"
    )


def _sets(recipes: Sequence[Recipe], built: Collection[str]) -> str:
    entries: dict[str, list[str]] = {}
    for recipe in recipes:
        name = recipe.name
        if isinstance(recipe, CpuKernel):
            code = f"nullptr, nullptr, nullptr, {recipe.symbol}"
        elif recipe.arch in built:
            code = f"{name}_begin, {name}_end, {name}_end, nullptr"
        else:
            code = "nullptr, nullptr, nullptr, nullptr"
        entries.setdefault(recipe.arch, []).append(f'    {{"{recipe.row}", {code}}},\n')

    arrays = "".join(
        f"static const EmbeddedKernel {arch}_kernels[] = {{\n{''.join(rows)}}};\n"
        for arch, rows in entries.items()
    )
    sets = "".join(f'    {{"{arch}", {arch}_kernels}},\n' for arch in entries)
    # C++ has no empty arrays.
    listed = f"EmbeddedSet sets[] = {{\n{sets}}}" if sets else "std::span<EmbeddedSet> sets"
    # A program's static objects may ask for the table before this file's are initialised.
    return f"{arrays}static constexpr {listed};\n"


def _embed(name: str, folder: Path) -> str:
    """The code object, and right after it the compiler's report as a C string."""

    def include(suffix: str) -> str:
        return ".incbin " + json.dumps(str(folder / f"{name}{suffix}"), ensure_ascii=False)

    assembly = [
        *(".pushsection .rodata", ".balign 64"),
        *(f".globl {name}_begin, {name}_end", f".hidden {name}_begin, {name}_end"),
        *(f"{name}_begin:", include(".bin"), f"{name}_end:", include(".json"), ".byte 0"),
        ".popsection\n",
    ]
    literal = json.dumps("\n".join(assembly), ensure_ascii=False)
    return f'asm({literal});\nextern "C" const char {name}_begin[], {name}_end[];\n'
