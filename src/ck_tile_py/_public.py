"""The part of the package's top level that is written in Python."""

from ._activation import Clamp
from ._attention_problem import AttentionProblem
from ._conv_problem import ConvProblem
from ._devices import Device, built_targets, devices
from ._dispatcher import Dispatcher
from ._errors import publish
from ._explanation import Explanation
from ._generator.config import ANY_INT, Correction, KernelConfig
from ._kernel import Kernel, Resources, last_kernel
from ._problems import GemmProblem
from ._registry import Registry, registry
from ._schedules import DataParallel, SplitK, StreamK
from ._selection import explain, select

__all__ = [
    "ANY_INT",
    "AttentionProblem",
    "Clamp",
    "ConvProblem",
    "Correction",
    "DataParallel",
    "Device",
    "Dispatcher",
    "Explanation",
    "GemmProblem",
    "Kernel",
    "KernelConfig",
    "Registry",
    "Resources",
    "SplitK",
    "StreamK",
    "built_targets",
    "devices",
    "explain",
    "last_kernel",
    "registry",
    "select",
]

publish(Clamp, Device, Explanation, GemmProblem, Kernel, KernelConfig, Registry, Resources)
publish(Correction, DataParallel, SplitK, StreamK)
publish(AttentionProblem, ConvProblem, Dispatcher)
