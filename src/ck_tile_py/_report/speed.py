"""The rows of workloads.toml as problems, and the timing of one beside PyTorch."""

import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import _measure
from .._attention_problem import BACKWARD, FORWARD, KVCACHE, AttentionProblem
from .._conv_problem import ConvProblem
from .._families import LEFT_OUT
from .._generator.config import CONV_OPS
from .._generator.paths import WORKLOADS_FILE
from .._generator.targets import CPU
from .._lookup import kernels_of
from .._measuring.survey import AnyProblem
from .._measuring.timing import benchmark
from .._problems import GemmProblem
from . import peers
from .tasks import Entry, Task, verdict, workload_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Call = Callable[[], object]
_Groups = Iterator[tuple[str, list[AnyProblem]]]

# A turn has as many calls as fit in this time, within these bounds.
_TURN_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.1, 2, 20
# On the CPU, a library's threads spin for a while after its last call.
_PAUSE_SECONDS = 0.15


@dataclass(frozen=True)
class SpeedRow(Task):
    section = "speed"
    # MIOpen compiles and tries many kernels for a new layer.
    patience = 900
    group: str
    problem: AnyProblem
    rounds: int

    def heading(self) -> Entry:
        return {"group": self.group, "problem": str(self.problem)}

    def run(self, device: str) -> Iterator[Entry]:
        workload = workload_of(self.problem, device)
        found = workload.check()
        outcome = verdict(found.error, str(found))
        if not found:
            yield outcome
            return
        (seconds,) = self._seconds([workload.run], workload.device)
        yield outcome | self._rates(seconds)
        if peer := peers.call_for(self.problem, workload.device):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                peer()  # It may search for its kernel.
                seconds, theirs = self._seconds([workload.run, peer], workload.device)
            yield self._rates(seconds) | {"pytorch_seconds": theirs, "ratio": theirs / seconds}

    def _rates(self, seconds: float) -> Entry:
        return {"seconds": seconds, "tflops": self.problem.flops / seconds / 1e12}

    def _seconds(self, calls: list[_Call], device: _measure.Device) -> list[float]:
        """Each one's median. They take turns, so as to meet the same clocks and temperature."""
        options: dict[str, Any] = {"timer": "gpu" if device.is_gpu else "cpu"}
        options["flush_cache"] = device.is_gpu
        samples: list[list[float]] = [[] for _ in calls]
        turns = list(zip(calls, samples, strict=True))
        for _ in range(self.rounds if len(calls) > 1 else 1):
            turns.reverse()
            for call, times in turns:
                time.sleep(0 if device.is_gpu else _PAUSE_SECONDS)
                once = benchmark(call, 1, 1, **options).median
                count = int(min(max(_TURN_SECONDS / once, _FEWEST_CALLS), _MOST_CALLS))
                times += benchmark(call, 1, count, **options).samples
        return list(map(statistics.median, samples))


def workloads() -> dict[str, Any]:
    return tomllib.loads(WORKLOADS_FILE.read_text(encoding="utf-8"))


def speed_rows(arch: str, quick: bool) -> list[Task]:
    """If quick, only the smallest row of each group."""
    rows: list[Task] = []
    for group, problems in _cpu_groups() if arch == CPU else _gpu_groups(arch):
        if problems[0]._family not in LEFT_OUT:
            chosen = [min(problems, key=lambda problem: problem.flops)] if quick else problems
            rows += [SpeedRow(group, problem, 1 if quick else 4) for problem in chosen]
    return rows


def _cpu_groups() -> _Groups:
    tables = workloads()["cpu"]
    for dtype in ("fp32", "bf16"):
        yield f"gemm {dtype}", [GemmProblem(m, n, k, dtype) for m, n, k in tables["gemm"]]
        for op in CONV_OPS:
            yield f"{op} {dtype}", [_conv(row, op, dtype) for row in tables["conv"]]
        yield f"attention {dtype}", [_attention(row, FORWARD, dtype) for row in tables["attention"]]


def _gpu_groups(arch: str) -> _Groups:
    tables = workloads()
    # The GPU's own encoding, if it has one.
    types = {kernel.config.dtype for kernel in kernels_of(arch).values() if kernel.op == "gemm"}
    for dtype in ("bf16", *(each for each in ("fp8", "fp8_fnuz") if each in types)):
        for name, rows in tables["gemm"].items():
            if dtype == "bf16" or name != "unaligned":
                yield f"gemm {name} {dtype}", [GemmProblem(m, n, k, dtype) for m, n, k in rows]
    batched, grouped = (tables["variants"][name] for name in ("batched", "grouped"))
    yield "gemm batched bf16", [GemmProblem(m, n, k, "bf16", batch=b) for b, m, n, k in batched]
    yield "gemm grouped bf16", [GemmProblem(m, n, k, "bf16", groups=g) for g, m, n, k in grouped]
    for name, rows in tables["conv"].items():
        for op in CONV_OPS:
            yield f"{op} {name} bf16", [_conv(row, op, "bf16") for row in rows]
    for op, name in ((FORWARD, "prefill"), (BACKWARD, "prefill"), (KVCACHE, "decode")):
        rows = tables["attention"][name]
        yield f"{op} {name} bf16", [_attention(row, op, "bf16") for row in rows]


def _conv(row: list[int], op: str, dtype: str) -> ConvProblem:
    images, filters, channels, *taps, height, width, stride, pad_y, pad_x, groups = row
    shapes = (images, height, width, channels), (filters, *taps, channels // groups)
    return ConvProblem(*shapes, dtype, op=op, stride=stride, padding=(pad_y, pad_x), groups=groups)


def _attention(row: list[int], op: str, dtype: str) -> AttentionProblem:
    batch, heads, heads_kv, queries, keys, size, causal = row
    # PyTorch's backward pass is not deterministic either.
    options: dict[str, Any] = {"causal": bool(causal), "deterministic": op != BACKWARD}
    return AttentionProblem(
        batch, heads, queries, keys, size, dtype, op=op, heads_kv=heads_kv, **options
    )
