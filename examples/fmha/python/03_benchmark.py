"""Times and checks both passes over sweeps of length, batch, heads and head size.

In the simulator every time is NaN. CK_TILE_COMPAT_DEVICE=cpu times the CPU's kernels.
"""

import argparse
from dataclasses import replace

from _checking import check, normal, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seqlen", type=int, default=64)
parser.add_argument("--warmup", type=int, default=5)
parser.add_argument("--repeat", type=int, default=20)
parser.add_argument("--timer", choices=("gpu", "cpu"), default="gpu")
parser.add_argument("--flush-cache", action="store_true")
timing = vars(parser.parse_args())
length = timing.pop("seqlen")

forward = runner_of(small_config())
backward = runner_of(small_config(family="bwd_dq_dk_dv", tile_n0=32, bias="bias"))
base = FmhaProblem(1, 2, 2, length, length, 64, 64)
for label, prob in {
    "base": base,
    "twice as long": replace(base, seqlen_q=2 * length, seqlen_k=2 * length),
    "batch 4": replace(base, batch=4),
    "8 heads": replace(base, nhead_q=8, nhead_k=8),
    "heads of 32": replace(base, hdim_q=32, hdim_v=32),
}.items():
    (Q, K, V), dO = tensors(prob), normal(prob.o_shape())
    result = forward.run(Q, K, V, prob, **timing)
    check(f"{label}, forward", result, ck.reference.attention(Q, K, V))
    assert result.lse is not None
    gradients = backward.run_bwd(Q, K, V, result.output, result.lse, dO, prob, **timing)
    check(f"{label}, backward", gradients, ck.reference.attention_backward(dO, Q, K, V))
