"""What Composable Kernel's words mean here. docs/files.md has the same as a table."""

import re
from collections.abc import Callable, Mapping

from .config import ANY, LAYOUTS, Value
from .json_text import Node
from .sweep import Fields
from .targets import gpu_targets
from .vocabulary import is_any, lacking, read_dtype, read_options, words_of

DEFAULT_TARGET = "gfx942"
DEFAULTS: dict[str, Value] = {
    **{"tile_m": 128, "tile_n": 128, "tile_k": 32, "wave_m": 2, "wave_n": 2, "wave_k": 1},
    **{"warp_tile_m": 32, "warp_tile_n": 32, "warp_tile_k": 16},
    **{"pipeline": "compv4", "scheduler": "intrawave", "epilogue": "cshuffle"},
}

# CK's own values. "" leaves the field to autofill; the rules then correct or prune the others.
_OTHER_PIPELINES = ("compv1", "compv2", "compv5", "compv6", "basic_v1", "basic_async_v1", "wavelet")
_FOREIGN = {
    "pipeline": {
        **{name: name for name in _OTHER_PIPELINES},
        **dict.fromkeys(("preshuffle", "preshufflev1", "preshufflev2"), "preshuffle"),
        **dict.fromkeys(("unknown", "none"), ""),
    },
    "scheduler": dict.fromkeys(("auto", "default", "unknown"), ""),
    "epilogue": dict.fromkeys(("none", "bias", "activation", "unknown"), ""),
}
TRAITS = tuple(_FOREIGN)
_ELEMENTWISE_OPS = (
    *("PassThrough", "Add", "Multiply", "MultiDAdd", "MultiDMultiply", "Relu", "Gelu", "FastGelu"),
    *("Clamp", "Sigmoid", "Tanh", "Swish", "HardSwish"),
)
_VARIANTS = ("standard", "preshuffle", "multi_d", "grouped", "batched", "stream_k", "streamk")


def _count(node: Node) -> int:
    return node.integer(0, 1 << 31)


def _elementwise_op(node: Node) -> str:
    return node.word(_ELEMENTWISE_OPS) if node.spelling() else "PassThrough"


# Each of our kernels serves every value of these, or they follow from other fields.
_SERVED: dict[str, Callable[[Node], object]] = {
    **dict.fromkeys(("pad_m", "pad_n", "pad_k", "persistent", "grouped"), Node.boolean),
    **dict.fromkeys(("split_k", "num_d_tensors", "block_size"), _count),
    **dict.fromkeys(("elementwise_op", "elementwise_ops", "cde_elementwise_op"), _elementwise_op),
    "double_buffer": Node.boolean,
    "reduction_strategy": lambda node: node.word(("atomic", "linear", "tree")),
}
# These change CK's speed but not its results, and we have no such setting. Each with its default.
_TUNING = {"transpose_c": False, "permute_n": False, "num_wave_groups": 1, "k_block_per_cu": 1}
# Any other value of these asks for a product that we do not compute.
_REQUIRED = {
    "structured_sparsity": (False, "structured sparsity"),
    "transpose_a": (False, "transpose_a; state the layout instead"),
    "transpose_b": (False, "transpose_b; state the layout instead"),
    "num_a_tensors": (1, "several A tensors (multi_abd)"),
    "num_b_tensors": (1, "several B tensors (multi_abd)"),
}


def check_settings(members: Mapping[str, Node], notes: list[str]) -> None:
    """Checks those of the keys that are not fields of ours."""
    for key, node in members.items():
        if key in _SERVED:
            for option in read_options(node):
                if not is_any(option):
                    _SERVED[key](option)
        elif key in _TUNING and _differs(node, _TUNING[key]):
            notes.append(f"{node.place}: our kernels have no such setting, so it has no effect")
        elif key in _REQUIRED and _differs(node, _REQUIRED[key][0]):
            raise lacking(node, _REQUIRED[key][1])
        elif key in ("a_elementwise_op", "b_elementwise_op"):
            if set(map(_elementwise_op, read_options(node))) != {"PassThrough"}:
                raise lacking(node, "a function of an operand (multi_abd)")
        elif key in ("dtype_c", "c"):
            if (dtype := read_dtype(node)) not in ("fp16", "bf16", "fp32", "int32"):
                raise lacking(node, f"results of type {dtype}")
        elif key in ("dtype_acc", "acc") and (dtype := read_dtype(node)) not in ("fp32", "int32"):
            raise lacking(node, f"sums of type {dtype}")


def _differs(node: Node, usual: int) -> bool:
    read = Node.boolean if isinstance(usual, bool) else _count
    return any(read(option) != usual for option in read_options(node))


def trait_words(field: str) -> dict[str, str]:
    return {**_FOREIGN[field], **{word: word for word in words_of(field)}}


def read_trait(field: str, node: Node) -> Fields:
    word = ANY if is_any(node) else node.word(trait_words(field))
    return {field: word} if word else {}


def read_variant(node: Node) -> Fields:
    if node.spelling() == "multi_abd":
        raise lacking(node, "several A or B tensors (multi_abd)")
    return {"pipeline": "preshuffle"} if node.word(_VARIANTS) == "preshuffle" else {}


def read_layout(node: Node) -> str:
    """A fourth letter is that of the D tensors, which may have any strides here."""
    word = node.spelling()
    if re.fullmatch("[rc]{2}c[rc]?", word):
        raise lacking(node, f"layout {word}: a column-major result runs as the transposed product")
    matches = (layout for layout in LAYOUTS if re.fullmatch(f"{layout}[rc]?", word))
    return next(matches, None) or node.word(LAYOUTS)


def types_on(arch: str, fields: Fields) -> Fields:
    """CK's fp8 and bf8 are whichever encoding the target's matrix unit has."""
    native = gpu_targets()[arch].byte_floats if arch in gpu_targets() else ()
    return {
        name: f"{value}_fnuz" if name.startswith("dtype") and f"{value}_fnuz" in native else value
        for name, value in fields.items()
    }
