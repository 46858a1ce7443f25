"""ck-tile streamk and gemm, and what all drivers share."""

import importlib.util
import json

import numpy as np
import pytest
from driver_support import QUICK, ck_tile, report, steps, watch
from support import GPU, ROOT, arch_of, compile_library, needs_gpu, run_python

import ck_tile_py as ck
from ck_tile_py._measuring import timing
from ck_tile_py._measuring.arrays import DeviceArray
from ck_tile_py._measuring.workload import GemmWorkload

SIZES = "-m=24 -n=40 -k=64"
SMALL = f"{SIZES} --device cpu {QUICK}"
without_gpu = pytest.mark.skipif(len(ck.devices()) > 1, reason="there is a GPU")


@pytest.fixture
def calls(monkeypatch):
    return watch(monkeypatch)


def test_the_defaults_are_those_of_ck(monkeypatch):
    seen = []
    monkeypatch.setattr(GemmWorkload, "time", lambda _, kernel, **options: seen.append(options))
    found, device = report("streamk"), ck.devices()[:2][-1]
    assert found["problem"] == "gemm 512x512x512 fp16 rcr schedule=stream_k:atomic"
    assert (found["status"], found["settings"]["against"]) == ("passed", "cpu")
    assert found["device"]["name"] == device.name
    timer = "cpu" if device.name == "cpu" else "gpu"
    assert seen == [{"warmup": 50, "repeat": 100, "flush_cache": True, "timer": timer}]


@pytest.mark.parametrize(
    "words",
    [
        "-m 20 -a_layout C -flush_cache false",
        "-m=20 -a_layout=C -flush_cache=0",
        "--m 20 --a_layout c --no-flush-cache",
        "--M=20 --a-layout=col --flush_cache no",
    ],
)
def test_every_spelling_is_the_same(words):
    found = report(f"gemm {words} -n 8 -k 8 -repeat 1 --device=cpu")
    assert (found["problem"], found["settings"]["flush_cache"]) == ("gemm 20x8x8 fp16 ccr", False)


def test_the_report_and_the_file_agree(tmp_path):
    text = ck_tile(f"gemm {SMALL} -repeat 3 -stride_a 99 -kname --json {tmp_path}/out.json").stdout
    found = json.loads((tmp_path / "out.json").read_text())
    seconds = sorted(found["seconds"]["samples"])[1]
    assert found["format_version"] == 1
    assert found["time_ms"] == pytest.approx(seconds * 1e3)
    assert found["tflops"] == pytest.approx(2 * 24 * 40 * 64 / seconds / 1e12)
    assert found["gb_per_second"] == pytest.approx(2 * (1536 + 2560 + 960) / seconds / 1e9)
    lines = dict(line.split(maxsplit=1) for line in text.splitlines())
    assert lines["speed"] == (
        "{time_ms:.5g} ms, {tflops:.5g} TFLOP/s, {gb_per_second:.5g} GB/s".format(**found)
    )
    assert lines["kernel"] == found["kernel"] == ck.last_kernel().name
    assert lines["device"].startswith("cpu: ")
    assert f"pipeline={ck.last_kernel().config.pipeline}" in lines["config"]


def test_cks_own_json_flags(tmp_path):
    assert json.loads(ck_tile(f"gemm -json=1 {SMALL}").stdout)["status"] == "passed"
    text = ck_tile(f"gemm -json=0 -jsonfile={tmp_path}/a.json {SMALL}").stdout
    assert text.startswith("problem") and "config" not in text and not any(tmp_path.iterdir())
    ck_tile(f"gemm -json=1 -jsonfile={tmp_path}/a.json {SMALL}")
    assert json.loads((tmp_path / "a.json").read_text())["m"] == 24


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", [(64, 1), (1, 64), (40, 1)]),
        ("-a_layout=C -b_layout=R -c_layout=C", [(1, 24), (40, 1), (1, 24)]),
        ("-stride_a=65 -stride_b=72 -stride_c=41", [(65, 1), (1, 72), (41, 1)]),
        ("-a_layout=C -c_layout=C -stride_a=30 -stride_c=24", [(1, 30), (1, 64), (1, 24)]),
    ],
)
def test_layouts_and_strides_reach_the_call(calls, words, expected):
    assert report(f"streamk {SMALL} {words}")["status"] == "passed"
    assert [steps(array) for array in (*calls[-1].arrays, calls[-1].out)] == expected


@pytest.mark.parametrize(
    ("words", "schedule"),
    [
        ("streamk", ck.StreamK("atomic")),
        ("streamk -reduction_strategy=tree", ck.StreamK("tree")),
        ("streamk -reduction_strategy=linear -persistent_dp=1", ck.StreamK("linear", True)),
        ("gemm", None),
        ("gemm -reduction_strategy=tree -persistent_dp 1", ck.StreamK("tree", True)),
        ("gemm -persistent_dp", ck.DataParallel(True)),
        ("gemm -split_k=3", ck.SplitK(3)),
        ("gemm --schedule stream_k", ck.StreamK()),
    ],
)
def test_the_schedule_reaches_every_call(calls, words, schedule):
    assert report(f"{words} {SMALL}")["schedule"] == (schedule._name if schedule else "auto")
    assert [call.schedule for call in calls] == [schedule] * 2


@pytest.mark.parametrize("init", [0, 1, 2])
@pytest.mark.parametrize(
    ("prec", "name"),
    [("bf16", "bfloat16"), ("fp8", "float8_e4m3fn"), ("bf8", "float8_e5m2"), ("int8", "int8")],
)
def test_types_and_fills(calls, prec, name, init):
    assert report(f"streamk {SMALL} -prec={prec} -init={init}")["status"] == "passed"
    for operand in calls[-1].arrays:
        rises = np.diff(operand.ravel("K")[:250].astype(float))
        assert operand.dtype.name == name
        assert ((rises >= 0).all(), (operand == 1).all()) == (init > 0, init == 2)
        assert rises.any() == (init != 2)


def test_the_seed_and_the_kernel(calls):
    drawn = report(f"gemm {SMALL} -seed=0")["settings"]["seed"]
    for seed, pipeline in ((drawn, "packed"), (drawn + 1, "direct")):
        found = report(f"gemm {SMALL} -seed={seed} --kernel pipeline={pipeline}")
        assert found["kernel"].endswith(pipeline)
        assert np.array_equal(calls[-1].arrays[0], calls[0].arrays[0]) == (seed == drawn)
    assert report(f"gemm {SMALL} --kernel {found['kernel']}")["kernel"] == found["kernel"]


@pytest.mark.parametrize("flushes", [0, 1])
def test_calls_and_flushes_are_counted(calls, monkeypatch, flushes):
    flushed = []
    flusher = type("Flusher", (), {"flush": lambda *_: flushed.append(len(calls))})
    monkeypatch.setattr(timing, "cache_flusher", flusher)
    found = report(f"streamk {SMALL} -warmup=2 -repeat=3 -flush_cache={flushes}")
    assert (len(calls), len(found["seconds"]["samples"])) == (6, 3)
    assert flushed == [3, 4, 5] * flushes


def test_one_wrong_element_fails_the_command_unless_it_does_not_look(monkeypatch):
    def spoil(call):
        call.result[3, 5] *= 1.01

    watch(monkeypatch, spoil)
    text = ck_tile(f"streamk {SMALL}", status=1).stdout
    assert "1 of 960 elements are wrong; the worst, at (3, 5)" in text and "TFLOP" not in text
    found = report(f"gemm {SMALL} --verify 1", status=1)
    assert (found["status"], found["time_ms"]) == ("wrong", None)
    assert report(f"streamk {SMALL} -v=0")["status"] == "unchecked"


def test_a_write_between_the_results_rows_is_wrong(monkeypatch):
    def spoil(call):
        np.lib.stride_tricks.as_strided(call.result, (24, 41), call.result.strides)[7, 40] = 0

    watch(monkeypatch, spoil)
    assert "padding" in report(f"streamk {SMALL} -stride_c=48", status=1)["message"]


def test_the_simulator_has_both_judges_the_targets_fp8_and_no_speed(monkeypatch):
    command = f"streamk {SIZES} --device sim:gfx942 -prec=fp8 -stride_a=80 -stride_c=48"
    assert "not timed" in ck_tile(command).stdout
    monkeypatch.setattr(
        GemmWorkload, "_resident", lambda self, array: DeviceArray.upload(self.device, array)
    )
    monkeypatch.setattr(
        GemmWorkload, "_result", lambda self, *kind: DeviceArray.empty(self.device, *kind[:2])
    )
    traffic = []
    for verify, judge in ((1, "cpu"), (2, "sim:gfx942")):
        with ck.sim.record() as counts:
            found = report(f"{command} -v={verify}")
        assert (found["status"], found["settings"]["against"]) == ("passed", judge)
        assert found["simulated"] and found["kernel"].startswith("gemm_gfx942_fp8_fnuz_")
        assert found["time_ms"] is found["tflops"] is found["gb_per_second"] is None
        traffic.append(counts.global_bytes)
    assert 0 < traffic[0] < traffic[1]


@without_gpu
@pytest.mark.filterwarnings("always")
def test_without_a_gpu_the_host_checks_and_times():
    result = ck_tile(f"streamk {SIZES} {QUICK} -v=2 -timer=gpu")
    assert "Warning: -v=2 asks for a GPU, but there is no GPU" in result.output
    assert "cpu timer" in result.output and "by NumPy" in result.output


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("streamk -stride_a=63", 2, "at least the length of a row of A, which is k = 64"),
        ("streamk -c_layout=C -stride_c=23", 2, "a column of C, which is m = 24"),
        ("streamk -prec=pk_int4_t", 2, "'pk_int4_t' is not supported"),
        ("streamk -a_layout=X", 2, "must be one of r, c"),
        ("streamk -m -3", 2, "-3 is not in the range"),
        ("streamk -m", 2, "-m needs a value"),
        ("streamk -v=3", 2, "must be one of 0, 1, 2"),
        ("streamk -reduction_stratgy=tree", 2, "-reduction_strategy"),
        ("streamk 512", 2, "unexpected extra argument"),
        ("gemm -split_k=2 -reduction_strategy=tree", 2, "each set the schedule"),
        ("gemm --json /no/such/folder.json", 1, "cannot be written"),
        ("gemm --device gpu:99", 1, "there is no GPU"),
        ("gemm --kernel gemm_cpu", 1, "there is no kernel named"),
    ],
)
def test_bad_input_is_refused_before_any_call(calls, words, status, message):
    command, _, rest = words.partition(" ")
    assert message in ck_tile(f"{command} {SMALL} {rest}", status).output
    assert not calls


@pytest.mark.parametrize("words", ["streamk -h", "conv -h", "attention -?", "generate --help"])
def test_help(words):
    assert ck_tile(words).stdout.startswith(f"Usage: main {words.split()[0]}")


def test_starting_the_command_loads_no_machinery_of_the_drivers():
    loaded = run_python("import sys, ck_tile_py._cli; print(*sys.modules)").split()
    assert not [name for name in loaded if "_measuring" in name or name in ("rich", "ml_dtypes")]


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
def test_a_gpu_needs_only_numpy_and_keeps_its_arrays(tmp_path):
    stand_in = compile_library(ROOT / "tests/cpp/hip_stand_in.cpp", tmp_path / "hip.so")
    commands = [
        f"streamk {SIZES} -stride_a=72 -stride_c=48 -timer=gpu",
        f"streamk {SIZES} -timer=cpu",
        "conv -c=16 -g=16 -k=16 --online",
        "attention -s=16 -d=64 -lse -operm=0 -p_drop=0.1 -drop_prefs",
    ]
    output = run_python(
        "import contextlib, sys\nfrom ck_tile_py._cli import main\n"
        f"for command in {commands}:\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        main([*command.split(), '-v=0', '-warmup=1', '-repeat=9', '-flush_cache=0'])\n"
        "assert not {'torch', 'cupy', 'jax'} & {*sys.modules}",
        CK_TILE_HIP_LIBRARY=stand_in,
        HIP_STAND_IN_LOG=tmp_path / "calls.jsonl",
        CUDA_VISIBLE_DEVICES=-1,
    )
    assert output.count("device    gpu:0") == output.count("TFLOP/s") == 4
    assert (output.count("gpu timer"), output.count("cpu timer")) == (3, 1)
    names = [
        json.loads(line)["name"] for line in (tmp_path / "calls.jsonl").read_text().splitlines()
    ]
    # The operands and the seed, and then the results too. No call copies or allocates any.
    assert names.count("hipMemcpyHtoDAsync") == 10
    assert names.count("hipMalloc") == 15


@needs_gpu
@pytest.mark.parametrize(
    "words",
    [
        "-v=1 -timer=cpu -init=1",
        "-v=2 -prec=bf16 -reduction_strategy=tree -persistent_dp=1 -m=3840 -n=4096 -k=2048",
        "-v=2 -prec=fp8 -init=2 -reduction_strategy=linear",
        "-v=1 -prec=bf8 -a_layout=C -c_layout=C -stride_a=520 -stride_b=513 -stride_c=515",
    ],
)
def test_on_a_gpu(words):
    found = report(f"streamk {words} -warmup=1 -repeat=2")
    assert (found["status"], found["device"]["arch"]) == ("passed", arch_of("gpu"))
    assert found["settings"]["timer"] == ("cpu" if "timer" in words else "gpu")
    assert found["settings"]["against"] == ("gpu:0" if "-v=2" in words else "cpu")
    assert found["tflops"] > 0


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("sizes", ["-m=0", "-k=0", "-m=1 -n=1 -k=1 -stride_c=3"])
def test_the_smallest_problems(device, sizes):
    assert report(f"streamk {SIZES} {sizes} --device {device} {QUICK}")["status"] == "passed"
