"""The backward pass, on every back end."""

import numpy as np
import pytest
from attention_cases import forward_case
from attention_strategies import backward_options, check_examples
from attention_support import BACK_ENDS, backward_case, by_kind, check_backward
from support import DTYPES, GFX, GPU, draw, run_python

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._interop import numpy_dtype

SAMPLED_TARGETS = [f"sim:{target}" for target in GFX if target != "gfx942"]


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("after_forward", [False, True])
def test_options_combine_freely(device, dtype, after_forward):
    def check(device, **options):
        check_backward(device, forward_on=device if after_forward else None, **options)

    longest, count = by_kind(device, cpu=(200, 15), sim=(100, 5), gpu=(400, 30))
    check_examples(check, device, backward_options(longest + after_forward, [dtype]), count)


@pytest.mark.parametrize("device", SAMPLED_TARGETS)
def test_every_option_at_once_on_each_other_family(device):
    terms = {"softcap": 4.0, "bias": "hqk", "alibi_slopes": "bh", "sinks": True, "dropout": 0.2}
    shape = {"seq_q": [70, 0, 3], "seq_k": [131, 5, 2], "heads": 4, "kv_heads": 2, "dim_v": 40}
    wanted = {"return_dbias": True, "return_dsinks": True}
    check_backward(device, dtype="bf16", window=(50, 3), padding=2, **shape, **terms, **wanted)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_head_sizes_from_1_to_256(device):
    sampled = [1, 7, 33, 65, 129, 255, 256]
    for dim in by_kind(device, cpu=range(1, 257, 3), sim=sampled, gpu=range(1, 257)):
        dim_v = dim if dim % 5 else 257 - dim
        shape = {"heads": 1, "seq_q": 19, "seq_k": 35, "dim": dim, "dim_v": dim_v}
        check_backward(device, dtype="bf16", deterministic=dim % 16 < 8, **shape)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("axes", ["bhqk", "1hqk", "b1qk", "bh1k", "bhq1", "qk", "k", "1111"])
def test_dbias_is_summed_over_all_that_the_bias_is_broadcast_to(device, axes):
    terms = {"kv_heads": 1, "causal": "bottom_right", "bias": axes, "return_dbias": True}
    check_backward(device, batch=2, seq_q=35, seq_k=70, **terms)
    check_backward(device, seq_q=[35, 0, 4], seq_k=[9, 3, 70], bias_dtype="fp16", **terms)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_sinks_and_slopes_of_16_bits(device):
    sinks, slopes = (np.array(x, numpy_dtype("bf16")) for x in ([3, -1], [0.25, 0.01]))
    options = {"sinks": sinks, "alibi_slopes": slopes, "return_dsinks": True}
    *_, dsinks = check_backward(device, dtype="bf16", seq_q=20, forward_on=device, **options)
    assert dsinks.dtype == sinks.dtype


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize(
    "sizes", [{"batch": 0}, {"seq_q": 0, "seq_k": 5}, {"seq_k": 0}, {"seq_q": [], "padding": 3}]
)
def test_nothing_to_attend_to(device, sizes):
    wanted = {"sinks": True, "bias": "1111", "return_dbias": True, "return_dsinks": True}
    assert not any(x.any() for x in check_backward(device, **sizes, **wanted))


@pytest.mark.parametrize("device", BACK_ENDS)
def test_gradients_have_their_inputs_memory_orders(device):
    arguments = forward_case(batch=2, seq_q=9)
    arguments["k"] = arguments["k"].swapaxes(1, 2).copy().swapaxes(1, 2)
    arguments["v"] = arguments["v"].swapaxes(2, 3).copy().swapaxes(2, 3)
    gradients = check_backward(device, **arguments)
    assert [x.strides for x in gradients] == [arguments[name].strides for name in "qkv"]


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("terms", [{}, {"bias": "qk", "return_dbias": True}], ids=str)
def test_the_same_call_gives_the_same_bits(device, terms):
    length = by_kind(device, cpu=400, sim=130, gpu=1100)
    options = {"heads": 4, "kv_heads": 1, "seq_q": length, "causal": True, "sinks": True}
    arguments = backward_case(**options, **terms, return_dsinks=True)
    first, second = (check_backward(device, rows=8, **arguments) for _ in "12")
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("device", [GPU])
@pytest.mark.parametrize(("dtype", "dim"), [("fp16", 64), ("bf16", 128), ("fp16", 256)])
@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        {"batch": 4, "seq_q": 385},
        {"batch": 2, "seq_q": 300, "seq_k": 700, "window": (200, 0), "kv_heads": 8},
        {"seq_q": [400, 0, 1, 193, 300], "seq_k": [400, 9, 600, 64, 0], "causal": True},
    ],
    ids=["full", "window", "packed"],
)
def test_more_items_than_blocks_run_at_once(device, dtype, dim, deterministic, shape):
    options = {"dtype": dtype, "dim": dim, "heads": 16, "deterministic": deterministic}
    check_backward(device, forward_on=device, **options, **shape)


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
@pytest.mark.parametrize("deterministic", [True, False])
def test_workspace_is_linear_in_the_length(device, deterministic, simulate_only):
    simulate_only([2**32 - 1])
    for length in (1024, 16384):
        x, lse = draw((1, 2, length, 64), "fp16"), np.full((1, 2, length), 20, np.float32)
        before = _runtime.workspace_bytes()
        ck.attention_backward(x, x, x, x, x, lse, deterministic=deterministic, device=device)
        # A GPU's count has its copies of six arguments and three results.
        assert 0 < _runtime.workspace_bytes() - before < (12 if device == "gpu" else 3) * x.nbytes


def test_the_cpu_s_memory_is_linear_in_the_length():
    growth = run_python(
        "from resource import RUSAGE_SELF, getrusage\n"
        "def peak(length):\n"
        "    x = np.ones((1, 1, length, 8), np.float32)\n"
        "    ck.attention_backward(x, x, x, x, *ck.attention(x, x, x, return_lse=True))\n"
        "    return getrusage(RUSAGE_SELF).ru_maxrss\n"
        "first = peak(512)\n"
        "print(peak(8192) - first)",
        CK_TILE_NUM_THREADS=2,
    )
    assert int(growth) * 1024 < 8192**2 // 2
