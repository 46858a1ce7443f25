"""Compares one training step's gradients with stock PyTorch's."""

import contextlib
import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ck_tile_py.torch import accelerate

Loss = Callable[[nn.Module], Tensor]

# Both sides round in fp32, in different orders, so neither is the truth for the other.
_ALLOWED_FACTOR = 4


def _gradients(model: nn.Module, loss: Loss, ours: bool = False) -> list[Tensor]:
    model = copy.deepcopy(model).train()
    with accelerate(verbose=True) if ours else contextlib.nullcontext():
        return [g.double() for g in torch.autograd.grad(loss(model), list(model.parameters()))]


def _worst_distance(gradients: list[Tensor], exact: list[Tensor]) -> float:
    pairs = zip(gradients, exact, strict=True)
    return torch.stack([(g - e).norm() / e.norm() for g, e in pairs]).max().item()


def gradients_match(model: nn.Module, loss: Loss) -> bool:
    """Whether ours are about as near to float64's as stock PyTorch's are."""
    exact = _gradients(copy.deepcopy(model).double(), loss)
    theirs, mine = _gradients(model, loss), _gradients(model, loss, ours=True)
    stock, ours = _worst_distance(theirs, exact), _worst_distance(mine, exact)
    print(
        f"The worst of {len(exact)} gradients, as a share of its norm: ours is {ours:.1e} from "
        f"float64's and {_worst_distance(mine, theirs):.1e} from stock's; "
        f"stock's is {stock:.1e} from float64's"
    )
    return ours <= _ALLOWED_FACTOR * stock
