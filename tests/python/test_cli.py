import re

import pytest
from click.testing import CliRunner

import ck_tile_py as ck
from ck_tile_py import _selftest
from ck_tile_py._cli import main


def ck_tile(command, status=0):
    result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_info_names_targets_and_devices():
    output = ck_tile("info")
    assert all(f"{target} (" in output for target in ck.built_targets())
    assert all(f"{device.name}: {device.product}" in output for device in ck.devices())


def test_list_prints_whole_names_and_filters():
    assert {kernel.name for kernel in ck.registry()} <= set(ck_tile("list").split())
    names = re.findall(
        r"\w+_\w+_\w+", ck_tile("list --arch gfx1151 --op gemm --dtype bf16 --layout crr")
    )
    assert names
    assert all(name.startswith("gemm_gfx1151_bf16_crr_") for name in names)


@pytest.mark.parametrize("sizes", ["64 4096 512", "gemm 64x4096x512", "-m 64 -n 4096 -k 512"])
def test_explain(sizes):
    expected = ck.explain(ck.GemmProblem(64, 4096, 512, "bf16"), "gfx950", compute_units=32)
    assert (
        ck_tile(f"explain {sizes} --dtype bf16 --arch gfx950 --compute-units 32") == f"{expected}\n"
    )


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("explain 64 64", 2, "give three sizes"),
        ("explain 1 1 1 --arch mi300", 1, "the nearest is gfx942"),
        ("list --dtype fp64", 1, "must be one of fp32, fp16"),
        ("selftest --device tpu", 1, "device is 'tpu'"),
        ("selftest --device gpu:99", 1, "Error: there is no GPU"),
    ],
)
def test_bad_input_gets_a_message(command, status, words):
    assert words in ck_tile(command, status)


def test_selftest_covers_each_device_and_times_only_real_ones():
    *sections, summary = ck_tile("selftest").split("\n\n")
    simulators = [f"sim:{target}" for target in ck.built_targets() if target.startswith("gfx")]
    assert [section.split()[0] for section in sections] == [*map(str, ck.devices()), *simulators]
    for section in sections:
        assert "gemm_" in section
        assert "add_" in section
        assert all(f"conv{op}_" in section for op in ("", "_backward_data", "_backward_weight"))
        assert all(f"attention{op}_" in section for op in ("", "_backward", "_kvcache"))
        assert ("/s" in section) != section.startswith("sim:")
    assert "passed" in summary


def test_selftest_fails_on_one_wrong_element(monkeypatch):
    def slightly_wrong(*arrays, **keywords):
        result = ck.gemm(*arrays, **keywords)
        result[-1, -1] += 1
        return result

    monkeypatch.setattr(_selftest, "gemm", slightly_wrong)
    assert "7 of 23 checks FAILED" in ck_tile("selftest --device cpu", status=1)


@pytest.mark.parametrize(
    ("op", "count"), [("conv", 4), ("conv_backward_data", 1), ("conv_backward_weight", 1)]
)
def test_selftest_checks_convolution(monkeypatch, op, count):
    def slightly_wrong(*arrays, **keywords):
        result = getattr(ck, op)(*arrays, **keywords)
        result.flat[-1] += 4
        return result

    slightly_wrong.__name__ = op
    monkeypatch.setattr(_selftest, op, slightly_wrong)
    monkeypatch.setattr(_selftest, "LEFT_OUT", ("gemm", "attention"))
    assert f"{count} of 9 checks FAILED" in ck_tile("selftest --device cpu", status=1)


def test_selftest_checks_attention_and_skips_a_family_that_is_not_built(monkeypatch):
    def slightly_wrong(*arrays, **keywords):
        dq, dk, dv = ck.attention_backward(*arrays, **keywords)
        dk[0, -1, -1, -1] += 0.125
        return dq, dk, dv

    monkeypatch.setattr(_selftest, "attention_backward", slightly_wrong)
    monkeypatch.setattr(_selftest, "LEFT_OUT", ("gemm", "conv"))
    assert "1 of 9 checks FAILED" in ck_tile("selftest --device cpu", status=1)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("command", ["explain", "bench", "tune"])
def test_a_file_that_names_no_target_is_for_the_device(command, tmp_path, tuning_folder):
    if len(ck.devices()) > 1:
        pytest.skip("the default device is not the CPU")
    (tmp_path / "ck.json").write_text('{"trait_config": {"pipeline": ["compv4"]}}')
    output = ck_tile(f"{command} 8x8x8 --registry {tmp_path}/ck.json")
    assert re.search(r"^Warning: .*on cpu, corrected pipeline", output, re.MULTILINE)
    assert "gemm_cpu_fp16_" in output


def test_explain_says_that_a_registry_lacks_the_target(tmp_path):
    ck.Registry().add(ck.KernelConfig(arch="gfx942")).save(tmp_path / "one.json")
    output = ck_tile(f"explain 8x8x8 --dtype half --arch gfx950 --registry {tmp_path}/one.json")
    assert "The registry has none for gfx950" in output
