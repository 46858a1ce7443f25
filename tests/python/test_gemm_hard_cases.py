"""Kinds of input on which other libraries have failed.

Empty groups are in test_gemm_grouped.py, foreign 8-bit encodings in test_gemm_types.py, and streams
and graphs in test_gemm_streams.py.
"""

import numpy as np
import pytest
from support import (
    DEVICES,
    EVERY_DEVICE,
    before_a_guard_page,
    check_gemm,
    draw,
    nans,
    operands,
    placed,
    small_integers,
    sparse,
)

import ck_tile_py as ck
from ck_tile_py._interop import dtype_name, numpy_dtype
from ck_tile_py._validation import gemm_error_ratio, grouped_error_ratio


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize("shape", [(128, 128, 133), (256, 256, 1000)])
@pytest.mark.parametrize("schedule", [None, ck.StreamK()], ids=str)
def test_the_tail_of_k_is_summed_and_nothing_past_it_is_read(device, shape, schedule):
    m, n, k = shape
    a, b = (
        before_a_guard_page(draw((m, k), "fp16", 1)),
        before_a_guard_page(draw((n, k), "fp16", 2)).T,
    )
    assert gemm_error_ratio(ck.gemm(a, b, device=device, schedule=schedule), a, b) <= 1
    # On a GPU these end with their allocations, which a sanitizer or an emulator guards.
    check_gemm(device, a.copy(), b.T.copy().T, schedule=schedule)
    # Aligned rows whose padding is NaN.
    check_gemm(device, *operands(m, n, k, "fp16", pad=-k % 8 + 8), schedule=schedule)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("schedule", [None, ck.SplitK(16)], ids=str)
def test_a_deep_sum_stays_in_fp32(device, schedule):
    check_gemm(device, *operands(32, 512, 7168, "bf16"), schedule=schedule)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("schedule", [ck.SplitK(4), ck.StreamK(), ck.StreamK("atomic")], ids=str)
@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_a_shared_tile_does_not_depend_on_what_out_held(device, schedule, dtype):
    a, b = small_integers((24, 2048), "fp16", 1), small_integers((72, 2048), "fp16", 2).T
    for out in (nans((24, 72), dtype), placed(draw((24, 72), dtype))):
        result = check_gemm(device, a, b, out=out, schedule=schedule)
        assert np.array_equal(result, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("device", DEVICES)
def test_eight_splits_give_the_same_bits_twice(device):
    a, b = draw((4, 4096), "fp16"), draw((7168, 4096), "fp16").T
    first, second = (
        ck.gemm(a, b, out_dtype="fp32", schedule=ck.SplitK(8), device=device) for _ in "12"
    )
    assert first.tobytes() == second.tobytes()
    assert gemm_error_ratio(first[:, ::37], a, b[:, ::37]) <= 1


@pytest.mark.parametrize("device", DEVICES)
def test_padded_rows_and_a_misaligned_bias_give_what_dense_copies_do(device):
    a, b, bias = (np.sign(draw(shape, "bf16")) for shape in ((72, 128), (128, 136), (136,)))
    dense = check_gemm(device, a, placed(b, "c"), bias=placed(bias))
    for pad in (8, 3):
        awkward = check_gemm(device, a, placed(b, "c", pad=pad), bias=placed(bias, offset=1))
        assert np.array_equal(awkward, dense)


@pytest.mark.parametrize("device", DEVICES)
def test_beta_zero_does_not_read_c(device):
    a, b = operands(72, 72, 72, "fp16")
    c = nans((72, 72), "fp16")
    assert not np.isnan(check_gemm(device, a, b, c=c, beta=0)).any()
    assert not np.isnan(check_gemm(device, a, b, c=c, beta=0, out=c)).any()


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize("size", [3, 64])
def test_bf16_rounds_to_nearest_with_ties_to_even(device, size):
    a = np.zeros((size, size), numpy_dtype("bf16"))
    a[:3, :2] = [[1, 0.005859375], [1, 0.00390625], [1.0078125, 0.00390625]]
    result = check_gemm(device, a, placed(np.ones_like(a), "c"))
    assert result[:3, 0].tolist() == [1.0078125, 1.0, 1.015625]


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942", "sim:gfx1100"])
@pytest.mark.parametrize("layout", ["rcr", "crr"])
@pytest.mark.parametrize("pitch", [1 << 26, (1 << 26) + 1])
def test_lines_spread_over_more_than_4_gib(device, layout, pitch):
    def spread(values, order):
        if order == "c":
            return spread(values.T, "r").T
        view = sparse((72, pitch), "fp16")[:, :72]
        view[...] = values
        return view

    a, b = (
        spread(draw((72, 72), "fp16", 1), layout[0]),
        spread(draw((72, 72), "fp16", 2), layout[1]),
    )
    out = spread(nans((72, 72), "fp16"), "r")
    assert gemm_error_ratio(ck.gemm(a, b, out=out, device=device), a, b) <= 1


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@pytest.mark.parametrize("dtype", ["fp16", "int8"])
def test_matrices_of_a_batch_and_of_groups_more_than_4_gib_apart(device, dtype):
    def spread(values):
        view = sparse((3, (1 << 32) + 64), dtype_name(values.dtype, ""))[:, : values[0].size]
        view[...] = values.reshape(3, -1)
        return view.reshape(values.shape)

    a, b = spread(draw((3, 24, 48), dtype, 1)), spread(draw((3, 48, 32), dtype, 2))
    c, out = spread(draw((3, 24, 32), "fp32")), spread(nans((3, 24, 32), "fp32"))
    assert a.strides[0] > 1 << 32
    ck.gemm(a, b, c=c, out=out, out_dtype="fp32", device=device)
    assert gemm_error_ratio(out, a, b, c=c) <= 1
    result = ck.grouped_gemm(a[0], b, offsets=[0, 3, 9, 24], device=device)
    assert grouped_error_ratio(result, a[0], b, offsets=[0, 3, 9, 24]) <= 1


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
@pytest.mark.parametrize("shape", [(1 << 20, 8192, 4096), (8192, 1 << 20, 4096)])
def test_the_last_workgroup_of_arrays_past_2_to_the_32_elements(simulate_only, target, shape):
    m, n, k = (size + 256 for size in shape)
    a, b, out = sparse((m, k), "fp16"), sparse((n, k), "fp16").T, sparse((m, n), "fp16")
    a[-256:], b[:, -256:] = draw((256, k), "fp16", 1), draw((k, 256), "fp16", 2)
    kernel = ck.select(ck.GemmProblem(m, n, k), target)
    rows, columns = kernel.config.tile_m, kernel.config.tile_n
    tiles = (m // rows) * (n // columns)
    # Each die ends its stretch among the last eight workgroups.
    simulate_only(range(tiles - 8, tiles))
    ck.gemm(a, b, out=out, device=f"sim:{target}")
    assert gemm_error_ratio(out[-rows:, -columns:], a[-rows:], b[:, -columns:]) <= 1


def test_more_tiles_than_one_grid_holds(simulate_only):
    first_of_second_grid = 64 << 21
    a, out = (
        sparse((first_of_second_grid + 64, 8), "fp16"),
        sparse((first_of_second_grid + 64, 8), "fp16"),
    )
    a[-64:], b = draw((64, 8), "fp16"), draw((8, 8), "fp16")
    simulate_only([0])
    ck.gemm(a, b, out=out, device="sim:gfx1201", kernel=ck.KernelConfig(layout="any"))
    assert gemm_error_ratio(out[-64:], a[-64:], b) <= 1


def test_an_operand_of_more_than_2_to_the_32_elements_on_the_cpu():
    a, b = sparse(((1 << 20) + 8, 4096), "bf16"), draw((4096,), "bf16")
    a[-8:] = draw((8, 4096), "bf16")
    result = ck.gemm(a, b)
    assert gemm_error_ratio(result[-8:], a[-8:], b) <= 1
    assert not result[:-8].any()
