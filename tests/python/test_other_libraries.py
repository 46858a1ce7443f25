"""CuPy and JAX arrays, through DLPack."""

import ctypes
import os

import numpy as np
import pytest
from support import needs_gpu, operands

import ck_tile_py as ck
from ck_tile_py import _interop
from ck_tile_py._validation import gemm_error_ratio

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def address_in(capsule):
    """Where a DLPack capsule's data is, which is the first word of its tensor."""
    call = ctypes.PYFUNCTYPE
    name = call(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    opener = call(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
    start = opener(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.c_size_t.from_address(start + 32 * name.endswith(b"versioned")).value


@needs_gpu
def test_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    a, b = operands(72, 40, 56, "fp16")
    with cupy.cuda.Stream(non_blocking=True):
        result = ck.gemm(cupy.asarray(a)[::-1], cupy.asarray(b))
        assert isinstance(result, cupy.ndarray)
        assert gemm_error_ratio(result.get(), a[::-1], b) <= 1


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
def test_jax(dtype):
    jax = pytest.importorskip("jax", reason="needs JAX")
    a, b = operands(72, 72, 72, dtype)
    x, y = jax.numpy.asarray(a), jax.numpy.asarray(b)
    result = ck.gemm(x, y)
    assert isinstance(result, jax.Array)
    assert result.devices() == x.devices()
    assert gemm_error_ratio(np.asarray(result), a, b) <= 1
    with pytest.raises(ValueError, match="read-only"):
        ck.gemm(x, y, out=result)


@pytest.mark.parametrize("dtype", ["fp8", "bf8", "int8"])
def test_jax_s_8_bit_arrays(dtype):
    jax = pytest.importorskip("jax", reason="needs JAX")
    a, b = operands(72, 72, 72, dtype)
    result = ck.gemm(jax.numpy.asarray(a), jax.numpy.asarray(b))
    assert isinstance(result, jax.Array)
    assert result.dtype == (np.int32 if dtype == "int8" else np.float16)
    assert gemm_error_ratio(np.asarray(result), a, b) <= 1


@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=needs_gpu)])
def test_jax_s_arrays_are_not_copied(platform, monkeypatch):
    jax = pytest.importorskip("jax", reason="needs JAX")
    exported = []

    def import_like(model, array, stream, original=_interop.import_like):
        exported.append(address_in(array.__dlpack__()))
        return original(model, array, stream)

    monkeypatch.setattr(_interop, "import_like", import_like)
    x = jax.device_put(np.ones((64, 64), np.float32), jax.devices(platform)[0])
    assert address_in(_interop.export("x", x, None)) == x.unsafe_buffer_pointer()
    result = ck.gemm(x, x)
    assert exported == [result.unsafe_buffer_pointer()]
    assert (np.asarray(result) == 64).all()


@needs_gpu
def test_jax_s_work_and_ours_wait_for_each_other():
    jax = pytest.importorskip("jax", reason="needs JAX")
    size = 8192

    @jax.jit
    def slowly(x):
        """Adds one to a matrix of equal elements, after many products."""
        mean = jax.numpy.full_like(x, 1 / size)
        for _ in range(20):
            x = mean @ x
        return x + 1

    x = jax.numpy.zeros((size, size), "bfloat16")
    slowly(x).block_until_ready()
    for _ in range(4):
        # Each input is dropped while our kernel waits, and its memory is JAX's to use again.
        x = ck.gemm(slowly(x), jax.numpy.full_like(x, 1), alpha=2 / size)
    assert (x == 30).all()


@needs_gpu
@pytest.mark.parametrize("named", [False, True])
def test_cupy_s_arrays_are_used_in_place_on_their_stream(named):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    source = 'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() < t + 1e9;); }'
    spin = cupy.RawKernel(source, "spin")
    pool, side = cupy.get_default_memory_pool(), cupy.cuda.Stream(non_blocking=True)
    with side:
        a = cupy.zeros((512, 512), "float16")
        out = ck.gemm(a, a)  # Loading a kernel may wait.
        a.fill(2)  # So may CuPy's own, which it does not need for zeros.
        spin((1,), (1,), ())
        side.synchronize()
        before = pool.used_bytes()
        spin((1,), (1,), ())
        a.fill(1)
    with cupy.cuda.Stream.null if named else side:
        options = {"stream": side} if named else {}
        result = ck.gemm(a, a, **options)
        assert ck.gemm(a, result, out=out, alpha=1 / 512, **options) is out
    assert not side.done, "a call synchronised"
    assert pool.used_bytes() - before == result.nbytes
    side.synchronize()
    assert (result.get() == 512).all() and (out.get() == 512).all()
