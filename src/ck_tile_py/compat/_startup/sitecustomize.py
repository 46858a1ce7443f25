"""Makes the bare names of CK's modules import ours, whatever is on `sys.path`.

The launcher puts this folder on PYTHONPATH, so that the Python processes that a script starts do
the same. It imports nothing of the package until one of the names is wanted.
"""

# A script may start any Python, an older one too.
from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

FOLDER = os.path.dirname(__file__)  # noqa: PTH120 (every child process would pay for pathlib)
_OURS = (
    *("ctypes_utils", "gemm_utils", "kernel_config_loader"),
    *("conv_utils", "grouped_conv_utils", "fmha_utils"),
)
_QUANTISED = ("aquant", "bquant", "abquant", "rowcolquant", "tensorquant", "tensor_quant")
# CK's own files of these names would build and run CK's kernels.
_LACKING = {
    "batched_contraction_utils": "no kernels for tensor contractions",
    "contraction_multi_abd_utils": "no kernels for tensor contractions, or for multi-ABD",
    "mx_gemm_utils": "no kernels for microscaled (MX) types",
    "batched_gemm_utils": "no such module; ck.gemm takes batches",
    **{
        f"{prefix}gemm_{kind}_utils": "no such module, and no 4-bit weights; ck.gemm takes scales"
        for prefix in ("", "grouped_")
        for kind in _QUANTISED
    },
}


class _BareNames:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name in _LACKING:
            raise ImportError(f"{name} is CK's, and ck_tile_py has {_LACKING[name]}", name=name)
        return importlib.machinery.ModuleSpec(name, self) if name in _OURS else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # One module under both names, so that classes and pickles agree.
        name = module.__name__
        sys.modules[name] = importlib.import_module(f"ck_tile_py.compat.{name}")


def install() -> None:
    sys.meta_path.insert(0, _BareNames())


def _run_the_hidden_sitecustomize() -> None:
    others = [entry for entry in sys.path if entry != FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    install()
    _run_the_hidden_sitecustomize()
