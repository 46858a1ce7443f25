"""The gradients of one training step, and how far two sets of them are apart."""

import contextlib
import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ck_tile_py.torch import accelerate


def gradients(
    model: nn.Module, loss: Callable[[nn.Module], Tensor], ours: bool = False
) -> list[Tensor]:
    model = copy.deepcopy(model).train()
    with accelerate(verbose=True) if ours else contextlib.nullcontext():
        return list(torch.autograd.grad(loss(model), list(model.parameters())))


def worst_distance(ones: list[Tensor], others: list[Tensor]) -> float:
    """As a share of the gradient's norm."""
    pairs = zip(ones, others, strict=True)
    return torch.stack([(one - other).norm() / other.norm() for one, other in pairs]).max().item()
