"""Activation checkpoints, which run their function again in the backward pass.

That second run must take the same calls as the first. Otherwise it saves other tensors, which
PyTorch notices only if their shapes differ, and draws other dropout masks. PyTorch has no public
way to reach a checkpoint from inside it.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.checkpoint

from .._errors import UnsupportedError

_AUTOGRAD: Any = torch._C._autograd
Context = Callable[[], AbstractContextManager[Any]]


@dataclass
class _Rerun:
    function: Callable[..., Any]
    contexts: list[Context]

    def __call__(self, *arguments: Any) -> Any:
        with ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context())
            return self.function(*arguments)


def saving_hooks() -> list[Any]:
    """The pack hooks of saved tensors, outermost first. Only the top of their stack can be read."""
    popped = []
    while hooks := _AUTOGRAD._top_saved_tensors_default_hooks(False):
        popped.append(hooks)
        _AUTOGRAD._pop_saved_tensors_default_hooks()
    for hooks in reversed(popped):
        _AUTOGRAD._push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in reversed(popped)]


def rerun_within(contexts: Callable[[], list[Context]], outer_hooks: int) -> None:
    """Makes the open checkpoints run again inside `contexts()`, but for the outer hooks' own."""
    if not _AUTOGRAD._top_saved_tensors_default_hooks(False):
        return
    for pack in saving_hooks()[outer_hooks:]:
        if getattr(pack, "__module__", None) != torch.utils.checkpoint.__name__:
            continue
        held = [cell.cell_contents for cell in getattr(pack, "__closure__", None) or ()]
        frames = [each for each in held if hasattr(each, "recompute_fn")]
        if not frames:
            raise UnsupportedError("it is inside a checkpoint that would run it again by itself")
        if not isinstance(frames[0].recompute_fn, _Rerun):
            frames[0].recompute_fn = _Rerun(frames[0].recompute_fn, contexts())
