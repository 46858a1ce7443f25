"""Runs each operation on a device, and checks it against float64."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import _runtime, reference
from ._attention import attention, attention_backward, attention_kvcache
from ._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)
from ._conv import conv, conv_backward_data, conv_backward_weight
from ._conv_validation import conv_error_ratio
from ._devices import built_targets, devices
from ._elementwise import add
from ._errors import BuildError, DeviceError
from ._families import LEFT_OUT
from ._gemm import gemm, grouped_gemm
from ._kernel import last_kernel
from ._schedules import StreamK
from ._validation import error_ratio, gemm_error_ratio, grouped_error_ratio, random_array

_DTYPES = ("fp16", "bf16", "fp32")
# The result's rows that are checked. Their number keeps the float64 product small.
_CHECKED_ROWS = 256

_Draw = Callable[[tuple[int, ...], str], Any]


@dataclass(frozen=True)
class Outcome:
    problem: str
    kernel: str = ""
    error: float = math.inf
    """As a share of the allowed error."""
    speed: str = ""
    failure: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= 1


@dataclass(frozen=True)
class Case:
    problem: str
    run: Callable[..., Any]
    check: Callable[[Any], float]
    work: float
    unit: str


def default_devices() -> list[str]:
    simulators = [f"sim:{target}" for target in built_targets() if target.startswith("gfx")]
    return [*(device.name for device in devices()), *simulators]


def require(device: str) -> None:
    """Raises unless the device is there."""
    nothing = np.empty(0, np.float32)
    add(nothing, nothing, device=device)


def run_on(device: str) -> Iterator[Outcome]:
    simulated = device.startswith("sim:")
    for case in cases(256 if simulated else 1024 if device == "cpu" else 4096):
        try:
            error = case.check(case.run(device=device))
            kernel = str(last_kernel())
            speed = (
                "" if simulated else f"{case.work / _seconds(case, device) / 1e9:,.0f} {case.unit}"
            )
        except (BuildError, DeviceError) as failure:
            yield Outcome(case.problem, failure=str(failure))
        else:
            yield Outcome(case.problem, kernel, error, speed)


def cases(size: int) -> Iterator[Case]:
    families = {
        "gemm": _gemm_cases,
        "conv": _conv_cases,
        "attention": _attention_cases,
        "elementwise": _add_cases,
    }
    for family, cases_of in families.items():
        if family not in LEFT_OUT:
            yield from cases_of(size, partial(random_array, np.random.default_rng(0)))


def _gemm_cases(size: int, draw: _Draw) -> Iterator[Case]:
    def gemm_case(label: str, a: Any, b: Any, **epilogue: Any) -> Case:
        (m, k), n = a.shape, b.shape[1]
        rows = np.unique(np.linspace(0, m - 1, _CHECKED_ROWS).astype(int))
        return Case(
            f"gemm {m}x{n}x{k} {label}",
            partial(gemm, a, b, **epilogue),
            lambda result: gemm_error_ratio(result[rows], a[rows], b, **epilogue),
            2.0 * m * n * k,
            "GFLOP/s",
        )

    def grouped_case(dtype: str, rows: list[int], n: int, k: int) -> Case:
        offsets = np.cumsum([0, *rows])
        a, b = draw((sum(rows), k), dtype), draw((len(rows), n, k), dtype).swapaxes(1, 2)
        return Case(
            f"gemm {len(a)}x{n}x{k} {dtype} rcr, {len(rows)} groups",
            partial(grouped_gemm, a, b, offsets=offsets),
            lambda result: grouped_error_ratio(result, a, b, offsets=offsets),
            2.0 * len(a) * n * k,
            "GFLOP/s",
        )

    for dtype in _DTYPES:
        yield gemm_case(f"{dtype} rcr", draw((size, size), dtype), draw((size, size), dtype).T)
    m, n, k = size // 2 + 1, size // 2 - 3, size // 2 + 5
    a, b, bias = draw((k, m), "bf16").T, draw((k, n), "bf16"), draw((n,), "bf16")
    yield gemm_case("bf16 crr, bias, gelu", a, b, bias=bias, alpha=k**-0.5, activation="gelu")
    half = size // 2
    a, b = draw((size // 16, 4 * size), "fp16"), draw((size // 4, 4 * size), "fp16").T
    yield gemm_case("fp16 rcr, Stream-K", a, b, schedule=StreamK())
    a, b = draw((half, half), "fp8"), draw((half, half), "fp8").T
    yield gemm_case("fp8 rcr, scales", a, b, scale_a=0.5, scale_b=draw((1, half), "fp32"))
    yield gemm_case("int8 rcr", draw((half, half), "int8"), draw((half, half), "int8").T)
    yield grouped_case("bf16", [size // 8 + 3, 0, size // 4, 1], half, half)


def _conv_cases(size: int, draw: _Draw) -> Iterator[Case]:
    images, width = max(size // 256, 2), size // 16
    length = 7 if size <= 256 else 27

    def case(
        function: Callable[..., Any],
        dtype: str,
        x_shape: tuple[int, ...],
        w_shape: tuple[int, ...],
        words: str = "",
        **options: Any,
    ) -> Case:
        op, stride = function.__name__, options.get("stride", 1)
        options["padding"] = "same"
        pixels = (x_shape[0], *(-(-each // stride) for each in x_shape[1:-1]))
        x, w, dy = (draw(shape, dtype) for shape in (x_shape, w_shape, (*pixels, w_shape[0])))
        operands = {
            "conv": (x, w),
            "conv_backward_data": (dy, w, x_shape),
            "conv_backward_weight": (x, dy, w_shape),
        }[op]
        sizes = " by ".join("x".join(map(str, shape)) for shape in (x_shape, w_shape))
        return Case(
            f"{op} {sizes} {dtype}{words}",
            partial(function, *operands, **options),
            lambda result: conv_error_ratio(op, result, *operands, rows=_CHECKED_ROWS, **options),
            2.0 * math.prod(pixels) * w.size,
            "GFLOP/s",
        )

    x, w = (images, length, length, width), (width, 3, 3, width)
    fused = {"bias": draw((width,), "fp32"), "activation": "relu"}
    yield case(conv, "fp16", x, w, ", bias, relu", **fused)
    yield case(conv_backward_data, "bf16", x, w, ", stride 2", stride=2)
    yield case(conv_backward_weight, "bf16", x, w)
    yield case(conv, "fp32", (images, 5, 6, length, 12), (20, 3, 3, 3, 6), ", 2 groups", groups=2)
    yield case(conv, "fp16", x, (width, 7, 7, 1), ", depthwise", groups=width)
    stem = (images, 4 * length, 4 * length, 3), (64, 7, 7, 3)
    yield case(conv, "bf16", *stem, ", stride 2", stride=2)


def _attention_cases(size: int, draw: _Draw) -> Iterator[Case]:
    heads, length = max(size // 256, 2), size // 2 + 3

    def case(
        label: str,
        function: Callable[..., Any],
        ratios: Callable[..., dict[str, float]],
        work: tuple[float, str],
        *arrays: Any,
        **options: Any,
    ) -> Case:
        return Case(
            f"{function.__name__} {label}",
            partial(function, *arrays, **options),
            lambda result: max(ratios(result, *arrays, rows=_CHECKED_ROWS, **options).values()),
            *work,
        )

    def flops(products: int, q: Any, options: dict[str, Any]) -> tuple[float, str]:
        return products * q.size * length * (1 if options.get("causal") else 2), "GFLOP/s"

    def forward_case(dtype: str, dim: int, words: str, **options: Any) -> Case:
        q, k, v = (draw((1, count, length, dim), dtype) for count in (heads, 2, 2))
        label, work = f"{heads}x{length}x{dim} {dtype}{words}", flops(2, q, options)
        ratios = attention_error_ratios
        return case(label, attention, ratios, work, q, k, v, return_lse=True, **options)

    def backward_case(dtype: str, dim: int, words: str, **options: Any) -> Case:
        dout, q, k, v = (draw((1, count, length, dim), dtype) for count in (heads, heads, 2, 2))
        out, lse = reference.attention(q, k, v, return_lse=True, **options)
        arrays = dout, q, k, v, out.astype(q.dtype), lse.astype(np.float32)
        label, work = f"{heads}x{length}x{dim} {dtype}{words}", flops(5, q, options)
        return case(label, attention_backward, backward_error_ratios, work, *arrays, **options)

    def decode_case(dtype: str, batch: int, page_size: int) -> Case:
        pages = -(-length // page_size)
        q, k, v = (draw((batch, count, 1, 128), dtype) for count in (8, 2, 2))
        caches = [draw((batch * pages, 2, page_size, 128), dtype) for _ in "kv"]
        lengths, angles = length - 1 - np.arange(batch), draw((length, 64), "fp32")
        return case(
            f"{batch}x8x{length}x128 {dtype}, pages, rotary",
            attention_kvcache,
            kvcache_error_ratios,
            (2.0 * lengths.sum() * k[0].nbytes, "GB/s"),
            *(q, *caches, lengths),
            k_new=k,
            v_new=v,
            block_table=np.arange(batch * pages).reshape(pages, batch).T,
            rotary_cos=np.cos(angles),
            rotary_sin=np.sin(angles),
        )

    yield forward_case("fp16", 128, "")
    yield forward_case("bf16", 64, ", causal", causal=True)
    terms = {"bias": draw((length,), "fp32"), "softcap": 5.0, "dropout": 0.1, "seed": 1}
    yield forward_case("fp32", 40, ", bias, soft cap, dropout", **terms)
    yield forward_case("fp8", 128, ", descale", descale=(0.5, 1.0, 2.0))
    yield backward_case("bf16", 64, ", causal", causal=True)
    yield decode_case("bf16", size // 64, 16)


def _add_cases(size: int, draw: _Draw) -> Iterator[Case]:
    def add_case(dtype: str, x: Any, y: Any) -> Case:
        return Case(
            f"add {x.size} {dtype}",
            partial(add, x, y),
            # The fp32 sum is rounded too.
            lambda result: error_ratio(
                result, reference.add(x, y), 2.0**-24 * abs(reference.add(x, y))
            ),
            3.0 * x.nbytes,
            "GB/s",
        )

    for dtype in _DTYPES:
        yield add_case(dtype, draw((size * size + 1,), dtype), draw((size * size + 1,), dtype))


def _seconds(case: Case, device: str) -> float:
    """The least of a few runs. A GPU's own clock leaves out the copies of host arrays."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        case.run(device=device)
        elapsed = time.perf_counter() - start
        times.append(elapsed if device == "cpu" else _runtime.latest_staged_seconds())
    return min(times)
