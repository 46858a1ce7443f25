"""Hypothesis strategies for the options of `conv_case`."""

import zlib

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import ACTIVATIONS, DTYPES, placements

_ORDERS = st.sampled_from(["nhwc", "nchw"])
_LONGEST = {1: 70, 2: 13, 3: 6}
# Groups, and each one's channels and filters: dense, stems, depthwise, narrow, and anything.
_WIDTHS = st.one_of(
    st.tuples(st.sampled_from([1, 1, 2]), *[st.sampled_from([8, 16, 24, 64, 72])] * 2),
    st.tuples(st.just(1), st.integers(1, 4), st.sampled_from([5, 16, 32, 64])),
    st.tuples(st.sampled_from([3, 8, 32, 40]), st.just(1), st.sampled_from([1, 1, 1, 2, 3])),
    st.tuples(st.sampled_from([2, 8, 16]), st.sampled_from([2, 4, 8])).map(lambda p: (*p, p[1])),
    st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19)),
)


def _for_axes(each, rank):
    """One value for all axes, or one for each."""
    return each | st.tuples(*[each] * rank)


def _entry(value, axis):
    return value[axis] if isinstance(value, tuple) else value


@st.composite
def _geometries(draw):
    rank = draw(st.sampled_from([2, 1, 3, 2]))
    pads = st.integers(0, 3)
    options = {
        "taps": draw(_for_axes(st.sampled_from([3, 1, 2, 3, *[4, 5, 7] * (rank < 3)]), rank)),
        "stride": draw(_for_axes(st.sampled_from([1, 2, 1, 2, 3, 4]), rank)),
        "dilation": draw(_for_axes(st.sampled_from([1, 1, 1, 2, 3]), rank)),
        "padding": draw(
            st.sampled_from(["same", "valid", 0, 1, 2])
            | st.tuples(*[pads | st.tuples(pads, pads)] * rank)
        ),
    }
    size = []
    for axis in range(rank):
        taps, _, dilation, pad = (_entry(value, axis) for value in options.values())
        span = (taps - 1) * dilation + 1
        zeros = {"same": span, "valid": 0}.get(pad)
        zeros = _entry(pad, 0) + _entry(pad, 1) if zeros is None else zeros
        size.append(max(span - zeros, 1) + draw(st.integers(0, _LONGEST[rank])))
    return {**options, "size": tuple(size)}


@st.composite
def conv_options(draw, direction, dtypes=DTYPES):
    groups, channels, filters = draw(_WIDTHS)
    options = {
        **draw(_geometries()),
        "dtype": draw(st.sampled_from(dtypes)),
        "n": draw(st.integers(1, 3)),
        "groups": groups,
        "c": groups * channels,
        "k": groups * filters,
        "layout": draw(_ORDERS),
        "memory": draw(st.sampled_from(["nhwc", "nhwc", "nchw"])),
    }
    # Spreading every axis of a 3-D tensor would take much memory.
    odd = placements(2).map(lambda p: {**p, "steps": (1, 1, 1, *p.get("steps", (1, 1)))})
    flipped = st.fixed_dictionaries({"steps": st.tuples(*[st.sampled_from([1, -1])] * 5)})
    one = odd | flipped | st.fixed_dictionaries({"memory": _ORDERS, "pad": st.sampled_from([0, 8])})
    options["place"] = draw(st.just({}) | st.dictionaries(st.sampled_from("xwy"), one))
    if direction == "forward":
        options["bias"] = draw(st.sampled_from([None, True, "fp32"]))
        options["activation"] = draw(st.none() | st.sampled_from(ACTIVATIONS))
        options["place"] = {**options["place"], "bias": draw(st.just({}) | placements(1))}
    return options


def check_examples(check, strategy, count, *names):
    """Calls `check(options)`. Each set of names gets examples of its own."""

    @seed(zlib.crc32(repr(names).encode()))
    @settings(max_examples=count)
    @given(options=strategy)
    def test(options):
        check(options)

    test()
