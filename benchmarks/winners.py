"""Lists the built-in kernels that the cost model never picks, or never by 3%, on random problems.

It needs no GPU, nor the targets to be built. A problem is dense and aligned, so a kernel that is
there for odd strides may be listed although calls need it.
"""

import argparse
import itertools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ck_tile_py as ck
from ck_tile_py._generator.config import ATTENTION_OPS, BYTE_FLOATS, CONV_OPS, DTYPES_OF_OP
from ck_tile_py._lookup import kernels_of
from ck_tile_py._problems import Problem

# The problems that are ranked in full for one kernel, at most.
MOST_RANKED = 1000
# A kernel earns its place if the next best takes so many times as long, on some problem.
LEAST_LEAD = 1.03
MODEL = ck.Dispatcher(strategy="model")


def size(rng: random.Random, least: int, most: int, step: int = 1) -> int:
    """Each octave is as likely as another. Most sizes are multiples of `step`."""
    drawn = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    return drawn if rng.random() < 0.1 else -(-drawn // step) * step


def gemm_problem(rng: random.Random) -> Problem:
    dtype = rng.choice(DTYPES_OF_OP["gemm"])
    options: dict[str, Any] = {"allow_tf32": dtype == "fp32" and rng.random() < 0.3}
    if dtype in BYTE_FLOATS and rng.random() < 0.3:
        options["dtype_b"] = BYTE_FLOATS[dtype]
    if rng.random() < 0.2:
        options |= {"scale_a": "block", "scale_b": "block"}
    if rng.random() < 0.15:
        options["preshuffled"] = True
    if rng.random() < 0.2:
        options[rng.choice(["batch", "groups"])] = size(rng, 2, 256)
    m = size(rng, 1, 16384, rng.choice([1, 16, 256]))
    n, k = size(rng, 16, 32768, rng.choice([16, 256])), size(rng, 16, 32768, 16)
    return ck.GemmProblem(m, n, k, dtype, rng.choice(["rcr", "rrr", "crr", "ccr"]), **options)


def conv_problem(rng: random.Random) -> Problem:
    axes, dtype = rng.choice([1, 2, 2, 2, 3]), rng.choice(DTYPES_OF_OP["conv"])
    channels, filters, groups = size(rng, 8, 2048, 16), size(rng, 8, 2048, 16), 1
    kind = rng.choice(["dense", "dense", "dense", "stem", "grouped", "depthwise"])
    if kind == "stem":
        channels, filters = rng.choice([1, 3, 4]), size(rng, 16, 128, 16)
    elif kind != "dense":
        groups = size(rng, 8, 1024 if kind == "depthwise" else 64, 8)
        channels = filters = groups * (1 if kind == "depthwise" else rng.choice([4, 8, 16, 32]))
    taps, length = rng.choice([1, 3, 3, 5, 7]), size(rng, 7, (4096, 224, 56)[axes - 1])
    return ck.ConvProblem(
        (size(rng, 1, 256), *[length] * axes, channels),
        (filters, *[taps] * axes, channels // groups),
        dtype,
        op=rng.choice(CONV_OPS),
        stride=rng.choice([1, 1, 2]),
        padding=taps // 2,
        groups=groups,
        allow_tf32=dtype == "fp32" and rng.random() < 0.3,
    )


def attention_problem(rng: random.Random) -> Problem:
    op, heads_kv = rng.choice(ATTENTION_OPS), size(rng, 1, 32)
    keys = size(rng, 16, 65536, 16)
    queries = rng.choice([1, size(rng, 1, keys), keys])
    usual = [(64, 64), (128, 128), (256, 256), (192, 128)]
    head_dim, head_dim_v = rng.choice([*usual, (size(rng, 16, 256, 8),) * 2])
    options: dict[str, Any] = {}
    if rng.random() < 0.3:
        options[rng.choice(["bias", "alibi", "softcap", "dropout"])] = True
    if op == "attention_backward":
        options["deterministic"] = rng.random() < 0.5
    if op == "attention_kvcache":
        options["page_size"] = rng.choice([None, 1, 16, 256])
    return ck.AttentionProblem(
        size(rng, 1, 128),
        heads_kv * rng.choice([1, 1, 4, 8]),
        queries,
        keys,
        head_dim,
        rng.choice(DTYPES_OF_OP[op]),
        op=op,
        heads_kv=heads_kv,
        head_dim_v=head_dim_v,
        causal=rng.random() < 0.5 and "bottom_right",
        **options,
    )


# Each family's operations, and how its problems are drawn.
FAMILIES: dict[str, tuple[Sequence[str], Callable[[random.Random], Problem]]] = {
    "gemm": (["gemm"], gemm_problem),
    "conv": (CONV_OPS, conv_problem),
    "attention": (ATTENTION_OPS, attention_problem),
}


class Miss(NamedTuple):
    """A kernel's estimate over the winner's, on a problem."""

    ratio: float
    problem: Problem
    winner: ck.Kernel


def nearest_misses(
    losers: Sequence[ck.Kernel], picks: Sequence[tuple[Problem, ck.Kernel]], arch: str
) -> dict[ck.Kernel, Miss]:
    """Of those that could serve some problem."""

    def kind(kernel: ck.Kernel) -> tuple[object, ...]:
        return kernel.op, kernel.config.dtype

    misses: dict[ck.Kernel, Miss] = {}
    for wanted in dict.fromkeys(map(kind, losers)):
        problems = (problem for problem, winner in picks if kind(winner) == wanted)
        for problem in itertools.islice(problems, MOST_RANKED):
            best, *others = MODEL.explain(problem, arch).ranking
            for each in others:
                ratio, known = each.seconds / best.seconds, misses.get(each.kernel)
                if each.kernel in losers and (known is None or ratio < known.ratio):
                    misses[each.kernel] = Miss(ratio, problem, best.kernel)
    return misses


def greatest_lead(won: Sequence[Problem], arch: str) -> float:
    """The runner-up's estimate over the winner's. The search ends once that is enough."""
    lead = 1.0
    for problem in won[:MOST_RANKED]:
        best, *others = MODEL.explain(problem, arch).ranking
        lead = max(lead, others[0].seconds / best.seconds if others else math.inf)
        if lead >= LEAST_LEAD:
            break
    return lead


def report(arch: str, family: str, problems: Sequence[Problem]) -> None:
    kernels = [kernel for kernel in kernels_of(arch).values() if kernel.op in FAMILIES[family][0]]
    picks = [(problem, MODEL.select(problem, arch)) for problem in problems]
    wins: dict[ck.Kernel, list[Problem]] = {kernel: [] for kernel in kernels}
    for problem, winner in picks:
        wins[winner].append(problem)
    losers = [kernel for kernel in kernels if not wins[kernel]]
    print(f"{arch} {family}: {len(losers)} of {len(kernels)} win none of {len(problems)} problems")
    misses = nearest_misses(losers, picks, arch)
    for kernel in losers:
        print(f"  {kernel}")
        if miss := misses.get(kernel):
            print(f"      at best {miss.ratio:.3f} times {miss.winner}\n      on {miss.problem}")
        else:
            print("      it serves none of the problems that were ranked")
    for kernel, won in wins.items():
        if won and (lead := greatest_lead(won, arch)) < LEAST_LEAD:
            print(f"  {kernel}\n      wins {len(won)}, but by at most {lead - 1:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", nargs="+", default=["gfx942", "gfx950", "sm_90a"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--problems", type=int, default=30000, help="Of each family.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for family in options.families:
        rng = random.Random(options.seed)
        problems = [FAMILIES[family][1](rng) for _ in range(options.problems)]
        for arch in options.arch:
            report(arch, family, problems)


if __name__ == "__main__":
    main()
