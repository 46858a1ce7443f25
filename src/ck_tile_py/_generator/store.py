"""The compiled kernels of a CMake build, which all its programs share."""

import fcntl
import functools
import hashlib
import json
from pathlib import Path

from .paths import INCLUDE_DIR
from .recipe import GpuRecipe
from .toolchain import Compiler, Report

_HOST_FOLDERS = ("cpu", "host", "dispatcher")


def _kernel_headers() -> list[Path]:
    """All that a kernel may include."""
    headers = sorted(INCLUDE_DIR.glob("ckt/*/**/*.hpp"))
    return [path for path in headers if path.relative_to(INCLUDE_DIR).parts[1] not in _HOST_FOLDERS]


@functools.cache
def _headers_digest() -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in _kernel_headers())).hexdigest()


def compile_stored(folder: Path, recipe: GpuRecipe, compiler: Compiler) -> tuple[Path, Report]:
    toolchain = compiler.identity().replace(str(INCLUDE_DIR), "")
    inputs = json.dumps([recipe.source, toolchain, _headers_digest()])
    key = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    source = folder / key / f"{recipe.name}.src"
    code, record = source.with_suffix(".bin"), source.with_suffix(".json")
    source.parent.mkdir(parents=True, exist_ok=True)
    # Programs are linked in parallel.
    with source.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (record.exists() and code.exists()):
            source.write_text(recipe.source, encoding="utf-8")
            draft = source.with_suffix(".draft")
            draft.write_text(json.dumps(compiler.compile(source, code)), encoding="utf-8")
            draft.replace(record)
    return code, json.loads(record.read_text(encoding="utf-8"))
