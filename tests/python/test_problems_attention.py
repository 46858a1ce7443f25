"""Attention problems: their forms, their keys, and the choice of their kernels."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GPU, arch_of, draw, run_python

import ck_tile_py as ck
from ck_tile_py import AttentionProblem
from ck_tile_py._measuring.attention_workload import AttentionWorkload
from ck_tile_py._problem_text import parse_problem, split_problems

CACHE, BACKWARD = "attention_kvcache", "attention_backward"
PROBLEMS = [
    AttentionProblem(2, 4, 9, 20, 24, "bf16", heads_kv=2, head_dim_v=8, causal="top_left"),
    AttentionProblem(1, 2, 9, 300, 16, window=(200, 3), bias="bool", sinks=True, num_splits=2),
    AttentionProblem(1, 2, 9, 9, 16, bias=True, alibi=True, softcap=30, negative_scale=True),
    AttentionProblem(3, 2, 20, 31, 16, packed=True, max_seqlen_q=9, max_seqlen_k=12, causal=True),
    AttentionProblem(1, 2, 9, 20, 16, "fp8", descale="row"),
    AttentionProblem(2, 2, 9, 9, 16, op=BACKWARD, bias="fp32", dbias=True, dropout=0.1),
    AttentionProblem(2, 2, 9, 9, 16, op=BACKWARD, causal=True, window=(3, 0), deterministic=False),
    AttentionProblem(2, 4, 1, 40, 16, op=CACHE, heads_kv=1, max_seqlen_k=33),
    AttentionProblem(2, 2, 3, 40, 16, page_size=8, new_keys=3, rotary_dim=8, causal=True),
    AttentionProblem(3, 2, 7, 40, 16, page_size=5, new_keys=7, packed=True, max_seqlen_q=5),
]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_every_form_of_a_problem_reads_back(problem):
    assert parse_problem(str(problem)) == parse_problem(problem._key("cpu")) == problem
    assert eval(repr(problem)) == problem
    copy = pickle.loads(pickle.dumps(problem))
    assert (copy, hash(copy), ck.select(copy, "gfx942")) == (
        problem,
        hash(problem),
        ck.select(problem, "gfx942"),
    )


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942", GPU])
@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_a_call_has_its_problem_s_key_and_kernel(device, problem):
    workload = AttentionWorkload(problem, device)
    with ck.tuning.record() as recording:
        found = workload.check()
    assert found.passed and found.error > 0, found
    assert recording.counts == {problem: 1}
    assert ck.last_kernel() == ck.select(problem, None if device == "gpu" else arch_of(device))


def test_equal_problems_compare_equal():
    def problem(*more, **keywords):
        return AttentionProblem(np.int64(2), 8, 64, 64, 32, *more, **keywords)

    usual = {"op": "fwd", "heads_kv": 8, "head_dim_v": 32, "window": (-1, -1), "num_splits": 0}
    assert problem(np.float16, **usual, dropout=0.0, softcap=None, max_seqlen_q=5) == problem()
    assert problem(causal=True) == problem(causal="top_left") == problem(window=[-1, 0])
    assert problem(causal="top_left", packed=True) != problem(causal=True, packed=True)
    assert problem(dropout=0.1, bias=np.float16) == problem(dropout=True, bias=True)
    assert problem(bias=bool) == problem(bias=np.dtype(bool)) == problem(bias="bool")
    paged = problem(page_size=48)
    assert (paged.op, paged.seq_k, paged.heads_kv) == (CACHE, 96, 8)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"heads_kv": 3}, ValueError, "heads_kv is 3, but must divide heads, 8"),
        ({"heads_kv": 0}, ValueError, "must divide"),
        ({"head_dim_v": 257}, ValueError, "head_dim_v is 257, but must be from 1 to 256"),
        ({"dtype": "int8"}, TypeError, "dtype is 'int8'"),
        ({"dtype": "fp8", "op": BACKWARD}, TypeError, "bf16 for attention_backward"),
        ({"op": "gemm"}, ValueError, "op is 'gemm'"),
        ({"causal": True}, ValueError, "'top_left' or 'bottom_right'"),
        ({"causal": 1}, TypeError, "causal is 1"),
        ({"window": 5}, TypeError, "window is 5"),
        ({"window": (-2, 0)}, ValueError, r"window\[0\] is -2"),
        ({"dropout": 1.5}, ValueError, "dropout is 1.5"),
        ({"bias": "bf16"}, TypeError, "bias is 'bf16'"),
        ({"packed": 1}, TypeError, "packed is 1"),
        ({"descale": "row"}, ValueError, "only for fp8"),
        ({"page_size": 0}, ValueError, "page_size is 0"),
        ({"rotary_dim": 3}, ValueError, "must be even"),
        ({"op": "attention", "page_size": 16}, ValueError, "only attention_kvcache has it"),
        ({"deterministic": False}, ValueError, "only attention_backward has it"),
        ({"op": BACKWARD, "num_splits": 2}, ValueError, "num_splits is 2"),
        ({"op": BACKWARD, "dbias": True, "bias": "bool"}, ValueError, "has no gradient"),
    ],
)
def test_bad_fields(fields, error, words):
    with pytest.raises(error, match=words):
        AttentionProblem(2, 8, 5, 9, 32, **fields)


@given(
    st.integers(0, 9),
    st.integers(0, 9),
    st.sampled_from([False, "top_left", "bottom_right"]),
    st.tuples(st.integers(-1, 9), st.integers(-1, 9)),
)
def test_flops_count_the_scores_that_the_reference_leaves(queries, keys, causal, window):
    q, k, v = np.zeros((1, 1, queries, 1)), np.zeros((1, 1, keys, 1)), np.eye(keys, 10)[None, None]
    visible = np.count_nonzero(ck.reference.attention(q, k, v, causal=causal, window=window))
    options = {"causal": causal, "window": window, "head_dim_v": 7}
    assert AttentionProblem(2, 3, queries, keys, 5, **options).flops == visible * 6 * 2 * 12
    backward = AttentionProblem(1, 1, queries, keys, 5, op=BACKWARD, **options)
    assert backward.flops == visible * 2 * (3 * 5 + 2 * 7)


LISTED = [
    AttentionProblem(2, 8, 64, 64, 32, "bf16", heads_kv=2, causal=True, window=(16, 0)),
    ck.GemmProblem(1, 2, 3, layout="rrr"),
]


@pytest.mark.parametrize(
    "text",
    [
        "attention 2 8 64 64 32 bf16 heads_kv=2 causal window=(16, 0)\n1 2 3\n",
        "2x8x64x64x32 bfloat16 kv_heads=2 window=16:0\ngemm 1x2x3",
        "batch,nhead_q,nhead_k,seqlen_q,seqlen_k,hdim_q,dtype,window\n2,8,2,64,64,32,bf16,16:0\n"
        "m,n,k\n1,2,3",
        "op,m,n,k,batch,heads,heads_kv,seq_q,seq_k,head_dim,dtype,causal,window_left\n"
        "attention,,,,2,8,2,64,64,32,bf16,yes,16\ngemm,1,2,3,,,,,,,,,",
        '[{"batch": 2, "heads": 8, "heads_kv": 2, "seq_q": 64, "seq_k": 64, "head_dim": 32,\n'
        '"dtype": "bf16", "causal": true, "window": [16, -1]}, [1, 2, 3]]',
    ],
)
def test_files_of_problems(tmp_path, text):
    (tmp_path / "problems").write_text(text)
    assert ck.tuning.read_problems(tmp_path / "problems", layout="rrr") == LISTED


def test_a_command_line_of_several():
    words = "attention 1 2 3 4 8 packed 4 5 6 backward 1x2x3x3x8 causal 1x2x1x9x8 kvcache"
    assert list(map(str, split_problems(words.split(), {"dtype": "bf16"}))) == [
        "attention 1x2x3x4x8 bf16 packed=1",
        "gemm 4x5x6 bf16 rcr",
        "attention_backward 1x2x3x3x8 bf16 causal=bottom_right",
        "attention_kvcache 1x2x1x9x8 bf16",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("attention 1 2 3", "attention has five sizes"),
        ("1 2 3 4 8", "it has 5 sizes, but a problem has three"),
        ("1x2x3x4x8 casual=1", "the nearest is causal"),
        ("1x2x3x4x8 rcr", "'layout' is not a field"),
        ("1x2x3x4x8 schedule=stream_k", "takes only data_parallel and split_k"),
        ("1x2x3x4x8 window=3:0 window_left=2", "window is given twice"),
    ],
)
def test_faulty_text(text, words):
    with pytest.raises(ValueError, match=words):
        parse_problem(text)


def test_problems_are_picked_out_of_a_log(tmp_path):
    log = run_python(
        """import os; os.dup2(1, 2)
q = np.ones((1, 2, 4, 8), "f")
out, lse = ck.attention(q, q, q, window=(2, 0), return_lse=True)
ck.attention_backward(q, q, q, q, out, lse)
ck.attention_kvcache(q, q, q, 3, num_splits=2)""",
        CK_TILE_LOG=1,
    )
    (tmp_path / "run.log").write_text(log)
    assert ck.tuning.read_problems(tmp_path / "run.log") == [
        AttentionProblem(1, 2, 4, 4, 8, "fp32", **keywords)
        for keywords in (
            {"window": (2, 0)},
            {"op": BACKWARD},
            {"op": CACHE, "max_seqlen_k": 3, "num_splits": 2},
        )
    ]


def test_the_padding_of_dq_s_sums_counts_against_a_kernel():
    def chosen(*sizes):
        return ck.select(AttentionProblem(*sizes, "bf16", op=BACKWARD), arch="sm_90a").config

    # Whole tiles of sums would take 16 GiB or more, for 128 MiB of dq.
    assert chosen(65536, 8, 1, 1, 128).pipeline == "qr"
    assert chosen(4096, 32, 16, 16, 128).head_dim == 128
    assert chosen(4, 16, 4000, 4000, 128).pipeline == "tma"


def test_lengths_and_head_sizes_sway_the_choice():
    def chosen(*sizes, **keywords):
        return ck.explain(AttentionProblem(*sizes, **keywords), "gfx942")

    short, long = (chosen(4, 32, length, length, 128).kernel.config for length in (32, 16384))
    assert short.tile_m < long.tile_m and short.head_dim == long.head_dim == 128
    explanation = chosen(4, 32, 4096, 4096, 64)
    assert explanation.kernel.config.head_dim == 64
    assert isinstance(explanation.schedule, ck.DataParallel)
    assert isinstance(chosen(1, 8, 1, 65536, 128, op=CACHE).schedule, ck.SplitK)
    assert "Refused, as its head_dim is 64, and q's head size is 200" in str(
        chosen(1, 1, 9, 9, 200)
    )


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942", GPU])
@pytest.mark.parametrize("op", ["attention", BACKWARD, CACHE])
def test_a_dispatcher_follows_each_strategy(device, op):
    problem = AttentionProblem(1, 2, 5, 5, 16, op=op)
    arch = arch_of(device)
    best, *_, worst = (estimate.kernel for estimate in ck.explain(problem, arch).ranking)
    q = draw((1, 2, 5, 16), "fp16")
    arguments = (q, q, q, 5) if op == CACHE else (q, q, q)
    if op == BACKWARD:
        arguments = (q, *arguments, *ck.attention(q, q, q, return_lse=True))
    asked = []

    def last(problem, candidates):
        asked.append(problem)
        return candidates[-1]

    registry = ck.Registry("two").add(best).add(worst, priority=1)
    for strategy, kernel in (("auto", best), ("model", best), ("first_fit", worst), (last, worst)):
        dispatcher = ck.Dispatcher(registry, strategy)
        getattr(dispatcher, op)(*arguments, device=device)
        assert ck.last_kernel() == dispatcher.select(problem, arch) == kernel
    assert asked == [problem] * 2
    with pytest.raises(ck.UnsupportedError, match=f"'empty' has no {op} kernel"):
        getattr(ck.Dispatcher(ck.Registry("empty")), op)(*arguments, device=device)
    with pytest.raises(ck.UnsupportedError, match="registry"):
        getattr(ck.Dispatcher(ck.Registry().add(best)), op)(*arguments, device=device, kernel=worst)
