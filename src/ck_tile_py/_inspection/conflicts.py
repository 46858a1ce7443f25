"""Counts the bank conflicts of a kernel's main loop in the simulator."""

import numpy as np

from .. import _conv, _runtime, sim
from .._attention_problem import BACKWARD, KVCACHE, AttentionProblem
from .._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvProblem
from .._interop import numpy_dtype
from .._kernel import Kernel
from .._measuring.attention_workload import AttentionWorkload
from .._measuring.conv_workload import ConvWorkload
from .._measuring.workload import GemmWorkload, Workload
from .._problems import GemmProblem, Problem
from .._schedules import DataParallel

_SIDE = 64
# Enough for every unrolled main loop to make a round.
_STEPS = 8


def main_loop_conflicts(kernel: Kernel, like: Problem) -> float:
    """Extra LDS cycles for each KiB through LDS, in a small problem of this kind.

    What a doubled depth adds is the main loop's. Each result is checked too. A kernel that works
    from a window has no depth to double, so all reads count that one block does for `like` itself.
    """
    if _has_window(kernel):
        assert isinstance(like, ConvProblem)
        whole = _record_one_block(kernel, like)
        return 1024 * _of_reads(whole) / whole.lds_bytes
    config = kernel.config
    if config.pipeline == "direct_stem":
        assert isinstance(like, ConvProblem)
        shallow, deep = (_record(kernel, _stem_with(like, each)) for each in (_SIDE // 2, _SIDE))
        # The stores that more filters add are of the weights, before the loop.
        added = _of_reads(deep) - _of_reads(shallow)
    else:
        depth = _STEPS * int(config.tile_k or config.tile_n or 0)
        shallow, deep = (_record(kernel, _of_depth(like, each)) for each in (depth, 2 * depth))
        added = deep.bank_conflicts - shallow.bank_conflicts
    return 1024 * added / (deep.lds_bytes - shallow.lds_bytes)


def block_conflicts(kernel: Kernel, problem: ConvProblem) -> float:
    """The same for all that one block of a `direct` kernel does."""
    whole = _record_one_block(kernel, problem)
    return 1024 * whole.bank_conflicts / whole.lds_bytes


def _of_reads(report: sim.Report) -> int:
    return report.bank_conflicts - report.store_bank_conflicts


def _has_window(kernel: Kernel) -> bool:
    pipeline = str(kernel.config.pipeline)
    return pipeline.startswith("direct") and (pipeline, kernel.op) != ("direct_stem", BACKWARD_DATA)


def _stem_with(like: ConvProblem, filters: int) -> ConvProblem:
    shapes = (1, *like.w_shape[1:]), (filters, *like.w_shape[1:])
    return ConvProblem(*shapes, like.dtype, op=like.op, stride=like.stride, padding=like.padding)


def _of_depth(like: Problem, depth: int) -> Problem:
    if isinstance(like, GemmProblem):
        return GemmProblem(_SIDE, _SIDE, depth, like.dtype, like.layout, schedule=DataParallel())
    if isinstance(like, ConvProblem):
        pixels = depth if like.op == BACKWARD_WEIGHT else _SIDE
        filters = depth if like.op == BACKWARD_DATA else _SIDE
        channels = _SIDE if like.op in (BACKWARD_DATA, BACKWARD_WEIGHT) else depth
        shapes = (1, 1, pixels, channels), (filters, 1, 1, channels)
        return ConvProblem(*shapes, like.dtype, op=like.op, schedule=DataParallel())
    assert isinstance(like, AttentionProblem)
    if like.op == BACKWARD:
        return AttentionProblem(1, 1, depth, depth, like.head_dim, like.dtype, op=like.op)
    queries = 1 if like.op == KVCACHE else _SIDE
    return AttentionProblem(
        1, 1, queries, depth, like.head_dim, like.dtype, op=like.op, num_splits=1
    )


def _record_one_block(kernel: Kernel, problem: ConvProblem) -> sim.Report:
    """On zeros, most of whose pages are never touched."""
    x, w, y = (
        np.zeros(shape, numpy_dtype(problem.dtype))
        for shape in (problem.x_shape, problem.w_shape, problem.y_shape)
    )
    arguments = {FORWARD: (x, w), BACKWARD_DATA: (y, w, x.shape), BACKWARD_WEIGHT: (x, y, w.shape)}
    names = ("stride", "padding", "dilation", "groups", "layout")
    options = {name: getattr(problem, name) for name in names}
    _runtime.simulate_only([0])
    try:
        with sim.record() as report:
            operation = getattr(_conv, problem.op)
            operation(*arguments[problem.op], device=f"sim:{kernel.arch}", kernel=kernel, **options)
    finally:
        _runtime.simulate_only([])
    return report


def _record(kernel: Kernel, problem: Problem) -> sim.Report:
    device = f"sim:{kernel.arch}"
    workload: Workload
    if isinstance(problem, GemmProblem):
        workload = GemmWorkload(problem, device)
    elif isinstance(problem, ConvProblem):
        workload = ConvWorkload(problem, device)
    else:
        assert isinstance(problem, AttentionProblem)
        workload = AttentionWorkload(problem, device)
    with sim.record() as report:
        validation = workload.check(kernel)
    if not validation.error <= 1:
        raise sim.SimulationError(f"{kernel} is wrong on {problem}: {validation}")
    return report
