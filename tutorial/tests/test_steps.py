"""Each step makes the difference that the page says it does, on gfx942."""

import pytest
from facts import LOAD_WAIT, TARGET, Facts
from pictures import pictures
from update_page import DOCS, updated_page

from ck_tile_py._generator.errors import BuildError
from ck_tile_py._generator.toolchain import device_compiler


@pytest.fixture(scope="module")
def facts(build):
    try:
        compiler = device_compiler(TARGET)
    except BuildError as error:
        pytest.skip(str(error))
    if not compiler.command[0].endswith("zig"):
        pytest.skip("the page's figures are those of ziglang's clang")
    return Facts(build)


def pair(programs, before, after):
    return programs[before], programs[after]


def test_the_page_is_current(facts):
    remedy = "run tutorial/report/update_page.py on the build, and reread the page's text"
    assert (DOCS / "tutorial.md").read_text() == updated_page(facts), remedy
    for name, picture in pictures(facts).items():
        assert (DOCS / "images" / name).read_text() == picture, remedy


def test_no_kernel_spills(facts):
    programs = [*facts.gemm.values(), *facts.attention.values()]
    assert [program.name for program in programs if program.code.scratch_bytes] == []


def test_a_pads_away_most_conflicts(facts):
    n, a = pair(facts.gemm, "N", "A")
    assert 0 < a.counts.bank_conflicts < n.counts.bank_conflicts / 10
    assert a.counts.lds_of_block - n.counts.lds_of_block == (256 + 128) * 16
    assert all(opcode.endswith("b64") for opcode in n.code.opcodes("LDS read"))
    assert set(a.code.opcodes("LDS read")) == {"ds_read_b128"}


def test_b_takes_the_smaller_instruction(facts):
    a, b = pair(facts.gemm, "A", "B")
    assert a.code.opcodes("matrix") == {"v_mfma_f32_32x32x8_f16": 32}
    assert b.code.opcodes("matrix") == {"v_mfma_f32_16x16x16_f16": 64}


def test_c_reads_whole_vectors(facts):
    b, c = pair(facts.gemm, "B", "C")
    assert all(opcode.endswith("b64") for opcode in b.code.opcodes("LDS read"))
    assert c.code.opcodes("LDS read") == {"ds_read_b128": 12}
    assert len(c.code.loop) < len(b.code.loop)


def test_d_has_no_conflicts_and_no_padding(facts):
    c, d = pair(facts.gemm, "C", "D")
    assert c.counts.bank_conflicts > 0
    assert [facts.gemm[letter].counts.bank_conflicts for letter in "DEFGH"] == [0] * 5
    assert d.counts.lds_of_block == (256 + 128) * 32 * 2


def test_e_has_twice_the_blocks_and_fewer_registers(facts):
    d, e = pair(facts.gemm, "D", "E")
    assert e.counts.blocks == 2 * d.counts.blocks
    assert e.code.registers <= d.code.registers - 64


def test_f_multiplies_while_it_loads(facts):
    e, f = pair(facts.gemm, "E", "F")
    assert e.code.cover() == 0 < f.code.cover()
    assert f.code.registers > e.code.registers


def test_g_deals_the_loads_out_among_the_products(facts):
    f, g = pair(facts.gemm, "F", "G")
    assert g.code.cover() > max(f.code.cover(), 32)
    share = ["global load", "matrix", "matrix", "LDS read", "matrix", "matrix"]
    expected = [LOAD_WAIT] + ["LDS read"] * 8 + share * 8 + ["matrix"] * 32
    assert g.code.kinds(LOAD_WAIT, *share) == expected


def test_h_changes_only_the_order_of_blocks(facts):
    """block_order.cpp shows that the compiled kernels follow these orders."""
    g, h = pair(facts.gemm, "G", "H")
    assert g.code.kinds("matrix", "global load") == h.code.kinds("matrix", "global load")
    assert sorted(facts.maps["order_G_4224"][0]) == sorted(facts.maps["order_H_4224"][0])
    assert facts.strips("H", 4224) < facts.strips("G", 4224) / 2


def test_opt_multiplies_while_it_loads_with_half_the_barriers(facts):
    plain, opt = pair(facts.attention, "plain", "opt")
    assert (plain.code.cover(), opt.code.cover()) == (0, 16)
    assert [len(each.code.kinds("barrier")) for each in (plain, opt)] == [16, 8]


def test_opt_has_v_in_flight_during_the_softmax(facts):
    def hidden_exponentials(code):
        count, in_flight = 0, False
        # The first round finds what is in flight at the loop's start.
        for index, (kind, opcode) in enumerate(code.loop * 2):
            in_flight = kind == "global load" or (in_flight and kind != LOAD_WAIT)
            count += in_flight and index >= len(code.loop) and opcode.startswith("v_exp")
        return count

    plain, opt = pair(facts.attention, "plain", "opt")
    assert hidden_exponentials(plain.code) < 64 <= hidden_exponentials(opt.code)


def test_qk_swizzle_reads_v_in_whole_vectors(facts):
    opt, swizzled = pair(facts.attention, "opt", "qk_swizzle")
    assert any(opcode.endswith("b64") for opcode in opt.code.opcodes("LDS read"))
    assert set(swizzled.code.opcodes("LDS read")) == {"ds_read_b128"}
    assert swizzled.counts.bank_conflicts == 0 < opt.counts.bank_conflicts


def test_cache_aware_keeps_a_head_on_one_die(facts):
    assert (facts.dies_per_head(False), facts.dies_per_head(True)) == (8, 1)
