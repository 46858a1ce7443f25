"""Compiling on demand, and the cache under every mishap."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import ROOT, compile_library, needs_gpu, run_python

import ck_tile_py as ck
from ck_tile_py import _cache, _cache_files, _compile, _kernel
from ck_tile_py._cli import main
from ck_tile_py._registry import kernel_of

needs_ziglang = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")

ADD = "x = np.ones(9, np.float32)\nassert (ck.add(x, x, device='sim:gfx942') == 2).all()"
CONFIG = ck.KernelConfig(op="add", arch="gfx942", dtype="fp32")


class Compiler:
    """The host's compiler behind a script that counts compiles, and first runs any `before`.

    To be quick, it only copies CONFIG's code, which is compiled once.
    """

    def __init__(self, folder, compiled):
        self.path, self._log, self._hook = folder / "cxx", folder / "log", folder / "hook"
        real = os.environ.get("CXX", "c++")
        self.path.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$@"\n'
            f"for output; do :; done\necho >> {self._log}\n. {self._hook}\n"
            f'cp {shlex.quote(str(compiled))} "$output"\n'
        )
        self.path.chmod(0o755)
        self._log.touch()
        self.before("")

    def before(self, commands):
        self._hook.write_text(commands)

    @property
    def compiles(self):
        return len(self._log.read_text())


@pytest.fixture(scope="module")
def compiled():
    return _compile.compile_one(CONFIG, simulate=True).path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CK_TILE_CACHE_DIR", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


@pytest.fixture
def compiler(tmp_path, cache, compiled, monkeypatch):
    made = Compiler(tmp_path, compiled)
    monkeypatch.setenv("CXX", str(made.path))
    return made


def fetch():
    return _compile.compile_one(CONFIG, simulate=True).path


def kinds_of_files(cache):
    return sorted(path.suffix or path.name[:10] for path in (cache / "kernels").iterdir())


@pytest.fixture
def stalled(compiler, tmp_path):
    """Starts a process, and returns it once its compiler has stopped half way."""
    processes = []

    def start():
        flag = tmp_path / "stalled"
        flag.unlink(missing_ok=True)
        compiler.before(f'echo half > "$output"; touch "$TMPDIR/own" {flag}; sleep 600')
        command = [sys.executable, "-c", f"import numpy as np, ck_tile_py as ck\n{ADD}"]
        processes.append(subprocess.Popen(command, start_new_session=True))
        while not flag.exists():
            assert processes[-1].poll() is None
            time.sleep(0.02)
        compiler.before("")
        return processes[-1]

    yield start
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_killed_compiles_leave_no_lock_and_nothing_that_piles_up(cache, stalled, monkeypatch):
    for _ in range(2):
        process = stalled()
        process.kill()  # Its compiler lives on.
        process.wait()
        (scratch,) = cache.glob("kernels/.compiling-*")
        assert (scratch / "own").exists()
    monkeypatch.setattr(_cache_files, "PATIENCE_SECONDS", 10**6)
    fetch()
    assert kinds_of_files(cache) == [".bin", ".json"]
    run_python(ADD)


def test_any_later_compile_removes_what_a_killed_one_left(cache, stalled):
    process = stalled()
    process.kill()
    process.wait()
    _compile.compile_one(ck.KernelConfig(op="add", arch="gfx950"), simulate=True)
    assert kinds_of_files(cache) == [".bin", ".json"]


def test_a_stalled_owner_delays_others_only_so_long_and_keeps_its_files(
    cache, stalled, monkeypatch
):
    stalled()
    monkeypatch.setattr(_cache_files, "PATIENCE_SECONDS", 0.1)
    assert fetch().read_bytes().startswith(b"\x7fELF")
    assert _cache_files.clear(cache)[0] == 1
    assert len(list(cache.glob("kernels/.compiling-*/own"))) == 1


def test_eight_processes_compile_one_kernel_once(cache, compiler):
    compiler.before("sleep 1")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run_python, [ADD] * 8))
    assert compiler.compiles == 1
    assert kinds_of_files(cache) == [".bin", ".json"]


@pytest.mark.parametrize("has_locks", [True, False])
def test_eight_threads_get_one_whole_entry(cache, compiler, has_locks, monkeypatch):
    def refuse(*_, **__):
        raise OSError("no locks available")

    if not has_locks:
        monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    fetch().unlink()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: fetch(), range(8)))) == 1
    assert compiler.compiles == 2 or not has_locks
    assert kinds_of_files(cache) == [".bin", ".json"]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        (".bin", lambda whole: whole[: len(whole) // 2]),
        (".bin", lambda whole: b""),
        (".bin", lambda whole: whole[:-1] + bytes([whole[-1] ^ 1])),
        (".json", lambda whole: whole[:-9]),
        (".json", lambda whole: b"[]"),
        (".json", lambda whole: whole.replace(b"{}", b'{"spills": 1}')),
        (".json", lambda whole: whole.replace(b'"format_version": 1', b'"format_version": 2')),
    ],
)
def test_a_damaged_file_is_compiled_again(cache, compiler, suffix, damage):
    code = fetch().read_bytes()
    (path,) = cache.glob(f"kernels/*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert fetch().read_bytes() == fetch().read_bytes() == code
    assert compiler.compiles == 2


# Root may write anywhere, unless it gives up that right for the programs that it starts.
WITHOUT_ROOT_S_RIGHTS = """
import ctypes, os, sys
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1
ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0)
os.execv(sys.executable, [sys.executable, "-c", "import numpy as np, ck_tile_py as ck\\n" + {!r}])
"""


@pytest.mark.parametrize("is_filled", [False, True])
def test_a_read_only_cache(cache, compiler, tmp_path, is_filled):
    (cache / "kernels").mkdir(parents=True)
    (tmp_path / "tmp").mkdir()
    if is_filled:
        fetch()
    before = kinds_of_files(cache)
    for folder in (cache, cache / "kernels"):
        folder.chmod(0o555)
    code = f"{ADD}\nimport os\ntry: os.mkdir({str(cache / 'probe')!r})\nexcept OSError: print('no')"
    if not run_python(WITHOUT_ROOT_S_RIGHTS.format(code), TMPDIR=tmp_path / "tmp"):
        pytest.skip("this user can write to a read-only folder")
    assert (kinds_of_files(cache), compiler.compiles) == (before, 1)
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("mishap", ["echo No space left on device", "rm -r {}"])
def test_a_cache_that_fills_up_or_is_deleted_during_a_compile(cache, compiler, mishap):
    quoted = shlex.quote(str(cache))
    compiler.before(f'case "$output" in {quoted}*) {mishap.format(quoted)}; exit 1; esac')
    path = fetch()
    assert path.read_bytes().startswith(b"\x7fELF")
    assert not path.is_relative_to(cache)


def test_a_failed_compile_tells_why_and_leaves_nothing(cache, compiler):
    compiler.before("echo no such luck; exit 1")
    with pytest.raises(ck.BuildError, match="no such luck"):
        fetch()
    assert kinds_of_files(cache) == []


@pytest.fixture
def headers(tmp_path, monkeypatch):
    """A copy, which the key is taken from."""
    copy = shutil.copytree(_cache.INCLUDE_DIR, tmp_path / "include")
    monkeypatch.setattr(_cache, "INCLUDE_DIR", copy)
    monkeypatch.setattr(
        "ck_tile_py._generator.toolchain._COMMON_FLAGS", ("-std=c++20", f"-I{copy}")
    )
    return copy


def key(config=CONFIG):
    return _cache.stem_of(*_compile.job_of(config, simulate=True)).rpartition("-")[2]


def test_the_key_follows_content_and_not_place_or_time(compiler, request):
    original = key()
    (request.getfixturevalue("headers") / "ckt/core/basics.hpp").touch()
    compiler.path.touch()
    assert key() == original


def test_a_changed_header_flag_compiler_or_target_is_a_new_key(compiler, headers, monkeypatch):
    keys = [key(), key(ck.KernelConfig(op="add", arch="gfx950", dtype="fp32"))]
    # These two have the same source but for the name.
    keys += [key(ck.KernelConfig(op="add", arch=arch)) for arch in ("gfx1100", "gfx1101")]
    for path in (headers / "ckt/core/basics.hpp", compiler.path):
        path.write_text(path.read_text() + "\n")
        keys.append(key())
    monkeypatch.setenv("CXX", f"{compiler.path} -g")
    compiler.path.write_text('#!/bin/sh\ncat "$0.version"')
    for version in ("12.1", "12.2"):
        compiler.path.with_suffix(".version").write_text(version)
        time.sleep(0.02)  # For a new change time.
        compiler.path.touch()
        keys.append(key())
    for variable, flags in (("CXX", f"{compiler.path} -O1"), ("CCC_OVERRIDE_OPTIONS", "+-g")):
        monkeypatch.setenv(variable, flags)
        keys.append(key())
    assert len(set(keys)) == len(keys) == 10


def test_a_header_that_changes_during_a_compile_is_compiled_again(cache, compiler, headers):
    header = headers / "ckt/core/basics.hpp"
    compiler.before(f"grep -q edited {header} || echo // edited >> {header}")
    fetch()
    assert [path.stem.rpartition("-")[2] for path in cache.glob("kernels/*.json")] == [key()]
    assert compiler.compiles == 2


def three_kernels():
    configs = (ck.KernelConfig(op="add", arch="gfx1103", dtype=t) for t in ("fp16", "bf16", "fp32"))
    return list(map(kernel_of, configs))


def test_many_compile_at_once_with_a_bar_on_request(monkeypatch, capsys):
    together = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(
        _compile, "compile_one", lambda *_: (together.wait(), _cache.Compiled(Path(), {}))[1]
    )
    kernels = [*three_kernels(), *three_kernels(), *ck.registry().filter(arch="cpu")]
    _kernel.compile_all(kernels, simulate=True, jobs=3)
    assert capsys.readouterr().err == ""
    _kernel.compile_all(kernels, simulate=True, jobs=3, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_failures_are_gathered_and_do_not_stop_the_rest(cache, compiler):
    compiler.before('case "$output" in *f*16.bin) echo "bad $(basename "$output")"; exit 1; esac')
    with pytest.raises(ck.BuildError, match="2 of 3 kernels did not compile") as caught:
        _kernel.compile_all(three_kernels(), simulate=True)
    assert re.findall(r"bad add_gfx1103_(\w+)", str(caught.value)) == ["bf16", "fp16"]
    assert [entry.kernel for entry in _cache_files.compiled_entries(cache)] == ["add_gfx1103_fp32"]


def test_ctrl_c_stops_a_build(cache, compiler):
    compiler.before("kill -INT $PPID; sleep 1")
    printed = run_python(
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "kernels = ck.Registry().add(ck.KernelConfig(op='add', arch='gfx942', dtype='*'))\n"
        "try: ck._kernel.compile_all(kernels, simulate=True, jobs=1)\n"
        "except KeyboardInterrupt: print('stopped')"
    )
    assert (printed, compiler.compiles) == ("stopped\n", 1)
    assert kinds_of_files(cache) == [".bin", ".json"]


@pytest.mark.skipif("gfx1103" in ck.built_targets(), reason="gfx1103 was built")
def test_without_a_gfx_compiler_the_error_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.delenv("CK_TILE_HIP_COMPILER", raising=False)
    with pytest.raises(ck.BuildError, match="3 of 3 kernels") as caught:
        ck.Registry().add(three_kernels()).build()
    assert str(caught.value).count("pip install ziglang") == 1


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    library = compile_library(ROOT / "tests/cpp/hip_stand_in.cpp", folder / "hip.so")
    return {"CK_TILE_HIP_LIBRARY": library, "CUDA_VISIBLE_DEVICES": -1}


NO_PROGRAMS = """
import sys
def refuse(event, arguments):
    assert event != "subprocess.Popen", arguments
sys.addaudithook(refuse)
"""


@needs_ziglang
@pytest.mark.skipif("gfx1103" in ck.built_targets(), reason="gfx1103 was built")
def test_a_gpu_that_was_not_built_compiles_on_demand_once(stand_in, cache, tmp_path):
    code = "import os; os.dup2(1, 2)\nx = np.ones(9, np.float32)\nck.add(x, x, device='gpu')"
    log = tmp_path / "calls.jsonl"
    settings = {"HIP_STAND_IN_DEVICES": "gfx1103", "HIP_STAND_IN_LOG": log, "CK_TILE_LOG": 1}
    logs = [run_python(code, **stand_in, **settings) for _ in range(2)]
    assert ["compiled add_gfx1103_fp32" in each for each in logs] == [True, False]
    calls = map(json.loads, log.read_text().splitlines())
    assert [c["status"] for c in calls if c["name"] == "hipModuleLaunchKernel"] == [0, 0]


EVERY_DEFAULT_CALL = f"""{NO_PROGRAMS}
from ck_tile_py._measuring.workload import GemmWorkload
variants = [{{}}, {{"batch": 2, "bias": True}}, {{"groups": 3}}, {{"preshuffled": True}}]
variants += [{{"schedule": s}} for s in (ck.SplitK(2), ck.StreamK("tree"), ck.StreamK("atomic"))]
variants += [{{"scale_a": "block", "scale_b": "block"}}, {{"allow_tf32": True}}]
for dtype in ("fp16", "bf16", "fp32", "fp8", "bf8", "fp8_fnuz", "bf8_fnuz", "int8"):
    for sizes, layout in (((256, 256, 256), "rcr"), ((33, 35, 259), "crc"), ((1, 64, 512), "rrr")):
        for variant in variants:
            workload = GemmWorkload(ck.GemmProblem(*sizes, dtype, layout, **variant), device)
            workload.run()
try: workload.check()
except ck.DeviceError as error: assert "did not run" in str(error)  # The stand-in runs nothing.
workload.time(warmup=0, repeat=1)
for dtype in (np.float16, np.float32):
    ck.add(np.ones(9, dtype), np.ones(9, dtype), device=device)
"""
BUILT_GFX = [target for target in ck.built_targets() if target.startswith("gfx")]


@pytest.mark.parametrize("where", ["cpu", pytest.param("gpu", marks=needs_gpu), *BUILT_GFX[:2]])
def test_default_calls_never_compile(where, cache, request):
    if where == "gpu" and ck.devices()[1].arch not in ck.built_targets():
        pytest.skip("the GPU's target was not built")
    settings = {}
    if where in BUILT_GFX:
        settings = {"HIP_STAND_IN_DEVICES": where, **request.getfixturevalue("stand_in")}
    run_python(f"device = {'cpu' if where == 'cpu' else 'gpu'!r}\n{EVERY_DEFAULT_CALL}", **settings)
    assert not cache.exists()


def ck_tile(command):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_command_shows_a_cache_that_does_not_exist_without_making_it(cache):
    assert f"Cache: {cache}\nCompiled kernels: 0 entries, 0.0 kB\n" in ck_tile("cache")
    assert "Deleted 0 compiled kernels" in ck_tile("cache clear")
    assert not cache.exists()


@pytest.mark.parametrize("command", ["cache clear", "cache --clear"])
def test_the_command_shows_the_cache_and_clears_only_what_is_ours(cache, compiler, command):
    stem = fetch().name.rpartition("-")[0]
    size = sum(path.stat().st_size for path in cache.glob("kernels/*"))
    ours = [f"temps/{stem}/kernel.s", f"kernels/.compiling-{stem}-12345678/half.o"]
    theirs = ["notes.txt", "kernels/mine.bin", "kernels/a-1.json", "kernels/old/x", "temps/x/y"]
    theirs += ["tuning/cpu.json"]
    for name in (*ours, *theirs):
        (cache / name).parent.mkdir(exist_ok=True, parents=True)
        (cache / name).write_text("{}")

    shown = ck_tile("cache")
    assert f"Compiled kernels: 1 entry, {size / 1000:.1f} kB" in shown
    assert "Saved sources: 1 entry" in shown
    assert "Tuning results: 1 file" in shown
    assert "add_gfx942_fp32" in ck_tile("cache list")
    assert "Deleted 1 compiled kernel" in ck_tile(command)
    left = [str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file()]
    assert sorted(left) == sorted(theirs)


def test_the_command_clears_the_files_of_cks_scripts_when_asked(cache, monkeypatch):
    from ck_tile_py.compat import conv_utils, ctypes_utils, fmha_utils

    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    assert ctypes_utils.setup_gemm_dispatcher(ctypes_utils.KernelConfig()).lib.path.is_file()
    assert conv_utils.setup_conv_dispatcher_enhanced().success
    assert fmha_utils.setup_fmha_dispatcher(fmha_utils.FmhaKernelConfig()).success
    conv_utils.cleanup_conv()
    (theirs := ctypes_utils.get_generated_kernels_dir() / "gemm_mine.hpp").touch()

    assert "CK's scripts: 5 files" in ck_tile("cache clear")
    assert "Deleted 5 files" in ck_tile("cache clear --compat")
    assert [path for path in cache.rglob("*") if path.is_file()] == [theirs]


def test_the_command_clears_tuning_results_when_asked(cache):
    run_python("ck.tune([ck.GemmProblem(8, 8, 8, 'fp32')], 'cpu')")
    assert "Tuning results: 1 file" in ck_tile("cache clear")
    assert "Deleted 1 tuning result\n" in ck_tile("cache clear --tuning")
    assert "Tuning results: 0 files" in ck_tile("cache")
