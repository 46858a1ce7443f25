"""Attention against a cache, on every back end."""

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_strategies import PAGE_SIZES, cache_options, check_examples
from attention_support import BACK_ENDS, assert_right, by_kind, check_kvcache, run_attention
from support import DTYPES, GFX, GPU, nans

import ck_tile_py as ck
from ck_tile_py._attention_validation import attention_error_ratios

SAMPLED_TARGETS = [f"sim:{target}" for target in GFX if target != "gfx942"]
MIXED = {"cached": [0, 150, 31, 64, 9], "seq_q": [70, 1, 1, 19, 0], "new": [70, 1, 1, 19, 0]}


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", [*DTYPES, "fp8"])
def test_options_combine_freely(device, dtype):
    longest, count = by_kind(device, cpu=(300, 30), sim=(140, 10), gpu=(700, 70))
    check_examples(check_kvcache, device, cache_options(longest, [dtype]), count)


@pytest.mark.parametrize("device", SAMPLED_TARGETS)
def test_every_option_at_once_on_each_other_family(device):
    terms = {"softcap": 4.0, "bias": "b11k", "alibi_slopes": "h", "sinks": True, "dropout": 0.2}
    cache = {"page_size": 48, "slots": True, "rotary_pairs": 24, "num_splits": 2, "kv_heads": 2}
    check_kvcache(device, dtype="bf16", window=(100, 0), **MIXED, **cache, **terms)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("page_size", [None, *PAGE_SIZES])
def test_prefill_and_decode_mix_at_any_page_size(device, page_size):
    layout = "bhsd" if page_size in (1, 16, 100, 256) else "bshd"
    check_kvcache(device, causal=True, kv_heads=1, page_size=page_size, layout=layout, **MIXED)


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("page_size", [None, 16])
def test_every_number_of_splits(device, page_size):
    arguments = cache_case(cached=[520, 3, 0], kv_heads=1, seq_q=2, page_size=page_size)
    every = [None, *range(1, 20), 128, 10**6]
    for splits in by_kind(device, cpu=every, sim=[None, 1, 2, 3, 9, 10**6], gpu=every):
        first, second = (check_kvcache(device, **arguments, num_splits=splits) for _ in "12")
        assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_on_all_or_some_columns(device, dtype, interleaved):
    options = {"dtype": dtype, "rotary_interleaved": interleaved, "kv_heads": 2, "page_size": 4}
    check_kvcache(device, seq_q=3, new=3, causal=True, rotary_pairs=32, **options)
    check_kvcache(device, seq_q=1, new=5, dim=45, rotary_pairs=7, rotary_dtype="bf16", **options)
    check_kvcache(device, seq_q=20, rotary_pairs=8, **options)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_rotary_saturates_in_fp8(device):
    arguments = cache_case(dtype="fp8", new=1, rotary_pairs=32, scale=2**-16)
    arguments["q"][...], arguments["k_new"][...] = 448, -448
    out, _ = check_kvcache(device, **arguments)
    assert np.isfinite(out).all()


@pytest.mark.parametrize("device", BACK_ENDS)
@pytest.mark.parametrize(
    "place",
    [{"columns": True}, {"pad": 1, "offset": 3}, {"steps": (-1, 2, -1, 1)}, {"order": "c"}],
    ids=str,
)
def test_a_cache_of_any_strides(device, place):
    every = dict.fromkeys(["q", "k_cache", "v_cache", "k_new", "v_new"], place)
    check_kvcache(device, dim=40, new=2, place={"v_cache": place})
    check_kvcache(device, dim=40, new=2, page_size=16, place=every, place_out=place, num_splits=2)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_one_length_for_all_and_a_full_cache(device):
    arguments = cache_case(cached=[63, 63], new=1, room=0)
    check_kvcache(device, **{**arguments, "cache_lengths": 63})


@pytest.mark.parametrize("device", BACK_ENDS)
def test_sequences_share_pages_and_unused_entries_of_the_table_hold_anything(device):
    arguments = cache_case(cached=[40, 37], new=1, page_size=16, room=200)
    table = arguments["block_table"]
    table[1, :2], table[0, 3:], table[1, 3:] = table[0, :2], -1, 2**31 - 1
    check_kvcache(device, **arguments)


@pytest.mark.parametrize("device", BACK_ENDS)
def test_decoding_step_by_step_is_causal_attention(device):
    whole = forward_case(layout="bshd", heads=4, kv_heads=2, seq_q=14, causal=True)
    caches = {name: nans((5, 3, 2, 64), "fp16") for name in ("k_cache", "v_cache")}
    fixed = {"block_table": np.int32([[3, 0, 4, 1, 2]]), "causal": True, "layout": "bshd"}
    outs = []
    for begin, end in [(0, 8), (8, 9), (9, 10), (10, 13), (13, 14)]:
        q, k, v = (whole[name][:, begin:end] for name in "qkv")
        step = {"q": q, "k_new": k, "v_new": v, "cache_lengths": np.int32([begin]), **fixed}
        (out,), caches = run_attention(ck.attention_kvcache, device, step | caches, list(caches))
        outs.append(out)
    assert_right(attention_error_ratios(np.concatenate(outs, 1), **whole))


@pytest.mark.parametrize("device", [GPU])
@pytest.mark.parametrize(("dtype", "dim"), [("fp16", 64), ("bf16", 128), ("fp16", 256)])
@pytest.mark.parametrize("page_size", [None, 16, 256])
def test_a_server_s_batch(device, dtype, dim, page_size):
    cached = np.random.default_rng(0).integers(0, 1200, 40).tolist()
    options = {"dtype": dtype, "dim": dim, "heads": 12, "kv_heads": 2, "page_size": page_size}
    check_kvcache(device, cached=cached, new=1, rotary_pairs=dim // 2, layout="bshd", **options)
    queries = [300, 1, 1, 129] + [1] * 12
    check_kvcache(device, cached=cached[:16], seq_q=queries, new=queries, causal=True, **options)
    check_kvcache(device, cached=[20000], **options)
