"""CK's two classes for a convolution's sizes. C and K count the channels of all groups."""

import math
from dataclasses import dataclass
from typing import Any

from .. import _conv_problem
from .._problems import whole_number
from ._conv_kernels import op_of

_MOST = 1 << 30


@dataclass
class ConvSizes:
    N: int = 1
    C: int = 64
    K: int = 128
    G: int = 1
    Hi: int = 28
    Wi: int = 28
    Di: int = 1
    Y: int = 3
    X: int = 3
    Z: int = 1
    stride_h: int = 1
    stride_w: int = 1
    stride_d: int = 1
    pad_h: int = 0
    pad_w: int = 0
    pad_d: int = 0
    dilation_h: int = 1
    dilation_w: int = 1
    dilation_d: int = 1
    direction: str = "forward"

    @property
    def Ho(self) -> int:
        return _outputs(self.Hi, self.Y, self.stride_h, self.pad_h, self.dilation_h)

    @property
    def Wo(self) -> int:
        return _outputs(self.Wi, self.X, self.stride_w, self.pad_w, self.dilation_w)

    @property
    def Do(self) -> int:
        return _outputs(self.Di, self.Z, self.stride_d, self.pad_d, self.dilation_d)

    def input_shape(self) -> tuple[int, ...]:
        """NHWGC, or NDHWGC."""
        return (self.N, *self._axes(self.Di, self.Hi, self.Wi), self.G, self.C // self.G)

    def weight_shape(self) -> tuple[int, ...]:
        """GKYXC, or GKZYXC."""
        return (self.G, self.K // self.G, *self._axes(self.Z, self.Y, self.X), self.C // self.G)

    def output_shape(self) -> tuple[int, ...]:
        """NHWGK, or NDHWGK."""
        return (self.N, *self._axes(self.Do, self.Ho, self.Wo), self.G, self.K // self.G)

    def print_problem(self, indent: str = "  ") -> None:
        print(f"{indent}{self.direction}: N={self.N}, G={self.G}, C={self.C}, K={self.K}")
        for label, sizes in (
            ("Input", (self.Di, self.Hi, self.Wi)),
            ("Filter", (self.Z, self.Y, self.X)),
            ("Output", (self.Do, self.Ho, self.Wo)),
        ):
            print(f"{indent}  {label + ':':8}{'x'.join(map(str, self._axes(*sizes)))}")
        print(f"{indent}  GFLOP:  {self._flops / 1e9:.3f}")

    @property
    def _has_depth(self) -> bool:
        return self.Di != 1 or self.Z != 1 or self.pad_d != 0

    @property
    def _flops(self) -> float:
        return 2.0 * math.prod(self.output_shape()) * math.prod(self.weight_shape()[2:])

    def _axes(self, *depth_height_width: int) -> tuple[int, ...]:
        return depth_height_width[not self._has_depth :]

    def _check_groups(self) -> None:
        whole_number("G", self.G, 1, _MOST)
        for name in ("C", "K"):
            if (channels := whole_number(name, getattr(self, name), 0, _MOST)) % self.G:
                raise ValueError(f"{name} is {channels}, but must be divisible by G, {self.G}")

    def _ours(self, dtype: str, **options: Any) -> _conv_problem.ConvProblem:
        self._check_groups()
        for name in ("N", "Di", "Hi", "Wi", "Z", "Y", "X"):
            whole_number(name, getattr(self, name), 0, _MOST)
        whole_number("stride_d", self.stride_d, 1, _MOST)  # Even with no depth, sizes divide by it.
        return _conv_problem.ConvProblem(
            (self.N, *self._axes(self.Di, self.Hi, self.Wi), self.C),
            (self.K, *self._axes(self.Z, self.Y, self.X), self.C // self.G),
            dtype,
            op=op_of("direction", self.direction),
            stride=self._axes(self.stride_d, self.stride_h, self.stride_w),
            padding=self._axes(self.pad_d, self.pad_h, self.pad_w),
            dilation=self._axes(self.dilation_d, self.dilation_h, self.dilation_w),
            groups=self.G,
            **options,
        )


@dataclass
class ConvProblem(ConvSizes):
    """The sizes of a convolution, in any direction."""

    @property
    def flops(self) -> float:
        """Of height and width alone."""
        pixels = self.N * self.Ho * self.Wo
        return 2.0 * pixels * self.K * (self.C // self.G) * self.Y * self.X

    @property
    def flops_3d(self) -> float:
        return self.flops * self.Do * self.Z

    def compute_flops(self) -> float:
        return self._flops

    def is_pointwise(self) -> bool:
        return self.Z == self.Y == self.X == 1

    def is_depthwise(self) -> bool:
        return self.G == self.C == self.K

    def is_3d(self) -> bool:
        return self._has_depth

    def input_size(self) -> tuple[int, ...]:
        """Channels first, as are the next two."""
        return (self.N, self.C, *self._axes(self.Di, self.Hi, self.Wi))

    def output_size(self) -> tuple[int, ...]:
        return (self.N, self.K, *self._axes(self.Do, self.Ho, self.Wo))

    def filter_size(self) -> tuple[int, ...]:
        return (self.K, self.C // self.G, *self._axes(self.Z, self.Y, self.X))


@dataclass
class GroupedConvProblem(ConvSizes):
    """The sizes of a convolution, in any direction. C and K must be divisible by G."""

    split_k: int = 1
    """Over 1, the parts into which each sum is cut. Otherwise the cost model chooses."""

    def __post_init__(self) -> None:
        self._check_groups()

    @property
    def is_3d(self) -> bool:
        return self._has_depth

    @property
    def ndim_spatial(self) -> int:
        return 3 if self._has_depth else 2

    @property
    def flops(self) -> float:
        return self._flops

    @property
    def gflops(self) -> float:
        return self._flops / 1e9


def _outputs(length: int, taps: int, stride: int, pad: int, dilation: int) -> int:
    return (length + 2 * pad - dilation * (taps - 1) - 1) // stride + 1
