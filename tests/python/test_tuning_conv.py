"""The tuner, `validate` and the commands, on convolution."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import GPU, draw, run_python
from test_tuning import ck_tile

import ck_tile_py as ck
from ck_tile_py import ConvProblem
from ck_tile_py._generator.config import CONV_OPS
from ck_tile_py._measuring.arrays import DeviceArray
from ck_tile_py._measuring.conv_workload import ConvWorkload
from ck_tile_py._measuring.workload import downloaded
from ck_tile_py._tuning.conv import ConvTuning

pytestmark = pytest.mark.usefixtures("tuning_folder")
SMALL = ConvProblem((2, 9, 8, 16), (24, 3, 3, 16), padding=1)
PROBLEMS = [
    replace(SMALL, bias=True, activation="gelu"),
    replace(SMALL, op="conv_backward_data", stride=2, dtype="bf16"),
    ConvProblem((4, 600, 16), (16, 3, 16), op="conv_backward_weight"),
    ConvProblem((1, 8, 4, 5, 6), (8, 1, 3, 3, 3), "fp32", groups=8, layout="nchw"),
    ConvProblem((0, 5, 8), (8, 3, 8), op="conv_backward_weight"),
]


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_every_kind_of_problem_is_tuned_for_later_processes(device, tuning_folder):
    results = ck.tune(PROBLEMS, device, flush_cache=False)
    assert [entry.problem for entry in ck.tuning.entries()] == PROBLEMS
    for result in results:
        assert not result.rejected
        choice = ck.explain(result.problem, None if device == "gpu" else "cpu").choice
        assert (choice.basis, choice.kernel) == ("tuned", result.kernel)
    (path,) = tuning_folder.glob("*.json")
    assert json.loads(path.read_text())["format_version"] == 2
    log = run_python(
        f"""import os; os.dup2(1, 2)
x, dy = np.ones((4, 600, 16), "e"), np.ones((4, 598, 16), "e")
assert (ck.conv_backward_weight(x, dy, (16, 3, 16), device="{device}") == 4 * 598).all()""",
        CK_TILE_LOG=1,
    )
    assert f"{results[2].kernel} ({results[2].schedule._name}, tuned)" in log
    (tuning_folder / "run.log").write_text(log)
    assert ck.tuning.read_problems(tuning_folder / "run.log") == [PROBLEMS[2]]


def test_only_schedules_that_would_run_are_tried():
    def tried(**fields):
        problem = ConvProblem((8, 16, 16, 256), (256, 3, 3, 256), **fields)
        estimate = ck.explain(problem, "gfx942").ranking[0]
        tuning = ConvTuning(problem, 304)
        return {*tuning.first_schedules(estimate), *tuning.further_schedules(estimate)}

    wide = tried(op="conv_backward_weight")
    assert {ck.DataParallel(), ck.SplitK(2), ck.StreamK("tree")} <= wide
    assert ck.StreamK("atomic") not in wide
    assert {type(each) for each in tried(op="conv_backward_data", stride=2)} == {ck.DataParallel}
    assert tried(schedule=ck.SplitK(3)) == {ck.SplitK(3)}


def test_a_wrong_candidate_is_rejected(monkeypatch):
    cheat, honest = ck.select(SMALL, "cpu"), ConvWorkload.run

    def run(self, kernel, schedule):
        return self.out if kernel == cheat else honest(self, kernel, schedule)

    monkeypatch.setattr(ConvWorkload, "run", run)
    with pytest.warns(ck.tuning.TuningWarning, match=f"REJECTED {cheat}.* not written"):
        (result,) = ck.tune(SMALL, "cpu")
    assert result.kernel != cheat


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("op", CONV_OPS)
def test_a_large_result_is_checked_on_samples_and_for_strays(device, op):
    workload = ConvWorkload(ConvProblem((4, 40, 40, 64), (64, 3, 3, 64), op=op), device)
    found, right = workload.check(), downloaded(workload.out).copy()
    assert found.passed and "sampled" in str(found)
    for index, error, words in ((-1, 0.25, "allowed error"), (right.size // 3, np.nan, "finite")):
        wrong = right.copy()
        wrong.flat[index] += error
        workload.run = lambda *_, wrong=wrong: wrong
        assert words in str(found := workload.check()) and not found


def test_arrays_of_our_own_serve_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(
        ConvWorkload, "_resident", lambda self, array: DeviceArray.upload(self.device, array)
    )
    workload = ConvWorkload(PROBLEMS[0], "sim:gfx942")
    workload.out = DeviceArray.empty(workload.device, workload.out.shape, "fp16")
    assert workload.check()


def test_validate():
    x, w, bias = (draw(shape, "bf16") for shape in ((2, 4, 9), (6, 2, 3), (6,)))
    options = {"groups": 2, "stride": 2, "layout": "nchw"}
    y = ck.conv(x, w, bias=bias, activation="relu", **options)
    assert ck.validate(ck.conv, y, x, w, bias=bias, activation="relu", out=y, **options)
    assert not ck.validate(ck.conv, y, x, w, activation="relu", rows=2, **options)
    dx = ck.conv_backward_data(y, w, x.shape, **options)
    assert ck.validate("conv_backward_data", dx, y, w, x_shape=x.shape, **options)
    dw = ck.conv_backward_weight(x, y, w.shape, **options)
    assert ck.validate(ck.conv_backward_weight, dw, x, y, w.shape, **options)
    found = ck.validate(ck.conv_backward_weight, -dw, x, y, w.shape, **options)
    assert (found.passed, found.array) == (False, "dw")
    for error, words, arguments, keywords in (
        (TypeError, "x, w, but 1", (y, x), {}),
        (TypeError, "no keyword argument 'strides'", (y, x, w), {"strides": 2}),
        (TypeError, "must have type bf16", (y.astype(np.float32), x, w), {}),
        (TypeError, "result is a list", ([y], x, w), {}),
        (ValueError, r"must have \(2, 6, 4\)", (y[:1], x, w), {}),
        (ValueError, "rows is 0", (y, x, w), {"rows": 0}),
        (ck.UnsupportedError, "against is 'gpu'", (y, x, w), {"against": "gpu"}),
    ):
        with pytest.raises(error, match=words):
            ck.validate(ck.conv, *arguments, **options, **keywords)


def test_the_commands():
    assert "Tuned 2 of 2" in ck_tile("tune conv 1x8x4 4x3x4 stride=2 2x8x8 --device cpu")
    assert "as it was tuned" in ck_tile("explain conv 1x8x4,4x3x4 stride=2 --arch cpu")
    command = "explain conv_backward_weight 8x64x56x56 64x64x3x3 --layout nchw --arch gfx950"
    assert "Chosen: conv_backward_weight_gfx950_fp16" in ck_tile(command)
    assert "two shapes" in ck_tile("explain conv", 2)
    listed = ck_tile("list --arch gfx942 --layout nhwc --dtype bf16").split()
    assert {word.partition("_gfx942_bf16")[0] for word in listed if "gfx" in word} == {*CONV_OPS}
    config = json.loads(ck_tile("inspect --op conv --layout nhwgc --arch cpu --json"))["config"]
    assert (config["op"], config["arch"]) == ("conv", "cpu")


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_bench(device):
    command = (
        f"bench conv_backward_weight 2x9x8x16 24x3x3x16 --device {device} --warmup 0 --repeat 1 "
        "--json - --no-flush-cache --kernel all --schedule auto --schedule split_k:2"
    )
    entries = json.loads(ck_tile(command))["results"]
    assert {entry["status"] for entry in entries} == {"passed"}
    entry = entries[0]
    assert (entry["op"], entry["w_shape"]) == ("conv_backward_weight", [24, 3, 3, 16])
    assert entry["tflops"] * entry["seconds"]["median"] == pytest.approx(2 * 84 * 24 * 144e-12)


def test_bench_fills_a_pattern_from_the_problem():
    kernel = "tile=32x32x32,pipeline=mem,scheduler=*"
    command = f"bench conv 1x8x8 8x3x8 --device sim:gfx942 --kernel {kernel} --json -"
    entries = json.loads(ck_tile(command))["results"]
    assert [entry["status"] for entry in entries] == ["passed"] * 2
    assert all(entry["kernel"].startswith("conv_gfx942_fp16_rcr_mem") for entry in entries)
