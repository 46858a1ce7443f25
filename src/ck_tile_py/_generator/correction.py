"""Moves an invalid config to the nearest valid one: the fewest fields, each by the least."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from .autofill import OPERAND_FIELDS, autofill, distance
from .config import (
    ATTENTION_NEEDS,
    ATTENTION_OPS,
    FIELDS,
    Correction,
    KernelConfig,
    Value,
    dtype_spelt,
    field_type,
    given_fields,
)
from .covering import covering
from .errors import ConfigError
from .instance import config_of, examine, first_match
from .kinds import (
    IDENTITY,
    MAX_SIZE,
    Kind,
    choices_of,
    heeded,
    kinds_of,
    settled,
    type_problems,
    unheeded,
)

# The new value of each field that changes; None where the kernel has no such field.
Changes = dict[str, Value | None]

# Of the ways to mend a config with equally few changes, this many are compared.
_MOST_RIVALS = 16


def resolve(config: KernelConfig) -> tuple[KernelConfig, list[Correction]]:
    stated = first_match(given_fields(config))
    recipe, _ = examine(stated)
    if recipe:
        return config_of(recipe, stated), []

    reasons = {problem.fields[0]: problem.text for problem in type_problems(stated)}
    mended = {name: _respelt(name, value) for name, value in stated.items()}
    given, problems = settled(mended)
    if problems and problems[0].rule == "unsupported layout":  # A convolution's follows from op.
        reasons["layout"] = problems[0].text
        del mended["layout"]
        given, problems = settled(mended)
    if not problems and not examine(mended)[0]:
        problems = examine(mended)[1]
        if given["op"] in ATTENTION_OPS:
            mended |= _raised_needs(mended)
            given, _ = settled(mended)
        blamed = [name for problem in problems for name in problem.fields]
        options = [each for kind in kinds_of(given) for each in _options(kind, given, blamed)]
        if options:
            _, changes = min(options, key=lambda option: option[0])
            mended = _changed(mended, changes)
    recipe, _ = examine(mended)
    if recipe is None:
        raise ConfigError(f"{config} cannot be corrected: {'; '.join(p.text for p in problems)}")

    resolved = config_of(recipe, mended)
    corrections = []
    for name, old in stated.items():
        new = getattr(resolved, name)
        if type(new) is not type(old) or new != old:
            # What was wrong at the start, or else what keeping this value would have broken.
            kept = examine({**given_fields(resolved), name: old})[1]
            # A rule that another field's change has mended is no reason for this one.
            lasting = [each for each in problems if each.rule in {other.rule for other in kept}]
            direct = (each.text for each in [*lasting, *kept, *problems] if name in each.fields)
            reason = reasons.get(name) or next(direct, None) or [*problems, *kept][0].text
            corrections.append(Correction(name, old, new, reason))
    return resolved, corrections


def _raised_needs(stated: Mapping[str, Any]) -> dict[str, Any]:
    """A head size only moves up, so that the kernel still takes the heads that it was for."""
    needs = {name: value for name, value in stated.items() if name in ATTENTION_NEEDS}
    return covering({name: stated[name] for name in stated.keys() - needs.keys()}, needs)


def _changed(given: Mapping[str, Any], changes: Changes) -> dict[str, Any]:
    return {name: value for name, value in {**given, **changes}.items() if value is not None}


def _respelt(name: str, value: Any) -> Any:
    """A value of the field's type, if there is no doubt what was meant."""
    kind = field_type(name)
    word = value.strip().lower() if isinstance(value, str) else None
    if kind is str:
        if word is None or name == "arch":
            return value
        return dtype_spelt(word) if name in ("dtype", "dtype_b") else word
    if kind is bool:
        return {"true": True, "false": False, "1": True, "0": False}.get(word or str(value), value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real | str):
        return value
    try:
        number = value if isinstance(value, int) else float(value)
    except ValueError:
        return value
    is_finite = isinstance(number, int) or math.isfinite(number)
    return round(min(max(number, 1), MAX_SIZE)) if is_finite else value


def _options(
    kind: Kind, given: Mapping[str, Any], blamed: list[str]
) -> Iterator[tuple[tuple[float, ...], Changes]]:
    """The ways to make a kernel of this kind with the fewest changes, each with its cost."""
    removed: Changes = {problem.fields[0]: None for problem in unheeded(kind, given)}
    wanted = heeded(kind, given)
    kept = {name: wanted[name] for name in IDENTITY if name in wanted}
    if not autofill(kind, kept, good=False):
        return

    def can_keep(*names: str) -> bool:
        return bool(autofill(kind, kept | {name: wanted[name] for name in names}, good=False))

    # A kernel for other operands is no use, so these give way only if nothing else can.
    for name in OPERAND_FIELDS:
        if name in wanted and can_keep(name):
            kept[name] = wanted[name]
    others = [name for name in dict.fromkeys([*blamed, *FIELDS]) if name in wanted.keys() - kept]
    doubtful = [name for name in others if name not in OPERAND_FIELDS and can_keep(name)]
    hopeless = [name for name in others if name not in doubtful]

    for count in range(len(doubtful) + 1):
        enough = (
            [*hopeless, *freed]
            for freed in itertools.combinations(doubtful, count)
            if can_keep(*(name for name in doubtful if name not in freed))
        )
        rivals = list(itertools.islice(enough, _MOST_RIVALS))
        for freed in rivals:
            fixed = {name: value for name, value in wanted.items() if name not in freed}
            moved = _nearest(kind, fixed, {name: wanted[name] for name in freed})
            recipe = autofill(kind, fixed | moved)
            spills = not (recipe and recipe.fits_registers)
            far = spills + sum(distance(wanted[name], new) for name, new in moved.items())
            far += sum(_distance_to_none(given[name]) for name in removed)
            changes: Changes = {**removed, **moved}
            yield (len(changes.keys() & set(OPERAND_FIELDS)), len(changes), round(far, 6)), changes
        if rivals:
            return


def _distance_to_none(old: Value) -> float:
    """To lack a size is to have it 1, as with cluster_m."""
    return distance(old, 1) if type(old) is int else 1


def _nearest(kind: Kind, fixed: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """Valid values for the wanted fields, none of which could be nearer, given the others."""
    start = vars(autofill(kind, fixed))
    moved: dict[str, Any] = {}
    # Sizes take turns to grow by doubling, lest the first use up the LDS and the registers.
    for reach in (2, MAX_SIZE):
        before = None
        while moved != before:
            before = dict(moved)
            for name, old in wanted.items():
                rest = fixed | {other: moved[other] for other in moved if other != name}
                now = moved.get(name) or vars(autofill(kind, rest))[name]
                values = dict.fromkeys([now, *choices_of(kind, rest).get(name, [])])
                if field_type(name) is int:
                    near = (new for new in values if new <= now * reach)
                    ranked = sorted(near, key=lambda new: (abs(new - old), distance(old, new)))
                else:
                    ranked = sorted(
                        values, key=lambda new: (distance(old, new), new != start[name])
                    )
                moved[name] = next(
                    new for new in ranked if autofill(kind, rest | {name: new}, good=False)
                )
    return moved
