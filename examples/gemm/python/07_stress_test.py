"""Checks 48 configs, of all layouts and pipelines, on sizes that fill no tile."""

import argparse
import itertools
import sys

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat.ctypes_utils import (
    KernelConfig,
    detect_gpu_arch,
    setup_multiple_gemm_dispatchers,
)
from ck_tile_py.compat.gemm_utils import numpy_dtype_for

TILES = [(64, 64, 64), (128, 128, 32), (256, 128, 32)]
LAYOUTS = list(itertools.product(["row", "col"], repeat=2))
LOOPS = [
    ("compv3", "intrawave"),
    ("compv4", "intrawave"),
    ("mem", "intrawave"),
    ("mem", "interwave"),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dtype", default="fp16")
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--size", type=int, default=256)
parser.add_argument("--num-kernels", type=int, default=48, help="a sample of this many")
args = parser.parse_args()

configs = [
    KernelConfig(
        *[args.dtype] * 3,
        "fp32",
        *layout,
        "row",
        *tile,
        pipeline=pipeline,
        scheduler=scheduler,
        gfx_arch=args.arch,
    )
    for tile, layout, (pipeline, scheduler) in itertools.product(TILES, LAYOUTS, LOOPS)
]
rng = np.random.default_rng(0)
sample = sorted(rng.permutation(len(configs))[: args.num_kernels or None])
M, N, K = args.size + 8, args.size - 8, args.size + 24

passed = 0
for setup in setup_multiple_gemm_dispatchers([configs[i] for i in sample], verbose=False):
    if setup.dispatcher is None:
        sys.exit(setup.error)
    dtype = numpy_dtype_for(args.dtype, args.arch)
    A, B = (rng.uniform(-4, 4, shape).astype(dtype) for shape in [(M, K), (K, N)])
    result = setup.dispatcher.run(A, B, M, N, K)
    check = ck.validate(ck.gemm, result.output, A, B)
    print("pass" if check else "FAIL", result.kernel_name, "on", result.device, *setup.corrections)
    passed += bool(check)

print(f"{passed} of {len(sample)} passed, out of {len(configs)} configs")
sys.exit(passed != len(sample))
