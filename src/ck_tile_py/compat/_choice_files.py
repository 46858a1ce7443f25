"""What stands for one of CK's convolution or attention libraries: a file that names kernels.

Their code is in the cache, or compiles on demand, so any process can open it.
"""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from .._errors import ConfigError
from .._lookup import kernel_named
from ._folders import get_build_dir, store

_FORMAT_VERSION = 1
_LONGEST_STEM = 120

_Choice = TypeVar("_Choice")


def save_choices(
    family: str, choices: Sequence[Any], folder: str | os.PathLike[str] | None = None
) -> Path:
    """The choices are dataclasses with a `name` and a `kernel`. Unlike ones never share a file."""
    entries = [{**vars(each), "kernel": each.kernel and each.kernel.name} for each in choices]
    content = {"format_version": _FORMAT_VERSION, "library": family, "choices": entries}
    text = json.dumps(content, indent=2) + "\n"
    stem = re.sub(r"[^\w=-]", "_", choices[0].name if choices else family)[:_LONGEST_STEM]
    name = f"{stem}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
    return store(Path(folder or get_build_dir() / "libraries") / name, text)


def load_choices(family: str, kind: type[_Choice], path: str | os.PathLike[str]) -> list[_Choice]:
    foreign = ConfigError(
        f"{path} is not one of our {family} libraries. CK's own cannot be loaded: "
        "set the config up again, and use the path that this gives"
    )
    try:
        content = json.loads(Path(path).read_bytes())
        version, found, entries = (content[key] for key in ("format_version", "library", "choices"))
    except (ValueError, TypeError, KeyError):
        raise foreign from None
    if found != family or not isinstance(version, int):
        raise foreign
    if version > _FORMAT_VERSION:
        raise ConfigError(f"{path} has format_version {version}: upgrade ck_tile_py to read it")
    try:
        return [
            kind(**{**entry, "kernel": entry["kernel"] and kernel_named(entry["kernel"], None)})
            for entry in entries
        ]
    except (TypeError, KeyError):
        raise foreign from None
