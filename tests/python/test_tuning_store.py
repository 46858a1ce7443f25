"""Stored tuning results: when they hold, and what their files survive.

The entries are made up, and name the model's last choice, so that their use cannot be mistaken.
"""

import json
import signal
import subprocess
import sys

import pytest
from support import draw, operands, run_python
from tuning_support import PROBLEM, own_kernel, serving

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py.tuning import TuningWarning

pytestmark = [pytest.mark.usefixtures("tuning_folder"), pytest.mark.filterwarnings("error")]
CALL = "ck.gemm(np.ones((40, 64), 'e'), np.ones((48, 64), 'e').T); print(ck.last_kernel())"


def entry(**changes):
    return {
        "arch": "cpu",
        "device": _runtime.model_of(-1),
        "compute_units": ck.devices()[0].compute_units,
        "problem": str(PROBLEM),
        "kernel": serving("cpu")[-1].name,
        "schedule": "data_parallel",
        "seconds": 2.5e-6,
    } | changes


def document(*entries, version=1):
    return json.dumps({"format_version": version, "tuned": entries}, indent=1)


@pytest.fixture
def bring(tmp_path):
    def import_entries(*entries):
        path = tmp_path / "export.json"
        path.write_text(document(*entries))
        return ck.tuning.import_from(path)

    return import_entries


def kernel_run(run=ck.gemm, device="cpu", **placement):
    a, b = operands(PROBLEM.m, PROBLEM.n, PROBLEM.k, "fp16", **placement)
    result = run(a, b, device=device)
    kernel = ck.last_kernel()
    assert ck.validate("gemm", result, a, b)
    return kernel


def test_an_entry_decides_its_own_problem_under_the_strategy_auto(bring):
    best, *_, worst = serving("cpu")
    assert bring(entry()) == 1
    assert kernel_run() == kernel_run(ck.Dispatcher(ck.registry()).gemm) == worst
    assert f"Chosen: {worst} with data_parallel, as it was tuned: 2.5 us measured" in str(
        ck.explain(PROBLEM, "cpu")
    )
    assert run_python(CALL) == f"{worst}\n"
    assert kernel_run(ck.Dispatcher(strategy="model").gemm) == best
    assert kernel_run(ck.Dispatcher(ck.Registry().add(best)).gemm) == best
    assert ck.explain(ck.GemmProblem(40, 48, 64, bias=True), "cpu").choice.basis == "model"
    # A batch that shares b is the same problem.
    ck.gemm(draw((5, 8, 64), "fp16"), operands(40, 48, 64, "fp16")[1])
    assert ck.last_kernel() == worst
    assert ck.tuning.clear() == 1
    assert kernel_run() == best


def test_a_gpus_entry_is_run_by_its_simulator_and_yields_to_strides_that_it_cannot_read(bring):
    explanation = ck.explain(PROBLEM, "gfx942")
    in_place = [e.kernel for e in explanation.ranking if not e.remark]
    kernel = [each for each in in_place if each.config.layout == "rcr"][-1]
    where = {"arch": "gfx942", "device": "MI300X", "compute_units": explanation.compute_units}
    if "gfx942" in [device.arch for device in ck.devices()]:
        pytest.skip("only the present GPU's entries hold")
    bring(entry(**where, kernel=kernel.name, schedule="split_k:2"))
    assert ck.explain(PROBLEM, "gfx942").schedule == ck.SplitK(2)
    assert kernel_run(device="sim:gfx942") == kernel != explanation.kernel

    # Broadcast operands, of which the tuned kernel would need a copy of 512 MiB.
    huge = ck.GemmProblem(2**14, 8, 2**14)
    bring(entry(**where, kernel=kernel.name, problem=str(huge)))
    assert ck.select(huge, "gfx942") == kernel
    log = run_python(
        """import os; os.dup2(1, 2)
a, b = (np.broadcast_to(np.float16(1), shape) for shape in [(2**14, 2**14), (2**14, 8)])
try:
    ck.gemm(a, b, device="sim:gfx942")
except ck.UnsupportedError:
    pass  # It is too much work for the simulator, which is found after the choice.""",
        CK_TILE_LOG=1,
    )
    assert f"{huge}: gemm_gfx942_fp16_any" in log
    assert ", model)" in log


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kernel": "gemm_cpu_fp16_retired"}, "its kernel gemm_cpu_fp16_retired is gone"),
        ({"compute_units": 999}, "with 999 threads, and this is"),
        ({"device": "Another CPU"}, "measured on Another CPU with"),
    ],
)
def test_a_stale_entry_is_ignored_with_one_warning(bring, changes, words):
    best = serving("cpu")[0]
    bring(entry(**changes))
    with pytest.warns(TuningWarning, match=words) as caught:
        assert [kernel_run(), kernel_run(), ck.select(PROBLEM, "cpu")] == [best] * 3
    assert [warning.filename for warning in caught] == [__file__]
    assert words in str(ck.explain(PROBLEM, "cpu"))
    assert words in run_python(f"import os; os.dup2(1, 2)\n{CALL}")


def test_a_gpu_with_another_count_of_compute_units_gets_the_models_answer(bring):
    best, *_, worst = serving("gfx1150")
    units = ck.explain(PROBLEM, "gfx1150").compute_units
    bring(entry(arch="gfx1150", device="Radeon", compute_units=units - 4, kernel=worst.name))
    assert ck.select(PROBLEM, "gfx1150", compute_units=units - 4) == worst
    with pytest.warns(TuningWarning, match=f"Radeon with {units - 4} compute units"):
        assert ck.select(PROBLEM, "gfx1150") == best


def test_other_machines_entries_lie_beside_ours_in_silence(bring):
    *_, other, ours = serving("cpu")
    bring(entry(), entry(compute_units=999, kernel=other.name, seconds=1e-9))
    assert kernel_run() == ours


def test_an_entry_never_gives_a_default_call_a_kernel_that_needs_compiling(bring):
    built_in, own = serving("gfx1150"), own_kernel("gfx1150")
    registry = ck.Registry().add([*built_in, own])
    units = ck.explain(PROBLEM, "gfx1150").compute_units
    among = [kernel.name for kernel in registry]
    bring(entry(arch="gfx1150", compute_units=units, kernel=own.name, among=among))
    assert ck.Dispatcher(registry).explain(PROBLEM, "gfx1150").choice.basis == "tuned"
    assert ck.select(PROBLEM, "gfx1150") == built_in[0]


def test_export_and_import_lose_nothing(bring, tmp_path):
    among = sorted(kernel.name for kernel in serving("cpu")[1:])
    given = [
        entry(seconds=1 / 3),
        entry(among=among, schedule="stream_k:tree:persistent"),
        entry(arch="sm_90a", device="NVIDIA H100", problem="gemm 1x2x3 fp8 rcr scale_b=column"),
    ]
    bring(*given)
    before = ck.tuning.entries()
    assert ck.tuning.export_to(tmp_path / "all.json") == ck.tuning.clear() == 3
    assert json.loads((tmp_path / "all.json").read_text()) == {"format_version": 1, "tuned": given}
    assert ck.tuning.import_from(tmp_path / "all.json") == 3
    assert ck.tuning.entries() == before
    assert ck.tuning.export_to(tmp_path / "hopper.json", arch="sm_90") == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_as_people_save_it(tuning_folder, encoding):
    worst = serving("cpu")[-1]
    loose = entry(problem="40 48 64 Float16", seconds="0.001", kernel=worst.name.upper())
    tuning_folder.mkdir()
    (tuning_folder / "cpu.json").write_bytes(document(loose).replace("\n", "\r\n").encode(encoding))
    assert run_python(CALL) == f"{worst}\n"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kernal": "x"}, r"tuned\[1\]: unknown key 'kernal'; the nearest is kernel"),
        ({"seconds": None}, "it lacks seconds"),
        ({"seconds": "nan"}, "must be a time in seconds"),
        ({"arch": "../gfx942"}, "unknown target"),
        ({"kernel": "a; rm b"}, "must be a kernel's name"),
        ({"problem": "40x48"}, "it has 2 sizes"),
        ({"schedule": "stream_k:atomic"}, "must be one that the tuner would try"),
        ({"problem": "8 8 8 groups=2", "schedule": "split_k:2"}, "the tuner would try"),
    ],
)
def test_an_import_with_a_fault_takes_nothing(bring, changes, words):
    with pytest.raises(ck.ConfigError, match=words):
        bring(entry(), entry(**changes))
    assert ck.tuning.entries() == []


@pytest.mark.parametrize("damage", ["cut", "empty", "binary", "list", "entry"])
def test_a_damaged_file_is_survived_and_kept(tuning_folder, bring, damage):
    best, *_, worst = serving("cpu")
    whole = document(entry(), entry(problem="8 8 8", compute_units="many")).encode()
    content = {"cut": whole[:90], "empty": b"", "binary": b"\xff\x00\x80", "list": b"[]"}
    content = content.get(damage, whole)
    tuning_folder.mkdir()
    (tuning_folder / "cpu.json").write_bytes(content)
    output = run_python(f"import os; os.dup2(1, 2)\n{CALL}")
    assert "tuning results are ignored" in output
    assert output.endswith(f"{worst if damage == 'entry' else best}\n")

    with pytest.warns(TuningWarning, match="The damaged file is kept as"):
        bring(entry(problem="9 9 9"))
    assert [path.read_bytes() for path in tuning_folder.glob("*.damaged-*")] == [content]
    assert len(ck.tuning.entries()) == 1 + (damage == "entry")


def test_a_newer_format_is_refused_and_left_alone(tuning_folder, bring):
    best, newer, ours = serving("cpu")[0], document({"new": "shape"}, version=3), entry()
    tuning_folder.mkdir()
    path = tuning_folder / "cpu.json"
    path.write_text(newer)
    for call in (
        lambda: ck.tuning.import_from(path),
        lambda: bring(ours),
        lambda: ck.tune(PROBLEM, "cpu"),
    ):
        with pytest.raises(ck.ConfigError, match="has format_version 3"):
            call()
    output = run_python(f"import os; os.dup2(1, 2)\n{CALL}")
    assert "has format_version 3" in output
    assert output.endswith(f"{best}\n")
    assert path.read_text() == newer


def test_results_that_cannot_be_saved_serve_this_process(tuning_folder, tmp_path):
    tuning_folder.write_text("")  # No user, root included, can make a file under this.
    with pytest.warns(TuningWarning, match="cannot be saved") as caught:
        ck.tune([PROBLEM, (8, 8, 8)], "cpu")
    assert len(caught) == 1
    assert ck.explain(PROBLEM, "cpu").choice.basis == "tuned"
    assert ck.tuning.export_to(tmp_path / "rescued.json") == 2
    tuning_folder.unlink()
    ck.tune((9, 9, 9), "cpu")
    assert run_python("print(len(ck.tuning.entries()))") == "3\n"


def start(code):
    program = f"import sys, ck_tile_py as ck\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


def test_processes_merge_their_results(tmp_path):
    writers = []
    for writer in range(4):
        paths = [tmp_path / f"{writer}-{m}.json" for m in range(10)]
        for m, path in enumerate(paths):
            path.write_text(document(entry(problem=f"{m} {writer} 8")))
        code = "bring = ck.tuning.import_from; print(flush=True); sys.stdin.read()\n"
        writers.append(start(f"{code}for path in {list(map(str, paths))}: bring(path)"))
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    assert len(ck.tuning.entries()) == 40


def test_no_lock_outlives_its_owner(bring):
    bring(entry())
    code = """from ck_tile_py._tuning import store
with store._locked(store.path_of("cpu")): print(flush=True); sys.stdin.read()"""
    with start(code) as owner:
        owner.stdout.readline()
        assert len(ck.tuning.entries()) == 1  # Readers do not wait.
        owner.send_signal(signal.SIGKILL)
    bring(entry(problem="8 8 8"))
    assert len(ck.tuning.entries()) == 2


def test_with_nothing_tuned_a_call_loads_no_python():
    loaded = run_python(
        "import sys; before = set(sys.modules); x = np.ones((4, 4), 'f'); ck.gemm(x, x)\n"
        "print([name for name in sys.modules.keys() - before if name.startswith('ck_tile_py')])"
    )
    assert loaded == "[]\n"


@pytest.mark.parametrize(
    "variables",
    [
        {"CK_TILE_CACHE_DIR": "", "XDG_CACHE_HOME": ""},
        {"CK_TILE_CACHE_DIR": "", "XDG_CACHE_HOME": "{home}/elsewhere"},
        {"CK_TILE_CACHE_DIR": "~/mine"},
    ],
)
def test_calls_find_the_results_wherever_the_cache_is(tmp_path, variables):
    export = tmp_path / "export.json"
    export.write_text(document(entry()))
    environment = {name: value.format(home=tmp_path) for name, value in variables.items()}
    run_python(f"ck.tuning.import_from({str(export)!r})", HOME=tmp_path, **environment)
    assert run_python(CALL, HOME=tmp_path, **environment) == f"{serving('cpu')[-1]}\n"
