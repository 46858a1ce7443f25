"""The simulator's counters. Calls run on it with device="sim:gfx942", or any other gfx target."""

from collections.abc import Iterator
from contextlib import contextmanager

from . import _runtime
from ._errors import SimulationError

__all__ = ["Report", "SimulationError", "record"]


class Report:
    """What this thread's simulated calls have done since `record` began."""

    def __init__(self) -> None:
        self._start = _runtime.simulator_counts()
        self._stop: tuple[int, ...] | None = None

    def _count(self, index: int) -> int:
        return (self._stop or _runtime.simulator_counts())[index] - self._start[index]

    @property
    def bank_conflicts(self) -> int:
        """Extra LDS cycles."""
        return self._count(0)

    @property
    def store_bank_conflicts(self) -> int:
        """Those of `bank_conflicts` that stores have."""
        return self._count(4)

    @property
    def matrix_instructions(self) -> int:
        """MFMA and WMMA instructions, one for each wave."""
        return self._count(1)

    @property
    def lds_bytes(self) -> int:
        """Loaded and stored."""
        return self._count(2)

    @property
    def global_bytes(self) -> int:
        """Loaded and stored, with no cache."""
        return self._count(3)

    def __repr__(self) -> str:
        names = ("bank_conflicts", "matrix_instructions", "lds_bytes", "global_bytes")
        return f"Report({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


@contextmanager
def record() -> Iterator[Report]:
    """Counts the work of this thread's simulated calls inside the `with` block."""
    report = Report()
    try:
        yield report
    finally:
        report._stop = _runtime.simulator_counts()
