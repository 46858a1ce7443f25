"""A feed-forward layer on NumPy arrays: by a runner, and by our own call with a fused epilogue."""

import argparse
import sys

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat.ctypes_utils import (
    GemmRunner,
    KernelConfig,
    Validator,
    detect_gpu_arch,
    setup_gemm_dispatcher,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--size", type=int, default=256)
args = parser.parse_args()

setup = setup_gemm_dispatcher(KernelConfig(gfx_arch=args.arch))
if setup.lib is None:
    sys.exit(setup.error)
runner = GemmRunner(setup.lib)

rng, width = np.random.default_rng(0), args.size
x = rng.standard_normal((64, width)).astype(np.float16)
up, down = (rng.standard_normal((2, 4 * width, width)) / width**0.5).astype(np.float16)
reference = np.maximum(x.astype(float) @ up.T, 0) @ down

hidden = runner.run(x, up.T)
y = runner.run(np.maximum(hidden.C, 0), down).C
fused = ck.gemm(x, up.T, activation="relu", device=hidden.device, kernel=hidden.kernel)

for name, output in {"runner": y, "fused": runner.run(fused, down).C}.items():
    is_right, worst, _ = Validator().check(output, reference)
    print(f"{name}: {output.shape} {output.dtype} on {hidden.device}, error {worst:.1e}")
    if not is_right:
        sys.exit("The result is wrong")
