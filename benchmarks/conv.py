"""Times convolution beside PyTorch's, on the rows of workloads.toml.

A ratio is the peer's time over ours. On a GPU the peer is cuDNN with its search on. Each result is
checked against float64 on a few images, or filters, before it is timed.
"""

import argparse
import random
from functools import partial
from statistics import geometric_mean
from typing import Any

import torch
from timing import DTYPES, Call, cpu_seconds, gpu_seconds, workloads

import ck_tile_py as ck

DIRECTIONS = ("forward", "data", "weight")
_ROUNDOFF = {torch.float32: 2.0**-24, torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}


def other_rows(seed: int) -> list[list[int]]:
    """Random layers of the same kind as the classic ones."""
    draw, rows = random.Random(seed), []
    for _ in range(12):
        length = draw.choice([7, 14, 17, 28, 35, 56])
        widths = [width for width in (64, 128, 192, 256, 384, 512, 1024) if width * length < 15000]
        taps, stride = draw.choice([1, 3, 3]), draw.choice([1, 1, 2])
        sizes = [draw.choice([64, 128, 256]), *draw.choices(widths[-4:], k=2)]
        rows.append([*sizes, taps, taps, length, length, stride, taps // 2, taps // 2, 1])
    return rows


def other_narrow_rows(seed: int) -> list[list[int]]:
    """A random stem, layer of many groups and depthwise layer."""
    draw = random.Random(seed)

    def row(filters: int, channels: int, taps: int, length: int, stride: int) -> list[int]:
        sizes = [draw.choice([64, 128, 256]), filters, channels, taps, taps, length, length]
        return [*sizes, stride, taps // 2, taps // 2]

    wide, deep = draw.choice([128, 256, 512]), draw.choice([96, 144, 384])
    return [
        [*row(draw.choice([32, 64, 96]), 3, draw.choice([3, 5, 7]), draw.choice([160, 256]), 2), 1],
        [*row(wide, wide, 3, 7168 // wide, 1), 32],
        [*row(deep, deep, draw.choice([3, 5, 7]), draw.choice([14, 28, 56]), 1), deep],
    ]


def for_cpu(row: list[int]) -> list[int]:
    """The same layer on a thirty-second of the images."""
    return [row[0] // 32, *row[1:]]


def pytorch_result(direction: str, x: Any, w: Any, dy: Any, options: dict[str, Any]) -> Any:
    if direction == "forward":
        return torch.nn.functional.conv2d(x, w, **options)
    wanted = [direction == "data", direction == "weight", False]
    geometry = [options["stride"]] * 2, options["padding"], [1, 1], False, [0, 0], options["groups"]
    return torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)[wanted[1]]


def check(result: Any, direction: str, x: Any, w: Any, dy: Any, options: dict[str, Any]) -> None:
    ends = [0, -1]
    if direction == "weight":
        # The first and the last channel of x, each with its group's filters.
        count = len(w) // options["groups"]
        result = torch.cat([result[:count, :1], result[-count:, -1:]])
        x, w, dy = x[:, ends], result, torch.cat([dy[:, :count], dy[:, -count:]], 1)
        options, terms = {**options, "groups": 2}, dy[:, 0].numel()
    else:
        result, x, dy, terms = result[ends], x[ends], dy[ends], w.numel() // min(w.shape[:2])
    wide = [each.double().contiguous() for each in (x, w, dy)]
    with torch.backends.cudnn.flags(enabled=False):
        exact = pytorch_result(direction, wide[0], wide[1], wide[2], options)
        sizes = pytorch_result(direction, wide[0].abs(), wide[1].abs(), wide[2].abs(), options)
    # Those of the fp32 sum add up like a random walk.
    bound = 4 * terms**0.5 * _ROUNDOFF[torch.float32] * sizes + 2.0**-25
    bound += _ROUNDOFF[result.dtype] * (exact.abs() + bound)
    if not ((result - exact).abs() <= bound).all():
        raise SystemExit(f"{ck.last_kernel()} is wrong")


def calls_of(
    row: list[int], direction: str, dtype: str, device: str, channels_first: bool
) -> "tuple[partial[Any], Call, float]":
    """Our call, which has been checked; the peer's; and their FLOPs."""
    images, filters, channels, *taps, height, width, stride, pad_y, pad_x, groups = row
    order = torch.contiguous_format if channels_first else torch.channels_last

    def tensor(*shape: int) -> torch.Tensor:
        values = torch.randn(shape, device=device, dtype=DTYPES[dtype])
        return values.contiguous(memory_format=order)

    x, w = tensor(images, channels, height, width), tensor(filters, channels // groups, *taps)
    spans = (height + 2 * pad_y - taps[0], width + 2 * pad_x - taps[1])
    dy = tensor(images, filters, *(span // stride + 1 for span in spans))
    options: dict[str, Any] = {"stride": stride, "padding": (pad_y, pad_x), "groups": groups}
    calls: dict[str, partial[Any]] = {
        "forward": partial(ck.conv, x, w),
        "data": partial(ck.conv_backward_data, dy, w, x.shape),
        "weight": partial(ck.conv_backward_weight, x, dy, w.shape),
    }
    ours = partial(calls[direction], layout="nchw", **options)
    check(ours(), direction, x, w, dy, options)
    peer = partial(pytorch_result, direction, x, w, dy, options)
    return ours, peer, 2 * dy.numel() * w[0].numel()


def measure(row: list[int], direction: str, dtype: str, options: argparse.Namespace) -> float:
    on_gpu = options.device == "gpu"
    device = "cuda" if on_gpu else "cpu"
    ours, peer, flops = calls_of(row, direction, dtype, device, options.channels_first)
    our_time, peer_time = gpu_seconds([ours, peer], 5) if on_gpu else cpu_seconds([ours, peer])
    rate, unit = (flops / 1e12, "TFLOP/s") if on_gpu else (flops / 1e9, "GFLOP/s")
    print(
        f"{'x'.join(map(str, row)):>36} {our_time * 1e6:9.1f} us {rate / our_time:6.1f} {unit}"
        f"  peer {peer_time * 1e6:9.1f} us  ratio {peer_time / our_time:5.2f}  {ck.last_kernel()}",
        flush=True,
    )
    return peer_time / our_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument(
        "--dtype", nargs="+", choices=DTYPES, help="default: bf16, and fp32 on the CPU"
    )
    parser.add_argument("--directions", nargs="+", choices=DIRECTIONS, default=DIRECTIONS)
    parser.add_argument(
        "--groups", nargs="+", help="default: classic and narrow, or cpu on the CPU"
    )
    parser.add_argument("--channels-first", action="store_true", help="for the peer too")
    parser.add_argument("--seed", type=int, help="random layers in place of the workloads")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    on_gpu, tables = options.device == "gpu", workloads()
    known = tables["conv"]
    if options.seed is not None:
        known = {"classic": other_rows(options.seed), "narrow": other_narrow_rows(options.seed)}
    if not on_gpu:
        known = {name: [for_cpu(row) for row in rows] for name, rows in known.items()}
        known["cpu"] = tables["cpu"]["conv"]
    usual = ["classic", "narrow"] if on_gpu or options.seed is not None else ["cpu"]
    groups = {name: known[name] for name in options.groups or usual}
    print(f"{ck.devices()[on_gpu]!r}, PyTorch {torch.__version__}")
    for dtype in options.dtype or (["bf16"] if on_gpu else ["fp32", "bf16"]):
        for group, rows in groups.items():
            for direction in options.directions:
                mean = geometric_mean(measure(row, direction, dtype, options) for row in rows)
                print(f"{dtype} {group} {direction}: geometric mean {mean:.3f}", flush=True)


if __name__ == "__main__":
    main()
