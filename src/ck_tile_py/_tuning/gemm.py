"""GEMM's part in tuning: its operands, and the schedules that are worth a try."""

from .._explanation import Estimate
from .._generator.targets import CPU
from .._measuring.workload import GemmWorkload, Workload
from .._problems import GemmProblem
from .._schedules import DataParallel, Schedule, SplitK, StreamK

_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
# A split with less depth than this costs more to sum than it saves.
_LEAST_DEPTH = 128
# With this many tiles for each compute unit, split-K cannot win.
_ENOUGH_TILES = 2
# The CPU's kernels have no tile in their config. This is about a thread's least share.
_CPU_TILE = 64


class GemmTuning:
    def __init__(self, problem: GemmProblem, compute_units: int) -> None:
        self._problem, self._compute_units = problem, compute_units
        self._has_choice = problem.schedule is None and problem.groups is None

    def workload(self, device: str) -> Workload:
        return GemmWorkload(self._problem, device)

    def first_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For every kernel. The model's own comes first."""
        modelled = self._problem.schedule or estimate.schedule
        if not self._has_choice or isinstance(modelled, DataParallel):
            return [modelled]
        return [modelled, DataParallel(estimate.kernel.config.pipeline == "tma")]

    def further_schedules(self, estimate: Estimate) -> list[Schedule]:
        """For the best kernels. None is atomic, so a tuned call still repeats bit for bit."""
        if not self._has_choice:
            return []
        p, config = self._problem, estimate.kernel.config
        tile_m, tile_n = (int(size or _CPU_TILE) for size in (config.tile_m, config.tile_n))
        tiles = p.batch * -(-p.m // tile_m) * -(-p.n // tile_n)
        most = min(
            p.k // _LEAST_DEPTH, -(-2 * _ENOUGH_TILES * self._compute_units // max(tiles, 1))
        )
        # The count that fills the chip exactly once, too.
        counts = {*_SPLITS, self._compute_units // max(tiles, 1)}
        splits: list[Schedule] = [SplitK(n) for n in sorted(counts) if 2 <= n <= most]
        if estimate.kernel.arch == CPU:
            return splits
        others: list[Schedule] = [DataParallel(False), DataParallel(True)]
        if p.k >= 2 * _LEAST_DEPTH:
            others += [
                StreamK(r, persistent) for r in ("linear", "tree") for persistent in (False, True)
            ]
        return others + splits
