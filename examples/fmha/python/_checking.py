"""What the attention examples share: a small kernel, random tensors, and a check."""

from typing import Any

import numpy as np

from ck_tile_py.compat.fmha_utils import (
    FmhaKernelConfig,
    FmhaProblem,
    FmhaResult,
    FmhaRunner,
    FmhaValidator,
    detect_gpu_arch,
    setup_fmha_dispatcher,
)

rng = np.random.default_rng(0)


def small_config(**fields: Any) -> FmhaKernelConfig:
    usual: dict[str, Any] = {"hdim_q": 64, "hdim_v": 64, "tile_m0": 32, "tile_n0": 64, "wave_m0": 2}
    usual |= {"warp_m0": 16, "warp_n0": 16}
    return FmhaKernelConfig(**{"gfx_arch": detect_gpu_arch(), "pipeline": "qr", **usual, **fields})


def runner_of(config: FmhaKernelConfig) -> FmhaRunner:
    setup = setup_fmha_dispatcher(config)
    if setup.runner is None:
        raise SystemExit(f"FAIL {config.name}: {setup.error}")
    return setup.runner


def normal(shape: tuple[int, ...], dtype: Any = np.float16) -> Any:
    return rng.standard_normal(shape).astype(dtype)


def tensors(prob: FmhaProblem, dtype: Any = np.float16) -> tuple[Any, Any, Any]:
    q, k, v = (normal(shape, dtype) for shape in (prob.q_shape(), prob.k_shape(), prob.v_shape()))
    return q, k, v


def check(label: str, result: FmhaResult, expected: Any, tolerance: float = 1e-2) -> None:
    """Prints what ran, and ends the program if the output, or one of the gradients, is wrong."""
    if not result.success:
        raise SystemExit(f"FAIL {label}: {result.error}")
    is_tuple = isinstance(result.output, tuple)
    pairs = zip(result.output, expected, strict=True) if is_tuple else [(result.output, expected)]
    for got, wanted in pairs:
        agrees, difference, _ = FmhaValidator(tolerance, tolerance).check(got, wanted)
        if not agrees:
            raise SystemExit(f"FAIL {label}: it is off by {difference:.3g}")
    speed = f"{result.time_ms:8.3f} ms {result.tflops:7.3f} TFLOP/s"
    print(f"PASS {label:26} {speed}  {result.device}  {result.kernel_name}")
