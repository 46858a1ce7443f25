"""Checks and times each kernel and schedule on each problem: the work of `ck-tile bench`."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import __version__, _measure
from .._attention_problem import SIZES, AttentionProblem
from .._conv_problem import ConvProblem
from .._dispatcher import Dispatcher
from .._errors import BuildError, ConfigError, DeviceError, UnsupportedError
from .._generator.config import KernelConfig, is_wildcard
from .._kernel import Kernel, compile_all, last_kernel
from .._lookup import covered
from .._problems import GemmProblem, Problem
from .._progress import progress_bar
from .._registry import Registry
from .._schedules import Schedule
from .._selection import select
from .attention_workload import AttentionWorkload
from .conv_workload import ConvWorkload
from .timing import cache_flusher
from .timings import Timings
from .validation import Validation
from .workload import GemmWorkload, Workload

FORMAT_VERSION = 1

AnyProblem = GemmProblem | ConvProblem | AttentionProblem
Choice = Kernel | KernelConfig | str
"""The text is "auto" or "all"."""
# What a result's entry says of its problem, beyond its text.
_FIELDS = {
    "gemm": ("m", "n", "k", "dtype", "layout"),
    "conv": ("op", "x_shape", "w_shape", "dtype", "layout"),
    "attention": ("op", *SIZES, "dtype"),
}


@dataclass(frozen=True)
class Row:
    problem: Problem
    kernel: str
    schedule: str
    bytes: int = 0
    flops: int = 0
    validation: Validation | None = None
    timings: Timings | None = None
    """A wrong result is not timed."""
    refusal: str = ""
    failure: str = ""

    @property
    def tflops(self) -> float | None:
        return self._rate(self.flops / 1e12)

    @property
    def gb_per_second(self) -> float | None:
        return self._rate(self.bytes / 1e9)

    def _rate(self, amount: float) -> float | None:
        return amount / self.timings.median if self.timings and self.timings.median else None


class Survey:
    def __init__(
        self,
        device: str,
        *,
        warmup: int,
        repeat: int,
        timer: str | None,
        flush_cache: bool | None,
        validate: str | None,
    ) -> None:
        self._name = device
        self.device = _measure.device_named(device)
        own = "gpu" if self.device.is_gpu else "cpu"
        self.is_simulated = not self.device.is_gpu and self.device.arch != "cpu"
        if timer == "gpu" and own != "gpu":
            raise UnsupportedError(f"timer is 'gpu', but the {self.device.product} has no GPU time")
        self._timing = {
            "warmup": warmup,
            "repeat": repeat,
            "timer": timer or own,
            "flush_cache": self.device.is_gpu if flush_cache is None else flush_cache,
        }
        self._validate = validate or own
        # The simulator runs the plain kernel too.
        uses_own = self._validate == "gpu" and self.device.arch != "cpu"
        self._against = device if uses_own else self._validate
        if self._validate != "none":
            _measure.device_named(self._against)
        self._flusher = cache_flusher()
        self._sampled: dict[str, None] = {}

    @property
    def summary(self) -> str:
        timing = self._timing
        units = "threads" if self.device.arch == "cpu" else "compute units"
        flushed = ", caches flushed" if timing["flush_cache"] else ""
        timed = f"median of {timing['repeat']} calls, {timing['timer']} timer{flushed}"
        judge = {"cpu": "NumPy", "gpu": "the plain kernel"}.get(self._validate)
        if judge and self._sampled:
            judge += f"; {' and '.join(self._sampled)} against NumPy" * (self._validate == "gpu")
            judge += ", on sampled rows where it is large"
        return "; ".join(
            [
                f"{self.device.product}, {self.device.compute_units} {units}",
                "not timed, as its time says nothing of a GPU's" if self.is_simulated else timed,
                f"checked against {judge}" if judge else "not checked",
            ]
        )

    def run(
        self,
        problems: Sequence[AnyProblem],
        choices: Sequence[Choice],
        schedules: Sequence[Schedule | None],
        pool: Registry | None,
    ) -> Iterator[Row]:
        """`pool` is what "auto" and "all" choose from, if not from the built-in kernels."""
        with progress_bar("Measuring", len(problems), None) as advance:
            for problem in problems:
                workload = self._workload(problem)
                for schedule in schedules or [None]:
                    yield from self._rows(workload, choices, schedule or problem.schedule, pool)
                del workload  # Before the next takes its memory.
                advance()

    def _workload(self, problem: AnyProblem) -> Workload:
        if isinstance(problem, GemmProblem):
            return GemmWorkload(problem, self._name, against=self._against)
        if isinstance(problem, ConvProblem):
            self._sampled["convolution"] = None
            return ConvWorkload(problem, self._name)
        self._sampled["attention"] = None
        return AttentionWorkload(problem, self._name)

    def _rows(
        self,
        workload: Workload,
        choices: Sequence[Choice],
        schedule: Schedule | None,
        pool: Registry | None,
    ) -> Iterator[Row]:
        named = schedule._name if schedule else "auto"
        row = Row(workload.problem, "", named, workload.bytes, workload.flops)
        for choice in choices:
            try:
                problem = workload.problem._with_schedule(schedule)
                runs = self._runs(problem, schedule, choice, pool)
            except (UnsupportedError, ConfigError) as error:
                yield dataclasses.replace(row, kernel=str(choice), refusal=str(error))
                continue
            for kernel, used in runs:
                yield dataclasses.replace(row, **self._measured(workload, kernel, used))

    def _runs(
        self, problem: Problem, schedule: Schedule | None, choice: Choice, pool: Registry | None
    ) -> Sequence[tuple[Kernel | KernelConfig | None, Schedule | None]]:
        if isinstance(choice, KernelConfig) and any(map(is_wildcard, vars(choice).values())):
            return self._runs(problem, schedule, "all", self._matches(problem, choice))
        if not isinstance(choice, str):
            return [(choice, schedule)]
        if choice == "auto" and pool is None:
            return [(None, schedule)]
        found = Dispatcher(pool).explain(
            problem, self.device.arch, compute_units=self.device.compute_units
        )
        # It raises if none can serve. The schedule may be a tuned entry's.
        runs: list[tuple[Kernel, Schedule | None]] = [(found.kernel, found.schedule)]
        if choice == "all":
            runs = [(each.kernel, schedule) for each in found.ranking]
        with contextlib.suppress(BuildError):  # Each failure shows again in its own row.
            compile_all([kernel for kernel, _ in runs], simulate=self.is_simulated, progress=False)
        return runs

    def _matches(self, problem: Problem, config: KernelConfig) -> Registry:
        """With the problem's target, types, and layout or head sizes, where it gives none."""
        if isinstance(problem, ConvProblem | AttentionProblem):
            usual = {"op": problem.op, "arch": self.device.arch, "dtype": problem.dtype}
            config = _filled(config, usual)
        if isinstance(problem, ConvProblem):
            return Registry(repr(config)).add(config)
        if isinstance(problem, AttentionProblem):
            needs = {n: v for n, v in problem._needs().items() if getattr(config, n) is None}
            return Registry(repr(config)).add(covered(config, needs))
        assert isinstance(problem, GemmProblem)
        # A column-major result runs as the transposed product.
        layout = problem.layout
        if layout[2] == "c":
            layout = (layout[1::-1] + "c").translate(str.maketrans("rc", "cr"))
        chosen = dataclasses.replace(select(problem, self.device.arch).config, layout=layout)
        names = ("op", "arch", "dtype", "dtype_b", "layout", "block_scales")
        usual = {name: getattr(chosen, name) for name in names}
        return Registry(repr(config)).add(_filled(config, usual))

    def _measured(
        self,
        workload: Workload,
        kernel: Kernel | KernelConfig | None,
        schedule: Schedule | None,
    ) -> dict[str, Any]:
        found: dict[str, Any] = {"kernel": str(kernel or "auto")}
        try:
            if self._validate == "none":
                workload.run(kernel, schedule)
            else:
                found["validation"] = workload.check(kernel, schedule)
            found["kernel"] = str(last_kernel())
            if found.get("validation", True) and not self.is_simulated:
                found["timings"] = workload.time(kernel, schedule, **self._timing)
        except (UnsupportedError, ConfigError) as error:
            found["refusal"] = str(error)
        except (BuildError, DeviceError) as error:
            found |= {"failure": str(error), "validation": None}
        return found

    def document(self, rows: Sequence[Row]) -> dict[str, Any]:
        facts = ("product", "arch", "compute_units")
        return {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "device": {"name": self._name, **{name: getattr(self.device, name) for name in facts}},
            "settings": {**self._timing, "validate": self._validate},
            "results": list(map(entry_of, rows)),
        }


def _filled(config: KernelConfig, usual: dict[str, Any]) -> KernelConfig:
    """Its wildcards stay."""
    unsaid = {name: value for name, value in usual.items() if getattr(config, name) is None}
    return dataclasses.replace(config, **unsaid)


def entry_of(row: Row) -> dict[str, Any]:
    found, problem = row.validation, row.problem
    status = "refused" if row.refusal else "failed" if row.failure else "unchecked"
    names = ("median", "mean", "min", "max", "std", "samples")
    return {
        "problem": str(problem),
        **{name: getattr(problem, name) for name in _FIELDS[problem._family]},
        "kernel": row.kernel,
        "schedule": row.schedule,
        "status": status if found is None else "passed" if found else "wrong",
        "message": row.refusal or row.failure or ("" if found is None else str(found)),
        # JSON has no infinity.
        "error": found.error if found is not None and math.isfinite(found.error) else None,
        "seconds": row.timings and {name: getattr(row.timings, name) for name in names},
        "tflops": row.tflops,
        "gb_per_second": row.gb_per_second,
    }
