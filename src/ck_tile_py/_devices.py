from dataclasses import dataclass

from . import _runtime


@dataclass(frozen=True, kw_only=True)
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
    found = {"cpu": _runtime.cpu()} | {f"gpu:{i}": gpu for i, gpu in enumerate(_runtime.gpus())}
    return [
        Device(name=name, product=product, arch=arch, compute_units=units)
        for name, (product, arch, units) in found.items()
    ]


def built_targets() -> list[str]:
    """The targets whose kernels were compiled into this installation, "cpu" among them."""
    return _runtime.built_targets()
