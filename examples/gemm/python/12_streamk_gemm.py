"""Stream-K with each reduction, on a deep product whose few tiles would leave a GPU idle."""

import argparse
import sys

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat import gemm_utils

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-m", type=int, default=256)
parser.add_argument("-n", type=int, default=256)
parser.add_argument("-k", type=int, default=8192)
parser.add_argument("--persistent", action="store_true")
parser.add_argument("--arch")
args = parser.parse_args()

common = {"gfx_arch": args.arch, "persistent": args.persistent}
configs = [gemm_utils.GemmKernelConfig(**common)] + [
    gemm_utils.GemmKernelConfig(**common, variant="stream_k", reduction_strategy=reduction)
    for reduction in ("atomic", "linear", "tree")
]
problem, rng = gemm_utils.GemmProblem(args.m, args.n, args.k), np.random.default_rng(0)
A = rng.standard_normal((args.m, args.k)).astype(np.float16)
B = rng.standard_normal((args.k, args.n)).astype(np.float16)

# The schedule is an argument of the call, so all four are one compiled kernel.
for path in gemm_utils.setup_multiple_gemm_dispatchers(configs, verbose=False):
    if path is None:
        sys.exit("A kernel did not build")
    result = gemm_utils.GpuGemmRunner(path).run(A, B, problem)
    check = ck.validate(ck.gemm, result.output, A, B)
    print(f"{result.kernel_name} on {result.device}: {result.time_ms:.3f} ms; {check}")
    if not check:
        sys.exit("The result is wrong")
