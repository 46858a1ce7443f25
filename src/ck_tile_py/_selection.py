"""The cost model's choice, and the reasons for it."""

from dataclasses import dataclass

from . import _gemm, _runtime
from ._devices import devices
from ._errors import UnsupportedError
from ._generator.targets import CPU, canonical_arch, gpu_targets
from ._kernel import Kernel, wrap
from ._problems import GemmProblem, whole_number


@dataclass(frozen=True)
class Estimate:
    kernel: Kernel
    seconds: float
    remark: str


@dataclass(frozen=True)
class Refusal:
    kernel: Kernel
    reason: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a target's kernels fare on a problem. Printed, it is a report."""

    problem: GemmProblem
    arch: str
    compute_units: int
    ranking: tuple[Estimate, ...]
    """The kernels that can serve, the fastest first."""
    refused: tuple[Refusal, ...]

    @property
    def kernel(self) -> Kernel:
        """The one that a call runs."""
        if not self.ranking:
            raise UnsupportedError(f"{self.problem} is too large for any kernel of {self.arch}")
        return self.ranking[0].kernel

    def __str__(self) -> str:
        units = "threads" if self.arch == CPU else "compute units"
        lines = [f"{self.problem} on {self.arch} with {self.compute_units} {units}"]
        lines.append("Ranking, by the cost model's estimate, which is not a measurement:")
        for place, estimate in enumerate(self.ranking, 1):
            remark = estimate.remark and f"  ({estimate.remark})"
            lines.append(f"{place:3}. {estimate.seconds * 1e6:10.1f} us  {estimate.kernel}{remark}")
        for reason in dict.fromkeys(refusal.reason for refusal in self.refused):
            lines.append(f"Refused, as {reason}:")
            lines += [f"     {each.kernel}" for each in self.refused if each.reason == reason]
        return "\n".join(lines)

    __repr__ = __str__


def select(
    problem: GemmProblem, arch: str | None = None, *, compute_units: int | None = None
) -> Kernel:
    """The kernel that a call would run. This needs no GPU, nor the target to be built.

    `arch` defaults to the first GPU present, else the CPU. `compute_units` defaults to that
    device's, or, where `arch` is given, to the target's usual number.
    """
    return wrap(_gemm.select(_checked(problem), *_machine(arch, compute_units)))


def explain(
    problem: GemmProblem, arch: str | None = None, *, compute_units: int | None = None
) -> Explanation:
    """As `select`, with every kernel's estimated time, or the reason why it cannot serve."""
    arch, compute_units = _machine(arch, compute_units)
    ranking, refused = [], []
    for native, seconds, refusal, remark in _gemm.rank(_checked(problem), arch, compute_units):
        if refusal:
            refused.append(Refusal(wrap(native), refusal))
        else:
            ranking.append(Estimate(wrap(native), seconds, remark))
    return Explanation(problem, arch, compute_units, tuple(ranking), tuple(refused))


def _checked(problem: object) -> GemmProblem:
    if not isinstance(problem, GemmProblem):
        raise TypeError(f"problem is a {type(problem).__name__}, but must be a GemmProblem")
    return problem


def _machine(arch: str | None, compute_units: int | None) -> tuple[str, int]:
    if arch is None:
        device = devices()[:2][-1]
        arch, usual = canonical_arch(device.arch), device.compute_units
    else:
        arch = canonical_arch(arch)
        usual = _runtime.cpu()[2] if arch == CPU else gpu_targets()[arch].compute_units
    if compute_units is None:
        return arch, usual
    return arch, whole_number("compute_units", compute_units, 1, 1 << 16)
