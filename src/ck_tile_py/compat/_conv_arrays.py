"""CK's orders of a convolution's tensors, as views in our "nhwc".

A tensor may have its channels last or first, and its groups as a dimension of their own or not.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    """In our "nhwc"."""
    groups: int
    is_weight: bool = False

    def shape_in(self, channels_first: bool, grouped: bool) -> tuple[int, ...]:
        first, *spatial, channels = self.shape
        outer, inner = [first], [channels]
        if grouped and self.is_weight:
            outer = [self.groups, first // self.groups]
        elif grouped:
            inner = [self.groups, channels // self.groups]
        return (*outer, *inner, *spatial) if channels_first else (*outer, *spatial, *inner)

    def orders_of(self, shape: tuple[int, ...]) -> list[bool]:
        """Each value of `channels_first` that the shape fits."""
        return [
            channels_first
            for channels_first in (False, True)
            if shape in (self.shape_in(channels_first, True), self.shape_in(channels_first, False))
        ]

    def has_channels_first(self, argument: str, shape: tuple[int, ...], usually: bool) -> bool:
        """The shape decides, and `usually` where it fits both orders."""
        if orders := self.orders_of(shape):
            return usually if usually in orders else orders[0]
        forms = [self.shape_in(usually, True), self.shape_in(usually, False)]
        # A 1-D convolution's arrays have no height, and CK reads a flat array as readily.
        if _squeezed(shape) in map(_squeezed, forms) or shape == (math.prod(self.shape),):
            return usually
        raise ValueError(f"{argument} has shape {shape}, but the problem needs {forms[0]}")

    def read(self, array: NDArray[Any], channels_first: bool) -> NDArray[Any]:
        merged = array.reshape(self.shape_in(channels_first, False))
        return np.moveaxis(merged, 1, -1) if channels_first else merged

    def written(
        self, result: NDArray[Any], channels_first: bool, shape: tuple[int, ...]
    ) -> NDArray[Any]:
        ordered = np.moveaxis(result, -1, 1) if channels_first else result
        return np.ascontiguousarray(ordered).reshape(shape)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
