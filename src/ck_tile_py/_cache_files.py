"""The cache's files: who compiles what, what a dead process left, and what is ours to delete.

An entry is `<stem>.json` and `<stem>-<checksum>.bin`. While it is being compiled there are also
`<stem>.lock` and a scratch folder. Locks only save work: nothing is wrong without them.
"""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KERNELS = "kernels"
TEMPS = "temps"
COMPAT = "compat"

_STEM = r"(?P<stem>(?P<kernel>\w+)-[0-9a-f]{24})"
_ENTRY_FILE = re.compile(rf"{_STEM}(\.json|-[0-9a-f]{{8}}\.bin)")
_LOCK_FILE = re.compile(rf"{_STEM}\.lock")
_SCRATCH = re.compile(rf"\.compiling-({_STEM}-)?\w{{8}}")
_SAVED_FILES = ("kernel.src", "kernel.s")
_COMPAT_FILES = {
    "libraries": re.compile(r".+-[0-9a-f]{16}\.json"),
    "generated_kernels": re.compile(r"(gemm_\w+_(gfx|sm_)\w+|conv_\w+-conv_\w+)\.hpp"),
}

# An owner that takes longer may have been suspended, so the waiter compiles for itself.
PATIENCE_SECONDS = 30.0
# No compile takes this long.
_ABANDONED_SECONDS = 3600


@contextlib.contextmanager
def claim(folder: Path, stem: str, wait: bool = True) -> Iterator[bool]:
    """Whether the entry's lock is held. The system releases it when its owner dies."""
    from filelock import FileLock  # Slow to import, and not needed for a hit.

    path = folder / f"{stem}.lock"
    lock = FileLock(path)
    try:
        lock.acquire(timeout=PATIENCE_SECONDS if wait else 0)
    except (OSError, NotImplementedError):  # Timed out, or the file system has no locks.
        is_held = False
    else:
        is_held = True
    try:
        yield is_held
    finally:
        if is_held:
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()


@contextlib.contextmanager
def scratch_folder(folder: Path, stem: str, is_claimed: bool) -> Iterator[Path]:
    """A new one each time, as a dead process's compiler may still be writing to the last."""
    remove_leftovers(folder, stem if is_claimed else None)
    scratch = tempfile.mkdtemp(dir=folder, prefix=".compiling-" + f"{stem}-" * is_claimed)
    try:
        yield Path(scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def remove_leftovers(folder: Path, claimed_stem: str | None = None) -> None:
    """The scratch folders and lock files of compiles that were killed."""
    for name in _names_in(folder):
        if not (match := _SCRATCH.fullmatch(name) or _LOCK_FILE.fullmatch(name)):
            continue
        path, stem = folder / name, match["stem"]
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
            if stem is None:
                is_dead = time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
            else:
                is_dead = stem == claimed_stem or stack.enter_context(claim(folder, stem, False))
            if is_dead and match.re is _SCRATCH:
                shutil.rmtree(path)


@dataclass(frozen=True)
class Entry:
    kernel: str
    files: tuple[Path, ...]

    @property
    def bytes(self) -> int:
        return sum(map(size_of, self.files))


def size_of(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:
        return 0


def compiled_entries(root: Path) -> list[Entry]:
    found: dict[tuple[str, str], list[Path]] = {}
    for name in _names_in(root / KERNELS):
        if match := _ENTRY_FILE.fullmatch(name):
            found.setdefault((match["kernel"], match["stem"]), []).append(root / KERNELS / name)
    return [Entry(kernel, tuple(files)) for (kernel, _), files in found.items()]


def saved_entries(root: Path) -> list[Entry]:
    """What CK_TILE_SAVE_TEMPS kept."""
    return [
        Entry(match["kernel"], tuple(root / TEMPS / name / file for file in _SAVED_FILES))
        for name in _names_in(root / TEMPS)
        if (match := re.fullmatch(_STEM, name)) and not (root / TEMPS / name).is_symlink()
    ]


def compat_files(root: Path) -> list[Path]:
    """What `ck_tile_py.compat` wrote. Scripts know these folders, and may keep their own there."""
    return [
        root / COMPAT / folder / name
        for folder, pattern in _COMPAT_FILES.items()
        for name in filter(pattern.fullmatch, _names_in(root / COMPAT / folder))
    ]


def clear(root: Path) -> tuple[int, int]:
    """Gives the kernels and the bytes deleted. Others' files and running compiles are spared."""
    compiled, saved = compiled_entries(root), saved_entries(root)
    files = [file for entry in (*compiled, *saved) for file in entry.files]
    size = sum(map(size_of, files))
    for file in files:
        file.unlink(missing_ok=True)
    remove_leftovers(root / KERNELS)
    for entry in saved:
        with contextlib.suppress(OSError):
            entry.files[0].parent.rmdir()
    return len(compiled), size


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (a Path for each of thousands is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []
