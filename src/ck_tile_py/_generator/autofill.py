"""Good values for the fields that a config leaves out."""

import difflib
import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .config import ATTENTION_NEEDS, Value, field_type
from .kinds import Kind, choices_of, fields_of
from .recipe import Choices, Recipe

# These follow from the operands, so a default of theirs is never traded for another value.
OPERAND_FIELDS = ("layout", "block_scales", *ATTENTION_NEEDS)
# How many more states to try, past a valid one that is likely to spill.
_PATIENCE = 30
_ALIKE = 0.6
# It would make a plain call copy an operand.
_ONLY_IF_NAMED = ("preshuffle",)


def autofill(kind: Kind, given: Mapping[str, Any], *, good: bool = True) -> Recipe | None:
    """The valid recipe with these fields that is nearest the defaults, if there is any.

    Without `good`, it takes no trouble to avoid spills.
    """
    return _autofill(kind, tuple(sorted(given.items())), good)


def plainly_filled(kind: Kind, given: Mapping[str, Any]) -> Recipe:
    """With the recipe's defaults, valid or not."""
    return _plainly_filled(kind, tuple(sorted(given.items())))


@functools.lru_cache(maxsize=1 << 14, typed=True)
def distance(old: Value, new: Value) -> float:
    """About one for a doubling or another word. Squared, so two small steps beat a large one."""
    if isinstance(old, str) and isinstance(new, str):
        likeness = difflib.SequenceMatcher(None, old[:64], new).ratio()
        if likeness > _ALIKE:
            return 1.2 - likeness / 10
        return math.inf if new in _ONLY_IF_NAMED else 1.2
    if isinstance(old, bool):
        return 1
    return math.log2(int(new) / int(old)) ** 2 + 0.5 * (int(new).bit_count() > 1)


@functools.lru_cache(maxsize=1 << 14)
def _autofill(kind: Kind, items: tuple[tuple[str, Value], ...], good: bool) -> Recipe | None:
    given: dict[str, Any] = dict(items)
    if not _allow(choices_of(kind, given), given):
        return None
    start = _plainly_filled(kind, items)
    if not any(start.problems()):
        return start
    given |= {name: getattr(start, name) for name in OPERAND_FIELDS if hasattr(start, name)}
    cramped, patience = None, _PATIENCE
    for recipe, is_valid in _search(kind, start, given):
        if is_valid and (recipe.fits_registers or not good):
            return recipe
        cramped = cramped or (recipe if is_valid else None)
        patience -= cramped is not None
        if not patience:
            break
    return cramped


@functools.lru_cache(maxsize=256)
def _plainly_filled(kind: Kind, items: tuple[tuple[str, Value], ...]) -> Recipe:
    given: dict[str, Any] = dict(items)
    is_complete = len(given) == len(fields_of(kind))
    return kind(**(given if is_complete else {**kind.defaults(given), **given}))


def _allow(choices: Choices, fixed: Mapping[str, Any]) -> bool:
    return all(fixed[name] in values for name, values in choices.items() if name in fixed)


def _search(kind: Kind, start: Recipe, given: dict[str, Any]) -> Iterator[tuple[Recipe, bool]]:
    """Recipes by their distance from `start`. Only a field that a broken rule names is changed."""
    order = itertools.count()
    queue = [(0.0, next(order), given)]
    while queue:
        cost, _, fixed = heapq.heappop(queue)
        choices = choices_of(kind, fixed)
        if not _allow(choices, fixed):
            continue
        recipe = kind(**{**vars(start), **fixed})
        suspects = [problem.fields for problem in recipe.problems()]
        yield recipe, not suspects
        # A valid recipe that the caller passed over would spill, and any size may mend that.
        suspects = suspects or [tuple(name for name in choices if field_type(name) is int)]
        free = choices.keys() - fixed.keys()
        for name in min(([name for name in each if name in free] for each in suspects), key=len):
            old = getattr(start, name)
            for new in choices[name]:
                if new != old and (step := distance(old, new)) < math.inf:
                    heapq.heappush(queue, (cost + step, next(order), {**fixed, name: new}))
            # Later branches keep it, so no state is reached twice.
            fixed = {**fixed, name: old}
