"""What a process must survive. Each function needs a new one, as it starts cold or does harm."""

import contextlib
import ctypes
import itertools
import mmap
import os
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import Memories, draw, nans, small_integers

import ck_tile_py as ck

from .problems import case_of

_THREADS = 8
# A child that is stuck on a lock ends after so many seconds.
_PATIENCE = 120


def _bits(results):
    return [result.tobytes() for result in results]


def _repeatable(seeds):
    return [case for case, _ in map(case_of, seeds) if case.is_deterministic]


def threads(device, seeds, streams=(None,), repeat=5):
    """All run the same problems, from the process's first call on, and must get the same bits."""
    start = threading.Barrier(_THREADS)
    # Each its own arrays. The checks would hold the GIL, and so come afterwards.
    cases = [_repeatable(seeds) for _ in range(_THREADS)]

    def work(index):
        options = {"in_arena": device == "gpu", "stream": streams[index % len(streams)]}
        start.wait()
        return [
            [(case.run(device, **options), ck.last_kernel()) for _ in range(repeat)]
            for case in cases[index]
        ]

    with ThreadPoolExecutor(_THREADS) as pool:
        by_thread = list(pool.map(work, range(_THREADS)))
    for case, *runs in zip(cases[0], *by_thread, strict=True):
        alone = case.run(device, in_arena=device == "gpu")
        assert case.judge(*alone) <= 1, case
        for results, kernel in itertools.chain(*runs):
            assert (_bits(results), kernel) == (_bits(alone), ck.last_kernel()), case


def _in_child(function):
    """Gives the child's wait status."""
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    try:
        signal.alarm(_PATIENCE)
        function()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def forks(count):
    """After each operation, the pool and the simulator have run, and while other threads call."""
    a, cases = small_integers((300, 300), "fp32"), _repeatable(range(40))
    tiny, registry = a[:2, :2], ck.registry()
    dispatcher = ck.Dispatcher(registry)
    ck.tune(ck.GemmProblem(2, 2, 2, "fp32", "rrr"), "cpu")

    def everything():
        others = [ck.gemm(a, a), dispatcher.gemm(tiny, tiny), ck.add(a, a, device="sim:gfx942")]
        return [_bits(case.run("cpu")) for case in cases], _bits(others)

    def few():
        assert dispatcher.gemm(tiny, tiny).tobytes() == ck.gemm(tiny, tiny).tobytes()
        assert len(registry) > len(ck.tuning.entries("cpu")) == 1

    def keep_calling(function):
        while not has_ended.is_set():
            function()

    def child():
        assert everything() == expected
        assert _in_child(few) == 0

    expected, has_ended = everything(), threading.Event()
    assert _in_child(child) == 0
    busy = [lambda: ck.gemm(tiny, tiny), lambda: ck.gemm(a, a), few, registry.filter]
    sys.setswitchinterval(1e-4)
    with ck.tuning.record(), ThreadPoolExecutor(len(busy)) as pool:
        callers = [pool.submit(keep_calling, function) for function in busy]
        try:
            assert not any(_in_child(few) for _ in range(count))
        finally:
            has_ended.set()
    for caller in callers:
        caller.result()
    assert everything() == expected


def fork_while_a_config_is_read():
    """Another thread is held inside `Kernel.config`, which is computed on first use."""
    held, other, *_ = ck.registry()
    is_inside, may_leave = threading.Event(), threading.Event()

    def pause(frame, *_):
        if frame.f_code.co_name == "config":
            is_inside.set()
            may_leave.wait()

    def read():
        sys.settrace(pause)
        return held.config

    for kernel in (held, other):
        vars(kernel).pop("config", None)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(read)
        try:
            assert is_inside.wait(_PATIENCE)
            assert _in_child(lambda: other.config) == 0
        finally:
            may_leave.set()


def fork_after_gpu():
    a = small_integers((64, 64), "fp16")
    expected = ck.gemm(a, a, device="gpu")

    def child():
        with pytest.raises(ck.DeviceError):
            ck.gemm(a, a, device="gpu")
        assert np.array_equal(ck.gemm(a, a), expected)

    assert _in_child(child) == 0
    assert np.array_equal(ck.gemm(a, a, device="gpu"), expected)


def failed_allocations(device, seeds):
    """Each allocation of each call fails in turn. It needs failing_allocator.cpp preloaded."""
    fail, failures = ctypes.CDLL(None).fail_allocation, 0

    def attempt(case, number):
        """The bits, or None if it raised, and whether it made so many allocations."""
        memories = Memories(case.arguments.values(), case.written)
        fail(number)
        try:
            returned = getattr(ck, case.op)(**case.arguments, device=device)
        except (MemoryError, ck.DeviceError):
            returned = None
        is_reached = fail(0) == 0
        made = _bits(returned) if isinstance(returned, tuple) else []
        written = _bits(memories.take_written())
        return None if returned is None else made + written, is_reached

    for case in _repeatable(seeds):
        assert case.judge(*case.run(device)) <= 1
        expected, _ = attempt(case, 0)
        for number in itertools.count(1):
            bits, is_reached = attempt(case, number)
            assert bits in (expected, None if is_reached else expected), (number, str(case))
            assert attempt(case, 0)[0] == expected, (number, str(case))
            failures += bits is None
            if not is_reached:
                break
    assert failures > len(seeds)
    print(failures, "calls raised")


@contextlib.contextmanager
def _spare_memory(size):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def scarce_memory():
    """Results, scratch buffers, workers' stacks and lanes' stacks meet a rising limit."""
    a, x = small_integers((700, 700), "fp32"), small_integers((4, 40, 40, 64), "fp32")
    w, q = small_integers((64, 3, 3, 64), "fp32"), draw((64, 8, 32, 128), "fp32")
    simulated = ck.select(ck.GemmProblem(64, 64, 64, "fp32", "rrr"), "gfx942")
    with ThreadPoolExecutor(1) as pool:
        # Loads the kernel, and leaves this thread with no lanes.
        pool.submit(
            ck.gemm, a[:64, :64], a[:64, :64], device="sim:gfx942", kernel=simulated
        ).result()
    for call in (
        lambda: ck.gemm(a, a),
        lambda: ck.conv(x, w),
        lambda: ck.attention(q, q, q),
        lambda: ck.gemm(a[:64, :64], a[:64, :64], device="sim:gfx942", kernel=simulated),
    ):
        result = None
        for spare in itertools.count(0, 1 << 19):
            with contextlib.suppress(MemoryError, ck.DeviceError), _spare_memory(spare):
                result = call()
            if result is not None:
                break
        print(spare >> 19)
        assert np.array_equal(result, call())


def _ctrl_c_soon(seconds):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python drops an interrupt that lands in a `__del__`, and a user then presses again.
    sys.unraisablehook = lambda dropped: (
        dropped.exc_type is KeyboardInterrupt and _ctrl_c_soon(0.01)
    )
    threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT)).start()


def interrupted_simulations():
    """One of many workgroups, and one of a single workgroup. Each would take seconds."""
    small, where = small_integers((40, 64), "fp16"), {"device": "sim:gfx942"}
    expected = ck.gemm(small, small.T, **where)
    where |= {"kernel": ck.last_kernel(), "schedule": ck.DataParallel()}
    tile = ck.last_kernel().config
    for m, n in ((1024, 1024), (tile.tile_m, tile.tile_n)):
        k = min(2**31 // (m * n), 2**26 // (m + n))
        a, b, out = np.zeros((m, k), np.float16), np.zeros((n, k), np.float16), nans((m, n), "fp16")
        with pytest.raises(KeyboardInterrupt):
            _ctrl_c_soon(0.1)
            ck.gemm(a, b.T, out=out, **where)
        assert np.isnan(out).any(), "it ran to its end"
        assert np.array_equal(ck.gemm(small, small.T, **where), expected)

    # A handler may itself simulate, and then return to the launch that it interrupted.
    inner, a = [], small_integers((512, 256), "fp16")

    def handle(*_):
        inner.append((np.isnan(out).any(), ck.gemm(small, small.T, **where)))

    out = nans((512, 512), "fp16")
    signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    ck.gemm(a, a.T, out=out, **where)
    assert inner[0][0] and np.array_equal(inner[0][1], expected)
    assert np.array_equal(out, ck.gemm(a, a.T))


def interrupted_tuning(device):
    """At a different point each time. The winners so far are kept, and no lock stays held."""
    problems, done = [ck.GemmProblem(m, 48, 64) for m in range(1, 201)], []

    def note(result):
        done.append(result.problem)
        if len(done) == before + 1:
            _ctrl_c_soon(delay)

    for milliseconds in (0, 3, 10, 30):
        before, delay = len(done), milliseconds / 1000
        with pytest.raises(KeyboardInterrupt):
            ck.tune(problems, device, only_new=True, on_result=note)
        stored = {entry.problem for entry in ck.tuning.entries()}
        assert set(done) <= stored < set(problems)
    with ThreadPoolExecutor(1) as pool:
        (result,) = pool.submit(ck.tune, problems[-1], device).result(_PATIENCE)
    a, b = small_integers((200, 64), "fp16"), small_integers((48, 64), "fp16").T
    assert np.array_equal(ck.gemm(a, b, device=device), a @ b)
    assert ck.last_kernel() == result.kernel
