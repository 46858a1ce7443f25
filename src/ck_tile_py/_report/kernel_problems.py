"""Problems made to measure for one kernel."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .._attention_problem import BACKWARD, KVCACHE, AttentionProblem
from .._conv_problem import BACKWARD_DATA, FORWARD, ConvProblem
from .._generator.config import CONV_OPS, KernelConfig
from .._kernel import Kernel
from .._measuring.survey import AnyProblem
from .._problems import GemmProblem
from .._schedules import DataParallel, SplitK, StreamK

# For a kernel that has no tile, as the CPU's and the direct convolutions have none.
_USUAL_TILE = 64
# The channels, filters, groups, taps and stride that each direct convolution is made for.
_NARROW_LAYERS = {
    "direct_depthwise": (40, 40, 40, 7, 1),
    "direct_groups": (48, 48, 6, 3, 1),
    "direct_stem": (3, 64, 1, 7, 2),
    "direct": (40, 40, 40, 3, 1),
}


def problems_for(kernel: Kernel, blocks: int) -> list[AnyProblem]:
    """Whole and ragged tiles, and shared ones. Unless `blocks` is 0, the last has that many."""
    config = kernel.config
    if kernel.op == "gemm":
        return list(_gemms(config, blocks))
    return list((_convs if kernel.op in CONV_OPS else _attentions)(config, blocks))


def _tile(config: KernelConfig) -> list[int]:
    return [size or _USUAL_TILE for size in (config.tile_m, config.tile_n, config.tile_k)]


def _gemms(config: KernelConfig, blocks: int) -> Iterator[GemmProblem]:
    m, n, k = _tile(config)
    scales = "block" if config.block_scales else None
    if scales:
        k = max(k, 128)  # The scales of a single block are those of rows, which any kernel applies.
    problem = partial(
        GemmProblem,
        dtype=config.dtype,
        layout="rcr" if config.layout in (None, "any") else str(config.layout),
        dtype_b=config.dtype_b,
        allow_tf32=bool(config.tf32),
        scale_a=scales,
        scale_b=scales,
        preshuffled=config.pipeline == "preshuffle",
    )
    yield problem(m + 16, n + 16, 2 * k + 16, schedule=DataParallel())
    fused: dict[str, Any] = {"bias": True, "activation": "silu", "out_dtype": "bf16"}
    yield problem(19, 35, 9 * k + 5, schedule=SplitK(3), **fused)
    if blocks:
        yield problem(m, n, 6 * k, batch=blocks, schedule=StreamK(persistent=True))


def _convs(config: KernelConfig, blocks: int) -> Iterator[ConvProblem]:
    m, n, k = _tile(config)
    channels, filters = (n + 8, k + 8) if config.op == BACKWARD_DATA else (k + 8, n + 8)
    layer = _NARROW_LAYERS.get(str(config.pipeline), (channels, filters, 1, 3, 1))
    channels, filters, groups, taps, stride = layer
    options = {"op": config.op, "groups": groups, "allow_tf32": bool(config.tf32)}

    def problem(images: int, height: int, width: int, stride: int, **more: Any) -> ConvProblem:
        shapes = (images, height, width, channels), (filters, taps, taps, channels // groups)
        keywords: dict[str, Any] = {"stride": stride, "padding": taps // 2, **options, **more}
        return ConvProblem(*shapes, config.dtype, **keywords)

    yield problem(1, 9, 13, stride)
    # Hopper's tallest tile leaves no registers for these.
    fuses = config.op == FORWARD and not (config.pipeline == "tma" and m > 128)
    yield problem(2, 6, 11, 2, bias=fuses, activation="silu" if fuses else None)
    if blocks:
        yield problem(blocks, 16, max(m // 16, 1), stride)


def _attentions(config: KernelConfig, blocks: int) -> Iterator[AttentionProblem]:
    rows, keys, _ = _tile(config)
    problem = partial(
        AttentionProblem,
        head_dim=config.head_dim or _USUAL_TILE,
        head_dim_v=config.head_dim_v,
        dtype=config.dtype,
        op=config.op,
    )
    yield problem(1, 1, rows + 3, rows + keys + 5, causal="bottom_right")
    terms: dict[str, Any] = {"heads_kv": 1}
    if config.score_terms:
        terms |= {"bias": True, "alibi": True, "softcap": True, "dropout": True}
    if config.op == KVCACHE:
        terms |= {"page_size": 16, "num_splits": 2}
    yield problem(1, 2, 5, 16 * (keys // 8 + 1), **terms)
    if blocks:
        yield problem(blocks, 1, rows, 3 * keys, deterministic=config.op != BACKWARD)
