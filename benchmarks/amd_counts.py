"""Counts what can be counted of the AMD kernels that are picked for the rows of workloads.toml.

It needs no GPU, and says nothing of speed. docs/amd.md explains the columns.
"""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import ck_tile_py as ck
from ck_tile_py._inspection.conflicts import block_conflicts, main_loop_conflicts
from ck_tile_py._inspection.listing import listing_of
from ck_tile_py._inspection.main_loop import main_loop_of, spills_of
from ck_tile_py._problems import Problem

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

BYTE_FLOATS = {"gfx942": "fp8_fnuz", "gfx950": "fp8"}
COLUMNS = (
    "Kernel",
    "Rows",
    "Spills",
    "Conflicts per KiB",
    "Loads, in bits",
    "MFMAs under loads",
    "Vector per MFMA",
)


def problems(arch: str, dtype: str) -> Iterator[Problem]:
    # timing.py reads this file too, but needs PyTorch.
    tables = tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())
    for group, rows in tables["gemm"].items():
        for each in [dtype] if group == "unaligned" else [dtype, BYTE_FLOATS[arch]]:
            yield from (ck.GemmProblem(m, n, k, each) for m, n, k in rows)
    for batch, m, n, k in tables["variants"]["batched"]:
        yield ck.GemmProblem(m, n, k, dtype, batch=batch)
    for groups, m, n, k in tables["variants"]["grouped"]:
        yield ck.GemmProblem(m, n, k, dtype, groups=groups)

    for direction in ("forward", "backward_data", "backward_weight"):
        for row in tables["conv"]["classic"] + tables["conv"]["narrow"]:
            n, k, c, y, x, height, width, stride, pad_y, pad_x, groups = row
            shapes = (n, height, width, c), (k, y, x, c // groups)
            geometry = {"stride": stride, "padding": (pad_y, pad_x), "groups": groups}
            yield ck.ConvProblem(*shapes, dtype, direction=direction, **geometry)

    for op, group in (
        ("attention", "prefill"),
        ("attention_backward", "prefill"),
        ("attention_kvcache", "decode"),
    ):
        for batch, heads, heads_kv, queries, keys, dim, causal in tables["attention"][group]:
            options = {"op": op, "heads_kv": heads_kv, "causal": bool(causal)}
            yield ck.AttentionProblem(batch, heads, queries, keys, dim, dtype, **options)


def short_name(kernel: ck.Kernel) -> str:
    config = kernel.config
    tile = "x".join(str(size) for size in (config.tile_m, config.tile_n, config.tile_k) if size)
    head = f"head {config.head_dim}" if config.head_dim else None
    return " ".join(filter(None, (f"`{kernel.op}`", config.dtype, config.pipeline, head, tile)))


def cells_of(kernel: ck.Kernel, served: list[Problem]) -> list[str]:
    listing = listing_of(kernel)
    loop = main_loop_of(listing)
    widths = sorted(loop.loads_by_bytes.items(), reverse=True)
    loads = ", ".join(f"{count} x {8 * width}" for width, count in widths)
    if loop.loads_to_lds:
        loads = loads.replace("x 128", "x 128 to LDS")
    conflicts = f"{main_loop_conflicts(kernel, served[0]):.2g}"
    if "direct" in kernel.name and isinstance(served[0], ck.ConvProblem):
        conflicts += f" ({block_conflicts(kernel, served[0]):.2g})"
    usual, most = (each / loop.products for each in (loop.other_vector, loop.other_vector_at_most))
    ratio = f"{usual:.2f}" + (f" ({most:.2f})" if most > usual else "")
    return [
        short_name(kernel),
        str(len(served)),
        str(spills_of(listing)),
        conflicts,
        loads or "None in the loop",
        f"{loop.products_under_loads} of {loop.products}",
        ratio + ("" if loop.has_matrix_instructions else " per FMA"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", nargs="+", choices=BYTE_FLOATS, default=list(BYTE_FLOATS))
    parser.add_argument("--dtype", choices=("bf16", "fp16"), default="bf16")
    parser.add_argument("--only", default="", help="a pattern in the names of the kernels to count")
    parser.add_argument("--picks", action="store_true", help="only list each row's kernel")
    options = parser.parse_args()

    for arch in options.arch:
        picks: dict[ck.Kernel, list[Problem]] = defaultdict(list)
        for problem in problems(arch, options.dtype):
            kernel = ck.select(problem, arch)
            if re.search(options.only, kernel.name):
                picks[kernel].append(problem)
        if options.picks:
            for kernel, served in picks.items():
                print(kernel, *served, sep="\n    ")
            continue
        print(f"\n### {arch}\n\n| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
        ops = [kernel.op for kernel in picks]
        for kernel in sorted(picks, key=lambda k: (ops.index(k.op), "direct" in k.name, k.name)):
            print(f"| {' | '.join(cells_of(kernel, picks[kernel]))} |", flush=True)


if __name__ == "__main__":
    main()
