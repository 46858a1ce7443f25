"""Checks and times one problem's candidates, whatever its family."""

import statistics
from collections.abc import Sequence
from typing import Protocol

from .._errors import BuildError, UnsupportedError
from .._explanation import Estimate
from .._kernel import Kernel
from .._measuring.workload import Workload
from .._problems import Problem
from .._schedules import Schedule
from .results import Rejection, Trial, TuningResult

Candidate = tuple[Kernel, Schedule]

# A candidate is timed for about this long, in at least and at most so many calls.
_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.03, 3, 20
# One call that is so many times slower than the best, and so long, rules a candidate out.
_HOPELESS_RATIO, _HOPELESS_SECONDS = 3, 1e-3
_KERNELS_REFINED = 3
# So many of those within this ratio of the best are timed again, in turns.
_FINALISTS, _FINALIST_RATIO, _FINAL_ROUNDS = 4, 1.25, 3


class Family(Protocol):
    def workload(self, device: str) -> Workload: ...
    def first_schedules(self, estimate: Estimate) -> list[Schedule]: ...
    def further_schedules(self, estimate: Estimate) -> list[Schedule]: ...


class Contest:
    def __init__(self, problem: Problem, family: Family, device: str, flush_cache: bool) -> None:
        self._problem, self._family, self._flush_cache = problem, family, flush_cache
        self._workload = family.workload(device)
        self._times: dict[Candidate, float] = {}
        self._rejected: dict[Candidate, str] = {}

    def run(self, ranking: Sequence[Estimate]) -> TuningResult:
        estimates = {estimate.kernel: estimate for estimate in ranking}
        for kernel, estimate in estimates.items():
            for schedule in self._family.first_schedules(estimate):
                self._try((kernel, schedule))
        for kernel in list(dict.fromkeys(k for k, _ in self._order()))[:_KERNELS_REFINED]:
            for schedule in self._family.further_schedules(estimates[kernel]):
                self._try((kernel, schedule))

        modelled = (ranking[0].kernel, self._family.first_schedules(ranking[0])[0])
        finalists = self._final(modelled)
        # The final's times are not comparable with earlier ones, as clocks fall with heat.
        order = sorted(self._order(), key=lambda candidate: candidate not in finalists)
        trials = {candidate: Trial(*candidate, self._times[candidate]) for candidate in order}
        rejected = (Rejection(*candidate, why) for candidate, why in self._rejected.items())
        return TuningResult(
            self._problem, tuple(trials.values()), tuple(rejected), trials.get(modelled)
        )

    def _order(self) -> list[Candidate]:
        return sorted(self._times, key=self._times.__getitem__)

    def _try(self, candidate: Candidate) -> None:
        if candidate in self._times or candidate in self._rejected:
            return
        try:
            verdict = self._workload.check(*candidate)
        except (BuildError, UnsupportedError) as error:
            self._rejected[candidate] = f"it did not run: {error}"
            return
        if not verdict.passed:
            self._rejected[candidate] = str(verdict).removeprefix("FAILED: ")
            return
        once = self._time(candidate, calls=1)
        best = min(self._times.values(), default=once)
        is_hopeless = once > max(_HOPELESS_RATIO * best, _HOPELESS_SECONDS)
        self._times[candidate] = once if is_hopeless else self._time(candidate, _calls_for(once))

    def _final(self, modelled: Candidate) -> list[Candidate]:
        """The least of many noisy times is a lucky one, so the leaders start again from nothing."""
        leaders = self._order()[:_FINALISTS]
        finalists = [
            c for c in leaders if self._times[c] <= _FINALIST_RATIO * self._times[leaders[0]]
        ]
        if modelled in self._times and modelled not in finalists:
            finalists.append(modelled)
        if len(finalists) > 1:
            rounds = [
                [
                    self._time(candidate, _calls_for(self._times[candidate]))
                    for candidate in finalists
                ]
                for _ in range(_FINAL_ROUNDS)
            ]
            self._times |= zip(
                finalists, map(statistics.median, zip(*rounds, strict=True)), strict=True
            )
        return finalists

    def _time(self, candidate: Candidate, calls: int) -> float:
        # The check was the first call's warm-up.
        return self._workload.time(
            *candidate,
            warmup=int(calls > _FEWEST_CALLS),
            repeat=calls,
            flush_cache=self._flush_cache,
        ).median


def _calls_for(seconds: float) -> int:
    return min(max(int(_SECONDS / max(seconds, 1e-9)), _FEWEST_CALLS), _MOST_CALLS)
