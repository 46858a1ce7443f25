"""Fast GEMM kernels for AMD GPUs, NVIDIA Hopper and CPUs, behind one API."""

from . import reference, sim
from ._activation import Clamp
from ._devices import Device, built_targets, devices
from ._elementwise import add
from ._errors import BuildError, ConfigError, DeviceError, UnsupportedError
from ._gemm import gemm
from ._generator.config import KernelConfig
from ._kernel import Kernel, Resources, last_kernel
from ._problems import GemmProblem
from ._registry import Registry, registry
from ._selection import Explanation, explain, select

__version__ = "0.1.0"

__all__ = [
    "BuildError",
    "Clamp",
    "ConfigError",
    "Device",
    "DeviceError",
    "Explanation",
    "GemmProblem",
    "Kernel",
    "KernelConfig",
    "Registry",
    "Resources",
    "UnsupportedError",
    "add",
    "built_targets",
    "devices",
    "explain",
    "gemm",
    "last_kernel",
    "reference",
    "registry",
    "select",
    "sim",
]

# Pickles and tracebacks then name the public place, and private modules stay free to move.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
