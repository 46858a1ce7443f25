"""Runs operations with one registry's kernels and one strategy."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _attention, _conv, _elementwise, _gemm, _runtime
from ._explanation import Explanation, explanation_of
from ._kernel import Kernel, wrap
from ._problem_text import parse_problem
from ._problems import Problem
from ._registry import Registry
from ._registry import registry as built_in_registry
from ._selection import checked, site_of

if TYPE_CHECKING:
    from ._devices import Device
    from ._tuning.results import TuningResults

_Array = TypeVar("_Array")
Strategy = str | Callable[[Any, list[Kernel]], Kernel]
_STRATEGIES = ("auto", "model", "first_fit")


class Dispatcher:
    """Chooses among one registry's kernels, and runs no others.

    `registry` defaults to the built-in sets, for every target. What is added to it later is seen.
    `strategy` is "auto" (a tuned entry, else the cost model), "model", "first_fit" (the first in
    order of priority that can serve), or `f(problem, candidates) -> Kernel`, which gets the kernels
    that can serve, the cost model's best first.
    """

    def __init__(self, registry: Registry | None = None, strategy: Strategy = "auto") -> None:
        if not isinstance(registry, Registry | None):
            raise TypeError(
                f"registry is a {type(registry).__name__}, but must be a Registry or None"
            )
        is_text = isinstance(strategy, str)
        if not (strategy in _STRATEGIES if is_text else callable(strategy)):
            raise (ValueError if is_text else TypeError)(
                f"strategy is {strategy!r}, but must be 'auto', 'model', 'first_fit' or a function "
                "of a problem and its candidates"
            )
        self._registry = built_in_registry() if registry is None else registry
        self._strategy = strategy
        # While this is the registry's content, it stands for the built-in sets.
        self._untouched = self._registry._snapshot() if registry is None else None
        self._latest: tuple[tuple[Kernel, ...], _runtime.Policy] | None = None

    @property
    def registry(self) -> Registry:
        return self._registry

    @property
    def strategy(self) -> Strategy:
        return self._strategy

    def select(
        self, problem: Problem, arch: str | None = None, *, compute_units: int | None = None
    ) -> Kernel:
        """The kernel that this dispatcher would run. The arguments are those of `ck.select`."""
        return wrap(checked(problem)._select(self._policy(), site_of(arch, compute_units)))

    def explain(
        self, problem: Problem, arch: str | None = None, *, compute_units: int | None = None
    ) -> Explanation:
        """As `select`, with every kernel's estimated time, or the reason why it cannot serve."""
        return explanation_of(checked(problem), self._policy(), site_of(arch, compute_units))

    def tune(
        self, problems: Any, device: "Device | str | None" = None, **options: Any
    ) -> "TuningResults":
        """`ck.tune` among this dispatcher's kernels. The strategy "auto" uses the winners."""
        from ._tuning.tuner import tune

        is_built_in = self._registry._snapshot() is self._untouched
        return tune(problems, device, registry=None if is_built_in else self._registry, **options)

    def gemm(self, a: _Array, b: Any, *, kernel: Any = None, **options: Any) -> _Array:
        """`ck.gemm`. A `kernel` must be in the registry."""
        return _gemm.gemm(a, b, kernel=self._passed(kernel), **options)

    def grouped_gemm(self, a: Any, b: Any, *, kernel: Any = None, **options: Any) -> Any:
        """`ck.grouped_gemm`. A `kernel` must be in the registry."""
        return _gemm.grouped_gemm(a, b, kernel=self._passed(kernel), **options)

    def preshuffle(self, b: Any, **options: Any) -> Any:
        """`ck.preshuffle`: the layout is the device's, whichever kernel then reads it."""
        return _gemm.preshuffle(b, **options)

    def add(self, x: _Array, y: Any, *, kernel: Any = None, **options: Any) -> _Array:
        """`ck.add`. Its kernels have no cost model, so every strategy takes the first that fits."""
        return _elementwise.add(x, y, kernel=self._passed(kernel), **options)

    def conv(self, x: _Array, w: Any, *, kernel: Any = None, **options: Any) -> _Array:
        """`ck.conv`. A `kernel` must be in the registry."""
        return _conv.conv(x, w, kernel=self._passed(kernel), **options)

    def conv_backward_data(
        self, dy: _Array, w: Any, x_shape: Sequence[int], *, kernel: Any = None, **options: Any
    ) -> _Array:
        """`ck.conv_backward_data`. A `kernel` must be in the registry."""
        return _conv.conv_backward_data(dy, w, x_shape, kernel=self._passed(kernel), **options)

    def conv_backward_weight(
        self, x: _Array, dy: Any, w_shape: Sequence[int], *, kernel: Any = None, **options: Any
    ) -> _Array:
        """`ck.conv_backward_weight`. A `kernel` must be in the registry."""
        return _conv.conv_backward_weight(x, dy, w_shape, kernel=self._passed(kernel), **options)

    def attention(self, q: Any, k: Any, v: Any, *, kernel: Any = None, **options: Any) -> Any:
        """`ck.attention`. A `kernel` must be in the registry."""
        return _attention.attention(q, k, v, kernel=self._passed(kernel), **options)

    def attention_backward(
        self,
        dout: Any,
        q: Any,
        k: Any,
        v: Any,
        out: Any,
        lse: Any,
        *,
        kernel: Any = None,
        **options: Any,
    ) -> Any:
        """`ck.attention_backward`. A `kernel` must be in the registry."""
        passed = self._passed(kernel)
        return _attention.attention_backward(dout, q, k, v, out, lse, kernel=passed, **options)

    def attention_kvcache(
        self,
        q: Any,
        k_cache: Any,
        v_cache: Any,
        cache_lengths: Any,
        *,
        kernel: Any = None,
        **options: Any,
    ) -> Any:
        """`ck.attention_kvcache`. A `kernel` must be in the registry."""
        return _attention.attention_kvcache(
            q, k_cache, v_cache, cache_lengths, kernel=self._passed(kernel), **options
        )

    def _passed(self, kernel: Any) -> Any:
        """What the native operation takes as `kernel=`."""
        if isinstance(kernel, str) and kernel in self._registry:
            kernel = self._registry[kernel]
        return self._policy(), kernel

    def _policy(self) -> _runtime.Policy:
        kernels = self._registry._snapshot()
        # One attribute holds both, so threads that race never pair them wrongly.
        latest = self._latest
        if latest is None or latest[0] is not kernels:
            strategy = self._strategy
            policy = _runtime.policy(
                str(self._registry.name),
                None if kernels is self._untouched else [kernel._native for kernel in kernels],
                strategy if isinstance(strategy, str) else functools.partial(_ask, strategy),
            )
            latest = self._latest = (kernels, policy)
        return latest[1]

    def __reduce__(self) -> tuple[Any, ...]:
        is_built_in = self._registry._snapshot() is self._untouched
        return type(self), (None if is_built_in else self._registry, self._strategy)

    def __repr__(self) -> str:
        strategy = getattr(self._strategy, "__name__", self._strategy)
        return f"<Dispatcher of {self._registry!r} by {strategy}>"


_problem_of_key = functools.lru_cache(maxsize=1024)(parse_problem)


def _ask(function: Callable[..., object], key: str, natives: list[_runtime.Kernel]) -> int:
    """The position of the candidate that a user's strategy picks."""
    problem, candidates = _problem_of_key(key), [wrap(native) for native in natives]
    # A copy, which the function may sort or empty.
    chosen = function(problem, list(candidates))
    if not isinstance(chosen, Kernel):
        raise TypeError(
            f"the strategy returned {chosen!r}, but must return one of its candidates, a Kernel"
        )
    if chosen not in candidates:
        raise ValueError(
            f"the strategy returned {chosen}, but must return one of its {len(candidates)} "
            f"candidates: the registry's kernels that can run {problem}"
        )
    return candidates.index(chosen)
