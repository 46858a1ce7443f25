"""conv_utils and grouped_conv_utils, as CK's scripts call them."""

import json
import math
import pickle
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from support import GPU, ROOT, needs_gpu, run_python, small_integers

import ck_tile_py as ck
from ck_tile_py import _conv
from ck_tile_py.compat import SubstitutionWarning, _execution
from ck_tile_py.compat import conv_utils as cu
from ck_tile_py.compat import grouped_conv_utils as gu

SMALL = gu.GroupedConvKernelConfig(tile_m=64, tile_n=64, tile_k=64)
SMALL_NAME = "conv_gfx942_fp16_rcr_compv4_cshuffle_intrawave_64x64x64_2x2x1_32x32x16"
SIZES = {"N": 2, "C": 8, "K": 16, "Hi": 6, "Wi": 7, "pad_h": 1}
PLAIN = gu.GroupedConvProblem(**SIZES)
DIRECTIONS = ["forward", "bwd_data", "bwd_weight"]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def device(monkeypatch):
    """Sets where kernels run. On the CPU, nothing needs compiling."""
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    yield lambda name: monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", name)
    cu.cleanup_conv()


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each `ck.conv`."""
    seen, conv = [], _conv.conv

    def recording(x, w, **keywords):
        seen.append(keywords)
        return conv(x, w, **keywords)

    monkeypatch.setattr(_conv, "conv", recording)
    return seen


def case(p, dtype="fp16"):
    """The operands and the exact result, in CK's shapes."""
    shapes = p.input_shape(), p.weight_shape(), p.output_shape()
    x, w, dy = (small_integers(shape, dtype, seed) for seed, shape in enumerate(shapes))
    axes = slice(x.ndim == 5, None)
    geometry = {
        "stride": (p.stride_d, p.stride_h, p.stride_w)[axes],
        "padding": (p.pad_d, p.pad_h, p.pad_w)[axes],
        "dilation": (p.dilation_d, p.dilation_h, p.dilation_w)[axes],
        "groups": p.G,
    }
    a, b, c = (
        x.reshape(*x.shape[:-2], -1),
        w.reshape(-1, *w.shape[2:]),
        dy.reshape(*dy.shape[:-2], -1),
    )
    if p.direction == "forward":
        return x, w, ck.reference.conv(a, b, **geometry).reshape(dy.shape)
    if p.direction == "bwd_data":
        return dy, w, ck.reference.conv_backward_data(c, b, a.shape, **geometry).reshape(x.shape)
    return x, dy, ck.reference.conv_backward_weight(a, c, b.shape, **geometry).reshape(w.shape)


def runner_of(*configs):
    registry = gu.GroupedConvRegistry()
    for config in configs:
        registry.add(config)
    (runner,) = registry.build().values()
    return runner


def refused(message):
    return pytest.warns(RuntimeWarning, match=f"did not run: .*{re.escape(message)}")


def older_config(**signature):
    return cu.ConvKernelConfig(cu.ConvSignature(**signature), cu.ConvAlgorithm().tile(64, 64, 64))


def test_problems_have_cks_sizes():
    sizes = {"N": 2, "G": 2, "Di": 5, "Z": 2, "stride_h": 2, "pad_h": 1, "dilation_w": 3}
    new, old = gu.GroupedConvProblem(**sizes), cu.ConvProblem(**sizes)
    assert (new.Do, new.Ho, new.Wo) == (old.Do, old.Ho, old.Wo) == (4, 14, 22)
    assert new.input_shape() == (2, 5, 28, 28, 2, 32)
    assert new.weight_shape() == (2, 64, 2, 3, 3, 32)
    assert new.output_shape() == (2, 4, 14, 22, 2, 64)
    assert (old.input_size(), old.filter_size()) == ((2, 64, 5, 28, 28), (128, 32, 2, 3, 3))
    assert old.output_size() == (2, 128, 4, 14, 22)
    assert new.flops == old.flops_3d == 8 * old.flops == 2 * 2 * 128 * 4 * 14 * 22 * 32 * 18
    assert new.is_3d is old.is_3d() is True and new.ndim_spatial == 3
    assert cu.ConvProblem(Y=1, X=1).is_pointwise() and not old.is_pointwise()
    assert cu.ConvProblem(G=64, K=64).is_depthwise() and not old.is_depthwise()
    with pytest.raises(ValueError, match="C is 64, but must be divisible by G, 3"):
        gu.GroupedConvProblem(G=3)


def test_configs_have_cks_names():
    config = gu.GroupedConvKernelConfig("2d_bwdw", num_groups_to_merge=2, two_stage=True)
    assert config.name == "grouped_conv_bwd_weight_fp16_2d_1x128x128_compv4_intrawave_gm2_2stage"
    assert (config.wave_str, config.warp_str, config.vec_str) == ("2x2x1", "32x32x16", "4x8x8")
    assert "1x128x128" in gu.format_grouped_conv_summary(config.to_dict())
    assert pickle.loads(pickle.dumps(config)) == config
    assert b"compat.grouped_conv_utils" in pickle.dumps(config)

    kernels = cu.ConvKernelSet().add_simple("bf16", "nhwc", "bwd_data", 64, 32)
    signature = cu.ConvSignature(direction=cu.ConvDirection.FORWARD).dtype(cu.DataType.FP32)
    kernels.merge(cu.ConvKernelSet().add(signature, cu.ConvAlgorithm().wave(4, 1).tile(1, 32, 16)))
    signature.num_dims = 3
    names = ["conv_bwdd_bf16_2d_compv4_64x32", "conv_fwd_fp32_2d_compv4_32x16"]
    assert [each.name() for each in kernels] == names
    assert "4x1x1" in kernels.configs[1].detailed()
    assert cu.create_conv3d_fwd_config().name() == "conv_fwd_fp16_3d_compv3_64x64"


@pytest.mark.parametrize("where", ["cpu", GPU])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_both_runners_take_every_geometry(device, where, direction):
    device(where)
    for changes in (
        {"G": 2, "stride_h": 2, "dilation_w": 2, "pad_w": 2},
        {"G": 8, "K": 8},
        {"Di": 4, "Z": 2, "stride_d": 2, "pad_d": 1},
        {"Hi": 1, "Y": 1, "pad_h": 0},
    ):
        sizes = {**SIZES, **changes, "direction": direction}
        a, b, expected = case(problem := gu.GroupedConvProblem(**sizes))
        result = gu.GpuGroupedConvRunner().run(a, b, problem)
        assert result.output.dtype == np.float16 and np.array_equal(result.output, expected)
        assert result.device.startswith(where) and result.kernel == ck.last_kernel()
        assert result.tflops == pytest.approx(problem.flops / result.time_ms / 1e9)

        out = np.full(expected.shape, np.nan, np.float32)
        older = cu.GpuConvRunner(warmup=0, repeat=1).run(a, b, cu.ConvProblem(**sizes), out)
        assert older["output"] is out and np.array_equal(out, expected)


def test_the_configured_kernel_runs_in_the_simulator(device, calls):
    device("sim")
    x, w, expected = case(PLAIN)
    runner = runner_of(SMALL)
    assert runner.lib.kernel_names() == [SMALL_NAME]
    result = runner.run(x, w, replace(PLAIN, split_k=2))
    assert np.array_equal(result.output, expected) and calls[0]["schedule"] == ck.SplitK(2)
    assert (result.kernel_name, result.device) == (SMALL_NAME, "sim:gfx942")
    assert math.isnan(result.time_ms) and math.isnan(result.tflops)

    printed = run_python(
        "from ck_tile_py.compat.grouped_conv_utils import GpuGroupedConvRunner\n"
        f"print(*GpuGroupedConvRunner({runner.library_path!r}).lib.kernel_names())"
    )
    assert printed.strip() == SMALL_NAME


def test_a_problem_too_large_for_the_simulator_runs_on_the_cpu(device):
    device("sim")
    problem = gu.GroupedConvProblem(N=2, C=256, K=512, Hi=34, Wi=34)
    x, w = np.ones(problem.input_shape(), np.float16), np.ones(problem.weight_shape(), np.float16)
    with pytest.warns(SubstitutionWarning, match="too large for the simulator"):
        result = runner_of(SMALL).run(x, w, problem)
    assert result.device == "cpu" and "cpu" in result.kernel_name and result.time_ms > 0
    assert (result.output == 9 * 256).all()


@needs_gpu
def test_a_config_runs_on_its_own_gpu_and_yields_on_another(device):
    device("gpu")
    arch, (x, w, expected) = ck.devices()[1].arch, case(PLAIN)
    # Every GPU has this warp tile.
    runner = runner_of(replace(SMALL, arch=arch, warp_tile_m=16, warp_tile_n=16))
    result = runner.run(x, w, PLAIN)
    assert [result.kernel_name] == runner.lib.kernel_names() and result.time_ms > 0
    assert np.array_equal(result.output, expected)
    with pytest.warns(SubstitutionWarning, match=f"the GPU is {arch}"):
        other = runner_of(replace(SMALL, arch="gfx1100" if arch == "gfx942" else "gfx942"))
        result = other.run(x, w, PLAIN)
    assert result.kernel.arch == arch and np.array_equal(result.output, expected)


def test_the_configs_type_counts_however_the_script_keeps_it():
    x, w, expected = case(PLAIN, "bf16")
    runner = runner_of(replace(SMALL, dtype="bf16"))
    for kept in (x.dtype, np.float16, np.float64):
        result = runner.run(x.astype(kept), w.astype(kept), PLAIN)
        assert "bf16" in result.kernel_name and result.output.dtype == kept
        assert np.array_equal(result.output.astype(np.float64), expected)
    bits = runner.run(x.view(np.uint16), w.view(np.uint16), PLAIN).output
    assert np.array_equal(bits.view(x.dtype).astype(np.float64), expected)
    with refused("bits of bf16"):
        assert "bits of bf16" in runner_of(SMALL).run(x.view(np.uint16), w, PLAIN).error


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_layout_decides_where_the_shapes_do_not(direction):
    problem = gu.GroupedConvProblem(
        N=2, C=3, K=3, Hi=3, Wi=3, pad_h=1, pad_w=1, direction=direction
    )
    a, b, expected = (each.reshape(-1, 3, 3, 3) for each in case(problem))
    config = replace(SMALL, variant=direction)
    assert np.array_equal(runner_of(config).run(a, b, problem).output.squeeze(), expected)
    first = [np.moveaxis(each, -1, 1).copy() for each in (a, b, expected)]
    result = runner_of(replace(config, layout="ngchw")).run(*first[:2], problem)
    assert np.array_equal(result.output, first[2])


def test_arrays_may_have_any_of_cks_shapes():
    problem = replace(PLAIN, G=2, Hi=1, Y=1, pad_h=0)
    (x, w, expected), runner = case(problem), gu.GpuGroupedConvRunner()
    for a, b in ((x[:, 0], w[:, :, 0]), (x.ravel(), w.ravel()), (x.reshape(2, 1, 7, 8), w)):
        assert np.array_equal(runner.run(a, b, problem).output, expected)
    result = runner.run(x.transpose(0, 3, 4, 1, 2), w.transpose(0, 1, 4, 2, 3), problem)
    assert np.array_equal(result.output, expected.transpose(0, 3, 4, 1, 2))


def test_a_bad_call_is_reported_and_writes_nothing():
    (x, w, expected), runner = case(PLAIN), runner_of(SMALL)
    out = np.zeros(expected.shape, np.float16)
    for arguments, message in (
        ((x[1:], w, PLAIN, out), "input_np has shape (1, 6, 7, 1, 8), but the problem needs (2,"),
        ((x, w, PLAIN, out[1:]), "output_np has shape"),
        ((x, w, PLAIN, out.astype(np.int32)), "output_np has type int32"),
        ((x, w, replace(PLAIN, direction="bwdd"), out), "no kernel for it, only forward"),
        ((x, w, replace(PLAIN, direction="up"), out), "direction is 'up'"),
        ((x, w, replace(PLAIN, stride_h=0), out), "stride"),
    ):
        with refused(message):
            result = runner.run(*arguments)
        assert not result.success and message in result.error and not out.any()


def test_a_registry_selects_and_its_runner_has_every_kernel(device):
    large = replace(SMALL, tile_m=128, tile_n=128, pipeline="compv3")
    registry = gu.GroupedConvRegistry("tiles")
    for config in (replace(SMALL, ndim_spatial=3), SMALL, large, replace(SMALL, variant="bwdd")):
        registry.add(config)
    assert registry.select(PLAIN) is SMALL
    assert registry.select(PLAIN, lambda problem: ["256x", "128x128", "64x64"]) is large
    assert registry.select(replace(PLAIN, direction="bwd_weight")) is None
    assert [len(registry.filter_by_variant("fwd")), len(registry.filter_by_arch("gfx950"))] == [
        3,
        0,
    ]
    runners = registry.build()
    assert list(runners) == [("forward", 3), ("forward", 2), ("bwd_data", 2)]

    device("sim")
    (x, w, expected), runner = case(PLAIN), runners["forward", 2]
    assert runner.run(x, w, PLAIN).kernel_name == SMALL_NAME
    result = runner.run(x, w, PLAIN, kernel=large)
    assert "compv3_cshuffle_intrawave_128x128x64" in result.kernel_name
    assert np.array_equal(result.output, expected)
    with refused("lacks"):
        assert "lacks" in runner.run(x, w, PLAIN, kernel=replace(SMALL, pipeline="mem")).error


def test_json_loses_nothing_and_other_forms_are_refused():
    registry = gu.GroupedConvRegistry("saved")
    registry.add(replace(SMALL, pad_k=False, split_image=True, vector_size_a=2, wave_m=1))
    registry.add(replace(SMALL, variant="bwd_data", dtype="bf16", arch="gfx950"))
    text = registry.to_json()
    again = gu.GroupedConvRegistry.from_json(text)
    assert (again.name, again.kernels) == ("saved", registry.kernels)
    assert json.loads(text)["kernels"][1]["algorithm"]["wave"] == "2x2x1"
    assert [each.op for each in ck.Registry.from_json(text)] == ["conv", "conv_backward_data"]
    assert not gu.GroupedConvRegistry.from_json(gu.GroupedConvRegistry().to_json()).kernels

    files = ROOT / "tests/python/kernel_files"
    assert gu.GroupedConvRegistry.from_json((files / "ck_conv_registry.json").read_text()).kernels
    for name in ("ck_full_export", "ck_conv_sweep", "set_v1"):
        with pytest.raises(ck.ConfigError):
            gu.GroupedConvRegistry.from_json((files / f"{name}.json").read_text())


def test_cks_nominal_tile_is_valid_and_fitted():
    result = gu.validate_grouped_conv_config(gu.get_grouped_conv_default_config().to_dict())
    assert result.is_valid and "tile_k: 128 -> 64" in result.warnings[1]
    rdna = gu.GroupedConvKernelConfig(arch="gfx1100", warp_tile_m=16, warp_tile_n=16)
    for config in (gu.GroupedConvKernelConfig(), rdna):
        (name,) = runner_of(config).lib.kernel_names()
        assert "_compv4_" in name and "x128x" in name and "_2x2x1_" in name


def test_corrections_change_only_what_is_wrong():
    given = replace(SMALL, tile_m=70, pipeline="compv3", scheduler="interwave").to_dict()
    result = gu.validate_grouped_conv_config(given)
    assert not result.is_valid and result.suggested_fixes == {
        "tile_m": 64,
        "scheduler": "intrawave",
    }
    corrected, result = gu.auto_correct_grouped_conv_config(given)
    assert result.is_valid and corrected == replace(SMALL, pipeline="compv3").to_dict()
    assert given["tile_config"]["tile_m"] == [70]

    # `warp_m` is the warp tile beside `wave_m`, and counts waves beside `warp_tile_m`.
    for tile, fix in (
        ({"tile_n": 1, "tile_k": 64, "tile_c": 64, "wave_m": 2, "warp_m": 64}, {"warp_m": 32}),
        ({"warp_m": 2, "warp_k": 2, "warp_tile_m": 32}, {"warp_k": 1}),
    ):
        other = {**SMALL.to_dict(), "tile_config": tile}
        assert gu.auto_correct_grouped_conv_config(other)[0]["tile_config"] == tile | fix
    for key, value in (("variant", "up"), ("ndim_spatial", 4), ("arch", "x"), ("dtype", "int8")):
        (error,) = gu.validate_grouped_conv_config({**SMALL.to_dict(), key: value}).errors
        assert repr(value) in error
    assert "Missing required key: arch" in gu.validate_grouped_conv_config({}).errors

    assert cu.validate_conv_config().is_valid and not cu.auto_correct_conv_config()[1]
    values, is_changed, reasons = cu.auto_correct_conv_config(warp_k=12, wave_m=4, wave_n=1)
    assert is_changed and len(reasons) == 1 and cu.validate_conv_config(**values).is_valid
    assert (values["wave_m"], values["wave_n"], values["warp_m"]) == (4, 1, 32)
    with pytest.raises(ck.ConfigError, match="gfx9000"):
        cu.auto_correct_conv_config(arch="gfx9000")


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_older_validation_takes_a_direction(direction):
    assert cu.validate_conv_config(direction=direction).is_valid
    values, _, _ = cu.auto_correct_conv_config(scheduler="interwave", direction=direction)
    assert (values["scheduler"], values["direction"]) == ("intrawave", direction)
    assert "direction is 'up'" in cu.validate_conv_config(direction="up").errors[0]


def test_a_correction_that_no_result_carries_is_a_warning():
    with pytest.warns(SubstitutionWarning, match="pipeline: 'compv5' -> 'compv"):
        runner_of(replace(SMALL, pipeline="compv5"))

    registry, config = cu.ConvRegistry(), older_config()
    config.algorithm.scheduler = "interwave"
    registry.register_kernel(config)
    with pytest.warns(SubstitutionWarning, match="scheduler: 'interwave' -> 'intrawave'"):
        assert cu.ConvDispatcher(registry).is_supported(PLAIN)


def test_a_failed_build_gives_no_runner(device, monkeypatch):
    def fail(kernels, **options):
        if kernels:
            raise ck.BuildError("no compiler")

    device("sim")
    monkeypatch.setattr(_execution, "compile_all", fail)
    with pytest.warns(UserWarning) as caught:
        paths = gu.setup_multiple_grouped_conv_dispatchers([replace(SMALL, dtype="fp8"), SMALL])
    assert paths == [None, None]
    assert "8-bit" in str(caught[0].message) and "no compiler" in str(caught[1].message)
    setup = cu.setup_conv_dispatcher(verbose=False)
    assert (setup.success, setup.dispatcher, setup.error) == (False, None, "no compiler")


def test_libraries_of_two_targets_differ_and_foreign_ones_are_refused(tmp_path):
    configs = [SMALL, replace(SMALL, arch="gfx950")]
    first, second = gu.setup_multiple_grouped_conv_dispatchers(configs, verbose=False)
    assert first != second and "gfx950" in gu.GpuGroupedConvRunner(second).lib.kernel_names()[0]
    newer = first.read_bytes().replace(b'"format_version": 1', b'"format_version": 9')
    for content, message in ((b"\x7fELF\xff", "cannot be loaded"), (newer, "upgrade")):
        (path := tmp_path / "lib.so").write_bytes(content)
        runner = gu.GpuGroupedConvRunner(path)
        assert not runner.is_available() and message in runner.get_init_error()
        with refused(message):
            assert message in cu.GpuConvRunner(path).run(*case(PLAIN)[:2], PLAIN)["error"]


def test_the_older_runner_takes_the_kernel_that_was_generated(device, tmp_path):
    device("sim")
    result = cu.EnhancedConvCodegenRunner().generate_from_config(older_config(), tmp_path)
    assert result.success and SMALL_NAME in result.kernel_path.read_text()
    assert list(tmp_path.iterdir()) == [result.kernel_path]
    (x, w, expected), problem = case(PLAIN), cu.ConvProblem(**SIZES)
    ran = cu.GpuConvRunner().run(x, w, problem)
    assert (ran["kernel_name"], ran["device"]) == (SMALL_NAME, "sim:gfx942")
    assert np.array_equal(ran["output"], expected) and math.isnan(ran["time_ms"])

    out, library = np.zeros(expected.shape, np.float16), cu.ConvDispatcherLib.find()
    if len(ck.devices()) == 1:
        assert math.isnan(library.run(*(each.ctypes.data for each in (x, w, out)), problem))
        assert np.array_equal(out, expected) and ck.last_kernel().name == SMALL_NAME

    device("cpu")
    with pytest.warns(SubstitutionWarning, match=r"not for this call's type \(fp32\)"):
        assert "fp32" in cu.run_conv_on_gpu(x.astype(np.float32), w, problem)["kernel_name"]
    cu.reset_for_conv_example()
    assert cu.run_conv_example(problem, "fp32", verbose=False)["success"]


@needs_gpu
def test_a_library_takes_the_gpus_addresses(device):
    torch = pytest.importorskip("torch")
    device("gpu")
    x, w, expected = case(PLAIN)
    tensors = [torch.from_numpy(each).cuda() for each in (x, w, np.zeros_like(expected, x.dtype))]
    assert cu.ConvDispatcherLib.find().run(*(each.data_ptr() for each in tensors), PLAIN) > 0
    assert np.array_equal(tensors[2].cpu().numpy(), expected)


def test_generated_sources_are_found_and_deleted(tuning_folder):
    kernels = cu.ConvKernelSet().add_simple("fp16", "nhwc", "bwd_data", 64, 32)
    sought = {"conv_type": "bwd_data", "pipeline": "compv4", "tile_k": 64, "tile_c": 32}
    assert cu.find_matching_conv_kernel_header(**sought) is None
    paths = cu.ConvCodegenRunner().generate_set(kernels)
    assert paths == [cu.find_matching_conv_kernel_header(**sought)]
    assert cu.find_matching_conv_kernel_header(**sought, wave_m=4, wave_n=1) is None
    assert cu.cleanup_generated_conv_kernels() == 1 and not paths[0].exists()


def test_a_bias_and_a_clamp_are_applied(calls):
    config = older_config(out_element_op="bias_clamp")
    config.algorithm = replace(config.algorithm, clamp_min=-3, clamp_max=5, split_k=3)
    registry = cu.ConvRegistry()
    registry.register_kernel(config)
    (x, w, expected), bias = case(PLAIN), np.arange(16.0)
    result = cu.ConvDispatcher(registry).run(x, w, PLAIN, bias=bias)
    assert np.array_equal(result["output"], np.clip(expected + bias, -3, 5))
    assert calls[0]["schedule"] == ck.SplitK(3)
    with refused("bias is None"):
        assert "bias is None" in cu.ConvDispatcher(registry).run(x, w, PLAIN)["error"]


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ({"dtype_in": "fp8"}, "8-bit"),
        ({"dtype_wei": "int4"}, "4-bit"),
        ({"dtype_out": "fp32"}, "mixes"),
        ({"dtype_acc": "fp16"}, "dtype_acc"),
        ({"out_element_op": "bilinear"}, "bilinear"),
        ({"in_element_op": "bias"}, "in_element_op"),
        ({"out_element_op": "bias", "direction": "bwd_data"}, "gradient"),
        ({"layout": "gnhwc"}, "gnhwc"),
    ],
)
def test_what_we_lack_is_refused_by_name(signature, message, tmp_path):
    result = cu.EnhancedConvCodegenRunner().generate_from_config(
        older_config(**signature), tmp_path
    )
    assert not result.success and message in result.stderr and not list(tmp_path.iterdir())


def test_the_older_dispatcher_chooses_from_its_registry():
    registry, tiles = cu.ConvRegistry(name="mine"), [(256, 256, 32), (64, 64, 64)]
    dispatcher = cu.ConvDispatcher(registry)
    assert not dispatcher.is_supported(PLAIN)
    for tile in tiles:
        registry.register_kernel(cu.ConvKernelConfig(algorithm=cu.ConvAlgorithm(*tile).wave(2, 2)))
    huge = cu.ConvProblem(N=256, C=512, K=512)
    assert dispatcher.select_kernel(PLAIN) == "conv_fwd_fp16_2d_compv4_64x64"
    assert dispatcher.select_kernel(huge) == "conv_fwd_fp16_2d_compv4_256x32"
    assert dispatcher.select_kernel(replace(huge, direction="bwd_data")) is None


def test_the_older_setups_correct_or_refuse():
    options = {"direction": "bwd_weight", "scheduler": "interwave", "verbose": False}
    setup = cu.setup_conv_dispatcher_enhanced(**options)
    assert setup.config.algorithm.scheduler == "intrawave" and setup.kernel_header.is_file()
    assert setup.lib.has_bwd_weight() and not setup.lib.has_forward()
    x, dy, expected = case(replace(PLAIN, direction="bwd_weight"))
    result = cu.GpuConvBwdWeightRunner().run(x, dy, cu.ConvProblem(**SIZES))
    assert np.array_equal(result["output"], expected)
    strict = cu.setup_conv_dispatcher_enhanced(**options, auto_correct=False)
    assert not strict.success and "interwave" in strict.error


def test_the_older_runners_timing_has_its_effect(monkeypatch):
    seen, benchmark = [], _execution.benchmark
    monkeypatch.setattr(_execution, "benchmark", lambda *a: seen.append(a[1:]) or benchmark(a[0]))
    x, w = cu.generate_conv_test_data(problem := cu.ConvProblem(**SIZES), seed=1)
    assert cu.GpuConvRunner(warmup=3, repeat=7, rotating_count=2).run(x, w, problem)["success"]
    assert seen == [(2, 7, "cpu", True)]


def test_the_validator_sees_a_wrong_element():
    (x, w, expected), validator = case(PLAIN), cu.ConvValidator()
    reference = validator.reference_conv2d_forward(x[:, :, :, 0], w[0], padding=(1, 0))
    assert validator.check(reference, expected[:, :, :, 0])["passed"]
    reference[0, 0, 0, 0] += 1
    report = validator.check(reference, expected[:, :, :, 0])
    assert (report["passed"], report["max_abs_diff"]) == (False, 1)
    assert not validator.check(reference, expected)["passed"]


def test_the_other_arrays_decide_an_operand_s_layout():
    problem = cu.ConvProblem(C=8, K=4, Hi=8, Wi=8)
    x, w = (small_integers(s, "fp16") for s in (problem.input_size(), problem.filter_size()))
    result = cu.GpuConvRunner().run(x, w, problem)
    assert np.array_equal(result["output"], ck.reference.conv(x, w, layout="nchw"))
    with refused("stride_d is 0"):
        cu.GpuConvRunner().run(x, w, replace(problem, stride_d=0))


def test_the_older_runner_says_when_it_passes_over_the_last_config(tmp_path):
    (x, w, expected), problem = case(PLAIN), cu.ConvProblem(**SIZES)
    for operation, words in [("passthrough", None), ("bias", "bias differs"), ("scale", "not gen")]:
        config = older_config(out_element_op=operation)
        cu.EnhancedConvCodegenRunner().generate_from_config(config, tmp_path)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert np.array_equal(cu.GpuConvRunner().run(x, w, problem)["output"], expected)
        assert words in str(caught[0].message) if words else not caught
