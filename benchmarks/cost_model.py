"""Times every kernel that can serve each of some random shapes, to judge the cost model's pick."""

import argparse
import json
import random
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from timing import DTYPES, gpu_seconds, operand

import ck_tile_py as ck


def random_shape(rng: random.Random) -> list[int]:
    while True:
        m, n, k = (8 * round(2 ** rng.uniform(least, 11)) for least in (0, 3, 3))
        if m * n * k <= 2**37:
            return [m, n, k]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--json", type=Path, help="write every time, to fit the model to")
    options = parser.parse_args()

    rng = random.Random(options.seed)
    records = []
    shares = []
    for m, n, k in (random_shape(rng) for _ in range(options.shapes)):
        a, b = operand(m, k, "r", options.dtype, "cuda"), operand(k, n, "c", options.dtype, "cuda")
        kernels = [e.kernel for e in ck.explain(ck.GemmProblem(m, n, k, options.dtype)).ranking]
        calls = [partial(ck.gemm, a, b, kernel=kernel) for kernel in kernels]
        *times, peer = gpu_seconds([*calls, partial(torch.mm, a, b)], repeat=2)
        shares.append(min(times) / times[0])
        seconds = dict(zip(map(str, kernels), times, strict=True))
        records.append({"shape": [m, n, k], "peer": peer, "seconds": seconds})
    print(
        f"The pick has {fmean(shares):.3f} of the best kernel's speed; at worst {min(shares):.3f}"
    )
    if options.json:
        options.json.write_text(json.dumps(records))


if __name__ == "__main__":
    main()
