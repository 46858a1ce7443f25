"""Many products: one by one, in one grouped launch, and as a batch of equal sizes."""

import argparse
import sys

import numpy as np

import ck_tile_py as ck
from ck_tile_py.compat import gemm_utils

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--arch")
parser.add_argument("--max-size", type=int, default=512)
args = parser.parse_args()

size, rng = args.max_size, np.random.default_rng(0)
sizes = [(size, size, size), (size // 2, size, size // 4), (1, size // 2 + 3, size)]
As = [rng.standard_normal((m, k)).astype(np.float16) for m, _, k in sizes]
Bs = [rng.standard_normal((k, n)).astype(np.float16) for _, n, k in sizes]

configs = [
    gemm_utils.GemmKernelConfig(gfx_arch=args.arch, variant=v) for v in ("standard", "grouped")
]
plain, grouped = gemm_utils.setup_multiple_gemm_dispatchers(configs, verbose=False)
if plain is None or grouped is None:
    sys.exit("A kernel did not build")

checks = []
for A, B, mnk in zip(As, Bs, sizes, strict=True):
    result = gemm_utils.GpuGemmRunner(plain).run(A, B, gemm_utils.GemmProblem(*mnk))
    checks.append(ck.validate(ck.gemm, result.output, A, B))
    print(f"{mnk} on {result.device}: {result.time_ms:.3f} ms")

together = gemm_utils.GpuGroupedGemmRunner(grouped).run(
    As, Bs, gemm_utils.GroupedGemmProblem(sizes)
)
checks.append(ck.validate(ck.grouped_gemm, together.outputs, As, Bs))
print(f"All in one launch: {together.time_ms:.3f} ms")

# Our own API takes a batch as numpy.matmul does.
a, b = rng.standard_normal((2, 4, size // 2, size // 2)).astype(np.float16)
batch = ck.gemm(a, b.swapaxes(1, 2), device=together.device, kernel=together.kernel)
checks.append(ck.validate(ck.gemm, batch, a, b.swapaxes(1, 2)))
print(f"A batch of shape {batch.shape} by {ck.last_kernel()}")
sys.exit(0 if all(checks) else "A result is wrong")
