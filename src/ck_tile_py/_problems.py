"""Problems without data, each in one canonical form."""

import functools
import math
import re
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar

from . import _gemm, _runtime
from ._activation import Clamp
from ._errors import UnsupportedError
from ._generator.config import BYTE_FLOATS, ELEMENT_BYTES, WIDE_DTYPES, our_dtype_name
from ._schedules import DataParallel, Schedule, StreamK, schedule_named

_MOST = 2**48
_MOST_D_TENSORS = 8
_ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "hardswish", "clamp")


def whole_number(argument: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} is {value!r}, but must be an integer")
    if not least <= int(value) <= most:
        raise ValueError(f"{argument} is {value}, but must be from {least} to {most}")
    return int(value)


def require_flags(values: dict[str, Any], *names: str) -> None:
    for name in names:
        if not isinstance(values[name], bool):
            raise TypeError(f"{name} is {values[name]!r}, but must be True or False")


class Problem:
    """What selection and tuning need of any family's problem."""

    # In a slot, so that `vars` gives the fields alone.
    __slots__ = ("_form",)
    _family: ClassVar[str]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)

    @property
    def flops(self) -> int:
        raise NotImplementedError

    def _given(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        every = fields(self)  # type: ignore[arg-type]
        values = ((field, getattr(self, field.name)) for field in every if field.kw_only)
        return {field.name: value for field, value in values if value != field.default}

    def _select(self, policy: _runtime.Policy, site: _runtime.Site) -> _runtime.Kernel:
        raise NotImplementedError

    def _explain(self, policy: _runtime.Policy, site: _runtime.Site) -> "_runtime.Findings":
        raise NotImplementedError

    def _key(self, arch: str) -> str:
        """The text under which a call of this problem is logged, and finds its tuned entry."""
        raise NotImplementedError

    def _admits(self, schedule: Schedule) -> bool:
        """Whether a tuned entry may run a call of this problem so."""
        raise NotImplementedError

    def _with_schedule(self, schedule: Schedule | None) -> "Problem":
        raise NotImplementedError


@dataclass(frozen=True, init=False, repr=False)
class GemmProblem(Problem):
    """A GEMM without data, on dense operands that start on 16 bytes.

    `layout` has a letter for each of a, b and the result: r for row-major, c for column-major.
    The keywords say which of `gemm`'s arguments a call has. One that only repeats a default is
    stored as that default, so equal problems compare equal.
    """

    m: int
    n: int
    k: int
    dtype: Any = "fp16"
    layout: str = "rcr"
    _: KW_ONLY
    out_dtype: Any = None
    allow_tf32: bool = False
    dtype_b: Any = None
    """For fp8 by bf8."""
    batch: int = 1
    """How many products, each with its own a and b. A batch that shares b is one taller product."""
    groups: int | None = None
    """For `grouped_gemm`, how many. `m` is then the sum of their rows."""
    bias: bool = False
    c: bool = False
    d: int = 0
    """How many tensors."""
    d_op: str = "add"
    activation: Any = None
    """Its name. Every `Clamp` is stored as "clamp"."""
    scale_a: str | None = None
    """ "row" or "block". "tensor" costs what alpha does, and is stored as None."""
    scale_b: str | None = None
    """ "column" or "block", or "tensor" likewise."""
    preshuffled: bool = False
    schedule: Schedule | None = None

    _family = "gemm"

    # Not the dataclass's own, which would take longer than selection does.
    def __init__(
        self,
        m: int,
        n: int,
        k: int,
        dtype: Any = "fp16",
        layout: str = "rcr",
        *,
        out_dtype: Any = None,
        allow_tf32: bool = False,
        dtype_b: Any = None,
        batch: int | tuple[int, ...] = 1,
        groups: int | None = None,
        bias: bool = False,
        c: bool = False,
        d: int = 0,
        d_op: str = "add",
        activation: str | Clamp | None = None,
        scale_a: str | None = None,
        scale_b: str | None = None,
        preshuffled: bool = False,
        schedule: Schedule | str | None = None,
    ) -> None:
        if not (type(m) is type(n) is type(k) is int and 0 <= m | n | k < _MOST):
            m, n, k = (whole_number(*each, 0, _MOST) for each in (("m", m), ("n", n), ("k", k)))
        # fmt: off
        given = (dtype, layout, out_dtype, allow_tf32, dtype_b, batch, groups, bias, c, d, d_op,
                 activation, scale_a, scale_b, preshuffled, schedule)
        # fmt: on
        try:
            canonical, form = _remembered_variant(*given)
        except TypeError:  # Perhaps only as a value cannot be hashed.
            canonical = None
        if canonical is None:
            canonical, form = _variant(*given)
        state = self.__dict__
        state.update(canonical)
        state["m"], state["n"], state["k"] = m, n, k
        object.__setattr__(self, "_form", form)

    @property
    def result_dtype(self) -> str:
        """`out_dtype`, or the default for these operands."""
        return self.out_dtype or usual_result(self.dtype, bool(self.scale_a or self.scale_b))

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("m", "n", "k", "dtype", "layout")}
        words = (f"{name}={value!r}" for name, value in (shown | self._given()).items())
        return f"GemmProblem({', '.join(words)})"

    def __str__(self) -> str:
        given = self._given()
        types = f"{self.dtype} to {given.pop('out_dtype')}" if self.out_dtype else self.dtype
        words = [f"gemm {self.m}x{self.n}x{self.k} {types} {self.layout}"]
        words += ["tf32"] * given.pop("allow_tf32", 0)
        for name, value in given.items():
            words.append(f"{name}={1 if value is True else getattr(value, '_name', value)}")
        return " ".join(words)

    def _select(self, policy: _runtime.Policy, site: _runtime.Site) -> _runtime.Kernel:
        form: _gemm.Form = self._form  # type: ignore[attr-defined]
        return form.select(self.m, self.n, self.k, policy, site)

    def _explain(self, policy: _runtime.Policy, site: _runtime.Site) -> "_runtime.Findings":
        form: _gemm.Form = self._form  # type: ignore[attr-defined]
        return form.explain(self.m, self.n, self.k, policy, site)

    def _key(self, arch: str) -> str:
        form: _gemm.Form = self._form  # type: ignore[attr-defined]
        return form.key(self.m, self.n, self.k, arch)

    def _admits(self, schedule: Schedule) -> bool:
        if self.schedule:
            return schedule == self.schedule
        if self.groups is not None:
            return isinstance(schedule, DataParallel)
        return repeats(schedule)

    def _with_schedule(self, schedule: Schedule | None) -> "GemmProblem":
        return replace(self, schedule=schedule)


def repeats(schedule: Schedule) -> bool:
    """Whether it gives the same bits every time, as a call that asks for no schedule must."""
    return not (isinstance(schedule, StreamK) and schedule.reduction == "atomic")


def checked_activation(activation: Any) -> str | None:
    name: str | None = "clamp" if isinstance(activation, Clamp) else activation
    require_among("activation", name, (*_ACTIVATIONS, None))
    return name


def checked_schedule(schedule: Any) -> Schedule | None:
    if isinstance(schedule, str):
        return schedule_named(schedule)
    if not isinstance(schedule, Schedule | None):
        raise TypeError(
            f"schedule is {schedule!r}, but must be a DataParallel, SplitK, StreamK or None"
        )
    return schedule


def _variant(*values: Any) -> tuple[dict[str, Any], _gemm.Form]:
    """Checks all fields but the sizes. Gives their canonical values, and their native form."""
    names = (field.name for field in fields(GemmProblem))
    v: dict[str, Any] = dict(zip(names, (0, 0, 0, *values), strict=True))
    if not (isinstance(v["layout"], str) and re.fullmatch("[rc]{3}", v["layout"])):
        raise ValueError(f"layout is {v['layout']!r}, but must be three of r and c, such as 'rcr'")
    require_flags(v, "allow_tf32", "bias", "c", "preshuffled")
    if v["preshuffled"]:
        v["layout"] = f"{v['layout'][0]}c{v['layout'][2]}"
    v["d"] = whole_number("d", v["d"], 0, _MOST_D_TENSORS)
    require_among("d_op", v["d_op"], ("add", "multiply"))
    v["d_op"] = v["d_op"] if v["d"] else "add"
    v["activation"] = checked_activation(v["activation"])
    _settle_work(v)
    result = _settle_types(v)
    explicit = {
        "dtype_b": v["dtype_b"] or v["dtype"],
        "out_dtype": result,
        "schedule": v["schedule"]._name if v["schedule"] else "auto",
    }
    return v, _gemm.Form(v | explicit)


# `typed`, lest 1 pass for True, or 2.0 for 2.
_remembered_variant = functools.lru_cache(maxsize=1024, typed=True)(_variant)


def require_among(
    argument: str, value: Any, allowed: tuple[str | None, ...], others: str = ""
) -> None:
    is_text = isinstance(value, str)
    if not (is_text or value is None) or value not in allowed:
        raise (ValueError if is_text else TypeError)(
            f"{argument} is {value!r}, but must be {others}{_listed(tuple(map(repr, allowed)))}"
        )


def _listed(words: tuple[str, ...]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if words[1:] else words[0]


def _settle_work(v: dict[str, Any]) -> None:
    """`batch`, `groups` and `schedule`."""
    sizes = v["batch"] if isinstance(v["batch"], tuple | list) else (v["batch"],)
    count = math.prod(whole_number("batch", size, 0, _MOST) for size in sizes)
    v["batch"] = whole_number("batch", count, 0, _MOST)
    v["schedule"] = checked_schedule(v["schedule"])
    if v["groups"] is None:
        return
    v["groups"] = whole_number("groups", v["groups"], 0, 2**31 - 1)
    if v["batch"] != 1:
        raise ValueError(f"batch is {v['batch']}, but a grouped problem has no batch")
    if not isinstance(v["schedule"], DataParallel | None):
        raise UnsupportedError(
            f"schedule is {v['schedule']}, but a grouped GEMM is one data-parallel launch"
        )


def _settle_types(v: dict[str, Any]) -> str:
    """The types and the scales, which bear on the result's type. Gives that type."""
    dtype = v["dtype"] = checked_dtype("dtype", v["dtype"], tuple(ELEMENT_BYTES))
    if v["dtype_b"] is not None:
        partners = (dtype, BYTE_FLOATS[dtype]) if dtype in BYTE_FLOATS else (dtype,)
        dtype_b = checked_dtype("dtype_b", v["dtype_b"], partners, f", as dtype is {dtype}")
        v["dtype_b"] = None if dtype_b == dtype else dtype_b

    require_among("scale_a", v["scale_a"], ("tensor", "row", "block", None))
    require_among("scale_b", v["scale_b"], ("tensor", "column", "block", None))
    result = usual_result(dtype, bool(v["scale_a"] or v["scale_b"]))
    if v["out_dtype"] is not None:
        allowed = (*WIDE_DTYPES, "int32") if result == "int32" else WIDE_DTYPES
        result = checked_dtype("out_dtype", v["out_dtype"], allowed)
    if result == "int32" and v["activation"] not in (None, "relu", "clamp"):
        raise ValueError(
            f"activation is {v['activation']!r}, but an int32 result takes only relu or a Clamp"
        )
    for name in ("scale_a", "scale_b"):
        v[name] = None if v[name] == "tensor" else v[name]
    usual = usual_result(dtype, bool(v["scale_a"] or v["scale_b"]))
    v["out_dtype"] = None if result == usual else result
    return result


def checked_dtype(argument: str, value: Any, allowed: tuple[str, ...], why: str = "") -> str:
    name = our_dtype_name(value)
    if name is None or name not in allowed:
        raise TypeError(f"{argument} is {value!r}, but must be one of {', '.join(allowed)}{why}")
    return name


def usual_result(dtype: str, is_scaled: bool) -> str:
    if dtype == "int8" and not is_scaled:
        return "int32"
    return dtype if dtype in WIDE_DTYPES else "fp16"
