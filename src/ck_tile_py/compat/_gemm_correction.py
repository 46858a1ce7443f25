"""Which kernel of ours a GEMM config of CK's means, and what had to change to have one."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from .._activation import Clamp
from .._errors import ConfigError, UnsupportedError
from .._generator.ck_words import TRAITS
from .._generator.config import BYTE_FLOATS, SHAPES, WIDE_DTYPES, Correction
from .._generator.config import KernelConfig as OurConfig
from .._generator.errors import nearest
from .._generator.targets import CPU, canonical_arch
from .._kernel import Kernel
from .._problems import usual_result, whole_number
from ._configs import nearest_kernel, renamed, translated
from ._dtypes import dtype_on
from ._execution import detect_gpu_arch
from ._gemm_configs import (
    ORDER_WORDS,
    SHORT_NAMES,
    GemmConfig,
    GemmKernelConfig,
    KernelConfig,
    order_of,
    widened,
)
from ._refusals import refuse_if_lacking

VARIANTS = ("standard", "preshuffle", "multi_d", "grouped", "stream_k")
SIZES = tuple(name for names in SHAPES.values() for name in names)
REFUSALS = (ConfigError, UnsupportedError)
_LARGEST = float(np.finfo(np.float32).max)
# Each of CK's element-wise operations, as keywords of `gemm`.
EPILOGUES: dict[str, dict[str, Any]] = {
    "PassThrough": {"d": ()},
    **dict.fromkeys(("MultiDAdd", "Add"), {"d_op": "add"}),  # noqa: RUF024
    **dict.fromkeys(("MultiDMultiply", "Multiply"), {"d_op": "multiply"}),  # noqa: RUF024
    **{name: {"activation": name.lower()} for name in ("Relu", "Gelu", "Sigmoid", "Tanh")},
    "FastGelu": {"activation": "gelu_tanh"},
    "Swish": {"activation": "silu"},
    "HardSwish": {"activation": "hardswish"},
    "Clamp": {"activation": Clamp(-_LARGEST, _LARGEST)},
}
_MOST_D_TENSORS = 8
_CK_PRESHUFFLE = "preshufflev2"

_Config = TypeVar("_Config", KernelConfig, GemmKernelConfig)


@dataclass(frozen=True)
class ConfiguredGemm:
    """A valid config, which nobody may change, and its kernel."""

    config: GemmKernelConfig
    kernel: Kernel
    corrections: tuple[Correction, ...]

    def dtype(self, operand: str) -> str:
        return dtype_on(self.kernel.arch, getattr(self.config, f"dtype_{operand}"))

    def misfit(self, sizes: Sequence[int]) -> str:
        """Why CK would not run these sizes. Our kernel could, but scripts expect the refusal."""
        for side, size in zip("mnk", sizes, strict=True):
            tile = getattr(self.config, f"tile_{side}")
            if size % tile and not getattr(self.config, f"pad_{side}"):
                return (
                    f"{side.upper()} is {size}, but without pad_{side} must be a multiple of {tile}"
                )
        return ""


def configured(config: GemmConfig) -> ConfiguredGemm:
    """Raises one of REFUSALS if no kernel is near."""
    wide = widened(config)
    wide.gfx_arch = wide.gfx_arch or detect_gpu_arch()
    for name, value in vars(wide).items():
        if not isinstance(value, Hashable):
            raise ConfigError(f"{name} is {value!r}, but must be one value")
    return _configured(*vars(wide).values())


def forget_configs() -> None:
    _configured.cache_clear()


# By its values, as a config is mutable. A correction takes far longer than a small GEMM.
@functools.lru_cache(maxsize=1024, typed=True)
def _configured(*given: Any) -> ConfiguredGemm:
    config = GemmKernelConfig(*given)
    ours, corrections = _our_fields(config)
    kernel, moved = nearest_kernel(ours)
    for each in moved:
        each = replace(each, new=_CK_PRESHUFFLE) if each.new == "preshuffle" else each
        if each.field in (*SIZES, *TRAITS) and each.new is not None:
            corrections.append(each)
    # A wildcard is no correction, but the name needs its value.
    values = {name: getattr(kernel.config, name) or getattr(config, name) for name in SIZES}
    values |= {name: getattr(kernel.config, name) for name in TRAITS if ours[name] in ("*", None)}
    values |= {each.field: each.new for each in corrections}
    return ConfiguredGemm(replace(config, **values), kernel, tuple(corrections))


def is_valid(config: GemmKernelConfig) -> bool:
    """Far quicker than `configured` where it is not."""
    ours, corrections = _our_fields(config)
    return not corrections and not translated(ours).problems()


def _our_fields(config: GemmKernelConfig) -> tuple[dict[str, Any], list[Correction]]:
    """With the corrections of the fields that our configs lack."""
    _check_variant(config)
    if not isinstance(config.gfx_arch, str) or canonical_arch(config.gfx_arch) == CPU:
        raise ConfigError(f"gfx_arch is {config.gfx_arch!r}, but must name a GPU, as 'gfx942' does")
    if config.variant == "preshuffle" and config.layout != "rcr":
        raise UnsupportedError(f"the layout is {config.layout}, but preshuffle needs rcr")
    corrections = _type_corrections(config, config.gfx_arch)
    if config.variant == "preshuffle" and not str(config.pipeline).startswith("preshuffle"):
        reason = "the variant is preshuffle"
        corrections.append(Correction("pipeline", config.pipeline, _CK_PRESHUFFLE, reason))
    changes: dict[str, Any] = {each.field: each.new for each in corrections}
    config = replace(config, **changes)

    a, b, layout = config.dtype_a, config.dtype_b, config.layout
    if layout[2] == "c":  # It runs as the transposed product.
        a, b, layout = b, a, layout[1::-1].translate(str.maketrans("rc", "cr")) + "r"
    ours = {"op": "gemm", "arch": config.gfx_arch, "dtype": a, "dtype_b": b, "layout": layout}
    return ours | {name: getattr(config, name) for name in (*SIZES, *TRAITS)}, corrections


def _check_variant(config: GemmKernelConfig) -> None:
    refuse_if_lacking("variant", str(config.variant))
    _check_word(config, "variant", VARIANTS)
    if config.variant == "stream_k":
        _check_word(config, "reduction_strategy", ("atomic", "linear", "tree"))
    if config.variant == "multi_d":
        _check_word(config, "elementwise_op", tuple(EPILOGUES))
        order_of(config, "d_layout")
        try:
            whole_number("num_d_tensors", config.num_d_tensors, 0, _MOST_D_TENSORS)
        except (TypeError, ValueError) as error:
            raise ConfigError(str(error)) from None


def _check_word(config: GemmKernelConfig, name: str, known: tuple[str, ...]) -> None:
    if (word := getattr(config, name)) not in known:
        raise ConfigError(
            f"{name} is {word!r}, but must be one of {', '.join(known)}; "
            f"the nearest is {nearest(str(word), known)}"
        )


def _type_corrections(config: GemmKernelConfig, arch: str) -> list[Correction]:
    """A's type decides, as scripts often set no other."""
    names = ("dtype_a", "dtype_b", "dtype_c", "dtype_acc")
    a, b, c, sums = (dtype_on(arch, getattr(config, name), name) for name in names)
    results = ("int32",) if a == "int8" else WIDE_DTYPES
    wide = "int32" if a == "int8" else "fp32"
    needs = {
        "dtype_b": (b in (a, BYTE_FLOATS.get(a)), config.dtype_a, "cannot be multiplied by"),
        "dtype_c": (c in results, usual_result(a, False), "cannot give a result of"),
        "dtype_acc": (sums == wide, wide, "is not summed in"),
    }
    return [
        Correction(name, old := getattr(config, name), new, f"{config.dtype_a} {verb} {old}")
        for name, (is_right, new, verb) in needs.items()
        if not is_right
    ]


def config_of(kernel: OurConfig) -> GemmKernelConfig:
    """One of our kernels in CK's words."""
    assert kernel.arch and kernel.dtype and kernel.layout
    # CK's fp8 is the target's own encoding, and only a long name says another.
    a, b = (_ck_dtype(kernel.arch, each or kernel.dtype) for each in (None, kernel.dtype_b))
    given = {name: getattr(kernel, name) for name in (*SIZES, *TRAITS) if getattr(kernel, name)}
    if kernel.pipeline == "preshuffle":
        given |= {"pipeline": _CK_PRESHUFFLE, "variant": "preshuffle"}
    return with_signature(GemmKernelConfig(**given), a, kernel.layout, kernel.arch, dtype_b=b)


def _ck_dtype(arch: str, dtype: str) -> str:
    short = dtype.removesuffix("_fnuz")
    return short if dtype_on(arch, short) == dtype else dtype


def with_signature(
    config: GemmKernelConfig, dtype: str, layout: str, arch: str, **more: Any
) -> GemmKernelConfig:
    """With these operands, and the result that goes with them. A fourth letter is that of D."""
    if not (isinstance(layout, str) and len(layout) in (3, 4) and set(layout) <= set(ORDER_WORDS)):
        raise ConfigError(f"layout is {layout!r}, but must be like 'rcr', or 'rcrr' with D's")
    ours = dtype_on(arch, dtype)
    orders = zip(("layout_a", "layout_b", "layout_c", "d_layout"), layout, strict=False)
    changes: dict[str, Any] = {
        "dtype_a": dtype,
        "dtype_b": dtype,
        "dtype_c": usual_result(ours, False),
    }
    changes["dtype_acc"] = "int32" if ours == "int8" else "fp32"
    changes |= {name: ORDER_WORDS[letter] for name, letter in orders} | more
    return replace(config, gfx_arch=arch, **changes)


@dataclass
class ValidationResult:
    is_valid: bool
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    suggested_fixes: dict[str, Any] = field(default_factory=dict)

    def print_result(self, indent: str = "  ") -> None:
        lines = [f"The config is {'valid' if self.is_valid else 'not valid'}"]
        lines += [f"  Error: {text}" for text in self.errors]
        lines += [f"  Warning: {text}" for text in self.warnings]
        lines += [f"  Fix: {name} = {new}" for name, new in self.suggested_fixes.items()]
        print(*(indent + line for line in lines), sep="\n")


def corrections_of(config: GemmConfig) -> list[Correction]:
    """Under the names of this config's own fields."""
    names = SHORT_NAMES if isinstance(config, KernelConfig) else {}
    return renamed(list(configured(config).corrections), names)


def validate_kernel_config(config: GemmConfig) -> ValidationResult:
    """By our kernels' rules. `suggested_fixes` make the nearest valid config, if there is one."""
    try:
        corrections = corrections_of(config)
    except REFUSALS as error:
        return ValidationResult(False, [str(error)])
    errors = list(dict.fromkeys(each.reason for each in corrections))
    wide = widened(config)
    notes = ["our kernels have no permute_n, so it has no effect"] * bool(wide.permute_n)
    unused = ["a_elementwise_op", "b_elementwise_op", "cde_elementwise_op"]
    for name in unused + ["elementwise_op"] * (wide.variant != "multi_d"):
        if getattr(wide, name) != "PassThrough":
            notes.append(f"{name} has no effect in the variant {wide.variant}")
    return ValidationResult(not errors, errors, notes, {c.field: c.new for c in corrections})


def auto_correct_kernel_config(
    config: _Config, verbose: bool = False
) -> tuple[_Config, bool, list[str]]:
    """The nearest valid config, whether it is another, and each change with its reason.

    What nothing can correct, such as an unknown target, raises a ValueError.
    """
    corrections = corrections_of(config)
    changes: dict[str, Any] = {each.field: each.new for each in corrections}
    corrected = replace(config, **changes) if changes else config
    lines = list(map(str, corrections))
    if verbose:
        print_auto_correction(config, corrected, lines)
    return corrected, bool(lines), lines


def print_auto_correction(
    original: GemmConfig, corrected: GemmConfig, corrections: list[str], indent: str = "  "
) -> None:
    print(f"{indent}The config {'was corrected:' if corrections else 'needed no correction'}")
    for line in corrections:
        print(f"{indent}  {line}")
