"""What an `accelerate` block did."""

from collections import Counter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._tuning.recording import Recording
    from .._tuning.results import TuningResults


class Report:
    """What `accelerate` took and left. Compiled code counts its calls as they are traced.

    taken: for each of PyTorch's functions, by name, the calls that ran on our kernels.
    left: for each (name, reason), the calls that PyTorch ran.
    problems: the distinct problems that our kernels ran during the block, in any thread, and so
        those of a backward pass too. `ck.tune` takes it.
    """

    def __init__(self, problems: "Recording") -> None:
        self.taken: Counter[str] = Counter()
        self.left: Counter[tuple[str, str]] = Counter()
        self.problems = problems
        self._devices: Counter[object] = Counter()

    def _note(self, name: str, place: object, reason: str | None) -> None:
        if reason is None:
            self.taken[name] += 1
            self._devices[place] += 1
        else:
            self.left[name, reason] += 1

    def tune(self, device: str | None = None, **options: Any) -> "TuningResults":
        """`ck.tune` of the problems, by default on the device that took most calls."""
        from ..tuning import tune

        if device is None and self._devices:
            device = str(self._devices.most_common(1)[0][0]).replace("cuda", "gpu")
        return tune(self.problems, device, **options)

    def __str__(self) -> str:
        def counted(count: int, noun: str) -> str:
            return f"{count} {noun}{'s' * (count != 1)}"

        took = f"ck_tile_py took {counted(self.taken.total(), 'call')}"
        return "\n".join(
            [
                f"{took}, and ran {counted(len(self.problems), 'distinct problem')}",
                *(f"{count:8} {name}" for name, count in self.taken.most_common()),
                f"It left {counted(self.left.total(), 'call')} to PyTorch",
                *(f"{count:8} {name}: {why}" for (name, why), count in self.left.most_common()),
            ]
        )

    def __repr__(self) -> str:
        return f"<Report of {self.taken.total()} calls taken and {self.left.total()} left>"
