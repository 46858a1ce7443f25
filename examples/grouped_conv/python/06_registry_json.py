"""Saves a registry as JSON, reads it back, and lets heuristics choose among its kernels."""

from dataclasses import replace

from _checking import check

import ck_tile_py as ck
from ck_tile_py.compat.grouped_conv_utils import (
    GroupedConvKernelConfig,
    GroupedConvProblem,
    GroupedConvRegistry,
    detect_gpu_arch,
)

small = GroupedConvKernelConfig(arch=detect_gpu_arch(), tile_m=64, tile_n=64, tile_k=64)
saved = GroupedConvRegistry("tiles")
saved.add(small)
saved.add(replace(small, tile_m=128, tile_n=128, pipeline="compv3"))
saved.add(replace(small, variant="bwd_data"))

text = saved.to_json()
registry = GroupedConvRegistry.from_json(text)
assert registry.kernels == saved.kernels
registry.print_registry()
runner = registry.filter_by_variant("forward").build()["forward", 2]


def by_size(problem: GroupedConvProblem) -> list[str]:
    """Parts of names, the best first."""
    return ["128x128", "64x64"] if problem.Ho * problem.Wo > 100 else ["64x64"]


def by_cost_model(problem: GroupedConvProblem) -> list[str]:
    """Where CK has a learned heuristic, our own dispatcher reads the same JSON and ranks it."""
    x_shape = (problem.N, problem.Hi, problem.Wi, problem.C)
    ours = ck.ConvProblem(x_shape, (problem.K, problem.Y, problem.X, problem.C))
    best = ck.Dispatcher(ck.Registry.from_json(text)).select(ours, small.arch).config
    return [f"{best.tile_m}x{best.tile_n}x"]


for size in (7, 20):
    problem = GroupedConvProblem(C=32, K=128, Hi=size, Wi=size)
    for heuristic in (by_size, by_cost_model):
        chosen = registry.select(problem, heuristic)
        check(f"{size}x{size} {heuristic.__name__}", runner, problem, kernel=chosen)
