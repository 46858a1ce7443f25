"""Writes the tables of docs/tutorial.md and the pictures in docs/images, from a build folder."""

import argparse
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from facts import Facts, Program
from pictures import pictures

DOCS = Path(__file__).absolute().parents[2] / "docs"


def _table(headings: str, rows: Iterable[Sequence[object]]) -> str:
    cells = ([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)
    rule = "|---" * (headings.count("|") + 1) + "|\n"
    return f"| {headings} |\n{rule}" + "".join(f"| {' | '.join(row)} |\n" for row in cells)


def _counts(programs: Mapping[str, Program]) -> str:
    counts = {name: program.counts for name, program in programs.items()}
    return _table(
        "Kernel | Bank conflicts | Blocks | LDS of a block, KiB | LDS traffic, KiB | "
        "Global traffic, KiB",
        (
            [name, c.bank_conflicts, c.blocks]
            + [size // 1024 for size in (c.lds_of_block, c.lds_bytes, c.global_bytes)]
            for name, c in counts.items()
        ),
    )


def _code(programs: Mapping[str, Program]) -> str:
    def listed(program: Program, kind: str) -> str:
        opcodes = sorted(program.code.opcodes(kind).items())
        return ", ".join(f"{n} `{re.sub('v_mfma_f32_|_f16|ds_', '', name)}`" for name, n in opcodes)

    return _table(
        "Kernel | MFMA | LDS reads | Global loads | Cover | All instructions | Registers",
        (
            (
                name,
                listed(program, "matrix"),
                listed(program, "LDS read"),
                len(program.code.kinds("global load")),
                program.code.cover(),
                len(program.code.loop),
                program.code.registers,
            )
            for name, program in programs.items()
        ),
    )


def tables(facts: Facts) -> dict[str, str]:
    return {
        "gemm counts": _counts(facts.gemm),
        "gemm code": _code(facts.gemm),
        "attention counts": _counts(facts.attention),
        "attention code": _code(facts.attention),
        "order": _table(
            "Kernel | Strips, N = 4096 | Strips, N = 4224",
            ((letter, facts.strips(letter, 4096), facts.strips(letter, 4224)) for letter in "GH"),
        ),
    }


def updated_page(facts: Facts) -> str:
    """Each table follows a comment that names it."""
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    for name, table in tables(facts).items():
        page, count = re.subn(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{table}", page)
        if count != 1:
            raise ValueError(f"the page has {count} places for the table {name!r}")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="where the target `tutorial` has been built")
    facts = Facts(parser.parse_args().build.absolute())
    (DOCS / "tutorial.md").write_text(updated_page(facts), encoding="utf-8")
    for name, picture in pictures(facts).items():
        (DOCS / "images" / name).write_text(picture, encoding="utf-8")


if __name__ == "__main__":
    main()
