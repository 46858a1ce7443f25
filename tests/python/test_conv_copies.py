"""The kernel that copies a convolution's tensors into workspace and out of it."""

import numpy as np
import pytest
from conv_support import DIRECTIONS, check_conv, conv_case
from support import GPU, sparse

import ck_tile_py as ck
from ck_tile_py._registry import kernels_of

GPUS = ["sim:gfx942", GPU]


def wave_kernel(arch, op, dtype):
    return next(
        kernel
        for kernel in kernels_of(arch).values()
        if (kernel.op, kernel.config.dtype) == (op, dtype)
        and "direct" not in kernel.config.pipeline
    )


def check_copies(device, direction, **options):
    """With a wave kernel, as a narrow one may need no copy."""
    case = conv_case(direction, exact=True, **options)
    if device == "gpu":
        return case.check("gpu_wave")
    return case.check(device, wave_kernel(device[4:], case.op, options.get("dtype", "fp16")))


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("n", "size", "c", "k", "groups"),
    [
        (3, (7, 7), 72, 136, 1),  # Tiles cross images, and end past the rows and the columns.
        (1, (37, 31), 3, 5, 1),  # One run a row.
        (2, (9, 15), 16, 30, 1),
        (2, (3, 5, 4), 15, 27, 3),  # Each group is padded.
        (2, (11,), 6, 6, 6),
        (1, (2,), 2100, 8, 1),  # So few rows make the widest tile.
    ],
)
def test_channels_first_tensors_go_in_and_out(device, dtype, n, size, c, k, groups):
    shape = {"n": n, "size": size, "c": c, "k": k, "groups": groups}
    check_copies(device, "forward", dtype=dtype, taps=1, layout="nchw", **shape)


@pytest.mark.parametrize("device", [*GPUS, "sim:gfx1100"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("memory", ["nhwc", "nchw"])
def test_no_dimension_need_merge_and_nothing_between_elements_is_written(device, direction, memory):
    spread = {"steps": (2, -3, 2, 3, -2), "pad": 1, "offset": 1}
    shape = {"size": (3, 4, 5), "c": 18, "k": 10, "groups": 2, "taps": 2}
    check_copies(device, direction, memory=memory, place=dict.fromkeys("xwy", spread), **shape)


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_sums_of_nothing_are_written(device, layout):
    options = {"layout": layout, "exact": True, "groups": 2}
    check_conv(device, "forward", c=0, k=1030, size=(3, 4), bias=True, activation="relu", **options)
    check_conv(device, "backward_data", k=0, **options)
    check_conv(device, "backward_weight", n=0, **options)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.parametrize("channels", [8, 16, 32, 64])
def test_a_transposition_has_no_bank_conflict(arch, channels):
    reports = {}
    for layout in ("nhwc", "nchw"):
        with ck.sim.record() as reports[layout]:
            check_copies(f"sim:{arch}", "forward", c=channels, k=channels, taps=1, layout=layout)
    assert reports["nchw"].lds_bytes > reports["nhwc"].lds_bytes
    assert reports["nchw"].bank_conflicts == reports["nhwc"].bank_conflicts


def test_channels_may_lie_over_2_to_the_32_elements_apart():
    case = conv_case("forward", n=1, c=3, k=2, layout="nchw", exact=True)
    for name in "xy":
        near = getattr(case, name)
        far = sparse((near.shape[1], 2**32 + 1), "fp16")[:, : near[0, 0].size]
        far = np.lib.stride_tricks.as_strided(
            far, near.shape, (0, far.strides[0], *near.strides[2:])
        )
        far[...] = near
        setattr(case, name, far)
    case.call(out=case.y, device="sim:gfx942", kernel=wave_kernel("gfx942", "conv", "fp16"))
    np.testing.assert_array_equal(case.y, case.reference())
