"""Hypothesis strategies for the options of attention_cases.py, in free combination."""

import zlib

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import DTYPES

from ck_tile_py import _runtime

HEAD_SIZES = st.sampled_from([32, 64, 128, 256]) | st.integers(1, 256)
PAGE_SIZES = [1, 3, 4, 16, 48, 64, 100, 128, 256]
BIAS_AXES = ["bhqk", "1hqk", "b1qk", "b11k", "bhq1", "hqk", "h1k", "qk", "k", "1111"]
_DESCALES = st.sampled_from(["number", "tensor", "head", "row", "block"])
_TENSORS = ["q", "k", "v", "k_cache", "v_cache", "k_new", "v_new", "out", "dout", "lse", "bias"]
_SMALL = ["sinks", "alibi_slopes", "rotary_cos", "rotary_sin", "block_table", "cache_lengths"]

_TIDY = st.fixed_dictionaries({"pad": st.sampled_from([0, 16])})
_ODD = st.fixed_dictionaries(
    {
        "order": st.sampled_from("rc"),
        "pad": st.integers(0, 9),
        "offset": st.integers(0, 9),
        "steps": st.tuples(*[st.sampled_from([1, 1, 1, 1, -1, 2])] * 4),
    }
)


def check_examples(check, device, strategy, count):
    """Each device and strategy gets examples of its own."""

    @seed(zlib.crc32(repr((device, strategy)).encode()))
    @settings(max_examples=count)
    @given(options=strategy)
    def test(options):
        if "out" in options.get("place", ()) and "deterministic" not in options:
            options = {**options, "place_out": options["place"]["out"]}
        check(device, **options)

    # Naming every workgroup lifts the simulator's limit, which the largest examples pass.
    _runtime.simulate_only(range(1 << 16))
    try:
        test()
    finally:
        _runtime.simulate_only([])


def lengths(longest):
    """Many lie at the edge of a tile."""
    edges = [n + d for n in (16, 32, 64, 128, 192, 256, 384) for d in (-1, 0, 1) if n < longest]
    return st.integers(1, longest) | st.sampled_from(edges) | st.integers(0, 4)


def _sometimes(draw, options, **strategies):
    for name, strategy in strategies.items():
        if draw(st.sampled_from([False, False, True])):
            options[name] = draw(strategy)


def _common(draw, longest, dtypes, head_sizes):
    kv_heads = draw(st.integers(1, 2))
    sides = st.just(-1) | st.integers(0, 5) | st.integers(0, longest)
    options = {
        "dtype": draw(st.sampled_from(dtypes)),
        "kv_heads": kv_heads,
        "heads": kv_heads * draw(st.sampled_from([1, 1, 2, 3, 4])),
        "dim": draw(head_sizes),
        "layout": draw(st.sampled_from(["bhsd", "bshd"])),
        "causal": draw(st.sampled_from([False, "top_left", "bottom_right"])),
        "index_dtype": draw(st.sampled_from(["int32", "int64"])),
        "data_seed": draw(st.integers(0, 99)),
    }
    _sometimes(
        draw,
        options,
        dim_v=head_sizes,
        window=st.tuples(sides, sides),
        sinks=st.just(True),
        scale=st.sampled_from([0.02, 0.3, 1.0]),
        place=st.dictionaries(st.sampled_from(_TENSORS + _SMALL), _TIDY | _ODD, max_size=6),
    )
    # Half of the cases leave these out, and so reach the kernels that have no score terms.
    if draw(st.booleans()):
        _sometimes(
            draw,
            options,
            scale=st.sampled_from([0.0, -0.2, 0.1]),
            softcap=st.sampled_from([0.5, 3.0, 50.0]),
            alibi_slopes=st.sampled_from(["h", "bh"]),
            dropout=st.sampled_from([0.1, 0.5, 0.9, 1.0]),
        )
        if draw(st.booleans()):
            options["bias"] = draw(st.sampled_from(BIAS_AXES))
            own = options["dtype"].replace("fp8", "bf16")
            options["bias_dtype"] = draw(st.sampled_from(["fp32", "bool", own]))
    if "dropout" in options:
        options["seed"] = draw(st.integers(0, 2**63 - 1))
    if options["dtype"] == "fp8" and draw(st.booleans()):
        options["descale"] = draw(st.tuples(_DESCALES, _DESCALES, _DESCALES))
    return options


@st.composite
def forward_options(draw, longest, dtypes=(*DTYPES, "fp8"), head_sizes=HEAD_SIZES):
    options, length = _common(draw, longest, dtypes, head_sizes), lengths(longest)
    if draw(st.sampled_from([False, False, True])):
        pairs = draw(st.lists(st.tuples(length, length), min_size=1, max_size=4))
        seq_q, seq_k = map(list, zip(*pairs, strict=True))
        options["padding"] = draw(st.sampled_from([0, 1, 70]))
    else:
        seq_q, seq_k, options["batch"] = draw(length), draw(length), draw(st.integers(1, 2))
    return {**options, "seq_q": seq_q, "seq_k": draw(st.sampled_from([seq_k, seq_k, seq_q]))}


@st.composite
def backward_options(draw, longest, dtypes=DTYPES, head_sizes=HEAD_SIZES):
    options = draw(forward_options(longest, dtypes, head_sizes))
    return {
        **options,
        "deterministic": draw(st.booleans()),
        "return_dbias": options.get("bias_dtype", "bool") != "bool" and draw(st.booleans()),
        "return_dsinks": "sinks" in options,
    }


@st.composite
def cache_options(draw, longest, dtypes=(*DTYPES, "fp8"), head_sizes=HEAD_SIZES):
    options = _common(draw, longest, dtypes, head_sizes)
    cached = draw(st.lists(lengths(longest), min_size=1, max_size=4))
    queries = st.just(1) | st.integers(0, 8) | lengths(longest // 2)
    if draw(st.booleans()):
        queries = st.lists(queries, min_size=len(cached), max_size=len(cached))
        options["padding"] = draw(st.sampled_from([0, 3]))
    seq_q = draw(queries)
    options |= {
        "cached": cached,
        "seq_q": seq_q,
        "new": draw(st.sampled_from([seq_q, seq_q, 0, draw(queries)])),
        "page_size": draw(st.none() | st.sampled_from(PAGE_SIZES)),
        "room": draw(st.sampled_from([0, 5, 200])),
        "slots": draw(st.booleans()),
        "num_splits": draw(st.none() | st.integers(1, 9)),
    }
    if options["new"] and options["dim"] > 1 and draw(st.booleans()):
        most = options["dim"] // 2
        options["rotary_pairs"] = draw(st.just(most) | st.integers(1, most))
        options["rotary_interleaved"] = draw(st.booleans())
        options["rotary_dtype"] = draw(st.sampled_from(DTYPES))
    return options
