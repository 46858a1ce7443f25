"""Gradients, with masks, GQA, a bias and its gradient, dropout, and bf16; bit for bit each time."""

from typing import Any

import ml_dtypes
import numpy as np
from _checking import check, normal, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

prob = FmhaProblem(2, 4, 2, 40, 56, 64, 64)
for name, dtype, tolerance in (("fp16", np.float16, 1e-2), ("bf16", ml_dtypes.bfloat16, 8e-2)):
    forward = runner_of(small_config(data_type=name))
    backward = runner_of(
        small_config(family="bwd_dq_dk_dv", data_type=name, tile_n0=32, bias="bias", dropout=True)
    )
    (Q, K, V), dO = tensors(prob, dtype), normal(prob.o_shape(), dtype)
    values: dict[str, Any] = {"bias": normal((4, 40, 56), np.float32), "dropout": 0.1, "seed": 3}
    flags: dict[str, Any] = {"mask_type": 2, "bias_type": 1, "has_dropout": True}

    saved = forward.run(Q, K, V, prob, has_lse=1, **flags, **values)
    assert saved.lse is not None, saved.error
    wanted: dict[str, Any] = {"has_dbias": True, "is_deterministic": True, "is_store_randval": True}
    first, second = (
        backward.run_bwd(Q, K, V, saved.output, saved.lse, dO, prob, **flags, **wanted, **values)
        for _ in range(2)
    )

    *expected, dbias = ck.reference.attention_backward(
        dO, Q, K, V, causal="bottom_right", return_dbias=True, **values
    )
    check(name, first, expected, tolerance)
    assert first.dbias is not None and np.allclose(first.dbias, dbias, atol=tolerance)
    assert all(map(np.array_equal, first.output, second.output))
    assert first.dropout_mask is not None
    print(f"     dropout kept {first.dropout_mask.mean():.1%} of the probabilities")
