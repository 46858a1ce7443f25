"""The small kernels around a GPU's attention kernel: merge, append, row statistics and dsinks."""

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_support import check_backward, check_kvcache, run_attention
from support import GPU, draw

import ck_tile_py as ck
from ck_tile_py._interop import numpy_dtype

# Waves of 64 lanes and of 32.
pytestmark = pytest.mark.parametrize("device", ["sim:gfx942", "sim:gfx1201", GPU])


@pytest.mark.parametrize("splits", [2, 5, 19, 131])
def test_threads_share_the_splits_of_few_rows(device, splits):
    options = {"cached": [128 * splits + 3], "heads": 3, "kv_heads": 1, "dim": 16, "dim_v": 22}
    check_kvcache(device, num_splits=splits, sinks=True, **options)


@pytest.mark.parametrize("place", [{"offset": 1, "pad": 3}, {"steps": (-1, 2, -3)}])
def test_the_merge_writes_any_strides_and_packed_padding(device, place):
    options = {"cached": [300, 0, 9], "seq_q": [2, 1, 40], "padding": 3, "dim": 16, "dim_v": 13}
    check_kvcache(device, num_splits=3, sinks=True, place_out=place, **options)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("dim", "pairs"), [(3, 1), (17, 7), (40, 9), (255, 1), (256, 128)])
def test_rotary_pairs_that_end_inside_a_run(device, dim, pairs, interleaved):
    lengths = {"cached": [5, 0, 2], "seq_q": [1, 3, 0], "new": [1, 2, 4], "padding": 2}
    rotary = {"rotary_pairs": pairs, "rotary_interleaved": interleaved, "rotary_dtype": "bf16"}
    check_kvcache(device, heads=2, kv_heads=1, dim=dim, dim_v=33, page_size=3, **lengths, **rotary)


def appended_to_nothing(device, k_new, v_new, **options):
    """The caches, which have room for just these rows."""
    caches = {"k_cache": np.zeros_like(k_new), "v_cache": np.zeros_like(v_new)}
    arguments = {"q": np.zeros_like(k_new[:, :, :1]), **caches, "cache_lengths": 0}
    arguments |= {"k_new": k_new, "v_new": v_new, **options}
    return run_attention(ck.attention_kvcache, device, arguments, list(caches))[1].values()


def test_the_append_keeps_every_bit_pattern(device):
    new = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(1, 2, 512, 64)
    for cache in appended_to_nothing(device, new, new):
        assert cache.tobytes() == new.tobytes()


def test_turned_fp8_is_rounded_to_nearest_even_and_saturated(device):
    fp8 = numpy_dtype("fp8")
    exact = np.arange(127, dtype=np.uint8).view(fp8).astype(np.float32)
    ties = (exact[:-1] + exact[1:]) / 2
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    values = np.concatenate([exact, ties, *near, [1e-30, 449, 464, 480, 1e30, np.inf, np.nan]])
    cos = np.concatenate([values, -values]).astype(np.float32).reshape(-1, 32)
    ones = np.ones((1, 1, len(cos), 64), fp8)
    turned, _ = appended_to_nothing(
        device, ones, ones, rotary_cos=cos, rotary_sin=np.zeros_like(cos)
    )
    wanted = np.tile(np.clip(cos, -448, 448).astype(fp8), 2)
    np.testing.assert_array_equal(turned[0, 0].astype(np.float32), wanted.astype(np.float32))


def test_turned_queries_are_not_broadcast_as_q_is(device):
    arguments = cache_case(cached=[9, 30], seq_q=3, new=3, rotary_pairs=8)
    arguments["q"] = np.broadcast_to(arguments["q"][:1, :1, :1], arguments["q"].shape)
    check_kvcache(device, **arguments)


@pytest.mark.parametrize("level", [np.finfo(np.float32).min, 2.0**40])
def test_a_bias_that_swallows_the_scores_leaves_equal_probabilities(device, level):
    """lse is then the bias, with nothing left of the logarithm of the number of keys."""
    arguments = forward_case(heads=4, kv_heads=2, seq_q=[3, 6], seq_k=[5, 11], causal=True)
    arguments |= {
        "bias": np.full((1, 1), level, np.float32),
        "sinks": np.full(4, level, np.float32),
    }
    (out, lse), _ = run_attention(ck.attention, device, {**arguments, "return_lse": True})
    dout = draw(out.shape, "fp16")
    arguments |= {"out": out, "lse": lse, "dout": dout, "return_dsinks": True}
    (_, _, dv, dsinks), _ = run_attention(ck.attention_backward, device, arguments)

    sees = np.zeros((9, 16))
    sees[:3, :5], sees[3:, 5:] = np.tri(3, 5, 2), np.tri(6, 11, 5)
    each = 1 / (sees.sum(1, keepdims=True) + 1)
    of_heads = np.einsum("qk,qhd->khd", sees * each, dout.astype(float))
    np.testing.assert_allclose(dv, of_heads.reshape(16, 2, 2, -1).sum(2), atol=2e-3)
    delta = (dout.astype(float) * out.astype(float)).sum(-1)
    np.testing.assert_allclose(dsinks, -(each * delta).sum(0), atol=1e-4)


@pytest.mark.parametrize("place", [None, {"offset": 1}, {"order": "c"}])
def test_dsinks_sums_more_rows_than_a_block_has_threads(device, place):
    sizes = {"batch": 3, "seq_q": 401, "seq_k": 2, "dim": 8, "dim_v": 24}
    check_backward(device, sinks=True, return_dsinks=True, place={"out": place}, **sizes)
