"""Random cases of convolution, in its three directions."""

import math

import conv_support
from support import ACTIVATIONS, DTYPES

from .case import Case
from .random_gemm import is_ordered, schedule

_OPERANDS = {
    "forward": ("x", "w"),
    "backward_data": ("dy", "w", "x_shape"),
    "backward_weight": ("x", "dy", "w_shape"),
}
# These bound the reference's time.
_MOST_ELEMENTS, _MOST_TAP_ELEMENTS = 40_000, 300_000


def _widths(dice):
    """Groups, and each one's channels and filters: dense, a stem, depthwise, narrow or anything."""
    narrow = dice.pick(2, 4, 8, 16, 32)
    return dice.pick(
        (1, dice.size(multiple=8) or 1, dice.size(multiple=8) or 1),
        (dice.pick(1, 2), 8 * dice.pick(1, 2, 3, 8, 9), 8 * dice.pick(1, 2, 3, 8, 9)),
        (1, dice.randint(1, 4), dice.pick(5, 16, 32, 64, 70)),
        (dice.size(72, multiple=8) or 1, 1, dice.pick(1, 1, 1, 2, 3)),
        (dice.pick(2, 3, 8), narrow, dice.pick(narrow, narrow, dice.randint(1, 32))),
        (dice.randint(1, 3), dice.randint(1, 19), dice.randint(1, 19)),
    )


def _geometry(dice):
    rank = dice.pick(2, 2, 2, 1, 1, 3)

    def for_axes(*options):
        same = dice.choice(options)
        return tuple(dice.pick(same, same, dice.choice(options)) for _ in range(rank))

    taps = for_axes(3, 3, 1, 1, 2, *[4, 5, 7] * (rank < 3))
    dilation = for_axes(1, 1, 1, 1, 2, 3)
    pads = tuple(zip(for_axes(0, 0, 1, 1, 2, 3), for_axes(0, 0, 1, 1, 2, 3), strict=True))
    padding = dice.pick(pads, pads, "same", "valid")
    size = []
    for count, gap, pad in zip(taps, dilation, pads, strict=True):
        span = (count - 1) * gap + 1
        zeros = {"same": span, "valid": 0}.get(padding, sum(pad))
        size.append(max(span - zeros, 1) + dice.randint(0, round(dice.reach ** (1 / rank))))
    stride = for_axes(1, 1, 1, 2, 2, 3, 4)
    return {"size": size, "taps": taps, "stride": stride, "dilation": dilation, "padding": padding}


def _sizes(dice):
    while True:
        (groups, channels, filters), geometry = _widths(dice), _geometry(dice)
        images = dice.weighted({0: 1, 1: 40, 2: 30, 3: 20, 9: 5})
        pixels = images * math.prod(geometry["size"])
        elements = groups * max(pixels * max(channels, filters), channels * filters)
        taps = math.prod(geometry["taps"])
        if elements <= _MOST_ELEMENTS and elements * taps <= _MOST_TAP_ELEMENTS:
            widths = {"groups": groups, "c": groups * channels, "k": groups * filters}
            return {"n": images, **widths, **geometry}


def conv_case(direction, dice, dtype=None):
    options = _sizes(dice)
    rank, dtype = len(options["size"]) + 2, dtype or dice.choice(DTYPES)
    place = {name: dice.placement(rank, "rrrrrrrc") for name in "xwy" if not dice.is_tidy}
    if direction == "forward" and dice.chance(0.5):
        options["bias"] = dice.pick(None, True, "fp32")
        options["activation"] = dice.pick(None, dice.choice(ACTIVATIONS))
        place["bias"] = dice.placement(1)
    made = conv_support.conv_case(
        direction,
        dtype=dtype,
        layout=dice.pick("nhwc", "nchw"),
        memory=dice.pick("nhwc", "nhwc", "nchw"),
        place=place,
        data_seed=dice.getrandbits(30),
        allow_tf32=dtype == "fp32" and dice.chance(0.2),
        schedule=schedule(dice),
        **options,
    )
    operands = dict(zip(_OPERANDS[direction], made.operands, strict=True))
    return Case(
        made.op,
        {**operands, **made.keywords, "out": made.out},
        made.error_ratio,
        [made.out],
        is_deterministic=is_ordered(made.keywords["schedule"]),
    )
