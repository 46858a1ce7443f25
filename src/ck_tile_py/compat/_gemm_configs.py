"""CK's two classes of GEMM config. Neither checks its fields, which scripts assign at will."""

from dataclasses import dataclass, fields
from typing import Any

from .._errors import ConfigError
from .._generator.config import SHAPES, our_dtype_name

ORDER_WORDS = {"r": "row", "c": "col"}
_ORDERS = {
    **dict.fromkeys(("row", "r", "row_major"), "r"),
    **dict.fromkeys(("col", "c", "col_major", "column"), "c"),
}
# In `KernelConfig`, "warp_m" is the matrix instruction's tile.
SHORT_NAMES = {name: name.replace("_tile", "") for name in SHAPES["warp_tile"]}
_MOST_WAVES_A_SIDE = 8


def order_of(config: object, field: str) -> str:
    word = getattr(config, field)
    if letter := _ORDERS.get(str(word).strip().lower()):
        return letter
    raise ConfigError(f"{field} is {word!r}, but must be 'row' or 'col'")


@dataclass
class _FirstFields:
    dtype_a: str = "fp16"
    dtype_b: str = "fp16"
    dtype_c: str = "fp16"
    dtype_acc: str = "fp32"
    layout_a: str = "row"
    layout_b: str = "col"
    layout_c: str = "row"
    tile_m: int = 128
    tile_n: int = 128
    tile_k: int = 32
    wave_m: int = 2
    wave_n: int = 2
    wave_k: int = 1

    @property
    def layout(self) -> str:
        return "".join(order_of(self, f"layout_{operand}") for operand in "abc")

    @property
    def tile_str(self) -> str:
        return f"{self.tile_m}x{self.tile_n}x{self.tile_k}"

    @property
    def wave_str(self) -> str:
        return f"{self.wave_m}x{self.wave_n}x{self.wave_k}"


@dataclass
class _KernelFields(_FirstFields):
    warp_m: int = 32
    warp_n: int = 32
    warp_k: int = 16
    block_size: int = 256
    pipeline: str = "compv4"
    scheduler: str = "intrawave"
    epilogue: str = "cshuffle"
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    gfx_arch: str = "gfx942"
    variant: str = "standard"


def _alias(field: str) -> Any:
    return property(
        lambda config: getattr(config, field), lambda config, size: setattr(config, field, size)
    )


class KernelConfig(_KernelFields):
    """A GEMM kernel. `warp_tile_m` is another name for `warp_m`, and so on.

    Beside `warp_tile_m`, a `warp_m` and `warp_n` too small for a tile count waves, as in CK's JSON.
    """

    warp_tile_m = _alias("warp_m")
    warp_tile_n = _alias("warp_n")
    warp_tile_k = _alias("warp_k")

    def __init__(self, *values: Any, **named: Any) -> None:
        tile = {short: named.pop(long) for long, short in SHORT_NAMES.items() if long in named}
        grid = [named[short] for short in ("warp_m", "warp_n") if short in named]
        if (
            tile
            and grid
            and all(isinstance(size, int) and size <= _MOST_WAVES_A_SIDE for size in grid)
        ):
            for short, wave in zip(SHORT_NAMES.values(), SHAPES["waves"], strict=True):
                if short in named and named.setdefault(wave, named[short]) != named.pop(short):
                    raise ConfigError(f"{short} counts waves here, but differs from {wave}")
        super().__init__(*values, **named | tile)

    def print_config(self, indent: str = "  ") -> None:
        print(*(indent + line for line in description(self)), sep="\n")


@dataclass
class GemmKernelConfig(_FirstFields):
    """A GEMM kernel of any variant. With no `gfx_arch`, it is for `detect_gpu_arch()`."""

    warp_tile_m: int = 32
    warp_tile_n: int = 32
    warp_tile_k: int = 16
    pipeline: str = "compv4"
    scheduler: str = "intrawave"
    epilogue: str = "cshuffle"
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    persistent: bool = False
    gfx_arch: str | None = None
    variant: str = "standard"
    reduction_strategy: str = "atomic"
    permute_n: bool = False
    num_a_tensors: int = 2
    num_b_tensors: int = 2
    num_d_tensors: int = 2
    a_elementwise_op: str = "PassThrough"
    b_elementwise_op: str = "PassThrough"
    cde_elementwise_op: str = "PassThrough"
    layout_d: str = "row"
    elementwise_op: str = "PassThrough"
    d_layout: str = "row"

    @property
    def warp_tile_str(self) -> str:
        return f"{self.warp_tile_m}x{self.warp_tile_n}x{self.warp_tile_k}"

    @property
    def layout4(self) -> str:
        return self.layout + order_of(self, "layout_d")

    @property
    def codegen_layout(self) -> str:
        return self.layout + (order_of(self, "d_layout") if self.variant == "multi_d" else "")

    @property
    def name(self) -> str:
        """CK's name for it, which leaves out the target."""
        layout = self.layout4 if self.variant == "multi_abd" else self.codegen_layout
        flags = map(bool, (self.pad_m, self.pad_n, self.pad_k, self.persistent))
        traits = (self.pipeline, self.epilogue, self.scheduler)
        shapes = (self.tile_str, self.wave_str, self.warp_tile_str)
        dtype = self.dtype_a if isinstance(self.dtype_a, str) else our_dtype_name(self.dtype_a)
        words = ("gemm", dtype, layout, *traits, *flags, *shapes, *self._suffix())
        return "_".join(map(str, words))

    def _suffix(self) -> list[str]:
        counts = [f"{each}{getattr(self, f'num_{each}_tensors')}" for each in "abd"]
        functions = [self.a_elementwise_op, self.b_elementwise_op, self.cde_elementwise_op]
        reduction = [] if self.reduction_strategy == "atomic" else [self.reduction_strategy]
        return {
            "preshuffle": ["preshuffle", *["permuteN"] * bool(self.permute_n)],
            "stream_k": ["streamk", *reduction],
            "multi_d": ["multid", self.elementwise_op, counts[2]],
            "multi_abd": ["multiabd", *counts, *functions],
            "grouped": ["grouped"],
        }.get(self.variant, [])

    def to_dict(self) -> dict[str, Any]:
        def picked(*names: str) -> dict[str, Any]:
            return {name: getattr(self, name) for name in names}

        def triples(*stems: str) -> dict[str, Any]:
            return {stem: [getattr(self, f"{stem}_{side}") for side in "mnk"] for stem in stems}

        return {
            **picked("dtype_a", "dtype_b", "dtype_c", "dtype_acc", "layout"),
            **triples("tile", "wave", "warp_tile"),
            **picked("pipeline", "scheduler", "epilogue"),
            **triples("pad"),
            **picked("persistent", "gfx_arch", "variant", "name"),
        }

    def to_codegen_json(self) -> dict[str, Any]:
        """The config of CK's generator, in which "warp_m" counts waves."""
        sizes = [name for names in SHAPES.values() for name in names]
        traits = ("pipeline", "epilogue", "scheduler", "pad_m", "pad_n", "pad_k", "persistent")
        document: dict[str, Any] = {
            "tile_config": {name.replace("wave", "warp"): [getattr(self, name)] for name in sizes},
            "trait_config": {name: [getattr(self, name)] for name in traits},
            "permute_n": self.permute_n,
        }
        if self.variant == "stream_k":
            document["streamk_config"] = {"reduction_strategy": [self.reduction_strategy]}
        if self.variant == "multi_d":
            document["multi_d_config"] = {
                "elementwise_ops": [self.elementwise_op],
                "num_d_tensors": [self.num_d_tensors],
            }
        if self.variant == "multi_abd":
            names = [f"num_{each}_tensors" for each in "abd"]
            names += [f"{each}_elementwise_op" for each in ("a", "b", "cde")]
            document["multi_abd_config"] = {name: getattr(self, name) for name in names}
        return document

    def to_ctypes_config(self) -> KernelConfig:
        """Without the fields that `KernelConfig` lacks."""
        return KernelConfig(**{name: getattr(self, name) for name in _SHARED})


GemmConfig = KernelConfig | GemmKernelConfig
_SHARED = [
    *SHORT_NAMES,
    *{each.name for each in fields(KernelConfig)} & {f.name for f in fields(GemmKernelConfig)},
]


def widened(config: GemmConfig) -> GemmKernelConfig:
    """A copy, of the class that has every field."""
    if not isinstance(config, GemmConfig):
        raise TypeError(
            f"config is a {type(config).__module__}.{type(config).__name__}, but must be "
            "ctypes_utils' KernelConfig or gemm_utils' GemmKernelConfig"
        )
    names = _SHARED if isinstance(config, KernelConfig) else GemmKernelConfig.__dataclass_fields__
    return GemmKernelConfig(**{name: getattr(config, name) for name in names})


def description(config: GemmConfig) -> list[str]:
    c = widened(config)
    rows = {
        "Types": f"A={c.dtype_a}, B={c.dtype_b}, C={c.dtype_c}, sums={c.dtype_acc}",
        "Layout": f"A={c.layout_a}, B={c.layout_b}, C={c.layout_c}",
        "Tile": c.tile_str,
        "Waves": c.wave_str,
        "Warp tile": c.warp_tile_str,
        "Pipeline": f"{c.pipeline}, {c.scheduler}, {c.epilogue}",
        "Variant": c.variant,
        "Target": c.gfx_arch,
    }
    return [f"{label + ':':<11}{text}" for label, text in rows.items()]
