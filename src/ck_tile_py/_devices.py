from dataclasses import dataclass

from . import _runtime


@dataclass(frozen=True)
class Device:
    """A device that is present. `name` is what `device=` takes."""

    name: str
    product: str
    arch: str
    compute_units: int
    """For the CPU, the number of threads that a call uses."""

    def __str__(self) -> str:
        return self.name


def devices() -> list[Device]:
    """The CPU, then each GPU. The first call opens the GPU runtimes."""
    gpus = [Device(f"gpu:{index}", *facts) for index, facts in enumerate(_runtime.gpus())]
    return [Device("cpu", *_runtime.cpu()), *gpus]


def built_targets() -> list[str]:
    """The targets whose kernels were compiled into this installation, "cpu" among them."""
    return _runtime.built_targets()
