"""Exports, kernel sets and Composable Kernel's files, as `Registry` reads and writes them."""

import gc
import json
import re
from pathlib import Path

import pytest

import ck_tile_py as ck
from ck_tile_py._generator import json_text, sweep
from ck_tile_py._generator.targets import gpu_targets
from ck_tile_py._registry import kernels_of

pytestmark = pytest.mark.filterwarnings("error")

FILES = Path(__file__).parent / "kernel_files"
CK_DEFAULT = "gemm_gfx942_fp16_rcr_compv4_cshuffle_intrawave_128x128x32_2x2x1_32x32x16"


def names(registry):
    return [kernel.name for kernel in registry]


def read(document, **keywords):
    return ck.Registry.from_json(json.dumps(document), **keywords)


def edited(file, path, value):
    document = holder = json.loads((FILES / file).read_text())
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        holder = holder[key]
    holder[last] = value
    return document


def test_export_and_import_lose_nothing():
    registry = ck.Registry('données "2"\n')
    kernels = [kernel for arch in ("cpu", *gpu_targets()) for kernel in kernels_of(arch).values()]
    for index, kernel in enumerate(kernels):
        registry.add(kernel, index % 3 - 1)
    registry.add(ck.KernelConfig(arch="gfx950", dtype="fp8", dtype_b="*", block_scales="*"), 2**60)
    text = registry.to_json()
    back = ck.Registry.from_json(text)
    assert back.name == registry.name
    assert [(k.config, back.priority(k)) for k in back] == [
        (k.config, registry.priority(k)) for k in registry
    ]
    assert back.to_json() == text
    assert len(ck.Registry.from_json(ck.Registry().to_json())) == 0


def test_an_export_has_the_keys_and_shapes_of_ck_s():
    def shape(value):
        return {k: shape(v) for k, v in value.items()} if isinstance(value, dict) else type(value)

    theirs = json.loads((FILES / "ck_full_export.json").read_text())
    ours = json.loads(ck.Registry.load(FILES / "export_v2.json").to_json())
    assert ours["format_version"] == 2
    assert shape(ours["metadata"]) == shape(theirs["metadata"])
    assert ours["metadata"]["total_kernels"] == 3
    assert ours["statistics"].keys() == theirs["statistics"].keys()
    assert ours["statistics"]["by_gfx_arch"] == {"cpu": 1, "gfx950": 1, "sm_90a": 1}
    assert ours["statistics"]["by_datatype"]["bf8_fp8_fp16"] == 1
    for kernel in ours["kernels"]:
        assert theirs["kernels"][0].keys() <= kernel.keys()
        for part in ("signature", "algorithm"):
            assert shape(theirs["kernels"][0][part]).items() <= shape(kernel[part]).items()


EXPECTED = {
    "export_v2.json": (
        "mixed",
        "gemm_sm_90a_fp32_rcr_tma_128x128x32_cluster2_tf32",
        "gemm_cpu_bf16_avx512_bf16_direct",
        "gemm_gfx950_bf8_by_fp8_rcr_compv4_cshuffle_intrawave_128x128x128_2x2x1_16x16x128"
        "_blockscales",
    ),
    "set_v2.json": (
        "decode",
        *(f"gemm_sm_90a_fp16_rcr_tma_64x128x64_cluster{blocks}" for blocks in (1, 2)),
        *(
            f"gemm_gfx942_bf16_rcr_mem_cshuffle_{scheduler}_{rows}x64x64_1x4x1_16x16x32"
            for rows in (16, 32, 48)
            for scheduler in ("intrawave", "interwave")
        ),
        "add_cpu_fp32_portable",
    ),
    "ck_full_export.json": (
        "serving",
        "gemm_gfx942_fp8_fnuz_by_bf8_fnuz_rcr_compv3_default_intrawave_128x64x128_4x1x1_32x32x16",
    ),
    "ck_library_export.json": (
        "ck_library_export",
        "gemm_gfx942_bf16_crr_mem_default_interwave_64x128x32_1x4x1_16x16x16",
    ),
    "ck_example_export.json": (
        "demo",
        "gemm_gfx90a_bf16_ccr_compv3_cshuffle_intrawave_128x64x32_2x2x1_32x32x16",
        "gemm_gfx1100_fp16_rcr_compv4_cshuffle_intrawave_64x64x32_2x2x1_16x16x16",
    ),
    "ck_import.json": (
        "prefill",
        *(
            f"gemm_{arch}_bf16_rrr_compv3_cshuffle_intrawave_{rows}x64x32_4x1x1_32x32x8"
            for arch in ("gfx90a", "gfx950")
            for rows in (128, 256)
        ),
    ),
    "ck_codegen.json": (
        "ck_codegen",
        *(
            f"gemm_gfx942_fp16_rcr_mem_default_interwave_64x128x64_1x4x1_16x16x{k}"
            for k in (16, 32)
        ),
    ),
}


@pytest.mark.parametrize("file", EXPECTED)
def test_each_form_gives_its_kernels(file):
    registry = ck.Registry.load(FILES / file)
    assert (registry.name, *names(registry)) == EXPECTED[file]


def test_a_version_1_set_still_opens():
    registry = ck.Registry.load(FILES / "set_v1.json")
    assert len(registry) == 484
    assert "gemm_gfx90a_bf16_crr_compv4_cshuffle_intrawave_256x256x32_2x4x1_16x16x32" in registry


def test_entries_that_name_no_target():
    assert names(read({"kernel_set_name": "plain"})) == [CK_DEFAULT]
    assert {k.arch for k in read([{"op": "add"}])} == {"cpu", *gpu_targets()}
    assert names(read([{"op": "add"}], arch="GFX950")) == ["add_gfx950_fp16"]
    assert {k.arch for k in ck.Registry.load(FILES / "ck_codegen.json", arch="gfx90a")} == {
        "gfx90a"
    }


def test_ck_s_words_are_translated():
    fp8 = read({"datatype": {"a": "fp8"}, "gpu_targets": ["gfx942", "gfx950", "gfx90a"]})
    assert [kernel.config.dtype for kernel in fp8] == ["fp8_fnuz", "fp8", "bf16"]
    traits = {"pipeline": ["preshufflev2"], "scheduler": ["Auto"]}
    for document in ({"variant": "preshuffle"}, {"trait_config": traits}):
        assert names(read(document)) == [CK_DEFAULT.replace("compv4", "preshuffle")]


def shouted(text):
    return re.sub(r"\b(TRUE|FALSE)\b", r'"\1"', text.upper())


@pytest.mark.parametrize("file", EXPECTED)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: "\ufeff" + text,
        shouted,
        lambda text: text.replace("mem", "\uff4d\uff45\uff4d"),
        lambda text: text.replace('"fp16"', '"float16"').replace('"bf16"', '" torch.bfloat16"'),
        lambda text: re.sub(r"(?<=[ \[])(-?\d+)(?=[,\]}\n])", r'"\1"', text),
        lambda text: re.sub(r"(?<=[ \[])(-?\d+)(?=[,\]}\n])", r"\1.0", text),
    ],
)
def test_files_as_people_save_them(file, save):
    assert (
        tuple(names(ck.Registry.from_json(save((FILES / file).read_text())))) == EXPECTED[file][1:]
    )


def test_one_invalid_config_is_corrected_and_reported():
    document = edited("ck_example_export.json", "kernels.0.tile", "256x256x128")
    with pytest.warns(
        UserWarning, match=r"kernels\[0\]: on gfx90a, corrected tile_k: 128 -> 64"
    ) as w:
        registry = read(document)
    assert names(registry)[0].endswith("compv3_cshuffle_intrawave_256x256x64_2x2x1_32x32x16")
    assert w[0].filename == __file__
    with pytest.warns(UserWarning, match="'compv5' -> 'compv4'"):
        both = read({"trait_config": {"pipeline": ["compv5"]}, "gpu_targets": ["gfx942", "gfx950"]})
    assert names(both) == [CK_DEFAULT, CK_DEFAULT.replace("942", "950")]
    with pytest.warns(UserWarning, match="num_wave_groups: our kernels have no such setting"):
        read(edited("ck_full_export.json", "kernels.0.algorithm.num_wave_groups", 2))


def test_a_sweep_is_pruned_and_counted():
    entry = {"arch": "gfx942", "tile": ["128x128x32", "256x256x128", "128x128x48"]}
    counts = r"1 kernels; 5 pruned \(unsupported scheduler: 3; too much LDS: 1; unsupported tile_k"
    with pytest.warns(UserWarning, match=counts):
        kept = read([{**entry, "pipeline": "compv4", "scheduler": ["intrawave", "interwave"]}])
    assert len(kept) == 1
    with pytest.raises(ck.ConfigError, match=r"wave_k is 2.*gives no kernel: 3 pruned"):
        read([{**entry, "wave_k": 2}])


@pytest.mark.parametrize(
    ("file", "path", "value", "words"),
    [
        ("set_v2", "kernels.0.tile_nn", 64, "'tile_nn'; the nearest is tile_n"),
        ("set_v2", "kernels.0.pipeline", "compv33", "the nearest is compv3"),
        ("set_v2", "kernels.1.arch", ["sm_90", "mi300"], "kernels[1].arch[1]: unknown target"),
        ("set_v2", "kernels.0.tile_n", 64.5, "kernels[0].tile_n: it is 64.5, but must be a whole"),
        ("set_v2", "kernels.0.tile_n", True, "tile_n: it is True"),
        ("set_v2", "kernels.0.tile_n", [[64]], "tile_n[0]: it is a list"),
        ("set_v2", "kernels.0.tile_n", [], "tile_n: the list is empty"),
        ("set_v2", "kernels.0.tile_m.step", 0, "tile_m.step: it is 0"),
        ("set_v2", "kernels.0.tile_m.max", 8, "tile_m.max: it is 8"),
        ("set_v2", "kernels.0.wave_m", 2, "waves and wave_m both"),
        ("set_v2", "kernels.1.tile", "64x128", "kernels[1].tile: it is '64x128'"),
        ("set_v2", "kernels.0.op", "conv2d", "the nearest is conv"),
        ("set_v2", "kernels.0", 7, "kernels[0]: it is 7, but must be an object"),
        ("set_v2", "kernels", {}, "kernels: it is an object, but must be a list"),
        ("set_v2", "format_version", 4, "it is 4, which is newer than the 3"),
        ("ck_import", "tile_confg", {}, "the nearest is tile_config"),
        ("ck_import", "tile_config.tile_n", {"value": [64]}, "tile_config.tile_n: unknown key"),
        ("ck_import", "trait_config.pad_m.values", ["maybe"], "pad_m.values[0]: it is 'maybe'"),
        ("ck_import", "datatype.a", "pk_fp4", "datatype.a: this release has no kernels for pk_fp4"),
        ("ck_import", "datatype.acc", "fp16", "sums of type fp16"),
        ("ck_import", "layout", "rcc", "layout rcc"),
        ("ck_import", "variant", "multi_abd", "multi_abd"),
        ("ck_codegen", "multi_abd_config", {"num_a_tensors": 2}, "several A tensors"),
        ("ck_codegen", "multi_d_config.elementwise_ops", ["Gelu2"], "the nearest is Gelu"),
        ("ck_full_export", "kernels.0.signature.structured_sparsity", True, "structured sparsity"),
        ("ck_full_export", "kernels.0.signature.layout_b", "packed_external", "packed_external"),
        ("ck_full_export", "metadata.export_version", "2.0.0", "export_version: it is '2.0.0'"),
        ("ck_library_export", "kernels.0.name", "gemm_pk_fp4_rcr_mem", "pk_fp4"),
    ],
)  # fmt: skip
def test_what_is_unknown_or_lacking_is_refused_with_its_place(file, path, value, words):
    with pytest.raises(ck.ConfigError, match=re.escape(words)):
        read(edited(f"{file}.json", path, value))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON at line 1, column 1"),
        ("{}", "names no kernels"),
        ("3", "must be an object, or a list"),
        ('{"kernels": [\n{},]}', "line 2, column [34].*trailing comma"),
        ('[{"tile_m": 64, "Tile_M": 32}]', r"\[0\]: the key tile_m is there twice"),
        ('[{"tile_m": NaN}]', "it is nan"),
        ('{"name": "é"}'.encode("cp1252"), "byte 10 is not UTF-8"),
        ("[" * 200_000, "nested too deeply"),
        (f'[{{"tile_m": {"9" * 4000}}}]', "it is a huge number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_damaged_text_is_refused(text, words):
    with pytest.raises(ck.ConfigError, match=words):
        ck.Registry.from_json(text)


def places_of_text(value, path=""):
    if isinstance(value, str):
        yield path[1:], value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places_of_text(item, f"{path}.{key}")


@pytest.mark.parametrize("file", EXPECTED)
def test_no_text_of_a_file_reaches_a_kernel(file):
    for path, value in places_of_text(json.loads((FILES / file).read_text())):
        try:
            registry = read(edited(file, path, f'{value}"; ../x\n#error'))
        except ck.ConfigError as error:
            assert path.rstrip(".0123456789").rpartition(".")[2].lower() in str(error)
        else:
            assert tuple(names(registry)) == EXPECTED[file][1:], path


SIZES = {"min": 16, "max": 4096, "step": 16}


@pytest.mark.parametrize(
    "document",
    [
        {"tile_config": {"tile_m": {"min": 1, "max": 10**25}}},
        {"tile_config": {"tile_m": SIZES, "tile_n": SIZES, "tile_k": SIZES}},
        [{"tile_m": SIZES, "tile_n": SIZES, "arch": ["hip", "cuda"], "layout": ["rcr", "rrr"]}],
        [{"arch": "gfx942", "tile_m": list(range(1, 101)), "tile_n": SIZES}] * 40,
        [{"tile": "*", "waves": "*", "warp_tile": "*", "pipeline": "*"}],
        [{"arch": "gfx942", "tile": "*", "waves": "*"}] * 500,
        [{}] * 100_000,
        [{}] * 1_000_001,
    ],
    ids=range(8),
)
def test_over_a_million_configs_are_refused_before_any_is_checked(document, monkeypatch):
    monkeypatch.setattr(sweep, "examine", lambda _: pytest.fail("a config was checked"))
    with pytest.raises(ck.ConfigError, match="past a million configs"):
        read(document)


FEW = {"arch": "gfx942", "pipeline": "*"}
WIDE = {"tile": "*", "waves": "*", "warp_tile": "*", "layout": "*"}


@pytest.mark.parametrize(
    "document",
    [
        [{"arch": "gfx942", "tile_m": {"min": 1, "max": 60_000}, "waves": "*"}] * 15,
        [{"arch": "gfx942", "tile_m": [64] * 90_000, "waves": "*"}],
        [{"arch": "gfx942", "tile_m": {"values": [64] * 90_000}, "waves": {"values": ["*"]}}],
        [{"arch": "gfx942", "tile_m": 64, "waves": "*"}] * 50_000,
        [{"arch": "gfx942", "tile_m": {"min": 16, "max": 512, "step": 16}}] * 50_000,
        {"tile_config": {"tile_m": [64] * 90_000, "warp_m": "*"}},
        [*[FEW] * 5001, WIDE, *[FEW] * 5000],
    ],
    ids=range(7),
)
def test_a_huge_set_is_refused_from_a_sample_of_its_values(document, monkeypatch):
    made, make = [], json_text.Node.__init__
    monkeypatch.setattr(json_text.Node, "__init__", lambda *a: made.append(0) or make(*a))
    monkeypatch.setattr(sweep, "examine", lambda _: pytest.fail("a config was checked"))
    with pytest.raises(ck.ConfigError, match="past a million configs"):
        read(document)
    assert len(made) < 5000
    assert gc.isenabled()


def test_a_lone_entry_is_a_set():
    entry = {"arch": "gfx950", "layout": "rrr", "tile_m": 64}
    assert names(read(entry)) == names(read([entry])) != []


def test_an_entry_with_no_target_is_for_those_that_have_its_fields():
    assert {k.arch for k in read([{"tile": "128x128x32"}])} == set(gpu_targets())
    assert names(read([{"isa": "portable"}])) == ["gemm_cpu_fp16_portable_packed"]


def test_ck_s_ambiguous_key_gets_both_meanings():
    with pytest.raises(ck.ConfigError, match=r"write wave_m .* or warp_tile_m"):
        read([{"warp_m": 2}])


def test_ck_s_settings_may_be_lists_or_empty():
    document = {
        "datatype": ["half", "bf16"],
        "multi_abd_config": {"a_elementwise_op": ["PassThrough"]},
    }
    assert names(read(document)) == [CK_DEFAULT, CK_DEFAULT.replace("fp16", "bf16")]
    assert len(read(edited("ck_full_export.json", "kernels.0.signature.elementwise_op", ""))) == 1


def test_a_file_of_only_the_planners_helpers_is_refused():
    with pytest.raises(ck.ConfigError, match="no kernel whose op is one of gemm, add"):
        read([{"op": "repack", "arch": "gfx942"}])


def test_a_file_over_64_mb_is_refused(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate((64 << 20) + 1)
    with pytest.raises(ck.ConfigError, match=r"large\.json: it is over 64 MB"):
        ck.Registry.load(tmp_path / "large.json")
