"""Runs the generator from a checkout, where ck_tile_py itself cannot be imported yet."""

import importlib
import sys
from pathlib import Path
from types import ModuleType


def import_generator(module: str) -> ModuleType:
    if "ckt_generator" not in sys.modules:
        package = ModuleType("ckt_generator")
        package.__path__ = [str(Path(__file__).absolute().parents[1] / "src/ck_tile_py/_generator")]
        sys.modules[package.__name__] = package
    return importlib.import_module(f"ckt_generator.{module}")


if __name__ == "__main__":
    import_generator("build").main()
