"""Runs every Python example. Each checks its own results, and exits with 1 on a wrong one."""

import subprocess
import sys

import pytest
from support import ROOT

EXAMPLES = sorted(path for path in ROOT.glob("examples/*/python/*.py") if path.name[0] != "_")
# What keeps an example cheap, by its folder and the start of its name. The others get nothing.
ARGUMENTS = {
    "gemm/01": "--size 128 --num-kernels 2",
    "gemm/02": "--max-size 128",
    "gemm/03": "--size 128",
    "gemm/07": "--size 128 --num-kernels 12",
    "gemm/08": "--size 128",
    "gemm/09": "--size 128 256",
    "gemm/10": "-m 128 -n 128 -k 128 --flush-cache --timer cpu --init linear --repeat 2",
    "gemm/11": "--validate --export-cpp",
    "gemm/12": "-m 128 -n 128 -k 1024",
}


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: f"{path.parts[-3]}/{path.stem}")
def test_an_example_runs(path, tmp_path):
    arguments = ARGUMENTS.get(f"{path.parts[-3]}/{path.name[:2]}", "").split()
    done = subprocess.run(
        [sys.executable, path, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout and "FAIL" not in done.stdout
