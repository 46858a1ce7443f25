"""A cached property that takes no lock.

Before Python 3.12, that of functools holds one for its whole class. A child of `fork` would wait
for ever if another thread had it.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")
_Owner = TypeVar("_Owner")


class cached_property(Generic[_Owner, _T]):
    def __init__(self, compute: Callable[[_Owner], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: _Owner | None, _: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        # If threads race, all get the first one's value.
        value: _T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
