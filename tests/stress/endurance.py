"""Many small calls of changing shapes, and whether memory stays flat."""

import contextlib
import ctypes
import gc
import itertools
import mmap
import random
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support import torch_with_gpu

import ck_tile_py as ck

_WINDOWS = 10
# The least leak of malloc's, 32 bytes, in the rarest kind of call would be over these.
_MOST_BYTES_A_CALL, _MOST_OBJECTS_A_CALL = 0.5, 0.01
# Scratch buffers and pools grow in steps, to a limit.
_MOST_STEP = 64 << 20


class _Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


@dataclass(frozen=True)
class Usage:
    heap: int
    """The bytes that malloc has handed out."""
    objects: int
    resident: int
    on_gpu: int

    @classmethod
    def now(cls, torch):
        # NumPy and malloc each keep a few freed blocks of every small size. That would look like a
        # leak until all sizes had come up.
        for size in range(1, 1025):
            [np.empty(size, np.uint8) for _ in range(16)]
        # So would the names that Python's cache of attributes holds on to.
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        gc.collect()
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = _Mallinfo
        _, _, _, _, mapped, _, _, in_use, _, _ = mallinfo().counts
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        free = total = 0
        if torch:
            torch.cuda.synchronize()
            free, total = torch.cuda.mem_get_info()
        return cls(mapped + in_use, sys.getallocatedblocks(), resident, total - free)


def _calls(torch, size):
    """One of each kind, as functions. `size(n)` is random, from 1 to n."""

    def ones(*shape):
        if torch:
            return torch.ones(shape, dtype=torch.float16, device="cuda")
        return np.ones(shape, np.float32)

    square, images, filters = ones(64, 64), ones(2, 12, 12, 8), ones(8, 3, 3, 8)
    heads, cache = ones(2, 2, 24, 32), (ones(2, 2, 24, 32), ones(2, 2, 24, 32))
    dispatcher = ck.Dispatcher(strategy=lambda _, able: able[-1])

    def operands():
        k = size(64)
        return square[: size(64), :k], square[:k, : size(64)]

    def conv():
        c, options = size(8), {"stride": size(2), "padding": "same", "layout": "nhwc"}
        x, w = images[: size(2), : size(12), : size(12), :c], filters[: size(8), :3, : size(3), :c]
        y = ck.conv(x, w, **options)
        yield
        yield ck.conv_backward_data(y, w, x.shape, **options)
        yield ck.conv_backward_weight(x, y, w.shape, **options)

    def attention():
        dim = size(32)
        q, k = (heads[:, :, : size(24), :dim] for _ in "qk")
        out, lse = ck.attention(q, k, k, causal="top_left", return_lse=True)
        yield
        yield ck.attention_backward(out, q, k, k, out, lse, causal="top_left")
        new, caches = q[:, :, :1], (each[..., :dim] for each in cache)
        yield ck.attention_kvcache(new, *caches, [size(23), size(23)], k_new=new, v_new=new)

    def products():
        a, b = operands()
        c, name = ck.gemm(a, b), ck.last_kernel().name
        yield
        yield ck.add(c, c[0])
        yield ck.gemm(*operands(), activation=ck.Clamp(0, size(99)), schedule=ck.SplitK(size(4)))
        yield ck.gemm(a, b, kernel=name)
        yield ck.grouped_gemm(a, b[None], offsets=[0, len(a)])
        yield ck.grouped_gemm(*map(list, zip(operands(), operands(), strict=True)))
        with contextlib.suppress(ValueError):
            ck.gemm(a, square[:0])
            raise AssertionError("a bad call was not refused")
        yield
        # Freeing a weight waits for the GPU.
        yield ck.gemm(a, b if torch and size(50) > 1 else ck.preshuffle(b))
        # Few shapes, or the cache of parsed problems would take long to fill.
        yield dispatcher.gemm(square[: size(3)], square)

    while True:
        yield from itertools.chain(products(), conv(), attention())


def usage_over(count, device="cpu", after_each=lambda: None):
    """After each tenth of the calls. A GPU needs PyTorch."""
    torch = torch_with_gpu() if device == "gpu" else None
    if device != "cpu" and not torch:
        raise ValueError(f"device is {device!r}, but must be 'cpu', or a GPU that PyTorch can use")
    dice = random.Random(0)
    calls, samples = _calls(torch, lambda most: int(dice.random() * most) + 1), []
    for _ in range(_WINDOWS):
        for _ in itertools.islice(calls, count // _WINDOWS):
            after_each()
        samples.append(Usage.now(torch))
    return samples


def leaks(samples, count, *, has_gpu_alone=True):
    """A leak shows in most windows, and a cache that fills in few."""

    def usual_growth(name):
        values = [getattr(sample, name) for sample in samples]
        return statistics.median(np.diff(values)) * _WINDOWS / count

    first, last = samples[0], samples[-1]
    found = {
        "heap": usual_growth("heap") > _MOST_BYTES_A_CALL,
        "objects": usual_growth("objects") > _MOST_OBJECTS_A_CALL,
        "resident": last.resident - first.resident > _MOST_STEP,
        "on_gpu": has_gpu_alone and last.on_gpu - first.on_gpu > _MOST_STEP,
    }
    return [name for name, leaks in found.items() if leaks]
