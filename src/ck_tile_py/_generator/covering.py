"""The least attention kernel that takes some head sizes and score terms."""

import itertools
from collections.abc import Mapping
from typing import Any

from .config import ATTENTION_NEEDS, MAX_HEAD_SIZE
from .instance import examine, first_match
from .kinds import IDENTITY, choices_of, kinds_of, settled


def covering(others: Mapping[str, Any], needs: Mapping[str, Any]) -> dict[str, Any]:
    """The least values, none below those of `needs`, that are valid with the other fields.

    If those are valid with none, only their pipeline is heeded, and failing that only the identity.
    """
    others = first_match(others)
    identity = {name: others[name] for name in IDENTITY if name in others}
    given, problems = settled(identity)
    if problems:
        return dict(needs)

    def values(name: str) -> list[Any]:
        listed = (choices_of(kind, given).get(name, ()) for kind in kinds_of(given))
        known = {True} if name == "score_terms" else {MAX_HEAD_SIZE}.union(*listed)
        return sorted(value for value in {needs[name], *known} if value >= needs[name])

    names = [name for name in ATTENTION_NEEDS if name in needs]
    options = sorted(itertools.product(*map(values, names)), key=sum)
    pipeline = {name: others[name] for name in others.keys() & {"pipeline"}}
    for heeded in (others, identity | pipeline, identity):
        for option in options:
            if examine({**heeded, **(found := dict(zip(names, option, strict=True)))})[0]:
                return found
    return dict(needs)
