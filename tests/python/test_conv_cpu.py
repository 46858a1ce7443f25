"""Every CPU convolution kernel that this processor can run, by name, across its tasks' edges."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from conv_support import DIRECTIONS, OPS, check_conv, conv_case

import ck_tile_py as ck
from ck_tile_py import _runtime

STRIDED = {"steps": (2, -1, 1, 2, -3), "offset": 1}
EVERY_TENSOR = ("x", "w", "y")

# Both kernels take these: no group has over 16 channels or filters.
NARROW = [
    {"c": 37, "k": 37, "groups": 37, "size": (9, 31), "padding": 1},
    {"c": 20, "k": 20, "groups": 20, "size": (40, 45), "taps": 7, "stride": 2, "padding": 3},
    # Whole vectors of channels, which are read in place.
    {"c": 80, "k": 80, "groups": 80, "size": (6, 13), "stride": (1, 2), "padding": 2},
    {"c": 16, "k": 16, "groups": 16, "size": (4, 3, 7), "dilation": (1, 1, 2), "padding": 1},
    {"c": 24, "k": 24, "groups": 3, "size": (7, 7), "padding": "same", "n": 5},
    {"c": 35, "k": 21, "groups": 7, "size": (6, 19), "taps": (2, 4), "stride": (1, 3)},
    # Groups that rotate, of each size; some end in part of a vector.
    {"c": 22, "k": 22, "groups": 11, "size": (5, 23), "padding": 1},
    {"c": 36, "k": 36, "groups": 9, "size": (7, 37), "taps": (3, 4), "stride": 2, "padding": 1},
    {"c": 48, "k": 48, "groups": 3, "size": (3, 4, 5), "taps": (2, 1, 2)},
    # Backward data stores every second pixel of long lines, of which the last is in one phase only.
    {"c": 16, "k": 16, "groups": 16, "size": (3, 71), "taps": (2, 5), "stride": (1, 2)},
    # A vector's columns draw on many vectors of channels; and the other way round.
    {"c": 288, "k": 18, "groups": 18, "size": (4, 5), "taps": 2},
    {"c": 5, "k": 80, "groups": 5, "size": (33,), "taps": 5, "dilation": 2},
    {"c": 3, "k": 16, "size": (30, 75), "taps": 7, "stride": 2, "padding": 3},
    # Stems whose taps along y are stacked in every direction, in several boxes or several images.
    {"c": 3, "k": 16, "size": (41, 67), "stride": 2, "padding": 1, "n": 1},
    {"c": 2, "k": 2, "groups": 2, "size": (6, 7), "taps": (4, 5), "padding": [(5, 1), (0, 6)]},
    {"c": 4, "k": 6, "size": (5, 6, 7), "taps": (2, 3, 3), "stride": (2, 1, 2), "padding": 1},
    # In backward data, folded taps: a box that no tap reaches, and groups of one channel.
    {"c": 2, "k": 3, "size": (2, 1300), "taps": 2, "stride": (1, 700), "n": 1},
    {"c": 3, "k": 48, "size": (5, 700), "groups": 3, "stride": 3, "dilation": 2, "padding": 4},
    # Strides and dilations with a common factor, and phases with no taps.
    {"c": 6, "k": 4, "size": (21, 26), "stride": (4, 6), "dilation": (6, 4), "padding": 5},
    {"c": 8, "k": 8, "size": (9, 10), "taps": 1, "stride": 2, "groups": 2},
    {"c": 2, "k": 3, "size": (2, 3), "taps": 2, "stride": 5, "padding": [(4, 0), (0, 9)]},
    # Taps too far apart to share pixels, and more of them than a chunk has.
    {"c": 2, "k": 2, "size": (83, 70), "dilation": (40, 30), "n": 1},
    {"c": 2, "k": 3, "size": (25, 4), "taps": (19, 2), "padding": 1},
    {"c": 3, "k": 2, "size": (340,), "taps": 300},
    # Lines longer than a box; axes of length one; sums that are split.
    {"c": 4, "k": 4, "size": (3, 1100), "groups": 4, "padding": 1},
    {"c": 3, "k": 5, "size": (9, 1, 1), "taps": (3, 1, 1)},
    {"c": 7, "k": 9, "size": (1, 1), "taps": 1, "n": 1700},
    {"c": 6, "k": 10, "size": (8, 19), "groups": 2, "place": dict.fromkeys(EVERY_TENSOR, STRIDED)},
]

# Chunks have 16 to 512 words, panels 8 to 32 columns, and tiles 4 to 32 pixels.
WIDE = [
    {"c": 64, "k": 64, "size": (14, 14), "padding": 1, "n": 3},
    {"c": 331, "k": 45, "size": (7, 7), "padding": 1, "n": 3},
    {"c": 45, "k": 530, "size": (6, 5), "taps": (3, 2), "n": 1},
    {"c": 1100, "k": 19, "size": (5, 9), "taps": 1},
    {"c": 40, "k": 50, "size": (37, 35), "stride": 2, "padding": 1, "groups": 2},
    {"c": 33, "k": 17, "size": (50,), "taps": 37, "padding": "same"},
    {"c": 32, "k": 48, "size": (15, 39), "taps": 1, "stride": 2},
    {"c": 18, "k": 34, "size": (4, 5, 6), "padding": 1},
    {"c": 35, "k": 37, "size": (6, 18), "place": dict.fromkeys(EVERY_TENSOR, STRIDED)},
]

DIRECTION_OF = {op: direction for direction, op in OPS.items()}


def kernels(*ops):
    def marked(kernel):
        isa = kernel.config.isa
        lacks = pytest.mark.skipif(not _runtime.cpu_supports(isa), reason=f"needs {isa}")
        return pytest.param(kernel, id=kernel.name, marks=lacks)

    found = [kernel for op in ops for kernel in ck.registry().filter(op=op, arch="cpu")]
    return pytest.mark.parametrize("kernel", [*map(marked, found)])


def case_for(kernel, **options):
    return conv_case(DIRECTION_OF[kernel.op], dtype=kernel.config.dtype, **options)


@kernels(*OPS.values())
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_sums_are_exact(kernel, layout):
    for options in NARROW + (WIDE if kernel.config.pipeline == "packed" else []):
        print(options)
        case_for(kernel, layout=layout, exact=True, **options).check("cpu", kernel)


@kernels("conv")
def test_bias_and_activation(kernel):
    for options in (
        {"bias": True, "activation": "gelu", "layout": "nchw"},
        {"bias": "fp32", "activation": ck.Clamp(-0.5, 2), "place": {"bias": {"steps": (-2,)}}},
        {"bias": True, "activation": "relu", "c": 48, "k": 48, "groups": 48},
        {"bias": True, "activation": "sigmoid", "c": 0},
    ):
        layer = {"c": 12, "k": 45, "groups": 3, "size": (11, 23), **options}
        case_for(kernel, **layer).check("cpu", kernel)


@kernels("conv_backward_weight")
def test_no_images_give_a_zero_gradient(kernel):
    assert not case_for(kernel, n=0, c=12, k=9, groups=3).run("cpu", kernel).any()


@kernels(*OPS.values())
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_nan_reaches_only_what_depends_on_it(kernel, layout):
    """Rows and panels are padded with what lies beside them, which must never be multiplied."""
    for corner, (c, k, groups) in product((0, -1), ((15, 21, 3), (20, 20, 5), (9, 15, 3))):
        case = case_for(kernel, c=c, k=k, groups=groups, size=(7, 9), layout=layout)
        case.operands[0][(corner,) * 4] = np.nan
        expected = np.isnan(case.reference())
        assert 0 < expected.sum() < expected.size / 8
        np.testing.assert_array_equal(np.isnan(case.run("cpu", kernel)), expected)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_narrow_groups_take_the_direct_kernel(direction):
    for layer, pipeline in (({"groups": 64}, "direct"), ({"groups": 32}, "direct"), ({}, "packed")):
        check_conv("cpu", direction, dtype="fp32", c=64, k=64, **layer)
        assert ck.last_kernel().config.pipeline == pipeline


def test_the_direct_kernel_refuses_wide_groups():
    direct = ck.KernelConfig(op="conv", isa="portable", pipeline="direct")
    with pytest.raises(ck.UnsupportedError, match="at most 16 channels in a group"):
        conv_case("forward", c=17).call(kernel=direct)
    with pytest.raises(ck.UnsupportedError, match="at most 4096 weights"):
        conv_case("forward", c=16, k=1, size=(257,), taps=257).call(kernel=direct)


def results_as_bytes():
    layers = [
        {"c": 150, "k": 140, "size": (14, 14), "n": 4, "padding": 1},
        {"c": 24, "k": 40, "size": (61, 50), "n": 3, "stride": 2, "layout": "nchw"},
        {"c": 96, "k": 96, "size": (40, 40), "groups": 96},
        {"c": 96, "k": 96, "size": (30, 41), "groups": 24, "stride": 2, "layout": "nchw"},
        {"c": 3, "k": 40, "size": (61, 50), "taps": 7, "stride": 2},
    ]
    return b"".join(
        conv_case(direction, dtype=dtype, **layer).call().tobytes()
        for direction in DIRECTIONS
        for dtype in ("fp32", "bf16")
        for layer in layers
    )


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_bits_do_not_depend_on_the_threads(threads):
    program = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r});"
        "import test_conv_cpu; sys.stdout.buffer.write(test_conv_cpu.results_as_bytes())"
    )
    environment = {**os.environ, "CK_TILE_NUM_THREADS": str(threads)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    is_same = output == results_as_bytes()
    assert is_same
