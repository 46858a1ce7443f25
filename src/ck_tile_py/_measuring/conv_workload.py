"""Random arrays for a convolution, on which kernels are checked and timed."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from .. import _conv
from .._activation import Clamp
from .._cached import cached_property
from .._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD, ConvProblem
from .._conv_validation import ConvExpectation
from .conv_validation import RESULTS
from .fills import Fill
from .validation import ArrayValidation, Validation
from .workload import Workload, downloaded, has_strays

# Beyond either, only about so many pixels, or pairs of a filter and a channel, meet float64.
_MOST_FLOPS_CHECKED_WHOLE, _MOST_BYTES_CHECKED_WHOLE = 1 << 28, 1 << 22
_SAMPLED_ROWS = {FORWARD: 512, BACKWARD_DATA: 512, BACKWARD_WEIGHT: 64}
# Of the images that are held as float64 at one time.
_MOST_ELEMENTS_AT_ONCE = 1 << 21


class ConvWorkload(Workload):
    """The inputs are on the host too, where NumPy computes the right values.

    `fills` are for the call's two operands. `rows` is the size of the sample that is checked, or 0
    for all; by default a large result is sampled.
    """

    problem: ConvProblem

    def __init__(
        self,
        problem: ConvProblem,
        device: Any = "cpu",
        *,
        seed: int = 0,
        fills: tuple[Fill | None, Fill | None] = (None, None),
        rows: int | None = None,
    ) -> None:
        super().__init__(device, seed)
        self.problem = p = problem
        first, second, result = {
            FORWARD: (p.x_shape, p.w_shape, p.y_shape),
            BACKWARD_DATA: (p.y_shape, p.w_shape, p.x_shape),
            BACKWARD_WEIGHT: (p.x_shape, p.y_shape, p.w_shape),
        }[p.op]
        # Sums that overflowed, or that an activation flattened, would hide a kernel's faults.
        scale = max(p._as_gemm().k, 1) ** -0.5
        self.inputs = (
            self._drawn(first, p.dtype, fill=fills[0]),
            self._drawn(second, p.dtype, scale=scale, fill=fills[1]),
        )
        self._may_overflow = any(fills)
        self._shape = () if p.op == FORWARD else (result,)
        self._operands = (*map(self._placed, self.inputs), *self._shape)
        self.out = self._result(result, p.dtype)

        names = ("stride", "padding", "dilation", "groups", "layout", "allow_tf32")
        self._on_host = {name: getattr(p, name) for name in names}
        if p.activation:
            self._on_host["activation"] = Clamp(-2, 2) if p.activation == "clamp" else p.activation
        self._on_device = {**self._on_host, "device": None if self.device.is_gpu else device}
        if p.bias:
            self._on_host["bias"] = self._drawn(p.w_shape[:1], p.dtype)
            self._on_device["bias"] = self._placed(self._on_host["bias"])
        self._is_large = (
            p.flops > _MOST_FLOPS_CHECKED_WHOLE or self.bytes > _MOST_BYTES_CHECKED_WHOLE
        )
        self._rows = _SAMPLED_ROWS[p.op] * self._is_large if rows is None else rows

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
        if has_strays(result, self._may_overflow):
            return ArrayValidation(error=math.inf, array=name, has_strays=True)
        if self._rows or not self._is_large or self.problem.op == BACKWARD_WEIGHT:
            error = self._expectation.error_ratio(result)
        else:
            error = max(self._errors_by_image(result), default=0)
        return ArrayValidation(error=error, array=name, is_sampled=bool(self._rows))

    def _errors_by_image(self, result: NDArray[Any]) -> Iterator[float]:
        """All of a large result's expectations would take many times its memory."""
        images, w = self.inputs
        each = max(math.prod(array.shape[1:]) for array in (images, result))
        step = max(_MOST_ELEMENTS_AT_ONCE // max(each, 1), 1)
        for start in range(0, len(result), step):
            some, part = images[start : start + step], result[start : start + step]
            expectation = ConvExpectation(self.problem.op, some, w, part.shape, **self._on_host)
            yield expectation.error_ratio(part)

    @cached_property
    def _expectation(self) -> ConvExpectation:
        op, rows = self.problem.op, self._rows or None
        return ConvExpectation(op, *self.inputs, *self._shape, rows=rows, **self._on_host)
