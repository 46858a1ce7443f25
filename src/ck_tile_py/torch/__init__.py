"""The kernels as PyTorch operators: drop-in functions, and `accelerate` for unchanged models."""

import importlib.util as _importlib_util

if not _importlib_util.find_spec("torch"):
    raise ModuleNotFoundError(
        "ck_tile_py.torch needs PyTorch: run `pip install torch`, or `pip install '.[torch]'` "
        "in the source folder",
        name="torch",
    )

from .._errors import publish as _publish
from ._accelerate import accelerate
from ._attention import scaled_dot_product_attention
from ._conv import conv1d, conv2d, conv3d
from ._gemm import linear, matmul
from ._report import Report

__all__ = [
    "Report",
    "accelerate",
    "conv1d",
    "conv2d",
    "conv3d",
    "linear",
    "matmul",
    "scaled_dot_product_attention",
]

_publish(Report, module=__name__)
