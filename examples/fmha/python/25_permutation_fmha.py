"""How tensors lie: BSHD, a column-major V, padded sequences and packed ones."""

from typing import Any

import numpy as np
from _checking import check, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

runner = runner_of(small_config())
prob = FmhaProblem(2, 2, 2, 40, 72, 64, 64)
Q, K, V = tensors(prob)
expected = ck.reference.attention(Q, K, V)

q, k, v = (np.ascontiguousarray(x.swapaxes(1, 2)) for x in (Q, K, V))
check("BSHD", runner.run(q, k, v, prob, perm=0), expected.swapaxes(1, 2))
columns = np.ascontiguousarray(V.swapaxes(2, 3))
check("column-major V", runner.run(Q, K, columns, prob, is_v_rowmajor=0), expected)

# The second sequence has 25 queries and 30 keys. Its padding is never read, and its output is zero.
lengths: dict[str, Any] = {"seqlens_q": [40, 25], "seqlens_k": [72, 30]}
expected[1] = 0
expected[1:, :, :25] = ck.reference.attention(Q[1:, :, :25], K[1:, :, :30], V[1:, :, :30])
K[1, :, 30:] = V[1, :, 30:] = np.nan
check("padded", runner.run(Q, K, V, prob, **lengths), expected)

# In group mode, the tensors may be packed instead: (token, head, dim).
q, k, v, out = (
    np.concatenate([x[0], x[1, :, :count]], axis=1).swapaxes(0, 1)
    for x, count in ((Q, 25), (K, 30), (V, 30), (expected, 25))
)
check("packed", runner.run(q, k, v, prob, is_group_mode=1, **lengths), out)
