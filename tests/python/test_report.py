"""`ck-tile report`."""

import getpass
import importlib.util
import json
import re
import signal
import socket
from collections import Counter

import pytest
from click.testing import CliRunner
from report_tasks import PROBLEM, Misbehaving
from support import GFX, ROOT, needs_gpu

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._cli import main
from ck_tile_py._generator.paths import WORKLOADS_FILE
from ck_tile_py._lookup import kernels_of
from ck_tile_py._report import speed
from ck_tile_py._report.kernel_problems import problems_for
from ck_tile_py._report.machine import anonymous
from ck_tile_py._report.option_problems import option_problems
from ck_tile_py._report.report import SECTIONS, Report
from ck_tile_py._report.tasks import OptionCheck

HAS_TORCH = importlib.util.find_spec("torch") is not None
TARGETS = [*GFX, "sm_80", "sm_90a"]


def report(path, *words):
    done = CliRunner().invoke(main, ["report", "--output", str(path), *words])
    return done, json.loads(path.read_text())


def plan(monkeypatch, *tasks):
    monkeypatch.setattr(Report, "_plan", lambda self: list(tasks))


def test_a_report_of_the_cpu(tmp_path, monkeypatch):
    tiny = {
        "gemm": [[33, 40, 50], [1, 64, 64]],
        "conv": [[2, 8, 8, 3, 3, 9, 9, 2, 1, 1, 2]],
        "attention": [[1, 4, 2, 20, 20, 32, 1]],
    }
    monkeypatch.setattr(speed, "workloads", lambda: {"cpu": tiny})
    for name in ("CK_TILE_NUM_THREADS", "OMP_NUM_THREADS"):  # Idle threads would spin.
        monkeypatch.setenv(name, "1")
    # One round of the fp32 groups, as each turn has a pause.
    rows = [row for row in speed.speed_rows("cpu", True) if "fp32" in row.group]
    monkeypatch.setattr("ck_tile_py._report.report.speed_rows", lambda *_: rows)
    done, found = report(tmp_path / "report.json", "--device", "cpu")

    assert done.exit_code == 0, done.output
    assert (found["format_version"], found["complete"], found["quick"]) == (1, True, False)
    assert found["counts"] == {"passed": found["planned"]}
    entries = [entry for section in SECTIONS for entry in found[section]]
    assert len(entries) == found["planned"]
    assert all(0 <= entry["error"] <= 1 for entry in entries)
    usable = [k for k in kernels_of("cpu").values() if _runtime.cpu_supports(k.config.isa)]
    ran = {entry["kernel"] for entry in entries}
    assert {k.name for k in usable if k.op != "add"} <= ran
    assert {k.config.dtype for k in usable if k.name in ran and k.op == "add"} == {
        k.config.dtype for k in usable if k.op == "add"
    }

    assert found["speed"][0]["problem"] == str(ck.GemmProblem(1, 64, 64, "fp32"))
    assert found["pytorch"]["is_peer"] == HAS_TORCH
    for row in found["speed"]:
        assert row["seconds"] > 0
        assert "comparison_failure" not in row
        if HAS_TORCH:
            assert row["ratio"] == row["pytorch_seconds"] / row["seconds"]
            assert found["ratios"][row["group"]]["ratio"] == pytest.approx(row["ratio"])
    words = set(re.findall(r"[\w.-]+|/", json.dumps(found)))
    assert not words & {"/", socket.gethostname(), getpass.getuser()}


def test_it_goes_on_after_each_kind_of_failure(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    ways = ["wrong", "refused", "raises", "crashes", "crashes later"]
    plan(monkeypatch, *map(Misbehaving, ways), Misbehaving("hangs", 0.2), OptionCheck(PROBLEM))
    done, found = report(tmp_path / "report.json", "--device", "cpu")

    assert done.exit_code == 1
    assert found["complete"]
    wrong, refused, raised, crashed, late, *_ = entries = found["options"]
    statuses = ["wrong", "refused", "failed", "crashed", "passed", "hung", "passed"]
    assert [entry["status"] for entry in entries] == statuses
    assert found["counts"] == Counter(statuses)
    assert "30 of 30 elements are wrong" in wrong["message"]
    assert refused["message"] == "not here"
    assert raised["message"] == "DeviceError: <path> failed for <name>"
    assert re.search("signal 6 .* Memory access fault by GPU node-1", crashed["message"])
    assert (late["seconds"], late["comparison_failure"]) == (1.5, crashed["message"])
    assert crashed["message"] in done.output


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupted_run_keeps_what_it_has(tmp_path, monkeypatch, name):
    plan(monkeypatch, OptionCheck(PROBLEM), Misbehaving(name), OptionCheck(PROBLEM))
    # A shell's background jobs start with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    done, found = report(tmp_path / "report.json", "--device", "cpu")
    signal.signal(signal.SIGINT, before)

    assert done.exit_code == 130
    assert "Interrupted. Of 3 checks: 1 passed" in done.output
    assert [entry["status"] for entry in found["options"]] == ["passed", "unfinished"]
    assert not found["complete"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--device", "tpu"], "device is 'tpu'"),
        (["--device", "cpu", "--output", "missing/report.json"], "No such file or directory"),
        (["--device", "cpu", "--output", "-"], "must be a plain file"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_work(tmp_path, monkeypatch, words, complaint):
    monkeypatch.chdir(tmp_path)
    plan(monkeypatch, Misbehaving("SIGTERM"))
    done = CliRunner().invoke(main, ["report", *words])
    assert done.exit_code in (1, 2)
    assert complaint in done.output
    assert not list(tmp_path.iterdir())


def test_messages_lose_paths_and_names(monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada Byron")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.lab.example")
    text = "ada@node7: -I/opt/x 'my/a.so' (/home/Ada Byron/k.hpp:3) adapts node7.lab.example"
    assert anonymous(text) == "<name>@<name>: <path> '<path>' (<path>:3) adapts <name>"


@pytest.mark.parametrize("arch", TARGETS)
def test_each_kernel_of_a_gpu_accepts_its_problems(arch):
    for kernel in kernels_of(arch).values():
        if kernel.op != "add":
            dispatcher = ck.Dispatcher(ck.Registry().add(kernel))
            for problem in problems_for(kernel, 600):
                assert dispatcher.select(problem, arch) == kernel


@pytest.mark.parametrize("arch", TARGETS)
def test_a_gpu_has_a_kernel_for_each_option_and_row(arch):
    rows, tables = speed.speed_rows(arch, False), speed.workloads()
    for problem in (*option_problems(), *(row.problem for row in rows)):
        assert ck.select(problem, arch).arch == arch

    def count(table):
        return sum(map(len, tables[table].values()))

    types = Counter(row.problem.dtype for row in rows)
    attention = count("attention") + len(tables["attention"]["prefill"])
    assert types.pop("bf16") == count("gemm") + count("variants") + 3 * count("conv") + attention
    own = {"gfx942": "fp8_fnuz", "gfx950": "fp8", "gfx1201": "fp8", "sm_90a": "fp8"}.get(arch)
    assert types == ({own: count("gemm") - len(tables["gemm"]["unaligned"])} if own else {})


def test_the_package_has_the_benchmarks_rows():
    assert WORKLOADS_FILE.read_text() == (ROOT / "benchmarks/workloads.toml").read_text()


@needs_gpu
def test_a_quick_report_of_the_gpu(tmp_path):
    done, found = report(tmp_path / "report.json", "--quick")
    assert done.exit_code == 0, done.output
    assert found["device"]["arch"] == ck.devices()[1].arch
    assert found["counts"] == {"passed": found["planned"]}
    assert all(row["seconds"] > 0 for row in found["speed"])
