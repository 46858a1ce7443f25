"""A slice of the stress runner's random problems, every built-in kernel, and the runner itself."""

import os
import subprocess
import sys

import numpy as np
import pytest
from stress.dice import Dice
from stress.every_kernel import check_every_kernel
from stress.problems import MAKERS, case_of, check, run_seeds
from support import GPU, ROOT

import ck_tile_py as ck
from ck_tile_py import _measure
from ck_tile_py._generator.targets import gpu_targets


def assert_none_failed(tally):
    assert not tally.failures, "\n".join(f"seed {s}: {text}" for s, text in tally.failures.items())


@pytest.mark.parametrize(
    ("device", "count"), [("cpu", 1000), pytest.param("gpu", 2000, marks=GPU.marks)]
)
def test_random_problems(device, count):
    tally = run_seeds(device, range(count))
    assert_none_failed(tally)
    assert tally.ops.keys() == MAKERS.keys()


def test_random_problems_in_the_simulator():
    # Other tests compile most of the kernels that the model picks.
    assert_none_failed(run_seeds("sim:gfx942", range(12), by_lot=0))


_SIMULATED = [f"sim:{name}" for name, target in gpu_targets().items() if target.backend == "hip"]


@pytest.mark.parametrize(
    "device", ["cpu", GPU, *(_SIMULATED if os.environ.get("CK_TILE_TEST_EVERY_KERNEL") else ())]
)
def test_every_built_in_kernel_runs(device):
    assert check_every_kernel(device) > 0


def test_a_seed_gives_the_same_problem_in_another_process():
    command = [sys.executable, ROOT / "tests/stress", "problems", "--seed=500", "--count=30"]
    output = subprocess.run([*command, "--verbose"], capture_output=True, text=True, check=True)
    assert output.stdout.startswith(
        "".join(f"seed {s}: {case_of(s)[0]}\n" for s in range(500, 530))
    )


def test_a_run_that_is_out_of_time_fails_and_says_where_it_was():
    command = [sys.executable, ROOT / "tests/stress", "problems", "--seed=7", "--seconds=0"]
    output = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (output.returncode, output.stderr) == (1, "")
    assert "The time ran out at seed 7 " in output.stdout


def _last_byte(array):
    """Of the first element, where it holds the sign."""
    address = array.ctypes.data if isinstance(array, np.ndarray) else array.address
    return address + array.dtype.itemsize - 1


@pytest.mark.parametrize("in_arena", [False, True])
@pytest.mark.parametrize(
    ("op", "place", "words"),
    [
        ("conv", lambda given, result: _last_byte(result), "times the bound"),
        ("conv", lambda given, result: _last_byte(given["w"]), "memory outside"),
        ("conv", lambda given, result: _last_byte(result) - 16, "memory outside"),
        ("attention_backward", lambda given, result: _last_byte(result[1]) - 16, "memory outside"),
    ],
)
def test_one_stray_byte_fails_a_case(op, place, words, in_arena, monkeypatch):
    operation, stray = getattr(ck, op), np.array([0x5A], np.uint8)

    def spoilt(**given):
        address = place(given, operation(**given))
        _measure.upload(_measure.device_named("cpu"), address, stray.ctypes.data, 1, 0)

    dice = Dice(1)
    dice.is_tidy = True
    case = MAKERS[op][0](dice)
    check(case, "cpu", in_arena=in_arena)
    monkeypatch.setattr(ck, op, spoilt)
    with pytest.raises(AssertionError, match=words):
        check(case, "cpu", in_arena=in_arena)
