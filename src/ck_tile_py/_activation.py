from dataclasses import dataclass

from ._interop import real_number


@dataclass(frozen=True)
class Clamp:
    """The activation that limits each value to the range from `low` to `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "low", real_number("low", self.low))
        object.__setattr__(self, "high", real_number("high", self.high))
        if not self.low <= self.high:
            raise ValueError(
                f"low is {self.low} and high is {self.high}, but low must not exceed high"
            )
