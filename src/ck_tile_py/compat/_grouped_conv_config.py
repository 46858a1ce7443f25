"""The config of `grouped_conv_utils`, and its forms in JSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from .._generator.ck_words import TRAITS
from .._generator.config import SHAPES, Correction
from .._generator.json_text import Node
from .._generator.kinds import MAX_SIZE
from .._generator.vocabulary import read_shape
from ._conv_kernels import (
    ConvChoice,
    checked_ndim,
    has_channels_first,
    nearest_conv_kernel,
    op_of,
    variant_of,
)

_SIZES = tuple(name for names in SHAPES.values() for name in names)
_SIGNATURE = ("variant", "dtype", "ndim_spatial", "layout")
_VECTORS = ("vector_size_a", "vector_size_b", "vector_size_c")
_TUNING = ("block_per_cu", "num_wave_groups", "num_groups_to_merge")
_PADS = ("pad_m", "pad_n", "pad_k")
_SWITCHES = ("double_smem_buffer", "split_image", "explicit_gemm", "two_stage")
_SUFFIXES = {"double_smem_buffer": "_dsb", "split_image": "_si", "two_stage": "_2stage"}


class GroupedConvDataType(Enum):
    FP16 = "fp16"
    BF16 = "bf16"
    FP32 = "fp32"
    FP8 = "fp8"
    BF8 = "bf8"
    INT8 = "int8"


@dataclass
class GroupedConvKernelConfig:
    """The tile is the implicit GEMM's. With tile_m 1, it is fitted to the other fields."""

    variant: str = "forward"
    ndim_spatial: int = 2
    dtype: str = "fp16"
    layout: str = "nhwgc"
    arch: str = "gfx942"
    tile_m: int = 1
    tile_n: int = 128
    tile_k: int = 128
    wave_m: int = 2
    wave_n: int = 2
    wave_k: int = 1
    warp_tile_m: int = 32
    warp_tile_n: int = 32
    warp_tile_k: int = 16
    pipeline: str = "compv4"
    epilogue: str = "cshuffle"
    scheduler: str = "intrawave"
    vector_size_a: int = 4
    vector_size_b: int = 8
    vector_size_c: int = 8
    block_per_cu: int = 1
    num_wave_groups: int = 1
    num_groups_to_merge: int = 1
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    double_smem_buffer: bool = False
    split_image: bool = False
    explicit_gemm: bool = False
    two_stage: bool = False

    def __post_init__(self) -> None:
        self.variant = variant_of(self.variant)
        self.dtype = getattr(self.dtype, "value", self.dtype)

    @property
    def tile_str(self) -> str:
        return self._joined(SHAPES["tile"])

    @property
    def wave_str(self) -> str:
        return self._joined(SHAPES["waves"])

    @property
    def warp_str(self) -> str:
        return self._joined(SHAPES["warp_tile"])

    @property
    def vec_str(self) -> str:
        return self._joined(_VECTORS)

    @property
    def name(self) -> str:
        """CK's, which lacks the target. A result's `kernel_name` is that of the kernel that ran."""
        what = f"grouped_conv_{self.variant}_{self.dtype}_{self.ndim_spatial}d"
        merged = f"_gm{self.num_groups_to_merge}" * (self.num_groups_to_merge != 1)
        suffixes = "".join(suffix for name, suffix in _SUFFIXES.items() if getattr(self, name))
        return f"{what}_{self.tile_str}_{self.pipeline}_{self.scheduler}{merged}{suffixes}"

    def to_dict(self) -> dict[str, Any]:
        """The code generator's form, in which each value is a list."""
        traits = (*TRAITS, *_PADS, *_VECTORS, *_TUNING, *_SWITCHES)
        return {
            "tile_config": {name: [getattr(self, name)] for name in _SIZES},
            "trait_config": {name: [getattr(self, name)] for name in traits},
            **self._values((*_SIGNATURE, "arch")),
        }

    def to_json_obj(self) -> dict[str, Any]:
        """A kernel of a registry's JSON. The fields that CK loses are added, where they are set."""
        usual = GroupedConvKernelConfig
        changed = (n for n in (*_PADS, *_SWITCHES) if getattr(self, n) != getattr(usual, n))
        algorithm = {
            **self._values(SHAPES["tile"]),
            **{"wave": self.wave_str, "warp": self.warp_str},
            **self._values(TRAITS),
            "vector_sizes": list(self._values(_VECTORS).values()),
            **self._values((*_TUNING, *changed)),
        }
        signature = self._values(_SIGNATURE)
        return {
            "name": self.name,
            "signature": signature,
            "algorithm": algorithm,
            "arch": self.arch,
        }

    def print_config(self, indent: str = "  ") -> None:
        for line in format_grouped_conv_summary(self).splitlines():
            print(indent + line)

    def _values(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _joined(self, names: Iterable[str]) -> str:
        return "x".join(map(str, self._values(names).values()))


def get_grouped_conv_default_config(
    variant: str = "forward", ndim_spatial: int = 2, arch: str = "gfx942", dtype: str = "fp16"
) -> GroupedConvKernelConfig:
    return GroupedConvKernelConfig(variant, ndim_spatial, dtype, arch=arch)


def format_grouped_conv_summary(config: GroupedConvKernelConfig | dict[str, Any]) -> str:
    if isinstance(config, dict):
        flat = {**config, **config.get("tile_config", {}), **config.get("trait_config", {})}
        known = flat.keys() & GroupedConvKernelConfig.__dataclass_fields__.keys()
        values = {key: flat[key][0] if isinstance(flat[key], list) else flat[key] for key in known}
        config = GroupedConvKernelConfig(**values)
    rows = {
        **{"Arch": config.arch, "Layout": config.layout, "Dtype": config.dtype},
        **{"Tile": config.tile_str, "Wave": config.wave_str, "Warp": config.warp_str},
        "Pipeline": f"{config.pipeline}/{config.scheduler}/{config.epilogue}",
    }
    heading = f"Grouped convolution: {config.variant} {config.ndim_spatial}D"
    return "\n".join([heading, *(f"  {label + ':':10}{text}" for label, text in rows.items())])


def choice_of(config: GroupedConvKernelConfig) -> tuple[ConvChoice, list[Correction]]:
    fields = config._values(("arch", "dtype", *_SIZES, *TRAITS))
    kernel, errors, fitted = nearest_conv_kernel({"op": op_of("variant", config.variant), **fields})
    ndim = checked_ndim("ndim_spatial", config.ndim_spatial)
    choice = ConvChoice(config.name, kernel, ndim, has_channels_first(config.layout))
    return choice, [*errors, *fitted]


def config_from_json(entry: Node) -> GroupedConvKernelConfig:
    """The inverse of `to_json_obj`. A key of another form is an error, and no default kernel."""
    members = entry.members(("name", "arch", "signature", "algorithm"))
    if "signature" not in members:
        raise entry.error("it has no signature, so it is no kernel of a grouped registry")
    nodes = members["signature"].members(_SIGNATURE)
    fields: dict[str, Any] = {}
    if "arch" in members:
        nodes["arch"] = members["arch"]
    if "algorithm" in members:
        plain = (*SHAPES["tile"], *TRAITS, *_TUNING, *_PADS, *_SWITCHES)
        nodes |= members["algorithm"].members((*plain, "wave", "warp", "vector_sizes"))
    for key, shape in (("wave", "waves"), ("warp", "warp_tile")):
        if key in nodes:
            fields |= read_shape(shape, nodes.pop(key))
    if "vector_sizes" in nodes:
        nodes |= zip(_VECTORS, nodes.pop("vector_sizes").items(), strict=False)
    for name, node in nodes.items():
        kind = type(getattr(GroupedConvKernelConfig, name))
        if kind is int:
            fields[name] = node.integer(-1, MAX_SIZE)
        else:
            fields[name] = node.boolean() if kind is bool else node.text()
    return GroupedConvKernelConfig(**fields)
