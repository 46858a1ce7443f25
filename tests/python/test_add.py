import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import DEVICES, DTYPES, EVERY_DEVICE, draw, nans, placed, placements, run

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._interop import numpy_dtype


def assert_is_sum(result, x, y):
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) + y.astype(np.float32)).astype(x.dtype)
    assert result.dtype == x.dtype
    np.testing.assert_array_equal(
        result.astype(np.float32), expected.astype(np.float32), strict=True
    )


@pytest.mark.parametrize("device", EVERY_DEVICE)
@settings(max_examples=60)
@given(
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=19),
    dtype=st.sampled_from(DTYPES),
    data=st.data(),
)
def test_any_shape_and_stride(device, shapes, dtype, data):
    x, y = (
        placed(draw(shape, dtype, seed), **data.draw(placements(len(shape))))
        for seed, shape in enumerate(shapes.input_shapes)
    )
    out = nans(shapes.result_shape, dtype, **data.draw(placements(len(shapes.result_shape))))
    assert_is_sum(run(ck.add, device, x, y, out=out), x, y)


@pytest.mark.parametrize("device", DEVICES)
def test_more_dimensions_than_a_kernel_takes(device):
    x, y = draw((2, 3, 2, 3, 2, 3, 2), "fp16", 1), draw((2, 3, 2, 3, 2, 3, 2), "fp16", 2).T
    assert_is_sum(ck.add(x, y, device=device), x, y)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_every_16_bit_value_rounds_as_it_should(device, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(numpy_dtype(dtype))
    for y in (np.roll(x, 1), np.roll(x, 1500), np.random.default_rng(0).permutation(x)):
        assert_is_sum(ck.add(x, y, device=device), x, y)


@pytest.mark.parametrize("kernel", list(ck.registry().filter(op="add", arch="cpu")), ids=str)
def test_each_instruction_set(kernel):
    if not _runtime.cpu_supports(kernel.config.isa):
        pytest.skip(f"this processor lacks {kernel.config.isa}")
    dtype = numpy_dtype(kernel.config.dtype)
    x, y = np.frombuffer(
        np.random.default_rng(0).bytes(2 * 300_001 * dtype.itemsize), dtype
    ).reshape(2, -1)
    assert_is_sum(ck.add(x, y, kernel=kernel), x, y)
    assert ck.last_kernel() == kernel


def test_bad_input():
    x = draw((4, 5), "fp16")
    with pytest.raises(ValueError, match=r"\(4, 5\).*\(4,\).*do not broadcast"):
        ck.add(x, x[:, 0])
    with pytest.raises(TypeError, match=r"x has type fp16 and y has type fp32"):
        ck.add(x, x.astype(np.float32))
    with pytest.raises(ValueError, match="out overlaps x"):
        ck.add(x, x.copy(), out=x)
    with pytest.raises(ck.UnsupportedError, match="another number type"):
        ck.add(x, x, kernel="add_cpu_fp32_portable")
