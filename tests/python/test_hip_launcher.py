"""Whole operations through the HIP launcher, against the recording stand-in."""

import importlib.util
import json

import pytest
from support import ROOT, compile_library, run_python

import ck_tile_py as ck

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")

SETUP = "a = np.ones((2048, 2048), np.float16)\n"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return compile_library(
        ROOT / "tests/cpp/hip_stand_in.cpp", tmp_path_factory.mktemp("hip") / "hip.so"
    )


@pytest.fixture
def run(stand_in, tmp_path):
    def run(code, **environment):
        log = tmp_path / "calls.jsonl"
        output = run_python(
            SETUP + code,
            CK_TILE_HIP_LIBRARY=stand_in,
            HIP_STAND_IN_LOG=log,
            CUDA_VISIBLE_DEVICES=-1,
            **environment,
        )
        return output.splitlines(), [json.loads(line) for line in log.read_text().splitlines()]

    return run


def named(calls, name):
    return [call for call in calls if call["name"] == name]


def test_a_gemm_loads_its_kernel_once_and_launches_a_block_for_each_tile(run):
    lines, calls = run(
        "for _ in range(2): ck.gemm(a, a.T, device='gpu')\n"
        "config = ck.last_kernel().config\n"
        "tiles = 2048**2 // config.tile_m // config.tile_n\n"
        "print(ck.last_kernel(), tiles, 64 * config.wave_m * config.wave_n)\n"
        "print(*(f'{device.name}={device.arch}' for device in ck.devices()))"
    )
    name, tiles, threads = lines[0].split()
    assert lines[1] == "cpu=cpu gpu:0=gfx942 gpu:1=gfx1100"
    assert len(named(calls, "hipModuleLoadData")) == 1
    launches = [(c["kernel"], c["grid"], c["block"]) for c in named(calls, "hipModuleLaunchKernel")]
    assert launches == 2 * [(name, [int(tiles), 1, 1], [int(threads), 1, 1])]
    assert all(call["status"] == 0 for call in calls)


def test_all_work_is_on_the_chosen_gpu_and_stream_and_all_memory_is_returned(run):
    _, calls = run("ck.gemm(a[:, 1:], a[1:], device='gpu:1', stream=2)")
    launches = named(calls, "hipModuleLaunchKernel")
    assert [call["kernel"].split("_")[:2] for call in launches] == [
        ["repack", "gfx1100"],
        ["gemm", "gfx1100"],
    ]
    ordered = [*launches, *(call for call in calls if call["name"].endswith("Async"))]
    assert {(call["device"], call["stream"]) for call in ordered} == {(1, 2)}
    assert len(named(calls, "hipMallocFromPoolAsync")) == len(named(calls, "hipFreeAsync")) == 4


@pytest.mark.parametrize(
    "failing", ["hipMallocFromPoolAsync", "hipModuleLoadData", "hipModuleLaunchKernel"]
)
def test_a_failed_call_raises_and_the_next_one_works(run, failing):
    lines, calls = run(
        "out = a.copy()\n"
        "try: ck.gemm(a, a, out=out, device='gpu')\n"
        "except ck.DeviceError as error: print(error)\n"
        "assert (out == 1).all()\n"
        "ck.gemm(a, a, device='gpu')",
        HIP_STAND_IN_FAIL=failing,
    )
    assert failing in lines[0]
    assert named(calls, "hipModuleLaunchKernel")[-1]["status"] == 0


ATTEMPT = "try: ck.gemm(a, a, device='gpu')\nexcept ck.DeviceError as error: print(error)"


def test_a_built_target_never_compiles(run, tmp_path):
    if "gfx942" not in ck.built_targets():
        pytest.skip("gfx942 was not built")
    lines, calls = run(ATTEMPT, CK_TILE_HIP_COMPILER="absent", CK_TILE_CACHE_DIR=tmp_path / "cache")
    assert (lines, len(named(calls, "hipModuleLaunchKernel"))) == ([], 1)


def test_another_gpu_with_no_compiler_gets_the_install_command(run):
    if "gfx1103" in ck.built_targets():
        pytest.skip("gfx1103 was built")
    lines, _ = run(ATTEMPT, HIP_STAND_IN_DEVICES="gfx1103", CK_TILE_HIP_COMPILER="absent")
    assert "GPU_TARGETS=gfx1103 pip install" in lines[0]


def test_a_gpu_with_no_kernels_is_refused_and_the_cpu_still_works(run):
    lines, _ = run(ATTEMPT + "\nprint(ck.gemm(a[0], a[0]))", HIP_STAND_IN_DEVICES="gfx803")
    assert "gfx803, for which there are no kernels" in lines[0]
    assert float(lines[1]) == 2048


def test_a_dlpack_array_is_held_until_its_kernel_has_run(run):
    lines, calls = run(
        f"import sys, weakref; sys.path.insert(0, {str(ROOT / 'tests/python')!r})\n"
        "from support import DLPackView\n"
        "x, y = (DLPackView(a, address << 32, (10, 0)) for address in (1, 2))\n"
        "alive = weakref.ref(x)\n"
        "ck.add(x, y); del x\n"
        "print(alive() is not None)\n"
        "ck.add(y, y)\n"
        "print(alive() is not None)"
    )
    assert lines == ["True", "False"]
    assert len(named(calls, "hipEventQuery")) == 1


def test_host_offsets_reach_gpu_operands_with_no_copy_and_no_wait(run):
    _, calls = run(
        f"import sys; sys.path.insert(0, {str(ROOT / 'tests/python')!r})\n"
        "from support import DLPackView\n"
        "arrays = enumerate([a, np.stack([a, a]).swapaxes(1, 2), a], 1)\n"
        "x, w, out = (DLPackView(array, address << 32, (10, 0)) for address, array in arrays)\n"
        "ck.grouped_gemm(x, w, offsets=[0, 5, 2048], out=out)"
    )
    launches = named(calls, "hipModuleLaunchKernel")
    assert [call["kernel"].split("_")[0] for call in launches] == ["upload", "gemm"]
    assert not [call for call in calls if "Memcpy" in call["name"] or "Sync" in call["name"]]
    assert len(named(calls, "hipMallocFromPoolAsync")) == len(named(calls, "hipFreeAsync")) == 1


def test_a_host_weight_is_staged_once_and_each_group_s_result_comes_back(run):
    lines, calls = run(
        "weight = ck.preshuffle(a, device='gpu:1')\n"
        "print(weight.device, *map(len, ck.grouped_gemm([a, a[:0], a[:9]], 3 * [weight])))\n"
        "del weight"
    )
    assert lines == ["gpu:1 2048 0 9"]
    assert len(named(calls, "hipMemcpyHtoDAsync")) == 3
    assert len(named(calls, "hipMemcpyDtoHAsync")) == 2
    assert len(named(calls, "hipMalloc")) == len(named(calls, "hipFree")) == 1
    assert {call["device"] for call in named(calls, "hipModuleLaunchKernel")} == {1}


DECODE = "q, cache = np.ones((2, 4, 1, 64), np.float16), np.ones((2, 2, 4, 8, 64), np.float16)\n"


def test_attention_s_lists_reach_gpu_tensors_with_no_copy_and_no_wait(run):
    _, calls = run(
        f"{DECODE}import sys; sys.path.insert(0, {str(ROOT / 'tests/python')!r})\n"
        "from support import DLPackView\n"
        "arrays = enumerate([q, *cache, q], 1)\n"
        "q, k, v, out = (DLPackView(array, address << 32, (10, 0)) for address, array in arrays)\n"
        "ck.attention_kvcache(q, k, v, [8, 3], block_table=[[1], [0]], sinks=[0] * 4, out=out)"
    )
    launched = [call["kernel"].split("_")[0] for call in named(calls, "hipModuleLaunchKernel")]
    assert launched == ["upload", "upload", "upload", "attention"]
    assert not [call for call in calls if "Memcpy" in call["name"] or "Sync" in call["name"]]
    assert len(named(calls, "hipMallocFromPoolAsync")) == len(named(calls, "hipFreeAsync"))


@pytest.mark.parametrize(("options", "there", "back"), [("", 3, 1), ("k_new=q, v_new=q", 5, 3)])
def test_a_host_cache_comes_back_only_if_it_was_appended_to(run, options, there, back):
    _, calls = run(
        f"{DECODE}ck.attention_kvcache(q, cache[:, 0], cache[:, 1], 3, device='gpu', {options})"
    )
    assert len(named(calls, "hipMemcpyHtoDAsync")) == there
    assert len(named(calls, "hipMemcpyDtoHAsync")) == back
