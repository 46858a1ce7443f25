"""The forward pass, on every back end."""

import numpy as np
import pytest
from attention_cases import forward_case
from attention_strategies import check_examples, forward_options
from attention_support import BACK_ENDS, EVERY_BACK_END, by_kind, check_forward
from support import DTYPES, GFX, GPU, arch_of

import ck_tile_py as ck

TYPES = [*DTYPES, "fp8"]
SAMPLED_TARGETS = [f"sim:{target}" for target in GFX if target != "gfx942"]


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", TYPES)
def test_options_combine_freely(device, dtype):
    longest, count = by_kind(device, cpu=(300, 40), sim=(140, 12), gpu=(600, 70))
    check_examples(check_forward, device, forward_options(longest, [dtype]), count)


@pytest.mark.parametrize("device", SAMPLED_TARGETS)
def test_every_option_at_once_on_each_other_family(device):
    terms = {"softcap": 4.0, "bias": "hqk", "alibi_slopes": "bh", "sinks": True, "dropout": 0.2}
    shape = {"seq_q": [70, 0, 3], "seq_k": [131, 5, 2], "heads": 4, "kv_heads": 2, "dim_v": 40}
    check_forward(device, dtype="bf16", window=(50, 3), padding=2, **shape, **terms)
    check_forward(device, seq_q=130, causal=True, dim=128)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_head_sizes_from_1_to_256(device, dtype):
    sampled = [1, 7, 33, 64, 65, 96, 129, 192, 255, 256]
    for dim in by_kind(device, cpu=range(1, 257), sim=sampled, gpu=range(1, 257)):
        dim_v = dim if dim % 3 else 257 - dim
        check_forward(device, dtype=dtype, heads=1, seq_q=19, seq_k=35, dim=dim, dim_v=dim_v)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize(
    "place",
    [
        {"columns": True},
        {"columns": True, "pad": 3},
        {"order": "c"},
        {"pad": 8},
        {"pad": 1, "offset": 1},
        {"steps": (-1, 2, -1, 1)},
        {"steps": (1, 1, 1, -3)},
    ],
    ids=str,
)
def test_any_strides(device, place):
    shape = {"batch": 2, "seq_q": 33, "seq_k": 72, "dim": 40}
    check_forward(device, place={"v": place}, **shape)
    check_forward(device, place=dict.fromkeys("qkv", place), place_out=place, **shape)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("axis", range(4))
def test_zero_strides(device, axis):
    arguments = forward_case(batch=2, seq_q=40)
    for name in "qkv":
        same = np.broadcast_to(arguments[name].take([0], axis), arguments[name].shape)
        check_forward(device, **{**arguments, name: same})


@pytest.mark.parametrize("device", BACK_ENDS)
def test_the_result_has_q_s_memory_order(device):
    arguments = forward_case(layout="bshd", batch=2, seq_q=9, dim_v=32)
    out, _ = check_forward(device, **arguments)
    turned, _ = check_forward(device, **{name: arguments[name].swapaxes(1, 2) for name in "qkv"})
    assert out.flags.c_contiguous
    assert turned.swapaxes(1, 2).flags.c_contiguous


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize(
    "sizes", [{"batch": 0}, {"seq_q": 0, "seq_k": 5}, {"seq_k": 0}, {"seq_q": [], "padding": 3}]
)
def test_nothing_to_attend_to(device, sizes):
    check_forward(device, **sizes)
    check_forward(device, sinks=True, alibi_slopes="h", bias="qk", **sizes)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_scores_that_rise_or_fall_steeply(device, dtype):
    arguments = forward_case(dtype=dtype, heads=1, seq_q=8, seq_k=700)
    arguments["q"][..., 0] = [-64, -8, -1, 0, 0.25, 1, 8, 64]
    arguments["k"][..., 0] = np.arange(700) - 1000
    check_forward(device, **arguments)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("sink", [-np.inf, -1e4, 1e4])
def test_a_sink_far_from_every_score(device, sink):
    check_forward(device, seq_q=9, seq_k=5, causal="bottom_right", sinks=np.float32([sink, 0]))


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("kinds", ["number", "tensor", "head", "row", "block"])
def test_fp8_with_each_kind_of_descale(device, kinds):
    check_forward(device, dtype="fp8", seq_q=130, seq_k=260, kv_heads=1, descale=kinds)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_nan_in_what_a_row_sees_reaches_it_and_no_other_row(device):
    arguments = forward_case(heads=3, seq_q=140, causal=True)
    arguments["q"][0, 0, 77, 5] = arguments["k"][0, 1, 100, 63] = np.nan
    arguments["v"][0, 2, 0, 9] = np.nan
    out, lse = check_forward(device, **arguments)
    assert np.isnan(out).sum((0, 2, 3)).tolist() == [64, 40 * 64, 140]
    assert np.isnan(lse).sum((0, 2)).tolist() == [1, 40, 0]


@pytest.mark.parametrize("device", EVERY_BACK_END)
def test_the_same_call_gives_the_same_bits(device):
    length = by_kind(device, cpu=500, sim=130, gpu=3000)
    arguments = forward_case(seq_q=length, causal=True, dim=128)
    first, second = (check_forward(device, rows=16, **arguments) for _ in "12")
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("device", [GPU])
@pytest.mark.parametrize(("dtype", "dim"), [("fp16", 64), ("bf16", 128), ("fp16", 256)])
@pytest.mark.parametrize(
    "shape",
    [
        {"batch": 5, "seq_q": 577},
        {"batch": 3, "seq_q": 770, "causal": True, "kv_heads": 4, "layout": "bshd"},
        {"batch": 2, "seq_q": 1100, "seq_k": 300, "window": (200, 10), "sinks": True},
        {"seq_q": [700, 0, 1, 193, 640, 5], "seq_k": [700, 9, 900, 64, 0, 5], "causal": True},
    ],
    ids=["full", "causal", "window", "packed"],
)
def test_blocks_that_take_many_items_each(device, dtype, dim, shape):
    lengths = shape["seq_q"] if "batch" not in shape else [shape["seq_q"]] * shape["batch"]
    rows = [
        (sequence, head, query)
        for sequence, length in enumerate(lengths)
        for head in range(24)
        for query in range(length - 1 - head % 7, -1, -7)
    ]
    check_forward(device, dtype=dtype, dim=dim, heads=24, rows=rows, **shape)
    if arch_of(device) == "sm_90a":
        assert ck.last_kernel().config.pipeline == "tma"
