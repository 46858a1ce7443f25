"""ck-tile generate."""

import importlib.util
import shutil
import subprocess

import pytest
from driver_support import ck_tile, report

import ck_tile_py as ck
from ck_tile_py._generator.instance import recipe_of

pytestmark = pytest.mark.filterwarnings("always")


def configs(words):
    names = [each["name"] for each in report(f"generate --list {words}")["kernels"]]
    return [kernel.config for kernel in ck.Registry().add(names)]


def test_the_sources_of_a_convolution_and_their_registry(tmp_path):
    words = "--datatype fp16 --variant forward --ndim-spatial 2 --arch gfx942"
    text = ck_tile(f"generate --output-dir {tmp_path}/new {words}").stdout
    kernels = ck.Registry.load(tmp_path / "new/kernels.json")
    found = ck.explain(ck.ConvProblem((1, 9, 9, 8), (8, 3, 3, 8)), "gfx942")
    assert {each.kernel for each in found.ranking} <= set(kernels)
    assert len(kernels) == len(list(tmp_path.glob("new/*.hip")))
    for kernel in kernels:
        path = tmp_path / f"new/{kernel.name}.hip"
        assert kernel.name.startswith("conv_gfx942_fp16_") and str(path) in text
        assert path.read_text() == recipe_of(kernel.config).source


@pytest.mark.parametrize(
    ("arch", "suffix", "has_compiler"),
    [
        ("gfx950", "hsaco", importlib.util.find_spec("ziglang")),
        ("sm_90a", "cubin", shutil.which("nvcc")),
    ],
)
def test_the_script_compiles_them(tmp_path, arch, suffix, has_compiler):
    if not has_compiler:
        pytest.skip(f"needs a compiler for {arch}")
    folder = tmp_path / "a folder"
    words = f"--arch {arch} --variant bwd_data --pipeline direct_depthwise"
    (entry,) = report(f"generate -o '{folder}' {words}")["kernels"]
    subprocess.run([folder / "build.sh"], check=True, capture_output=True)
    code = (folder / f"{entry['name']}.{suffix}").read_bytes()
    assert code.startswith(b"\x7fELF") and entry["name"].encode() in code


def test_without_a_compiler_the_sources_are_written_and_the_script_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("CK_TILE_HIP_COMPILER", "no-such-clang")
    assert "leaves out gfx942" in ck_tile(f"generate -o {tmp_path} --op add -a gfx942").output
    assert list(tmp_path.glob("add_gfx942_fp16*.hip"))
    assert subprocess.run([tmp_path / "build.sh"], capture_output=True).returncode == 1


@pytest.mark.parametrize(
    ("words", "field", "values"),
    [
        ("", "op", {"gemm"}),
        ("--ndim-spatial 1", "op", {"conv"}),
        ("-v bwd_data bwd_weight", "op", {"conv_backward_data", "conv_backward_weight"}),
        ("--op attention --variant forward bwd", "op", {"attention", "attention_backward"}),
        ("--op attention_kvcache add", "op", {"attention_kvcache", "add"}),
        ("--variant preshuffle", "pipeline", {"preshuffle"}),
        ("--datatype bf16 fp32,fp8", "dtype", {"bf16", "fp32", "fp8_fnuz"}),
        ("--variants standard multi_d --layout rcrr", "layout", {"rcr"}),
        ("--preselected bf16_rrr_essential --datatype bf16", "dtype", {"bf16"}),
        ("--preselected fp16_rcr_compute", "tile_m", {256}),
        ("--variant forward --tile 1x128x128 --pipeline compv4", "tile_m", {128}),
        ("--layout crr", "layout", {"crr"}),
        ("--gpu-target gfx1201 --device sim:gfx950", "arch", {"gfx942", "gfx950", "gfx1201"}),
        ("--tile 64x128x32 --warp-m 1", "tile_n", {128}),
        ("--tile 64x128x32 --warp-m 1", "wave_m", {1}),
        ("--pipeline mem --scheduler '*'", "scheduler", {"intrawave", "interwave"}),
        ("--op attention --head-dim 64 --score-terms", "score_terms", {True}),
    ],
)
def test_each_flag_chooses(words, field, values):
    assert {getattr(config, field) for config in configs(f"--arch gfx942 {words}")} == values


def test_three_dimensions_leave_out_the_direct_kernels():
    flat, deep = (set(configs(f"--arch gfx942 -n {n}")) for n in (2, 3))
    assert deep and deep < flat
    assert {config.pipeline[:7] for config in flat - deep} == {"direct_"}


def test_a_file_of_kernels_and_a_correction(tmp_path):
    (tmp_path / "ck.json").write_text('{"tile_config": {"tile_m": [64, 128]}}')
    found = configs(f"--config {tmp_path}/ck.json --arch gfx950")
    assert [(config.arch, config.tile_m) for config in found] == [("gfx950", 64), ("gfx950", 128)]
    found = configs(f"--config {tmp_path}/ck.json -a gfx950 -d fp16 bf16 --layout rrr -v multi_d")
    assert {(config.dtype, config.layout, config.tile_m) for config in found} == {
        (dtype, "rrr", size) for dtype in ("fp16", "bf16") for size in (64, 128)
    }
    assert configs(f"--config {tmp_path}/ck.json -v bwd_data")[0].op == "conv_backward_data"
    (tmp_path / "ck.json").write_text('{"tile_config": {}, "layout": "rcr"}')
    refusal = ck_tile(f"generate --list --config {tmp_path}/ck.json --layout rrr", 2)
    assert "only a sweep that lacks it" in refusal.output
    assert "Warning: corrected tile_m: 100 ->" in ck_tile("generate --list --tile-m 100").output


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--arch cpu", 2, "with no sources"),
        ("--variant multi_abd", 2, "'multi_abd' is not supported"),
        ("--op gemm --variant bwd_data", 2, "is of conv, but --op is gemm"),
        ("--preselected fp16_rcr_all --layout rrr", 2, "but the preset is fp16_rcr_all"),
        ("--preselected fp16_rcr_all --pipeline mem", 2, "so --pipeline cannot"),
        ("--preselected best", 1, "must be like 'fp16_rcr_essential'"),
        ("--op gemm --ndim-spatial 2", 2, "is of convolution"),
        ("--variant forward --datatype int8", 1, "dtype is 'int8'"),
        ("-n 3 --pipeline direct_stem", 1, "no GPU kernel matches"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, words, status, message):
    assert message in ck_tile(f"generate -o {tmp_path}/new {words}", status).output
    assert not any(tmp_path.iterdir())
