"""kernel_config_loader and expand_sweep."""

import json
import os
import shlex
import subprocess

import pytest
from support import ROOT

import ck_tile_py as ck
from ck_tile_py._generator.declarations import kernels_of, read_declarations
from ck_tile_py.compat import gemm_utils
from ck_tile_py.compat import kernel_config_loader as loader

FILES = ROOT / "tests/python/kernel_files"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def file(tmp_path):
    def file(**document):
        path = tmp_path / "2 sweeps.json"
        path.write_text(json.dumps(document))
        return path

    return file


def test_every_key_is_optional(file):
    found = loader.load_kernel_configs(file())
    assert found.name == "2 sweeps" and list(found.generate_configs()) == [loader.KernelConfig()]
    assert loader.KernelConfig().kernel_name() == (
        "gemm_fp16_rcr_compv4_cshuffle_intrawave_False_False_False_False_128x128x32_2x2x1_32x32x16"
    )
    conv = loader.load_conv_kernel_configs(file())
    assert list(conv.generate_configs()) == [loader.GroupedConvKernelConfig()]


def test_a_sweep_is_the_unfiltered_product_of_values_ranges_and_bare_lists(file):
    found = loader.load_kernel_configs(
        file(
            kernel_set_name="mine",
            datatype={"a": "fp8", "b": "bf8"},
            layout="ccr",
            gpu_targets=["gfx942", "gfx950"],
            tile_config={"tile_m": {"min": 50, "max": 150, "step": 50}, "warp_m": [1, 4]},
            trait_config={"pipeline": {"values": ["compv5"]}, "pad_k": {"values": [True, False]}},
        )
    )
    assert (found.name, found.tile_m_values, found.dtype_c) == ("mine", [50, 100, 150], "fp16")
    configs = list(found.generate_configs())
    assert len({repr(each) for each in configs}) == found.config_count() == 24
    last = configs[-1].to_gemm_config()
    assert (last.gfx_arch, last.dtype_b, last.wave_m, last.warp_tile_m) == ("gfx950", "bf8", 4, 32)
    assert last.name.startswith("gemm_fp8_ccr_compv5_cshuffle_intrawave_False_False_False")
    assert configs[0].to_dict()["pad_k"] is True


def test_a_convolutions_sweep(file):
    path = file(
        variant="bwd_data",
        ndim=3,
        layout="ndhwgc",
        datatype={"input": "bf16"},
        trait_config={"double_smem_buffer": [False, True]},
        vector_config={"vector_size_a": {"values": [4, 8]}},
        occupancy_config={"block_per_cu": {"min": 1, "max": 2}},
    )
    found = loader.load_conv_kernel_configs(path)
    *_, last = found.generate_configs()
    assert found.config_count() == 8
    assert (last.trait.double_smem_buffer, last.vector_size_a, last.block_per_cu) == (True, 8, 2)
    assert last.kernel_name() == (
        "conv_bwd_data_bf16_3d_compv3_cshuffle_intrawave_128x128x32_2x2x1_32x32x16"
    )
    with pytest.raises(ck.ConfigError, match="load_conv_kernel_configs"):
        loader.load_kernel_configs(path)


@pytest.mark.filterwarnings("ignore:.*corrected")
@pytest.mark.parametrize(
    "name", ["example_export", "full_export", "library_export", "conv_registry"]
)
def test_an_export_gives_its_own_kernels(name):
    path, is_conv = FILES / f"ck_{name}.json", "conv" in name
    loads = [loader.load_kernel_configs, loader.load_conv_kernel_configs]
    found = loads[is_conv](path)
    tiles = [(each.tile.tile_m, each.tile.warp_m) for each in found.generate_configs()]
    assert tiles == [(each.config.tile_m, each.config.wave_m) for each in ck.Registry.load(path)]
    assert found.config_count() == len(tiles)
    assert set(found.tile_m_values) == {tile_m for tile_m, _ in tiles}
    with pytest.raises(ck.ConfigError, match="no kernel"):
        loads[not is_conv](path)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"tiles": 64}, "unknown key 'tiles'"),
        ({"tile_config": {"tile_m": {"values": []}}}, "empty"),
        ({"tile_config": {"tile_m": {"min": 64}}}, "min and max"),
        ({"trait_config": {"pipeline": ["compv44"]}}, "the nearest is compv4"),
        ({"variant": "multi_abd"}, "multi-ABD"),
        ({"datatype": {"b": "pk_fp4"}}, "pk_fp4"),
    ],
)
def test_what_would_be_misread_is_refused(file, document, message):
    with pytest.raises(ValueError, match=message):
        loader.load_kernel_configs(file(**document))


def test_an_unknown_key_among_known_ones_gives_a_warning(file):
    with pytest.warns(UserWarning, match="'tile_mm'; the nearest is tile_m"):
        found = loader.load_kernel_configs(file(tile_config={"tile_mm": [64], "tile_n": [64]}))
    assert (found.tile_m_values, found.tile_n_values) == ([128], [64])


def test_expand_sweep_keeps_the_valid_configs(file):
    path = file(
        tile_config={"tile_m": {"values": [64, 100, 64]}, "warp_m": {"values": [2, 4]}},
        trait_config={"scheduler": ["intrawave", "interwave"], "persistent": [False, True]},
        streamk_config={"reduction_strategy": {"values": ["linear", "tree"]}},
        multi_d_config={"elementwise_ops": ["MultiDAdd"], "num_d_tensors": [1, 3]},
    )
    start = "gemm_bf16_rrr_compv3_cshuffle_intrawave_False_False_False"
    assert [c.name for c in gemm_utils.expand_sweep(path, "gfx942", "bf16", "rrr", "stream_k")] == [
        f"{start}_{persistent}_64x128x32_2x2x1_32x32x16_streamk_{reduction}"
        for persistent in (False, True)
        for reduction in ("linear", "tree")
    ]
    multi_d = gemm_utils.expand_sweep(path, "gfx942", layout="rcrc", variant="multi_d")
    assert {(c.num_d_tensors, c.d_layout) for c in multi_d} == {(1, "col"), (3, "col")}
    with pytest.warns(RuntimeWarning, match="no valid config"):
        assert gemm_utils.expand_sweep(path, "gfx1100") == []
    with pytest.raises(ck.UnsupportedError, match="multi-ABD"):
        gemm_utils.expand_sweep(path, "gfx942", variant="multi_abd")


def test_the_declarations_compile_to_the_files_own_kernels(file, tmp_path):
    sweep = {
        "gpu_target": "gfx950",
        "tile_config": {"tile_m": [128, 256], "warp_m": [4], "warp_n": [1]},
        "trait_config": {"pipeline": ["mem"], "scheduler": ["interwave"], "pad_m": [False, True]},
    }
    lines, expected = ['#include "ckt/dispatcher/declarations.hpp"'], set()
    for more, load, declare in [
        ({"layout": "crr"}, loader.load_kernel_configs, loader.generate_cpp_kernel_set_declaration),
        (
            {"variant": "bwd_data"},
            loader.load_conv_kernel_configs,
            loader.generate_cpp_conv_kernel_set_declaration,
        ),
    ]:
        path = file(**sweep, **more)
        lines.append(declare(load(path)))
        expected |= {kernel.name for kernel in ck.Registry.load(path)}
    source, output = tmp_path / "sets.cpp", tmp_path / "sets.o"
    source.write_text("\n".join(lines))
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    subprocess.run(
        [*compiler, "-std=c++20", f"-I{ROOT / 'include'}", "-c", source, "-o", output], check=True
    )
    [(name, declared)] = read_declarations([output]).items()
    assert name == "_2_sweeps" and len(expected) == 4
    assert set(kernels_of(name, declared, []).kernels) == expected
