"""Runs each built-in kernel of a device on random problems that it accepts."""

import zlib

import numpy as np
from support import arch_of, draw

import ck_tile_py as ck
from ck_tile_py import _measure
from ck_tile_py._lookup import kernels_of

from .dice import Dice
from .launches import built_in, launched
from .problems import MAKERS, can_run, check, run_seeds

_MOST_TRIES = 3000


def check_kernel(device, kernel):
    first = zlib.crc32(kernel.name.encode())
    for seed in range(first, first + _MOST_TRIES):
        case = MAKERS[kernel.op][0](Dice(seed), kernel.config.dtype)
        if not all(array.size for array in (*case.written, *case.results)):
            continue
        try:
            check(case, device, kernel, in_arena=device == "gpu")
        except ck.UnsupportedError:
            continue
        except AssertionError as error:
            raise AssertionError(f"{error}, in {case}") from error
        # An empty sum needs no kernel.
        if kernel.name in launched():
            return
    raise AssertionError(f"it accepts none of {_MOST_TRIES} problems")


def _check_measuring(device):
    a, b = draw((9, 20), "fp32", 1), draw((20, 7), "fp32", 2)
    result = ck.gemm(a, b)
    assert ck.validate(ck.gemm, result, a, b, against=device).passed
    result[8, 6] += 0.01
    assert not ck.validate(ck.gemm, result, a, b, against=device).passed

    home, words = _measure.device_named(device), np.zeros(1000, np.uint32)
    buffer = _measure.Buffer(home, words.nbytes)
    buffer.fill(0x1234567, 0)
    _measure.download(home, words.ctypes.data, buffer.address, words.nbytes, 0)
    assert (words == 0x1234567).all()


def check_every_kernel(device):
    """Gives the number of built-in kernels, once all have been launched and were right."""
    arch = arch_of(device)
    wrong = []
    for kernel in filter(can_run, kernels_of(arch).values()):
        try:
            check_kernel(device, kernel)
        except AssertionError as error:
            wrong.append(f"{kernel}: {error}")
    assert not wrong, "\n".join(wrong)
    if device != "cpu":
        _check_measuring(device)
    # No call can name a helper.
    wanted = built_in(arch)
    for seed in range(_MOST_TRIES):
        if wanted <= launched():
            return len(wanted)
        failures = run_seeds(device, [seed]).failures
        assert not failures, failures[seed]
    raise AssertionError(f"no problem launched {', '.join(sorted(wanted - launched()))}")
