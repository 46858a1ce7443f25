"""The choice among the built-in kernels, and the machine that a question is about."""

import functools
import sys

from . import _runtime
from ._devices import devices
from ._explanation import Explanation, explanation_of
from ._generator.targets import CPU, canonical_arch, gpu_targets
from ._kernel import Kernel, wrap
from ._problems import Problem, whole_number

_BUILT_IN = _runtime.policy("built-in", None, "auto")


def select(
    problem: Problem, arch: str | None = None, *, compute_units: int | None = None
) -> Kernel:
    """The kernel that a call would run. This needs no GPU, nor the target to be built.

    `arch` defaults to the first GPU present, else the CPU. `compute_units` defaults to that
    device's, or, where `arch` is given, to the target's usual number.
    """
    return wrap(checked(problem)._select(_BUILT_IN, site_of(arch, compute_units)))


def explain(
    problem: Problem, arch: str | None = None, *, compute_units: int | None = None
) -> Explanation:
    """As `select`, with every kernel's estimated time, or the reason why it cannot serve."""
    return explanation_of(checked(problem), _BUILT_IN, site_of(arch, compute_units))


def checked(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem is a {type(problem).__name__}, but must be "
            "a GemmProblem, a ConvProblem or an AttentionProblem"
        )
    return problem


def site_of(arch: str | None, compute_units: int | None) -> _runtime.Site:
    if compute_units is not None:
        compute_units = whole_number("compute_units", compute_units, 1, 1 << 16)
    if arch is None:
        # A GPU runtime that is absent now may arrive with an import, as it does with PyTorch's.
        return _default_site(compute_units, len(sys.modules))
    return _target_site(arch if type(arch) is str else canonical_arch(arch), compute_units)


@functools.lru_cache(maxsize=256)
def _default_site(compute_units: int | None, _modules: int) -> _runtime.Site:
    first = devices()[:2]
    return _runtime.device_site(len(first) - 2, compute_units or first[-1].compute_units)


@functools.lru_cache(maxsize=256)
def _target_site(arch: str, compute_units: int | None) -> _runtime.Site:
    arch = canonical_arch(arch)
    usual = _runtime.cpu()[2] if arch == CPU else gpu_targets()[arch].compute_units
    return _runtime.target_site(arch, compute_units or usual)
