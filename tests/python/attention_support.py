"""Runs attention on any device, into NaN, and compares each element with float64.

    check_forward("sim:gfx942", dtype="bf16", seq_q=70, seq_k=131, causal="bottom_right")
    check_backward("cpu", seq_q=[3, 0, 40], seq_k=[9, 4, 70], bias="hqk", return_dbias=True)
    check_kvcache("gpu", cached=[13, 200], new=1, page_size=4, rotary_pairs=16, num_splits=3)

The options are those of `forward_case` and `cache_case` in attention_cases.py. To change the data,
call those, and pass on what they give: `check_forward(device, **arguments)`.
"""

import ctypes
import functools
from contextlib import contextmanager

import numpy as np
import pytest
from attention_cases import appended, cache_case, forward_case, put
from support import DEVICES, EVERY_DEVICE, Memories, arch_of, draw, nans, needs_gpu, torch_with_gpu

import ck_tile_py as ck
from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)
from ck_tile_py._interop import dtype_name, numpy_dtype
from ck_tile_py._registry import kernels_of

# A GPU that may choose only among its `qr` kernels, which on Hopper it would often pass over.
GPU_QR = pytest.param("gpu_qr", marks=needs_gpu)
BACK_ENDS = [*DEVICES, GPU_QR]
EVERY_BACK_END = [*EVERY_DEVICE, GPU_QR]

_M_PERTURB = -6
# More than NumPy and malloc each keep of one small size.
_RECYCLED = 16


@contextmanager
def _new_memory_is_nan(sizes, torch):
    """The library allocates most results, and would get those of an earlier, right call back.

    A byte of all ones is NaN in every type.
    """
    if torch:
        blocks = [torch.full((size,), 255, dtype=torch.uint8, device="cuda") for size in sizes]
    else:
        small = [size for size in sizes if size <= 1024]
        blocks = [np.full(size, 255, np.uint8) for size in small * _RECYCLED]
    del blocks
    # glibc then fills new memory with the complement of the low byte.
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)
    mallopt(_M_PERTURB, 0x100)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)


def to_numpy(array):
    """A result on the GPU, with its type and memory order."""
    torch = torch_with_gpu()
    tensor = array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
    return tensor.view(bits).cpu().numpy().view(numpy_dtype(dtype_name(tensor.dtype, "result")))


@functools.cache
def _qr_dispatcher(arch):
    registry = ck.Registry("qr")
    for kernel in kernels_of(arch).values():
        if kernel.config.pipeline == "qr":
            registry.add(kernel)
    return ck.Dispatcher(registry)


def kernel_on(device, kernel=None):
    """The value of `kernel=` for one of EVERY_BACK_END."""
    return _qr_dispatcher(arch_of("gpu"))._passed(kernel) if device == "gpu_qr" else kernel


def by_kind(device, *, cpu, sim, gpu):
    return {"cpu": cpu, "sim": sim, "gpu": gpu}[device[:3]]


def run_attention(operation, device, arguments, written=(), result_bytes=()):
    """The results, and a copy of each argument named in `written`, which itself is restored.

    The arrays keep their strides and alignment, and on a GPU are all in its memory. No byte around
    them may change.
    """
    arguments = {**arguments, "kernel": kernel_on(device, arguments.get("kernel"))}
    device = device.removesuffix("_qr")
    memories = Memories(arguments.values(), [arguments[name] for name in written])
    torch = torch_with_gpu() if device == "gpu" else None
    given = {**arguments, "device": device}
    if torch:
        # Results are of the first input's library.
        given = {
            name: memories.mirrored(value, as_torch=name in ("q", "dout"))
            for name, value in arguments.items()
        }
    with _new_memory_is_nan(result_bytes, torch):
        returned = operation(**given)
    results = returned if isinstance(returned, tuple) else (returned,)
    if "out" in written:
        assert results[0] is given["out"]
        results = results[1:]
    results = tuple(map(to_numpy, results)) if torch else results
    return results, dict(zip(written, memories.take_written(), strict=True))


def assert_right(ratios):
    assert max(ratios.values()) <= 1, f"errors / bounds: {ratios}, by {ck.last_kernel()}"


def result_dtype(q):
    return numpy_dtype("bf16") if q.itemsize == 1 else q.dtype


def _run_forward(operation, device, kernel, arguments, place_out, written=()):
    q, v = arguments["q"], arguments.get("v", arguments.get("v_cache"))
    out = nans((*q.shape[:-1], v.shape[-1]), result_dtype(q))
    given = {**arguments, "kernel": kernel, "return_lse": True}
    sizes = out.nbytes, 4 * out[..., 0].size
    if place_out is None:
        return run_attention(operation, device, given, written, sizes)
    given["out"] = put(out, place_out)
    (lse,), changed = run_attention(operation, device, given, [*written, "out"], sizes)
    return (changed.pop("out"), lse), changed


def check_forward(device, kernel=None, *, place_out=None, rows=None, **options):
    """Returns `(out, lse)`. `place_out` has `put`'s keywords for an `out=`.

    `rows` limits the check, as for `attention_error_ratios`.
    """
    arguments = options if "q" in options else forward_case(**options)
    result, _ = _run_forward(ck.attention, device, kernel, arguments, place_out)
    assert_right(attention_error_ratios(result, rows=rows, **arguments))
    return result


def check_kvcache(device, kernel=None, *, place_out=None, rows=None, **options):
    """The same for a cache, of which only the appended rows may change. It is restored."""
    arguments = options if "q" in options else cache_case(**options)
    names = ("k_cache", "v_cache") if arguments.get("k_new") is not None else ()
    result, caches = _run_forward(ck.attention_kvcache, device, kernel, arguments, place_out, names)
    others = ~appended(arguments)
    for name, cache in caches.items():
        assert cache[others].tobytes() == arguments[name][others].tobytes(), f"{name} changed"
    assert_right(kvcache_error_ratios(result, rows=rows, **{**arguments, **caches}))
    return result


def backward_case(*, forward_on=None, place=None, **options):
    """The arguments of `ck.attention_backward`, from those of `forward_case` or from its result.

    `out` and `lse` are the reference's, rounded, or else what `ck.attention` gives on `forward_on`.
    """
    names = {"dout", "deterministic", "return_dbias", "return_dsinks"} & {*options}
    own, place = {name: options.pop(name) for name in names}, place or {}
    arguments = options if "q" in options else forward_case(place=place, **options)
    q = arguments["q"]
    if forward_on:
        (out, lse), _ = _run_forward(ck.attention, forward_on, None, arguments, None)
    else:
        out, lse = ck.reference.attention(**arguments, return_lse=True)
    results = {"out": out.astype(q.dtype), "lse": lse.astype(np.float32)}
    if "dout" not in own:
        results["dout"] = draw(out.shape, dtype_name(q.dtype, "q"), 99)
        if "cu_seqlens_q" in arguments:
            results["dout"][arguments["cu_seqlens_q"][-1] :] = np.nan
    return {**arguments, **{name: put(x, place.get(name)) for name, x in results.items()}, **own}


def check_backward(device, kernel=None, *, rows=None, **options):
    """Returns the gradients. The options are those of `backward_case`, or its result."""
    arguments = options if "lse" in options else backward_case(**options)
    names = ["q", "k", "v", *(["bias"] if arguments.get("return_dbias") else [])]
    sizes = [arguments[name].nbytes for name in names]
    given = {**arguments, "kernel": kernel}
    result, _ = run_attention(ck.attention_backward, device, given, result_bytes=sizes)
    assert_right(backward_error_ratios(result, rows=rows, **arguments))
    return result
