"""Declares some kernels, builds them in parallel, and checks each against NumPy."""

import argparse
import sys

import numpy as np

from ck_tile_py.compat.ctypes_utils import KernelConfig, Registry, Validator, detect_gpu_arch

TILES = [(128, 128, 32), (64, 64, 32), (128, 64, 64), (256, 128, 32)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dtype", default="fp16", choices=["fp16", "bf16"])
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--size", type=int, default=512)
parser.add_argument("--num-kernels", type=int, default=len(TILES))
args = parser.parse_args()

registry = Registry(name="basic")
for m, n, k in TILES[: args.num_kernels or None]:
    types = dict.fromkeys(["dtype_a", "dtype_b", "dtype_c"], args.dtype)
    registry.register_kernel(
        KernelConfig(**types, tile_m=m, tile_n=n, tile_k=k, gfx_arch=args.arch)
    )

M = N = K = args.size
A, B = 0.1 * np.random.default_rng(0).standard_normal((2, M, K), np.float32)
validator = Validator(rtol=1e-2)
reference = validator.compute_reference(A, B)

for setup in registry.build():
    if setup.dispatcher is None:
        sys.exit(setup.error)
    result = setup.dispatcher.run(A, B, M, N, K)  # It converts A and B to the kernel's type.
    is_right, worst, _ = validator.check(result.output, reference)
    print(f"{result.kernel_name} on {result.device}: {result.time_ms:.3f} ms, error {worst:.1e}")
    if not is_right:
        sys.exit("The result is wrong")
