"""From a name or a config to its Kernel, built in or not."""

import difflib
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _attention, _conv, _elementwise, _gemm, _runtime
from ._errors import UnsupportedError
from ._generator.config import (
    ANY,
    ATTENTION_NEEDS,
    OPS,
    KernelConfig,
    given_fields,
    is_wildcard,
    with_defaults,
)
from ._generator.targets import CPU, gpu_targets
from ._kernel import Kernel, wrap

if TYPE_CHECKING:
    from ._generator.recipe import Recipe

_FAMILIES = (_gemm, _elementwise, _conv, _attention)


@functools.cache
def kernels_of(arch: str) -> dict[str, Kernel]:
    """The target's kernels in the built-in sets, built or not, without the planners' helpers."""
    natives = (native for family in _FAMILIES for native in family.kernels(arch))
    return {native.name: wrap(native) for native in natives if native.op in OPS}


# Kernels outside the sets, so that each is made once and can be named again.
_declared: dict[str, Kernel] = {}
_by_call: dict[tuple[object, ...], Kernel] = {}


def native_kernel(
    choice: object,
    op: str,
    arch: str,
    dtype: str,
    layout: str,
    dtype_b: str = "",
    block_scales: bool = False,
) -> _runtime.Kernel:
    """What `kernel=` means in a call with these properties. The native modules call this."""

    def complete(config: KernelConfig) -> KernelConfig:
        config = with_defaults(config, op=op, dtype=dtype)
        if config.op == op:
            partner = dtype_b if dtype_b and config.dtype == dtype else None
            config = with_defaults(config, dtype_b=partner, block_scales=block_scales)
        return completed(config, op, arch, dtype, layout)

    return _chosen(choice, complete, arch, op, dtype, layout, dtype_b, block_scales)._native


def native_attention_kernel(
    choice: object,
    op: str,
    arch: str,
    dtype: str,
    head_dim: int,
    head_dim_v: int,
    score_terms: bool,
) -> _runtime.Kernel:
    """As `native_kernel`. A config gets the least head sizes that take the call's."""
    needs = dict(zip(ATTENTION_NEEDS, (head_dim, head_dim_v, score_terms), strict=True))

    def complete(config: KernelConfig) -> KernelConfig:
        config = completed(config, op, arch, dtype, "")
        return covered(config, needs) if config.op == op else config

    return _chosen(choice, complete, arch, op, dtype, *needs.values())._native


def _chosen(
    choice: object, complete: Callable[[KernelConfig], KernelConfig], arch: str, *call: object
) -> Kernel:
    """`call` is all else that `complete` depends on."""
    if isinstance(choice, Kernel):
        return choice
    if isinstance(choice, str):
        return kernel_named(choice, arch)
    if isinstance(choice, KernelConfig):
        # By its text, as values may be unhashable, or equal a valid one as 64.0 does 64.
        key = (repr(vars(choice)), arch, *call)
        if key not in _by_call:
            _by_call[key] = kernel_of(complete(choice))
        return _by_call[key]
    raise TypeError(
        f"kernel is a {type(choice).__name__}, but must be a Kernel, a name or a KernelConfig"
    )


def covered(config: KernelConfig, needs: dict[str, Any]) -> KernelConfig:
    """With values, for those of the fields of `needs` that it leaves open, that meet them."""
    from ._generator.covering import covering

    given = given_fields(config)
    # A call without score terms leaves that field to autofill.
    open_needs = {
        name: need for name, need in needs.items() if need and is_wildcard(given.get(name, ANY))
    }
    others = {name: value for name, value in given.items() if name not in open_needs}
    return with_defaults(config, **covering(others, open_needs))


def kernel_named(name: str, arch: str | None) -> Kernel:
    if name in _declared:
        return _declared[name]
    # Another target's kernel is found too, so that the error can say whose it is.
    archs = [*filter(None, [arch]), CPU, *gpu_targets()]
    for candidate in archs:
        if name in kernels_of(candidate):
            return kernels_of(candidate)[name]
    from ._generator.names import recipe_named

    if recipe := recipe_named(name):
        return kernel_for(recipe)
    known = kernels_of(arch) if arch else [each for arch in archs for each in kernels_of(arch)]
    raise UnsupportedError(unknown_name(name, known))


def completed(config: KernelConfig, op: str, arch: str, dtype: str, layout: str) -> KernelConfig:
    config = with_defaults(config, op=op, arch=arch, dtype=dtype)
    if config.op == op and layout:
        # If no such kernel reads this layout, the planner copies an operand, or says why not.
        suited = with_defaults(config, layout=layout)
        config = config if suited.problems() and not config.problems() else suited
    return with_widest_isa(config)


def with_widest_isa(config: KernelConfig) -> KernelConfig:
    from ._generator.cpu import BF16_ISAS, ISAS

    if config.arch == CPU:
        general = (isa for isa in ISAS if isa not in BF16_ISAS)
        config = with_defaults(config, isa=next(filter(_runtime.cpu_supports, general)))
    return config


def kernel_of(config: KernelConfig) -> Kernel:
    from ._generator.instance import recipe_of

    return kernel_for(recipe_of(config))


def kernel_for(recipe: "Recipe") -> Kernel:
    known = kernels_of(recipe.arch).get(recipe.name) or _declared.get(recipe.name)
    return known or _declared.setdefault(recipe.name, wrap(_runtime.new_kernel(recipe.row)))


def unknown_name(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name[:200], known, n=1, cutoff=0)
    return f"there is no kernel named {name!r}" + "".join(f"; the nearest is {n}" for n in nearest)
