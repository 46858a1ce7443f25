"""ctypes_utils and gemm_utils, as CK's scripts call them."""

import dataclasses
import importlib.util
import json
import math
import pickle

import numpy as np
import pytest
from support import ROOT, compile_library, draw, needs_gpu, run_python, small_integers

import ck_tile_py as ck
from ck_tile_py import _gemm
from ck_tile_py._interop import numpy_dtype
from ck_tile_py.compat import SubstitutionWarning, _execution
from ck_tile_py.compat import ctypes_utils as cu
from ck_tile_py.compat import gemm_utils as gu
from ck_tile_py.compat._gemm_correction import EPILOGUES

M, N, K = 70, 40, 96
SMALL = {"tile_m": 64, "tile_n": 64}
DEFAULT_NAME = (
    "gemm_fp16_rcr_compv4_cshuffle_intrawave_True_True_True_False_128x128x32_2x2x1_32x32x16"
)
A, B = draw((M, K), "fp16", 1), draw((K, N), "fp16", 2)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "sim")


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each `ck.gemm`."""
    seen, gemm = [], _gemm.gemm

    def recording(a, b, **keywords):
        seen.append({"a": a, "b": b, **keywords})
        return gemm(a, b, **keywords)

    monkeypatch.setattr(_gemm, "gemm", recording)
    return seen


def set_up(**fields):
    setup = cu.setup_gemm_dispatcher(cu.KernelConfig(**fields), verbose=False)
    assert setup.success, setup.error
    return setup


def library(**fields):
    [path] = gu.setup_multiple_gemm_dispatchers([gu.GemmKernelConfig(**fields)], verbose=False)
    return path


def test_the_configured_kernel_runs_in_the_simulator_and_has_no_time():
    setup = set_up(**SMALL)
    with ck.sim.record() as report:
        result = setup.dispatcher.run(A, B, M, N, K)
    assert result.success and ck.validate(ck.gemm, result.C, A, B)
    assert report.matrix_instructions == 2 * 4 * K // 8  # Two tiles of four waves.
    assert (result.device, result.kernel) == ("sim:gfx942", ck.last_kernel())
    assert "64x64x32_2x2x1_32x32x16" in result.kernel.name
    assert result.kernel_name == setup.lib.get_kernel_name() == setup.lib.select_kernel(M, N, K)
    assert math.isnan(result.time_ms) and math.isnan(result.tflops)
    assert result.kernel.name in setup.kernel_header.read_text()
    assert setup.kernel_header == cu.find_matching_kernel_header(setup.config)


def test_a_problem_too_large_for_the_simulator_runs_on_the_cpu_with_a_warning():
    a, b = draw((1, 140_000), "fp16"), draw((140_000, 1), "fp16")  # Its tile is mostly padding.
    with pytest.warns(SubstitutionWarning, match="too large for the simulator") as caught:
        result = cu.GemmRunner(set_up().lib).run(a, b)
    assert caught[0].filename == __file__
    assert result.device == "cpu" and result.kernel_name == ck.last_kernel().name
    assert result.tflops == pytest.approx(2 * 140_000 / result.time_ms / 1e9)
    assert ck.validate(ck.gemm, result.output, a, b)


@pytest.mark.parametrize(
    ("gpus", "asked", "arch", "device", "is_configured", "warns"),
    [
        ([], "", "gfx950", "sim:gfx950", True, False),
        ([], "", "sm_90a", "cpu", False, True),
        (["gfx1100", "gfx942"], "", "gfx942", "gpu:1", True, False),
        (["sm_90a"], "", "gfx942", "gpu:0", False, True),
        (["gfx1100", "gfx942"], "gpu:0", "gfx942", "gpu:0", False, True),
        (["gfx942"], "sim", "gfx942", "sim:gfx942", True, False),
        (["gfx942"], "cpu", "gfx942", "cpu", False, False),
    ],
)
def test_what_runs_where(monkeypatch, gpus, asked, arch, device, is_configured, warns):
    present = [
        ck.Device(name=f"gpu:{i}", product="", arch=each, compute_units=1)
        for i, each in enumerate(gpus)
    ]
    monkeypatch.setattr(_execution, "devices", lambda: [ck.devices()[0], *present])
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", asked)
    place = _execution.placement_of(arch)
    assert (place.device, place.is_configured, bool(place.reason)) == (device, is_configured, warns)


@pytest.mark.parametrize(("asked", "error"), [("gup", ValueError), ("gpu:99", ck.DeviceError)])
def test_a_device_that_was_asked_for_is_never_replaced(monkeypatch, asked, error):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", asked)
    with pytest.raises(error, match=asked):
        set_up()


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
def test_an_amd_gpu_runs_its_own_kernel_and_our_choice_for_anothers(tmp_path):
    log = tmp_path / "calls.jsonl"
    printed = run_python(
        "from ck_tile_py.compat.ctypes_utils import *\n"
        "for arch in (detect_gpu_arch('none'), 'gfx950'):\n"
        "    setup = setup_gemm_dispatcher(KernelConfig(gfx_arch=arch), verbose=False)\n"
        "    r = GemmRunner(setup.lib).run(np.ones((128, 64)), np.ones((64, 128)))\n"
        "    print(r.device, r.time_ms > 0, r.kernel_name, r.kernel)",
        CK_TILE_HIP_LIBRARY=compile_library(
            ROOT / "tests/cpp/hip_stand_in.cpp", tmp_path / "hip.so"
        ),
        HIP_STAND_IN_LOG=log,
        CUDA_VISIBLE_DEVICES=-1,
        CK_TILE_COMPAT_DEVICE="",
    )
    own, other = (line.split() for line in printed.splitlines())
    assert own[:3] == ["gpu:0", "True", DEFAULT_NAME]
    assert other == ["gpu:0", "True", *[other[3]] * 2] and "gfx942" in other[3]
    logged = map(json.loads, log.read_text().splitlines())
    launched = [call["kernel"] for call in logged if call["name"] == "hipModuleLaunchKernel"]
    # Each is timed at its second call, once its code is loaded.
    assert [name for name in launched if name.startswith("gemm")] == [own[3]] * 2 + [other[3]] * 2


@needs_gpu
@pytest.mark.parametrize("variant", ["standard", "stream_k", "preshuffle"])
def test_another_gpu_runs_our_choice_and_its_time_leaves_out_the_copies(monkeypatch, variant):
    monkeypatch.delenv("CK_TILE_COMPAT_DEVICE")
    other = "gfx950" if ck.devices()[1].arch == "gfx942" else "gfx942"
    dispatcher = set_up(gfx_arch=other, variant=variant).dispatcher
    a, b = small_integers((2048, 256), "fp16"), small_integers((256, 2048), "fp16")
    with pytest.warns(SubstitutionWarning, match=f"not {other}"):
        result, wall = (dispatcher.run(a, b, 2048, 2048, 256, timer=t) for t in ("gpu", "cpu"))
    assert (result.device, result.kernel.arch) == ("gpu:0", ck.devices()[1].arch)
    assert result.kernel_name == result.kernel.name
    assert np.array_equal(result.output, a.astype(np.float32) @ b.astype(np.float32))
    assert result.time_ms > 0 and wall.time_ms > 0 and result.tflops > 0


@pytest.mark.parametrize(
    ("dtypes", "layouts", "arch", "ours", "result_type"),
    [
        (("bf16", "bf16", "bf16"), ("col", "row", "row"), "gfx942", "bf16_crr", "bf16"),
        (("fp8", "bf8", "fp8"), ("row", "col", "col"), "gfx942", "bf8_fnuz", "fp16"),
        (("fp8", "fp8", "fp32"), ("row", "col", "row"), "gfx950", "gfx950_fp8_rcr", "fp32"),
        (("int8",), ("row", "row", "row"), "gfx1100", "int8_rrr", "int32"),
    ],
)
def test_types_and_layouts_are_the_configs(calls, dtypes, layouts, arch, ours, result_type):
    fields = dict(zip(("dtype_a", "dtype_b", "dtype_c"), dtypes, strict=False))
    fields |= dict(zip(("layout_a", "layout_b", "layout_c"), layouts, strict=True))
    a, b = (small_integers(shape, "fp32") for shape in [(M, K), (K, N)])
    result = set_up(**fields, **SMALL, gfx_arch=arch).dispatcher.run(a, b, M, N, K)
    assert ours in result.kernel.name and result.output.dtype == numpy_dtype(result_type)
    assert np.array_equal(result.output.astype(np.float32), a @ b)
    assert [calls[0][each].flags.c_contiguous for each in ("a", "b", "out")] == [
        layout == "row" for layout in layouts
    ]


def test_bf16_keeps_the_range_that_fp16_lacks(monkeypatch):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    runner = cu.GemmRunner(set_up(dtype_a="bf16", dtype_c="bf16").lib)
    assert runner.run([[2.0**40]], [[4.0]]).output == 2.0**42
    assert runner.run([[1.0]], [[4.0]], np.float32).output.dtype == np.float32


@pytest.mark.parametrize(
    ("a", "sizes", "error", "message"),
    [
        (A, (M, N, K + 1), ValueError, "A has shape"),
        (A, (M, -1, K), ValueError, "N is -1"),
        (A.astype(complex), (M, N, K), TypeError, "real numbers"),
    ],
)
def test_bad_operands_are_refused(a, sizes, error, message):
    with pytest.raises(error, match=message):
        set_up().dispatcher.run(a, B, *sizes)


def test_fractions_are_not_cut_to_int8():
    lib = cu.DispatcherLib([cu.KernelConfig("int8", "int8", "int32", "int32")])
    with pytest.raises(ValueError, match="int8, the kernel's type, cannot hold"):
        cu.GemmRunner(lib).run(A, B)


def test_both_spellings_of_the_warp_tile_are_one_field():
    config = cu.KernelConfig(warp_tile_m=16, warp_tile_n=16, warp_tile_k=32)
    assert config == cu.KernelConfig(warp_m=16, warp_n=16, warp_k=32)
    assert dataclasses.replace(config, warp_tile_m=32).warp_m == 32
    config.warp_tile_k = 16
    assert (config.warp_k, config.layout, config.tile_str) == (16, "rcr", "128x128x32")
    assert pickle.loads(pickle.dumps(config)) == config
    as_in_json = cu.KernelConfig(warp_m=4, warp_n=1, warp_k=1, warp_tile_m=16, warp_tile_n=16)
    assert as_in_json == cu.KernelConfig(wave_m=4, wave_n=1, warp_m=16, warp_n=16)
    with pytest.raises(ck.ConfigError, match="warp_m counts waves"):
        cu.KernelConfig(wave_m=2, warp_m=4, warp_n=1, warp_tile_m=16)


@pytest.mark.parametrize(
    ("fields", "fixes"),
    [
        ({"tile_m": 256, "tile_n": 256}, {}),
        ({"tile_m": 192, "warp_m": 16, "warp_n": 16, "warp_k": 32, "scheduler": "auto"}, {}),
        ({"tile_m": 250}, {"tile_m": 256}),
        ({"wave_k": 2}, {"wave_k": 1}),
        ({"warp_k": 12}, {"warp_k": 16}),
        ({"pipeline": "compv3", "scheduler": "interwave"}, {"scheduler": "intrawave"}),
        ({"scheduler": "interwave", "warp_k": 12}, {"scheduler": "intrawave", "warp_k": 16}),
        ({"variant": "preshuffle"}, {"pipeline": "preshufflev2"}),
        ({"dtype_a": "bf16", "dtype_acc": "fp16"}, {"dtype_b": "bf16", "dtype_acc": "fp32"}),
    ],
)
def test_correction_keeps_what_is_valid_and_takes_the_nearest_value(fields, fixes):
    config = cu.KernelConfig(**fields)
    verdict = cu.validate_kernel_config(config)
    assert (verdict.is_valid, verdict.suggested_fixes) == (not fixes, fixes)
    corrected, was_modified, lines = cu.auto_correct_kernel_config(config)
    assert corrected == cu.KernelConfig(**fields | fixes) and config == cu.KernelConfig(**fields)
    assert was_modified == bool(fixes) and [line.split(":")[0] for line in lines] == list(fixes)
    assert cu.validate_kernel_config(corrected).is_valid


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"variant": "multi_abd"}, "multi-ABD"),
        ({"variant": "batched_contraction"}, "contractions"),
        ({"dtype_a": "mxfp8"}, "MX"),
        ({"dtype_b": "pk_fp4"}, "4-bit weights"),
        ({"variant": "streamk"}, "the nearest is stream_k"),
        ({"gfx_arch": "gfx1250"}, "unknown target"),
        ({"layout_a": "diagonal"}, "layout_a"),
        ({"tile_m": [64, 128]}, "one value"),
        ({"variant": "preshuffle", "pipeline": "preshufflev2", "layout_b": "row"}, "needs rcr"),
    ],
)
def test_what_we_lack_is_refused_by_name(fields, message):
    config = cu.KernelConfig(**fields)
    setup = cu.setup_gemm_dispatcher(config, verbose=False)
    assert not setup.success and setup.dispatcher is None and message in setup.error
    assert cu.validate_kernel_config(config).errors == [setup.error]
    with pytest.warns(RuntimeWarning, match=message):
        assert gu.setup_multiple_gemm_dispatchers([config], verbose=False) == [None]


def test_a_build_that_fails_says_so_and_runs_nothing(tmp_path):
    printed = run_python(
        "from ck_tile_py.compat.ctypes_utils import *\n"
        "setup = setup_gemm_dispatcher(KernelConfig(), verbose=False)\n"
        "print(setup.success, setup.dispatcher, bool(setup.error), DispatcherLib.auto())\n"
        "lazy = setup_gemm_dispatcher(KernelConfig(), verbose=False, auto_rebuild=False)\n"
        "result = lazy.dispatcher.run([[1]], [[1]], 1, 1, 1)\n"
        "print(result.status, result.output.size, bool(result.error))",
        CXX=tmp_path / "absent",
        CK_TILE_CACHE_DIR=tmp_path,
    )
    assert printed.splitlines() == ["False None True None", "-1 0 True"]


def test_a_dispatcher_selects_among_its_own_registry():
    lib, registry = set_up().lib, cu.Registry(name="own")
    with pytest.raises(RuntimeError, match="no kernel"):
        cu.Dispatcher(registry).run(A, B, M, N, K)
    assert cu.Dispatcher(registry).select_kernel(M, N, K) is None

    registry.bind_library(lib)
    dispatcher = cu.Dispatcher(registry)
    assert (registry.kernel_count, dispatcher.select_kernel(M, N, K)) == (1, DEFAULT_NAME)
    config = cu.KernelConfig()
    for config.tile_m in (256, 64):
        config.tile_n = config.tile_m
        registry.register_kernel(config)
    assert "256x256" in dispatcher.select_kernel(8192, 8192, 8192)
    assert "64x64" in dispatcher.run(A, B, M, N, K).kernel.name
    assert dispatcher.is_supported(1, 3, 5) and not dispatcher.is_supported(1, -3, 5)

    registry.register_kernel(
        cu.KernelConfig(*["bf16"] * 3, layout_a="col", layout_b="row", **SMALL)
    )
    assert "bf16" in dispatcher.run(draw((M, K), "bf16"), B, M, N, K).kernel.name
    registry.register_kernel(cu.KernelConfig(tile_m=250))
    with pytest.warns(SubstitutionWarning, match="tile_m: 250 -> 256"):
        dispatcher.select_kernel(M, N, K)


def test_a_side_without_padding_takes_only_whole_tiles():
    setup = set_up(**SMALL, pad_n=False, pad_k=False)
    assert setup.dispatcher.is_supported(M, 128, K) and not setup.lib.is_supported(M, N, K)
    with pytest.warns(RuntimeWarning, match="N is 40, but without pad_n"):
        result = setup.dispatcher.run(A, B, M, N, K)
    assert (result.success, result.status, result.output.size) == (False, -2, 0)
    setup.registry.register_kernel(cu.KernelConfig())
    assert setup.dispatcher.select_kernel(M, N, K) == DEFAULT_NAME


def test_a_build_keeps_the_order_and_one_refusal_stops_no_other():
    registry = cu.Registry(name="all")
    for config in (cu.KernelConfig(), cu.KernelConfig("pk_fp4"), cu.KernelConfig(**SMALL)):
        registry.register_kernel(config)
    names = [setup.registry and setup.registry.name for setup in registry.build(max_workers=2)]
    assert names == ["all_0", None, "all_2"]


def test_files_of_different_targets_and_types_do_not_collide():
    configs = [
        cu.KernelConfig("fp8", b, c, gfx_arch=arch)
        for b, c, arch in [
            ("fp8", "fp16", "gfx942"),
            ("fp8", "fp16", "gfx950"),
            ("bf8", "fp16", "gfx942"),
        ]
    ]
    setups = [cu.setup_gemm_dispatcher(each, verbose=False, auto_rebuild=False) for each in configs]
    assert len({each.lib.path for each in setups}) == len({s.kernel_header for s in setups}) == 3


def test_a_library_is_loaded_from_its_path_and_exports_what_the_importer_reads(tmp_path):
    lib = cu.DispatcherLib([cu.KernelConfig(), cu.KernelConfig(tile_m=np.int64(64))])
    assert cu.DispatcherLib.load(lib.path).kernel_names == lib.kernel_names
    export = json.loads(lib.export_registry_json())
    assert export["metadata"]["total_kernels"] == 2 and export["kernels"][0]["name"] == DEFAULT_NAME
    assert export["kernels"][1]["algorithm"]["tile_shape"] == {"m": 64, "n": 128, "k": 32}
    assert [each.config.tile_m for each in ck.Registry.from_json(lib.export_json())] == [128, 64]

    path = cu.DispatcherLib.compile(tmp_path / "libdispatcher_gemm.so")
    assert cu.DispatcherLib.load(path).kernel_names == [DEFAULT_NAME]
    for content, message in [(b"\x7fELF\xff", "no library"), (b'{"format_version": 2}', "upgrade")]:
        path.write_bytes(content)
        with pytest.warns(RuntimeWarning, match=message):
            assert cu.DispatcherLib.load(path) is None


def test_a_library_file_of_format_1_opens(tmp_path):
    path = tmp_path / "lib.json"
    path.write_text('{"format_version": 1, "gemm_library": [{"gfx_arch": "gfx942", "tile_k": 32}]}')
    assert gu.GpuGemmRunner(path).kernel_name == DEFAULT_NAME


def test_run_gemm_takes_buffers_in_the_kernels_layout():
    lib = set_up(dtype_a="bf16", dtype_c="bf16", layout_a="col", layout_b="row", **SMALL).lib
    a, b, c = draw((M, K), "bf16"), draw((K, N), "bf16"), np.zeros((M, N), np.uint16)
    status, time_ms = lib.run_gemm(np.ascontiguousarray(a.T).view(np.uint16), b, c, M, N, K)
    assert status == 0 and math.isnan(time_ms)
    assert ck.validate(ck.gemm, c.view(a.dtype), a, b)
    for wrong, message in [
        (c[1:], "elements"),
        (c[:, ::-1], "contiguous"),
        (c.astype(int), "hold"),
    ]:
        with pytest.raises(ValueError, match=message):
            lib.run_gemm(a, b, wrong, M, N, K)


def test_benchmark_passes_on_its_counts_and_options(monkeypatch):
    runner = cu.GemmRunner(cu.DispatcherLib.auto())
    simulated = runner.benchmark(M, N, K)
    assert math.isnan(simulated["tflops"]) and simulated["device"] == "sim:gfx942"

    asked = []
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    monkeypatch.setattr(
        _execution, "benchmark", lambda *given: asked.append(given[1:]) or ck.benchmark(*given)
    )
    times = runner.benchmark(M, N, K, warmup=3, iterations=2, flush_cache=True)
    assert asked == [(2, 2, "cpu", True)]  # The call that gives the result warms up too.
    assert times["iterations"] == 2 and 0 < times["min_ms"] <= times["avg_ms"] <= times["max_ms"]


def test_a_preshuffled_weight_is_shuffled_once(calls):
    b = draw((K, 64), "fp16")
    weight = cu.preshuffle_weight_matrix(b, 32, 16)
    dispatcher = set_up(variant="preshuffle", **SMALL).dispatcher
    for given, values in [(weight, b), (weight, b), (weight[::-1], b[::-1]), (b, b)]:
        result = dispatcher.run(A, given, M, 64, K)
        assert "preshuffle" in result.kernel.name and ck.validate(ck.gemm, result.C, A, values)
    assert isinstance(calls[0]["b"], ck.PreshuffledWeight) and calls[0]["b"] is calls[1]["b"]
    assert (
        np.array_equal(pickle.loads(pickle.dumps(weight)), b) and type(weight.max()) is np.float16
    )
    with pytest.raises(ValueError, match="N is 40"):
        cu.preshuffle_weight_matrix(B, 32, 16)


@pytest.mark.parametrize(
    ("fields", "suffix", "schedule"),
    [
        ({}, "", ck.DataParallel()),
        ({"variant": "stream_k"}, "_streamk", ck.StreamK("atomic")),
        (
            {"variant": "stream_k", "reduction_strategy": "tree", "persistent": True},
            "_streamk_tree",
            ck.StreamK("tree", persistent=True),
        ),
    ],
)
def test_the_schedule_is_the_configs(calls, fields, suffix, schedule):
    result = gu.GpuGemmRunner(library(**fields)).run(A, B, gu.GemmProblem(M, N, K))
    assert result.kernel_name.endswith(f"32x32x16{suffix}") and calls[0]["schedule"] == schedule
    assert ck.validate(ck.gemm, result.output, A, B)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("MultiDAdd", lambda c, d: c + d[0] + d[1]),
        ("MultiDMultiply", lambda c, d: c * d[0] * d[1]),
        ("Relu", lambda c, d: np.maximum(c + d[0] + d[1], 0)),
        ("PassThrough", lambda c, d: c),
    ],
)
def test_multi_d(op, expected):
    runner = gu.GpuMultiDGemmRunner(library(variant="multi_d", elementwise_op=op, d_layout="col"))
    a, b, ds = (small_integers(shape, "fp32") for shape in [(M, K), (K, N), (2, M, N)])
    result = runner.run(a, b, list(ds), gu.MultiDGemmProblem(M, N, K))
    assert np.array_equal(result.output, expected(a @ b, ds))
    assert "_rcrc_" in result.kernel_name and result.kernel_name.endswith(f"_multid_{op}_d2")
    with pytest.raises(ValueError, match="Ds has 1"):
        runner.run(a, b, [ds[0]], gu.MultiDGemmProblem(M, N, K))


def test_groups_run_in_one_call():
    problem = gu.GroupedGemmProblem([(M, N, K), (3, 130, 8), (0, 5, 16)])
    a = [draw((m, k), "fp16") for m, _, k in problem.groups]
    b = [draw((k, n), "fp16") for _, n, k in problem.groups]
    path = library(variant="grouped")
    result = gu.GpuGroupedGemmRunner(path, "fp16", "rcr").run(a, b, problem)
    assert result.kernel_name == DEFAULT_NAME + "_grouped"
    assert ck.validate(ck.grouped_gemm, result.outputs, a, b)
    assert gu.GroupedGemmProblem.from_dict(problem.to_dict()) == problem
    with pytest.raises(ValueError, match="dtype is 'bf16'"):
        gu.GpuGroupedGemmRunner(path, "bf16")
    with pytest.raises(ck.UnsupportedError, match="multi-ABD"):
        gu.GpuMultiABDRunner(path)


def test_a_configs_other_forms_mean_the_same_kernel():
    config = gu.GemmKernelConfig(tile_m=256, wave_m=4, wave_n=1, pipeline="mem", gfx_arch="gfx942")
    [kernel] = ck.Registry.from_json(json.dumps(config.to_codegen_json()))
    assert kernel.name.endswith("mem_cshuffle_intrawave_256x128x32_4x1x1_32x32x16")
    assert config.to_dict()["wave"] == [4, 1, 1]
    assert config.to_ctypes_config() == cu.KernelConfig(
        tile_m=256, wave_m=4, wave_n=1, pipeline="mem"
    )
    assert gu.numpy_dtype_for("fp8").name == "float8_e4m3fnuz"
    assert gu.numpy_dtype_for("bf8", "gfx950").name == "float8_e5m2"


def test_the_validator_sees_errors_nan_and_wrong_shapes():
    check = cu.Validator().check
    assert check(np.float16([1, 2, np.inf]), [1, 2.5, np.inf]) == (False, 0.5, 0.5 / 3)
    assert check([1.005], [1])[0] and not check([np.nan], [np.nan])[0]
    with pytest.raises(ValueError, match="shape"):
        check(np.ones((2, 2)), np.ones(2))


def test_the_generator_writes_each_variants_sources(tmp_path):
    runner = cu.CodegenRunner(output_dir=tmp_path, datatype="bf16", gpu_target="gfx950")
    standard, preshuffle, multi_d = runner.generate_all()
    kinds = runner.categorize_kernels()
    assert standard.kernel_count == kinds["standard"] == multi_d.kernel_count > 1
    assert sorted(preshuffle.get_generated_kernels()) == kinds["preshuffle"] != []
    assert all("gemm_gfx950_bf16_rcr" in path.read_text() for path in runner.list_kernels())
    compute = runner.generate_preselected("bf16_rcr_compute").get_generated_kernels()
    assert sorted(compute) == kinds["compute"] != []
    assert "tile_m: 250 -> 256" in runner.generate_from_config(cu.KernelConfig(tile_m=250)).stdout
    for refused in (runner.generate("multi_abd"), runner.generate_preselected("fast")):
        assert not refused.success and refused.stderr


def test_cleaning_deletes_generated_sources_only(monkeypatch, tmp_path):
    monkeypatch.setenv("CK_TILE_CACHE_DIR", str(tmp_path))
    runner = cu.CodegenRunner()
    runner.generate_configs_parallel([cu.KernelConfig(), cu.KernelConfig(**SMALL)], verbose=False)
    (other := runner.output_dir / "notes.hpp").touch()
    assert [cu.cleanup_generated_kernels(keep) for keep in (True, False)] == [1, 1]
    assert other.exists()


@pytest.mark.parametrize(("dtype", "ours"), [("bf16", "bf16"), ("fp8", "fp8_fnuz")])
def test_unsigned_operands_are_bits(dtype, ours, monkeypatch):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    ones = np.ones((8, 8), numpy_dtype(ours))
    bits = ones.view(f"u{ones.itemsize}")
    dispatcher = set_up(dtype_a=dtype, dtype_b=dtype).dispatcher
    assert (dispatcher.run(bits, bits, 8, 8, 8).output == 8).all()
    with pytest.raises(TypeError, match="stands for the bits"):
        set_up().dispatcher.run(bits, bits, 8, 8, 8)


def test_no_precision_is_lost_in_silence(monkeypatch):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")

    def product(a, *configs):
        lib = cu.DispatcherLib(gu.GemmKernelConfig(**fields) for fields in configs)
        out = np.zeros((8, 8), np.float32)
        assert lib.run_gemm(a, np.eye(8, dtype=np.float32), out, 8, 8, 8)[0] == 0
        return out[0, 0]

    fp8, fp16, fp32 = ({"dtype_a": name, "dtype_b": name} for name in ("fp8", "fp16", "fp32"))
    fp8["tile_k"], fp32["tile_k"], fp32["warp_tile_k"] = 64, 16, 8
    a = np.full((8, 8), 1 + 2**-8, np.float32)
    assert product(a, fp8, fp16) == a[0, 0]
    with pytest.warns(SubstitutionWarning, match="no fp32 kernel takes the sizes"):
        assert product(a, fp32 | {"pad_m": False}, fp8) == 1
    with pytest.raises(ValueError, match="cannot hold"):
        product(256 * a, fp8)


def test_an_operation_is_applied_or_refused(monkeypatch):
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    relu, problem = {"variant": "multi_d", "elementwise_op": "Relu"}, gu.GemmProblem(M, N, K)
    assert gu.GpuGemmRunner(library(**relu, num_d_tensors=0)).run(A, B, problem).output.min() == 0
    with pytest.raises(ValueError, match="the kernel takes 2"):
        gu.GpuGemmRunner(library(**relu)).run(A, B, problem)
    with pytest.raises(ValueError, match="num_d is 5"):
        gu.GpuMultiDGemmRunner(library(**relu)).run(A, B, [A, A], gu.MultiDGemmProblem(M, N, K, 5))
    (note,) = cu.validate_kernel_config(gu.GemmKernelConfig(elementwise_op="Relu")).warnings
    assert note == "elementwise_op has no effect in the variant standard"


def test_an_export_has_the_config_s_own_signature_and_reads_back():
    configs = [
        gu.GemmKernelConfig(variant="multi_d", elementwise_op=name, dtype_c="fp32")
        for name in EPILOGUES
    ]
    text = cu.DispatcherLib([*configs, gu.GemmKernelConfig(variant="grouped")]).export_json()
    *multi, grouped = (each["signature"] for each in json.loads(text)["kernels"])
    assert [each["elementwise_op"] for each in multi] == list(EPILOGUES)
    assert (multi[0]["num_d_tensors"], multi[0]["dtype_c"], grouped["grouped"]) == (2, "fp32", True)
    assert json.loads(text)["statistics"]["by_datatype"]["fp16_fp16_fp32"] == len(configs)
    assert len(ck.Registry.from_json(text)) == 1


def test_a_config_s_other_spellings():
    assert gu.GemmKernelConfig(dtype_a=np.float16).name == DEFAULT_NAME
    config = cu.KernelConfig(warp_m=4, warp_tile_m=16, warp_tile_n=16)
    assert (config.wave_str, config.warp_m) == ("4x2x1", 16)
