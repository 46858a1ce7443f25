"""One convolution on a script's arrays, for both modules' runners."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _conv
from .._activation import Clamp
from .._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvProblem
from .._errors import UnsupportedError
from .._generator.config import WIDE_DTYPES, our_dtype_name
from .._problems import whole_number
from .._schedules import DataParallel, SplitK
from ._conv_arrays import Tensor
from ._conv_kernels import VARIANTS, ConvChoice, op_of
from ._conv_problems import ConvSizes
from ._execution import Run, execute
from ._own_choice import execute_own_choice
from ._storage import dtype_held, operand, stored_as


def dtype_of(array: ArrayLike) -> str:
    """The type that suits an array best, where no config names one."""
    name = dtype_held(np.asarray(array).dtype)
    return name if name in WIDE_DTYPES else "fp32"


def best_of(choices: Sequence[ConvChoice], problem: ConvSizes, dtype: str) -> ConvChoice:
    """The first for the direction, preferring the arrays' type and the problem's dimensions."""
    op = op_of("direction", problem.direction)
    ndim = 3 if problem._has_depth else 2
    if able := [each for each in choices if each.kernel.op == op]:
        return min(able, key=lambda each: (each.kernel.config.dtype != dtype, each.ndim != ndim))
    held = ", ".join(dict.fromkeys(VARIANTS[each.kernel.op] for each in choices)) or "none"
    raise UnsupportedError(
        f"direction is {problem.direction!r}, but the library has no kernel for it, only {held}"
    )


def tensors_of(problem: ConvProblem) -> tuple[Tensor, Tensor, Tensor]:
    """The two operands and the result."""
    x, y = Tensor(problem.x_shape, problem.groups), Tensor(problem.y_shape, problem.groups)
    w = Tensor(problem.w_shape, problem.groups, is_weight=True)
    return {FORWARD: (x, w, y), BACKWARD_DATA: (y, w, x), BACKWARD_WEIGHT: (x, y, w)}[problem.op]


def convolve(
    choice: ConvChoice | None,
    problem: ConvSizes,
    first: ArrayLike,
    second: ArrayLike,
    out: NDArray[Any] | None = None,
    bias: ArrayLike | None = None,
    **timing: Any,
) -> Run[NDArray[Any]]:
    """Without a choice, we choose. The result has the first operand's type and order."""
    first, second = np.asarray(first), np.asarray(second)
    ours = problem._ours(str(choice.kernel.config.dtype) if choice else dtype_of(first))
    a, b, c = tensors_of(ours)
    fits = (
        a.orders_of(first.shape),
        b.orders_of(second.shape),
        c.orders_of(getattr(out, "shape", ())),
    )
    configured = bool(choice and choice.channels_first)
    usual = next((orders[0] for orders in fits if len(orders) == 1), configured)
    a_order = a.has_channels_first("input_np", first.shape, usual)
    b_order = b.has_channels_first("weight_np", second.shape, a_order)
    if out is None:
        is_grouped = not a_order or first.ndim > len(a.shape)
        c_order, shape = a_order, c.shape_in(a_order, is_grouped)
    else:
        _check_out(out, ours.dtype)
        c_order, shape = c.has_channels_first("output_np", out.shape, a_order), out.shape

    options = _epilogue(choice, ours, bias)
    operands = (
        a.read(operand("input_np", first, ours.dtype), a_order),
        b.read(operand("weight_np", second, ours.dtype), b_order),
    )
    run = launch(choice, problem, ours, operands, options, **timing)
    result = c.written(run.value, c_order, shape)
    if out is None:
        return replace(run, value=stored_as(result, first.dtype))
    out[...] = stored_as(result, out.dtype)
    return replace(run, value=out)


def launch(
    choice: ConvChoice | None,
    problem: ConvSizes,
    ours: ConvProblem,
    operands: Sequence[Any],
    options: dict[str, Any],
    **timing: Any,
) -> Run[Any]:
    """The operands are in our "nhwc", and of the kernel's type."""
    shape = () if ours.op == FORWARD else (tensors_of(ours)[2].shape,)
    geometry = {name: getattr(ours, name) for name in ("stride", "padding", "dilation", "groups")}
    options = {**options, **geometry, "schedule": _schedule(choice, problem)}
    operation: Callable[..., Any] = getattr(_conv, ours.op)

    def call(**place: Any) -> Any:
        return operation(*operands, *shape, **options, **place)

    return execute(call, choice.kernel, **timing) if choice else execute_own_choice(call, **timing)


def _schedule(choice: ConvChoice | None, problem: ConvSizes) -> SplitK | DataParallel | None:
    for parts in (getattr(problem, "split_k", 1), choice.split_k if choice else 1):
        if whole_number("split_k", parts, -1, 2**31 - 1) > 1:
            return SplitK(parts)
    return DataParallel(persistent=True) if choice and choice.persistent else None


def _epilogue(
    choice: ConvChoice | None, ours: ConvProblem, bias: ArrayLike | None
) -> dict[str, Any]:
    if bias is None:
        if choice and choice.has_bias:
            raise ValueError("bias is None, but the config's out_element_op adds one")
        return {}
    if ours.op != FORWARD:
        raise ValueError(f"bias is given, but direction is {VARIANTS[ours.op]}, not forward")
    clamp = Clamp(*choice.clamp) if choice and choice.clamp else None
    values = operand("bias", bias, ours.dtype if dtype_of(bias) == ours.dtype else "fp32")
    return {"bias": values.reshape(-1), "activation": clamp}


def _check_out(out: object, dtype: str) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"output_np is a {type(out).__name__}, but must be a NumPy array")
    if not out.flags.writeable:
        raise ValueError("output_np is read-only, but must be writable")
    holds_bits = out.dtype == np.uint16 and dtype == "bf16"
    if not (out.dtype.kind == "f" or our_dtype_name(out.dtype) == "bf16" or holds_bits):
        raise TypeError(f"output_np has type {out.dtype}, but must hold {dtype} values")
