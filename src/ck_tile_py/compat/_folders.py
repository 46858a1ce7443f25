"""Where the files go that CK's scripts expect: generated sources, and libraries."""

import os
from pathlib import Path

from .._cache import _process_folder, cache_dir
from .._cache_files import COMPAT
from .._files import write_atomically


def get_build_dir() -> Path:
    """In the cache; if that cannot be written, a folder that ends with this process."""
    folder = cache_dir() / COMPAT
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    return _process_folder(os.getpid())


def get_generated_kernels_dir() -> Path:
    return get_build_dir() / "generated_kernels"


def store(path: Path, text: str, force: bool = False) -> Path:
    """Writes the file, unless it has this text already."""
    if force or not path.is_file() or path.read_bytes() != text.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    return path
