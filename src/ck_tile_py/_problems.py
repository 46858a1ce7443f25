import re
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

from ._interop import dtype_name


def whole_number(argument: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} is {value!r}, but must be an integer")
    if not least <= int(value) <= most:
        raise ValueError(f"{argument} is {value}, but must be from {least} to {most}")
    return int(value)


@dataclass(frozen=True)
class GemmProblem:
    """A GEMM without data, on dense operands that start on 16 bytes.

    `layout` has a letter for each of a, b and the result: r for row-major, c for column-major.
    """

    m: int
    n: int
    k: int
    dtype: Any = "fp16"
    layout: str = "rcr"
    _: KW_ONLY
    out_dtype: Any = None
    allow_tf32: bool = False

    def __post_init__(self) -> None:
        for name in "mnk":
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 0, 2**48))
        object.__setattr__(self, "dtype", dtype_name(self.dtype, "dtype"))
        if self.out_dtype is not None:
            # One problem has one form, so that it can be a key.
            result = dtype_name(self.out_dtype, "out_dtype")
            object.__setattr__(self, "out_dtype", None if result == self.dtype else result)
        if not (isinstance(self.layout, str) and re.fullmatch("[rc]{3}", self.layout)):
            raise ValueError(
                f"layout is {self.layout!r}, but must be three of r and c, such as 'rcr'"
            )
        if not isinstance(self.allow_tf32, bool):
            raise TypeError(f"allow_tf32 is {self.allow_tf32!r}, but must be True or False")

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        types = f"{self.dtype} to {self.out_dtype}" if self.out_dtype else self.dtype
        return f"gemm {self.m}x{self.n}x{self.k} {types} {self.layout}{' tf32' * self.allow_tf32}"
