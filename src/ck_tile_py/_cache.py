"""Compiles kernels on first use, into a cache that is keyed on all that decides the result."""

import atexit
import functools
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ._generator.paths import INCLUDE_DIR
from ._generator.recipe import GpuRecipe
from ._generator.toolchain import Compiler, Report


@dataclass(frozen=True)
class Compiled:
    path: Path
    report: Report


def cache_dir() -> Path:
    chosen = os.environ.get("CK_TILE_CACHE_DIR")
    return (
        Path(chosen).expanduser().absolute()
        if chosen
        else platformdirs.user_cache_path("ck_tile_py")
    )


def compile_cached(recipe: GpuRecipe, compiler: Compiler) -> Compiled:
    key = _digest((recipe.source + _toolchain_digest(compiler)).encode())
    stem = f"{recipe.name}-{key[:24]}"
    folder = cache_dir() / "kernels"
    if _is_set("CK_TILE_SAVE_TEMPS"):
        _save_temporaries(recipe, compiler, cache_dir() / "temps" / stem)
    if found := _load(folder, stem):
        return found
    try:
        return _compile(recipe, compiler, folder, stem)
    except OSError:
        # The cache is read-only or full, which only costs later processes their time.
        folder = _process_folder()
        return _load(folder, stem) or _compile(recipe, compiler, folder, stem)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def _save_temporaries(recipe: GpuRecipe, compiler: Compiler, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "kernel.src"
    source.write_text(recipe.source, encoding="utf-8")
    compiler.write_assembly(source, folder / "kernel.s")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@functools.cache
def _toolchain_digest(compiler: Compiler) -> str:
    headers = [_digest(path.read_bytes()) for path in sorted(INCLUDE_DIR.rglob("*.hpp"))]
    return _digest(f"{compiler.identity()}{headers}".encode())


@functools.cache
def _process_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="ck_tile_py-")
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # Not in a forked child.
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _load(folder: Path, stem: str) -> Compiled | None:
    """None unless the entry is whole."""
    try:
        record = json.loads((folder / f"{stem}.json").read_bytes())
        path = folder / f"{stem}-{record['sha256'][:8]}.bin"
        whole = _digest(path.read_bytes()) == record["sha256"]
        return Compiled(path, record["report"]) if whole else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _compile(recipe: GpuRecipe, compiler: Compiler, folder: Path, stem: str) -> Compiled:
    """Files are renamed into place, the record last, so processes that race need no lock."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".compiling-") as scratch:
        source = Path(scratch) / f"{recipe.name}.src"
        source.write_text(recipe.source, encoding="utf-8")
        output = source.with_suffix(".bin")
        started = time.perf_counter()
        report = compiler.compile(source, output)
        if _is_set("CK_TILE_LOG"):
            seconds = time.perf_counter() - started
            print(f"ck_tile_py: compiled {recipe.name} in {seconds:.1f} s", file=sys.stderr)
        checksum = _digest(output.read_bytes())
        record = source.with_suffix(".json")
        record.write_text(json.dumps({"sha256": checksum, "report": report}), encoding="utf-8")
        path = output.replace(folder / f"{stem}-{checksum[:8]}.bin")
        record.replace(folder / f"{stem}.json")
    return Compiled(path, report)
