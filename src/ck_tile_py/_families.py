"""Stand-ins for the native modules of the families that CK_TILE_OPS left out of the build."""

import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, NoReturn

from ._errors import BuildError

_OPTIONAL = ("gemm", "conv", "attention")
_PACKAGE = sys.modules[__name__.rpartition(".")[0]]

LEFT_OUT = tuple(
    family
    for family in _OPTIONAL
    if not PathFinder.find_spec(f"{_PACKAGE.__name__}._{family}", _PACKAGE.__path__)
)


def _stand_in(family: str) -> ModuleType:
    """It has no kernels. Its functions and classes can be named, and raise when they are used."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        wanted = ",".join(each for each in _OPTIONAL if each == family or each not in LEFT_OUT)
        raise BuildError(
            f"this installation was built without {family}. To build it in, run "
            f"`CK_TILE_OPS={wanted} pip install --force-reinstall .` in the source folder."
        )

    def member(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def operation(*_: Any, **__: Any) -> NoReturn:
            refuse()

        operation.__name__ = operation.__qualname__ = name
        # A problem makes its Form at once, and may be read from a file that other builds share.
        methods = {"__init__": lambda *_: None, "__getattr__": lambda *_: refuse}
        made = type(name, (), methods) if name[0].isupper() else operation
        return vars(module).setdefault(name, made)

    module = ModuleType(f"{_PACKAGE.__name__}._{family}")
    vars(module).update(kernels=lambda arch: [], __getattr__=member)
    return module


for _family in LEFT_OUT:
    sys.modules[f"{_PACKAGE.__name__}._{_family}"] = _stand_in(_family)
