"""Problems: their one form, their keys, and the files that list them."""

import dataclasses
import gzip
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEVICES, arch_of, draw, operands, run_python

import ck_tile_py as ck
from ck_tile_py import GemmProblem
from ck_tile_py._measuring.workload import GemmWorkload
from ck_tile_py._problem_text import parse_problem


@st.composite
def problems(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    dtype = one_of("fp16", "bf16", "fp32", "fp8", "bf8_fnuz", "int8")
    fields = one_of({}, {"batch": 3}, {"groups": 1}, {"groups": 3})
    is_plain = "groups" not in fields
    return GemmProblem(
        *(one_of(1, 2, 24, 136) for _ in "mnk"),
        dtype,
        draw(st.text("rc", min_size=3, max_size=3)),
        out_dtype=one_of(None, "fp32"),
        allow_tf32=one_of(False, True),
        dtype_b=one_of(None, "bf8") if dtype == "fp8" else None,
        bias=one_of(False, True),
        c=one_of(False, True),
        d=one_of(0, 2),
        d_op=one_of("add", "multiply"),
        activation=one_of(None, "relu", "clamp"),
        scale_a=one_of(None, "row", "block"),
        scale_b=one_of(None, "column", "block"),
        preshuffled=one_of(False, True),
        schedule=one_of(
            None, ck.DataParallel(True), *[ck.SplitK(2), ck.StreamK("tree")] * is_plain
        ),
        **fields,
    )


@given(problems())
def test_a_problem_survives_text_pickle_and_replace(problem):
    assert parse_problem(str(problem)) == problem
    assert eval(repr(problem), vars(ck.sim) | {n: getattr(ck, n) for n in ck.__all__}) == problem
    for copy in (pickle.loads(pickle.dumps(problem)), dataclasses.replace(problem)):
        assert (copy, hash(copy)) == (problem, hash(problem))
        assert ck.select(copy, "gfx950") == ck.select(problem, "gfx950")
    for arch in ("cpu", "gfx942", "sm_90a"):
        key = problem._key(arch)
        assert parse_problem(key)._key(arch) == key


class Seen(Exception):
    """Carries what a strategy was offered, and saves running the kernel."""


def report(problem, candidates):
    raise Seen(problem, candidates)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=150)
@given(problem=problems())
def test_a_call_has_its_problems_key_and_ranking(device, problem):
    workload = GemmWorkload(problem, device)
    with pytest.raises(Seen) as caught:
        workload.run(ck.Dispatcher(strategy=report)._passed(None))
    seen, candidates = caught.value.args
    arch = arch_of(device)
    assert seen._key(arch) == problem._key(arch)
    ranking = ck.explain(problem, None if device == "gpu" else arch).ranking
    assert candidates == [estimate.kernel for estimate in ranking]


def test_every_field_is_part_of_the_key():
    base = GemmProblem(200, 300, 400, "fp8", d=1)
    changes = {
        **{"m": 201, "n": 301, "k": 401, "dtype": "bf8", "layout": "rcc", "out_dtype": "bf16"},
        **{"dtype_b": "bf8", "batch": 2, "groups": 2, "bias": True, "c": True, "d": 2},
        **{"d_op": "multiply", "activation": "gelu", "scale_a": "row", "scale_b": "block"},
        **{"preshuffled": True, "schedule": ck.SplitK(2)},
    }
    assert {*changes, "allow_tf32"} == {field.name for field in dataclasses.fields(base)}
    variants = [base, *(dataclasses.replace(base, **{n: v}) for n, v in changes.items())]
    variants += [GemmProblem(1, 2, 3, "fp32", allow_tf32=allowed) for allowed in (False, True)]
    assert len({problem._key("gfx950") for problem in variants}) == len(variants)


@pytest.mark.parametrize(
    ("fields", "canonical"),
    [
        ({"dtype": "fp8", "dtype_b": "float8_e4m3fn", "out_dtype": np.float16}, {"dtype": "fp8"}),
        ({"dtype": "int8", "out_dtype": "int32"}, {"dtype": "int8"}),
        ({"dtype": "int8", "scale_a": "tensor"}, {"dtype": "int8", "out_dtype": "fp16"}),
        ({"d_op": "multiply", "batch": (1, 1), "schedule": "auto"}, {}),
        ({"batch": [2, np.int64(3)]}, {"batch": 6}),
        ({"activation": ck.Clamp(0, 6)}, {"activation": "clamp"}),
        ({"layout": "rrr", "preshuffled": True}, {"preshuffled": True}),
        ({"schedule": "split_k:4"}, {"schedule": ck.SplitK(4)}),
    ],
)
def test_one_problem_has_one_form(fields, canonical):
    problem = GemmProblem(np.int32(8), 9, 10, **fields)
    assert problem == GemmProblem(8, 9, 10, **canonical)
    assert all(getattr(problem, name) == value for name, value in canonical.items())


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"dtype": "int32"}, TypeError, "dtype is 'int32'"),
        ({"dtype": "fp8", "dtype_b": "bf8_fnuz"}, TypeError, "one of fp8, bf8, as dtype is fp8"),
        ({"dtype": "int8", "scale_a": "row", "out_dtype": "int32"}, TypeError, "out_dtype is"),
        ({"dtype": "int8", "activation": "gelu"}, ValueError, "an int32 result takes only"),
        ({"bias": 1}, TypeError, "bias is 1, but must be True or False"),
        ({"bias": np.ones(3)}, TypeError, "bias is array"),
        ({"d": 9}, ValueError, "d is 9"),
        ({"d": 2.0}, TypeError, "d is 2.0"),
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
        ({"scale_b": "row"}, ValueError, "scale_b is 'row', but must be 'tensor', 'column'"),
        ({"batch": -1}, ValueError, "batch is -1"),
        ({"batch": 2, "groups": 2}, ValueError, "a grouped problem has no batch"),
        ({"groups": 2, "schedule": ck.SplitK(2)}, ck.UnsupportedError, "one data-parallel launch"),
        ({"schedule": 4}, TypeError, "schedule is 4"),
    ],
)
def test_bad_fields(fields, error, words):
    GemmProblem(1, 2, 3, bias=True, d=2)  # Equal values of the right type must not be recalled.
    with pytest.raises(error, match=words):
        GemmProblem(1, 2, 3, **fields)


def test_a_recording_has_each_problem_once_with_its_count():
    a, b = operands(6, 8, 16, "fp32")
    ck.gemm(a, b[:, :3])
    with ck.tuning.record() as recording:
        for alpha in (1, 2):
            ck.gemm(a, b, alpha=alpha, scale_a=0.5)
        ck.gemm(draw((4, 6, 16), "fp32"), b)
        ck.gemm(a, b, out=np.empty((6, 8), "f", order="F"))
        ck.grouped_gemm([a, a[:1]], [b, b])
        ck.grouped_gemm([a, a], [b, b[:, :2]])  # No one problem describes it.
    ck.gemm(a, b[:, :5])
    assert list(recording.counts.items()) == [
        (GemmProblem(6, 8, 16, "fp32"), 2),
        (GemmProblem(24, 8, 16, "fp32"), 1),
        (GemmProblem(6, 8, 16, "fp32", "rcc"), 1),
        (GemmProblem(7, 8, 16, "fp32", groups=2), 1),
    ]


def test_problems_are_picked_out_of_a_runs_log(tmp_path):
    log = run_python(
        """import os; os.dup2(1, 2)
x = np.ones((8, 16), "f")
print("step 1 2 3", end=" ", flush=True)
for _ in range(2):
    ck.gemm(x, x.T)
ck.add(x, x)
ck.gemm(x.T, x, bias=x[0], activation="relu", schedule=ck.StreamK("tree", True))
""",
        CK_TILE_LOG=1,
    )
    assert "ck_tile_py: gemm 8x8x16 fp32 rcr: gemm_cpu_fp32" in log
    assert "(data_parallel, model)" in log
    path = tmp_path / "run.log"
    path.write_bytes(b"junk \xff\x00\n" + log.encode() + b"ck_tile_py: gemm 9x9x9 fp32 rcr bi")
    asked = {"bias": True, "activation": "relu", "schedule": ck.StreamK("tree", True)}
    assert ck.tuning.read_problems(path, out_dtype="bf16") == [
        GemmProblem(8, 8, 16, "fp32"),
        GemmProblem(16, 16, 8, "fp32", "crr", **asked),
    ]


LISTED = [GemmProblem(4096, 512, 64, "bf16"), GemmProblem(1, 2, 3, layout="rrr", bias=True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        "4096 512 64 bf16\n\n# small\n1 2 3 rrr bias=1  # a remark\n4096 512 64 bf16\n",
        "gemm 4096x512x64 BFloat16 rcr\r\n1 x 2 x 3 RRR bias\r\n",
        "4096,512,64,bf16\rm=1, n=2, k=3, layout = rrr, bias=True",
        "[4096, 512, 64, 'bf16'],\n[1, 2, 3, 'rrr', 'bias'],\n",
        "Of 2026\n\nName;K;N;M;DType;Layout;Bias\nup;64;512;4,096;bf16;;\nx;3;2;1.0;;rrr;TRUE",
        'm,n,k,dtype,layout,bias\n"4096","512","64","bf16",,\n,,,,,\n1,2,3,fp16,rrr,yes\n',
        "| M | N | K | type | layout | bias |\n|---|--:|\n|4096|512| 64 |bf16|\n|1|2|3||rrr|1|",
        "```csv\nremarks,m,n,k,dtype\nx,4.096e3,512,64,bf16\nTotal,9,9,9,\n```\n"
        "m,n,k,layout,bias,_us\n1,2,3,rrr,1,7.5",
        "m n k dtype layout bias\n4096  512  64 bf16\n1 2 3 fp16 rrr 1\n",
        '[[4096, 512, 64, "bf16"],\n {"M": "1", "n": 2.0, "k": 3, "layout": "rrr", "bias": true}]',
        '{"format_version": 1, "problems": ["4096x512x64 bf16", "1 2 3 rrr bias=1"]}',
        '{"m":4096,"n":512,"k":64,"dtype":"bf16"}\n{"m":1,"n":2,"k":3,"layout":"rrr","bias":1}',
    ],
)
def test_files_of_problems(tmp_path, text, encoding):
    path = tmp_path / "problems"
    path.write_bytes(text.encode(encoding))
    assert ck.tuning.read_problems(path) == LISTED


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no problem"),
        (b"ck_tile_py: add (9,) fp32: add_cpu\n1 2 3\n", "holds no problem"),
        (b"1 2 3\n4 5\n", "line 2: it has 2 sizes"),
        (b"1 2 3 fp61\n", "line 1: 'fp61' is not a size, a type"),
        (b"1 2 3 bais=1\n", "the nearest is bias"),
        (b"1 2 3 fp16 bf16\n", "dtype is given twice"),
        (b"1,128 512\n", "write 4096 for 4,096"),
        (b"4.000 2 3\n", "m is '4.000'"),
        (b"m,n,k\n1.43e4,2,3\n", "m is '1.43e4'"),
        (b"1 2 -3\n", "k is -3"),
        (b"m,n,k,dtpye\n1,2,3,bf16\n", "line 2: 'dtpye' is not a field.*nearest is dtype"),
        (b"m,n,k\n4,096,2,3\n", "line 2: it has 4 cells"),
        (b"m,n,k\n1,,3\n", "line 2: it lacks n"),
        (b'[{"m": 1, "n": 2, "k": 3}, {"m": 1}]', r"\[1\]: it lacks n and k"),
        (b'[{"op": "add", "m": 1, "n": 2, "k": 3}]', "op is 'add'"),
        (b'{"format_version": 2, "problems": []}', "format_version"),
        (b"[[1, 2, 3]", "it is not JSON"),
        (gzip.compress(b"1 2 3", mtime=0), "line 1"),
    ],
)
def test_faulty_files_are_refused_with_the_place(tmp_path, content, words):
    path = tmp_path / "problems"
    path.write_bytes(content)
    with pytest.raises(ck.ConfigError, match=words):
        ck.tuning.read_problems(path)
