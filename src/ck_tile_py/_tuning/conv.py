"""Convolution's part in tuning: the schedules of its implicit GEMM that a kernel would follow."""

from .._conv_problem import ConvProblem
from .._dispatcher import Dispatcher
from .._explanation import Estimate
from .._measuring.conv_workload import ConvWorkload
from .._registry import Registry
from .._schedules import Schedule, SplitK
from .gemm import GemmTuning


class ConvTuning:
    def __init__(self, problem: ConvProblem, compute_units: int) -> None:
        self._problem, self._compute_units = problem, compute_units
        self._gemm = GemmTuning(problem._as_gemm(), compute_units)

    def workload(self, device: str) -> ConvWorkload:
        return ConvWorkload(self._problem, device)

    def first_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For every kernel. The model's own comes first."""
        modelled, *others = self._gemm.first_schedules(estimate)
        return [modelled, *self._followed(estimate, others)]

    def further_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For the best kernels."""
        wanted = self._gemm.further_schedules(estimate)
        # A weight's gradient may take hundreds of splits, more than GEMM's list goes up to.
        if self._problem.schedule is None and isinstance(estimate.schedule, SplitK):
            wanted += [SplitK(max(estimate.schedule.n // 2, 2)), SplitK(estimate.schedule.n * 2)]
        return self._followed(estimate, wanted)

    def _followed(self, estimate: Estimate, wanted: list[Schedule]) -> list[Schedule]:
        """What would really run, each once. Stride phases, for one, are never split."""
        alone = Dispatcher(Registry("tuning").add(estimate.kernel), "model")
        arch, units = estimate.kernel.arch, self._compute_units
        rankings = (
            alone.explain(self._problem._with_schedule(each), arch, compute_units=units).ranking
            for each in wanted
        )
        return list(dict.fromkeys(ranking[0].schedule for ranking in rankings if ranking))
