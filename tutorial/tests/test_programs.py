"""The programs as a user meets them: options, arguments, output and exit status."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from facts import TARGET

import ck_tile_py as ck
from ck_tile_py._generator.toolchain import simulator_compiler

TUTORIAL = Path(__file__).parents[1]
SIMULATOR = "-device=sim:gfx942"
ATTENTION = "basic_flash_attention_fwd"
CODEGEN = "codegen_basic_flash_attention_fwd"


def run(build, command, device=SIMULATOR, **options):
    program, *arguments = command.split()
    words = [build / "bin" / program, *device.split(), *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize(
    "command",
    ["add_basic", "add", "row_reduce", "basic_gemm 1", f"{ATTENTION} 1 1", f"{CODEGEN} 1 1"],
)
def test_the_simulator_prints_counts_and_no_speed(build, command):
    done = run(build, command)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"\w+ on gfx942 simulator: .*\nCounts: .*\nvalid:y\n", done.stdout)


def test_the_default_device(build):
    done = run(build, "add -m=300 -n=300", device="")
    assert done.returncode == 0, done.stderr
    if any(device.arch in ck.built_targets() for device in ck.devices()[1:]):
        speeds = re.search(r"Perf: (\S+) ms, (\S+) TFlops, (\S+) GB/s", done.stdout).groups()
        assert all(0 < float(speed) < 1e5 for speed in speeds)
    else:
        assert "simulator" in done.stdout
        assert "Perf" not in done.stdout


def test_a_gpu_is_timed_and_its_result_checked(build, tmp_path):
    """On the stand-in for HIP, which records launches and runs nothing."""
    if not (build / "tutorial/kernels/gemm_H_gfx942.bin").exists():
        pytest.skip("needs gfx942 in GPU_TARGETS")
    environment = {
        **os.environ,
        "CK_TILE_HIP_LIBRARY": str(build / "tests/cpp/libhip_stand_in.so"),
        "HIP_STAND_IN_DEVICES": "gfx942",
        "HIP_STAND_IN_LOG": str(tmp_path / "calls"),
    }
    done = run(build, "basic_gemm_H 1 300 130 64 -warmup=2 -repeat=3", device="", env=environment)
    assert re.search(r"Perf: \S+ ms, \S+ TFlops, \S+ GB/s", done.stdout), done.stderr
    assert done.returncode == 1
    assert f"{300 * 130} elements are wrong" in done.stdout
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    launches = [call for call in calls if call["name"] == "hipModuleLaunchKernel"]
    assert [(call["kernel"], call["grid"][0]) for call in launches] == [("gemm_H", 3 * 2)] * 5


@pytest.mark.parametrize("command", ["add -m=1 -v=0", "basic_gemm 0 1 1 1"])
def test_what_is_not_verified_is_not_called_valid(build, command):
    done = run(build, command)
    assert done.returncode == 0
    assert "valid" not in done.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("add -rows=3", "there is no flag -rows"),
        ("add -m", "-m needs a value"),
        ("add -m=0", "-m is '0', but must be a whole number from 1 to"),
        ("add -m=3x", "-m is '3x'"),
        ("add 3", "plain arguments is 1, but must be 0"),
        ("add -repeat=0", "-repeat is '0'"),
        ("add_basic -prec=bf16", "-prec is 'bf16', but must be fp16"),
        ("add -device=cpu", "-device is 'cpu', but must be gpu"),
        ("add -device=gpu:99", "there is no GPU"),
        ("add -device=sim:gfx1", "unknown target 'gfx1'"),
        ("add -device=sim:gfx1151", "add gfx1151 to TUTORIAL_SIMULATE"),
        ("basic_gemm 1 64 64", "plain arguments is 3, but must be 0 or 1 or 4"),
        ("basic_gemm 1 64 -64 64", "N is '-64'"),
        (
            "basic_gemm 1 1 1 4194305",
            "K is '4194305', but must be a whole number from 1 to 4194304",
        ),
        ("basic_gemm 1 3328 4096 4096", "the limit of the gfx942 simulator"),
        ("basic_gemm 1 1073741824 1073741824 8", "the limit of the gfx942 simulator"),
        (f"{ATTENTION} 1 0 1", "must be 0 or 2 or 7"),
        (f"{ATTENTION} 1 1 1 8 8 129 8", "K0 is '129', but must be a whole number from 1 to 128"),
        (f"{CODEGEN} 1 1 64 16384 16384 128 128", "the limit of the gfx942 simulator"),
    ],
)
def test_bad_arguments_are_refused(build, command, message):
    done = run(build, command)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Counts" not in done.stdout


@pytest.mark.parametrize(
    ("queries", "keys", "size_class", "threads"),
    [
        (1, 1, "small", 64),
        (2047, 2047, "small", 64),
        (2048, 1, "medium", 128),
        (1024, 3000, "medium", 128),
        (4095, 4095, "medium", 128),
        (4096, 1, "large", 256),
        (1, 4096, "large", 256),
    ],
)
def test_every_size_has_a_class(build, queries, keys, size_class, threads):
    # The kernel is named before so large a batch is refused.
    done = run(build, f"{CODEGEN} 1 0 100000 {queries} {keys} 128 128")
    assert re.match(rf"attention_{size_class} on .* of {threads} threads", done.stdout)


@pytest.mark.parametrize(
    ("command", "kernel", "header", "right", "wrong"),
    [
        ("add_basic -m=9", "add_basic", "00_add_basic", ">= params.size", ">= params.size - 1"),
        ("add -m=9", "add", "01_add", "b.load(params.b", "b.load(params.a"),
        ("basic_gemm_H 1 9 9 65", "gemm_H", "02_gemm", "a.columns;", "a.columns - 1;"),
        ("row_reduce -m=2 -n=4095", "row_reduce", "03_row_reduce", "e < x.col", "e <= x.col"),
        (
            f"{ATTENTION}_plain 2 1 1 40 141 1 20",
            "attention",
            "04_flash_attention_fwd",
            "< limit",
            "<= limit",
        ),
    ],
)
def test_a_wrong_kernel_fails(build, tmp_path, command, kernel, header, right, wrong):
    sources = shutil.copytree(TUTORIAL, tmp_path / "tutorial")
    text = (sources / header / "kernel.hpp").read_text()
    assert text.count(right) == 1
    (sources / header / "kernel.hpp").write_text(text.replace(right, wrong))

    name = f"tutorial/kernels/{kernel}_gfx942.cpp"
    source = tmp_path / name
    source.parent.mkdir()
    source.write_text(re.sub(rf'".*(?=/{header}/)', f'"{sources}', (build / name).read_text()))
    simulator_compiler(TARGET).compile(source, source.with_suffix(".so"))
    (tmp_path / "bin").mkdir()
    shutil.copy(build / "bin" / command.split()[0], tmp_path / "bin")

    done = run(tmp_path, command)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.endswith("valid:n\n")


def test_cmake_options_choose_the_kernels(tmp_path):
    def configure(*options):
        command = ["cmake", "-S", TUTORIAL.parent, "-B", tmp_path, "-G", "Unix Makefiles", *options]
        environment = {**os.environ, "GPU_TARGETS": ""}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def chosen(program):
        link = (tmp_path / f"tutorial/CMakeFiles/{program}.dir/link.txt").read_text()
        return (tmp_path / "tutorial" / re.search(r"chosen/\w+\.cpp", link)[0]).read_text()

    if not (shutil.which("cmake") and shutil.which("make")):
        pytest.skip("needs cmake and make on PATH")
    configure(
        f"-DPython_EXECUTABLE={sys.executable}",
        *("-DCKT_BUILD_PYTHON=OFF", "-DBUILD_TESTING=OFF", "-DCK_TILE_OPS=gemm"),
        *("-Dkernel=F", "-DENABLE_TOY_FA_FWD_OPT=ON", "-DENABLE_TOY_FA_FWD_CACHE_AWARE=ON"),
    )
    assert "Gemm<KernelF>" in chosen("basic_gemm")
    assert "Attention<128, true, false, true>" in chosen(ATTENTION)
    assert "Attention<32, true, false, true>" in chosen(CODEGEN)

    assert "neither N nor A to H" in configure("-Dkernel=Z", "-DENABLE_TOY_FA_FWD_OPT=OFF")
    assert "Gemm<KernelN>" in chosen("basic_gemm")
    assert "Attention<128, false, false, true>" in chosen(ATTENTION)
