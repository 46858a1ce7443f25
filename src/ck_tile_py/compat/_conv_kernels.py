"""From either module's convolution config to a kernel of ours, and what had to change."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import ConfigError
from .._generator.config import CONV_OPS, WIDE_DTYPES, Correction
from .._generator.conv import DIRECTIONS, is_tensor_layout
from .._kernel import Kernel
from ._configs import nearest_kernel
from ._dtypes import dtype_on
from ._execution import warn
from ._refusals import refusal

VARIANTS = dict(zip(CONV_OPS, ("forward", "bwd_data", "bwd_weight"), strict=True))
_TILE = ("tile_m", "tile_n", "tile_k")
_FITTED = "CK's nominal tile, with tile_m 1, is fitted to the waves and the LDS"


@dataclass(frozen=True)
class ConvChoice:
    """A kernel, with what its config says of the calls."""

    name: str
    """CK's."""
    kernel: Kernel
    ndim: int = 2
    channels_first: bool = False
    has_bias: bool = False
    clamp: list[float] | None = None
    split_k: int = 1
    persistent: bool = False


def word_of(value: object) -> str:
    """Scripts give words as strings, or as members of CK's enumerations."""
    return str(getattr(value, "value", value)).strip().lower()


def op_of(field: str, direction: object) -> str:
    if op := DIRECTIONS.get(re.sub("^[123]d_", "", word_of(direction))):
        return op
    raise ConfigError(f"{field} is {direction!r}, but must be forward, bwd_data or bwd_weight")


def variant_of(direction: str) -> str:
    """CK's long name for it. What is no direction stays, for validation to report."""
    try:
        return VARIANTS[op_of("variant", direction)]
    except ConfigError:
        return direction


def conv_dtype(field: str, dtype: object) -> str:
    word = word_of(dtype) if hasattr(dtype, "value") else dtype
    if re.match("(fp|bf|u?int|[iu])8", str(word)):
        raise refusal(field, word, "8-bit convolution")
    if (name := dtype_on("cpu", word, field)) not in WIDE_DTYPES:
        raise refusal(field, word, f"convolution of type {name}")
    return name


def checked_ndim(field: str, ndim: object) -> int:
    if ndim not in (1, 2, 3):
        raise ConfigError(f"{field} is {ndim!r}, but must be 1, 2 or 3")
    return (1, 2, 3).index(ndim) + 1


def has_channels_first(layout: object) -> bool:
    word = word_of(layout)
    if not is_tensor_layout(word) or not word.startswith("n"):
        raise ConfigError(
            f"layout is {layout!r}, but must be an order of the input that starts with the batch, "
            "such as nhwgc, ndhwgc or ngchw"
        )
    return word.partition("_")[0].endswith("w")


def nearest_conv_kernel(
    fields: Mapping[str, Any],
) -> tuple[Kernel, list[Correction], list[Correction]]:
    """The kernel, the corrections of what is invalid, and those that fit CK's nominal tile.

    CK's default tile_m of 1 counts images, and is no kernel's. Such a tile is only a wish, so the
    other fields are judged without it.
    """
    given = {name: getattr(value, "value", value) for name, value in fields.items()}
    given["dtype"] = conv_dtype("dtype", fields["dtype"])
    if given.get("tile_m") != 1:
        return *nearest_kernel(given), []
    wish = {name: given[name] for name in _TILE[1:] if name in given}
    rest = {name: value for name, value in given.items() if name not in _TILE}
    plain, errors = nearest_kernel(rest)
    rest |= {each.field: each.new for each in errors}
    # The tile gives way, its depth first, as the script may have chosen the rest on purpose.
    trials = []
    for tile in (wish, *_shallower(wish)):
        kernel, changes = nearest_kernel(rest | tile)
        if all(each.field in _TILE for each in changes):
            trials.append((len(changes), kernel))
        if not changes:
            break
    kernel = min(trials, key=lambda trial: trial[0])[1] if trials else plain
    sizes = {name: getattr(kernel.config, name) for name in _TILE if name in given}
    changed = (name for name in sizes if sizes[name] != given[name])
    return kernel, errors, [Correction(name, given[name], sizes[name], _FITTED) for name in changed]


def warn_if_corrected(choice: ConvChoice, corrections: list[Correction]) -> None:
    """For a caller that has no other way to report them. A fitted tile was no fault."""
    if faults := [str(each) for each in corrections if each.reason != _FITTED]:
        warn(f"{choice.name} was corrected to {choice.kernel}: {'; '.join(faults)}")


def _shallower(tile: Mapping[str, Any]) -> list[dict[str, Any]]:
    depth = tile.get("tile_k")
    depths = (64, 32, 16) if isinstance(depth, int) else ()
    return [{**tile, "tile_k": each} for each in depths if depth and each < depth]
