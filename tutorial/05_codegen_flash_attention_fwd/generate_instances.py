"""Writes the function that picks an attention kernel by size, and prints the kernels to compile.

This is the library's generator in small: a table of instances is the one source of both.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

KERNEL_HEADER = Path(__file__).absolute().parents[1] / "04_flash_attention_fwd/kernel.hpp"


@dataclass(frozen=True)
class SizeClass:
    name: str
    below: int | None
    """It takes what no earlier class did, if both lengths are below this."""
    tile_queries: int


# Short sequences get small tiles, so that there are still blocks for every compute unit. The last
# class has no limit, so every size has one.
CLASSES = (
    SizeClass("attention_small", 2048, tile_queries=32),
    SizeClass("attention_medium", 4096, tile_queries=64),
    SizeClass("attention_large", None, tile_queries=128),
)


def kernel_type(size_class: SizeClass, switches: str) -> str:
    return f"Attention<{size_class.tile_queries}, {switches}>"


def dispatcher(switches: str) -> str:
    lines = [
        f'#include "{KERNEL_HEADER}"',
        f'#include "{KERNEL_HEADER.parents[1] / "host/runner.hpp"}"',
        "using namespace tutorial;",
        "BuiltKernel choose_kernel(int queries, int keys) {",
    ]
    for each in CLASSES:
        condition = f"if (larger(queries, keys) < {each.below}) " if each.below else ""
        lines.append(
            f'  {condition}return {{"{each.name}", {kernel_type(each, switches)}::kShape}};'
        )
    return "\n".join([*lines, "}\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the C++ file to write")
    parser.add_argument("switches", help="the kernel's three, such as 'true, false, false'")
    options = parser.parse_args()

    text = dispatcher(options.switches)
    # An unchanged file keeps its time, so that nothing is compiled again.
    if not options.output.exists() or options.output.read_text(encoding="utf-8") != text:
        options.output.write_text(text, encoding="utf-8")
    # A CMake list.
    print(*(f"{each.name}={kernel_type(each, options.switches)}" for each in CLASSES), sep=";")


if __name__ == "__main__":
    main()
