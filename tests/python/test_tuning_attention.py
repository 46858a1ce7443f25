"""The tuner and the commands, on attention."""

import json

import numpy as np
import pytest
from support import GPU, draw, needs_gpu, run_python
from test_problems_attention import BACKWARD, CACHE, PROBLEMS
from test_tuning import ck_tile

import ck_tile_py as ck
from ck_tile_py import AttentionProblem
from ck_tile_py._measuring.arrays import DeviceArray
from ck_tile_py._measuring.attention_workload import AttentionWorkload

pytestmark = pytest.mark.usefixtures("tuning_folder")
SMALL = AttentionProblem(1, 2, 8, 8, 16, "fp32")


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("op", ["attention", CACHE])
def test_splits_are_tried_and_the_winner_serves_later_processes(device, op):
    problem = AttentionProblem(1, 2, 1, 1024, 64, op=op, heads_kv=1)
    (result,) = ck.tune(problem, device)
    assert not result.rejected
    assert {ck.DataParallel(), ck.SplitK(2), ck.SplitK(8)} <= {t.schedule for t in result.trials}
    lengths = "1024," * (op == CACHE)
    log = run_python(
        f"""import os; os.dup2(1, 2)
q, k = np.ones((1, 2, 1, 64), "e"), np.ones((1, 1, 1024, 64), "e")
assert (ck.{op}(q, k, k, {lengths} device="{device}") == 1).all()""",
        CK_TILE_LOG=1,
    )
    assert f"{result.kernel} (" in log and ", tuned)" in log


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_every_kind_of_problem_can_be_tuned(device):
    problems = [*PROBLEMS[1::3], PROBLEMS[5], PROBLEMS[8], AttentionProblem(2, 2, 0, 4, 8)]
    results = ck.tune(problems, device, flush_cache=False)
    assert [entry.problem for entry in ck.tuning.entries()] == problems
    for result in results:
        assert not result.rejected
        choice = ck.explain(result.problem, None if device == "gpu" else "cpu").choice
        assert (choice.basis, choice.kernel) == ("tuned", result.kernel)


def spoilt(results, position, change):
    results = [DeviceArray.borrow("result", each).get().copy() for each in results]
    change(results[position].reshape(-1, results[position].shape[-1]))
    return tuple(results)


def add_to_the_last_row(rows):
    rows[-1] += 0.25


def poison_a_middle_row(rows):
    rows[len(rows) // 2 + 1, 0] = np.nan


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    ("op", "position", "name"),
    [("attention", 0, "out"), (CACHE, 0, "out"), (BACKWARD, 0, "dq"), (BACKWARD, 2, "dv")],
)
def test_a_large_result_is_checked_on_sampled_rows_and_for_strays(device, op, position, name):
    workload = AttentionWorkload(AttentionProblem(2, 4, 400, 400, 32, op=op, causal=True), device)
    found, honest = workload.check(), workload.run
    assert found.passed and "sampled rows" in str(found)
    for change, words in ((add_to_the_last_row, "allowed error"), (poison_a_middle_row, "finite")):
        workload.run = lambda *a, change=change, **k: spoilt(honest(*a, **k), position, change)
        found = workload.check()
        assert not found and name in str(found) and words in str(found)


@pytest.mark.parametrize("op", ["attention", BACKWARD])
def test_an_earlier_result_cannot_pass_again(op):
    workload = AttentionWorkload(AttentionProblem(1, 2, 8, 8, 16, op=op))
    kept, honest = [], workload.run
    workload.run = lambda *a, **k: kept.append([x.copy() for x in honest(*a, **k)]) or kept[0]
    assert workload.check()
    assert not workload.check()


@pytest.mark.parametrize("problem", [PROBLEMS[1], PROBLEMS[5], PROBLEMS[9]], ids=str)
def test_arrays_of_our_own_serve_as_on_a_gpu(monkeypatch, problem):
    monkeypatch.setattr(
        AttentionWorkload, "_resident", lambda self, array: DeviceArray.upload(self.device, array)
    )
    workload = AttentionWorkload(problem, "sim:gfx942")
    assert workload.check()
    if problem.op == BACKWARD:
        assert all(x is y for x, y in zip(workload.run(), workload.run(), strict=True))


def test_validate_takes_the_attention_functions():
    q, k, v = (draw((1, 2, 6, 8), "bf16", seed) for seed in range(3))
    options = {"causal": True, "return_lse": True}
    out, lse = result = ck.attention(q, k, v, **options)
    assert ck.validate(ck.attention, result, q, k, v, **options, out=out)
    assert not ck.validate(ck.attention, out, q, k, v, rows=4)
    assert ck.validate("attention_kvcache", out, q, k, v, 6, causal=True)
    operands = (v, q, k, v, out, lse)
    dq, dk, dv = ck.attention_backward(*operands, **options)
    assert ck.validate(ck.attention_backward, (dq, dk, dv), *operands, **options)
    found = ck.validate(ck.attention_backward, (dq, dk, -dv), *operands, **options)
    assert (found.passed, found.array) == (False, "dv")
    with pytest.raises(TypeError, match="v is not given"):
        ck.validate(ck.attention, out, q, k)
    with pytest.raises(ck.UnsupportedError, match="against is 'gpu'"):
        ck.validate(ck.attention, out, q, k, v, against="gpu")


def test_a_wrong_candidate_is_rejected(monkeypatch):
    cheat, honest = ck.select(SMALL, "cpu"), AttentionWorkload.run

    def run(self, kernel, schedule, **options):
        results = honest(self, kernel, schedule, **options)
        return spoilt(results, 1, add_to_the_last_row) if kernel == cheat else results

    monkeypatch.setattr(AttentionWorkload, "run", run)
    with pytest.warns(ck.tuning.TuningWarning, match=f"REJECTED {cheat}.* in lse"):
        (result,) = ck.tune(SMALL, "cpu")
    assert result.kernel != cheat


def test_a_file_of_results_has_the_oldest_version_that_holds_it(tuning_folder):
    path = tuning_folder / "cpu.json"
    for problem, version in (((2, 8, 8), 1), (SMALL, 2)):
        ck.tune(problem, "cpu")
        assert json.loads(path.read_text())["format_version"] == version
    assert ck.tuning.read_problems(path) == [ck.GemmProblem(2, 8, 8), SMALL]
    path.write_text(path.read_text().replace("attention 1x", "attention_backward 1x"))
    document = json.loads(path.read_text())
    document["tuned"][1]["schedule"] = "split_k:2"
    path.write_text(json.dumps(document))
    with pytest.raises(ck.ConfigError, match="one that the tuner would try"):
        ck.tuning.import_from(path)
    path.unlink()


def test_the_commands():
    assert "Tuned 2 of 2" in ck_tile("tune attention 1 2 8 8 16 causal 2x8x8 --device cpu")
    assert "as it was tuned" in ck_tile("explain 1x2x8x8x16 causal --arch cpu")
    report = ck_tile("explain kvcache 1x8x1x65536x128 page_size=16 --dtype bf16 --arch gfx950")
    assert "Chosen: attention_kvcache_gfx950_bf16_qr_h128x128" in report
    assert "five" in ck_tile("explain attention 1 2 3", 2)
    listed = ck_tile("list --arch gfx942 --op attention_backward --head-dim 64").split()
    names = [word for word in listed if word.startswith("attention")]
    assert names and all("backward_gfx942" in name and "_h64x" in name for name in names)
    config = json.loads(ck_tile("inspect --op attention --arch cpu --json"))["config"]
    assert (config["op"], config["pipeline"]) == ("attention", "flash")


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_bench(device):
    command = (
        f"bench 1x2x4x256x16 --device {device} --warmup 0 --repeat 1 --json - --no-flush-cache "
        "--kernel all --schedule split_k:2 --schedule stream_k"
    )
    *timed, refused = json.loads(ck_tile(command))["results"]
    assert {entry["status"] for entry in timed} == {"passed"} and len(timed) > 1
    entry = timed[0]
    assert (entry["op"], entry["seq_k"], entry["schedule"]) == ("attention", 256, "split_k:2")
    assert entry["tflops"] * entry["seconds"]["median"] == pytest.approx(4 * 2 * 4 * 256 * 16e-12)
    assert refused["status"] == "refused" and "stream_k" in refused["message"]


def test_bench_fills_a_pattern_from_the_problem():
    command = "bench 1x1x4x4x40 --device sim:gfx942 --kernel tile=32x32,score_terms=* --json -"
    names = [entry["kernel"] for entry in json.loads(ck_tile(command))["results"]]
    assert len(names) == 2 and all("_h64x64_t32x32_" in name for name in names)


@needs_gpu
def test_a_long_problem_is_tuned_with_no_matrix_of_scores():
    (result,) = ck.tune(AttentionProblem(1, 4, 16384, 16384, 128, "bf16", causal=True), "gpu")
    assert result.trials and not result.rejected
