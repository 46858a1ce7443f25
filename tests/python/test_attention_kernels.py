"""Each built-in `qr` forward and cache kernel, users' own configs, and the simulator's counts."""

import importlib.util
import os

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_support import check_forward, check_kvcache
from support import GFX, GPU, arch_of, needs_gpu

import ck_tile_py as ck
from ck_tile_py._generator.config import ELEMENT_BYTES
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._interop import numpy_dtype
from ck_tile_py._registry import kernel_of, kernels_of

OPS = ("attention", "attention_kvcache")
TYPES = ("fp16", "bf16", "fp32", "fp8")
EVERY_TERM = {"softcap": 8.0, "bias": "bhqk", "alibi_slopes": "bh", "dropout": 0.25, "sinks": True}


def exercise(device, kernel, config):
    """Whole and ragged tiles, the band's two edges, smaller heads, splits and every term."""
    rows, keys = config.tile_m, config.tile_n
    whole = {"dtype": config.dtype, "dim": config.head_dim, "dim_v": config.head_dim_v}
    aligned = whole | {"dim": config.head_dim - 16, "dim_v": 16}
    odd = whole | {"dim": config.head_dim - 3, "dim_v": config.head_dim_v - 5}
    terms = EVERY_TERM if config.score_terms else {"sinks": True}
    if config.dtype == "fp8":
        whole["descale"], aligned["descale"] = "row", ("number", "block", "head")
    long = {"heads": 1, "seq_q": rows + 3, "causal": "bottom_right", "window": (rows + keys, 0)}
    strided = {"steps": (1, 1, 2, -1), "offset": 1}
    if config.op == "attention":
        check_forward(device, kernel, seq_k=rows + 2 * keys + 5, **long, **whole)
        packed = {"seq_q": [5, 0, 2], "seq_k": [keys + 9, 3, 0], "padding": 2}
        check_forward(device, kernel, heads=2, kv_heads=1, **packed, **aligned, **terms)
        check_forward(device, kernel, heads=1, seq_q=19, seq_k=keys, place_out=strided, **odd)
        return
    check_kvcache(device, kernel, cached=[rows + 2 * keys + 5], page_size=7, **long, **whole)
    grouped = {"heads": 3, "kv_heads": 1, "seq_q": 2, "cached": [3 * keys + 1, 0], "layout": "bshd"}
    check_kvcache(device, kernel, num_splits=2, **grouped, **aligned, **terms)
    by_element = {"place": {"v_cache": {"columns": True}}, "place_out": strided}
    check_kvcache(device, kernel, heads=1, cached=[keys + 2], page_size=4, **by_element, **odd)


def built_in(arch):
    kernels = kernels_of(arch).values()
    return [k for k in kernels if k.op in OPS and k.config.pipeline == "qr"]


def sample(arch):
    """Every type on each family, and on gfx942 in both operations. The shapes take turns."""
    kernels = built_in(arch)
    if os.environ.get("CK_TILE_TEST_EVERY_KERNEL"):
        return kernels
    chosen = []
    for turn, (op, dtype) in enumerate((op, dtype) for op in OPS for dtype in TYPES):
        alike = [k for k in kernels if (k.op, k.config.dtype) == (op, dtype)]
        if arch == "gfx942" or (turn + turn // 4 + GFX.index(arch)) % 2:
            chosen.append(alike[(turn + GFX.index(arch)) % len(alike)])
    return chosen


SIMULATED = [kernel for arch in GFX for kernel in sample(arch)]
ON_GPU = built_in(arch_of("gpu")) if len(ck.devices()) > 1 else []


@pytest.mark.parametrize("kernel", SIMULATED, ids=str)
def test_a_built_in_kernel_in_the_simulator(kernel):
    exercise(f"sim:{kernel.arch}", kernel.name, kernel.config)
    assert ck.last_kernel() == kernel


@needs_gpu
@pytest.mark.parametrize("kernel", ON_GPU, ids=str)
def test_a_built_in_kernel_on_the_gpu(kernel):
    exercise("gpu", kernel.name, kernel.config)
    assert ck.last_kernel() == kernel


@pytest.mark.parametrize("arch", gpu_targets())
def test_each_type_has_kernels_that_take_everything(arch):
    configs = [kernel.config for kernel in built_in(arch)]
    widest = [c for c in configs if c.head_dim == c.head_dim_v == 256 and c.score_terms]
    assert {(c.op, c.dtype) for c in widest} == {(op, dtype) for op in OPS for dtype in TYPES}


def config_of(op="attention", **fields):
    return ck.KernelConfig(op=op, pipeline="qr", **fields)


# Sizes that are no powers of two, waves that sit out loads, and several fragments of rows a wave.
UNUSUAL = [
    config_of(dtype="bf16", head_dim=96, head_dim_v=160, tile_m=96, tile_n=96, wave_m=3),
    config_of(
        dtype="fp16",
        head_dim=64,
        head_dim_v=128,
        tile_m=32,
        wave_m=1,
        wave_n=2,
        warp_tile_m=16,
        score_terms=False,
    ),
    config_of(dtype="fp32", head_dim=48, head_dim_v=96, tile_m=32, tile_n=48, wave_m=1, wave_n=2),
    config_of("attention_kvcache", dtype="fp8", head_dim=64, tile_m=32, tile_n=96, wave_m=1),
    config_of("attention_kvcache", dtype="fp16", head_dim=32, tile_m=80, score_terms=False),
]


@pytest.mark.filterwarnings("ignore:.*spills")
@pytest.mark.parametrize("device", ["sim:gfx950", "sim:gfx1100", GPU])
@pytest.mark.parametrize("config", UNUSUAL, ids=lambda config: config.dtype)
def test_a_user_s_config(device, config):
    filled = kernel_of(ck.KernelConfig(**vars(config) | {"arch": arch_of(device)})).config
    exercise(device, config, filled)
    assert ck.last_kernel().config == filled


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"head_dim": 80}, "head_dim is 80, but must be a multiple of 32 for fp16 on gfx942"),
        ({"tile_m": 96, "wave_m": 4}, "tile_m is 96, but must be a multiple of wave_m x warp"),
        ({"head_dim": 64, "wave_n": 8}, "head_dim_v is 64, but must be a multiple of wave_n x"),
        ({"head_dim": 256, "tile_n": 128}, "it needs 131072 bytes of LDS, and gfx942 has 65536"),
        ({"arch": "gfx1100", "warp_tile_m": 32}, "the warp tile is '32x32', but must be 16x16"),
        ({"wave_m": 16, "wave_n": 2}, "32 waves are 2048 threads"),
        ({"tile_m": 512, "wave_m": 1}, "a lane would hold"),
        ({"dtype": "fp8", "head_dim": 32, "tile_n": 32}, "which 64 lanes load at once"),
    ],
)
def test_a_wrong_config_is_explained_and_corrected(fields, words):
    config = config_of(**{"arch": "gfx942", **fields})
    assert any(words in problem for problem in config.problems()), config.problems()
    resolved, corrections = config.resolve()
    assert corrections
    assert resolved.problems() == []


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
@pytest.mark.parametrize("arch", GFX)
def test_the_default_config_does_not_spill(arch):
    assert kernel_of(config_of(arch=arch, head_dim=256)).resources.spills == 0


def counts(kernel, queries, keys, **options):
    config = kernel.config
    case = {"dtype": config.dtype, "dim": config.head_dim, "dim_v": config.head_dim_v}
    case |= {"heads": 1, "seq_q": queries, **options}
    if kernel.op == "attention":
        operation, arguments = ck.attention, forward_case(seq_k=keys, **case)
    else:
        operation = ck.attention_kvcache
        arguments = cache_case(cached=[keys], page_size=16, num_splits=1, **case)
    with ck.sim.record() as report:
        operation(**arguments, device=f"sim:{kernel.arch}", kernel=kernel)
    return report


@pytest.mark.parametrize("kernel", SIMULATED, ids=str)
def test_only_k_and_v_pass_through_lds_and_without_conflicts(kernel):
    config, target = kernel.config, gpu_targets()[kernel.arch]
    descale = {"descale": "row"} if config.dtype == "fp8" else {}
    assert counts(kernel, config.tile_m, config.tile_n + 1, **descale).bank_conflicts == 0
    report = counts(kernel, config.tile_m, config.tile_n)
    uses_fma = config.dtype == "fp32" and not target.is_cdna
    assert (report.matrix_instructions == 0) == uses_fma

    size = max(ELEMENT_BYTES[config.dtype], 2)
    is_native = config.dtype == "fp8" and "fp8" in target.byte_floats
    k = config.tile_n * config.head_dim * (1 if is_native else size)
    v = config.tile_n * config.head_dim_v * size
    # Each wave reads its part once, but some units have several lanes read the same bytes.
    readers = config.wave_m * (8 if uses_fma else 2 if target.family == "rdna3" else 1)
    tiles = k + v + readers * (k * config.wave_n + v)
    if kernel.op == "attention" and config.dtype != "fp8":
        # Loads straight to LDS run on into a block of zeros.
        assert report.lds_bytes == tiles + (k + v) * (
            kernel.arch == "gfx950" and config.dtype != "fp32"
        )
    else:
        # The table of rows: 8 bytes for each vector of the two blocks fetched, and its upkeep.
        assert tiles < report.lds_bytes <= tiles + 2 * (k + v) + 6 * 64 * 12


@pytest.mark.parametrize("op", OPS)
def test_masked_blocks_are_neither_loaded_nor_multiplied(op):
    shape = {"head_dim": 32, "tile_m": 64, "tile_n": 32, "wave_m": 2}
    kernel = kernel_of(config_of(op, arch="gfx1103", **shape))
    # These heads fill so small a GPU, and the keys are therefore not split.
    full, causal, window = (
        counts(kernel, 256, 256, heads=6, **mask)
        for mask in ({}, {"causal": True}, {"window": (32, 0)})
    )
    # Of the 8 x 8 pairs of a wave's queries and a block of keys.
    assert causal.matrix_instructions * 64 == full.matrix_instructions * 36
    assert window.matrix_instructions * 64 == full.matrix_instructions * 15
    # The four tiles load 32 blocks in all, or 20, or 11.
    saved_by_window = full.global_bytes - window.global_bytes
    assert (full.global_bytes - causal.global_bytes) * 21 == saved_by_window * 12
    assert saved_by_window >= 6 * 21 * 2 * 32 * 32 * 2


@pytest.mark.parametrize("device", ["sim:gfx942", GPU])
@pytest.mark.parametrize("scale", [1e-44, 3e38])
def test_the_least_and_greatest_scales(device, scale):
    """All scores are zero, so each row is the mean of the values that it sees."""
    arguments = forward_case(heads=1, seq_q=5, causal=True, scale=scale)
    arguments["q"][...] = 0
    check_forward(device, built_in(arch_of(device))[0], **arguments)


@pytest.mark.parametrize("device", ["sim:gfx90a", GPU])
@pytest.mark.parametrize("place", [{}, {"columns": True}], ids=["vectors", "elements"])
def test_every_fp8_value_is_widened_exactly(device, place):
    """With one key, the result is V's row."""
    arguments = cache_case(dtype="fp8", cached=[1], heads=1, dim=256, place={"v_cache": place})
    values = np.arange(256, dtype=np.uint8).view(numpy_dtype("fp8"))
    arguments["v_cache"][0, 0, 0] = values
    kernel = next(
        k
        for k in built_in(arch_of(device))
        if (k.op, k.config.dtype, k.config.head_dim) == ("attention_kvcache", "fp8", 256)
    )
    out = ck.attention_kvcache(**arguments, device=device, kernel=kernel)
    np.testing.assert_array_equal(out.ravel().astype(np.float32), values.astype(np.float32))
