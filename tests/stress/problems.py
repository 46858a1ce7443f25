"""Runs the random problem of each seed, in one process or in several."""

import faulthandler
import functools
import multiprocessing
import os
import threading
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, TimeoutError
from dataclasses import dataclass, field

from support import arch_of

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._interop import numpy_dtype
from ck_tile_py._lookup import kernels_of

from . import random_attention, random_conv, random_gemm
from .dice import Dice
from .launches import launched

# Each with its share of the problems.
MAKERS = {
    "gemm": (random_gemm.gemm_case, 34),
    "grouped_gemm": (random_gemm.grouped_case, 8),
    "add": (random_gemm.add_case, 3),
    "conv": (functools.partial(random_conv.conv_case, "forward"), 10),
    "conv_backward_data": (functools.partial(random_conv.conv_case, "backward_data"), 9),
    "conv_backward_weight": (functools.partial(random_conv.conv_case, "backward_weight"), 9),
    "attention": (random_attention.forward_case, 10),
    "attention_backward": (random_attention.backward_case, 8),
    "attention_kvcache": (random_attention.cache_case, 9),
}
_SHARES = {op: share for op, (_, share) in MAKERS.items()}
_SEEDS_IN_A_TASK = 100

_this_thread = threading.local()
_BY_LOT = ck.Dispatcher(strategy=lambda _, able: _by_lot(able, _this_thread.lot))


def _by_lot(kernels, lot):
    return sorted(kernels, key=str)[int(lot * len(kernels))]


def can_run(kernel):
    return not kernel.config.isa or _runtime.cpu_supports(kernel.config.isa)


def _any_kernel(case, device, lot):
    """The model would choose only a few for problems as small as these."""
    if case.op != "add":
        _this_thread.lot = lot
        return _BY_LOT._passed(None)
    dtype = case.arguments["x"].dtype
    adders = [k for k in kernels_of(arch_of(device)).values() if k.op == "add" and can_run(k)]
    return _by_lot([k for k in adders if numpy_dtype(k.config.dtype) == dtype], lot)


def case_of(seed):
    """The same on every device. The dice come too, for the choices on how it runs."""
    dice = Dice(seed)
    return MAKERS[dice.weighted(_SHARES)][0](dice), dice


def check(case, device, kernel=None, *, twice=False, **options):
    """Gives the worst error, as a share of its bound."""
    results = case.run(device, kernel, **options)
    ratio = case.judge(*results)
    assert ratio <= 1, f"the error is {ratio} times the bound, by {ck.last_kernel()}"
    if twice and case.is_deterministic:
        for first, second in zip(results, case.run(device, kernel, **options), strict=True):
            assert first.tobytes() == second.tobytes(), f"{ck.last_kernel()} gave other bits"
    return ratio


@dataclass
class Tally:
    ops: Counter = field(default_factory=Counter)
    worst: float = 0
    kernels: set = field(default_factory=set)
    failures: dict = field(default_factory=dict)
    """By seed."""

    def add(self, other):
        self.ops += other.ops
        self.worst = max(self.worst, other.worst)
        self.kernels |= other.kernels
        self.failures |= other.failures


def run_seeds(device, seeds, *, stream=None, by_lot=0.6, is_loud=False):
    """`by_lot` is the share of the problems whose kernel is any that can serve."""
    tally = Tally()
    for seed in seeds:
        case, dice = case_of(seed)
        if is_loud:
            print(f"seed {seed}: {case}", flush=True)
        lot, is_by_lot = dice.random(), dice.chance(by_lot)
        # A GPU gets a few host arrays, and the host tries the GPU's way of passing arrays.
        options = {"in_arena": dice.chance(0.9 if device == "gpu" else 0.1), "stream": stream}
        try:
            kernel = _any_kernel(case, device, lot) if is_by_lot else None
            ratio = check(case, device, kernel, twice=dice.chance(0.05), **options)
            tally.worst = max(tally.worst, ratio)
        except Exception:
            tally.failures[seed] = f"{case}\n{traceback.format_exc(-2)}"
        tally.ops[case.op] += 1
    tally.kernels = launched()
    return tally


def run_in_processes(device, seeds, jobs, seconds=None):
    """Gives each task's tally, in order. Raises BrokenProcessPool or TimeoutError."""
    # The references' BLAS threads would fight over the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    size = max(min(_SEEDS_IN_A_TASK, len(seeds) // jobs), 1)
    tasks = [seeds[start : start + size] for start in range(0, len(seeds), size)]
    others = set(multiprocessing.active_children())
    # A GPU's runtime does not survive `fork`.
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), faulthandler.enable)
    try:
        yield from pool.map(functools.partial(run_seeds, device), tasks, timeout=seconds)
    except TimeoutError:
        # One may be stuck in a kernel.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
