"""Registration of the operators in `torch.ops.ck_tile_py`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling
from torch.utils.flop_counter import register_flop_formula

from .._errors import UnsupportedError

_LIBRARY = torch.library.Library("ck_tile_py", "DEF")  # type: ignore[no-untyped-call]

Function = Callable[..., Any]
OPERATORS: set[Any] = set()


def _is_watched() -> bool:
    """Whether a compiler, tracer, mode or profiler would want to see an operator."""
    return bool(
        is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or profiler._is_profiler_enabled
        or _C._get_tracing_state()
    )


def define(
    schema: str,
    kernel: Function,
    fake: Function,
    save: Function,
    backward: Function,
    flops: Function,
) -> Function:
    """A function that calls the new operator.

    `save` is autograd's `setup_context`. `flops` takes the result and the arguments, with shapes
    for tensors.
    """
    name = schema.partition("(")[0]

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = kernel(*arguments)
        save(ctx, arguments, result)
        return result

    def dispatched(*arguments: Any) -> Any:
        # torch.func has taken any tangents off by now, and would take the result's for zero.
        if forward_ad._current_level >= 0:
            raise UnsupportedError(f"{name} has no rule for forward-mode gradients' tangents")
        return kernel(*arguments)

    _LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    # PyTorch for ROCm calls its GPUs CUDA too.
    for key in ("CPU", "CUDA"):
        _LIBRARY.impl(name, dispatched, key)  # type: ignore[no-untyped-call]
    operator = getattr(torch.ops.ck_tile_py, name).default
    OPERATORS.add(operator)
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    torch.library.register_autograd(operator, backward, setup_context=save, lib=_LIBRARY)
    register_flop_formula(operator.overloadpacket)(
        lambda *arguments, out_shape: flops(out_shape, *arguments)
    )

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"CkTile{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
    # Function.apply adds only what torch.func needs.
    apply = super(torch.autograd.Function, node).apply
    types = [str(argument.type) for argument in operator._schema.arguments]
    places = [place for place, kind in enumerate(types) if "Tensor" in kind]

    # The dispatcher's two trips into Python take several times as long as a launch, so plain
    # tensors go round it while nothing watches.
    def call(*arguments: Any) -> Any:
        if _is_watched():
            return operator(*arguments)
        needs_gradient = False
        for place in places:
            if (tensor := arguments[place]) is not None:
                if type(tensor) is not Tensor and type(tensor) is not torch.nn.Parameter:
                    return operator(*arguments)
                needs_gradient = needs_gradient or tensor.requires_grad
        try:
            if not (needs_gradient and torch.is_grad_enabled()):
                return kernel(*arguments)
            if not _C._are_functorch_transforms_active():
                return apply(*arguments)
        except (TypeError, ValueError):
            pass  # It resolves tensors that are not in memory as they seem, or raises this again.
        return operator(*arguments)

    return call
