"""Lengths, boundaries and pages in a GPU's memory may hold anything, and lead nowhere outside.

The unchecked functions treat host arrays as such memory. The simulator checks every access. On any
device, a stray write changes the bytes around an array, and a stray read finds NaN there.
"""

import numpy as np
import pytest
from attention_cases import cache_case, forward_case, put
from attention_support import BACK_ENDS, assert_right, backward_case, by_kind, run_attention
from support import draw

from ck_tile_py import _attention
from ck_tile_py._attention_validation import kvcache_error_ratios

pytestmark = pytest.mark.parametrize("device", BACK_ENDS)
INDICES = ["cache_lengths", "block_table", "cache_batch_idx", "cu_seqlens_q", "cu_seqlens_k"]
PACKED = {"seq_q": [40, 1, 70, 9], "heads": 2, "kv_heads": 1}
TERMS = {"bias": "bhqk", "alibi_slopes": "bh", "sinks": True, "dropout": 0.1}


def spoiled(arguments, trial):
    """With about half of the values of some index arrays far out of range, or just out of it."""
    rng, result = np.random.default_rng(trial), dict(arguments)
    names = [name for name in INDICES if name in arguments]
    for name in (names[trial % len(names)], rng.choice(names)):
        values, limits = arguments[name].copy(), np.iinfo(arguments[name].dtype)
        far = [limits.min, limits.max, limits.max // 2 + 1, 2**31 - 1, -(2**31), 10**6]
        near = rng.integers(-3, 2 * values.max() + 4, 10)
        others = rng.choice(np.array([*far, -1, *near], values.dtype), values.shape)
        result[name] = np.where(rng.random(values.shape) < 0.5, others, values)
    return result


def may_skip_rows(arguments):
    """Where boundaries fall, a row may be in no tile, and then be merged from unset workspace."""
    starts = np.clip(arguments["cu_seqlens_q"][1:], 0, len(arguments["q"]))
    return arguments.get("num_splits") != 1 and (np.diff(starts) < 0).any()


def trials(device):
    return range(by_kind(device, cpu=30, sim=5, gpu=60))


def zeros_like_q(arguments):
    return put(np.zeros_like(arguments["q"]), {"pad": 8})


def with_no_nan_inside(arguments):
    for name in ("k_cache", "v_cache"):
        arguments[name] = put(draw(arguments[name].shape, "fp16"), {"pad": 8})
    return arguments


@pytest.mark.parametrize(("index_dtype", "terms"), [("int32", {}), ("int64", TERMS)], ids=["", "+"])
def test_boundaries(device, index_dtype, terms):
    arguments = forward_case(**PACKED, seq_k=[3, 130, 0, 50], index_dtype=index_dtype, **terms)
    wanted = {"return_dbias": True, "return_dsinks": True} if terms else {}
    backward = backward_case(**arguments, **wanted)
    arguments["out"] = zeros_like_q(arguments)
    for trial in trials(device):
        given = {**spoiled(arguments, trial), "causal": trial % 2 == 0}
        _, written = run_attention(_attention.attention_unchecked, device, given, ["out"])
        assert np.isfinite(written["out"]).all() or may_skip_rows(given)
        given = {**spoiled(backward, trial), "deterministic": trial % 3 == 0}
        run_attention(_attention.attention_backward_unchecked, device, given)


@pytest.mark.parametrize("page_size", [None, 3, 64])
@pytest.mark.parametrize(("index_dtype", "terms"), [("int32", {}), ("int64", TERMS)], ids=["", "+"])
def test_lengths_slots_and_pages(device, page_size, index_dtype, terms):
    cache = {"cached": [0, 100, 7, 64], "new": [40, 2, 70, 0], "slots": True, "rotary_pairs": 8}
    arguments = cache_case(**PACKED, **cache, page_size=page_size, index_dtype=index_dtype, **terms)
    arguments = {**with_no_nan_inside(arguments), "out": zeros_like_q(arguments)}
    for trial in trials(device):
        given = {**spoiled(arguments, trial), "num_splits": 1 + trial % 3}
        names = ["out", "k_cache", "v_cache"]
        _, written = run_attention(_attention.attention_kvcache_unchecked, device, given, names)
        assert np.isfinite(written["k_cache"]).all()
        assert np.isfinite(written["v_cache"]).all()
        assert np.isfinite(written["out"]).all() or may_skip_rows(given)


@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize("name", ["cache_lengths", "cache_batch_idx"])
@pytest.mark.parametrize("value", [2**31 - 1, 10**4])
def test_a_bad_sequence_appends_nothing_and_spoils_no_other(device, page_size, name, value):
    arguments = cache_case(cached=[30, 70], heads=1, new=1, slots=True, page_size=page_size)
    given = {**arguments, name: np.int32([value, arguments[name][1]])}
    names = ["k_cache", "v_cache"]
    (out,), caches = run_attention(_attention.attention_kvcache_unchecked, device, given, names)
    ratios = kvcache_error_ratios(out, rows=[(1, 0, 0)], **{**arguments, **caches})
    assert_right(ratios)
    for cache in names:
        assert np.isnan(arguments[cache]).sum() - np.isnan(caches[cache]).sum() == 64
