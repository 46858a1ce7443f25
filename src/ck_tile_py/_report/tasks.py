"""The pieces of work that a report consists of. They are pickled, and run in another process."""

import functools
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from .. import _selftest
from .._attention_problem import AttentionProblem
from .._conv_problem import ConvProblem
from .._kernel import last_kernel
from .._lookup import kernel_named
from .._measuring.attention_workload import AttentionWorkload
from .._measuring.conv_workload import ConvWorkload
from .._measuring.survey import AnyProblem
from .._measuring.workload import GemmWorkload, Workload

Entry = dict[str, Any]

# NumPy checks a GEMM of up to so many FLOPs. A larger one is left to the device's plain kernel.
_MOST_FLOPS_FOR_NUMPY = 1 << 33
_SELFTEST_SIZE = 256


class Task:
    section: ClassVar[str]
    patience: ClassVar[float] = 300
    """The seconds that it may stay silent before it counts as hung."""

    def heading(self) -> Entry:
        """What is known of its entry before it runs."""
        raise NotImplementedError

    def run(self, device: str) -> Iterator[Entry]:
        """Further fields, a few at a time, so that a crash loses only the later ones."""
        raise NotImplementedError


def workload_of(problem: AnyProblem, device: str) -> Workload:
    if isinstance(problem, ConvProblem):
        return ConvWorkload(problem, device)
    if isinstance(problem, AttentionProblem):
        return AttentionWorkload(problem, device)
    against = "cpu" if problem.flops <= _MOST_FLOPS_FOR_NUMPY else None
    return GemmWorkload(problem, device, against=against)


def verdict(error: float, message: str = "") -> Entry:
    """On the latest call. The checksum tells whether two reports ran the same machine code."""
    kernel = last_kernel()
    assert kernel
    code = kernel.code_object if kernel._native.report else b""
    return {
        "kernel": kernel.name,
        "code_sha256": hashlib.sha256(code).hexdigest()[:16] if code else None,
        "status": "passed" if error <= 1 else "wrong",
        # JSON has no infinity.
        "error": error if math.isfinite(error) else None,
        "message": "" if error <= 1 else message,
    }


@dataclass(frozen=True)
class OptionCheck(Task):
    """A problem, on the kernel that selection picks."""

    section = "options"
    problem: AnyProblem

    def heading(self) -> Entry:
        return {"problem": str(self.problem)}

    def run(self, device: str) -> Iterator[Entry]:
        found = workload_of(self.problem, device).check()
        yield verdict(found.error, str(found))


@dataclass(frozen=True)
class KernelCheck(Task):
    section = "kernels"
    kernel: str
    problem: AnyProblem

    def heading(self) -> Entry:
        return {"problem": str(self.problem), "kernel": self.kernel}

    def run(self, device: str) -> Iterator[Entry]:
        found = workload_of(self.problem, device).check(kernel_named(self.kernel, None))
        yield verdict(found.error, str(found))


@functools.cache
def _selftest_cases() -> dict[str, _selftest.Case]:
    return {case.problem: case for case in _selftest.cases(_SELFTEST_SIZE)}


@dataclass(frozen=True)
class SelftestCheck(Task):
    """These have host arrays, which a GPU call must copy, and include `add`."""

    section = "selftest"
    problem: str

    @classmethod
    def all(cls) -> list[Task]:
        return list(map(cls, _selftest_cases()))

    def heading(self) -> Entry:
        return {"problem": self.problem}

    def run(self, device: str) -> Iterator[Entry]:
        case = _selftest_cases()[self.problem]
        error = case.check(case.run(device=device))
        yield verdict(error, f"the worst element has {error:.3g} times its allowed error")
