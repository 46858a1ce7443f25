"""CK's reader of sweeps in JSON. It takes exports and our kernel sets too."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from .._generator import ck_conv
from .._generator.ck_words import TRAITS
from .._generator.config import CONV_OPS, LAYOUTS
from .._generator.config import KernelConfig as _OurConfig
from .._generator.conv import DIRECTIONS, is_tensor_layout
from .._generator.json_text import Node, read_json
from .._generator.vocabulary import read_dtype
from .._problems import usual_result
from .._registry import Registry
from ._execution import warn
from ._gemm_correction import SIZES, VARIANTS, config_of
from ._gemm_library import PathLike
from ._loaded_configs import (
    ConvTraitConfig,
    GroupedConvKernelConfig,
    GroupedConvKernelConfigSet,
    KernelConfig,
    KernelConfigSet,
    TileConfig,
    TraitConfig,
    shapes_of,
)
from ._refusals import refuse_if_lacking
from ._sweep_files import SweepFile, members, read_conv_sweep, read_gemm_sweep

__all__ = [
    "ConvKernelConfig",
    "ConvKernelConfigSet",
    "ConvTileConfig",
    "ConvTraitConfig",
    "GroupedConvKernelConfig",
    "GroupedConvKernelConfigSet",
    "KernelConfig",
    "KernelConfigSet",
    "TileConfig",
    "TraitConfig",
    "generate_cpp_conv_kernel_set_declaration",
    "generate_cpp_kernel_set_declaration",
    "load_conv_kernel_configs",
    "load_grouped_conv_kernel_configs",
    "load_kernel_configs",
]

ConvTileConfig = TileConfig
ConvKernelConfig = GroupedConvKernelConfig
ConvKernelConfigSet = GroupedConvKernelConfigSet

_Set = TypeVar("_Set", KernelConfigSet, GroupedConvKernelConfigSet)
_CONV_VARIANTS = dict(zip(CONV_OPS, ("forward", "bwd_data", "bwd_weight"), strict=True))


def load_kernel_configs(json_path: PathLike) -> KernelConfigSet:
    """A GEMM sweep, unfiltered; or the GEMM kernels that an export lists."""
    root = read_json(json_path)
    if _lists_kernels(root):
        return _from_export(KernelConfigSet, json_path, root, _gemm_fields)
    if ck_conv.is_conv(root):
        raise root.error("it is a convolution's, which load_conv_kernel_configs reads")
    sweep = read_gemm_sweep(root)
    given = _types(sweep, ("a", "b", "c"))
    if node := sweep.top.get("layout"):
        if not re.fullmatch("[rc]{3,4}", node.spelling()):
            raise node.wrong("a layout such as rcr")
        given["layout"] = node.spelling()
    if node := sweep.top.get("variant"):
        refuse_if_lacking("variant", node.spelling())
        given["variant"] = node.word(VARIANTS)
    return _from_sweep(KernelConfigSet, sweep, given)


def load_grouped_conv_kernel_configs(json_path: PathLike) -> GroupedConvKernelConfigSet:
    """A convolution's sweep, unfiltered; or the implicit GEMMs that an export lists."""
    root = read_json(json_path)
    if _lists_kernels(root):
        return _from_export(GroupedConvKernelConfigSet, json_path, root, _conv_fields)
    sweep = read_conv_sweep(root)
    given = _types(sweep, ("input", "weight", "output"))
    if node := sweep.top.get("layout"):
        if not is_tensor_layout(node.spelling()):
            raise node.wrong("a layout such as nhwgc")
        given["layout"] = node.spelling()
    if node := sweep.top.get("variant"):
        given["variant"] = _CONV_VARIANTS[node.word(DIRECTIONS)]
    if node := sweep.top.get("ndim"):
        given["ndim"] = node.integer(1, 3)
    return _from_sweep(GroupedConvKernelConfigSet, sweep, given)


load_conv_kernel_configs = load_grouped_conv_kernel_configs


def _lists_kernels(root: Node) -> bool:
    return root.is_list or "kernels" in root.keys


def _types(sweep: SweepFile, tensors: tuple[str, str, str]) -> dict[str, Any]:
    """Those left out follow from the first."""
    node = sweep.top.get("datatype")
    if node is None:
        return {}
    nodes = members(node, (*tensors, "acc")) if node.is_object else {tensors[0]: node}
    given = {key: read_dtype(each) for key, each in nodes.items()}
    first = given.get(tensors[0], "fp16")
    usual = (first, first, usual_result(first, False), "int32" if first == "int8" else "fp32")
    pairs = zip((*tensors, "acc"), usual, strict=True)
    return {f"dtype_{key}": given.get(key, dtype) for key, dtype in pairs}


def _from_sweep(kind: type[_Set], sweep: SweepFile, given: dict[str, Any]) -> _Set:
    name = sweep.top.get("kernel_set_name")
    if targets := sweep.top.get("gpu_targets") or sweep.top.get("gpu_target"):
        given["gpu_targets"] = [node.spelling() for node in targets.one_or_more()]
    given |= {
        f"{key}_values": values for key, values in sweep.values.items() if key != "persistent"
    }
    return kind(name.text() if name else Path(sweep.source).stem, **given)


def _from_export(
    kind: type[_Set],
    path: PathLike,
    root: Node,
    fields_of: Callable[[_OurConfig], dict[str, Any] | None],
) -> _Set:
    """The set's lists have each value that occurs, and its other fields are the first kernel's."""
    registry = Registry.load(path)
    rows = list(filter(None, (fields_of(kernel.config) for kernel in registry)))
    if not rows:
        raise root.error(f"it lists no kernel that a {kind.__name__} can describe")
    if left_out := len(registry) - len(rows):
        warn(f"{path}: a {kind.__name__} cannot describe {left_out} of its kernels", UserWarning)
    found = kind(registry.name)
    configs: list[Any] = [found._config_from(row) for row in rows]
    found.configs, rows = configs, [config.to_dict() for config in configs]
    for key, value in rows[0].items():
        listed = "gpu_targets" if key == "gpu_target" else f"{key}_values"
        if hasattr(found, listed):
            setattr(found, listed, list(dict.fromkeys(row[key] for row in rows)))
        else:
            setattr(found, key, value)
    return found


def _algorithm(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("wave", "warp"): given[name] for name in (*SIZES, *TRAITS)}


def _is_tiled(kernel: _OurConfig) -> bool:
    return all(_algorithm(vars(kernel)).values()) and kernel.pipeline != "tma"


def _gemm_fields(kernel: _OurConfig) -> dict[str, Any] | None:
    if kernel.op != "gemm" or kernel.layout not in LAYOUTS or kernel.block_scales:
        return None
    if not _is_tiled(kernel):
        return None
    given = asdict(config_of(kernel))
    return given | _algorithm(given) | {"layout": kernel.layout, "gpu_target": kernel.arch}


def _conv_fields(kernel: _OurConfig) -> dict[str, Any] | None:
    if kernel.op not in CONV_OPS or not _is_tiled(kernel):
        return None
    types = {f"dtype_{tensor}": kernel.dtype for tensor in ("input", "weight", "output")}
    variant = _CONV_VARIANTS[str(kernel.op)]
    return _algorithm(vars(kernel)) | types | {"variant": variant, "gpu_target": kernel.arch}


def generate_cpp_kernel_set_declaration(
    config_set: KernelConfigSet, set_name: str | None = None
) -> str:
    """DECL_KERNEL_SET, with a line for each config."""
    lines = []
    for config in config_set.generate_configs():
        types = (config.dtype_a, config.dtype_b, config.dtype_c, config.dtype_acc)
        signature = f"Signature().dtype({_listed(*types)}).layout({_listed(config.layout[:3])})"
        algorithm = f"Algorithm(){_setters(config)}"
        algorithm += ".preshuffle(true)" * (config.variant == "preshuffle")
        lines.append(f"{signature}, {algorithm}, {_listed(config.gpu_target)}")
    return _declaration("DECL_KERNEL_SET", set_name or config_set.name, lines)


def generate_cpp_conv_kernel_set_declaration(
    config_set: GroupedConvKernelConfigSet, set_name: str | None = None
) -> str:
    """DECL_GROUPED_CONV_KERNEL_SET, with a line for each config."""
    lines = []
    for config in config_set.generate_configs():
        signature = (
            f"GroupedConvSignature().dtype({_listed(config.dtype_input)})"
            f".layout({_listed(config.layout)}).conv_type({_listed(config.variant)})"
            f".dims({config.ndim})"
        )
        algorithm = f"GroupedConvAlgorithm(){_setters(config)}"
        lines.append(f"{signature}, {algorithm}, {_listed(config.gpu_target)}")
    return _declaration("DECL_GROUPED_CONV_KERNEL_SET", set_name or config_set.name, lines)


def _listed(*values: str | int) -> str:
    return ", ".join(f'"{each}"' if isinstance(each, str) else str(each) for each in values)


def _setters(config: KernelConfig | GroupedConvKernelConfig) -> str:
    calls: dict[str, Any] = dict(zip(("tile", "wave", "warp"), shapes_of(config.tile), strict=True))
    calls |= {name: [getattr(config.trait, name)] for name in TRAITS}
    return "".join(f".{name}({_listed(*values)})" for name, values in calls.items())


def _declaration(macro: str, name: str, lines: list[str]) -> str:
    # A file's stem need not be an identifier. Configs that differ only in padding are one kernel.
    identifier = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    additions = "".join(f"    .add({line})\n" for line in dict.fromkeys(lines))
    return f"{macro}({identifier},\n{additions});"
