"""Writes kernels in the shape of CK's full export, with the fields that it lacks added."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .ck_exports import ORDERS, OUR_ALGORITHM, OUR_SIGNATURE, SHAPE_KEYS
from .config import ATTENTION_OPS, BYTE_FLOATS, CONV_OPS, SHAPES, KernelConfig, given_fields
from .errors import ConfigError
from .instance import recipe_of
from .json_text import MAX_BYTES
from .kernel_sets import FORMAT_VERSION

_CK_EXPORT_VERSION = "1.0.0"
# A file has the oldest version that can hold it, so that older releases read what they can.
_VERSION_OF_GEMM = 2


def export_json(
    name: str,
    timestamp: str,
    kernels: Sequence[tuple[KernelConfig, int]],
    signatures: Sequence[dict[str, Any]] = (),
) -> str:
    """`kernels` has each config with its priority. `signatures` has changes to each one's."""
    entries = [_entry(config, priority) for config, priority in kernels]
    for entry, signature in zip(entries, signatures, strict=False):
        entry["signature"] |= signature

    def count(section: str, *keys: str) -> dict[str, int]:
        parts = (entry.get(section, entry) for entry in entries)
        return dict(sorted(Counter("_".join(part[key] for key in keys) for part in parts).items()))

    is_newer = any(config.op in (*ATTENTION_OPS, *CONV_OPS) for config, _ in kernels)
    document = {
        "format_version": FORMAT_VERSION if is_newer else _VERSION_OF_GEMM,
        "metadata": {
            "timestamp": timestamp,
            "registry_name": name,
            "total_kernels": len(entries),
            "export_version": _CK_EXPORT_VERSION,
        },
        "statistics": {
            "by_datatype": count("signature", "dtype_a", "dtype_b", "dtype_c"),
            "by_pipeline": count("algorithm", "pipeline"),
            "by_scheduler": count("algorithm", "scheduler"),
            "by_layout": count("signature", "layout_a", "layout_b", "layout_c"),
            "by_gfx_arch": count("", "gfx_arch"),
        },
        "kernels": entries,
    }
    text = json.dumps(document, indent=2) + "\n"
    if len(text) > MAX_BYTES:
        raise ConfigError(
            f"{len(entries)} kernels make over {MAX_BYTES >> 20} MB, which could not be read back; "
            "export a filtered registry"
        )
    return text


def _entry(config: KernelConfig, priority: int) -> dict[str, Any]:
    recipe, fields = recipe_of(config), given_fields(config)
    dtype, layout = fields["dtype"], fields.get("layout", "none")
    words = {letter: word for word, letter in ORDERS.items()}
    orders = [layout] * 3 if layout in ("any", "none") else [words[letter] for letter in layout]
    widened = "bf16" if recipe.op in ATTENTION_OPS else "fp16"
    result = "int32" if dtype == "int8" else widened if dtype in BYTE_FLOATS else dtype
    shapes = {
        key: {name[-1]: fields.get(name, 0) for name in SHAPES[shape]}
        for key, shape in SHAPE_KEYS.items()
    }
    return {
        "name": recipe.name,
        "identifier": recipe.name.partition("_")[2],
        "gfx_arch": recipe.arch,
        "priority": priority,
        "signature": {
            "dtype_a": dtype,
            "dtype_b": fields.get("dtype_b", dtype),
            "dtype_c": result,
            "dtype_acc": "int32" if dtype == "int8" else "fp32",
            **dict(zip(("layout_a", "layout_b", "layout_c"), orders, strict=True)),
            **dict.fromkeys(
                ("transpose_a", "transpose_b", "grouped", "structured_sparsity"), False
            ),
            "split_k": 1,
            "num_d_tensors": 0,
            "elementwise_op": "PassThrough",
            **{name: fields[name] for name in OUR_SIGNATURE if name in fields},
        },
        "algorithm": {
            **shapes,
            "pipeline": fields.get("pipeline", "none"),
            "scheduler": fields.get("scheduler", "auto"),
            "epilogue": fields.get("epilogue", "none"),
            "block_size": recipe.launch_facts()["threads"],
            "num_wave_groups": 1,
            "double_buffer": config.pipeline in ("compv4", "comp_async", "pingpong", "tma"),
            "persistent": False,
            "preshuffle": config.pipeline == "preshuffle",
            "transpose_c": False,
            **{name: fields[name] for name in OUR_ALGORITHM if name in fields},
        },
    }
