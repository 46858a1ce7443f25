"""Arrays in awkward places, and one way to run an operation on them on any device."""

import ctypes
import functools
import mmap
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st

import ck_tile_py as ck
from ck_tile_py._interop import numpy_dtype
from ck_tile_py._lookup import kernels_of
from ck_tile_py._validation import gemm_error_ratio, grouped_error_ratio, random_array

ROOT = Path(__file__).parents[2]
DTYPES = ["fp16", "bf16", "fp32"]
BYTE_FLOATS = ["fp8", "bf8", "fp8_fnuz", "bf8_fnuz"]
OPERAND_TYPES = [*DTYPES, *BYTE_FLOATS, "int8"]
LAYOUTS = ["rcr", "rrr", "crr", "ccr"]
ACTIVATIONS = [
    "relu",
    "gelu",
    "gelu_tanh",
    "silu",
    "sigmoid",
    "tanh",
    "hardswish",
    ck.Clamp(-0.5, 2),
]
# One target of each family.
GFX = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
_MAP_NORESERVE = 0x4000

needs_gpu = pytest.mark.skipif(len(ck.devices()) < 2, reason="needs a GPU")
needs_hopper = pytest.mark.skipif(
    all(device.arch != "sm_90a" for device in ck.devices()), reason="needs a Hopper GPU"
)
GPU = pytest.param("gpu", marks=needs_gpu)
DEVICES = ["cpu", "sim:gfx942", GPU]
EVERY_DEVICE = ["cpu", *(f"sim:{target}" for target in GFX), GPU]


def arch_of(device):
    return ck.devices()[1].arch if device == "gpu" else device.removeprefix("sim:")


def kernel_params(device, keep):
    """`(device, kernel)` for the built-in kernels that `keep` takes, or one skip with no GPU."""
    if device == "gpu" and len(ck.devices()) < 2:
        return [pytest.param(device, None, marks=needs_gpu, id="gpu")]
    kernels = filter(keep, kernels_of(arch_of(device)).values())
    return [pytest.param(device, kernel, id=f"{device[:3]}-{kernel}") for kernel in kernels]


@functools.cache
def torch_with_gpu():
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def draw(shape, dtype, seed=0):
    return random_array(np.random.default_rng([seed, *shape]), shape, dtype)


def small_integers(shape, dtype, seed=0):
    """Values whose products and sums are exact in every type and order, even on Hopper."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(numpy_dtype(dtype))


def _poison(dtype):
    """NaN, or an integer that no sum survives."""
    if dtype.kind == "b":
        return True
    return np.iinfo(dtype).max // 3 * 2 if dtype.kind == "i" else np.nan


def placed(values, order="r", pad=0, offset=0, steps=None):
    """`values` as a view into NaN, `offset` elements past a 64-byte boundary.

    `order` c reverses the dimensions in memory, `pad` lengthens the innermost one, and `steps`
    spreads or reverses each.
    """
    steps = steps or (1,) * values.ndim
    if order == "c":
        return placed(values.T, "r", pad, offset, steps[::-1]).T
    spans = [size * abs(step) for size, step in zip(values.shape, steps, strict=True)]
    shape = [*spans[:-1], *(span + pad for span in spans[-1:])]
    count = int(np.prod(shape))
    memory = np.full(count + offset + 128, _poison(values.dtype), values.dtype)
    start = 32 + -memory.ctypes.data % 64 // values.itemsize + offset
    whole = memory[start : start + count].reshape(shape)
    view = whole[(..., *map(slice, spans))][(..., *(slice(None, None, step) for step in steps))]
    view[...] = values
    return view


def nans(shape, dtype, **placement):
    dtype = numpy_dtype(dtype) if isinstance(dtype, str) else dtype
    return placed(np.full(shape, _poison(dtype), dtype), **placement)


def sparse(shape, dtype):
    """Zeros that take memory only where they are written."""
    size = int(np.prod(shape)) * numpy_dtype(dtype).itemsize
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    return np.frombuffer(memory, numpy_dtype(dtype)).reshape(shape)


def before_a_guard_page(values):
    """A row-major copy whose last byte is the last one that can be read."""
    pages = -(-values.nbytes // mmap.PAGESIZE)
    memory = sparse(((pages + 1) * mmap.PAGESIZE,), "int8")
    end = pages * mmap.PAGESIZE
    guard = ctypes.c_void_p(memory.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = np.frombuffer(memory.data[:end], values.dtype)[-values.size :].reshape(values.shape)
    copy[...] = values
    return copy


def placements(rank):
    """Keywords for `placed`. Half of them leave a matrix fit for vector loads."""
    order = st.sampled_from("rc")
    tidy = st.fixed_dictionaries({"order": order, "pad": st.sampled_from([0, 8])})
    steps = st.tuples(*[st.sampled_from([1, 1, 1, -1, 2, -3])] * rank)
    numbers = st.integers(0, 9)
    return tidy | st.fixed_dictionaries(
        {"order": order, "pad": numbers, "offset": numbers, "steps": steps}
    )


def operands(m, n, k, dtype, layout="rcr", **placement):
    a = placed(draw((m, k), dtype, 1), layout[0], **placement)
    return a, placed(draw((k, n), dtype, 2), layout[1], **placement)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
        ("manager_and_deleter", ctypes.c_void_p * 2),
    )


_DLPACK_CODES = {
    "bool": 6,
    "int8": 0,
    "int32": 0,
    "int64": 0,
    "bfloat16": 4,
    "float8_e4m3": 8,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}


class DLPackView:
    """A bare DLPack array with `view`'s type, shape and strides, at any address."""

    def __init__(self, view, address, device=(1, 0)):
        self._device = device
        self._shape = np.array(view.shape, np.int64)
        self._strides = np.array(view.strides, np.int64) // view.itemsize
        dtype = (_DLPACK_CODES.get(view.dtype.name, 2), 8 * view.itemsize, 1, 0)
        self._tensor = _Tensor(
            address, device, view.ndim, dtype, self._shape.ctypes.data, self._strides.ctypes.data
        )

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, stream=None):
        signature = ctypes.PYFUNCTYPE(
            ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        )
        new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
        return new_capsule(ctypes.addressof(self._tensor), b"dltensor", None)


class ForeignView(DLPackView):
    """Of a library whose `from_dlpack` gives `("imported", a NumPy array)`."""

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda array: ("imported", np.from_dlpack(array)))


def _memory_of(view):
    while isinstance(view.base, np.ndarray):
        view = view.base
    return view.reshape(-1, order="A").view(np.uint8)


class TorchMirror:
    """A copy of some bytes on the GPU, as far from a vector's boundary as they were."""

    def __init__(self, memory):
        torch, shift = torch_with_gpu(), memory.ctypes.data % 16
        self._copy = torch.empty(shift + memory.size, dtype=torch.uint8, device="cuda")[shift:]
        self.address = self._copy.copy_(torch.from_numpy(memory)).data_ptr()

    def tensor(self, view, offset):
        """With `view`'s type, shape and strides, `offset` bytes in."""
        dtype = getattr(torch_with_gpu(), view.dtype.name)
        if not view.size:
            return self._copy.new_empty(view.shape, dtype=dtype)
        elements = self._copy[offset:].view(dtype)
        return elements.as_strided(view.shape, [stride // view.itemsize for stride in view.strides])

    def move_back(self, memory):
        memory[...] = self._copy.cpu().numpy()


class HipMirror:
    """The same, through the library in CK_TILE_HIP_LIBRARY."""

    def __init__(self, memory):
        self._hip = ctypes.CDLL(os.environ["CK_TILE_HIP_LIBRARY"])
        self._start, shift = ctypes.c_void_p(), memory.ctypes.data % 16
        size = ctypes.c_size_t(max(shift + memory.size, 1))
        assert self._hip.hipMalloc(ctypes.byref(self._start), size) == 0
        self.address = self._start.value + shift
        self._transfer(self._hip.hipMemcpyHtoDAsync, self.address, memory.ctypes.data, memory.size)

    def move_back(self, memory):
        self._transfer(self._hip.hipMemcpyDtoHAsync, memory.ctypes.data, self.address, memory.size)
        assert self._hip.hipFree(self._start) == 0

    def _transfer(self, copy, *arguments):
        assert copy(*map(ctypes.c_void_p, arguments), None) == 0
        assert self._hip.hipStreamSynchronize(None) == 0


def _arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for entry in value for array in _arrays_in(entry)]
    return [value] if isinstance(value, np.ndarray) else []


class Memories:
    """All the memory that some arrays, or lists of arrays, are views of."""

    def __init__(self, values, written):
        views = _arrays_in([*values, written])
        self._memories = {_memory_of(view).ctypes.data: _memory_of(view) for view in views}
        self._before = {address: memory.copy() for address, memory in self._memories.items()}
        self._written = [(view, view.copy()) for view in _arrays_in(written)]
        self._mirrors = {}

    def mirrored(self, view, as_torch=False):
        """The same view of a copy on the GPU. Host arrays would get there as dense copies."""
        if isinstance(view, list | tuple):
            return type(view)(self.mirrored(entry) for entry in view)
        if not isinstance(view, np.ndarray):
            return view
        origin = _memory_of(view).ctypes.data
        if origin not in self._mirrors:
            mirror_type = TorchMirror if torch_with_gpu() else HipMirror
            self._mirrors[origin] = mirror_type(self._memories[origin])
        mirror, offset = self._mirrors[origin], view.ctypes.data - origin
        if as_torch and (min(view.strides) >= 0 or not view.size):
            return mirror.tensor(view, offset)
        kind = 10 if arch_of("gpu").startswith("gfx") else 2
        return DLPackView(view, mirror.address + offset, (kind, 0))

    def take_written(self):
        """Copies of what may be written, whose old values return. Nothing else may have changed."""
        for origin, mirror in self._mirrors.items():
            mirror.move_back(self._memories[origin])
        results = [view.copy() for view, _ in self._written]
        for view, old in self._written:
            view[...] = old
        for address, memory in self._memories.items():
            assert np.array_equal(memory, self._before[address]), "memory outside `out` changed"
        return results


def run(operation, device, *arrays, out, **keywords):
    """Runs with the arrays' own strides and alignment, and checks that only `out` changed.

    Any argument may be a list of arrays.
    """
    memories = Memories([*arrays, *keywords.values()], out)
    if device == "gpu" and (torch_with_gpu() or os.environ.get("CK_TILE_HIP_LIBRARY")):
        on_gpu = {name: memories.mirrored(value) for name, value in keywords.items()}
        operation(*map(memories.mirrored, arrays), out=memories.mirrored(out), **on_gpu)
    else:
        assert operation(*arrays, out=out, device=device, **keywords) is out
    results = memories.take_written()
    return results if isinstance(out, list) else results[0]


def _result_type(a):
    return np.dtype(np.float16) if a.itemsize == 1 else a.dtype


def product_shape(a, b):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def check_gemm(device, a, b, *, out=None, kernel=None, preshuffled=False, **keywords):
    """Runs a GEMM into NaN, compares each element with float64, and returns the result."""
    if out is None:
        out = nans(product_shape(a, b), _result_type(a))
    weight = ck.preshuffle(b, device=device) if preshuffled else b
    result = run(
        ck.gemm, device, a, weight, out=out, kernel=kernel, out_dtype=out.dtype, **keywords
    )
    assert gemm_error_ratio(result, a, b, **keywords) <= 1, ck.last_kernel()
    return result


def check_grouped(device, a, b, *, out=None, kernel=None, preshuffled=False, **keywords):
    """The same for either form of grouped GEMM."""
    shuffle = functools.partial(ck.preshuffle, device=device) if preshuffled else lambda b: b
    if isinstance(a, list):
        out = out or [nans(product_shape(x, y), _result_type(x)) for x, y in zip(a, b, strict=True)]
        weight, dtype = list(map(shuffle, b)), out[0].dtype
    else:
        out = nans((len(a), b.shape[-1]), _result_type(a)) if out is None else out
        weight, dtype = shuffle(b), out.dtype
    result = run(
        ck.grouped_gemm, device, a, weight, out=out, kernel=kernel, out_dtype=dtype, **keywords
    )
    assert grouped_error_ratio(result, a, b, **keywords) <= 1, ck.last_kernel()
    return result


def scale_shapes(m, n, k):
    """Each kind of scale that is an array, for a and for b."""
    depth = -(-k // 128)
    return (
        {"tensor": (), "line": (m, 1), "block": (m, depth)},
        {"tensor": (1, 1), "line": (1, n), "block": (depth, -(-n // 128))},
    )


def run_python(code, **environment):
    """Runs code in a new interpreter, with `ck` and `np` imported, and returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", f"import numpy as np, ck_tile_py as ck\n{code}"],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_library(source, output):
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-I{ROOT / 'include'}"]
    subprocess.run([*compiler, *flags, source, "-o", output], check=True)
    return output


def run_manual(page):
    """Runs the Python examples of a page of the manual, in order."""
    pytest.importorskip("torch", reason="needs PyTorch")
    text = (ROOT / "docs" / page).read_text()
    examples = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert examples
    exec("\n".join(examples), {})
    return text
