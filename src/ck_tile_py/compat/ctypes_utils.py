"""CK's first module for GEMM: configs, registries, dispatchers and runners."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._execution import detect_gpu_arch
from ._folders import get_build_dir, get_generated_kernels_dir
from ._gemm_codegen import (
    CodegenResult,
    CodegenRunner,
    cleanup_generated_kernels,
    find_matching_kernel_header,
)
from ._gemm_configs import GemmConfig, KernelConfig, description
from ._gemm_correction import (
    ValidationResult,
    auto_correct_kernel_config,
    print_auto_correction,
    validate_kernel_config,
)
from ._gemm_dispatch import (
    Dispatcher,
    GemmRunner,
    GemmSetupResult,
    Registry,
    cleanup_gemm,
    reset_for_example,
    setup_gemm_dispatcher,
    setup_multiple_gemm_dispatchers,
)
from ._gemm_library import DispatcherLib
from ._gemm_running import GemmResult, is_preshuffle_supported, preshuffle_weight_matrix

__all__ = [
    "VALID_DTYPES",
    "CodegenResult",
    "CodegenRunner",
    "Dispatcher",
    "DispatcherLib",
    "GemmResult",
    "GemmRunner",
    "GemmSetupResult",
    "KernelConfig",
    "Registry",
    "ValidationResult",
    "Validator",
    "auto_correct_kernel_config",
    "cleanup_gemm",
    "cleanup_generated_kernels",
    "detect_gpu_arch",
    "find_matching_kernel_header",
    "get_build_dir",
    "get_generated_kernels_dir",
    "is_preshuffle_supported",
    "preshuffle_weight_matrix",
    "print_auto_correction",
    "print_kernel_config",
    "reset_for_example",
    "setup_gemm_dispatcher",
    "setup_multiple_gemm_dispatchers",
    "validate_kernel_config",
]

VALID_DTYPES = ["fp16", "bf16", "fp32", "fp8", "bf8", "int8"]


class Validator:
    """One tolerance for all elements. `ck.validate` derives each one's from its own terms."""

    def __init__(self, rtol: float = 1e-3, atol: float = 1e-2) -> None:
        self.rtol, self.atol = rtol, atol

    def check(self, result: ArrayLike, reference: ArrayLike) -> tuple[bool, float, float]:
        """Whether all elements are close, and their largest and mean difference."""
        got, wanted = (np.asarray(each).astype(np.float64) for each in (result, reference))
        if got.shape != wanted.shape:
            raise ValueError(f"result has shape {got.shape}, but reference has {wanted.shape}")
        # Equal infinities differ by nothing.
        gaps = np.abs(np.subtract(got, wanted, out=np.zeros(got.shape), where=got != wanted))
        is_close = np.allclose(got, wanted, self.rtol, self.atol)
        return bool(is_close), float(gaps.max(initial=0)), float(gaps.sum() / max(gaps.size, 1))

    def compute_reference(self, A: ArrayLike, B: ArrayLike) -> NDArray[np.float32]:
        a, b = (np.asarray(each).astype(np.float32) for each in (A, B))
        return np.asarray(a @ b)


def print_kernel_config(config: GemmConfig, title: str = "KERNEL CONFIGURATION") -> None:
    print(title, *description(config), sep="\n  ")
