"""`ck-tile compile`, and how declarations in C++ become kernels. CTest has the C++ API itself."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, compile_library

import ck_tile_py as ck
from ck_tile_py._generator.declarations import Declaration, kernels_of, read_declarations
from ck_tile_py._generator.paths import INCLUDE_DIR

PROGRAM = r"""
#include <cstdio>
#include "ckt/dispatcher.hpp"
using namespace ckt::dispatcher;

DECL_KERNEL_SET(mine, .add("fp16", "rcr", TILE, TILE, 32));

int main(int, char** arguments) {
  const Registry mine = Registry::declared("mine");
  const Device device = mine.best_device();
  const Gemm gemm{.a = Tensor::random(device, DType::fp16, {70, 64}, 1),
                  .b = Tensor::random(device, DType::fp16, {50, 64}, 2).transposed(),
                  .out = Tensor(device, DType::fp16, {70, 50})};
  const Dispatcher dispatcher(mine);
  std::puts(dispatcher.validate(gemm).text().c_str());
  benchmark(device, [&] { dispatcher.run(gemm); }, {.warmup = 1, .repeat = 2});

  Registry all("a \"name\"\n");
  all.merge_from(mine);
  for (const char* arch : {"cpu", "gfx950", "sm_90a"}) all.merge_from(Registry::built_in(arch));
  all.export_json_to_file(arguments[1]);
  std::printf("%s", Dispatcher().explain(gemm_problem(100, 4096, 512), {"gfx942"}).text().c_str());
}
"""

DECLARED = "gemm_gfx942_fp16_rcr_compv4_cshuffle_intrawave_64x64x32_2x2x1_32x32x16"

DECLARATIONS = r"""
#include "ckt/dispatcher/declarations.hpp"
using namespace ckt::dispatcher;

// DECL_KERNEL_SET(commented, .add("fp16", "rcr", 64, 64, 32));
#if 0
DECL_KERNEL_SET(disabled, .add("fp16", "rcr", 64, 64, 32));
#endif
const char* text = "DECL_KERNEL_SET(quoted, .add(\"fp16\", \"rcr\", 64, 64, 32));";

#define SQUARE(size) .add("bf16", "rrr", size, size, 32, "gfx950")
constexpr KernelSet many() {
  KernelSet set;
  for (int i = 0; i < 100; ++i) set.add("fp16", "rcr", 32 << i % 3, 64, 32);
  return set;
}
namespace inner {
DECL_KERNEL_SET(computed, SQUARE(2 * 32) /* SQUARE(256) */ .merge(many()));
}

DECL_KERNEL_SET(issue, .add(Signature().dtype("fp16").layout("rcr"),
    Algorithm().tile(256, 256, 32).wave(2, 2, 1).warp(32, 32, 16).pipeline("compv4")
               .scheduler("intrawave"), "gfx942"));
DECL_KERNEL_SET(filled, .add(Signature().dtype("fp8").layout("row", "col", "row"),
    Algorithm().tile(64, 64, 32).tile(128, 128, 64).pad(false, false, false)));
DECL_KERNEL_SET(corrected,
    .add(Signature(), Algorithm().tile(100, 128, 32).wave(2, 2).warp(32, 32)));
DECL_KERNEL_SET(wild, .add(Signature(), Algorithm().tile(64, 64, 32).wave(ANY_INT, ANY_INT)
    .warp(32, 32).pipeline("compv3"), ANY));
DECL_KERNEL_ALL(bf16, crr);
using Sig = grouped_conv_decl::GroupedConvSignature;
DECL_KERNEL_SET(as_in_ck,
    .add(Sig().layout("nhwgc"), grouped_conv_decl::GroupedConvAlgorithm().tile(1, 128, 128)
        .pipeline("compv4"))
    .add(fmha_decl::FmhaKernelDecl(fmha_decl::FmhaSignature().mask("no_mask"), {}, "gfx950"))
    .add(decl::KernelDecl({}, decl::Algorithm().tile(64, 64, 32), decl::ANY)));
DECL_GROUPED_CONV_KERNEL_ALL(bf16, nhwgc);
DECL_GROUPED_CONV_KERNEL_SET(conv, .add("bf16", "nhwc", "bwd_data", 64, 32)
    .add(GroupedConvSignature().dtype("fp16").conv_type("bwd_weight").dims(3),
         GroupedConvAlgorithm().tile(64, 64, 32).vector_sizes(4, 8, 8).pipeline("mem")
                               .scheduler(ANY)));
DECL_FMHA_KERNEL_SET(fmha,
    .add(FmhaSignature().family("fwd").hdim(128).mask("no_mask").bias("no_bias").qscale("no_scale"),
         FmhaAlgorithm().tile(128, 64, 32, 128, 32, 128).wave(4, 1, 1).warp(32, 32, 16)
                        .selection_rank(1))
    .add(FmhaSignature().family("fwd_appendkv"), FmhaAlgorithm().pipeline("appendkv"))
    .add(FmhaSignature().family("batch_prefill").hdim(64).logits(),
         FmhaAlgorithm().tile_m0(64).tile_n0(64).wave_m0(ANY_INT)));
"""


def ck_tile(*arguments, cwd=None):
    command = [sys.executable, "-m", "ck_tile_py", "compile", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "my example.cpp").write_text(PROGRAM)
    built = ck_tile("my example.cpp", "--", "-DTILE=64", "-O0", "-lm", cwd=folder)
    assert built.returncode == 0, built.stderr
    assert built.stdout.splitlines() == ["Kernel set mine: 1 kernel", "Built my example"]
    return folder / "my example"


def test_a_program_runs_without_python_and_agrees_with_it(program, tmp_path):
    export = tmp_path / "export.json"
    libraries = {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    verdict, explanation = subprocess.check_output(
        [program, export], env=libraries, text=True
    ).split("\n", 1)
    assert verdict.startswith("PASS: 3500 elements")
    by_model = ck.Dispatcher(strategy="model").explain(ck.GemmProblem(100, 4096, 512), "gfx942")
    assert explanation.splitlines()[1:] == str(by_model).splitlines()[1:]

    registry = ck.Registry.load(export)
    first = next(iter(registry))
    assert first.name == DECLARED
    assert registry.priority(first.name) == 1 and registry.name == 'a "name"\n'
    assert len({kernel.op for kernel in registry}) == 7
    assert json.loads(registry.to_json()) == json.loads(export.read_text())


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
def test_a_program_launches_its_kernel_on_the_gpu_that_it_is_for(program, tmp_path):
    stand_in = compile_library(ROOT / "tests/cpp/hip_stand_in.cpp", tmp_path / "hip.so")
    log = tmp_path / "calls.jsonl"
    environment = {"CK_TILE_HIP_LIBRARY": stand_in, "HIP_STAND_IN_LOG": log}
    printed = subprocess.check_output([program, tmp_path / "out.json"], env=environment, text=True)
    assert printed.startswith("FAIL: 3500 of 3500")  # The stand-in computes nothing.
    calls = [json.loads(line) for line in log.read_text().splitlines()]
    launched = [call["kernel"] for call in calls if call["name"] == "hipModuleLaunchKernel"]
    assert launched == [DECLARED, DECLARED, *2 * ["sweep_gfx942_fp32", DECLARED]]
    assert all(call["status"] == 0 for call in calls)


def test_failures_are_reported_and_leave_no_program(tmp_path):
    def failure(name, text, *arguments):
        (tmp_path / name).write_text(text)
        done = ck_tile(name, *arguments, cwd=tmp_path)
        assert done.returncode != 0 and "Traceback" not in done.stderr
        assert (tmp_path / name).read_text() == text and not (tmp_path / "a").exists()
        return done.stderr

    assert "a.cpp did not compile" in failure("a.cpp", "int main() { return x; }")
    assert "would replace bare" in failure("bare", "int main() {}")
    (tmp_path / "set.json").write_text('{"arch": "gfx942", "tile": "64x64x32", "pipeline": "*"}')
    limit = failure("a.cpp", "int main() {}", "--kernel-set", "set.json", "--max-kernels", 2)
    assert "and the limit is 2" in limit


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_cmake_finds_the_python_package(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        """cmake_minimum_required(VERSION 3.22)
        project(user LANGUAGES CXX)
        find_package(ck_tile_py REQUIRED)
        add_executable(user user.cpp)
        ckt_declare_kernels(user)"""
    )
    (tmp_path / "user.cpp").write_text(
        """#include "ckt/dispatcher/declarations.hpp"
        using namespace ckt::dispatcher;
        DECL_KERNEL(Signature(), Algorithm(), "cpu");
        int main() { return Registry::declared().best_device().name() != "cpu"; }"""
    )
    folder = ck_tile("--cmake-dir").stdout.strip()
    settings = [f"-Dck_tile_py_DIR={folder}", f"-DPython_EXECUTABLE={sys.executable}"]
    for command in (["cmake", "-B", "out", *settings], ["cmake", "--build", "out"], ["out/user"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def declarations(tmp_path_factory):
    source = tmp_path_factory.mktemp("declarations") / 'a "file".cpp'
    source.write_text(DECLARATIONS)
    # Clang has the tighter limits on constant evaluation.
    compiler = shutil.which("clang++-16") or "c++"
    flags = ["-std=c++20", "-O2", "-g", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE_DIR}"]
    subprocess.run([compiler, *flags, "-c", source, "-o", source.with_suffix(".o")], check=True)
    return read_declarations([source.with_suffix(".o")] * 2)


def test_the_compiler_decides_what_is_declared(declarations):
    sets = ["computed", "issue", "filled", "corrected", "wild", "default", "as_in_ck"]
    sets += ["bf16_nhwgc_all", "conv", "fmha"]
    assert list(declarations) == sets
    assert len(declarations["computed"]) == 101
    assert declarations["computed"][0].members["tile_m"] == 64
    assert declarations["computed"][7].place.endswith('a "file".cpp:18: computed[7]')


def test_declarations_are_filled_corrected_and_expanded(declarations):
    def read(name):
        found = kernels_of(name, declarations[name], ["gfx90a", "gfx950"])
        return list(found.kernels), " ".join(found.notes)

    start = "gemm_gfx942_fp16_rcr_compv4_cshuffle_intrawave"
    assert read("issue") == ([f"{start}_256x256x32_2x2x1_32x32x16"], "")
    assert read("filled")[0] == [f"{start}_128x128x64_2x2x1_32x32x16".replace("fp16", "fp8_fnuz")]
    names, notes = read("corrected")
    assert names == [f"{start}_128x128x32_2x2x1_32x32x16"] and "tile_m: 100 -> 128" in notes
    assert sorted(read("wild")[0]) == [
        f"gemm_{arch}_fp16_rcr_compv3_cshuffle_intrawave_64x64x32_{waves}x1_32x32x16"
        for arch in ("gfx90a", "gfx950")
        for waves in ("1x1", "1x2", "2x1", "2x2")
    ]
    names, _ = read("default")
    assert ck.select(ck.GemmProblem(4096, 4096, 4096, "bf16", "crr"), "gfx950").name in names
    assert all("_bf16_crr_" in name for name in names)

    (conv, *others), notes = read("as_in_ck")
    assert conv.endswith("_128x128x64_2x2x1_32x32x16") and "tile_k: 128 -> 64" in notes
    starts = [name.partition("_fp16")[0] for name in (*others, *read("bf16_nhwgc_all")[0])]
    assert starts[:3] == ["attention_gfx950", "gemm_gfx90a", "gemm_gfx950"]
    assert [name[:16] for name in starts[3:]] == ["conv_gfx90a_bf16", "conv_gfx950_bf16"]

    first, *swept = read("conv")[0]
    assert first.startswith("conv_backward_data_gfx942_bf16") and "x64x32_" in first
    assert len(swept) == 2 and all(name.startswith("conv_backward_weight") for name in swept)
    (*cached, forward), notes = read("fmha")
    assert forward == "attention_gfx942_fp16_qr_h128x128_t128x64_w4x1_i32x32"
    assert len(cached) > 1 and all("kvcache" in name and "terms" in name for name in cached)
    assert "fmha[1]: passed over" in notes


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"arch": "gfx9420"}, "the nearest is gfx942"),
        ({"dtype": "pk_fp4"}, "no kernels for pk_fp4"),
        ({"layout": "rcc"}, "column-major result"),
        ({"tile_m": 0}, "tile_m: it is 0"),
        ({"pipeline": "compv44"}, "compv4"),
        ({"elementwise_op": "Foo"}, "elementwise_op"),
        ({"tile_m": 100, "wave_m": 2, "pipeline": "*"}, "no config is valid"),
        ({"kind": "conv", "input": "fp16", "weight": "bf16"}, "mixes fp16 and bf16"),
        ({"kind": "conv", "memory_op": "atomic_max"}, "atomic_max"),
        ({"kind": "fmha", "hdim_q": 512}, "256"),
        ({"kind": "built_in", "dtype": "int8", "layout": "rcr", "arch": "cpu"}, "no built-in"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_place(members, message):
    good = Declaration("a.cpp:1: set[0]", {"kind": "gemm", "arch": "gfx942"})
    wrong = Declaration("a.cpp:1: set[1]", good.members | members)
    with pytest.raises(ck.ConfigError, match=rf"a\.cpp:1: set\[1\].*{message}"):
        kernels_of("set", [good, wrong], ["gfx942"])


def test_the_manual_s_program_compiles():
    page = (ROOT / "docs" / "cpp.md").read_text()
    program = page.split("```cpp\n")[1].split("```")[0]
    command = ["c++", "-std=c++20", f"-I{INCLUDE_DIR}", "-fsyntax-only", "-x", "c++", "-"]
    subprocess.run(command, input=program, text=True, check=True)


@pytest.mark.parametrize("flag", ["-pthread", "-march=native", "-fopenmp"])
def test_a_compiler_s_flag_before_the_dashes_is_refused(flag, tmp_path):
    (tmp_path / "a.cpp").write_text("int main() {}")
    done = ck_tile("a.cpp", flag, cwd=tmp_path)
    assert done.returncode == 2 and "No such option" in done.stderr
