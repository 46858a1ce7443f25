"""Times one kernel over some sizes. The simulator has no times, and prints nan."""

import argparse
import sys

from ck_tile_py.compat.ctypes_utils import (
    GemmRunner,
    KernelConfig,
    detect_gpu_arch,
    setup_gemm_dispatcher,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dtype", default="fp16")
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--size", type=int, nargs="+", default=[256, 512, 2048])
parser.add_argument("--warmup", type=int, default=2)
parser.add_argument("--iterations", type=int, default=10)
args = parser.parse_args()

setup = setup_gemm_dispatcher(KernelConfig(args.dtype, args.dtype, args.dtype, gfx_arch=args.arch))
if setup.lib is None:
    sys.exit(setup.error)

for size in args.size:
    times = GemmRunner(setup.lib).benchmark(size, size, size, args.warmup, args.iterations)
    if "error" in times:
        sys.exit(times["error"])
    line = "{M}x{N}x{K}: {min_ms:.3f} ms at best, {avg_ms:.3f} on average, {tflops:.2f} TFLOP/s"
    print(line.format(**times), "by {kernel_name} on {device}".format(**times))
