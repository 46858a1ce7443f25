"""Where the headers and kernel sets are: in the package if installed, else in the checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).absolute().parents[1]
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parents[1]

INCLUDE_DIR = _ROOT / "include"
INSTANCES_DIR = _ROOT / "instances"
WORKLOADS_FILE = _ROOT / "benchmarks" / "workloads.toml"
