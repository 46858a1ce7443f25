"""Runs the generator without ck_tile_py itself, which may not be built, or be for this Python."""

import importlib
import sys
from pathlib import Path
from types import ModuleType


def import_generator(module: str) -> ModuleType:
    if "ckt_generator" not in sys.modules:
        package = ModuleType("ckt_generator")
        root = Path(__file__).absolute().parents[1]
        # An installation has this file in _data/cmake.
        package_dir = root.parent if root.name == "_data" else root / "src/ck_tile_py"
        package.__path__ = [str(package_dir / "_generator")]
        sys.modules[package.__name__] = package
    return importlib.import_module(f"ckt_generator.{module}")


if __name__ == "__main__":
    import_generator("build").main()
