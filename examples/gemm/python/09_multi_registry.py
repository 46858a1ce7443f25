"""A registry for each kind of problem. Each dispatcher runs its own registry's kernels only."""

import argparse
import sys

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat.ctypes_utils import Dispatcher, KernelConfig, Registry, detect_gpu_arch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--size", type=int, nargs="+", default=[128, 512, 1024])
args = parser.parse_args()

dispatchers = {}
for name, side in {"latency": 64, "memory": 128, "compute": 256}.items():
    registry = Registry(name=name)
    registry.register_kernel(KernelConfig(tile_m=side, tile_n=side, gfx_arch=args.arch))
    dispatchers[name] = Dispatcher(registry)

for size in args.size:
    dispatcher = dispatchers["compute" if size >= 1024 else "memory" if size >= 256 else "latency"]
    A, B = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    result = dispatcher.run(A, B, size, size, size)
    print(f"{size:>5} {dispatcher.registry.name:<8} {result.kernel_name} on {result.device}")
    if not ck.validate(ck.gemm, result.output, A, B):
        sys.exit("The result is wrong")
