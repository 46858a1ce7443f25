"""Fast GEMM, convolution and attention for AMD GPUs, NVIDIA Hopper and CPUs, behind one API."""

import importlib as _importlib
import typing as _typing

from . import _families  # noqa: F401 (it must come before their modules)
from ._attention import attention, attention_backward, attention_kvcache
from ._conv import conv, conv_backward_data, conv_backward_weight
from ._elementwise import add
from ._errors import BuildError, ConfigError, DeviceError, UnsupportedError
from ._gemm import PreshuffledWeight, gemm, grouped_gemm, preshuffle

__version__ = "0.1.0"

__all__ = [
    "ANY_INT",
    "AttentionProblem",
    "BuildError",
    "Clamp",
    "ConfigError",
    "ConvProblem",
    "Correction",
    "DataParallel",
    "Device",
    "DeviceError",
    "Dispatcher",
    "Explanation",
    "GemmProblem",
    "Kernel",
    "KernelConfig",
    "PreshuffledWeight",
    "Registry",
    "Resources",
    "SplitK",
    "StreamK",
    "Timings",
    "UnsupportedError",
    "Validation",
    "add",
    "attention",
    "attention_backward",
    "attention_kvcache",
    "benchmark",
    "built_targets",
    "conv",
    "conv_backward_data",
    "conv_backward_weight",
    "devices",
    "explain",
    "gemm",
    "grouped_gemm",
    "last_kernel",
    "preshuffle",
    "reference",
    "registry",
    "select",
    "sim",
    "tune",
    "tuning",
    "validate",
]

# The operations need none of the Python layer, so it loads when a program first names part of it.
if _typing.TYPE_CHECKING:
    from . import reference, sim, tuning
    from . import torch as torch
    from ._measuring.timing import benchmark
    from ._measuring.timings import Timings
    from ._measuring.validation import Validation, validate
    from ._public import *  # noqa: F403
    from .tuning import tune
else:
    # The other names are in _public. These would slow it, and most programs never use them.
    _HOMES = {
        "Timings": "._measuring.timings",
        "Validation": "._measuring.validation",
        "benchmark": "._measuring.timing",
        "tune": ".tuning",
        "validate": "._measuring.validation",
    }

    def __getattr__(name: str) -> object:
        # Not in __all__, lest `import *` hide PyTorch itself.
        if name == "torch":
            return _importlib.import_module(".torch", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in ("reference", "sim", "tuning"):
            return _importlib.import_module(f".{name}", __name__)
        home = _importlib.import_module(_HOMES.get(name, "._public"), __name__)
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
