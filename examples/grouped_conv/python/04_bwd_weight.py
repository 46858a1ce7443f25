"""The weight's gradient, from X and dY. Its sums are long, so splitting them pays."""

from dataclasses import replace

from _checking import check

from ck_tile_py.compat.grouped_conv_utils import (
    GroupedConvKernelConfig,
    GroupedConvProblem,
    GroupedConvRegistry,
    detect_gpu_arch,
)

# Splits are always summed in fp32 by a second kernel, which is what CK's two_stage asks for.
config = GroupedConvKernelConfig(
    "bwd_weight", arch=detect_gpu_arch(), tile_m=64, tile_n=64, tile_k=64, two_stage=True
)
registry = GroupedConvRegistry("bwd_weight")
registry.add(config)
runner = registry.build()["bwd_weight", 2]

problem = GroupedConvProblem(N=4, C=16, K=32, Hi=12, Wi=12, direction="bwd_weight")
check("the cost model's splits", runner, problem)
check("split_k=4", runner, replace(problem, split_k=4))
check("3-D", runner, replace(problem, N=1, Di=4, Z=3))
