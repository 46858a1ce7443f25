"""The build's settings, and what plain CMake does in a copy of the sources."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_python

import ck_tile_py as ck
from ck_tile_py._generator.build_sets import check_ops, find_sets, read_recipes
from ck_tile_py._generator.detect import amd_gpus
from ck_tile_py._generator.targets import parse_gpu_targets

needs_build_tools = pytest.mark.skipif(
    not (shutil.which("cmake") and shutil.which("ninja") and importlib.util.find_spec("ziglang")),
    reason="needs CMake, Ninja and ziglang",
)


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("gfx942;gfx950", ["gfx942", "gfx950"]),
        ("gfx942,gfx950", ["gfx942", "gfx950"]),
        ("gfx942 gfx950", ["gfx942", "gfx950"]),
        ("gfx942,,gfx942", ["gfx942"]),
        ("GFX942", ["gfx942"]),
        ("gfx942:sramecc+:xnack-", ["gfx942"]),
        ("sm_90", ["sm_90a"]),
        ("sm_90a", ["sm_90a"]),
        ("cpu", []),
        (" ", []),
    ],
)
def test_spellings_of_targets(text, targets):
    assert parse_gpu_targets(text) == targets


@pytest.mark.parametrize(
    ("text", "nearest"), [("gfx9420", "gfx942"), ("mi300", "gfx942"), ("H100", "sm_90a")]
)
def test_an_unknown_target_is_refused_with_the_nearest(text, nearest):
    with pytest.raises(ck.ConfigError, match=f"the nearest is {nearest}"):
        parse_gpu_targets(f"gfx950;{text}")


def test_amd_gpus_are_found_without_rocm(tmp_path):
    for node, version in enumerate([0, 90010, 90402, 110501]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\n"
        )
    assert amd_gpus(tmp_path) == ["gfx90a", "gfx942", "gfx1151"]


@pytest.mark.parametrize(
    ("environment", "outcome"),
    [
        ({"GPU_TARGETS": "sm_90 GFX942"}, "True"),
        ({"GPU_TARGETS": "sm_90"}, "False"),
        ({"GPU_TARGETS": "gfx942", "CK_TILE_HIP_COMPILER": "clang"}, "False"),
        ({"GPU_TARGETS": "mi300"}, "the nearest is gfx942"),
        ({"GPU_TARGETS": "", "CK_TILE_KERNEL_SETS": "absent.json"}, "no file 'absent.json'"),
    ],
)
def test_pip_asks_for_ziglang_only_when_it_is_needed(environment, outcome):
    pytest.importorskip("scikit_build_core", reason="needs scikit-build-core")
    code = "import build_backend as b; print('ziglang' in str(b.get_requires_for_build_wheel()))"
    environment = {**os.environ, "CK_TILE_HIP_COMPILER": "", "PYTHONPATH": "cmake", **environment}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert outcome in done.stdout + done.stderr


def test_the_operations_asked_for_are_checked():
    everything, optional = check_ops(""), {"gemm", "conv", "attention"}
    assert {*optional, "elementwise", "measure"} <= {*everything}
    assert check_ops("gemm;conv, attention") == everything
    for asked in optional:
        assert {*check_ops(asked.upper())} == {*everything} - optional | {asked}
    with pytest.raises(ck.ConfigError, match="the nearest is gemm"):
        check_ops("gem")


@pytest.mark.parametrize("separator", [";", ",", ":", " ", " ; "])
def test_kernel_sets_are_found_from_where_the_command_was_typed(tmp_path, monkeypatch, separator):
    files = [tmp_path / "shell" / "my set.json", tmp_path / "source" / "other.json"]
    for file in files:
        file.parent.mkdir()
        file.touch()
    monkeypatch.setenv("PWD", str(files[0].parent))
    text = separator.join(["my set.json", "other.json", str(files[0])])
    assert find_sets(text, files[1].parent) == files
    assert find_sets("", tmp_path) == []


def test_a_set_that_gives_nothing_is_not_passed_over(tmp_path, capsys):
    def read(entries):
        (tmp_path / "mine.json").write_text(json.dumps({"kernels": entries}))
        files, families = [tmp_path / "mine.json"], ["gemm", "elementwise"]
        return list(read_recipes(files, ["gfx942"], ["portable"], families, are_users=True))

    with pytest.raises(ck.ConfigError, match="names no kernels"):
        read([])
    with pytest.raises(ck.ConfigError, match=r"tile_m is 100.*gives no kernel"):
        read([{"arch": "gfx942", "tile_m": 100}])
    assert read([{"arch": "gfx950", "op": "add"}, {"arch": "cpu", "isa": "avx2"}]) == [
        "add_gfx950_fp16"
    ]
    assert "none of its kernels is for a target of this build" in capsys.readouterr().err


class Checkout:
    def __init__(self, folder):
        self.source, self.build = folder / "a checkout", folder / "a build"
        for name in ("cmake", "include", "instances", "lib", "src", "tutorial"):
            shutil.copytree(ROOT / name, self.source / name)
        shutil.copy(ROOT / "CMakeLists.txt", self.source)

    def cmake(self, *arguments, succeeds=True):
        done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
        output = " ".join((done.stdout + done.stderr).split())
        assert (done.returncode == 0) == succeeds, output
        return output

    def configure(self, targets, succeeds=True):
        settings = [
            "-DCKT_BUILD_PYTHON=OFF",
            "-DBUILD_TESTING=OFF",
            f"-DPython_EXECUTABLE={sys.executable}",
        ]
        where = ["-S", self.source, "-B", self.build, "-G", "Ninja"]
        return self.cmake(*where, *settings, f"-DGPU_TARGETS={targets}", succeeds=succeeds)

    def compile(self, *names, succeeds=True):
        return self.cmake(
            "--build",
            self.build,
            "--target",
            *(f"kernels/{n}.bin" for n in names),
            succeeds=succeeds,
        )

    def edit_json(self, name, edit):
        path = self.source / "instances" / name
        document = json.loads(path.read_text())
        edit(document)
        path.write_text(json.dumps(document))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@needs_build_tools
def test_cmake_refuses_an_unknown_target(checkout):
    assert "the nearest is gfx942" in checkout.configure("gfx950;gfx9420", succeeds=False)


@needs_build_tools
def test_a_changed_header_rebuilds_only_what_includes_it(checkout):
    assert "Targets: cpu;gfx942;gfx1201" in checkout.configure("gfx942;gfx1201")
    gemm = ck.select(ck.GemmProblem(8, 8, 8), "gfx942").name
    kernels = [gemm, "add_gfx942_fp16", "add_gfx1201_fp16"]

    def rebuilt_after_touching(path):
        (checkout.source / path).touch()
        return set(re.findall(r"Compiling (\w+)", checkout.compile(*kernels)))

    checkout.compile(*kernels)
    assert rebuilt_after_touching("include/ckt/wave/pipelines.hpp") == {gemm}
    assert rebuilt_after_touching("include/ckt/arch/rdna.hpp") == {"add_gfx1201_fp16"}
    assert rebuilt_after_touching("include/ckt/hopper/gemm.hpp") == set()
    assert rebuilt_after_touching("instances/gemm_wave.json") == set()


@needs_build_tools
def test_a_new_target_is_one_row(checkout):
    row = {"family": "rdna3", "compute_units": 4, "clock_ghz": 2.8, "memory_gb_per_second": 100}
    checkout.edit_json("targets.json", lambda facts: facts["targets"].update(gfx1152=row))
    checkout.configure("gfx1152")
    name = ck.select(ck.GemmProblem(64, 64, 64), "gfx1151").name.replace("gfx1151", "gfx1152")
    checkout.compile(name)
    assert b"amdhsa--gfx1152" in (checkout.build / "kernels" / f"{name}.bin").read_bytes()


@needs_build_tools
def test_a_built_in_kernel_that_spills_fails_the_build(checkout):
    entry = {
        "arch": "gfx942",
        "tile": "256x256x64",
        "waves": "2x4",
        "pipeline": "mem",
        "layout": "any",
    }
    checkout.edit_json("gemm_wave.json", lambda kernels: kernels["kernels"].append(entry))
    checkout.configure("gfx942")
    name = "gemm_gfx942_fp16_any_mem_cshuffle_intrawave_256x256x64_2x4x1_16x16x32"
    assert f"{name} spills" in checkout.compile(name, succeeds=False)
    assert not (checkout.build / "kernels" / f"{name}.bin").exists()


@needs_build_tools
def test_a_user_s_sets_are_pruned_built_in_and_followed(checkout, tmp_path, monkeypatch):
    built_in = ck.select(ck.GemmProblem(8, 8, 8), "gfx1100")
    entries = [
        {"arch": "gfx1100", "waves": "2x2", "tile": ["128x128x32", "128x128x256", "100x64x32"]},
        {"arch": "gfx1100", "wave_k": 2},
        {"arch": "cpu", "op": "add"},
        vars(built_in.config),
    ]
    for entry in entries[:2]:
        entry["pipeline"] = "compv4"
    (tmp_path / "mine.json").write_text(json.dumps(entries))
    (tmp_path / "ck.json").write_text('{"tile_config": {"tile_m": [48], "tile_n": [16]}}', "utf-16")
    monkeypatch.setenv("PWD", str(tmp_path))
    monkeypatch.setenv("CK_TILE_KERNEL_SETS", "mine.json;ck.json")
    log = checkout.configure("gfx1100")
    counts = "too much LDS: 1; tile not a multiple of waves x warp tile: 1; unsupported wave_k: 1"
    assert f"3 pruned ({counts})" in log
    assert "[1]: no config is valid" in log

    table = checkout.build / "kernels" / "gemm_table.cpp"
    assert table.read_text().count(f"name={built_in.name} ") == 1
    assert "gemm_gfx1100_fp16_rcr_compv4_cshuffle_intrawave_48x16x32" in table.read_text()
    assert f"CKT_FLAGS_{built_in.name}" not in (table.parent / "plan.cmake").read_text()

    # From another shell, after an edit.
    monkeypatch.setenv("PWD", "/")
    monkeypatch.delenv("CK_TILE_KERNEL_SETS")
    (tmp_path / "ck.json").write_text('{"tile_config": {"tile_m": [80], "tile_n": [16]}}')
    spilling = "gemm_gfx1100_fp16_rcr_compv4_cshuffle_intrawave_128x128x32_2x2x1_16x16x16"
    assert f"warning: {spilling} spills" in checkout.compile(spilling)
    assert f"{spilling}_begin" in table.read_text()
    assert "_80x16x32" in table.read_text() and "_48x16x32" not in table.read_text()


@needs_build_tools
@pytest.mark.parametrize(
    ("ops", "left_out"), [("gemm", "attention"), ("attention", "conv"), ("conv", "gemm")]
)
def test_a_family_that_is_left_out_has_no_library_and_no_kernels(
    checkout, monkeypatch, ops, left_out
):
    monkeypatch.setenv("CK_TILE_OPS", ops)
    checkout.configure("gfx942")
    rules = (checkout.build / "build.ninja").read_text()
    for part in ("libckt_{}.a", "kernels/{}_gfx942_fp16"):
        assert part.format(ops) in rules and part.format(left_out) not in rules


@pytest.mark.parametrize(
    ("kept", "left_out"), [("gemm", "attention"), ("attention", "conv"), ("conv", "gemm")]
)
def test_a_package_without_a_family_says_how_to_build_it(tmp_path, tuning_folder, kept, left_out):
    ck.tune(["4x4x8", "1x1x4x4x8", "conv 1x9x9x4 4x3x3x4 stride=2 padding=1x0:2"], "cpu")
    stored = (tuning_folder / "cpu.json").read_text().splitlines()[1:4]
    (package := tmp_path / "ck_tile_py").mkdir()
    for entry in Path(ck.__file__).parent.iterdir():
        if not re.fullmatch(rf"_{left_out}\..*so", entry.name):
            (package / entry.name).symlink_to(entry)
    printed = run_python(
        f"""q = np.ones((1, 1, 4, 8), "f")
calls = {{"gemm": lambda: ck.gemm(q, q.swapaxes(2, 3)), "attention": lambda: ck.attention(q, q, q)}}
problems = {{"gemm": ck.GemmProblem(1, 1, 1), "attention": ck.AttentionProblem(1, 1, 1, 1, 1)}}
calls["conv"], problems["conv"] = lambda: ck.conv(q, q), ck.ConvProblem((1, 4, 8), (8, 1, 8))
calls["{kept}"]()
ck.tune(problems["{kept}"], "cpu")
print(sorted({{kernel.op.split("_")[0] for kernel in ck.registry()}}))
for call in (calls["{left_out}"], lambda: ck.select(problems["{left_out}"])):
    try:
        call()
    except ck.BuildError as error:
        print(error)""",
        PYTHONPATH=tmp_path,
    ).splitlines()
    assert printed[0] == str(sorted({"add", "gemm", "conv", "attention"} - {left_out}))
    assert printed[1] == printed[2] and f"built without {left_out}" in printed[1]
    assert "CK_TILE_OPS=gemm,conv,attention pip install" in printed[1]
    # The other family's results are kept, for the installations that have it.
    assert all(line in (tuning_folder / "cpu.json").read_text() for line in stored)
