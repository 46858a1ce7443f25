"""What every drop-in function does to its tensors first: autocast, and checks."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling

from .._errors import UnsupportedError

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# Any other subclass may stand for values that are not in its memory.
_PLAIN = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def _require_dense(name: str, tensor: Any) -> None:
    if type(tensor) not in _PLAIN:
        kind = type(tensor).__name__
        if isinstance(tensor, Tensor):
            raise UnsupportedError(f"{name} is a {kind}, a subclass with rules of its own")
        raise TypeError(f"{name} is a {kind}, but must be a PyTorch tensor")
    # The compiler may not read `layout` in a custom function's backward.
    is_opaque = tensor.is_sparse if is_dynamo_compiling() else tensor.layout != torch.strided
    if is_opaque or tensor.is_nested:
        raise UnsupportedError(f"{name} is sparse, nested or opaque, but must be dense")


def _autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    kind = "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else None
    if kind is None and not tensor.is_meta:
        raise UnsupportedError(f"the tensors are on {tensor.device}, but must be on cpu or cuda")
    return torch.get_autocast_dtype(kind) if kind and torch.is_autocast_enabled(kind) else None


def _are_ready(tensors: tuple[Any, ...], required: int) -> bool:
    """The usual case, in few steps: every layer of a model pays for them."""
    first = tensors[0]
    if type(first) not in _PLAIN or is_compiling() or torch._C._is_any_autocast_enabled():
        return False
    dtype, device = first.dtype, first.device
    for tensor in tensors:
        if tensor is None and required <= 0:
            continue
        required -= 1
        if (
            type(tensor) not in _PLAIN
            or tensor.layout is not torch.strided
            or tensor.is_nested
            or (tensor is not first and (tensor.dtype is not dtype or tensor.device != device))
        ):
            return False
    return dtype in _FLOATS and (first.is_cuda or first.is_cpu)


def prepare(
    names: tuple[str, ...], *tensors: Any, required: int, autocast: bool = True
) -> list[Any]:
    """The tensors as autocast makes them: dense, on one device, and of one of our types.

    Those after the first `required` may be None. A mask may also be bool or fp32.
    """
    # An operator's rule for gradients serves neither, and a tangent would be dropped in silence.
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        raise UnsupportedError("forward-mode gradients and torch.func transforms are not supported")
    if _are_ready(tensors, required):
        return list(tensors)
    prepared: list[Any] = []
    for name, tensor in zip(names, tensors, strict=True):
        if tensor is None and len(prepared) >= required:
            prepared.append(None)
            continue
        _require_dense(name, tensor)
        if not prepared:
            device, narrow = tensor.device, _autocast_dtype(tensor)
        elif tensor.device != device:
            raise ValueError(
                f"{name} is on {tensor.device}, but {names[0]} is on {device}; "
                "they must be in one place"
            )
        dtype = tensor.dtype
        if narrow is not None and autocast and dtype != narrow and dtype in _FLOATS:
            tensor, dtype = tensor.to(narrow), narrow
        if not prepared:
            if dtype not in _FLOATS:
                raise TypeError(
                    f"{name} has type {dtype}, but must be float32, float16 or bfloat16"
                )
            wanted = dtype
        elif dtype != wanted and not (name == "attn_mask" and dtype in (torch.bool, torch.float32)):
            raise TypeError(f"{name} has type {dtype}, but must have {names[0]}'s, {wanted}")
        prepared.append(tensor)
    return prepared


def shape_error(complaint: str, **tensors: Tensor) -> ValueError:
    shapes = " and ".join([f"{name} has shape {tuple(t.shape)}" for name, t in tensors.items()])
    return ValueError(f"{shapes}, but {complaint}")


def broadcast(one: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...] | None:
    """None if they do not broadcast. PyTorch's own function takes ten times as long."""
    if len(one) < len(other):
        one, other = other, one
    sizes = list(one)
    for place, size in enumerate(other, len(one) - len(other)):
        if sizes[place] == 1:
            sizes[place] = size
        elif size != 1 and size != sizes[place]:
            return None
    return tuple(sizes)


def broadcasts_to(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return broadcast(shape, wanted) == tuple(wanted)
