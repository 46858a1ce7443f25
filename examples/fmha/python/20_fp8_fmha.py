"""Types and head sizes: fp8 with its scales, fp32, and heads of 192 by 128."""

import ml_dtypes
import numpy as np
from _checking import check, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

prob = FmhaProblem(1, 2, 2, 40, 72, 64, 64)
wide = tensors(prob, np.float32)
expected = ck.reference.attention(*wide)
check("fp32", runner_of(small_config(data_type="fp32")).run(*wide, prob), expected, 1e-5)

# The shapes of the factors say whether each is for a tensor, a head, a block or a token.
runner = runner_of(small_config(data_type="fp8bf16", qscale="pertensor"))
for label, axes in (("fp8, a scale a tensor", (0, 1, 2, 3)), ("fp8, a scale a token", 3)):
    factors = [np.abs(x).max(axis=axes, keepdims=True) / 448 for x in wide]
    q, k, v = ((x / f).astype(ml_dtypes.float8_e4m3fn) for x, f in zip(wide, factors, strict=True))
    descale = [f[..., 0] for f in factors]
    result = runner.run(q, k, v, prob, descale=descale)
    check(label, result, ck.reference.attention(q, k, v, descale=descale), 2e-2)

prob = FmhaProblem(1, 2, 2, 40, 72, 192, 128)
Q, K, V = tensors(prob)
result = runner_of(small_config(hdim_q=192, hdim_v=128, tile_n0=32)).run(Q, K, V, prob)
check("heads of 192 by 128", result, ck.reference.attention(Q, K, V))
