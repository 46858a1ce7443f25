"""What the convolution examples share: random operands, and a check against float64."""

from typing import Any

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat.grouped_conv_utils import GpuGroupedConvRunner, GroupedConvProblem

rng = np.random.default_rng(0)


def operands(problem: GroupedConvProblem, dtype: Any = np.float16) -> list[Any]:
    x, w, dy = problem.input_shape(), problem.weight_shape(), problem.output_shape()
    shapes = {"forward": (x, w), "bwd_data": (dy, w), "bwd_weight": (x, dy)}[problem.direction]
    return [rng.uniform(-0.5, 0.5, shape).astype(dtype) for shape in shapes]


def is_right(problem: GroupedConvProblem, first: Any, second: Any, result: Any) -> bool:
    """`ck.validate` takes tensors whose groups are no dimension of their own."""
    p = problem
    axes = slice(not p.is_3d, None)
    geometry: dict[str, Any] = {
        "stride": (p.stride_d, p.stride_h, p.stride_w)[axes],
        "padding": (p.pad_d, p.pad_h, p.pad_w)[axes],
        "dilation": (p.dilation_d, p.dilation_h, p.dilation_w)[axes],
        "groups": p.G,
    }
    x, y = (*p.input_shape()[:-2], p.C), (*p.output_shape()[:-2], p.K)
    w = (p.K, *p.weight_shape()[2:])
    operation, shapes = {
        "forward": (ck.conv, (x, w, y)),
        "bwd_data": (ck.conv_backward_data, (y, w, x)),
        "bwd_weight": (ck.conv_backward_weight, (x, y, w)),
    }[p.direction]
    a, b, c = map(np.reshape, (first, second, result), shapes)
    result_shape = [] if p.direction == "forward" else [c.shape]
    return ck.validate(operation, c, a, b, *result_shape, **geometry).passed


def check(
    label: str,
    runner: GpuGroupedConvRunner,
    problem: GroupedConvProblem,
    dtype: Any = np.float16,
    **options: Any,
) -> None:
    """Runs the problem, prints what ran, and ends the program if the result is wrong."""
    first, second = operands(problem, dtype)
    result = runner.run(first, second, problem, **options)
    if not (result.success and is_right(problem, first, second, result.output)):
        raise SystemExit(f"FAIL {label}: {result.error or 'the result is wrong'}")
    speed = f"{result.time_ms:8.3f} ms {result.tflops:7.3f} TFLOP/s"
    print(f"PASS {label:24} {speed}  {result.device}  {result.kernel_name}")
