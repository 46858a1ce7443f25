"""The runners of `conv_utils`, and its helpers for trying a problem."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import reference
from .._interop import numpy_dtype
from ._conv_calls import best_of, convolve, dtype_of, tensors_of
from ._conv_codegen import generated, last_refusal
from ._conv_kernels import ConvChoice, conv_dtype, op_of
from ._conv_library import ConvLibrary
from ._conv_problems import ConvProblem, ConvSizes
from ._execution import failure, warn
from ._own_choice import FAILURES


class ConvDispatcherLib(ConvLibrary):
    """With no path, it has what this process has generated, and then the built-in kernels."""

    def _choice_for(
        self, problem: ConvSizes, dtype: str, has_bias: bool = False
    ) -> ConvChoice | None:
        if self._choices:
            return best_of(self._choices, problem, dtype)
        # Nothing ties a runner to a config, so only one that describes this call is taken.
        op = op_of("direction", problem.direction)
        made = [each for each in generated if each.kernel.op == op]
        if last_refusal:
            warn(f"the last config was not generated, so another kernel runs: {last_refusal[0]}")
        kind = (dtype, problem._has_depth)
        alike = [each for each in made if (each.kernel.config.dtype, each.ndim == 3) == kind]
        for each in sorted(alike, key=lambda each: each.has_bias != has_bias):
            if has_bias or not each.has_bias:
                if each is not alike[0]:
                    warn(f"the last config's bias differs from this call's, so {each.name} runs")
                return each
        if made:
            warn(
                f"{made[0].name} was generated, but is not for this call's type ({dtype}), "
                "dimensions or lack of a bias, so our own choice runs"
            )
        return None


class GpuConvRunner:
    """Runs a library's kernel; with no path, the one last generated for such a call, or our own."""

    def __init__(
        self,
        lib_path: str | os.PathLike[str] | None = None,
        warmup: int = 5,
        repeat: int = 20,
        flush_cache: bool = False,
        rotating_count: int = 1,
        timer: str = "gpu",
    ) -> None:
        self.warmup, self.repeat, self.timer = warmup, repeat, timer
        self.flush_cache, self.rotating_count = flush_cache, rotating_count
        self._lib: ConvDispatcherLib | None = None
        self._error = ""
        try:
            self._lib = ConvDispatcherLib(lib_path)
        except FAILURES as error:
            self._error = str(error)

    def is_available(self) -> bool:
        return self._lib is not None

    @property
    def library_path(self) -> str | None:
        return str(self._lib.path) if self._lib else None

    def cleanup(self) -> None:
        """A runner holds no memory between calls, and stays usable."""

    def run(
        self,
        input_np: ArrayLike,
        weight_np: ArrayLike,
        problem: ConvProblem,
        output_np: NDArray[Any] | None = None,
        *,
        bias: ArrayLike | None = None,
    ) -> dict[str, Any]:
        """The operands are (X, W) forward, (dY, W) for bwd_data and (X, dY) for bwd_weight.

        The keys are success, and error or else output, time_ms, tflops, kernel_name, kernel and
        device. A simulated run's time and rate are NaN.
        """
        if self._lib is None:
            return {"success": False, "error": failure("the convolution", self._error)}
        timing = {name: getattr(self, name) for name in ("warmup", "repeat", "timer")}
        # CK rotates its buffers so that the caches are cold.
        timing["flush_cache"] = bool(self.flush_cache) or self.rotating_count > 1
        try:
            choice = self._lib._choice_for(problem, dtype_of(input_np), bias is not None)
            run = convolve(choice, problem, input_np, weight_np, output_np, bias, **timing)
        except FAILURES as error:
            return {"success": False, "error": failure("the convolution", error)}
        return {
            **{"success": True, "output": run.value},
            **{"time_ms": run.time_ms, "tflops": run.tflops(problem._flops)},
            **{"kernel_name": run.kernel_name, "kernel": run.kernel, "device": run.device},
        }


class GpuConvBwdWeightRunner:
    """A `GpuConvRunner` for bwd_weight, whatever the problem's direction."""

    def __init__(self, lib_path: str | os.PathLike[str] | None = None, **timing: Any) -> None:
        self._runner = GpuConvRunner(lib_path, **timing)

    def is_available(self) -> bool:
        return self._runner.is_available()

    @property
    def library_path(self) -> str | None:
        return self._runner.library_path

    def cleanup(self) -> None:
        self._runner.cleanup()

    def run(
        self,
        input_np: ArrayLike,
        grad_output_np: ArrayLike,
        problem: ConvProblem,
        grad_weight_np: NDArray[Any] | None = None,
    ) -> dict[str, Any]:
        backward = replace(problem, direction="bwd_weight")
        return self._runner.run(input_np, grad_output_np, backward, grad_weight_np)


@dataclass
class ConvValidator:
    """One tolerance for all elements. `ck.validate` derives each one's from its own terms."""

    rtol: float = 1e-3
    atol: float = 1e-3

    def check(self, result: ArrayLike, reference: ArrayLike) -> dict[str, Any]:
        """`rel_diff` is the largest difference over the reference's norm."""
        got, wanted = np.asarray(result, np.float64), np.asarray(reference, np.float64)
        if got.shape != wanted.shape:
            error = f"result has shape {got.shape}, but reference has {wanted.shape}"
            return {"passed": False, "error": error}
        gaps = np.abs(np.subtract(got, wanted, out=np.zeros(got.shape), where=got != wanted))
        largest = float(gaps.max(initial=0))
        return {
            "passed": bool(np.allclose(got, wanted, self.rtol, self.atol)),
            "max_abs_diff": largest,
            "rel_diff": largest / (float(np.linalg.norm(wanted.ravel())) + 1e-10),
            **vars(self),
        }

    def reference_conv2d_forward(
        self,
        input: NDArray[Any],
        weight: NDArray[Any],
        stride: tuple[int, int] = (1, 1),
        padding: tuple[int, int] = (0, 0),
    ) -> NDArray[Any]:
        """NHWC and KYXC. It sums in float64, and rounds once to the input's type."""
        groups = input.shape[-1] // weight.shape[-1]
        exact = reference.conv(input, weight, stride=stride, padding=padding, groups=groups)
        return np.asarray(exact, input.dtype)


def generate_conv_test_data(
    problem: ConvProblem, dtype: str = "fp16", seed: int | None = None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The two operands of the problem's direction, with values from -0.5 to 0.5."""
    name = conv_dtype("dtype", dtype)
    # Without a seed, a script's `np.random.seed` must still decide the values.
    uniform = np.random.uniform if seed is None else np.random.RandomState(seed).uniform
    first, second = (
        uniform(-0.5, 0.5, tensor.shape_in(False, True)).astype(numpy_dtype(name))
        for tensor in tensors_of(problem._ours(name))[:2]
    )
    return first, second


def run_conv_on_gpu(
    input_np: ArrayLike, weight_np: ArrayLike, problem: ConvProblem
) -> dict[str, Any] | None:
    """A runner's result; None, with a warning, if it failed."""
    result = GpuConvRunner().run(input_np, weight_np, problem)
    return result if result["success"] else None


def run_conv_example(
    problem: ConvProblem, dtype: str = "fp16", seed: int | None = None, verbose: bool = True
) -> dict[str, Any]:
    """Runs the problem on random operands. The keys are input, weight, result and success."""
    first, second = generate_conv_test_data(problem, dtype, seed)
    result = GpuConvRunner().run(first, second, problem)
    if verbose:
        print_problem_info(problem)
        print_gpu_result(result)
    return {"input": first, "weight": second, "result": result, "success": result["success"]}


def print_problem_info(problem: ConvProblem, title: str = "Problem") -> None:
    print(f"{title}:")
    problem.print_problem()


def print_gpu_result(result: dict[str, Any], prefix: str = "  ") -> None:
    if not result.get("success"):
        print(f"{prefix}It failed: {result.get('error')}")
        return
    print(f"{prefix}{result.get('kernel_name')} ran on {result.get('device')}")
    print(f"{prefix}{result['time_ms']:.4f} ms, {result['tflops']:.2f} TFLOP/s")
