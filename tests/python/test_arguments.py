"""What the operations accept and refuse, whatever the device."""

import ast
import copy
import inspect
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import DLPackView, ForeignView, draw, operands, run_python

import ck_tile_py as ck
from ck_tile_py._interop import numpy_dtype
from ck_tile_py._validation import gemm_error_ratio

A, B = operands(6, 5, 4, "fp16")
GFX942_FP32 = ck.select(ck.GemmProblem(4096, 4096, 4096, "fp32"), "gfx942")
GFX942_RRR = ck.select(ck.GemmProblem(4096, 4096, 4096, "fp16", "rrr"), "gfx942")


def half(*shape):
    return np.ones(shape, np.float16)


BAD_CALLS = [
    ({"a": [[1.0]]}, TypeError, "a is a list"),
    ({"b": None}, TypeError, "b is a NoneType"),
    (
        {"a": A.astype(np.float64)},
        TypeError,
        "a has type float64, but must be fp32, fp16, bf16, fp8",
    ),
    ({"b": B.astype(np.int16)}, TypeError, "b has type int16"),
    ({"b": B.astype(np.float32)}, TypeError, "a has type fp16 and b has type fp32"),
    ({"a": np.ma.masked_array(A)}, TypeError, "masked array"),
    ({"a": half()}, ValueError, "a has shape ()"),
    ({"a": half(2, 6, 4), "b": half(3, 4, 5)}, ValueError, "batch dimensions must broadcast"),
    ({"b": half(3, 5)}, ValueError, "a has shape (6, 4) and b has shape (3, 5)"),
    ({"bias": half(6)}, ValueError, "bias has shape (6,), but must have shape (5,)"),
    ({"bias": half(1, 5)}, ValueError, "bias has shape (1, 5)"),
    ({"bias": draw((5,), "bf16")}, TypeError, "bias has type bf16"),
    ({"c": half(5, 6)}, ValueError, "c has shape (5, 6), which does not broadcast to (6, 5)"),
    ({"c": half(1, 6, 5)}, ValueError, "c has shape (1, 6, 5)"),
    ({"beta": 2}, ValueError, "beta is 2, but there is no c"),
    ({"d": half(5, 6)}, ValueError, "d has shape (5, 6), which does not broadcast to (6, 5)"),
    (
        {"d": [half(5), draw((5,), "bf16")]},
        TypeError,
        "d[1] has type bf16, but must be fp32 or fp16",
    ),
    ({"d": [None]}, TypeError, "d[0] is a NoneType"),
    ({"d": 2.0}, TypeError, "d is a float"),
    ({"d": 9 * [half(5)]}, ValueError, "d has 9 tensors, but may have 8"),
    ({"d_op": "max"}, ValueError, "d_op is 'max', but must be 'add' or 'multiply'"),
    ({"d_op": None}, TypeError, "d_op is None"),
    ({"schedule": "stream_k"}, TypeError, "schedule is 'stream_k', but must be None, DataParallel"),
    ({"schedule": ck.StreamK}, TypeError, "schedule is <class"),
    ({"out_dtype": "int32"}, TypeError, "int32 is for int8 operands without scales"),
    ({"alpha": "2"}, TypeError, "alpha is a str"),
    ({"alpha": None}, TypeError, "alpha is a NoneType"),
    ({"alpha": 1j}, TypeError, "alpha is a complex"),
    ({"alpha": 1e300}, ValueError, "fp32 cannot hold"),
    ({"activation": "swish"}, ValueError, "activation is 'swish', but must be 'relu', 'gelu'"),
    ({"activation": 3}, TypeError, "activation is 3"),
    ({"out_dtype": "int8"}, TypeError, "out_dtype is 'int8', but must be fp32, fp16 or bf16"),
    ({"out_dtype": "fp32"}, TypeError, "out has type fp16, but the result has type fp32"),
    ({"allow_tf32": "no"}, TypeError, "allow_tf32 is a str"),
    ({"device": "cuda"}, ValueError, "device is 'cuda', but must be 'cpu', 'gpu'"),
    ({"device": "gpu:x"}, ValueError, "device is 'gpu:x'"),
    ({"device": 0}, TypeError, "device is a int"),
    ({"device": "gpu:99"}, ck.DeviceError, "GPU"),
    ({"device": "sim:gfx9420"}, ValueError, "the nearest is gfx942"),
    ({"device": "sim:sm_90a"}, ValueError, "only gfx targets are simulated"),
    ({"stream": 0}, ValueError, "stream is given"),
    ({"stream": "default"}, TypeError, "stream is a str"),
    ({"stream": -1}, ValueError, "no stream's handle"),
    ({"kernel": 7}, TypeError, "kernel is a int"),
    (
        {"kernel": "gemm_cpu_fp16_portable_packd"},
        ck.UnsupportedError,
        "nearest is gemm_cpu_fp16_portable_packed",
    ),
    ({"kernel": "add_cpu_fp16_portable"}, ck.UnsupportedError, "it computes add, not gemm"),
    (
        {"kernel": GFX942_FP32},
        ck.UnsupportedError,
        "it is for gfx942, and this call's device is cpu",
    ),
    ({"kernel": GFX942_FP32, "device": "sim:gfx942"}, ck.UnsupportedError, "it takes fp32"),
    ({"kernel": GFX942_RRR, "device": "sim:gfx942"}, ck.UnsupportedError, "it reads layout rrr"),
    (
        {"kernel": ck.KernelConfig(tile_m=100), "device": "sim:gfx942"},
        ck.ConfigError,
        "tile_m is 100",
    ),
    (
        {"kernel": ck.KernelConfig(tile_m=[64]), "device": "sim:gfx942"},
        ck.ConfigError,
        "tile_m is [64]",
    ),
    (
        {"kernel": ck.KernelConfig(tile_m=64)},
        ck.ConfigError,
        "tile_m does not apply to a CPU kernel",
    ),
    ({"b": DLPackView(B, 4096, (2, 0))}, ValueError, "b is on NVIDIA GPU 0, but a is on the host"),
    ({"b": DLPackView(B, 4096, (8, 0))}, ck.DeviceError, "DLPack type 8"),
    ({"b": DLPackView(B, 4097, (2, 0))}, ValueError, "multiple of its element size"),
]


@pytest.mark.parametrize(
    ("change", "error", "words"), BAD_CALLS, ids=[call[2] for call in BAD_CALLS]
)
def test_bad_input_is_named_and_changes_nothing(change, error, words):
    out = half(6, 5)
    with pytest.raises(error, match=re.escape(words)):
        ck.gemm(**{"a": A, "b": B, "out": out, **change})
    assert (out == 1).all()


def test_error_classes():
    assert all(issubclass(error, ValueError) for error in (ck.ConfigError, ck.UnsupportedError))
    assert all(issubclass(error, RuntimeError) for error in (ck.BuildError, ck.DeviceError))


def test_bad_out():
    read_only = half(6, 5)
    read_only.flags.writeable = False
    for out, words in [
        (half(5, 6), r"out has shape \(5, 6\), but the result has shape \(6, 5\)"),
        (read_only, "read-only"),
        (np.lib.stride_tricks.as_strided(half(5), (6, 5), (0, 2)), "elements that share memory"),
        (np.lib.stride_tricks.as_strided(half(30), (6, 5), (8, 2)), "elements that share memory"),
    ]:
        with pytest.raises(ValueError, match=words):
            ck.gemm(A, B, out=out)


def test_out_may_interleave_with_an_input_but_not_overlap_it():
    both = draw((8, 16), "fp32")
    a, b = both[:, :8], draw((8, 8), "fp32")
    assert gemm_error_ratio(ck.gemm(a, b, out=both[:, 8:]), a, b) <= 1
    for keywords, name in [
        ({"out": both[:, 7:15]}, "a"),
        ({"out": b.T}, "b"),
        ({"out": both[:, 8:], "bias": both[3, 8:]}, "bias"),
        ({"out": both[:, 8:], "c": both[::-1, 8:]}, "c"),
        ({"out": both[:, 8:], "d": both[:, 8:]}, "d"),
        ({"out": DLPackView(a, both.ctypes.data + 4)}, "a"),
    ]:
        with pytest.raises(ValueError, match=f"out overlaps {name}"):
            ck.gemm(a, b, **keywords)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
def test_elements_that_are_misaligned_or_byte_swapped(device):
    def field(values):
        records = np.zeros(values.shape, [("tag", np.uint8), ("value", values.dtype)])
        records["value"] = values
        return records["value"]

    out = field(half(6, 5))
    assert ck.gemm(field(A), B.astype(">f2"), c=out, out=out, device=device) is out
    assert gemm_error_ratio(out, A, B, c=half(6, 5)) <= 1
    square = field(half(4, 4))
    with pytest.raises(ValueError, match="out overlaps a"):
        ck.gemm(square, half(4, 4), out=square)


@pytest.mark.parametrize("name", ["fp32", "bf16"])
def test_spellings_of_a_dtype(name):
    for spelling in (name, numpy_dtype(name), numpy_dtype(name).type, numpy_dtype(name).name):
        assert ck.gemm(A, B, out_dtype=spelling).dtype == numpy_dtype(name)


def test_scalars_of_any_real_type():
    for alpha in (2, np.float32(2), np.int64(2), numpy_dtype("bf16").type(2)):
        assert np.array_equal(ck.gemm(A, B, alpha=alpha), ck.gemm(A, B, alpha=2.0))


def test_clamp_checks_its_bounds():
    with pytest.raises(ValueError, match="low must not exceed high"):
        ck.Clamp(1, 0)
    with pytest.raises(TypeError, match="low is a str"):
        ck.Clamp("0", 1)


def test_a_dlpack_array_gives_a_result_of_its_own_library():
    label, result = ck.gemm(ForeignView(A, A.ctypes.data), B)
    assert label == "imported"
    assert np.array_equal(result, ck.gemm(A, B))
    assert np.array_equal(ck.gemm(DLPackView(A, A.ctypes.data), B), result)


def test_a_result_too_large_for_memory_raises():
    tall = np.broadcast_to(half(1), (1 << 40, 1))
    with pytest.raises((MemoryError, ValueError)):
        ck.gemm(tall, tall.T)


def test_the_gil_is_released():
    # With a long switch interval, this thread runs again only if the call lets go.
    run_python(
        "import sys, threading\n"
        "sys.setswitchinterval(1000)\n"
        "a, out = np.ones((2000, 2000), np.float32), np.zeros((2000, 2000), np.float32)\n"
        "done = []\n"
        "threading.Thread(target=lambda: done.append(ck.gemm(a, a, out=out))).start()\n"
        "assert not done"
    )


def test_each_thread_has_its_own_results_and_last_kernel():
    together = threading.Barrier(4)

    def work(case):
        device, dtype = case
        a, b = operands(96, 96, 96, dtype)
        assert ck.last_kernel() is None
        together.wait()
        assert all(gemm_error_ratio(ck.gemm(a, b, device=device), a, b) <= 1 for _ in range(5))
        together.wait()
        return ck.last_kernel().arch, ck.last_kernel().config.dtype

    cases = [("cpu", "fp32"), ("cpu", "bf16"), ("sim:gfx942", "fp16"), ("sim:gfx942", "bf16")]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, cases)) == [(d.removeprefix("sim:"), t) for d, t in cases]


def test_importing_loads_no_runtime_and_no_heavy_module():
    run_python(
        "import sys\n"
        "maps = open('/proc/self/maps').read()\n"
        "assert 'libcuda' not in maps and 'libamdhip' not in maps\n"
        "assert not {'torch', 'ml_dtypes', 'click', 'rich', 'platformdirs'} & set(sys.modules)\n"
        "assert 'ck_tile_py._public' not in sys.modules\n"
        "assert all(getattr(ck, name) for name in dir(ck))"
    )


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("_gemm", ck.gemm),
        ("_gemm", ck.grouped_gemm),
        ("_gemm", ck.preshuffle),
        ("_elementwise", ck.add),
    ],
)
def test_the_stub_has_the_function_s_parameters(module, function):
    stub = ast.parse(Path(ck.__file__).with_name(f"{module}.pyi").read_text())
    declared = next(n for n in stub.body if getattr(n, "name", "") == function.__name__).args
    actual = inspect.getfullargspec(function)
    assert [parameter.arg for parameter in declared.args] == actual.args
    defaults = zip(declared.kwonlyargs, declared.kw_defaults, strict=True)
    assert {name.arg: ast.literal_eval(value) for name, value in defaults} == actual.kwonlydefaults


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ck.gemm(A, B, activaton="relu"), "unexpected keyword argument 'activaton'"),
        (lambda: ck.gemm(A, B, A), "takes 2 positional arguments but 3 were given"),
        (lambda: ck.gemm(A, a=A), "multiple values for argument 'a'"),
        (lambda: ck.add(A), "missing the argument 'y'"),
    ],
)
def test_python_s_calling_rules(call, words):
    with pytest.raises(TypeError, match=words):
        call()


def test_keywords_made_at_run_time_and_devices_as_objects():
    result = ck.gemm(A, B, **{"".join(["al", "pha"]): 2}, device=ck.devices()[0])
    assert np.array_equal(result, ck.gemm(A, B, alpha=2.0))


def test_pickles_name_only_public_places():
    for value in (
        ck.gemm,
        ck.grouped_gemm,
        ck.preshuffle,
        GFX942_RRR,
        GFX942_RRR.config,
        ck.GemmProblem(1, 2, 3),
        ck.Clamp(0, 1),
    ):
        pickled = pickle.dumps(value)
        assert pickle.loads(pickled) == value == copy.deepcopy(value)
        assert b"ck_tile_py._" not in pickled


def test_broadcast_views_are_never_copied_whole():
    swapped = np.broadcast_to(np.ones(1, ">f2"), (1 << 20, 1 << 20))
    assert ck.gemm(swapped, half(1 << 20, 0)).shape == (1 << 20, 0)
    nothing = np.empty((0, 1 << 50), np.float16)
    assert ck.gemm(nothing, nothing.T, device="sim:gfx942").shape == (0, 0)


def test_a_daemon_thread_in_a_call_lets_the_process_end():
    run_python(
        "import threading, time\n"
        "a = np.ones((64, 64), np.float32)\n"
        "def work():\n"
        "    while True: ck.gemm(a, a)\n"
        "threading.Thread(target=work, daemon=True).start()\n"
        "time.sleep(0.1)"
    )
