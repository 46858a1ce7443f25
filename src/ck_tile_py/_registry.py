import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _kernel, _runtime
from ._errors import ConfigError
from ._filters import checked_filter, matches
from ._generator.config import (
    OPS,
    KernelConfig,
)
from ._generator.targets import canonical_arch
from ._kernel import Kernel
from ._lookup import kernel_for, kernel_named, kernel_of, kernels_of, unknown_name, with_widest_isa
from ._problems import whole_number

if TYPE_CHECKING:
    from ._generator.json_text import Node

_MOST_WARNED = 20

# One for all registries, so that `fork` can wait for it, and no child has a half-changed one.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Registry:
    """A named collection of kernels, each with a priority. Threads may share one.

    It iterates from the highest priority down, and within a priority in the order added.
    """

    def __init__(self, name: str = "default") -> None:
        if not isinstance(name, str):
            raise TypeError(f"name is a {type(name).__name__}, but must be a string")
        self.name = name
        self._entries: dict[str, tuple[Kernel, int]] = {}
        self._ordered: tuple[Kernel, ...] | None = ()
        self._changed_at = _now()

    @classmethod
    def _of(cls, name: str, kernels: Iterable[Kernel]) -> "Registry":
        return cls(name)._insert((kernel, 0) for kernel in kernels)

    def add(
        self,
        config_or_kernel: KernelConfig | Kernel | str | Iterable[KernelConfig | Kernel | str],
        priority: int = 0,
    ) -> "Registry":
        """Adds a kernel, a name, all that a config matches, or a list of those; returns `self`.

        Nothing is compiled. A kernel that is here already stays as it is, unless `priority` is
        higher. An invalid config raises ConfigError, and then none is added.
        """
        priority = whole_number("priority", priority, -(1 << 63), 1 << 63)
        given = config_or_kernel
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return self._insert((kernel, priority) for item in items for kernel in _kernels_in(item))

    def merge(self, other: "Registry") -> "Registry":
        """Adds the other's kernels with their priorities, as `add` does; returns `self`."""
        if not isinstance(other, Registry):
            raise TypeError(f"other is a {type(other).__name__}, but must be a Registry")
        return self._insert(other._listing())

    def priority(self, kernel: Kernel | str) -> int:
        return self._entry(kernel.name if isinstance(kernel, Kernel) else kernel)[1]

    def filter(self, **wanted: Any) -> "Registry":
        """A new registry of the kernels with these values, such as op="gemm", arch="gfx942".

        A list stands for any of its values.
        """
        allowed = checked_filter(wanted)
        kept = (entry for entry in self._listing() if matches(entry[0].config, allowed))
        return type(self)(self.name)._insert(kept)

    def build(self) -> "Registry":
        """Compiles, in parallel, the kernels that are not built in or cached; returns `self`."""
        _kernel.compile_all(self._snapshot())
        return self

    def to_json(self) -> str:
        """The name, and each kernel's config and priority, in the shape of CK's export."""
        from ._generator.export import export_json

        configs = [(kernel.config, priority) for kernel, priority in self._listing()]
        return export_json(self.name, self._changed_at, configs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_json()`. Readers see the old file or the new one, never a part."""
        from ._files import write_atomically

        write_atomically(Path(path).expanduser(), self.to_json())

    @classmethod
    def from_json(cls, text: str | bytes, *, arch: str | None = None) -> "Registry":
        """Reads an export, a kernel set or one of CK's files, and warns of all that it changes.

        `arch` is the target of the entries that name none.
        """
        from ._generator.json_text import parse_json

        if not isinstance(text, str | bytes | bytearray):
            raise TypeError(
                f"text is a {type(text).__name__}, but must be JSON text; `load` takes a path"
            )
        return cls._read(lambda: parse_json(text, "the JSON text"), "default", arch)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, arch: str | None = None) -> "Registry":
        """As `from_json`, for a file. If that gives no name, the file's own is taken."""
        from ._generator.json_text import read_json

        return cls._read(lambda: read_json(path), Path(path).stem, arch)

    @classmethod
    def _read(cls, parse: "Callable[[], Node]", usual_name: str, arch: str | None) -> "Registry":
        from ._generator.kernel_sets import read_set

        targets = () if arch is None else (canonical_arch(arch),)
        found = read_set(parse, targets=targets, ck_targets=targets, corrects=True)
        notes = found.notes[:_MOST_WARNED]
        if len(found.notes) > len(notes):
            notes.append(f"{found.source}: and {len(found.notes) - len(notes)} more like these")
        entries = [each for each in found.kernels.values() if each[0].op in OPS]
        if found.kernels and not entries:
            raise ConfigError(
                f"{found.source}: it has no kernel whose op is one of {', '.join(OPS)}"
            )
        if found.pruned:
            notes.append(f"{found.source}: {len(found.kernels)} kernels; {found.pruned}")
        if notes:
            warnings.warn("\n".join(notes), stacklevel=3)

        made = cls(usual_name if found.name is None else found.name)
        made._insert((kernel_for(recipe), priority) for recipe, priority in entries)
        made._changed_at = found.timestamp or made._changed_at
        return made

    def _insert(self, entries: Iterable[tuple[Kernel, int]]) -> "Registry":
        named = [(entry[0].name, entry) for entry in entries]
        now = _now()
        with _lock:
            for name, entry in named:
                if name not in self._entries or entry[1] > self._entries[name][1]:
                    self._entries[name] = entry
                    # It goes last within its new priority.
                    self._entries[name] = self._entries.pop(name)
                    self._ordered, self._changed_at = None, now
        return self

    def _listing(self) -> list[tuple[Kernel, int]]:
        with _lock:
            return self._sorted()

    def _sorted(self) -> list[tuple[Kernel, int]]:
        return sorted(self._entries.values(), key=lambda entry: -entry[1])

    def _snapshot(self) -> tuple[Kernel, ...]:
        """The kernels, the highest priority first: the same object until the registry changes."""
        if (ordered := self._ordered) is not None:
            return ordered
        with _lock:
            if self._ordered is None:
                self._ordered = tuple(kernel for kernel, _ in self._sorted())
            return self._ordered

    def _entry(self, name: str) -> tuple[Kernel, int]:
        with _lock:
            if name in self._entries:
                return self._entries[name]
            known = list(self._entries)
        raise KeyError(unknown_name(str(name), known))

    def __len__(self) -> int:
        with _lock:
            return len(self._entries)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(self._snapshot())

    def __contains__(self, kernel: object) -> bool:
        """A config is in it if it is valid, and all that `add` would add is."""
        if isinstance(kernel, KernelConfig):
            names = {each.name for each in _matches(kernel)}
        else:
            names = {str(kernel)} if isinstance(kernel, Kernel | str) else set()
        with _lock:
            return bool(names) and names <= self._entries.keys()

    def __getitem__(self, name: str) -> Kernel:
        return self._entry(name)[0]

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "entries": self._listing()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Registry.__init__(self, state["name"])
        # Pickles from before priorities have the second form.
        self._insert(state.get("entries") or [(k, 0) for k in state.get("_kernels", {}).values()])

    def __repr__(self) -> str:
        return f"<Registry {self.name!r} of {len(self)} kernels>"


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S")


def _kernels_in(item: object) -> list[Kernel]:
    if isinstance(item, Kernel):
        return [item]
    if isinstance(item, str):
        return [kernel_named(item, None)]
    if not isinstance(item, KernelConfig):
        raise TypeError(
            f"config_or_kernel has a {type(item).__name__}, but takes a KernelConfig, a Kernel, "
            "a kernel's name or a list of those"
        )
    kernels = _matches(item)
    if not kernels:
        raise ConfigError(
            f"{item} is not valid: {'; '.join(item.problems())}. "
            "Its resolve() gives the nearest config that is."
        )
    if kernels[0].op not in OPS:
        raise ConfigError(f"op is {item.op!r}, but must be one of {', '.join(OPS)}")
    return kernels


def _matches(config: KernelConfig) -> list[Kernel]:
    # On the CPU, autofill's instruction set is the one that every machine has, and the slowest.
    found = (
        each if config.isa else with_widest_isa(replace(each, isa=None)) for each in config.expand()
    )
    return [kernel_of(each) for each in found]


def registry() -> Registry:
    """The kernels that are built in, for every built target and the CPU, in a new registry."""
    built = (kernel for arch in _runtime.built_targets() for kernel in kernels_of(arch).values())
    return Registry._of("built-in", built)
