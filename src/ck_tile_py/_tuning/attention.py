"""Attention's part in tuning: its arrays, and the splits of the keys that are worth a try."""

from .._attention_problem import BACKWARD, AttentionProblem
from .._explanation import Estimate
from .._measuring.attention_workload import AttentionWorkload
from .._schedules import DataParallel, Schedule, SplitK

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)
# A split with fewer keys than this costs more to merge than it saves.
_LEAST_KEYS = 128
# With this many items for each compute unit, further splits cannot win.
_ENOUGH_ITEMS = 8
# The CPU's kernels have no tile in their config. This is about a thread's least share.
_CPU_TILE = 64


class AttentionTuning:
    def __init__(self, problem: AttentionProblem, compute_units: int) -> None:
        self._problem, self._compute_units = problem, compute_units
        self._has_choice = problem.schedule is None and problem.op != BACKWARD

    def workload(self, device: str) -> AttentionWorkload:
        return AttentionWorkload(self._problem, device)

    def first_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For every kernel. The model's own comes first."""
        modelled = self._problem.schedule or estimate.schedule
        return [modelled, DataParallel()] if self._has_choice else [modelled]

    def further_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For the best kernels."""
        p = self._problem
        queries, keys = p._lengths(p.batch)
        if not (self._has_choice and p.heads):
            return []
        # A tile may hold all the heads that share their keys.
        tile, group = int(estimate.kernel.config.tile_m or _CPU_TILE), p.heads // p.heads_kv
        items = max(p.heads_kv * sum(-(-length * group // tile) for length in queries), 1)
        most = min(
            max(keys, default=0) // _LEAST_KEYS, _ENOUGH_ITEMS * self._compute_units // items
        )
        # The counts that fill the chip exactly once and twice, too.
        counts = {*_SPLITS, *(rounds * self._compute_units // items for rounds in (1, 2))}
        return [SplitK(n) for n in sorted(counts) if 2 <= n <= most]
