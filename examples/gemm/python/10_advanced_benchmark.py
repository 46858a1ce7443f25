"""Times one GEMM, with a choice of timer, cache flushing and data."""

import argparse
import sys

import numpy as np

from ck_tile_py.compat.ctypes_utils import KernelConfig, detect_gpu_arch, setup_gemm_dispatcher
from ck_tile_py.compat.gemm_utils import numpy_dtype_for

parser = argparse.ArgumentParser(description=__doc__)
for side in "mnk":
    parser.add_argument(f"-{side}", type=int, default=2048)
parser.add_argument("--warmup", type=int, default=5)
parser.add_argument("--repeat", type=int, default=20)
parser.add_argument("--flush-cache", action="store_true")
parser.add_argument("--timer", choices=["gpu", "cpu"], default="gpu", help="cpu counts the copies")
parser.add_argument("--init", choices=["random", "linear", "constant"], default="random")
parser.add_argument("--dtype", default="fp16")
parser.add_argument("--pipeline", default="compv4")
parser.add_argument("--arch", default=detect_gpu_arch())
args = parser.parse_args()

config = KernelConfig(*[args.dtype] * 3, pipeline=args.pipeline, gfx_arch=args.arch)
setup = setup_gemm_dispatcher(config)
if setup.dispatcher is None:
    sys.exit(setup.error)


def matrix(rows: int, columns: int) -> np.ndarray:
    values = np.ones(rows * columns)
    if args.init == "random":
        values = np.random.default_rng(rows).uniform(-2, 2, values.size)
    elif args.init == "linear":
        values = np.linspace(0, 2, values.size)
    return values.reshape(rows, columns).astype(numpy_dtype_for(args.dtype, args.arch))


A, B = matrix(args.m, args.k), matrix(args.k, args.n)
timing = {name: getattr(args, name) for name in ("warmup", "repeat", "timer", "flush_cache")}
result = setup.dispatcher.run(A, B, args.m, args.n, args.k, **timing)
if not result.success:
    sys.exit(result.error)
gigabytes = (A.nbytes + B.nbytes + result.output.nbytes) / 1e9
print(f"{result.kernel_name} on {result.device}, {len(result.times_ms)} timed calls")
print(f"{result.time_ms:.3f} ms, from {min(result.times_ms):.3f} to {max(result.times_ms):.3f}")
print(f"{result.tflops:.2f} TFLOP/s, {gigabytes / result.time_ms * 1e3:.1f} GB/s")
