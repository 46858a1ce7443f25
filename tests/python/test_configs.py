"""The generator's rules, and compiling a kernel on first use."""

import dataclasses
import importlib.util
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import GFX, check_gemm, operands, run_python

import ck_tile_py as ck
from ck_tile_py._generator.instance import recipe_of
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._registry import kernel_of, kernels_of

needs_ziglang = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")

SAMPLE = ck.KernelConfig(
    op="gemm", arch="gfx942", dtype="fp16", layout="rcr",
    tile_m=256, tile_n=256, tile_k=32, wave_m=2, wave_n=2, wave_k=1,
    warp_tile_m=32, warp_tile_n=32, warp_tile_k=16,
    pipeline="compv4", scheduler="intrawave", epilogue="cshuffle",
)  # fmt: skip


@needs_ziglang
def test_a_full_config_runs_as_written_and_does_not_spill():
    assert SAMPLE.problems() == []
    check_gemm("sim:gfx942", *operands(264, 272, 72, "fp16"), kernel=SAMPLE)
    kernel = ck.last_kernel()
    assert kernel.config == SAMPLE
    assert kernel.name == "gemm_gfx942_fp16_rcr_compv4_cshuffle_intrawave_256x256x32_2x2x1_32x32x16"
    assert (kernel.resources.spills, kernel.resources.lds_bytes) == (0, 65536)
    assert kernel.resources.vgprs > 256
    assert kernel.code_object.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tile_k": 64}, "it needs 131072 bytes of LDS, and gfx942 has 65536"),
        ({"tile_m": 224}, "tile_m is 224, but must be a multiple of wave_m x warp_tile_m = 2 x 32"),
        ({"tile_k": 48}, "tile_k is 48"),
        ({"wave_m": 1}, "a lane would hold 512 sums"),
        ({"wave_k": 2}, "wave_k is 2"),
        ({"wave_m": 8, "wave_n": 8}, "4096 threads"),
        ({"scheduler": "interwave"}, "must be intrawave with pipeline compv4"),
        ({"pipeline": "comp_async"}, "one of mem, compv3, compv4, preshuffle, pingpong on gfx942"),
        ({"arch": "gfx1100"}, "the warp tile is '32x32x16', but must be 16x16x16"),
        ({"arch": "gfx9420"}, "the nearest is gfx942"),
        ({"cluster_m": 2}, "cluster_m does not apply"),
        ({"dtype": "fp64"}, "dtype is 'fp64'"),
        ({"layout": "rcr; rm"}, "layout is 'rcr; rm'"),
        ({"tile_n": 256.0}, "must be of type int"),
        ({"wave_n": 0}, "must be from 1"),
    ],
)
def test_a_broken_rule_is_named_with_its_numbers(change, words):
    assert words in "; ".join(dataclasses.replace(SAMPLE, **change).problems())


@pytest.mark.parametrize("arch", ["cpu", *gpu_targets()])
def test_a_kernel_s_config_makes_that_kernel_again(arch):
    assert ck.KernelConfig(arch=arch).problems() == []
    for name, kernel in kernels_of(arch).items():
        assert recipe_of(kernel.config).name == name


@needs_ziglang
def test_schedulers_and_pipelines_differ_in_their_machine_code():
    def code(**fields):
        check_gemm(
            "sim:gfx942", *operands(8, 8, 8, "fp16"), kernel=ck.KernelConfig(tile_k=64, **fields)
        )
        return ck.last_kernel().code_object

    # The encodings of s_barrier and s_setprio 1.
    barrier, raise_priority = bytes.fromhex("00008abf"), bytes.fromhex("01008fbf")
    intrawave, interwave = (code(pipeline="mem", scheduler=s) for s in ("intrawave", "interwave"))
    assert interwave.count(barrier) > intrawave.count(barrier)
    assert interwave.count(raise_priority) > 0 == intrawave.count(raise_priority)
    code(pipeline="compv3")
    one_stage = ck.last_kernel().resources.lds_bytes
    code(pipeline="compv4")
    assert ck.last_kernel().resources.lds_bytes == 2 * one_stage == 2 * 256 * 64 * 2


@needs_ziglang
@pytest.mark.parametrize("arch", GFX)
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_the_default_config_does_not_spill(arch, dtype):
    assert kernel_of(ck.KernelConfig(arch=arch, dtype=dtype)).resources.spills == 0


@needs_ziglang
def test_more_loads_in_flight_than_the_counter_holds():
    tile = {"tile_m": 64, "tile_n": 64, "tile_k": 256, "wave_m": 1, "wave_n": 1}
    config = ck.KernelConfig(arch="gfx950", pipeline="comp_async", **tile)
    assert kernel_of(config).code_object.startswith(b"\x7fELF")


@needs_ziglang
def test_a_config_that_spills_warns_its_caller():
    kernel = kernel_of(ck.KernelConfig(arch="gfx1100", wave_m=2, wave_n=2))
    with pytest.warns(UserWarning, match="spills") as caught:
        assert kernel.resources.spills > 0
    assert caught[0].filename == __file__


def test_numpy_s_spellings_in_a_config():
    assert ck.KernelConfig(dtype=np.float32, tile_m=np.int64(64)) == ck.KernelConfig(
        dtype="fp32", tile_m=64
    )
    assert ck.KernelConfig(dtype="bfloat16", tile_m=np.int64(64)).problems() == []


def test_a_cpu_config_takes_the_widest_instruction_set_and_any_layout():
    a, b = operands(64, 64, 64, "fp32", "rrr")
    check_gemm("cpu", a, b, kernel=ck.KernelConfig(pipeline="direct", layout="rrr"))
    widest = ck.select(ck.GemmProblem(512, 512, 512, "fp32"), "cpu").config.isa
    assert (ck.last_kernel().config.isa, ck.last_kernel().config.pipeline) == (widest, "direct")


ADD = "x = np.ones(9, np.float32)\nassert (ck.add(x, x, device='sim:gfx942') == 2).all()"


def test_the_cache_is_reused_and_survives_damage(tmp_path):
    run_python(ADD, CK_TILE_CACHE_DIR=tmp_path)
    (library,) = tmp_path.rglob("*.bin")
    written = library.stat().st_mtime_ns
    run_python(ADD, CK_TILE_CACHE_DIR=tmp_path)
    assert library.stat().st_mtime_ns == written

    library.write_bytes(library.read_bytes()[:100])
    run_python(ADD, CK_TILE_CACHE_DIR=tmp_path)
    next(tmp_path.rglob("*.json")).write_text("{")
    run_python(ADD, CK_TILE_CACHE_DIR=tmp_path)
    # A cache folder that cannot be made.
    run_python(ADD, CK_TILE_CACHE_DIR=library / "cache")


def test_processes_may_compile_one_kernel_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_python(ADD, CK_TILE_CACHE_DIR=tmp_path), range(8)))
    assert len(list(tmp_path.rglob("*.json"))) == 1


def test_another_flag_or_target_is_another_entry(tmp_path):
    run_python(ADD + "\nck.add(x, x, device='sim:gfx950')", CK_TILE_CACHE_DIR=tmp_path, CXX="c++")
    run_python(ADD, CK_TILE_CACHE_DIR=tmp_path, CXX="c++ -g")
    assert len(list(tmp_path.rglob("*.json"))) == 3


@needs_ziglang
def test_logging_and_saved_temporaries(tmp_path):
    log = run_python(
        f"import os; os.dup2(1, 2)\n{ADD}\nck.gemm(x, x)\n"
        "ck.select(ck.GemmProblem(8, 8, 8), 'gfx1150').resources",
        CK_TILE_CACHE_DIR=tmp_path,
        CK_TILE_LOG=1,
        CK_TILE_SAVE_TEMPS=1,
    )
    for words in (
        "add (9,) fp32: add_gfx942_fp32",
        "compiled add_gfx942_fp32",
        "gemm 1x1x9 fp32 rcr: gemm_cpu",
    ):
        assert words in log
    (folder,) = tmp_path.glob("temps/gemm_gfx1150*")
    assert "CKT_DEFINE_KERNEL" in (folder / "kernel.src").read_text()
    assert "v_wmma_f32_16x16x16_f16" in (folder / "kernel.s").read_text()


def test_a_missing_host_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ck.BuildError, match=re.escape("no-such-compiler was not found")):
        ck.gemm(*operands(8, 8, 8, "fp16"), device="sim:gfx1103")
