"""What docs/amd.md counts, for a sample of the kernels that selection picks."""

import functools
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ck_tile_py as ck
from ck_tile_py._inspection.conflicts import main_loop_conflicts
from ck_tile_py._inspection.listing import Listing, listing_of
from ck_tile_py._inspection.main_loop import main_loop_of, spills_of
from ck_tile_py._registry import kernel_of, kernels_of

needs_ziglang = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
assembly = functools.cache(listing_of)


def layer(direction):
    shapes = (256, 14, 14, 2048), (256, 3, 3, 2048)
    return ck.ConvProblem(*shapes, "bf16", padding=1, direction=direction)


LARGE_GEMMS = [
    ("gfx942", ck.GemmProblem(8192, 8192, 8192, "bf16")),
    ("gfx950", ck.GemmProblem(8192, 8192, 8192, "fp8")),
    ("gfx950", ck.GemmProblem(8192, 8192, 8192, "bf16", "crr")),
]
OTHERS = [
    ("gfx942", layer("backward_weight")),
    ("gfx950", layer("backward_weight")),
    ("gfx950", ck.AttentionProblem(2, 8, 8192, 8192, 256, "bf16", causal=True)),
]


def label(value):
    return value if isinstance(value, str) else f"{getattr(value, 'op', 'gemm')}-{value.dtype}"


@needs_ziglang
@pytest.mark.parametrize(("arch", "problem"), LARGE_GEMMS + OTHERS, ids=label)
def test_the_main_loop_of_a_pick(arch, problem):
    kernel = ck.select(problem, arch)
    loop = main_loop_of(assembly(kernel))
    assert spills_of(assembly(kernel)) == 0
    assert list(loop.loads_by_bytes) == [16]
    assert loop.loads_to_lds == (loop.loads_by_bytes[16] if arch == "gfx950" else 0)
    assert loop.products_under_loads == loop.products > 0
    assert main_loop_conflicts(kernel, problem) == 0


@needs_ziglang
@pytest.mark.parametrize(("arch", "problem"), LARGE_GEMMS, ids=label)
def test_the_large_gemm_takes_turns_and_does_little_else(arch, problem):
    listing = assembly(ck.select(problem, arch))
    loop = main_loop_of(listing)
    assert 2 * loop.other_vector_at_most <= loop.products
    turns = re.findall(r"s_setprio 1\n(.*?)\s+s_setprio 0", listing.text, re.DOTALL)
    issued = [word for turn in turns for word in re.findall(r"^\s+([a-z]\w+)", turn, re.MULTILINE)]
    assert len(issued) == listing.text.count("v_mfma")
    assert all(word.startswith("v_mfma") for word in issued)


STEM = ck.ConvProblem((128, 224, 224, 3), (64, 7, 7, 3), "bf16", stride=2, padding=3)
GROUPS = ck.ConvProblem(
    (128, 28, 28, 256), (256, 3, 3, 8), "bf16", padding=1, groups=32, direction="backward_weight"
)


@needs_ziglang
@pytest.mark.parametrize(
    ("arch", "problem", "vectors"),
    [("gfx942", STEM, 8), ("gfx950", GROUPS, 12)],
    ids=["stem", "groups"],
)
def test_a_direct_kernel_loads_its_next_windows_and_reads_with_no_conflicts(arch, problem, vectors):
    kernel = ck.select(problem, arch)
    loop = main_loop_of(assembly(kernel))
    assert "direct" in kernel.name
    assert spills_of(assembly(kernel)) == 0
    assert loop.loads_by_bytes[16] == vectors
    assert loop.products_under_loads == loop.products > 0
    assert main_loop_conflicts(kernel, problem) == 0


@pytest.mark.parametrize(
    "kernel",
    [
        kernel
        for kernel in kernels_of("gfx942").values()
        if kernel.op == "gemm" and kernel.config.layout in ("rrr", "crr")
        if (kernel.config.layout == "crr") == (kernel.config.tile_m > 32)
        if kernel.config.dtype in ("fp16", "fp32", "int8")
    ],
    ids=str,
)
def test_transposing_stores_have_no_bank_conflicts(kernel):
    config = kernel.config
    assert main_loop_conflicts(kernel, ck.GemmProblem(1, 1, 1, config.dtype, config.layout)) == 0


def test_conflicts_are_seen_where_there_are_some():
    narrow_reads = ck.KernelConfig(warp_tile_k=16, warp_tile_m=16, epilogue="default")
    assert main_loop_conflicts(kernel_of(narrow_reads), ck.GemmProblem(1, 1, 1)) > 0


LOOP = """
.LBB0_1:
    s_waitcnt vmcnt({left})
    v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]
    s_cbranch_scc1 .LBB0_2
    global_load_ushort v8, v[10:11], off
    s_waitcnt vmcnt(0)
    v_add_u32 v8, v8, v8
.LBB0_2:
    v_mov_b32 v9, v8
    s_cbranch_scc1 .LBB0_3
    buffer_load_dwordx4 v9, s[0:3], 0 offen lds
.LBB0_3:
    buffer_load_dwordx2 v[12:13], v9, s[0:3], 0 offen
    v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]
    s_cbranch_scc1 .LBB0_1
    s_endpgm
"""


@pytest.mark.parametrize(("left", "covered"), [(0, 1), (1, 2)])
def test_a_round_skips_edges_but_no_work_and_follows_the_waits(left, covered):
    loop = main_loop_of(Listing("amdgcn", LOOP.format(left=left)))
    assert (loop.products, loop.products_under_loads) == (2, covered)
    assert (loop.other_vector, loop.other_vector_at_most) == (1, 2)
    assert (loop.loads_by_bytes, loop.loads_to_lds) == ({16: 1, 8: 1}, 1)


TILES = """
.LBB0_1:
    buffer_load_dwordx4 v[12:15], v9, s[0:3], 0 offen
    s_cbranch_scc1 .LBB0_2
    {aside}
.LBB0_2:
    v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]
    {inside}
    s_cbranch_scc1 .LBB0_2
    s_waitcnt vmcnt(0)
    s_cbranch_scc1 .LBB0_1
    s_endpgm
"""


@pytest.mark.parametrize("waiting", [None, "aside", "inside"])
def test_loads_of_an_outer_loop_count_unless_some_way_waits(waiting):
    lines = {"aside": "s_nop 0", "inside": "s_nop 0", str(waiting): "s_waitcnt vmcnt(0)"}
    loop = main_loop_of(Listing("amdgcn", TILES.format(**lines)))
    expected = ({}, 0) if waiting else ({16: 1}, 1)
    assert (loop.loads_by_bytes, loop.products_under_loads) == expected


@needs_ziglang
def test_the_script_prints_the_rows_of_the_page():
    root = Path(__file__).parents[2]
    script = [sys.executable, root / "benchmarks" / "amd_counts.py"]
    options = ["--arch", "gfx942", "--only", "gemm.*bf16.*16x64x128"]
    done = subprocess.run([*script, *options], capture_output=True, text=True, check=True)
    *_, heading, rule, row = done.stdout.splitlines()
    assert "mem 16x64x128" in row
    page = (root / "docs" / "amd.md").read_text().splitlines()
    assert {heading, rule, row} <= set(page)
