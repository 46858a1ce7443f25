"""What stands for CK's convolution library, in both modules."""

import os
from pathlib import Path
from typing import TypeVar

from .. import __version__, _measure
from .._conv_problem import BACKWARD_DATA, BACKWARD_WEIGHT, FORWARD
from .._devices import devices
from .._errors import DeviceError
from .._generator.config import CONV_OPS
from .._kernel import Kernel
from .._lookup import kernels_of
from .._measuring.arrays import DeviceArray, row_major_strides
from .._problems import whole_number
from ._choice_files import load_choices, save_choices
from ._conv_calls import best_of, launch, tensors_of
from ._conv_kernels import ConvChoice
from ._conv_problems import ConvSizes
from ._execution import placement_of, usable_gpus
from ._own_choice import FAILURES, own_target

_Library = TypeVar("_Library", bound="ConvLibrary")


class ConvLibrary:
    """Configured kernels; or, with no path, all the built-in ones, among which we select."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = save_choices("conv", []) if path is None else Path(path)
        self._choices = load_choices("conv", ConvChoice, self.path)

    @classmethod
    def find(cls: type[_Library]) -> _Library:
        return cls()

    @classmethod
    def auto(cls: type[_Library], recompile: bool = False) -> _Library:
        """The cache sees for itself what must be compiled again."""
        return cls()

    @classmethod
    def load(cls: type[_Library], path: str | os.PathLike[str]) -> _Library:
        return cls(path)

    def initialize(self) -> bool:
        return self.has_kernels()

    def cleanup(self) -> None:
        """A library holds no memory between calls, and stays usable."""

    def version(self) -> str:
        return __version__

    def kernel_names(self) -> list[str]:
        return [kernel.name for kernel in self._kernels()]

    def kernel_count(self) -> int:
        return len(self._kernels())

    get_version = version
    get_kernel_count = kernel_count

    def has_kernels(self) -> bool:
        return bool(self._kernels())

    def has_forward(self) -> bool:
        return self._has(FORWARD)

    def has_bwd_data(self) -> bool:
        return self._has(BACKWARD_DATA)

    def has_bwd_weight(self) -> bool:
        return self._has(BACKWARD_WEIGHT)

    def is_supported(self, problem: ConvSizes) -> bool:
        """Every kernel takes every valid problem of its direction."""
        try:
            return self._has(problem._ours("fp16").op)
        except FAILURES:
            return False

    def run(
        self, input_ptr: int, weight_ptr: int, output_ptr: int, problem: ConvSizes, stream: int = 0
    ) -> float:
        """Gives the time in ms. The addresses are in the GPU's memory, or with no GPU the host's.

        The tensors are dense, with channels last, and of the kernel's type or else fp16.
        """
        choice = self._choice_for(problem, "fp16")
        if choice and choice.channels_first:
            raise ValueError("the layout has channels first, but addresses need them last")
        if len(devices()) > 1 and not usable_gpus():
            raise DeviceError("the addresses may be the GPU's, but CK_TILE_COMPAT_DEVICE bars it")
        place = placement_of(choice.kernel.arch if choice else own_target(None))
        memory = _measure.device_named("cpu" if place.is_simulated else place.device)
        ours = problem._ours(str(choice.kernel.config.dtype) if choice else "fp16")
        addresses = {"input_ptr": input_ptr, "weight_ptr": weight_ptr, "output_ptr": output_ptr}
        *operands, out = (
            DeviceArray(
                self,
                memory,
                whole_number(name, address, 1, 2**64 - 1),
                ours.dtype,
                tensor.shape,
                row_major_strides(tensor.shape),
            )
            for (name, address), tensor in zip(addresses.items(), tensors_of(ours), strict=True)
        )
        options = {"out": out, "stream": stream if memory.is_gpu else None}
        return launch(choice, problem, ours, operands, options).time_ms

    def _choice_for(self, problem: ConvSizes, dtype: str) -> ConvChoice | None:
        return best_of(self._choices, problem, dtype) if self._choices else None

    def _kernels(self) -> list[Kernel]:
        if self._choices:
            return list(dict.fromkeys(each.kernel for each in self._choices))
        return [each for each in kernels_of(own_target(None)).values() if each.op in CONV_OPS]

    def _has(self, op: str) -> bool:
        return any(kernel.op == op for kernel in self._kernels())
