"""Threads, `fork`, many calls, failed allocations and Ctrl-C."""

import ctypes

import numpy as np
import pytest
from stress import endurance
from support import (
    GPU,
    ROOT,
    compile_library,
    needs_gpu,
    needs_hopper,
    run_python,
    small_integers,
    sparse,
    torch_with_gpu,
)

import ck_tile_py as ck
from ck_tile_py import _measure
from ck_tile_py._measuring.arrays import DeviceArray

needs_torch = pytest.mark.skipif(not torch_with_gpu(), reason="needs a GPU that PyTorch can use")
needs_mallinfo = pytest.mark.skipif(
    not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33"
)


def scenario(code, **environment):
    paths = [str(ROOT / "tests"), str(ROOT / "tests/python")]
    start = f"import sys; sys.path += {paths}\nfrom stress.scenarios import *\n"
    return run_python(start + code, CK_TILE_NUM_THREADS=3, OPENBLAS_NUM_THREADS=1, **environment)


def test_eight_threads_at_once():
    scenario("threads('cpu', range(40)); threads('sim:gfx942', range(2), repeat=1)")


@needs_torch
def test_gpu_eight_threads_on_four_streams():
    scenario(
        "import torch\n"
        "streams = [torch.cuda.Stream() for _ in range(4)]\n"
        "threads('gpu', range(150), [stream.cuda_stream for stream in streams])"
    )


def test_fork_after_use_and_during_calls(tuning_folder):
    scenario("forks(30)")


def test_fork_while_another_thread_computes_a_property():
    scenario("fork_while_a_config_is_read()")


@needs_hopper
def test_gpu_is_refused_to_a_child_of_fork_and_stays_the_parents():
    scenario("fork_after_gpu()")


@needs_mallinfo
# On a GPU the heap wavers by a few KB, which would be much for few calls.
@pytest.mark.parametrize(
    ("device", "count"), [("cpu", 30_000), pytest.param("gpu", 150_000, marks=needs_torch)]
)
def test_memory_is_flat(device, count):
    samples = endurance.usage_over(count, device)
    # Other tests may be using the GPU.
    assert endurance.leaks(samples, count, has_gpu_alone=False) == [], samples


@needs_mallinfo
def test_a_small_leak_would_show():
    cpu, kept, calls = _measure.device_named("cpu"), [], iter(range(10_000))

    def leak():
        if next(calls) % 15 == 0:
            kept.append(_measure.Buffer(cpu, 1))

    samples = endurance.usage_over(10_000, "cpu", leak)
    assert endurance.leaks(samples, 10_000) == ["heap", "objects"], samples


def test_any_allocation_may_fail(tmp_path):
    library = compile_library(ROOT / "tests/stress/failing_allocator.cpp", tmp_path / "failing.so")
    scenario(
        "failed_allocations('cpu', range(40)); failed_allocations('sim:gfx942', range(1))",
        LD_PRELOAD=library,
    )


def test_calls_raise_until_there_is_memory_enough():
    # Or a result may find room in what the heap has freed.
    malloc = {"MALLOC_ARENA_MAX": 1, "MALLOC_MMAP_THRESHOLD_": 1 << 16}
    failures = scenario("scarce_memory()", **malloc).split()
    assert len(failures) == 4 and "0" not in failures


@needs_gpu
def test_gpu_a_failed_allocation_raises_and_the_next_call_works():
    a, side = small_integers((64, 64), "fp16"), 1 << 19
    tall = np.zeros((side, 8), np.float16)
    on_gpu = DeviceArray.upload(_measure.device_named("gpu"), tall)
    # 512 GiB, from the pool of workspace and as a result.
    for call in (
        lambda: ck.gemm(tall, tall.T, out=sparse((side, side), "fp16"), device="gpu"),
        lambda: ck.gemm(on_gpu, on_gpu.transposed()),
    ):
        with pytest.raises(ck.DeviceError, match=r"(?i)memory"):
            call()
        assert np.array_equal(ck.gemm(a, a, device="gpu", schedule=ck.SplitK(2)), a @ a)


def test_ctrl_c_stops_a_simulation():
    scenario("interrupted_simulations()")


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_ctrl_c_stops_tuning(device, tuning_folder):
    scenario(f"interrupted_tuning({device!r})")
