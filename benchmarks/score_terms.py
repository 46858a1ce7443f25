"""Times attention's forward pass with each score term on a GPU, against the same call with none.

Each result is checked on sampled rows before it is timed.
"""

from functools import partial
from typing import Any

import torch
from attention import require_right
from timing import gpu_seconds, workloads

import ck_tile_py as ck
from ck_tile_py._attention_validation import attention_error_ratios


def costs_of(row: list[int]) -> dict[str, float]:
    batch, heads, kv_heads, queries, keys, dim, causal = row
    normal = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    q, (k, v) = normal(batch, heads, queries, dim), normal(2, batch, kv_heads, keys, dim)
    terms: dict[str, dict[str, Any]] = {
        "bias": {"bias": normal(queries, keys)},
        "ALiBi": {"alibi_slopes": torch.rand(heads, device="cuda") / 64},
        "soft cap": {"softcap": 30.0},
        "dropout": {"dropout": 0.1, "seed": 1},
    }
    plain = partial(ck.attention, q, k, v, causal=bool(causal))
    calls = [partial(plain, **options) for options in terms.values()]
    for call in calls:
        require_right(attention_error_ratios(call(), *call.args, rows=4, **call.keywords))
    alone, *times = gpu_seconds([plain, *calls], repeat=2)
    return {name: seconds / alone for name, seconds in zip(terms, times, strict=True)}


def main() -> None:
    torch.manual_seed(0)
    print(f"{ck.devices()[1]!r}. The time with a term, over that with none:")
    for row in workloads()["attention"]["prefill"]:
        costs = "  ".join(f"{name} {cost:.2f}" for name, cost in costs_of(row).items())
        print(f"{'x'.join(map(str, row)):>28}  {costs}", flush=True)


if __name__ == "__main__":
    main()
