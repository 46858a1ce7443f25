"""ConvProblem: its canonical form, its text and key, and selection for it."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import draw

import ck_tile_py as ck
from ck_tile_py import ConvProblem
from ck_tile_py._generator.config import CONV_OPS
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._measuring.conv_workload import ConvWorkload
from ck_tile_py._problem_text import parse_problem, split_problems

X, W = (2, 9, 8, 16), (24, 3, 3, 16)
PLAIN = ConvProblem(X, W)
UNEVEN = ConvProblem(X, W, "bf16", stride=(2, 1), padding=(1, (0, 2)))


@st.composite
def problems(draw):
    def each(least, most):
        return [draw(st.integers(least, most)) for _ in range(axes)]

    axes, groups = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    channels, filters = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    layout, op = draw(st.sampled_from(["nhwc", "nchw"])), draw(st.sampled_from(CONV_OPS))
    padding = draw(st.sampled_from(["same", list(zip(each(0, 3), each(4, 6), strict=True))]))
    x = [draw(st.integers(0, 2)), *each(0 if padding == "same" else 1, 4), groups * channels]
    w = [groups * filters, *each(1, 3), channels]
    if layout == "nchw":
        x, w = ([shape[0], shape[-1], *shape[1:-1]] for shape in (x, w))
    return ConvProblem(
        x,
        w,
        draw(st.sampled_from(["fp32", "fp16", "bf16"])),
        op=op,
        stride=each(1, 3),
        padding=padding,
        dilation=each(1, 2),
        groups=groups,
        layout=layout,
        bias=op == "conv" and draw(st.booleans()),
        activation=draw(st.sampled_from([None, "silu", "clamp"])) if op == "conv" else None,
        allow_tf32=draw(st.booleans()),
        schedule=draw(st.sampled_from([None, ck.SplitK(3), ck.StreamK("tree")])),
    )


@settings(max_examples=150)
@given(problems())
def test_a_problem_its_text_its_key_and_its_call_agree(problem):
    assert parse_problem(str(problem)) == pickle.loads(pickle.dumps(problem)) == problem
    assert eval(repr(problem), vars(ck)) == replace(problem) == problem
    key = problem._key("cpu")
    assert parse_problem(key)._key("cpu") == key
    workload = ConvWorkload(problem)
    with ck.tuning.record() as recording:
        assert workload.check()
    assert [each._key("cpu") for each in recording] == [key]
    assert ck.last_kernel() == ck.select(problem, "cpu")


def test_equal_problems_compare_equal():
    same = ConvProblem(list(X), np.zeros(W).shape, np.float16, stride=2, padding="same")
    assert (same.stride, same.padding, same.y_shape) == ((2, 2), ((1, 1), (0, 1)), (2, 5, 4, 24))
    assert {same} == {ConvProblem(X, W, stride=[2, 2], padding=[1, (0, 2)], direction="fwd")}
    assert ConvProblem(X, W, padding="valid", layout=None, op="conv") == PLAIN
    backward = ConvProblem(X, W, direction="backward_data")
    assert (backward.op, backward.direction) == ("conv_backward_data", "backward_data")
    assert backward.flops == PLAIN.flops == 2 * (2 * 7 * 6) * 24 * 9 * 16


def test_a_key_has_the_shapes_in_the_layouts_order():
    problem = ConvProblem((2, 16, 9, 8), (24, 8, 3, 1), groups=2, layout="nchw", bias=True)
    assert problem._key("cpu") == "conv 2x16x9x8,24x8x3x1 fp16 groups=2 layout=nchw bias=1"
    assert UNEVEN._key("cpu") == "conv 2x9x8x16,24x3x3x16 bf16 stride=2x1 padding=1x0:2"


def test_channels_last_arrays_are_recorded_as_nhwc():
    x, w = (draw(shape, "fp16").transpose(0, 3, 1, 2) for shape in (X, W))
    with ck.tuning.record() as recording:
        ck.conv(x, w, layout="nchw")
    assert recording.counts == {PLAIN: 1}


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"x_shape": (9, 16)}, ValueError, "x_shape has 2 dimensions"),
        ({"w_shape": 3}, TypeError, "w_shape"),
        ({"w_shape": (24, 11, 3, 16)}, ValueError, "the filter spans 11"),
        ({"x_shape": (2**62, 9, 8, 16)}, ValueError, "fewer than 2^60"),
        ({"groups": 5}, ValueError, "does not divide the 16 channels"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"dilation": (1, 1, 1)}, ValueError, "have 2 spatial axes"),
        ({"padding": "full"}, ValueError, "'same'"),
        ({"layout": "rcr"}, ValueError, "'nhwc' or 'nchw'"),
        ({"dtype": "fp8"}, TypeError, "fp32, fp16, bf16"),
        ({"op": "gemm"}, ValueError, "'conv_backward_weight'"),
        ({"direction": 1}, TypeError, "direction is 1"),
        ({"op": "conv", "direction": "backward_data"}, ValueError, "must agree"),
        ({"op": "conv_backward_data", "bias": True}, ValueError, "only conv has it"),
        ({"bias": 1}, TypeError, "True or False"),
        ({"activation": "swish"}, ValueError, "'silu'"),
        ({"schedule": 4}, TypeError, "SplitK"),
    ],
)
def test_bad_fields_are_named(changes, error, words):
    with pytest.raises(error, match=re.escape(words)):
        ConvProblem(**{"x_shape": X, "w_shape": W, **changes})


@pytest.mark.parametrize(
    "text",
    [
        "conv 2x9x8x16 24x3x3x16 bf16 stride=2x1 padding=1x0:2",
        "CONV 2x9x8x16, 24x3x3x16 nhwc bfloat16 stride = 2,1 pad=1:1x0:2",
        "conv forward 2x9x8x16 24x3x3x16 bf16 stride=(2, 1) padding=[1, (0, 2)]",
        "forward x_shape=(2, 9, 8, 16) w_shape=24x3x3x16 bf16 stride=2x1 padding=((1,1),(0,2))",
    ],
)
def test_the_words_that_people_type(text):
    assert parse_problem(text) == UNEVEN


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("conv 2x9x8x16", "two shapes"),
        ("conv 2 9 8 16 24 3 3 16", "two shapes"),
        ("conv 2x9x8x16 24x3x3x16 rcr", "such as nchw"),
        ("conv 2x9x8x16 24x3x3x16 stride=2x", "stride"),
        ("conv 2x9x8x16 24x3x3x16 strde=2", "the nearest is stride"),
        ("conv 2x9x8x16 24x3.5x3x16", "w_shape"),
    ],
)
def test_bad_text(text, words):
    with pytest.raises((ValueError, TypeError), match=words):
        parse_problem(text)


def test_a_command_line_of_several_families():
    words = "conv bwd_data 2x4x9 8x4x3 padding=1 4 5 6 conv_backward_weight 2x4x9,8x4x3 1x2x8x8x16"
    first = ConvProblem((2, 4, 9), (8, 4, 3), direction="backward_data", padding=1, layout="nchw")
    assert split_problems(words.split(), {"layout": "nchw"}) == [
        first,
        ck.GemmProblem(4, 5, 6),
        replace(first, op="conv_backward_weight", padding=0),
        ck.AttentionProblem(1, 2, 8, 8, 16),
    ]
    assert parse_problem(str(PLAIN), {"layout": "rrr"}) == PLAIN


@pytest.mark.parametrize(
    "content",
    [
        f"{UNEVEN}  # 3 calls",
        'name,x_shape,w_shape,dtype,stride,padding\nc1,2x9x8x16,"(24, 3, 3, 16)",bf16,"2,1",1x0:2',
        '[{"x_shape": [2, 9, 8, 16], "w_shape": [24, 3, 3, 16], "dtype": "bf16", '
        '"stride": [2, 1], "padding": [1, [0, 2]]}]',
        f"step 1\nck_tile_py: {UNEVEN}: conv_cpu_bf16_avx2 (data_parallel, model)\n",
    ],
)  # fmt: skip
def test_files_of_problems(tmp_path, content):
    (path := tmp_path / "problems").write_text(content)
    assert ck.tuning.read_problems(path) == [UNEVEN]


def test_a_comma_between_shapes_parts_no_thousands(tmp_path):
    (path := tmp_path / "problems").write_text("conv 2x9x8x16,128x3x3x16 stride=2 groups=1\n")
    assert ck.tuning.read_problems(path) == [ConvProblem(X, (128, 3, 3, 16), stride=2)]


@pytest.mark.parametrize("arch", ["cpu", *gpu_targets()])
def test_every_target_answers(arch):
    for op in CONV_OPS:
        problem = ConvProblem((64, 28, 28, 128), (256, 3, 3, 128), "bf16", op=op, padding=1)
        found = ck.explain(problem, arch)
        assert found.kernel == found.ranking[0].kernel == ck.select(problem, arch)
        assert (found.kernel.op, found.kernel.arch, found.kernel.config.dtype) == (op, arch, "bf16")
        assert str(problem) in str(found) and "the tensors are bf16" in str(found)


def test_tf32_must_be_allowed():
    problem = ConvProblem((64, 28, 28, 128), (256, 3, 3, 128), "fp32")
    assert not ck.select(problem, "sm_90a").config.tf32
    assert ck.select(replace(problem, allow_tf32=True), "sm_90a").config.tf32


def test_a_dispatcher_runs_its_own_kernels_in_every_direction():
    config = ck.KernelConfig(arch="gfx942", tile_m=32, tile_n=32, tile_k=32, pipeline="mem")
    registry = ck.Registry("own").add([replace(config, op=op) for op in CONV_OPS])
    asked = []
    dispatcher = ck.Dispatcher(registry, lambda problem, found: asked.append(problem) or found[0])
    x, w, dy = (draw(shape, "fp16") for shape in (X, W, PLAIN.y_shape))
    for op, operands in zip(CONV_OPS, [(x, w), (dy, w, X), (x, dy, W)], strict=True):
        result = getattr(dispatcher, op)(*operands, device="sim:gfx942")
        kernel = ck.last_kernel()
        assert kernel in registry and asked[-1] == replace(PLAIN, op=op)
        assert ck.validate(op, result, *operands)
        getattr(ck, op)(*operands, device="sim:gfx942", kernel=replace(config, layout="nchw"))
        assert ck.last_kernel() == kernel
    with pytest.raises(ck.UnsupportedError, match="own"):
        dispatcher.conv(x, w)
