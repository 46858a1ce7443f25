"""The timing methods that the benchmarks share."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import ck_tile_py as ck
from ck_tile_py._validation import gemm_error_ratio

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Call = Callable[[], object]

DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
    "int8": torch.int8,
}

_CHECKED_LINES = 128
_ROUNDS = 6
_FLUSH_BYTES = 256 << 20


def workloads() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())


def operand(rows: int, columns: int, order: str, dtype: str, device: str) -> torch.Tensor:
    """A random matrix; `order` is r for row-major and c for column-major."""
    if order == "c":
        return operand(columns, rows, "r", dtype, device).T
    values = torch.randn(rows, columns, device=device)
    return (values * 24 if dtype == "int8" else values).to(DTYPES[dtype])


def check(result: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **options: Any) -> None:
    """Checks a sample of rows and columns, the first and last among them."""
    rows, columns = (
        torch.linspace(0, size - 1, min(size, _CHECKED_LINES)).round().long()
        for size in result.shape
    )

    def sample(matrix: torch.Tensor, *picks: Any) -> torch.Tensor:
        # PyTorch cannot index 8-bit floats.
        bits = matrix.view(torch.int8) if matrix.element_size() == 1 else matrix
        return bits[picks[0]][:, picks[1]].view(matrix.dtype)

    if "bias" in options:
        options["bias"] = options["bias"][columns]
    if "d" in options:
        options["d"] = [sample(each, rows, columns) for each in options["d"]]
    everything = slice(None)
    a, b = sample(a, rows, everything), sample(b, everything, columns)
    error = gemm_error_ratio(sample(result, rows, columns), a, b, **options)
    if not error <= 1:
        raise SystemExit(f"{ck.last_kernel()} is wrong: {error:.3g} times the allowed error")


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def gpu_seconds(calls: Sequence[Call], repeat: int = 10, rounds: int = _ROUNDS) -> list[float]:
    """Each call's median time between events, with L2 flushed before every run.

    The calls take turns, in alternating order, so that they meet the same clocks and temperature.
    The flush also keeps the GPU busy while the host queues the call, so host time is not counted.
    """
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    for call in calls:
        call()
    runs: list[list[Any]] = [[] for _ in calls]
    turns = list(zip(calls, runs, strict=True))
    for _ in range(rounds):
        turns.reverse()
        for call, events in turns:
            for _ in range(repeat):
                start, stop = _event(), _event()
                flush.zero_()
                start.record()
                call()
                stop.record()
                events.append((start, stop))
    torch.cuda.synchronize()
    return [statistics.median(a.elapsed_time(b) for a, b in events) / 1e3 for events in runs]


def cpu_seconds(calls: Sequence[Call], budget: float = 0.1) -> list[float]:
    """Each call's median time. The calls take turns of `budget` seconds.

    On one thread it is CPU time, which other processes disturb less, and the turns are shorter.
    """
    is_alone = torch.get_num_threads() == 1
    clock, budget = (time.process_time, budget / 10) if is_alone else (time.perf_counter, budget)
    runs: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, runs, strict=True):
            if sum(times) > 50 * budget:
                continue  # Too slow to be the faster peer.
            # The previous library's threads spin for a while after its last call.
            time.sleep(0 if is_alone else 0.15)
            call()
            deadline = clock() + budget
            while (start := clock()) < deadline:
                call()
                times.append(clock() - start)
    return [statistics.median(times) for times in runs]


def host_seconds(
    calls: Sequence[Call], batch: int = 100, wait: Call = torch.cuda.synchronize
) -> list[float]:
    """Each call's median time on the host, in batches too short to fill a GPU's launch queue."""
    runs: list[list[float]] = [[] for _ in calls]
    for _ in range(100):
        for call, times in zip(calls, runs, strict=True):
            wait()
            start = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - start) / batch)
    return [statistics.median(times) for times in runs]
