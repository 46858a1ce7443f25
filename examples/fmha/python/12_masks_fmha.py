"""All that changes a score: masks, windows, a bias, ALiBi, a soft cap, sinks and dropout."""

from typing import Any

import numpy as np
from _checking import check, normal, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

runner = runner_of(small_config())
prob = FmhaProblem(2, 2, 2, 40, 72, 64, 64)
Q, K, V = tensors(prob)

# CK's flags, and the keywords of `ck.attention` that mean the same.
masks: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "top left": ({"mask_type": 1}, {"causal": "top_left"}),
    "bottom right": ({"mask_type": 2}, {"causal": "bottom_right"}),
    "window": ({"mask_type": 3, "window_left": 9, "window_right": 2}, {"window": (9, 2)}),
}
for label, (flags, ours) in masks.items():
    check(label, runner.run(Q, K, V, prob, **flags), ck.reference.attention(Q, K, V, **ours))

# CK's flags, and their values, which have the names that `ck.attention` gives them.
terms: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "any mask": ({"bias_type": 1}, {"bias": np.indices((40, 72)).sum(axis=0) % 2 == 0}),
    "bias": ({"bias_type": 1}, {"bias": normal((2, 40, 72))}),
    "ALiBi": ({"bias_type": 2}, {"alibi_slopes": [0.5, 0.125]}),
    "soft cap": ({"has_logits": 1}, {"softcap": 1.5}),
    "sinks": ({"has_sink": 1}, {"sinks": [4.0, 6.0]}),
    "dropout": ({"has_dropout": 1}, {"dropout": 0.3, "seed": 7}),
}
for label, (flags, values) in terms.items():
    result = runner.run(Q, K, V, prob, has_lse=1, **flags, **values)
    out, lse = ck.reference.attention(Q, K, V, **values, return_lse=True)
    check(label, result, out)
    assert result.lse is not None and np.allclose(result.lse, lse, atol=1e-3)
