"""Checks a config against the rules, and results against a reference in two ways."""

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
    validate_kernel_config,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch", default=detect_gpu_arch())
parser.add_argument("--rtol", type=float, default=1e-3)
parser.add_argument("--atol", type=float, default=1e-2)
args = parser.parse_args()

config = KernelConfig(tile_m=120, gfx_arch=args.arch)
validate_kernel_config(config).print_result()
setup = setup_gemm_dispatcher(config)  # It applies those fixes.
if setup.lib is None:
    sys.exit(setup.error)

rng, validator = np.random.default_rng(0), Validator(args.rtol, args.atol)
cases = {
    "identity": (np.eye(128), rng.standard_normal((128, 128))),
    "random": (rng.standard_normal((256, 128)), rng.standard_normal((128, 256))),
    "ragged": (rng.standard_normal((129, 72)), rng.standard_normal((72, 33))),
}
for name, operands in cases.items():
    A, B = (each.astype(np.float16) for each in operands)
    C = GemmRunner(setup.lib).run(A, B).C
    is_close, worst, mean = validator.check(C, validator.compute_reference(A, B))
    strict = ck.validate(ck.gemm, C, A, B)  # Each element has a bound of its own.
    print(f"{name}: differences of at most {worst:.1e}, {mean:.1e} on average; {strict}")
    if not (is_close and strict):
        sys.exit("The result is wrong")
