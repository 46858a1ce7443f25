"""Every CPU attention kernel that this processor can run, by name, across its tiles' edges."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_support import check_backward, check_forward, check_kvcache

import ck_tile_py as ck
from ck_tile_py import _runtime

STRIDED = {"steps": (1, -1, 2, -3), "offset": 1}
COLUMNS = {"columns": True}
TERMS = {"softcap": 3.0, "alibi_slopes": "bh", "sinks": True, "dropout": 0.25}

# For the forward and the backward pass. Blocks have 64 to 256 keys, and tiles 8 to 128 rows.
SHAPES = [
    {"seq_q": 33, "seq_k": 531, "heads": 1, "dim": 128},
    {"seq_q": 300, "heads": 1, "dim": 40, "dim_v": 72, "causal": True},
    {"seq_q": 1100, "seq_k": 37, "heads": 1, "dim": 1, "dim_v": 3},
    {"seq_q": 290, "seq_k": 70, "heads": 1, "dim": 256, "dim_v": 255, "causal": "bottom_right"},
    {"seq_q": 97, "seq_k": 400, "heads": 6, "kv_heads": 2, "dim": 17, "window": (70, 9)},
    {"seq_q": 45, "seq_k": 9, "batch": 3, "layout": "bshd", "causal": "top_left", "scale": -0.2},
    {"seq_q": 50, "seq_k": 140, "dim": 33, "place": {"q": COLUMNS, "k": COLUMNS, "v": COLUMNS}},
    {"seq_q": 21, "seq_k": 35, "dim": 19, "place": dict.fromkeys(["q", "k", "v", "dout"], STRIDED)},
    {"seq_q": [3, 0, 150, 9], "seq_k": [40, 5, 270, 0], "padding": 6, "causal": True, "dim": 32},
    {"seq_q": 70, "seq_k": 270, "heads": 4, "kv_heads": 2, "batch": 2, "bias": "1hqk", **TERMS},
    {"seq_q": 70, "seq_k": 150, "bias": "qk", "bias_dtype": "bool", "dim": 16},
    {"seq_q": 20, "seq_k": 50, "bias": "hqk", "bias_dtype": "own", "place": {"bias": COLUMNS}},
    # Scores so far from zero that the matrix unit's one-step exponent would lose bits.
    {"seq_q": 70, "seq_k": 200, "heads": 1, "dim": 16, "scale": 40.0},
    # Each query has a new greatest score in every block.
    {"seq_q": 40, "seq_k": 600, "heads": 1, "dim": 8, "alibi_slopes": np.float32([0.5])},
]

# The rows that share a kv head choose the loop: 1, 2, fours, or packed keys.
CACHES = [
    {"cached": [0, 1, 63, 200], "heads": 2, "dim": 128},
    {"cached": [131], "heads": 2, "kv_heads": 1, "dim": 96, "dim_v": 256, "layout": "bshd"},
    {"cached": [130, 7], "heads": 3, "kv_heads": 1, "dim": 20, "dim_v": 7, "page_size": 3},
    {"cached": [1100], "heads": 8, "kv_heads": 1, "dim": 32, "page_size": 16, "sinks": True},
    {"cached": [150], "seq_q": 3, "new": 3, "heads": 5, "kv_heads": 1, "window": (66, 0)},
    {"cached": [99, 30], "heads": 4, "kv_heads": 2, "bias": "bh1k", "num_splits": 3, **TERMS},
    # Neighbouring kv heads are read together, and the last task has fewer of them.
    {"cached": [140] * 3, "heads": 38, "kv_heads": 19, "dim": 8, "layout": "bshd", "num_splits": 4},
    {"cached": [70], "place": {"k_cache": STRIDED, "v_cache": COLUMNS, "q": STRIDED}, "new": 1},
    {
        "cached": [260, 0, 45],
        "seq_q": [1, 70, 2],
        "new": [1, 70, 2],
        "kv_heads": 2,
        "page_size": 5,
        "rotary_pairs": 12,
        "causal": True,
        "slots": True,
        "padding": 3,
        "num_splits": 4,
    },
]


def kernels(op):
    def marked(kernel):
        isa = kernel.config.isa
        lacks = pytest.mark.skipif(not _runtime.cpu_supports(isa), reason=f"needs {isa}")
        return pytest.param(kernel, id=kernel.name, marks=lacks)

    return pytest.mark.parametrize(
        "kernel", [*map(marked, ck.registry().filter(op=op, arch="cpu"))]
    )


def typed(kernel, cases):
    dtype = kernel.config.dtype
    for i, case in enumerate(cases):
        own = {"dtype": dtype}
        if dtype == "fp8":
            own["descale"] = ["number", "tensor", "head", "row", "block"][i % 5]
        if case.get("bias_dtype") == "own":
            own["bias_dtype"] = dtype.replace("fp8", "bf16")
        yield {**case, **own}


@kernels("attention")
def test_forward(kernel):
    for case in typed(kernel, SHAPES):
        check_forward("cpu", kernel, **case)
        assert ck.last_kernel() == kernel
    check_forward("cpu", kernel, dtype=kernel.config.dtype, dim=21, place_out=STRIDED)


@kernels("attention_kvcache")
def test_cache(kernel):
    for case in typed(kernel, CACHES):
        check_kvcache("cpu", kernel, **case)
        assert ck.last_kernel() == kernel


@kernels("attention_backward")
def test_backward(kernel):
    for case in typed(kernel, SHAPES):
        wanted = {
            "return_dbias": "bias" in case and case.get("bias_dtype") != "bool",
            "return_dsinks": "sinks" in case,
        }
        check_backward("cpu", kernel, **case, **wanted)
        assert ck.last_kernel() == kernel


@kernels("attention_backward")
def test_rows_whose_bias_swallows_the_logarithm_of_their_sum(kernel):
    arguments = forward_case(dtype=kernel.config.dtype, seq_k=140, dim=16, bias="qk")
    arguments["bias"][[0, 33]] = np.finfo(np.float32).min
    arguments["bias"][69, 100:] = 1e30
    check_backward("cpu", kernel, **arguments, forward_on="cpu", return_dbias=True)


@pytest.mark.parametrize("bias", ["1", "k", "q1", "b111", "1h1k", "b1qk"])
def test_dbias_sums_over_several_blocks(bias):
    shape = {"batch": 2, "heads": 2, "kv_heads": 1, "seq_q": 270, "seq_k": 300, "dim": 8}
    check_backward("cpu", dtype="fp32", **shape, bias=bias, window=(90, 20), return_dbias=True)


@kernels("attention")
def test_a_nan_score_reaches_only_its_row(kernel):
    arguments = forward_case(dtype=kernel.config.dtype, heads=1, seq_q=40, seq_k=300, bias="qk")
    clean = ck.attention(**arguments, kernel=kernel)
    # Rounding this NaN's bits upwards would overflow into the sign.
    arguments["bias"][7, 140] = np.uint32(0x7FFFFFFF).view(np.float32)
    out = ck.attention(**arguments, kernel=kernel)
    assert np.isnan(out[0, 0, 7]).all()
    assert np.delete(out, 7, 2).tobytes() == np.delete(clean, 7, 2).tobytes()


def results_as_bytes():
    """Few heads, so that more threads cut rows, and the backward pass, in other ways."""
    results = []
    for dtype in ("fp32", "bf16"):
        shape = {"dtype": dtype, "heads": 2, "kv_heads": 1, "dim": 32}
        arguments = forward_case(**shape, seq_q=700, window=(400, 0), bias="k", sinks=True)
        out, lse = ck.attention(**arguments, return_lse=True)
        wanted = {"return_dbias": True, "return_dsinks": True}
        results += [out, lse, *ck.attention_backward(out, out=out, lse=lse, **arguments, **wanted)]
        results += [ck.attention_kvcache(**cache_case(**shape, cached=[3000]))]
    return b"".join(result.tobytes() for result in results)


@pytest.mark.parametrize("threads", [1, 7])
def test_bits_do_not_depend_on_the_threads(threads):
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r});"
        "import test_attention_cpu; sys.stdout.buffer.write(test_attention_cpu.results_as_bytes())"
    )
    environment = {**os.environ, "CK_TILE_NUM_THREADS": str(threads)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    is_same = output == results_as_bytes()
    assert is_same
