"""A convolution without data, in one canonical form."""

import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from . import _conv, _runtime
from ._activation import Clamp
from ._families import LEFT_OUT
from ._generator.config import CONV_OPS, WIDE_DTYPES
from ._generator.conv import DIRECTIONS
from ._problems import (
    GemmProblem,
    Problem,
    checked_activation,
    checked_dtype,
    checked_schedule,
    repeats,
    require_among,
    require_flags,
)
from ._schedules import Schedule

FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT = CONV_OPS
TENSOR_LAYOUTS = ("nhwc", "nchw")
_NEUTRAL = {"stride": 1, "padding": (0, 0), "dilation": 1}


@dataclass(frozen=True, init=False, repr=False)
class ConvProblem(Problem):
    """A call of one of the convolution functions without data, on dense arrays.

    The shapes are those of the forward pass in every direction, in the order of `layout`, which is
    the arrays' order in memory too. The geometry's keywords are those of `conv`. They are stored
    with an entry for each axis, so equal problems compare equal.
    """

    x_shape: tuple[int, ...]
    w_shape: tuple[int, ...]
    dtype: Any = "fp16"
    _: KW_ONLY
    op: str = FORWARD
    """The function's name. `direction=` gives it as "forward", "backward_data" and so on."""
    stride: Any = 1
    padding: Any = 0
    """(left, right) pairs. "same" stays only if the input is empty, where no numbers will do."""
    dilation: Any = 1
    groups: int = 1
    layout: str = "nhwc"
    bias: bool = False
    activation: Any = None
    """Its name. Every `Clamp` is stored as "clamp"."""
    allow_tf32: bool = False
    schedule: Schedule | None = None

    _family = "conv"

    def __init__(
        self,
        x_shape: Sequence[int],
        w_shape: Sequence[int],
        dtype: Any = "fp16",
        *,
        op: str | None = None,
        direction: str | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | str | Sequence[int | Sequence[int]] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        layout: str | None = "nhwc",
        bias: bool = False,
        activation: str | Clamp | None = None,
        allow_tf32: bool = False,
        schedule: Schedule | str | None = None,
    ) -> None:
        v = self.__dict__
        v.update(x_shape=x_shape, w_shape=w_shape, dtype=checked_dtype("dtype", dtype, WIDE_DTYPES))
        v.update(op=_op_of(op, direction), stride=stride, padding=padding, dilation=dilation)
        v.update(groups=groups, layout="nhwc" if layout is None else layout, bias=bias)
        v.update(activation=checked_activation(activation), allow_tf32=allow_tf32)
        v.update(schedule=checked_schedule(schedule))
        require_flags(v, "bias", "allow_tf32")
        for name in ("bias", "activation"):
            if v[name] and self.op != FORWARD:
                raise ValueError(f"{name} is {v[name]!r}, but op is {self.op!r}; only conv has it")
        named = self.schedule._name if self.schedule else "auto"
        form = _conv.Form({**v, "direction": CONV_OPS.index(self.op), "schedule": named})
        object.__setattr__(self, "_form", form)
        v.update({name: tuple(map(operator.index, v[name])) for name in ("x_shape", "w_shape")})
        v["groups"] = operator.index(groups)
        # A build without convolution only keeps the entries of a tuning file, as they were written.
        if "conv" not in LEFT_OUT:
            self._settle_axes(form.axes())

    def _settle_axes(self, axes: list[tuple[int, int, int, int]]) -> None:
        pads = []
        for (stride, dilation, left, output), length, taps in zip(
            axes, self._spatial(self.x_shape), self._spatial(self.w_shape), strict=True
        ):
            # Of the paddings that give this output, the even one, or else the least.
            least = (output - 1) * stride + (taps - 1) * dilation + 1 - length - left
            pads.append((left, left if least <= left < least + stride else max(least, 0)))
        strides, dilations, _, outputs = zip(*axes, strict=True)
        padding = tuple(pads) if all(outputs) else "same"
        self.__dict__.update(stride=strides, padding=padding, dilation=dilations)

    @property
    def direction(self) -> str:
        """ "forward", "backward_data" or "backward_weight"."""
        return "forward" if self.op == FORWARD else self.op.removeprefix("conv_")

    @property
    def y_shape(self) -> tuple[int, ...]:
        """Of the forward pass's result, and so of `dy`."""
        outputs = [axis[-1] for axis in self._native.axes()]
        images, filters = self.x_shape[0], self.w_shape[0]
        return (images, filters, *outputs) if self.layout == "nchw" else (images, *outputs, filters)

    @property
    def flops(self) -> int:
        """Two for each weight at each output pixel, padding included, in any direction."""
        return 2 * self._pixels(self.y_shape) * math.prod(self.w_shape)

    @property
    def _native(self) -> _conv.Form:
        form: _conv.Form = self._form  # type: ignore[attr-defined]
        return form

    def _spatial(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[2:] if self.layout == "nchw" else shape[1:-1]

    def _pixels(self, shape: tuple[int, ...]) -> int:
        return shape[0] * math.prod(self._spatial(shape))

    def _as_gemm(self) -> GemmProblem:
        """Of the same sizes as the implicit one, with a batch entry for each group."""
        filters, window = self.w_shape[0] // self.groups, math.prod(self.w_shape[1:])
        taps = math.prod(self._spatial(self.w_shape))
        m, n, k = {
            FORWARD: (self._pixels(self.y_shape), filters, window),
            BACKWARD_DATA: (self._pixels(self.x_shape), window // taps, taps * filters),
            BACKWARD_WEIGHT: (filters, window, self._pixels(self.y_shape)),
        }[self.op]
        return GemmProblem(m, n, k, self.dtype, batch=self.groups, schedule=self.schedule)

    def _given(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in super()._given().items()
            if not (isinstance(value, tuple) and set(value) == {_NEUTRAL[name]})
        }

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("x_shape", "w_shape", "dtype")}
        words = (f"{name}={value!r}" for name, value in (shown | self._given()).items())
        return f"ConvProblem({', '.join(words)})"

    def __str__(self) -> str:
        words = [self.op, f"{axes_text(self.x_shape)},{axes_text(self.w_shape)}", self.dtype]
        for name, value in self._given().items():
            if name != "op":
                text = getattr(value, "_name", 1 if value is True else value)
                words.append(f"{name}={axes_text(text)}")
        return " ".join(words)

    def _select(self, policy: _runtime.Policy, site: _runtime.Site) -> _runtime.Kernel:
        return self._native.select(policy, site)

    def _explain(self, policy: _runtime.Policy, site: _runtime.Site) -> "_runtime.Findings":
        return self._native.explain(policy, site)

    def _key(self, arch: str) -> str:
        return self._native.key()

    def _admits(self, schedule: Schedule) -> bool:
        return schedule == self.schedule if self.schedule else repeats(schedule)

    def _with_schedule(self, schedule: Schedule | None) -> "ConvProblem":
        return replace(self, schedule=schedule)


def axes_text(value: Any) -> str:
    """Such as 2x1; or 1x0:1, where the second axis's padding is uneven."""
    if not isinstance(value, tuple | list):
        return str(value)
    sides = (each if isinstance(each, tuple | list) else [each] for each in value)
    return "x".join(":".join(map(str, dict.fromkeys(each))) for each in sides)


def _op_of(op: Any, direction: Any) -> str:
    found = set()
    for argument, value, usual in (
        ("op", op, CONV_OPS),
        ("direction", direction, ("forward", "backward_data", "backward_weight")),
    ):
        if value is not None:
            if not (isinstance(value, str) and value in DIRECTIONS):
                require_among(argument, value, usual)
            found.add(DIRECTIONS[value])
    if len(found) > 1:
        raise ValueError(f"op is {op!r} and direction is {direction!r}, but they must agree")
    return found.pop() if found else FORWARD
