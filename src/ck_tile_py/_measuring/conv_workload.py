"""Random arrays for a convolution, on which kernels are checked and timed."""

import functools
import math
from typing import Any

from .. import _conv
from .._activation import Clamp
from .._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvProblem
from .._conv_validation import ConvExpectation
from .conv_validation import RESULTS
from .validation import ArrayValidation, Validation
from .workload import Workload, downloaded, is_finite

# Beyond either, only about so many pixels, or pairs of a filter and a channel, meet float64.
_MOST_FLOPS_CHECKED_WHOLE, _MOST_BYTES_CHECKED_WHOLE = 1 << 28, 1 << 22
_SAMPLED_ROWS = {FORWARD: 512, BACKWARD_DATA: 512, BACKWARD_WEIGHT: 64}


class ConvWorkload(Workload):
    """The inputs are on the host too, where NumPy computes the right values, once."""

    problem: ConvProblem

    def __init__(self, problem: ConvProblem, device: Any = "cpu", *, seed: int = 0) -> None:
        super().__init__(device, seed)
        self.problem = p = problem
        first, second, result = {
            FORWARD: (p.x_shape, p.w_shape, p.y_shape),
            BACKWARD_DATA: (p.y_shape, p.w_shape, p.x_shape),
            BACKWARD_WEIGHT: (p.x_shape, p.y_shape, p.w_shape),
        }[p.op]
        # Sums that overflowed, or that an activation flattened, would hide a kernel's faults.
        scale = max(p._as_gemm().k, 1) ** -0.5
        self._inputs = self._drawn(first, p.dtype), self._drawn(second, p.dtype, scale=scale)
        self._shape = () if p.op == FORWARD else (result,)
        self._operands = (*map(self._placed, self._inputs), *self._shape)
        self.out = self._result(result, p.dtype)

        names = ("stride", "padding", "dilation", "groups", "layout", "allow_tf32")
        self._on_host = {name: getattr(p, name) for name in names}
        if p.activation:
            self._on_host["activation"] = Clamp(-2, 2) if p.activation == "clamp" else p.activation
        self._on_device = {**self._on_host, "device": None if self.device.is_gpu else device}
        if p.bias:
            self._on_host["bias"] = self._drawn(p.w_shape[:1], p.dtype)
            self._on_device["bias"] = self._placed(self._on_host["bias"])
        self._is_sampled = (
            p.flops > _MOST_FLOPS_CHECKED_WHOLE or self.bytes > _MOST_BYTES_CHECKED_WHOLE
        )

    def run(self, kernel: Any = None, schedule: Any = None) -> Any:
        """One call into `out`, which it returns. `schedule` defaults to the problem's."""
        return getattr(_conv, self.problem.op)(
            *self._operands,
            out=self.out,
            kernel=kernel,
            schedule=schedule or self.problem.schedule,
            **self._on_device,
        )

    def check(self, kernel: Any = None, schedule: Any = None) -> Validation:
        """Some of the result, or all, against float64; and that every element was written."""
        self._poison(self.out)
        result, name = downloaded(self.run(kernel, schedule)), RESULTS[self.problem.op]
        if not is_finite(result):
            return ArrayValidation(error=math.inf, array=name, has_strays=True)
        error = self._expectation.error_ratio(result)
        return ArrayValidation(error=error, array=name, is_sampled=self._is_sampled)

    @functools.cached_property
    def _expectation(self) -> ConvExpectation:
        op = self.problem.op
        rows = _SAMPLED_ROWS[op] if self._is_sampled else None
        return ConvExpectation(op, *self._inputs, *self._shape, rows=rows, **self._on_host)
