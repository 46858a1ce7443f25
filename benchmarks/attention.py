"""Times attention beside PyTorch's, on the rows of workloads.toml.

A ratio is the peer's time over ours. On a GPU the peer is the faster of cuDNN and FlashAttention,
and on the CPU PyTorch's own choice. Each result is checked on sampled rows before it is timed.
"""

import argparse
import contextlib
import random
import warnings
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
from timing import DTYPES, Call, cpu_seconds, gpu_seconds, workloads
from torch.nn.attention import SDPBackend, sdpa_kernel

import ck_tile_py as ck
from ck_tile_py._attention_validation import attention_error_ratios, backward_error_ratios

PASSES = ("forward", "backward", "deterministic", "decode", "paged")
_GPU_PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "Flash": SDPBackend.FLASH_ATTENTION}
_CHECKED_ROWS = 24
_PAGE_SIZE = 16


def other_rows(decodes: bool, seed: int) -> list[list[int]]:
    """Random shapes of the workloads' kinds."""
    draw, rows = random.Random(seed), []
    for _ in range(4 if decodes else 12):
        dim = draw.choice([64, 128, 128, 128, 256])
        kv_heads, group = draw.choice([4, 8, 12, 16]), draw.choice([1, 1, 4, 6])
        length = draw.choice([512, 1000, 1536, 2048, 3000, 4096, 8192]) * (4 if decodes else 1)
        tokens = draw.choice([1 << 19, 1 << 21] if decodes else [1 << 17, 1 << 18, 1 << 19])
        batch = max(tokens // (length * kv_heads * (1 if decodes else group)), 1)
        queries, causal = (1, 0) if decodes else (length, draw.randrange(2))
        rows.append([batch, kv_heads * group, kv_heads, queries, length, dim, causal])
    return rows


def other_cpu_rows(decodes: bool, seed: int) -> list[list[int]]:
    """The same, at sizes that take a core about a tenth of a second at most."""
    draw, rows = random.Random(seed), []
    for _ in range(6):
        dim, group = draw.choice([64, 64, 80, 128, 128]), draw.choice([1, 1, 4])
        length = draw.choice([256, 512, 777, 1024, 1536]) * (4 if decodes else 1)
        heads = draw.choice([8, 12, 16])
        batch = 4 if decodes else max(1024 // length, 1)
        queries, causal = (1, 0) if decodes else (length, draw.randrange(2))
        rows.append([batch, heads, heads // group, queries, length, dim, causal])
    return rows


def require_right(ratios: dict[str, float]) -> None:
    if not max(ratios.values()) <= 1:
        raise SystemExit(f"{ck.last_kernel()} is wrong; errors over their bounds: {ratios}")


def pytorch_call(backend: Any, tensors: list[Any], causal: bool, dout: Any) -> Call:
    """Backward, if there is a `dout`."""

    def forward() -> torch.Tensor:
        with sdpa_kernel(backend) if backend else contextlib.nullcontext():
            q, k, v = tensors
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
            )

    if dout is None:
        return forward
    tensors = [each.detach().requires_grad_() for each in tensors]
    return partial(torch.autograd.grad, forward(), tensors, dout, retain_graph=True)


def peers_of(tensors: list[Any], causal: bool, dout: Any) -> dict[str, Call]:
    peers = {}
    for name, backend in (_GPU_PEERS if tensors[0].is_cuda else {"PyTorch": None}).items():
        # A back end that lacks this shape warns, and then raises.
        with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
            warnings.simplefilter("ignore")
            (call := pytorch_call(backend, tensors, causal, dout))()
            peers[name] = call
    return peers


def cache_call(q: Any, k: Any, v: Any, paged: bool) -> "partial[Any]":
    batch, heads, length, _ = k.shape
    lengths = torch.full((batch,), length, dtype=torch.int32, device=q.device)
    if not paged:
        return partial(ck.attention_kvcache, q, k, v, lengths)
    pages = -(-length // _PAGE_SIZE)
    table = torch.randperm(batch * pages, device=q.device).view(batch, pages)

    def pool_of(dense: torch.Tensor) -> torch.Tensor:
        whole = torch.nn.functional.pad(dense, (0, 0, 0, pages * _PAGE_SIZE - length))
        pool = dense.new_empty(batch * pages, heads, _PAGE_SIZE, dense.shape[-1])
        pool[table] = whole.view(batch, heads, pages, _PAGE_SIZE, -1).transpose(1, 2)
        return pool

    return partial(
        ck.attention_kvcache, q, pool_of(k), pool_of(v), lengths, block_table=table.int()
    )


def calls_of(
    row: list[int], kind: str, dtype: str, device: str
) -> "tuple[partial[Any], dict[str, Call]]":
    """Our call, which has been checked, and the peers'. For fp8 they take bf16."""
    batch, heads, kv_heads, queries, keys, dim, causal = row
    shapes = [(batch, heads, queries, dim), *[(batch, kv_heads, keys, dim)] * 2]
    peers_dtype = DTYPES["bf16" if dtype == "fp8" else dtype]
    tensors = [torch.randn(shape, device=device, dtype=peers_dtype) for shape in shapes]
    q, k, v = (each.to(DTYPES[dtype]) for each in tensors)
    ours, dout = partial(ck.attention, q, k, v, causal=bool(causal)), None
    if kind in ("backward", "deterministic"):
        out, lse = ours(return_lse=True)
        dout = torch.randn_like(out)
        ours = partial(ck.attention_backward, dout, q, k, v, out, lse, **ours.keywords)
        ours = partial(ours, deterministic=kind == "deterministic")
    elif kind != "forward":
        ours = cache_call(q, k, v, kind == "paged")
    # The first and the last kv head stand for all, as the check runs in float64 on the host.
    result = ours()
    for entry, head in ((0, 0), (batch - 1, kv_heads - 1)):

        def part(x: Any, entry: int = entry, head: int = head) -> Any:
            group = x.shape[1] // kv_heads
            return x[entry : entry + 1, head * group : (head + 1) * group]

        options: dict[str, Any] = {"causal": bool(causal), "rows": _CHECKED_ROWS}
        if dout is None:
            require_right(attention_error_ratios(*map(part, (result, q, k, v)), **options))
        else:
            gradients = tuple(map(part, result))
            require_right(backward_error_ratios(gradients, *map(part, ours.args), **options))
    return ours, peers_of(tensors, bool(causal), dout)


def flops_of(row: list[int], kind: str) -> float:
    batch, heads, _, queries, keys, dim, causal = row
    products = 5 if kind in ("backward", "deterministic") else 2
    return 2 * products * batch * heads * queries * keys * dim / (2 if causal else 1)


def measure(row: list[int], kind: str, dtype: str, on_gpu: bool) -> float:
    ours, peers = calls_of(row, kind, dtype, "cuda" if on_gpu else "cpu")
    calls: list[Call] = [ours, *peers.values()]
    flops = flops_of(row, kind)
    our_time, *times = (
        gpu_seconds(calls, 2 if flops > 1e12 else 8) if on_gpu else cpu_seconds(calls)
    )
    peer_time, peer = min(zip(times, peers, strict=True))
    rate, unit = (flops / 1e12, "TFLOP/s") if on_gpu else (flops / 1e9, "GFLOP/s")
    print(
        f"{'x'.join(map(str, row)):>28} {our_time * 1e6:9.1f} us {rate / our_time:6.1f} {unit}"
        f"  {peer:>7} {rate / peer_time:6.1f}  ratio {peer_time / our_time:5.2f}"
        f"  {ck.last_kernel()}",
        flush=True,
    )
    return peer_time / our_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--dtype", nargs="+", choices=DTYPES, help="default: bf16, and fp32 on the CPU"
    )
    parser.add_argument(
        "--passes",
        nargs="+",
        choices=PASSES,
        help="backward has deterministic=False; the peer of paged has a dense cache",
    )
    parser.add_argument("--seed", type=int, help="random shapes in place of the workloads")
    options = parser.parse_args()
    torch.manual_seed(0)

    on_gpu, tables = options.device == "gpu", workloads()
    print(f"{ck.devices()[on_gpu]!r}, PyTorch {torch.__version__}")
    for dtype in options.dtype or (["bf16"] if on_gpu else ["fp32", "bf16"]):
        for kind in options.passes or (PASSES if on_gpu else ["forward"]):
            decodes = kind in ("decode", "paged")
            if options.seed is not None:
                rows = (other_rows if on_gpu else other_cpu_rows)(decodes, options.seed)
            elif decodes:
                rows = tables["attention"]["decode"]
            else:
                rows = tables["attention"]["prefill"] if on_gpu else tables["cpu"]["attention"]
            ratios = [measure(row, kind, dtype, on_gpu) for row in rows]
            print(f"{dtype} {kind}: geometric mean {geometric_mean(ratios):.3f}", flush=True)


if __name__ == "__main__":
    main()
