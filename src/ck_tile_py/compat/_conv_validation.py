"""Judges convolution configs by our kernels' rules, in the forms of both modules."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import ConfigError, UnsupportedError
from .._generator.ck_words import TRAITS
from .._generator.config import SHAPES
from ._configs import renamed
from ._conv_kernels import (
    checked_ndim,
    has_channels_first,
    nearest_conv_kernel,
    op_of,
    variant_of,
)
from ._gemm_correction import ValidationResult

_REQUIRED = ("tile_config", "trait_config", "variant", "ndim_spatial", "arch", "layout")
_SMALLEST_WARP_TILE = 16
# The older module's names for our fields.
OLDER_TILE = dict(zip(SHAPES["tile"], ("tile_n", "tile_k", "tile_c"), strict=True))
OLDER_WARP = {name: name.replace("_tile", "") for name in SHAPES["warp_tile"]}


@dataclass
class ConvValidationResult(ValidationResult):
    """`suggested_fixes` gives the nearest valid config, if there is one."""

    is_valid: bool = True


@dataclass
class GroupedConvValidationResult(ConvValidationResult):
    variant: str = "forward"


def judged(fields: Mapping[str, Any], names: Mapping[str, str]) -> ConvValidationResult:
    """The fields are ours, and `names` has the script's for them."""
    try:
        _, errors, fitted = nearest_conv_kernel(fields)
    except (ConfigError, UnsupportedError) as error:
        return ConvValidationResult(False, [str(error)])
    errors, fitted = renamed(errors, names), renamed(fitted, names)
    fixes = {each.field: each.new for each in errors}
    return ConvValidationResult(not errors, list(map(str, errors)), list(map(str, fitted)), fixes)


def validate_conv_config(
    pipeline: str = "compv3",
    scheduler: str = "intrawave",
    epilogue: str = "cshuffle",
    wave_m: int = 2,
    wave_n: int = 2,
    wave_k: int = 1,
    warp_m: int = 32,
    warp_n: int = 32,
    warp_k: int = 16,
    dtype: str = "fp16",
    arch: str = "gfx942",
    direction: str = "forward",
) -> ConvValidationResult:
    """Whether some kernel of this direction has these values."""
    try:
        op = op_of("direction", direction)
    except ConfigError as error:
        return ConvValidationResult(False, [str(error)])
    fields: dict[str, Any] = {"op": op, "arch": arch, "dtype": dtype}
    fields |= {"pipeline": pipeline, "scheduler": scheduler, "epilogue": epilogue}
    fields |= {"wave_m": wave_m, "wave_n": wave_n, "wave_k": wave_k}
    fields |= {"warp_tile_m": warp_m, "warp_tile_n": warp_n, "warp_tile_k": warp_k}
    return judged(fields, OLDER_WARP)


def auto_correct_conv_config(
    pipeline: str = "compv3",
    scheduler: str = "intrawave",
    epilogue: str = "cshuffle",
    wave_m: int = 2,
    wave_n: int = 2,
    wave_k: int = 1,
    warp_m: int = 32,
    warp_n: int = 32,
    warp_k: int = 16,
    dtype: str = "fp16",
    arch: str = "gfx942",
    direction: str = "forward",
    verbose: bool = False,
) -> tuple[dict[str, Any], bool, list[str]]:
    """The nearest valid arguments, whether any changed, and why.

    A type, a target or a direction is never guessed: a wrong one raises ConfigError.
    """
    given = {name: value for name, value in locals().items() if name != "verbose"}
    result = validate_conv_config(**given)
    if not (result.is_valid or result.suggested_fixes):
        raise ConfigError("; ".join(result.errors))
    if verbose and result.errors:
        print_conv_auto_correction(result.errors)
    return given | result.suggested_fixes, not result.is_valid, result.errors


def print_conv_auto_correction(corrections: list[str], indent: str = "  ") -> None:
    heading = "Corrected:" if corrections else "The config needs no correction"
    print(indent + heading, *corrections, sep=f"\n{indent}  ")


def validate_grouped_conv_config(config: Any) -> GroupedConvValidationResult:
    """Takes a config, or its `to_dict()`. Of a list of values, the first is judged."""
    config = _as_dict(config)
    variant = variant_of(_first(config.get("variant", "forward")))
    errors = [f"Missing required key: {key}" for key in _REQUIRED if key not in config]
    if not errors:
        try:
            checked_ndim("ndim_spatial", _first(config["ndim_spatial"]))
            has_channels_first(_first(config["layout"]))
            fields = {"op": op_of("variant", variant), "arch": _first(config["arch"])}
        except ConfigError as error:
            errors.append(str(error))
    if errors:
        return GroupedConvValidationResult(False, errors, variant=variant)
    values = {**(config["tile_config"] or {}), **(config["trait_config"] or {})}
    names = {ours: key for ours, key in _keys_in(values).items() if key in values}
    fields |= {ours: _first(values[key]) for ours, key in names.items()}
    fields["dtype"] = _first(config.get("dtype", "fp16"))
    return GroupedConvValidationResult(**vars(judged(fields, names)), variant=variant)


def auto_correct_grouped_conv_config(
    config: Any,
) -> tuple[dict[str, Any], GroupedConvValidationResult]:
    """A copy with the nearest valid values, and its validation."""
    corrected = copy.deepcopy(_as_dict(config))
    for key, new in validate_grouped_conv_config(corrected).suggested_fixes.items():
        for section in (corrected["tile_config"], corrected["trait_config"], corrected):
            if key in (section or ()):
                old = section[key]
                section[key] = [new, *old[1:]] if isinstance(old, list) else new
    return corrected, validate_grouped_conv_config(corrected)


def _as_dict(config: Any) -> dict[str, Any]:
    if not (isinstance(config, Mapping) or hasattr(config, "to_dict")):
        raise TypeError(f"config is a {type(config).__name__}, but must be a config or a dict")
    return dict(config if isinstance(config, Mapping) else config.to_dict())


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _keys_in(values: Mapping[str, Any]) -> dict[str, str]:
    """The key of each of our fields. `warp_m` may count waves, and `tile_c` marks older names."""
    keys = {name: name for names in (*SHAPES.values(), TRAITS) for name in names}
    if "tile_c" in values:
        keys |= OLDER_TILE
    if "warp_m" in values:
        size = _first(values["warp_m"])
        is_small = isinstance(size, int) and size < _SMALLEST_WARP_TILE
        if "wave_m" not in values and ("warp_tile_m" in values or is_small):
            keys |= {name: name.replace("wave", "warp") for name in SHAPES["waves"]}
        elif "warp_tile_m" not in values:
            keys |= OLDER_WARP
    return keys
