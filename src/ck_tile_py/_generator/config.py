import functools
import re
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, get_args

ATTENTION_OPS = ("attention", "attention_backward", "attention_kvcache")
# Each direction of convolution, with the layout of the GEMM that it amounts to.
CONV_LAYOUTS = {"conv": "rcr", "conv_backward_data": "rrr", "conv_backward_weight": "crr"}
CONV_OPS = tuple(CONV_LAYOUTS)
OPS = ("gemm", "add", *ATTENTION_OPS, *CONV_OPS)
LAYOUTS = ("rcr", "rrr", "crr", "ccr")
# Every operation takes these.
WIDE_DTYPES = ("fp32", "fp16", "bf16")
# Each 8-bit float, with the one that it may be multiplied by besides itself.
BYTE_FLOATS = {"fp8": "bf8", "bf8": "fp8", "fp8_fnuz": "bf8_fnuz", "bf8_fnuz": "fp8_fnuz"}
ELEMENT_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, **dict.fromkeys([*BYTE_FLOATS, "int8"], 1)}
DTYPES_OF_OP = {
    "gemm": tuple(ELEMENT_BYTES),
    "add": WIDE_DTYPES,
    "attention": (*WIDE_DTYPES, "fp8"),
    "attention_backward": WIDE_DTYPES,
    "attention_kvcache": (*WIDE_DTYPES, "fp8"),
    **dict.fromkeys(CONV_OPS, WIDE_DTYPES),
}
MAX_HEAD_SIZE = 256
LIBRARY_NAMES = {
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "bf8": "float8_e5m2",
    "fp8_fnuz": "float8_e4m3fnuz",
    "bf8_fnuz": "float8_e5m2fnuz",
    "int8": "int8",
    "int32": "int32",
}
# The shorthands of files and command lines.
SHAPES = {
    "tile": ("tile_m", "tile_n", "tile_k"),
    "waves": ("wave_m", "wave_n", "wave_k"),
    "warp_tile": ("warp_tile_m", "warp_tile_n", "warp_tile_k"),
}
# The names of types in files and on command lines.
DTYPE_SPELLINGS = {
    **{name: name for name in LIBRARY_NAMES},
    **{long: name for name, long in LIBRARY_NAMES.items()},
    **{"half": "fp16", "f16": "fp16", "float": "fp32", "f32": "fp32"},
}
# What a kernel that lacks these fields amounts to.
NEUTRAL_VALUES = {"cluster_m": 1, "tf32": False, "block_scales": False}

# What an attention kernel must have to take a call. It serves smaller heads and fewer terms too.
ATTENTION_NEEDS = ("head_dim", "head_dim_v", "score_terms")

# The wildcards. Either will do in any field.
ANY = "*"
ANY_INT = -1

Value = int | str | bool


@dataclass(frozen=True)
class Correction:
    """A field that `KernelConfig.resolve` changed. `new` is None if the kernel lacks the field."""

    field: str
    old: Any
    new: Value | None
    reason: str

    def __str__(self) -> str:
        return f"{self.field}: {self.old!r} -> {self.new!r} ({self.reason})"


@dataclass(frozen=True, kw_only=True)
class KernelConfig:
    """The compile-time choices of a kernel. Every field may be left out, or be a wildcard.

    docs/kernels.md gives each field's meaning and values.
    """

    op: str | None = None
    arch: str | None = None
    dtype: str | None = None
    layout: str | None = None
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None
    wave_m: int | None = None
    wave_n: int | None = None
    wave_k: int | None = None
    warp_tile_m: int | None = None
    warp_tile_n: int | None = None
    warp_tile_k: int | None = None
    pipeline: str | None = None
    scheduler: str | None = None
    epilogue: str | None = None
    cluster_m: int | None = None
    tf32: bool | None = None
    isa: str | None = None
    dtype_b: str | None = None
    block_scales: bool | None = None
    head_dim: int | None = None
    head_dim_v: int | None = None
    score_terms: bool | None = None

    def __post_init__(self) -> None:
        # NumPy's and PyTorch's spellings become ours. What is not valid stays, for problems().
        for name, value in given_fields(self).items():
            if name in ("dtype", "dtype_b"):
                object.__setattr__(self, name, our_dtype_name(value) or value)
            elif isinstance(value, Integral) and not isinstance(value, bool):
                object.__setattr__(self, name, int(value))

    def problems(self) -> list[str]:
        """The rules that it breaks; empty if some valid kernel has the values that it gives."""
        from .instance import problems_of

        return problems_of(self)

    def resolve(self) -> "tuple[KernelConfig, list[Correction]]":
        """The nearest valid config, with nothing left out, and the given fields that changed.

        The operation, target and types are never guessed: a wrong one raises ConfigError.
        """
        from .correction import resolve

        return resolve(self)

    def expand(self) -> "list[KernelConfig]":
        """Every valid config that matches the wildcards, with the fields left out filled in."""
        from .sweep import expand

        return expand(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in given_fields(self).items())
        return f"KernelConfig({fields})"


FIELDS = tuple(KernelConfig.__dataclass_fields__)


def is_wildcard(value: object) -> bool:
    return isinstance(value, str | int) and value in (ANY, ANY_INT)


def our_dtype_name(dtype: object) -> str | None:
    """Our name for one of our names, or for a NumPy or PyTorch dtype or its name."""
    spelling = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return next((name for name, long in LIBRARY_NAMES.items() if spelling in (name, long)), None)


def dtype_spelt(text: str) -> str:
    """Our name for a type as people write it. Other words come back, in lower case."""
    word = re.sub(r"^(torch|np|numpy)\.", "", text.strip().lower())
    return DTYPE_SPELLINGS.get(word, word)


@functools.cache
def field_type(name: str) -> Any:
    """str, int or bool: what the field holds when it is given."""
    return get_args(KernelConfig.__dataclass_fields__[name].type)[0]


def given_fields(config: KernelConfig) -> dict[str, Any]:
    return {name: value for name, value in vars(config).items() if value is not None}


def with_defaults(config: KernelConfig, **defaults: Any) -> KernelConfig:
    """Sets those of these fields that are left out, or are wildcards."""
    given = given_fields(config)
    unsaid = (name for name in defaults if is_wildcard(given.get(name, ANY)))
    return replace(config, **{name: defaults[name] for name in unsaid})
