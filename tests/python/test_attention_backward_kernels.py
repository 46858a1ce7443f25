"""Each built-in qr backward kernel, each choice that a config can make, and dbias."""

import itertools
import os

import numpy as np
import pytest
from attention_cases import forward_case
from attention_support import backward_case, check_backward
from support import GFX, GPU, kernel_params

import ck_tile_py as ck
from ck_tile_py._registry import kernels_of

# Small enough to compile quickly, for tests that are about another kernel or about no shape.
SMALL = ck.KernelConfig(
    pipeline="qr", head_dim=32, tile_m=32, tile_n=32, wave_m=2, score_terms=True
)


def exercise(device, kernel, dtype, dim, dim_v):
    """Whole and ragged tiles of both roles, both edges of a band, and heads that need padding."""

    def check(**options):
        with ck.sim.record() as report:
            check_backward(device, kernel, dtype=dtype, **{"dim": dim, "dim_v": dim_v, **options})
        assert report.bank_conflicts == 0

    check(heads=1, seq_q=1, seq_k=1)
    ran = ck.last_kernel()
    queries, keys = ran.config.tile_m + 3, ran.config.tile_n + 17
    check(heads=1, seq_q=queries, seq_k=keys)
    check(kv_heads=1, seq_q=queries, seq_k=keys, window=(40, 3), layout="bshd", dim=dim - 11)
    packed = {"seq_q": [5, 0, 37, 9], "seq_k": [2, 7, 50, 0], "padding": 3}
    check(**packed, causal="bottom_right", sinks=True, dim_v=dim_v - 8)
    if ran.config.score_terms:
        terms = {"softcap": 2.0, "alibi_slopes": "bh", "dropout": 0.25, "bias": "bhqk"}
        check(batch=2, kv_heads=1, seq_q=35, seq_k=21, causal="top_left", **terms)
        check(**packed, bias="bhqk", bias_dtype="bool", scale=-0.1)
    if device == "gpu":
        check(batch=2, heads=4, kv_heads=2, seq_q=3 * queries, seq_k=4 * keys, causal="top_left")
    return ran


def built_in(device, keep=lambda config: True):
    def is_wanted(kernel):
        if (kernel.op, kernel.config.pipeline) != ("attention_backward", "qr"):
            return False
        return keep(kernel.config) or os.environ.get("CK_TILE_TEST_EVERY_KERNEL")

    return kernel_params(device, is_wanted)


# Every matrix unit with each width of panel, and every way to share out a head's columns.
SAMPLE = {
    ("gfx90a", "bf16", 64, True),
    ("gfx942", "fp16", 128, True),
    ("gfx942", "fp32", 64, True),
    ("gfx950", "bf16", 192, False),
    ("gfx1100", "bf16", 256, True),
    ("gfx1201", "fp16", 128, True),
    ("gfx1201", "fp32", 128, True),
}


def in_sample(config):
    return (config.arch, config.dtype, config.head_dim, bool(config.score_terms)) in SAMPLE


@pytest.mark.parametrize(
    ("device", "kernel"),
    [*built_in("gpu"), *(case for arch in GFX for case in built_in(f"sim:{arch}", in_sample))],
)
def test_built_in_kernel(device, kernel):
    config = kernel.config
    assert exercise(device, kernel.name, config.dtype, config.head_dim, config.head_dim_v) == kernel


def test_the_sample_names_built_in_kernels():
    configs = [kernel.config for arch in GFX for kernel in kernels_of(arch).values()]
    assert sum(each.op == "attention_backward" and in_sample(each) for each in configs) == len(
        SAMPLE
    )


@pytest.mark.parametrize(
    ("simulated", "dtype", "dims", "fields"),
    [
        ("gfx950", "fp16", (40, 24), {"tile_m": 48, "tile_n": 96, "tile_k": 64, "wave_m": 3}),
        ("gfx942", "fp32", (96, 32), {"tile_m": 16, "tile_n": 32, "wave_m": 1, "wave_k": 2}),
        ("gfx1100", "fp16", (32, 96), {"tile_m": 32, "tile_n": 64, "tile_k": 64, "wave_m": 2}),
    ],
)
@pytest.mark.parametrize("device", ["sim", GPU])
def test_configs_outside_the_set(device, simulated, dtype, dims, fields):
    device = f"sim:{simulated}" if device == "sim" else device
    ran = exercise(device, ck.KernelConfig(pipeline="qr", **fields), dtype, *dims).config
    assert {name: getattr(ran, name) for name in fields} == fields


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tile_k": 16}, "tile_k is 16, but must be one of 32, 64, 96, 128 for fp16 on gfx942"),
        ({"wave_k": 3}, "wave_k is 3"),
        (
            {"wave_m": 4, "tile_n": 96},
            "tile_n is 96, but must be wave_m = 4 times a multiple of 16",
        ),
        ({"wave_m": 16, "wave_k": 2}, "2048 threads"),
        ({"head_dim": 256, "tile_k": 64}, "bytes of LDS"),
        ({"arch": "gfx1100", "head_dim": 256, "wave_k": 1}, "registers"),
        ({"arch": "gfx1100", "tile_k": 64, "wave_m": 1, "wave_k": 1}, "the block's 32 threads"),
    ],
)
def test_what_the_loop_cannot_do_is_refused(fields, words):
    problems = ck.KernelConfig(op="attention_backward", **fields).problems()
    assert any(words in problem for problem in problems), problems


def test_blocks_outside_the_band_are_skipped():
    def instructions(**mask):
        with ck.sim.record() as report:
            check_backward("sim:gfx942", SMALL, heads=1, seq_q=256, dim=32, **mask)
        return report.matrix_instructions

    # Eight tiles each way. A pair takes seven products, of eight instructions each.
    assert instructions() == 8 * 8 * 7 * 8
    assert instructions(causal=True) == (8 * 9 // 2) * 7 * 8
    assert instructions(window=(32, 0)) == (8 + 7) * 7 * 8


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
def test_keys_that_no_query_sees_get_zeros_beside_nan(device):
    arguments = backward_case(heads=1, seq_q=5, seq_k=40, dim=32, causal="top_left")
    arguments["dout"][0, 0, 2, 0] = np.nan
    _, dk, dv = ck.attention_backward(**arguments, device=device, kernel=SMALL)
    assert np.isnan(dk[0, 0, :3]).all()
    assert not dk[0, 0, 5:].any()
    assert not dv[0, 0, 5:].any()


BROADCASTS = ["".join(axes) for axes in itertools.product("b1", "h1", "q1", "k1")]


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
@pytest.mark.parametrize("bias", BROADCASTS)
@pytest.mark.parametrize(
    "lengths",
    [
        {"batch": 2, "seq_q": 67, "seq_k": 70, "window": (50, 9)},
        {"seq_q": [66, 0, 3, 5], "seq_k": [9, 4, 0, 65], "padding": 2, "causal": "bottom_right"},
    ],
    ids=["batch", "packed"],
)
def test_dbias_sums_over_what_the_bias_was_broadcast_to(device, bias, lengths):
    # Without sinks, a bias that all keys share has no effect.
    options = {"kv_heads": 1, "dim": 32, "sinks": True, "return_dbias": True}
    dbias = check_backward(device, SMALL, bias=bias, **lengths, **options)[3]
    assert dbias.any()


@pytest.mark.parametrize(
    ("simulated", "dtype", "bias_dtype"),
    [("gfx950", "bf16", "bf16"), ("gfx1100", "fp16", "fp16"), ("gfx1201", "fp32", "fp32")],
)
@pytest.mark.parametrize("device", ["sim", GPU])
def test_dbias_with_every_term_and_several_chunks(device, simulated, dtype, bias_dtype):
    device = f"sim:{simulated}" if device == "sim" else device
    terms = {"softcap": 2.0, "alibi_slopes": "h", "dropout": 0.25, "return_dbias": True}
    sizes = {"seq_q": 66, "seq_k": 35, "dim": 72, "dim_v": 100}
    for bias in ("1hqk", "11k", "hq1"):
        check_backward(device, dtype=dtype, bias=bias, bias_dtype=bias_dtype, **sizes, **terms)


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
def test_dbias_is_zero_where_masked(device):
    arguments = forward_case(heads=1, seq_q=130, dim=32, bias="qk", causal=True)
    arguments["bias"][7, 3] = -np.inf
    dbias = check_backward(device, SMALL, **arguments, return_dbias=True)[3]
    assert not np.triu(dbias, 1).any()
    assert dbias[7, 3] == 0
    assert dbias[7, 2] != 0


def test_dbias_skips_masked_tiles_and_its_loop_has_no_bank_conflicts():
    def counts(**options):
        reports = []
        for wanted in (True, False):
            with ck.sim.record() as report:
                check_backward("sim:gfx942", SMALL, dim=32, **options, return_dbias=wanted)
            reports.append(np.array([report.matrix_instructions, report.bank_conflicts]))
        return reports[0] - reports[1]

    whole, conflicts = counts(heads=1, seq_q=128, bias="qk")
    assert counts(heads=1, seq_q=128, bias="qk", causal=True)[0] * 4 == whole * 3
    # The loop runs twice as long, and the totals are stored once.
    assert list(counts(heads=2, seq_q=128, bias="qk")) == [2 * whole, conflicts]
