"""Picks among 24 configs by rules of thumb, or by our cost model. Only those picked compile."""

import argparse
import itertools
import sys
from collections.abc import Callable

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat.ctypes_utils import Dispatcher, KernelConfig, Registry, detect_gpu_arch


def by_size(c: KernelConfig, M: int, N: int, K: int) -> tuple[int, ...]:
    side = 64 if M * N < 256**2 else 128 if M * N < 1024**2 else 256
    return abs(c.tile_m * c.tile_n - side**2), K % c.tile_k, -c.tile_k


# The config with the least key wins.
RULES: dict[str, Callable[[KernelConfig, int, int, int], tuple[int, ...]]] = {
    "size": by_size,
    "compute": lambda c, *_: (c.pipeline != "compv4", -c.tile_m * c.tile_n),
    "memory": lambda c, *_: (c.tile_k, c.pipeline != "mem"),
    "latency": lambda c, *_: (c.tile_m * c.tile_n, c.pipeline != "compv4"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--strategy", nargs="+", choices=[*RULES, "model"], default=[*RULES, "model"])
parser.add_argument("--size", type=int, nargs="+", default=[128, 512])
args = parser.parse_args()

tiles = [
    *itertools.product([64, 128], [64, 128], [32]),
    (64, 64, 64),
    (128, 128, 64),
    (256, 128, 32),
    (256, 256, 32),
]
pool = [
    KernelConfig(tile_m=m, tile_n=n, tile_k=k, pipeline=pipeline, gfx_arch=args.arch)
    for (m, n, k), pipeline in itertools.product(tiles, ["compv4", "compv3", "mem"])
]
print(f"{len(pool)} configs")

for size, strategy in itertools.product(args.size, args.strategy):
    # A dispatcher selects among its registry's kernels by the cost model.
    registry = Registry(name=strategy)
    chosen = pool
    if strategy in RULES:
        chosen = [min(pool, key=lambda c: RULES[strategy](c, size, size, size))]
    for config in chosen:
        registry.register_kernel(config)
    A, B = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    result = Dispatcher(registry).run(A, B, size, size, size)
    print(
        f"{size:>5} {strategy:<8} {result.kernel_name} on {result.device}: {result.time_ms:.3f} ms"
    )
    if not ck.validate(ck.gemm, result.output, A, B):
        sys.exit("The result is wrong")
