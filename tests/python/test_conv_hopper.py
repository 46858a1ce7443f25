"""Hopper's own convolution kernels: what they refuse, anywhere; and their results on such a GPU."""

import numpy as np
import pytest
from conv_support import OPS, check_conv, conv_case
from support import needs_hopper

import ck_tile_py as ck

DIRECTION_OF = {op: direction for direction, op in OPS.items()}
KERNELS = [
    kernel
    for kernel in ck.registry().filter(arch="sm_90a", pipeline="tma")
    if kernel.op in DIRECTION_OF
]
every_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)

LAYERS = [
    {"n": 1, "size": (4, 4), "c": 8, "k": 8, "padding": 1},
    {"n": 3, "size": (17, 15), "c": 72, "k": 200, "taps": (3, 2), "stride": (2, 1)},
    {"size": (12, 11), "c": 64, "padding": [(0, 2), (3, 1)], "dilation": (2, 3), "stride": (2, 3)},
    {"n": 5, "c": 136, "k": 264, "taps": 1},
    {"n": 5, "c": 48, "k": 48, "taps": 1, "groups": 2},
    {"n": 5, "c": 64, "k": 64, "taps": 1, "stride": 2},
    {"size": (900,), "c": 128, "k": 128, "stride": 3, "dilation": 200, "padding": 7, "groups": 2},
    {"size": (6, 7, 9), "c": 40, "k": 48, "taps": (3, 2, 3), "stride": 2, "padding": 1},
    {"size": (1, 9), "c": 16, "k": 16, "taps": 1, "stride": (2, 1), "padding": (1, 0)},
    {"c": 24, "k": 40, "padding": "same", "layout": "nchw"},
    # More tiles than the chip has blocks.
    {"n": 9, "size": (65, 64), "c": 8, "k": 8, "taps": 2, "stride": (1, 2)},
]


def options_for(kernel):
    return {"dtype": kernel.config.dtype, "allow_tf32": True, "exact": True}


@needs_hopper
@every_kernel
def test_gpu_every_kernel_is_exact_on_small_integers(kernel):
    for layer in LAYERS:
        check_conv("gpu", DIRECTION_OF[kernel.op], kernel, **layer, **options_for(kernel))


@needs_hopper
@every_kernel
def test_gpu_a_shared_tile_may_start_within_any_tap(kernel):
    layer = {"n": 3, "size": (5, 6, 7), "c": 136, "k": 136, "taps": (2, 3, 2), "padding": 1}
    for schedule in (ck.SplitK(7), ck.StreamK()):
        options = {**layer, **options_for(kernel), "schedule": schedule}
        check_conv("gpu", DIRECTION_OF[kernel.op], kernel, **options)


@needs_hopper
@pytest.mark.parametrize("k", [64, 70, 71])
def test_gpu_bias_and_activation(k):
    kernel = ck.KernelConfig(pipeline="tma", tile_m=128, tile_n=128)
    check_conv("gpu", "forward", kernel, c=64, k=k, bias="fp32", activation="gelu")


@needs_hopper
def test_gpu_nan_stays_in_its_group_where_lines_reach_into_the_next():
    case = conv_case("backward_weight", c=48, k=48, groups=2)
    case.x[..., 24:] = case.y[..., 24:] = np.nan
    result = case.check("gpu", ck.KernelConfig(pipeline="tma", tile_m=128, tile_n=128))
    assert np.isfinite(result[:24]).all()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stride": 9}, "strides up to 8"),
        ({"dilation": 130, "padding": 130}, "reaches too far"),
        ({"groups": 4}, "whole lines"),
    ],
)
def test_what_the_copy_engine_cannot_gather_goes_to_another_kernel(options, reason):
    w_shape = (128, 3, 3, 128 // options.get("groups", 1))
    explanation = ck.explain(ck.ConvProblem((8, 40, 40, 128), w_shape, **options), arch="sm_90a")
    assert explanation.kernel.config.pipeline != "tma"
    assert any(reason in each.reason for each in explanation.refused)
