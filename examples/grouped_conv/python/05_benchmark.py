"""Times and checks several tiles, pipelines and schedulers on the layers of a ResNet.

In the simulator every time is NaN. CK_TILE_COMPAT_DEVICE=cpu times the CPU's kernels.
"""

import argparse
from dataclasses import replace

from _checking import check

from ck_tile_py.compat.grouped_conv_utils import (
    GroupedConvKernelConfig,
    GroupedConvProblem,
    GroupedConvRegistry,
    detect_gpu_arch,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--size", type=int, default=14, help="the first layer's height and width")
parser.add_argument("--warmup", type=int, default=5)
parser.add_argument("--repeat", type=int, default=20)
parser.add_argument("--flush-cache", action="store_true")
args = parser.parse_args()

small = GroupedConvKernelConfig(arch=args.arch, tile_m=64, tile_n=64, tile_k=64)
configs = {
    "compv4": small,
    "compv3, 128x128": replace(small, pipeline="compv3", tile_m=128, tile_n=128),
    "mem, interwave": replace(small, pipeline="mem", scheduler="interwave"),
    # These choose among CK's kernels, and name the first one again here.
    "CK's options": replace(small, num_groups_to_merge=2, split_image=True, explicit_gemm=True),
}
registry = GroupedConvRegistry("benchmark")
for config in configs.values():
    registry.add(config)
runner = registry.build()["forward", 2]

timing = {"warmup": args.warmup, "repeat": args.repeat, "flush_cache": args.flush_cache}
for channels, size in ((64, args.size), (128, args.size // 2)):
    layer = GroupedConvProblem(args.batch, channels, channels, Hi=size, Wi=size, pad_h=1, pad_w=1)
    layer.print_problem("")
    for label, config in configs.items():
        check(label, runner, layer, kernel=config, **timing)
