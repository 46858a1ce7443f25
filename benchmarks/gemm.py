"""Times ck.gemm beside its peers, on the rows of workloads.toml. Needs PyTorch.

A ratio is the peer's time over ours. The peer is cuBLAS or hipBLAS through PyTorch on a GPU, and
the faster of NumPy and PyTorch on the CPU. Each result is checked before it is timed.
"""

import argparse
import random
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from timing import DTYPES, Call, check, cpu_seconds, gpu_seconds, host_seconds, operand, workloads

import ck_tile_py as ck


def other_rows(group: str, count: int, seed: int) -> list[list[int]]:
    """Random shapes of one GPU group's kind."""
    draw = random.Random(f"{group} {seed}")
    widths = [2048, 3072, 3584, 4096, 5120, 6144, 8192, 11008, 13824, 18944]

    def row() -> list[int]:
        if group == "square":
            return [128 * round(2 ** draw.uniform(2, 6))] * 3
        if group == "prefill":
            return [256 * draw.randint(8, 24), *draw.choices(widths, k=2)]
        if group == "decode":
            return [round(2 ** draw.uniform(0, 7)), *draw.choices(widths, k=2)]
        if group == "streamk":
            return [128 * draw.randint(2, 20), 128 * draw.randint(2, 20), 8192 * draw.randint(1, 6)]
        return [draw.randint(2000, 6000), *(draw.randint(2000, 6000) | 1 for _ in "nk")]

    return [row() for _ in range(count)]


def other_cpu_rows(seed: int) -> list[list[int]]:
    """Random shapes of the CPU rows' kinds: near squares, few rows by a weight, and odd sizes."""
    draw, rows = random.Random(seed), []
    for _ in range(3):
        side = draw.choice([128, 256, 512, 1024])
        rows.append([side * draw.randint(2, 4) // 2 for _ in range(3)])
        weight = draw.choices([1024, 2048, 3072, 4096, 5120], k=2)
        rows.append([draw.choice([1, 2, 4, 8, 16, 32, 64, 128]), *weight])
        rows.append([draw.randint(100, 1500) for _ in range(3)])
    return rows


def pytorch_call(a: torch.Tensor, b: torch.Tensor, scales: dict[str, Any]) -> Call:
    if a.dtype == torch.int8:
        return partial(torch._int_mm, a, b)
    return (
        partial(torch._scaled_mm, a, b, **scales, out_dtype=torch.float16)
        if scales
        else partial(torch.mm, a, b)
    )


def best_data_parallel(ours: "partial[Any]", problem: ck.GemmProblem) -> Call:
    kernels = [estimate.kernel for estimate in ck.explain(problem).ranking]
    calls = [partial(ours, kernel=each, schedule=ck.DataParallel(True)) for each in kernels]
    times = gpu_seconds(calls, repeat=2)
    return calls[times.index(min(times))]


def measure(shape: list[int], dtype: str, options: argparse.Namespace) -> float:
    m, n, k = shape
    on_gpu = options.device == "gpu"
    where = "cuda" if on_gpu else "cpu"
    a = operand(m, k, options.layout[0], dtype, where)
    b = operand(k, n, options.layout[1], dtype, where)
    names = ("scale_a", "scale_b") if dtype == "fp8" else ()
    scales: dict[str, Any] = {name: torch.tensor(0.25, device=where) for name in names}
    schedule = ck.StreamK(persistent=True) if options.stream_k else None
    ours = partial(ck.gemm, a, b, allow_tf32=options.tf32, schedule=schedule, **scales)
    check(ours(), a, b, **ours.keywords)
    problem = ck.GemmProblem(
        m, n, k, dtype, options.layout, allow_tf32=options.tf32, schedule=schedule
    )
    choice = ck.explain(problem, None if on_gpu else "cpu")
    peers = (
        {"our own": best_data_parallel(ours, problem)}
        if options.against_data_parallel
        else {"PyTorch": pytorch_call(a, b, scales)}
    )
    if not on_gpu and dtype == "fp32":  # NumPy has BLAS for no narrower type.
        peers["NumPy"] = partial(a.numpy().__matmul__, b.numpy())
    our_time, *times = (gpu_seconds if on_gpu else cpu_seconds)([ours, *peers.values()])
    peer_time, peer = min(zip(times, peers, strict=True))

    scale, unit = (1e12, "TFLOP/s") if on_gpu else (1e9, "GFLOP/s")
    rate = 2 * m * n * k / scale
    print(
        f"{f'{m}x{n}x{k}':>18} {our_time * 1e6:9.1f} us {rate / our_time:7.1f} {unit}"
        f"  {peer:>7} {rate / peer_time:7.1f}  ratio {peer_time / our_time:5.2f}"
        f"  {choice.kernel} {choice.schedule}",
        flush=True,
    )
    return peer_time / our_time


def report_host_time() -> None:
    a, b, out = (operand(256, 256, order, "bf16", "cuda") for order in "rcr")
    # As a program spells them. A partial would add the time of unpacking its keywords.
    pairs: dict[str, list[Call]] = {
        "with out=": [lambda: ck.gemm(a, b, out=out), lambda: torch.mm(a, b, out=out)],
        "allocating": [lambda: ck.gemm(a, b), lambda: torch.mm(a, b)],
    }
    for label, calls in pairs.items():
        ours, peer = host_seconds(calls)
        print(f"host time, {label}: {ours * 1e6:.1f} us, torch.mm {peer * 1e6:.1f} us")


def report_cpu_host_time(dtype: str) -> None:
    """Of a product so small that the call is nearly all of its time."""
    a, b, out = (operand(4, 4, order, dtype, "cpu") for order in "rcr")
    peers: list[tuple[Any, list[Any]]] = [(torch.mm, [a, b, out])]
    if dtype == "fp32":
        peers.append((np.matmul, [each.numpy() for each in (a, b, out)]))
    for peer, (a, b, out) in peers:
        for label, keywords in (("with out=", {"out": out}), ("allocating", {})):
            calls = [partial(call, a, b, **keywords) for call in (ck.gemm, peer)]
            ours, theirs = host_seconds(calls, wait=lambda: None)
            print(
                f"{dtype} host time, {label}: {ours * 1e6:.2f} us,"
                f" {peer.__name__} {theirs * 1e6:.2f} us  ratio {theirs / ours:.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--dtype", nargs="+", choices=DTYPES, help="default: bf16, and fp32 on the CPU"
    )
    parser.add_argument("--layout", choices=["rcr", "rrr", "crr", "ccr"], default="rcr")
    parser.add_argument("--groups", nargs="+", default=["square", "prefill"], help="of GPU rows")
    parser.add_argument("--tf32", action="store_true", help="allow tf32, for the peer too")
    parser.add_argument(
        "--against-data-parallel",
        action="store_true",
        help="the peer is our fastest kernel that shares no tile",
    )
    parser.add_argument("--stream-k", action="store_true", help="in place of the model's schedule")
    parser.add_argument("--seed", type=int, help="as many random shapes, in place of the workloads")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = options.tf32

    on_gpu = options.device == "gpu"
    rows = workloads()
    groups = (
        {g: rows["gemm"][g] for g in options.groups} if on_gpu else {"cpu": rows["cpu"]["gemm"]}
    )
    if options.seed is not None and on_gpu:
        groups = {name: other_rows(name, len(each), options.seed) for name, each in groups.items()}
    elif options.seed is not None:
        groups = {"cpu": other_cpu_rows(options.seed)}
    print(f"{ck.devices()[on_gpu]!r}, PyTorch {torch.__version__}")
    for dtype in options.dtype or (["bf16"] if on_gpu else ["fp32", "bf16"]):
        everything = []
        for group, shapes in groups.items():
            ratios = [measure(shape, dtype, options) for shape in shapes]
            print(f"{dtype} {options.layout} {group}: geometric mean {geometric_mean(ratios):.3f}")
            everything += ratios
        if len(groups) > 1:
            print(f"{dtype} {options.layout} all: geometric mean {geometric_mean(everything):.3f}")
        if not on_gpu:
            report_cpu_host_time(dtype)
    if on_gpu:
        report_host_time()


if __name__ == "__main__":
    main()
