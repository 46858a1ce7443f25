"""The direct kernels: depthwise layers, narrow groups and stems."""

import numpy as np
import pytest
from conv_support import DIRECTIONS, GPU_WAVE, OPS, check_conv, conv_case, kind_of
from support import arch_of, needs_gpu

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._registry import kernels_of

GPU = pytest.param("gpu", marks=needs_gpu)
DEVICES = ["sim:gfx942", GPU]
FORMS = ["depthwise", "groups", "stem"]


def depthwise(channels, **options):
    return {"c": channels, "k": channels, "groups": channels, **options}


def grouped(groups, channels, filters, **options):
    return {"c": groups * channels, "k": groups * filters, "groups": groups, **options}


UNEVEN = {"stride": (3, 2), "padding": ((0, 4), (3, 1))}
# The first of each form is its usual layer.
LAYERS = {
    "depthwise": {
        "7x7": depthwise(40, size=(9, 16), taps=7, padding=3),
        "3x3": depthwise(64, n=5, size=(7, 7), padding=1),
        "3x3 stride 2": depthwise(32, size=(12, 17), stride=2, padding=1),
        "5x5 stride 2": depthwise(8, size=(15, 30), taps=5, stride=2, padding="same"),
        "causal": depthwise(48, n=3, size=(100,), taps=4, padding=((3, 0),)),
        "long": depthwise(8, n=1, size=(70,), taps=31, padding=15),
        "many chains": depthwise(8, n=1, size=(12, 20), taps=(5, 17), stride=(1, 2), padding=4),
        "dilated": depthwise(16, size=(11, 13), dilation=(2, 3), stride=(1, 2), padding=2),
        "stride a multiple of dilation": depthwise(8, size=(9, 23), dilation=2, stride=4),
        "windows of two batches": depthwise(3, n=1, size=(9, 9), dilation=7, padding=7),
        "odd channels": depthwise(35, taps=(2, 3), **UNEVEN),
        "phases without taps": depthwise(8, taps=1, stride=2),
    },
    "groups": {
        "8": grouped(6, 8, 8, size=(9, 13), padding=1),
        "4": grouped(10, 4, 4, n=3, size=(7, 7), padding=1),
        "16 stride 2": grouped(3, 16, 16, size=(10, 13), stride=2, padding=1),
        "32": grouped(2, 32, 32, size=(5, 6), taps=2, padding=1),
        "2": grouped(9, 2, 2, taps=5, padding=2),
        "odd": grouped(5, 3, 7, taps=(2, 3), **UNEVEN),
        "12 to 20": grouped(3, 12, 20, dilation=(2, 1), padding=1),
        "multiplier": grouped(8, 1, 2, padding=1),
        "one group": grouped(1, 8, 16, size=(40,), taps=5, stride=3),
        "phases without taps": grouped(4, 8, 8, taps=1, stride=2),
    },
    "stem": {
        "7x7": grouped(1, 3, 64, size=(18, 21), taps=7, stride=2, padding=3),
        "3x3": grouped(1, 3, 32, size=(16, 16), stride=2, padding=1),
        "patches": grouped(1, 3, 96, size=(12, 20), taps=4, stride=4),
        "two strips": grouped(1, 1, 20, n=1, size=(5, 150), taps=5, stride=(1, 2), padding=2),
        "four channels": grouped(1, 4, 70, taps=(2, 3), dilation=(2, 1), **UNEVEN),
        "gaps": grouped(1, 8, 8, size=(50,), taps=2, stride=3),
    },
}
CASES = [(form, name) for form, layers in LAYERS.items() for name in layers]


def usual(form):
    return next(iter(LAYERS[form].values()))


def direct(device, direction, form, dtype="fp16"):
    arch = arch_of(device)
    return kernels_of(arch)[f"{OPS[direction]}_{arch}_{dtype}_direct_{form}"]


def check(device, direction, form, dtype="fp16", **options):
    kernel = direct(device, direction, form, dtype)
    return check_conv(device, direction, kernel, dtype=dtype, **options)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("form", "name"), CASES)
@pytest.mark.parametrize("device", DEVICES)
def test_layers_are_exact(device, form, name, direction):
    check(device, direction, form, exact=True, **LAYERS[form][name])


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", ["sim:gfx950", "sim:gfx1100", "sim:gfx1201", GPU])
def test_each_family_in_bf16(device, form, direction):
    if form == "depthwise" and device == "sim:gfx1201":
        device = "sim:gfx90a"  # With no matrix unit, the two RDNA families run the same code.
    check(device, direction, form, "bf16", **usual(form))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("device", DEVICES)
def test_depthwise_in_fp32(device, direction):
    for name in ("7x7", "3x3 stride 2", "odd channels"):
        check(device, direction, "depthwise", "fp32", **LAYERS["depthwise"][name])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_bias_and_activation(device, form):
    check(device, "forward", form, bias=True, activation="gelu", **usual(form))
    odd = {"depthwise": "odd channels", "groups": "odd", "stem": "four channels"}[form]
    place = {"bias": {"steps": (-2,)}}
    check(device, "forward", form, bias="fp32", activation="relu", place=place, **LAYERS[form][odd])


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_any_strides(device, form, direction):
    layer = {**usual(form), "size": (8, 9), "exact": True}
    check(device, direction, form, layout="nchw", **layer)
    for steps in [(1, 2, 1, 2), (-1, 1, -1, 1), (1, 1, 1, -1)]:
        check(device, direction, form, place={name: {"steps": steps} for name in "xwy"}, **layer)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", DEVICES)
def test_nan_reaches_only_what_depends_on_it(device, form, direction):
    # Without padding, the last pixel meets the last tap alone, and the tiles overhang it.
    options = {**usual(form), "size": (11, 13), "taps": 3, "stride": 2, "padding": 0}
    case = conv_case(direction, **options)
    source = case.y if direction == "backward_data" else case.x
    source[-1, -1, -1, 1] = source[0, 0, 0, -1] = np.nan
    expected = np.isnan(case.reference())
    assert 0 < expected.mean() < 0.25
    result = case.run(device, direct(device, direction, form))
    np.testing.assert_array_equal(np.isnan(result), expected)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", ["sim:gfx1103", GPU])
def test_a_block_takes_many_tiles(device, form, direction):
    # gfx1103 has six compute units.
    layer = {
        "depthwise": depthwise(160, n=3, size=(30, 37), padding=1),
        "groups": grouped(24, 8, 8, n=3, size=(26, 27), padding=1),
        "stem": grouped(1, 3, 16, n=5, size=(70, 66), stride=2, padding=1),
    }[form]
    check(
        device, direction, form, exact=True, **{**layer, "n": 96 if device == "gpu" else layer["n"]}
    )


@pytest.mark.parametrize(
    ("form", "direction", "stride"),
    [
        ("stem", "forward", 2),
        ("groups", "forward", 1),
        ("groups", "forward", 2),
        ("groups", "backward_data", 2),
        ("depthwise", "forward", 1),
    ],
)
@pytest.mark.parametrize(("device", "dtype"), [("sim:gfx942", "fp16"), ("sim:gfx950", "bf16")])
def test_padded_windows_of_several_images(device, dtype, form, direction, stride):
    # Only a batch this large gets such tiles. One block is run.
    layer = LAYERS[form]["3x3"] if form == "depthwise" else usual(form)
    layer = {**layer, "n": 2, "size": (6, 11), "stride": stride, "exact": True}
    case = conv_case(direction, dtype=dtype, **layer)
    source, weights, *shape = case.operands
    images = np.tile(source, (2000, 1, 1, 1))
    unwritten = 0.5
    out = np.full((len(images), *case.out.shape[1:]), unwritten, case.out.dtype)
    kernel = direct(device, direction, form, dtype)
    _runtime.simulate_only([0])
    try:
        arguments = (images, weights, *[out.shape] * len(shape))
        getattr(ck, case.op)(*arguments, **case.keywords, out=out, device=device, kernel=kernel)
    finally:
        _runtime.simulate_only([])
    first, expected = (each.astype(out.dtype).astype(float) for each in (out[:2], case.reference()))
    written = first != unwritten
    assert written[1].any()
    np.testing.assert_array_equal(first[written], expected[written])


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_cdna_takes_tiles_while_it_fetches_the_next(direction):
    # More jobs than half of what gfx90a holds at once, and windows of which LDS holds one.
    layer = depthwise(32 * 105, n=2, size=(2, 7), dilation=(5, 6), padding="same")
    check("sim:gfx90a", direction, "depthwise", "bf16", exact=True, **layer)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("device", ["sim:gfx942", GPU, GPU_WAVE])
def test_patches_whose_taps_count_as_channels(device, direction):
    layer = grouped(1, 3, 24, size=(32, 48), taps=16, stride=16, exact=True)
    for options in [
        {},
        {"layout": "nchw"},
        {"place": {"w": {"memory": "nchw"}}},
        {"size": (30, 45), "taps": 14, "stride": 14},
        {"size": (48,), "layout": "nchw"},
        {"size": (2, 16, 32), "taps": (2, 16, 16), "stride": (2, 16, 16)},
        {"c": 1, "place": {"x": {"steps": (1, 1, -2, 1)}}},
    ]:
        check_conv(device, direction, **{**layer, **options})


def test_patches_multiply_no_padding():
    kernel = next(
        each
        for each in kernels_of("gfx942").values()
        if each.name.startswith("conv_gfx942_fp16") and kind_of(each) == "wave"
    )

    def instructions(**options):
        with ck.sim.record() as report:
            check_conv("sim:gfx942", "forward", kernel, **options)
        return report.matrix_instructions

    as_deep = instructions(c=16 * 16 * 3, size=(2, 2), taps=1, schedule=ck.DataParallel())
    for layout in ("nhwc", "nchw"):
        patches = {"c": 3, "size": (32, 32), "taps": 16, "stride": 16, "layout": layout}
        assert instructions(**patches, schedule=ck.DataParallel()) == as_deep


@pytest.mark.parametrize(
    ("form", "direction", "options", "reason"),
    [
        ("depthwise", "forward", grouped(4, 2, 2), "one channel and one filter"),
        ("depthwise", "forward", depthwise(8, size=(4, 4, 4)), "two spatial dimensions"),
        ("depthwise", "forward", depthwise(8, dilation=40, padding=40), "do not fit its LDS"),
        ("depthwise", "backward_data", depthwise(8, stride=5), "strides up to 4"),
        ("groups", "backward_weight", grouped(2, 40, 8), "at most 32 channels"),
        ("stem", "forward", grouped(2, 3, 8), "one group"),
        ("stem", "backward_data", grouped(1, 3, 8, size=(12, 12), taps=11), "exceed 32"),
        ("stem", "backward_data", grouped(1, 3, 8, dilation=2), "no dilation"),
    ],
)
def test_refusals_give_the_reason(form, direction, options, reason):
    with pytest.raises(ck.UnsupportedError, match=reason):
        check("sim:gfx942", direction, form, **options)
