"""The timing methods that the benchmarks share."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Call = Callable[[], object]

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}

_ROUNDS = 6
_FLUSH_BYTES = 256 << 20


def workloads() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("workloads.toml").read_text())


def operand(rows: int, columns: int, order: str, dtype: str, device: str) -> torch.Tensor:
    """A random matrix; `order` is r for row-major and c for column-major."""
    if order == "c":
        return operand(columns, rows, "r", dtype, device).T
    return torch.randn(rows, columns, device=device, dtype=DTYPES[dtype])


def _event() -> Any:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def gpu_seconds(calls: Sequence[Call], repeat: int = 10) -> list[float]:
    """Each call's median time between events, with L2 flushed before every run.

    The calls take turns, in alternating order, so that they meet the same clocks and temperature.
    The flush also keeps the GPU busy while the host queues the call, so host time is not counted.
    """
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    for call in calls:
        call()
    runs: list[list[Any]] = [[] for _ in calls]
    turns = list(zip(calls, runs, strict=True))
    for _ in range(_ROUNDS):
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
    """Each call's median time. The calls take turns of `budget` seconds."""
    runs: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, runs, strict=True):
            if sum(times) > 50 * budget:
                continue  # Too slow to be the faster peer.
            # The previous library's threads spin for a while after its last call.
            time.sleep(0.15)
            call()
            deadline = time.perf_counter() + budget
            while (start := time.perf_counter()) < deadline:
                call()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in runs]


def host_seconds(calls: Sequence[Call], batch: int = 100) -> list[float]:
    """Each GPU call's median time to be queued, in batches too short to fill the launch queue."""
    runs: list[list[float]] = [[] for _ in calls]
    for _ in range(100):
        for call, times in zip(calls, runs, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(batch):
                call()
            times.append((time.perf_counter() - start) / batch)
    return [statistics.median(times) for times in runs]
