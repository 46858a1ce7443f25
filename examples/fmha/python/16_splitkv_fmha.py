"""Inference with a KV cache: split-KV, paged KV, batch prefill, and append-KV with RoPE."""

from typing import Any

import numpy as np
from _checking import check, normal, runner_of, small_config, tensors

import ck_tile_py as ck
from ck_tile_py.compat.fmha_utils import FmhaProblem

# One kernel serves the four families.
runner = runner_of(small_config(family="fwd_splitkv", tile_m0=16, wave_m0=1, wave_n0=2))
prob = FmhaProblem(2, 4, 2, 3, 200, 64, 64)
Q, K, V = tensors(prob)
lengths = [200, 77]
expected = ck.reference.attention_kvcache(Q, K, V, lengths, causal=True)

for family in ("splitkv", "pagedkv", "batch_prefill"):
    result = runner.run(
        Q, K, V, prob, mask_type=2, api_family=family, num_splits=4, page_size=16, seqlens_k=lengths
    )
    check(family, result, expected)

# A server's own pool of pages, (page, head, row, dim), with a row of the table for each sequence.
k_pool, v_pool = np.zeros((2, 6, 2, 16, 64), np.float16)
table = [[4, 1, 5], [2]]
angles = np.arange(48)[:, None] / 10000 ** (np.arange(32) / 32)
rope: dict[str, Any] = {"rotary_cos": np.cos(angles).astype(np.float32)}
rope["rotary_sin"] = np.sin(angles).astype(np.float32)

held = np.array([30, 0])
for step in range(2):
    new_k, new_v = normal((2, 2, 3, 64)), normal((2, 2, 3, 64))
    expected = ck.reference.attention_kvcache(
        Q, k_pool, v_pool, held, k_new=new_k, v_new=new_v, block_table=table, causal=True, **rope
    )
    cache: dict[str, Any] = {
        "k_cache": k_pool,
        "v_cache": v_pool,
        "cache_lengths": held,
        "block_table": table,
    }
    flags: dict[str, Any] = {
        "mask_type": 2,
        "api_family": "appendkv",
        "seqlen_knew": 3,
        "rope_type": "half",
    }
    check(
        f"appendkv, step {step}",
        runner.run(Q, new_k, new_v, prob, **flags, **cache, **rope),
        expected,
    )
    held += 3
assert np.array_equal(v_pool[2, :, 3:6], new_v[1])
