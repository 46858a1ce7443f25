"""Keeps tuned entries, in a file for each target, and hands them to the native selector.

Writers take a lock that the kernel drops with its owner, and rename a whole file into place, so
readers need no lock.
"""

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from .. import _runtime
from .._cache import cache_dir
from .._errors import ConfigError
from .._files import write_atomically
from .._generator.targets import CPU, gpu_targets
from .._kernel import _caller_level
from .entries import NewerFormatError, TunedEntry, merged, read_entries, to_json

# What the selector has must follow the order in which files are read and written.
_lock = threading.RLock()
# For each file that could not be written, the entries that only this process has.
_unsaved: dict[Path, list[TunedEntry]] = {}


def _renew_lock() -> None:
    """A child of `fork` lacks the thread that may hold it."""
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class TuningWarning(UserWarning):
    """Tuning results that are ignored or could not be saved, or a candidate that was wrong."""


def warn(text: str) -> None:
    """The native modules call this too."""
    warnings.warn(text, TuningWarning, stacklevel=_caller_level())


def warn_unsaved(failure: OSError) -> None:
    warn(
        f"the tuning results cannot be saved ({failure}), so only this process has them. "
        "Set CK_TILE_CACHE_DIR to a writable folder."
    )


def all_targets() -> list[str]:
    return [CPU, *gpu_targets()]


def path_of(arch: str) -> Path:
    """lib/runtime/tuned.cpp looks for the same file."""
    return cache_dir() / "tuning" / f"{arch}.json"


def load(arch: str) -> list[TunedEntry]:
    """Puts the file's entries to use. The native modules call this on a target's first choice."""
    path = path_of(arch)
    with _lock:
        try:
            stored, fault = _read(path, arch)
        except (NewerFormatError, OSError) as error:
            stored, fault = [], str(error)
        entries = _install(arch, stored)
    if fault:
        warn(f"{'some ' * bool(stored)}tuning results are ignored: {fault}")
    return entries


def require_known_format(arch: str) -> None:
    """Raises NewerFormatError, so that nothing is measured only to be refused by `add`."""
    with contextlib.suppress(OSError):
        _read(path_of(arch), arch)


def add(arch: str, entries: Iterable[TunedEntry]) -> OSError | None:
    """Merges them into the file, and uses them at once. Gives the error if the file fails."""
    path = path_of(arch)
    failure, damage = None, None
    with _lock:
        pending = merged(_unsaved.get(path, ()), entries)
        try:
            with _locked(path):
                stored, fault = _read(path, arch)
                if fault:
                    damage = f"{fault}. The damaged file is kept as {_set_aside(path)}"
                stored = merged(stored, pending)
                write_atomically(path, to_json(stored))
            _unsaved.pop(path, None)
        except OSError as error:
            failure, stored, _unsaved[path] = error, [], pending
            with contextlib.suppress(OSError):
                stored = _read(path, arch)[0]
        _install(arch, stored)
    if damage:
        warn(damage)
    return failure


def clear(arch: str) -> int:
    """Gives the number of entries that there were."""
    path = path_of(arch)
    with _lock:
        stored: list[TunedEntry] = []
        if path.exists():
            with _locked(path):
                with contextlib.suppress(NewerFormatError):
                    stored = _read(path, arch)[0]
                path.unlink(missing_ok=True)
        count = len(merged(stored, _unsaved.pop(path, ())))
        _install(arch, [])
    return count


def _read(path: Path, arch: str) -> tuple[list[TunedEntry], str]:
    """The entries that are whole, and what is wrong with the rest."""
    try:
        entries, faults = read_entries(path)
    except (FileNotFoundError, NotADirectoryError):
        return [], ""
    except NewerFormatError:
        raise
    except ConfigError as error:
        return [], str(error)
    texts = [str(fault) for fault in faults]
    texts += [f"{path} has an entry for {e.arch}" for e in entries if e.arch != arch]
    more = f" (and {len(texts) - 1} more faults)" if texts[1:] else ""
    return [entry for entry in entries if entry.arch == arch], texts[0] + more if texts else ""


def _install(arch: str, stored: list[TunedEntry]) -> list[TunedEntry]:
    entries = merged(stored, _unsaved.get(path_of(arch), ()))
    _runtime.set_tuned_entries(
        arch,
        [
            (e._key, e.device, e.compute_units, e.kernel, e.schedule._name, e.seconds, e.among)
            for e in entries
        ],
    )
    return entries


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    # It takes longer to import than a whole file takes to read.
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        yield


def _set_aside(path: Path) -> Path:
    """A copy, so that readers never find the file missing."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    copy = path.with_name(f"{path.name}.damaged-{stamp}")
    copy.write_bytes(path.read_bytes())
    return copy
