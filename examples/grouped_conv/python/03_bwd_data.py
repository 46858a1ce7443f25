"""The input's gradient, from dY and W."""

from dataclasses import replace

from _checking import check

from ck_tile_py.compat.grouped_conv_utils import (
    GroupedConvKernelConfig,
    GroupedConvProblem,
    GroupedConvRegistry,
    detect_gpu_arch,
)

registry = GroupedConvRegistry("bwd_data")
for ndim in (2, 3):
    registry.add(
        GroupedConvKernelConfig(
            "bwd_data", ndim, arch=detect_gpu_arch(), tile_m=64, tile_n=64, tile_k=64
        )
    )
runners = registry.build()

problem = GroupedConvProblem(C=32, K=32, G=2, Hi=9, Wi=9, pad_h=1, pad_w=1, direction="bwd_data")
check("2-D", runners["bwd_data", 2], problem)
check("strided", runners["bwd_data", 2], replace(problem, stride_h=2, stride_w=2))
check("3-D", runners["bwd_data", 3], replace(problem, Di=4, Z=3))
