"""`tune`: from what a user passes to stored winners."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from .. import _measure, _runtime
from .._attention_problem import AttentionProblem
from .._conv_problem import ConvProblem
from .._devices import Device, devices
from .._dispatcher import Dispatcher
from .._errors import BuildError, UnsupportedError
from .._explanation import Explanation
from .._generator.targets import CPU
from .._kernel import compile_all
from .._problem_text import parse_problem, problem_of_fields
from .._problems import GemmProblem, Problem
from .._progress import progress_bar
from .._registry import Registry
from . import store
from .attention import AttentionTuning
from .contest import Contest, Family
from .conv import ConvTuning
from .entries import TunedEntry, contest_of
from .gemm import GemmTuning
from .problem_files import is_path, read_problems
from .results import Trial, TuningResult, TuningResults

_FAMILIES: dict[type, Callable[[Any, int], Family]] = {
    GemmProblem: GemmTuning,
    ConvProblem: ConvTuning,
    AttentionProblem: AttentionTuning,
}


def tune(
    problems: Any,
    device: Device | str | None = None,
    *,
    registry: Registry | None = None,
    flush_cache: bool | None = None,
    only_new: bool = False,
    save: bool = True,
    progress: bool | None = None,
    on_result: Callable[[TuningResult], object] | None = None,
) -> TuningResults:
    """Checks and times the candidates for each problem, and stores each winner as it is found.

    problems: a problem, the path of a file of them or of a log, or several of those.
    device: "cpu", "gpu" or "gpu:1". The default is the first GPU, else the CPU.
    registry: the kernels that compete, compiled if need be. The default is the built-in ones.
    flush_cache: empties the caches before each timed call, as a large model's other layers do.
        By default a GPU's are, and the CPU's are not.
    only_new: leaves out the problems that have an entry for this device and these kernels.
    save: if False, the winners are only reported, and no call uses them.
    progress: shows a bar. By default only a terminal does.
    on_result: is called with each problem's result, once that is stored.
    """
    machine = _Machine.of(device)
    if flush_cache is None:
        flush_cache = machine.arch != CPU
    for name, flag in (("flush_cache", flush_cache), ("only_new", only_new), ("save", save)):
        if not isinstance(flag, bool):
            raise TypeError(f"{name} is {flag!r}, but must be True or False")
    if not (on_result is None or callable(on_result)):
        raise TypeError(f"on_result is {on_result!r}, but must be a function or None")
    distinct: dict[str, Problem] = {}
    for problem in problems_in(problems):
        distinct.setdefault(problem._key(machine.arch), problem)
    plans = _plans(distinct.values(), machine, registry)
    if save:
        store.require_known_format(machine.arch)
    if only_new:
        known = {entry._contest for entry in store.load(machine.arch)}
        plans = [plan for plan in plans if not plan.is_among(known)]
    # A kernel that fails to compile is reported with the problems that needed it.
    with contextlib.suppress(BuildError):
        compile_all({e.kernel: None for plan in plans for e in plan.explanation.ranking})

    results: list[TuningResult] = []
    has_warned = False
    with progress_bar("Tuning", len(plans), progress) as advance:
        for plan in plans:
            results.append(result := plan.run(flush_cache))
            failure = (
                store.add(machine.arch, map(plan.entry, result.trials[:1]))
                if save and result.trials
                else None
            )
            if failure and not has_warned:
                has_warned = True
                store.warn_unsaved(failure)
            if result.rejected or not result.trials:
                store.warn(f"in tuning {result}")
            if on_result:
                on_result(result)
            advance()
    return TuningResults(tuple(results), str(machine))


def problems_in(given: Any, defaults: Mapping[str, Any] | None = None) -> Iterator[Problem]:
    defaults = defaults or {}
    if isinstance(given, Problem):
        yield given
    elif isinstance(given, os.PathLike) or (isinstance(given, str) and is_path(given)):
        yield from read_problems(given, **defaults)
    elif isinstance(given, str):
        yield parse_problem(given, defaults)
    elif isinstance(given, Mapping) and given and all(isinstance(key, str) for key in given):
        yield problem_of_fields(given.items(), defaults)
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        items: list[Any] = list(given)
        if 3 <= len(items) <= 5 and isinstance(items[0], Integral):
            yield problem_of_fields(
                zip(("m", "n", "k", "dtype", "layout"), items, strict=False), defaults
            )
        else:
            for item in items:
                yield from problems_in(item, defaults)
    else:
        raise TypeError(
            f"problems has {given!r}, but must be a GemmProblem, a ConvProblem, "
            "an AttentionProblem, (m, n, k), the path of a file, or several of those"
        )


@dataclass(frozen=True)
class _Machine:
    name: str
    arch: str
    model: str
    compute_units: int

    @classmethod
    def of(cls, device: Device | str | None) -> "_Machine":
        if device is None:
            device = devices()[:2][-1]
        _measure.device_named(device)  # Raises as a call would.
        name = "gpu:0" if device == "gpu" else str(device)
        if name.startswith("sim:"):
            raise UnsupportedError(
                f"device is {name!r}, but the simulator has no times, so it cannot be tuned on; "
                "tune on the real GPU, and export the results"
            )
        index = -1 if name == "cpu" else int(name.removeprefix("gpu:"))
        _, arch, units = _runtime.cpu() if index < 0 else _runtime.gpus()[index]
        return cls(name, arch, _runtime.model_of(index), units)

    def __str__(self) -> str:
        units = "threads" if self.arch == CPU else "compute units"
        return f"{self.model} with {self.compute_units} {units}"


@dataclass(frozen=True)
class _Plan:
    """One problem's contest."""

    machine: _Machine
    explanation: Explanation
    among: tuple[str, ...]

    def run(self, flush_cache: bool) -> TuningResult:
        problem, ranking = self.explanation.problem, self.explanation.ranking
        if not ranking:
            return TuningResult(problem, (), (), None)
        family = _FAMILIES[type(problem)](problem, self.machine.compute_units)
        return Contest(problem, family, self.machine.name, flush_cache).run(ranking)

    def is_among(self, contests: set[tuple[object, ...]]) -> bool:
        m = self.machine
        key = self.explanation.problem._key(m.arch)
        return contest_of(m.arch, m.model, m.compute_units, key, self.among) in contests

    def entry(self, winner: Trial) -> TunedEntry:
        return TunedEntry(
            arch=self.machine.arch,
            device=self.machine.model,
            compute_units=self.machine.compute_units,
            problem=self.explanation.problem,
            kernel=winner.kernel.name,
            schedule=winner.schedule,
            seconds=winner.seconds,
            among=self.among,
        )


def _plans(
    problems: Iterable[Problem], machine: _Machine, registry: Registry | None
) -> list[_Plan]:
    built_in, own = Dispatcher(None, "model"), Dispatcher(registry, "model")
    plans = []
    for problem in problems:
        usual, found = (
            each.explain(problem, machine.arch, compute_units=machine.compute_units)
            for each in (built_in, own)
        )
        usual_names, names = (sorted(e.kernel.name for e in x.ranking) for x in (usual, found))
        plans.append(_Plan(machine, found, () if names == usual_names else tuple(names)))
    # One that cannot be served need not stop the others, but alone it is an error.
    if plans and not any(plan.explanation.ranking for plan in plans):
        own.select(plans[0].explanation.problem, machine.arch)
    return plans
