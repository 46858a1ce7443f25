"""The configs that `kernel_config_loader` makes. In all of them, "warp_m" counts waves."""

# Each `_values` is a field with a factory.
# ruff: noqa: RUF009
import itertools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Generic, TypeVar

from ._gemm_configs import ORDER_WORDS, GemmKernelConfig

_Config = TypeVar("_Config")


@dataclass
class TileConfig:
    tile_m: int = 128
    tile_n: int = 128
    tile_k: int = 32
    warp_m: int = 2
    warp_n: int = 2
    warp_k: int = 1
    warp_tile_m: int = 32
    warp_tile_n: int = 32
    warp_tile_k: int = 16


def shapes_of(tile: TileConfig) -> list[list[int]]:
    """The tile, the waves and the warp tile."""
    sizes = list(asdict(tile).values())
    return [sizes[:3], sizes[3:6], sizes[6:]]


def _flat(config: Any) -> dict[str, Any]:
    nested = asdict(config)
    return {**nested.pop("tile"), **nested.pop("trait"), **nested}


@dataclass
class TraitConfig:
    pipeline: str = "compv4"
    epilogue: str = "cshuffle"
    scheduler: str = "intrawave"
    pad_m: bool = False
    pad_n: bool = False
    pad_k: bool = False


@dataclass
class KernelConfig:
    tile: TileConfig = field(default_factory=TileConfig)
    trait: TraitConfig = field(default_factory=TraitConfig)
    dtype_a: str = "fp16"
    dtype_b: str = "fp16"
    dtype_c: str = "fp16"
    dtype_acc: str = "fp32"
    layout: str = "rcr"
    gpu_target: str = "gfx942"
    variant: str = "standard"

    def to_dict(self) -> dict[str, Any]:
        return _flat(self)

    def to_gemm_config(self) -> GemmKernelConfig:
        """What the setup functions take."""
        given = _flat(self)
        given |= {f"wave_{side}": given.pop(f"warp_{side}") for side in "mnk"}
        orders = zip(("layout_a", "layout_b", "layout_c", "d_layout"), self.layout, strict=False)
        given |= {name: ORDER_WORDS.get(letter, letter) for name, letter in orders}
        del given["layout"], given["gpu_target"]
        return GemmKernelConfig(**given, gfx_arch=self.gpu_target)

    def kernel_name(self) -> str:
        """With no suffix for the variant."""
        config = self.to_gemm_config()
        config.variant = "standard"
        return config.name


@dataclass
class ConvTraitConfig:
    pipeline: str = "compv3"
    scheduler: str = "intrawave"
    epilogue: str = "cshuffle"
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    double_smem_buffer: bool = False
    num_groups_to_merge: int = 1


@dataclass
class GroupedConvKernelConfig:
    tile: TileConfig = field(default_factory=TileConfig)
    trait: ConvTraitConfig = field(default_factory=ConvTraitConfig)
    dtype_input: str = "fp16"
    dtype_weight: str = "fp16"
    dtype_output: str = "fp16"
    dtype_acc: str = "fp32"
    variant: str = "forward"
    ndim: int = 2
    layout: str = "nhwgc"
    gpu_target: str = "gfx942"
    vector_size_a: int = 4
    vector_size_b: int = 8
    vector_size_c: int = 8
    block_per_cu: int = 1
    num_wave_groups: int = 1

    def to_dict(self) -> dict[str, Any]:
        return _flat(self)

    def kernel_name(self) -> str:
        direction = "fwd" if self.variant == "forward" else self.variant
        traits = (self.trait.pipeline, self.trait.epilogue, self.trait.scheduler)
        shapes = ("x".join(map(str, sizes)) for sizes in shapes_of(self.tile))
        return "_".join(("conv", direction, self.dtype_input, f"{self.ndim}d", *traits, *shapes))


def _values(*usual: Any) -> Any:
    return field(default_factory=lambda: list(usual))


@dataclass
class _ConfigSet(Generic[_Config]):
    """The product of the lists `<field>_values`; or, if there are any, the `configs`."""

    name: str = "default"
    configs: list[_Config] = field(default_factory=list)
    tile_m_values: list[int] = _values(128)
    tile_n_values: list[int] = _values(128)
    tile_k_values: list[int] = _values(32)
    warp_m_values: list[int] = _values(2)
    warp_n_values: list[int] = _values(2)
    warp_k_values: list[int] = _values(1)
    warp_tile_m_values: list[int] = _values(32)
    warp_tile_n_values: list[int] = _values(32)
    warp_tile_k_values: list[int] = _values(16)
    pipeline_values: list[str] = _values("compv4")
    scheduler_values: list[str] = _values("intrawave")
    epilogue_values: list[str] = _values("cshuffle")
    pad_m_values: list[bool] = _values(False)
    pad_n_values: list[bool] = _values(False)
    pad_k_values: list[bool] = _values(False)

    _CONFIG: ClassVar[Any]
    _TRAIT: ClassVar[Any]

    def _axes(self) -> dict[str, list[Any]]:
        lists = {name: axis for name, axis in vars(self).items() if name.endswith("_values")}
        named = {name.removesuffix("_values"): axis for name, axis in lists.items()}
        return {"gpu_target": vars(self)["gpu_targets"], **named}

    def config_count(self) -> int:
        return len(self.configs) or math.prod(map(len, self._axes().values()))

    def generate_configs(self) -> Iterator[_Config]:
        """Valid or not."""
        if self.configs:
            yield from self.configs
            return
        axes = self._axes()
        for values in itertools.product(*axes.values()):
            yield self._config_from(vars(self) | dict(zip(axes, values, strict=True)))

    @classmethod
    def _config_from(cls, given: dict[str, Any]) -> _Config:
        def made(kind: Any, **parts: Any) -> Any:
            return kind(**{f.name: given[f.name] for f in fields(kind) if f.name in given}, **parts)

        config: _Config = made(cls._CONFIG, tile=made(TileConfig), trait=made(cls._TRAIT))
        return config


@dataclass
class KernelConfigSet(_ConfigSet[KernelConfig]):
    dtype_a: str = "fp16"
    dtype_b: str = "fp16"
    dtype_c: str = "fp16"
    dtype_acc: str = "fp32"
    layout: str = "rcr"
    gpu_targets: list[str] = _values("gfx942")
    variant: str = "standard"

    _CONFIG = KernelConfig
    _TRAIT = TraitConfig


@dataclass
class GroupedConvKernelConfigSet(_ConfigSet[GroupedConvKernelConfig]):
    pipeline_values: list[str] = _values("compv3")
    pad_m_values: list[bool] = _values(True)
    pad_n_values: list[bool] = _values(True)
    pad_k_values: list[bool] = _values(True)
    double_smem_buffer_values: list[bool] = _values(False)
    num_groups_to_merge_values: list[int] = _values(1)
    vector_size_a_values: list[int] = _values(4)
    vector_size_b_values: list[int] = _values(8)
    vector_size_c_values: list[int] = _values(8)
    block_per_cu_values: list[int] = _values(1)
    num_wave_groups_values: list[int] = _values(1)
    dtype_input: str = "fp16"
    dtype_weight: str = "fp16"
    dtype_output: str = "fp16"
    dtype_acc: str = "fp32"
    variant: str = "forward"
    ndim: int = 2
    layout: str = "nhwgc"
    gpu_targets: list[str] = _values("gfx942")

    _CONFIG = GroupedConvKernelConfig
    _TRAIT = ConvTraitConfig
