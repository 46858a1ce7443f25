"""From a kernel's name back to its recipe, for the kernels that no set has."""

import re
from typing import Any

from .attention import NAMED_FLAGS, NAMED_SIZES
from .config import ATTENTION_OPS, ELEMENT_BYTES, SHAPES
from .instance import examine
from .kinds import fields_of, identity_choices, kinds_of, settled
from .recipe import Recipe
from .vocabulary import words_of

_WORD_FIELDS = ("op", "layout", "pipeline", "scheduler", "epilogue", "isa")
_LONGEST = 200


def recipe_named(name: str) -> Recipe | None:
    """The valid recipe with just this name, if there is one."""
    words: dict[str, tuple[str, Any]] = {
        **{word: (field, word) for field in _WORD_FIELDS for word in words_of(field)},
        **{str(arch): ("arch", arch) for arch in identity_choices("arch", {})},
        **{dtype: ("dtype", dtype) for dtype in ELEMENT_BYTES},
        **{f"by_{dtype}": ("dtype_b", dtype) for dtype in ELEMENT_BYTES},
        "tf32": ("tf32", True),
        "blockscales": ("block_scales", True),
    }
    # The longest first, as some words have an underscore in them.
    known = "|".join(sorted(words, key=len, reverse=True))
    parts = re.findall(rf"({known}|[^_]+)(?:_|$)", name[:_LONGEST])
    stated: dict[str, Any] = {}
    shapes = iter(SHAPES.values())
    for part in parts:
        if part in words:
            stated.setdefault(*words[part])
        elif re.fullmatch("[0-9]+x[0-9]+x[0-9]+", part):
            stated |= zip(next(shapes, ()), map(int, part.split("x")), strict=False)
        elif blocks := re.fullmatch("cluster([0-9]+)", part):
            stated["cluster_m"] = int(blocks[1])
    if stated.get("op") in ATTENTION_OPS:
        stated |= _attention_fields(stated, parts)
    recipe, _ = examine(stated)
    return recipe if recipe and recipe.name == name else None


def _attention_fields(stated: dict[str, Any], parts: list[str]) -> dict[str, Any]:
    given, problems = settled(stated)
    own = frozenset() if problems else fields_of(kinds_of(given)[0])
    found: dict[str, Any] = {name: word in parts for name, word in NAMED_FLAGS.items()}
    for part in parts:
        if sizes := re.fullmatch(f"({'|'.join(NAMED_SIZES)})([0-9]+(x[0-9]+)*)", part):
            names = (name for name in NAMED_SIZES[sizes[1]] if name in own)
            found |= zip(names, map(int, sizes[2].split("x")), strict=False)
    return found
