"""Sends an unchanged model's calls to our operators."""

import contextlib
import sys
import types
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from torch._C._dynamo import eval_frame
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch.compiler import is_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from .. import _families, _measure
from .._errors import UnsupportedError
from .._tuning.recording import record
from ._checkpoints import Context, rerun_within, saving_hooks
from ._library import OPERATORS
from ._report import Report
from ._routes import KINDS, ROUTES

_current_report: ContextVar[Report] = ContextVar("report")


def _without_override(function: Any) -> Any:
    """A copy of one of PyTorch's Python functions that runs its body, whatever mode is on."""
    names = {**function.__globals__, "has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, names, function.__name__, function.__defaults__)


# A mode sees this as one call.
_MULTI_HEAD = functional.multi_head_attention_forward
_MULTI_HEAD_BODY = _without_override(_MULTI_HEAD)


def _note_compiled(name: str, place: object, reason: str | None) -> None:
    # There is none if a checkpoint runs again after the block.
    if report := _current_report.get(None):
        report._note(name, place, reason)


# As torch.compiler.assume_constant_result does, without importing the compiler: it is called while
# compiling. A count in the graph would make every call compile anew.
_note_compiled._dynamo_marked_constant = True  # type: ignore[attr-defined]


class _Router(TorchFunctionMode):
    def __init__(self, report: Report, kinds: tuple[str, ...], device: str | None) -> None:
        self.report, self.kinds, self.device = report, kinds, device
        # A checkpoint that began outside the block enters it again by itself.
        self.outer_hooks = len(saving_hooks())

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        route = ROUTES.get(func)
        if route is None:
            if is_compiling():
                return self._pass_on_compiling(func, args, kwargs or {})
            if func is _MULTI_HEAD:
                return self._within(_MULTI_HEAD_BODY, *args, **(kwargs or {}))
            if func in OPERATORS:  # Compiled code is running.
                rerun_within(self._blocks, self.outer_hooks)
            return func(*args, **kwargs) if kwargs else func(*args)
        name, kind, ours = route
        kwargs = kwargs or {}
        compiling = is_compiling()
        note = _note_compiled if compiling else self.report._note
        try:
            if not compiling:
                rerun_within(self._blocks, self.outer_hooks)
            if kind not in self.kinds:
                raise UnsupportedError(f"{kind} is not in ops, or was left out of the build")
            if ours is None:
                raise UnsupportedError("we have no operator for it")
            if "out" in kwargs or "out_dtype" in kwargs:
                raise UnsupportedError("it has out= or out_dtype=")
            result = ours(*args, device=self.device, **kwargs)
        except (ValueError, TypeError) as refusal:
            reason = refusal.args[0]
        else:
            note(name, self.device or result.device, None)
            return result
        # If the call is at fault, the model gets PyTorch's own error.
        result = func(*args, **kwargs)
        note(name, None, reason)
        return result

    def _pass_on_compiling(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is _MULTI_HEAD:
            return self._within(_MULTI_HEAD_BODY, *args, **kwargs)
        if func is tag_activation_checkpoint:
            # The compiler allows a mode to be entered in there only if one has been out here.
            with self:
                pass
            return func(partial(self._within, args[0]), *args[1:], **kwargs)
        # The compiler cannot follow the tensor's Python methods as functions.
        if getattr(func, "__module__", None) == "torch._tensor":
            return getattr(args[0], func.__name__)(*args[1:], **kwargs)
        return func(*args, **kwargs)

    def _within(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """For a call that holds others: a mode is off while it handles one."""
        with self:
            return function(*args, **kwargs)

    def _blocks(self) -> list[Context]:
        """The blocks that a call passes through, outermost first, each to be entered anew."""
        modes = [*_get_current_function_mode_stack(), self]  # type: ignore[no-untyped-call]
        routers = [mode for mode in modes if isinstance(mode, _Router)]
        return [partial(_Router, each.report, each.kinds, each.device) for each in routers]


# Where the compiler skips a model's frame, it would compile this one by itself, and then run one
# `func`'s graph for another. It still traces through here from the frames that it does compile.
_SKIP = eval_frame._FrameAction.SKIP
eval_frame.set_code_exec_strategy(
    _Router.__torch_function__.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP)
)


def _kinds_of(ops: str | Iterable[str] | None) -> tuple[str, ...]:
    wanted = KINDS if ops is None else (ops,) if isinstance(ops, str) else tuple(ops)
    if unknown := [kind for kind in wanted if kind not in KINDS]:
        raise ValueError(f"ops has {unknown[0]!r}, but may have only {', '.join(KINDS)}")
    families = {"linear": "gemm", "matmul": "gemm"}
    return tuple(kind for kind in wanted if families.get(kind, kind) not in _families.LEFT_OUT)


@contextlib.contextmanager
def accelerate(
    ops: str | Iterable[str] | None = None, *, device: str | None = None, verbose: bool = False
) -> Iterator[Report]:
    """Runs this thread's linear, matmul, convolution and attention calls on our kernels.

    A call that they cannot serve is left to PyTorch, and the block's `Report` says why. Gradients
    of the calls that were taken run on our kernels too, even after the block. It is also a
    decorator.

    ops: which of "linear", "matmul", "conv" and "attention" to take. The default is all.
    device: as for `ck.gemm`. "sim:gfx942" runs a CPU model on that GPU's kernels.
    verbose: prints the report to standard error at the end of the block.
    """
    kinds = _kinds_of(ops)
    if device is not None:
        _measure.device_named(device)  # Or every call would be left, for this one reason.
        device = str(device)
    with record() as problems:
        report = Report(problems)
        token = _current_report.set(report)
        try:
            with _Router(report, kinds, device):
                yield report
        finally:
            _current_report.reset(token)
    if verbose:
        print(report, file=sys.stderr)
