"""The examples on other people's models. Those with real weights run only when asked to."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest
from support import ROOT


def run_example(name, needs, *arguments):
    if not all(map(importlib.util.find_spec, ["torch", needs])):
        pytest.skip(f"needs PyTorch and {needs}")
    command = [sys.executable, ROOT / "examples/torch" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_speed():
    sizes = "--images 2 --pixels 32 --tokens 16 --width 256 --layers 1 --rounds 1 --calls 1"
    printed = run_example("speed.py", "transformers", *sizes.split())
    assert len(re.findall(r"stock [\d.]+ ms, ours [\d.]+ ms, ratio", printed)) == 4
    assert "53 conv2d" in printed and "1 scaled_dot_product_attention" in printed
    assert printed.count("It left 0 calls") == 2


@pytest.mark.skipif(
    not os.environ.get("CK_TILE_TEST_DOWNLOADS"), reason="needs CK_TILE_TEST_DOWNLOADS=1"
)
@pytest.mark.parametrize(
    ("name", "needs", "verdict"),
    [("resnet50.py", "timm", "top five: True"), ("distilgpt2.py", "transformers", "tokens: True")],
)
def test_real_weights(name, needs, verdict):
    assert verdict in run_example(name, needs)
