"""Declares a kernel, has it corrected, builds it and runs it."""

from _checking import check

from ck_tile_py.compat.grouped_conv_utils import (
    GroupedConvKernelConfig,
    GroupedConvProblem,
    GroupedConvRegistry,
    auto_correct_grouped_conv_config,
    detect_gpu_arch,
    validate_grouped_conv_config,
)

# No kernel has this wave grid.
config = GroupedConvKernelConfig(arch=detect_gpu_arch(), tile_m=64, tile_n=64, tile_k=64, wave_k=3)
config.print_config()
validate_grouped_conv_config(config.to_dict()).print_result()
corrected, validation = auto_correct_grouped_conv_config(config.to_dict())
assert validation.is_valid and corrected["tile_config"]["wave_k"] == [1]

# A build makes the same corrections.
registry = GroupedConvRegistry("basic")
registry.add(config)
runner = registry.build(verbose=True)["forward", 2]

problem = GroupedConvProblem(N=1, C=64, K=128, Hi=14, Wi=14, pad_h=1, pad_w=1)
problem.print_problem()
check("3x3", runner, problem)
