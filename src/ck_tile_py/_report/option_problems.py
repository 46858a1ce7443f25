"""Small problems that use each option of each family. Together they reach the helper kernels."""

from collections.abc import Iterator
from functools import partial

from .._attention_problem import BACKWARD, KVCACHE, AttentionProblem
from .._conv_problem import ConvProblem
from .._families import LEFT_OUT
from .._generator.config import BYTE_FLOATS, CONV_OPS, ELEMENT_BYTES, WIDE_DTYPES
from .._measuring.survey import AnyProblem
from .._problems import GemmProblem
from .._schedules import DataParallel, SplitK, StreamK

_ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish", "clamp")


def option_problems() -> Iterator[AnyProblem]:
    for family, problems in (("gemm", _gemms), ("conv", _convs), ("attention", _attentions)):
        if family not in LEFT_OUT:
            yield from problems()


def _gemms() -> Iterator[GemmProblem]:
    small, deep = partial(GemmProblem, 40, 72, 144), partial(GemmProblem, 40, 72, 2048)
    for dtype in ELEMENT_BYTES:
        yield small(dtype)
    for dtype, partner in BYTE_FLOATS.items():
        yield small(dtype, dtype_b=partner, out_dtype="bf16")
    for dtype in ("fp32", "fp16", "int8"):
        yield GemmProblem(257, 259, 261, dtype)  # Large enough to be worth aligning.
        yield deep(dtype, schedule=SplitK(3))
    for layout in ("rrr", "crr", "ccr", "rcc"):
        yield small("bf16", layout)
    for activation in _ACTIVATIONS:
        yield small("fp16", bias=True, activation=activation)
    yield GemmProblem(1, 1, 1)
    yield small("fp32", allow_tf32=True)
    yield small("bf16", c=True, out_dtype="fp32")
    yield small("bf16", d=2)
    yield small("fp16", d=1, d_op="multiply")
    yield small("bf16", batch=3)
    yield small("bf16", groups=3, bias=True)
    yield small("int8", scale_a="row", scale_b="column")
    yield small("fp8", scale_a="row", scale_b="column")
    yield GemmProblem(40, 136, 272, "fp8", scale_a="block", scale_b="block")
    yield small("bf16", preshuffled=True)
    yield small("bf16", schedule=DataParallel(persistent=True))
    for reduction in ("linear", "tree", "atomic"):
        yield deep("bf16", schedule=StreamK(reduction))


def _convs() -> Iterator[ConvProblem]:
    x, w = (2, 9, 11, 16), (24, 3, 3, 16)
    for op in CONV_OPS:
        problem = partial(ConvProblem, op=op)
        for dtype in WIDE_DTYPES:
            yield problem(x, w, dtype, padding=1)
        yield problem(x, w, stride=(3, 2), padding=((0, 2), (2, 1)))
        yield problem(x, w, dilation=2, padding="same")
        yield problem(x, (24, 3, 3, 8), groups=2)
        yield problem((2, 9, 11, 5), (7, 2, 3, 5))
        yield problem((2, 50, 16), (24, 5, 16))
        yield problem((1, 4, 5, 6, 16), (24, 2, 3, 3, 16), stride=2, padding=1)
        for dtype in ("fp16", "fp32"):
            yield problem((2, 16, 9, 11), (24, 16, 3, 3), dtype, layout="nchw")
        yield problem((4, 9, 11, 64), (64, 3, 3, 64), "bf16", schedule=StreamK())
    yield ConvProblem(x, w, "bf16", bias=True, activation="gelu")


def _attentions() -> Iterator[AttentionProblem]:
    for op in (None, BACKWARD):
        problem = partial(AttentionProblem, 1, 2, 45, 77, op=op)
        for dtype in WIDE_DTYPES:
            yield problem(64, dtype, bias=True, dbias=op == BACKWARD)
        yield problem(41, head_dim_v=23)
        yield problem(64, heads_kv=1, causal="top_left")
        yield problem(64, causal="bottom_right", sinks=True)
        yield problem(64, window=(20, 3))
        yield problem(64, bias="bool")
        yield problem(64, alibi=True, negative_scale=True)
        yield problem(64, softcap=True)
        yield problem(64, dropout=True)
        yield AttentionProblem(3, 2, 70, 100, 64, op=op, packed=True, causal="bottom_right")
    yield AttentionProblem(1, 2, 45, 77, 64, op=BACKWARD, deterministic=False)
    yield AttentionProblem(1, 2, 45, 77, 64, "fp8", descale="row")

    decode = partial(AttentionProblem, 2, 4, 1, 160, 128, op=KVCACHE, heads_kv=2)
    for dtype in (*WIDE_DTYPES, "fp8"):
        yield decode(dtype, page_size=16)
    yield decode("bf16", num_splits=3, sinks=True)
    yield decode("bf16", new_keys=1, rotary_dim=64)
    yield decode("fp16", new_keys=1, page_size=32, window=(50, 0))
