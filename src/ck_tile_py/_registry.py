import difflib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from . import _elementwise, _gemm, _runtime
from ._errors import UnsupportedError
from ._generator.config import KernelConfig, with_defaults
from ._generator.targets import CPU, canonical_arch, gpu_targets
from ._interop import dtype_name
from ._kernel import Kernel, wrap

_FAMILIES = (_gemm, _elementwise)


class Registry:
    """A named collection of kernels."""

    def __init__(self, name: str = "default") -> None:
        self.name = name
        self._kernels: dict[str, Kernel] = {}

    @classmethod
    def _of(cls, name: str, kernels: Iterable[Kernel]) -> "Registry":
        made = cls(name)
        made._kernels = {kernel.name: kernel for kernel in kernels}
        return made

    def filter(self, **wanted: Any) -> "Registry":
        """The kernels whose configs have these values, such as op="gemm", arch="gfx942"."""
        known = [field.name for field in fields(KernelConfig)]
        for name in wanted:
            if name not in known:
                raise TypeError(
                    f"{name} is not a field of KernelConfig; they are {', '.join(known)}"
                )
        wanted = {name: value for name, value in wanted.items() if value is not None}
        if "arch" in wanted:
            wanted["arch"] = canonical_arch(wanted["arch"])
        if "dtype" in wanted:
            wanted["dtype"] = dtype_name(wanted["dtype"], "dtype")
        return self._of(self.name, (k for k in self if wanted.items() <= vars(k.config).items()))

    def __len__(self) -> int:
        return len(self._kernels)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._kernels.values())

    def __contains__(self, kernel: object) -> bool:
        return (kernel.name if isinstance(kernel, Kernel) else kernel) in self._kernels

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._kernels:
            raise KeyError(_unknown_name(str(name), self._kernels))
        return self._kernels[name]

    def __repr__(self) -> str:
        return f"<Registry {self.name!r} of {len(self)} kernels>"


def registry() -> Registry:
    """The kernels that are built in, for every built target and the CPU."""
    built = (kernel for arch in _runtime.built_targets() for kernel in kernels_of(arch).values())
    return Registry._of("built-in", built)


@functools.cache
def kernels_of(arch: str) -> dict[str, Kernel]:
    """The target's kernels in the built-in sets, whether or not it was built."""
    return {native.name: wrap(native) for family in _FAMILIES for native in family.kernels(arch)}


# Kernels outside the sets, so that each is made once and can be named again.
_declared: dict[str, Kernel] = {}
_by_config: dict[str, Kernel] = {}


def native_kernel(choice: object, op: str, arch: str, dtype: str, layout: str) -> _runtime.Kernel:
    """What `kernel=` means in a call with these properties. The native modules call this."""
    if isinstance(choice, Kernel):
        return choice._native
    if isinstance(choice, str):
        return _named(choice, arch)._native
    if isinstance(choice, KernelConfig):
        config = with_defaults(choice, op=op, arch=arch, dtype=dtype)
        if layout and config.layout is None and config.op == op and CPU not in (config.arch, arch):
            config = replace(config, layout=layout)
        return _kernel_of(config)._native
    raise TypeError(
        f"kernel is a {type(choice).__name__}, but must be a Kernel, a name or a KernelConfig"
    )


def _named(name: str, arch: str) -> Kernel:
    if name in _declared:
        return _declared[name]
    # Another target's kernel is found too, so that the error can say whose it is.
    for candidate in (arch, CPU, *gpu_targets()):
        if name in kernels_of(candidate):
            return kernels_of(candidate)[name]
    raise UnsupportedError(_unknown_name(name, kernels_of(arch)))


def _kernel_of(config: KernelConfig) -> Kernel:
    # By its text, as a config's values may be unhashable, or equal a valid one as 64.0 does 64.
    if (key := repr(config)) not in _by_config:
        from ._generator.instance import recipe_of

        recipe = recipe_of(config)
        known = kernels_of(recipe.arch).get(recipe.name) or _declared.get(recipe.name)
        _by_config[key] = known or _declared.setdefault(
            recipe.name, wrap(_runtime.new_kernel(recipe.row))
        )
    return _by_config[key]


def _unknown_name(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name[:200], known, n=1, cutoff=0)
    return f"there is no kernel named {name!r}" + "".join(f"; the nearest is {n}" for n in nearest)
