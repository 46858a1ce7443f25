"""From a config, which may be partial or wrong, to the recipe of one kernel."""

from collections.abc import Iterator, Mapping
from typing import Any

from .attention_helpers import ATTENTION_HELPERS
from .autofill import autofill, plainly_filled
from .config import ATTENTION_OPS, CONV_OPS, KernelConfig, given_fields, is_wildcard
from .elementwise import COPY_OPS
from .errors import ConfigError
from .kinds import IDENTITY, heeded, identity_choices, kinds_of, settled, unheeded
from .measure import MEASURING_OPS
from .recipe import Problem, Recipe

# Each family is a CMake library, a nanobind module and a file in instances/.
FAMILY_OF_OP = {"gemm": "gemm", "add": "elementwise"}
FAMILY_OF_OP["dbias"] = "attention"
FAMILY_OF_OP |= dict.fromkeys([*CONV_OPS, "rearrange"], "conv")
FAMILY_OF_OP |= dict.fromkeys(COPY_OPS, "copies")
FAMILY_OF_OP |= dict.fromkeys(MEASURING_OPS, "measure")
FAMILY_OF_OP |= dict.fromkeys(
    [*ATTENTION_OPS, *ATTENTION_HELPERS, "attention_round_dq"], "attention"
)


def recipe_of(config: KernelConfig) -> Recipe:
    recipe, problems = examine(first_match(given_fields(config)))
    if recipe is None:
        raise ConfigError(f"{config} is not valid: {'; '.join(each.text for each in problems)}")
    return recipe


def problems_of(config: KernelConfig) -> list[str]:
    return [problem.text for problem in examine(first_match(given_fields(config)))[1]]


def examine(stated: Mapping[str, Any]) -> tuple[Recipe | None, list[Problem]]:
    """The recipe that has these fields, none of them a wildcard; or else why there is none."""
    given, problems = settled(stated)
    if problems:
        return None, problems
    kinds = kinds_of(given)
    for kind in kinds:
        if not unheeded(kind, given) and (recipe := autofill(kind, heeded(kind, given))):
            return recipe, []
    kind = kinds[0]
    return None, [*unheeded(kind, given), *plainly_filled(kind, heeded(kind, given)).problems()]


def config_of(recipe: Recipe, stated: Mapping[str, Any]) -> KernelConfig:
    """The fields as they were stated, and the rest as `Kernel.config` would have them."""
    unsaid = {"dtype_b": recipe.dtype, "block_scales": False}
    filled = {name: value for name, value in vars(recipe).items() if value != unsaid.get(name)}
    return KernelConfig(**{**filled, **stated})


def first_match(pattern: Mapping[str, Any]) -> dict[str, Any]:
    """The fields but the wildcards, with a target or type for those if the usual ones won't do."""
    plain = {name: value for name, value in pattern.items() if not is_wildcard(value)}
    wild = [name for name in IDENTITY if name in pattern and name not in plain]
    if not wild or examine(plain)[0]:
        return plain
    return next((each for each in _identities(plain, wild) if examine(each)[0]), plain)


def _identities(given: dict[str, Any], wild: list[str]) -> Iterator[dict[str, Any]]:
    if not wild:
        yield given
        return
    for value in identity_choices(wild[0], given):
        yield from _identities({**given, wild[0]: value}, wild[1:])
