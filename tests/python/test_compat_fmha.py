"""fmha_utils, as CK's scripts call it."""

import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support import GPU, ROOT, needs_gpu

import ck_tile_py as ck
from ck_tile_py import _attention
from ck_tile_py.compat import SubstitutionWarning, _execution
from ck_tile_py.compat import fmha_utils as fu

SMALL = fu.FmhaKernelConfig(
    hdim_q=64, hdim_v=64, tile_m0=32, tile_n0=64, wave_m0=2, warp_m0=16, warp_n0=16
)
SMALL_NAME = "attention_gfx950_fp16_qr_h64x64_t32x64_w2x1_i16x16_terms"
PROB = fu.FmhaProblem(2, 4, 2, 9, 21, 16, 8)
FAMILIES = ["fwd", "splitkv", "pagedkv", "appendkv", "batch_prefill"]
LENGTHS = {"seqlens_q": [9, 4], "seqlens_k": [13, 21]}

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)


def normal(shape, dtype=np.float16):
    return rng.standard_normal(shape).astype(dtype)


Q, K, V, DO = map(normal, (PROB.q_shape(), PROB.k_shape(), PROB.v_shape(), PROB.o_shape()))
BIAS = normal((4, 9, 21))
AHEAD = np.arange(21) - np.arange(9)[:, None]
# CK's flags, their values, and our keywords that the flags stand for.
FEATURES = {
    "plain": ({}, {}, {}),
    "top left": ({"mask_type": 1}, {}, {"bias": AHEAD <= 0}),
    "bottom right": ({"mask_type": "b"}, {}, {"bias": AHEAD <= 12}),
    "causal window": ({"mask_type": 2, "window_left": 3}, {}, {"bias": abs(AHEAD - 10.5) < 2}),
    "window": ({"mask_type": 3, "window_left": 1, "window_right": 1}, {}, {"window": (1, 1)}),
    "top left window": (
        {"mask_type": 1, "window_left": 2, "window_right": 2},
        {},
        {"bias": abs(AHEAD) <= 2},
    ),
    "bias": ({"bias_type": 1}, {"bias": BIAS}, {}),
    "alibi": ({"bias_type": 2}, {"alibi_slopes": [1, 0.5, 0.25, 0.125]}, {}),
    "soft cap": ({"has_logits": 1}, {"softcap": 0.7, "scale": 0.9}, {}),
    "sinks": ({"has_sink": 1}, {"sinks": [3.0, 2.0, 1.0, 4.0]}, {}),
    "dropout": ({"has_dropout": 1}, {"dropout": 0.4, "seed": 5}, {}),
}


@pytest.fixture(autouse=True)
def device(monkeypatch):
    """Sets where kernels run. On the CPU, nothing needs compiling."""
    monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", "cpu")
    return lambda name: monkeypatch.setenv("CK_TILE_COMPAT_DEVICE", name)


@pytest.fixture(params=["cpu", GPU])
def runner(device, request):
    device(request.param)
    return fu.FmhaRunner.from_prebuilt()


def assert_close(got, expected, tolerance=1e-2):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.astype(np.float64), expected, tolerance, tolerance)


def output(result):
    assert result.success, result.error
    return result.output


def by_sequence(function, **options):
    """The reference's results for each sequence of LENGTHS, with no padding."""
    for index, (queries, keys) in enumerate(zip(*LENGTHS.values(), strict=True)):
        one = slice(index, index + 1)
        tensors = Q[one, :, :queries], K[one, :, :keys], V[one, :, :keys]
        dout = [DO[one, :, :queries]] * (function is ck.reference.attention_backward)
        yield one, function(*dout, *tensors, **options)


def with_nan_padding():
    q, k, v = Q.copy(), K.copy(), V.copy()
    q[1, :, 4:] = k[0, :, 13:] = v[0, :, 13:] = np.nan
    return q, k, v


def test_configs_have_cks_names_and_json():
    start = "fmha_fwd_fp16_batch_h128_qr_async_t128x128x32x128x32x128_w32x32x16"
    assert fu.FmhaKernelConfig().name == f"{start}_pad1111_mask=no_bias=no_bpc=-1"
    config = replace(SMALL, hdim_v=32, pad_s=False, mask="causal", lse=True, page_size=16)
    assert "_h64x32_" in config.name
    assert config.name.endswith("_pad0111_mask=causal_bias=no_lse=1_ps=16_bpc=-1")
    assert len(replace(SMALL, family="bwd_dq_dk_dv", tile_bwd6=32).tile) == 9
    content = json.loads(replace(SMALL, pipeline="qr").to_codegen_json())
    assert content["algorithm"]["wave"] == [2, 1, 1, 4, 1, 1, 1, 1, 1]
    assert SMALL_NAME in ck.Registry.from_json(json.dumps(content))
    config = fu.spec_to_config(fu.FmhaKernelSpec("a", 64, tile_k0=16), "bf16", "gfx942")
    assert (config.tile, config.data_type) == ((128, 128, 16, 64, 16, 64), "bf16")
    assert (PROB.scale, PROB.num_ops) == (0.25, 2 * 2 * 4 * 9 * 21 * 24)


def test_the_configured_kernel_runs_in_the_simulator(device, tmp_path):
    device("sim")
    setup = fu.setup_fmha_dispatcher(SMALL, tmp_path)
    assert setup.kernel_name == SMALL_NAME and "'qr_async' -> 'qr'" in setup.corrections[0]
    assert [str(path) for path in tmp_path.iterdir()] == [setup.library_path]
    result = fu.FmhaRunner.from_library(setup.library_path).run(Q, K, V, PROB)
    assert_close(output(result), ck.reference.attention(Q, K, V))
    assert (result.kernel_name, result.device) == (SMALL_NAME, "sim:gfx950")
    assert math.isnan(result.time_ms) and math.isnan(result.tflops)


@needs_gpu
def test_a_config_runs_on_its_own_gpu_and_yields_on_another(device):
    device("gpu")
    arch, expected = ck.devices()[1].arch, ck.reference.attention(Q, K, V)
    setup = fu.setup_fmha_dispatcher(replace(SMALL, gfx_arch=arch))
    result = setup.runner.run(Q, K, V, PROB)
    assert_close(output(result), expected)
    assert result.kernel_name == setup.kernel_name and result.time_ms > 0
    other = replace(SMALL, gfx_arch="gfx942" if arch == "gfx950" else "gfx950")
    with pytest.warns(SubstitutionWarning, match=f"the GPU is {arch}"):
        result = fu.setup_fmha_dispatcher(other).runner.run(Q, K, V, PROB)
    assert_close(output(result), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_takes_every_feature(runner, family):
    for flags, values, ours in FEATURES.values():
        result = runner.run(Q, K, V, PROB, api_family=family, page_size=4, **flags, **values)
        out, lse = ck.reference.attention(Q, K, V, return_lse=True, **values, **ours)
        assert_close(output(result), out)
        assert_close(result.lse, lse)
        assert result.kernel.op == ("attention" if family == "fwd" else "attention_kvcache")
        assert result.tflops == pytest.approx(PROB.num_ops / result.time_ms / 1e9)


def test_each_family_does_its_own_work(monkeypatch):
    seen, operation = [], _attention.attention_kvcache

    def recording(q, k, v, lengths, **keywords):
        seen.append({"q": q, "k": k, **keywords})
        return operation(q, k, v, lengths, **keywords)

    monkeypatch.setattr(_attention, "attention_kvcache", recording)
    for family in ("fwd_splitkv", "fwd_pagedkv", "batch_prefill"):
        runner = fu.setup_fmha_dispatcher(replace(SMALL, family=family)).runner
        assert runner.run(Q, K, V, PROB, num_splits=3, page_size=8).success
    split, paged, prefill = seen
    assert (split["num_splits"], split["block_table"]) == (3, None)
    assert paged["k"].shape == (6, 2, 8, 16) and paged["block_table"].shape == (2, 3)
    assert prefill["q"].shape == (18, 4, 16) and list(prefill["cu_seqlens_q"]) == [0, 9, 18]


@pytest.mark.parametrize("family", FAMILIES)
def test_real_lengths_hide_the_padding(runner, family):
    options = {"api_family": family, "seqlen_knew": 5, "paged_kv": 1, "page_size": 4, **LENGTHS}
    result = runner.run(*with_nan_padding(), PROB, mask_type=2, **options)
    out, lse = np.zeros(PROB.o_shape()), np.full(PROB.o_shape()[:3], -np.inf)
    for one, parts in by_sequence(ck.reference.attention, causal="bottom_right", return_lse=True):
        queries = parts[0].shape[2]
        out[one, :, :queries], lse[one, :, :queries] = parts
    assert_close(output(result), out)
    assert_close(result.lse, lse)

    q, k, v, out, lse = (
        np.concatenate([x[0, :, : counts[0]], x[1, :, : counts[1]]], 1).swapaxes(0, 1)
        for x, counts in zip(
            (Q, K, V, out, lse), [(9, 4), *[(13, 21)] * 2, *[(9, 4)] * 2], strict=True
        )
    )
    result = runner.run(q, k, v, PROB, mask_type=2, is_group_mode=1, **options)
    assert_close(output(result), out)
    assert_close(result.lse, lse.T)


def test_the_flags_decide_the_order_where_the_shapes_do_not():
    prob = fu.FmhaProblem(1, 8, 8, 8, 8, 8, 8)
    q, k, v = normal((3, *prob.q_shape()))
    expected, runner = ck.reference.attention(q, k, v), fu.setup_fmha_dispatcher(SMALL).runner
    bshd = [x.swapaxes(1, 2) for x in (q, k, v)]
    assert_close(output(runner.run(*bshd, prob, perm=0)), expected.swapaxes(1, 2))
    assert_close(output(runner.run(q, k, v.swapaxes(2, 3), prob, is_v_rowmajor=0)), expected)
    result = runner.run(*bshd[:2], v.transpose(0, 3, 1, 2), prob, perm=0, is_v_rowmajor=0)
    assert_close(output(result), expected.swapaxes(1, 2))
    by_columns = fu.setup_fmha_dispatcher(replace(SMALL, vlayout="c", mode="group")).runner
    assert_close(output(by_columns.run(q, k, v.swapaxes(2, 3), prob)), expected)
    assert_close(output(by_columns.run(Q, K, V, PROB, perm=0)), ck.reference.attention(Q, K, V))


def test_a_scripts_own_pages_are_read(runner):
    k_pool, v_pool = normal((7, 2, 8, 16)), normal((7, 2, 8, 8))
    rows = [[5, 1], [0, 6, 3]]
    expected = ck.reference.attention_kvcache(Q, k_pool, v_pool, [13, 21], block_table=rows)
    for family, table in (("pagedkv", rows), ("batch_prefill", np.array([5, 1, 0, 6, 3]))):
        options = {"api_family": family, "block_table": table, "seqlens_k": [13, 21]}
        assert_close(output(runner.run(Q, k_pool, v_pool, PROB, **options)), expected)
    with pytest.warns(RuntimeWarning, match="did not run"):
        assert "vectorized" in runner.run(Q, k_pool[..., None], v_pool, PROB, **options).error


@pytest.mark.parametrize("rope", [1, 2])
def test_appendkv_writes_the_cache(runner, rope):
    angles = np.arange(21)[:, None] / 10000 ** (np.arange(8) / 8)
    tables = {"rotary_cos": np.cos(angles), "rotary_sin": np.sin(angles)}
    new = {"k_new": K[:, :, 12:], "v_new": V[:, :, 12:]}
    expected = ck.reference.attention_kvcache(
        Q, K, V, 12, **new, **tables, rotary_interleaved=rope == 1
    )
    options = {"api_family": "appendkv", "seqlen_knew": 9, "rope_type": rope}
    caches = {"k_cache": K.copy(), "v_cache": V.copy(), "cache_lengths": 12}
    caches["k_cache"][:, :, 12:] = caches["v_cache"][:, :, 12:] = np.nan
    own = runner.run(Q, *new.values(), PROB, **options, **caches, **tables)
    with pytest.warns(UserWarning, match="base 10000"):
        made = runner.run(Q, K, V, PROB, **options)
    for result in (own, made):
        assert_close(output(result), expected)
        assert np.array_equal(result.v_cache, V) and not np.allclose(result.k_cache, K, atol=0.1)
    assert own.k_cache is caches["k_cache"] and np.array_equal(own.k_cache, made.k_cache)

    alone = runner.run(Q, *new.values(), PROB, api_family="appendkv", seqlen_knew=9)
    assert_close(output(alone), ck.reference.attention(Q, *new.values()))
    caches["v_cache"] = V.astype(np.float32)
    with pytest.warns(RuntimeWarning, match="did not run"):
        result = runner.run(Q, *new.values(), PROB, **options, **caches, **tables)
    assert "in place" in result.error


def test_gradients_take_every_feature(runner):
    for flags, values, ours in FEATURES.values():
        saved = runner.run(Q, K, V, PROB, **flags, **values)
        flags = {name: flags[name] for name in flags.keys() - {"has_logits", "has_sink"}}
        flags |= {"has_dbias": "bias" in values, "is_store_randval": "dropout" in values}
        result = runner.run_bwd(Q, K, V, saved.output, saved.lse, DO, PROB, **flags, **values)
        wanted = {"return_dbias": "bias" in values, "return_dsinks": "sinks" in values}
        expected = ck.reference.attention_backward(DO, Q, K, V, **wanted, **values, **ours)
        others = [each for each in (result.dbias, result.dsinks) if each is not None]
        for got, exact in zip([*output(result), *others], expected, strict=True):
            assert_close(got, exact, 2e-2)
    assert np.array_equal(result.dropout_mask, ck.reference.dropout_mask((2, 4, 9, 21), 0.4, 5))


def test_gradients_of_padding_are_zero(runner):
    tensors = [x.swapaxes(1, 2) for x in with_nan_padding()]
    saved = runner.run(*tensors, PROB, perm=0, **LENGTHS)
    saved = (saved.output, saved.lse, DO.swapaxes(1, 2))
    result = runner.run_bwd(*tensors, *saved, PROB, perm=0, **LENGTHS)
    expected = [np.zeros(x.shape) for x in (Q, K, V)]
    for one, parts in by_sequence(ck.reference.attention_backward):
        for whole, part in zip(expected, parts, strict=True):
            whole[one, :, : part.shape[2]] = part
    for got, exact in zip(output(result), expected, strict=True):
        assert_close(got.swapaxes(1, 2), exact)


def test_a_flag_without_a_value_gets_cks_and_a_warning():
    runner = fu.FmhaRunner.from_prebuilt()
    for flag, keyword, ours in (
        ({"has_dropout": 1}, "dropout", {"dropout": 0.2, "seed": (1, 0)}),
        ({"has_sink": 1}, "sinks", {"sinks": np.zeros(4)}),
        ({"has_logits": 1}, "softcap", {}),
        ({"bias_type": 1}, "bias", {}),
        ({"bias_type": 2}, "alibi_slopes", {}),
    ):
        with pytest.warns(UserWarning, match=f"{keyword}= was not given"):
            result = runner.run(Q, K, V, PROB, **flag)
        assert_close(output(result), ck.reference.attention(Q, K, V, **ours))


def test_the_configs_type_counts():
    runner = fu.setup_fmha_dispatcher(replace(SMALL, data_type="bf16")).runner
    narrow = [x.astype(ml_dtypes.bfloat16) for x in (Q, K, V)]
    expected = ck.attention(*narrow)
    for tensors, kept, read_as in (
        ((Q, K, V), np.float32, np.float32),
        (narrow, expected.dtype, expected.dtype),
        ([x.view(np.uint16) for x in narrow], np.uint16, expected.dtype),
    ):
        result = runner.run(*tensors, PROB)
        assert "bf16" in result.kernel_name and result.output.dtype == kept
        assert np.array_equal(result.output.view(read_as), expected.astype(read_as))


@pytest.mark.parametrize("family", ["fwd", "pagedkv", "batch_prefill"])
def test_fp8_factors_follow_their_tensors(runner, family):
    prob = replace(PROB, seqlen_k=140)
    shapes = prob.q_shape(), prob.k_shape(), prob.v_shape()
    tensors = [normal(shape, ml_dtypes.float8_e4m3fn) for shape in shapes]
    descale = [rng.uniform(0.2, 1, s).astype(np.float32) for s in ((4, 1), (2, 2, 140), (2, 2, 2))]
    options = {"api_family": family, "data_type": "fp8bf16", "is_group_mode": family == "fwd"}
    result = runner.run(*(x.view(np.uint8) for x in tensors), prob, descale=descale, **options)
    assert_close(output(result), ck.reference.attention(*tensors, descale=descale))


def test_a_call_that_the_config_does_not_describe_is_substituted():
    forward = fu.setup_fmha_dispatcher(replace(SMALL, hdim_q=32, hdim_v=32)).runner
    backward = fu.setup_fmha_dispatcher(replace(SMALL, family="bwd_dq_dk_dv")).runner
    wide, saved = fu.FmhaProblem(1, 1, 1, 2, 2, 40, 40), forward.run(Q, K, V, PROB)
    operands = (Q, K, V, saved.output, saved.lse, DO, PROB)
    assert backward.run_bwd(*operands).success
    for call, reason in (
        (lambda: forward.run(Q, K, V, PROB, data_type="fp32"), "attention of fp32"),
        (lambda: forward.run(*normal((3, *wide.q_shape())), wide), "size 40"),
        (lambda: forward.run_bwd(*operands), "attention_backward"),
        (lambda: backward.run_bwd(*operands, softcap=9), "no bias, soft cap"),
    ):
        with pytest.warns(SubstitutionWarning, match=reason):
            assert call().kernel == ck.last_kernel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_type": 4}, "mask_type is 4"),
        ({"api_family": "decode"}, "api_family is 'decode'"),
        ({"data_type": "mxfp4"}, "no kernels for attention of type mxfp4"),
        ({"seqlens_k": [22, 1]}, "seqlens_k is [22, 1], but each must be from 0 to 21"),
        ({"seqlens_q": [1]}, "must be 2 integers"),
        ({"block_table": [[0], [1]]}, "api_family is 'fwd'"),
        ({"prob": replace(PROB, seqlen_k=20)}, "K has shape (2, 2, 21, 16), but the problem needs"),
        ({"api_family": "appendkv", "seqlen_knew": 30}, "seqlen_knew is 30"),
        ({"mask_type": 1, "window_right": 2, "bias": BIAS}, "window_right is 2"),
    ],
)
def test_a_bad_call_is_reported(options, message):
    with pytest.warns(RuntimeWarning, match="did not run") as caught:
        result = fu.FmhaRunner.from_prebuilt().run(Q, K, V, **{"prob": PROB, **options})
    assert not result.success and result.output is None and message in result.error
    assert result.error in str(caught[0].message)


def test_a_config_takes_each_of_cks_spellings():
    off = {"mask": "no_mask", "bias": "no_bias", "qscale": "no_scale", "vlayout": "row_major"}
    on = {"mask": "window_generic", "bias": "elementwise_bias", "rope": "half_rotated"}
    on |= {"family": "bwd", "pipeline": "batch_prefill_async"}
    configs = [fu.FmhaKernelConfig("bwd", **off), fu.FmhaKernelConfig(**on)]
    setups = fu.setup_multiple_fmha_dispatchers(configs)
    assert [(each.error, "_terms" in each.kernel_name) for each in setups] == [
        ("", False),
        ("", True),
    ]


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="soft_cap"):
        fu.FmhaRunner.from_prebuilt().run(Q, K, V, PROB, soft_cap=30)


def test_each_setup_has_its_own_result():
    configs = [SMALL, replace(SMALL, data_type="bf8"), replace(SMALL, gfx_arch="gfx942")]
    configs += [replace(SMALL, family="fwd_appendkv", pipeline="appendkv"), SMALL]
    progress = []
    with ThreadPoolExecutor(1) as pool:
        setups = fu.setup_multiple_fmha_dispatchers(
            configs, executor=pool, progress_callback=lambda *step: progress.append(step)
        )
    assert [each.success for each in setups] == [True, False, True, True, True]
    assert "bf8" in setups[1].error and setups[1].runner is None
    assert setups[0].library_path == setups[4].library_path != setups[2].library_path
    assert progress[4:] == [("codegen", 5, 5), ("compile", 1, 2), ("compile", 2, 2)]
    assert np.array_equal(setups[3].runner.run(Q, K, V, PROB).k_cache, K)


def test_a_failed_build_gives_no_runner(device, monkeypatch):
    def fail(kernels, **options):
        if kernels:
            raise ck.BuildError("no compiler")

    device("sim")
    monkeypatch.setattr(_execution, "compile_all", fail)
    registry = fu.FmhaRegistry()
    registry.register_kernel(SMALL)
    (setup,) = registry.build()
    assert (setup.success, setup.runner, setup.error) == (False, None, "no compiler")


def test_the_references_and_the_validator():
    out, probabilities = fu.cpu_attention_fwd_with_intermediates(Q, K, V, 0.3)
    assert_close(out, fu.cpu_attention_fwd(Q, K, V, 0.3), 1e-6)
    masked = ck.reference.attention(Q, K, V, scale=0.3, bias=AHEAD <= 0)
    assert_close(fu.cpu_attention_fwd(Q, K, V, 0.3, 1), masked, 1e-6)
    gradients = fu.cpu_attention_bwd(Q, K, V, out, DO, probabilities, 0.3)
    expected = ck.reference.attention_backward(DO, Q, K, V, scale=0.3)
    for got, exact in zip(gradients, expected, strict=True):
        assert_close(got, exact, 1e-5)

    assert fu.FmhaValidator().check([1, -np.inf], [1, -np.inf]) == (True, 0, 0)
    assert fu.FmhaValidator().check([1, 3], [1, 2]) == (False, 1, pytest.approx(0.5))
    assert not fu.FmhaValidator().check([np.nan], [0])[0]


def test_the_manuals_example_runs(device, capsys):
    device("sim")
    manual = (ROOT / "docs/migrating-conv-attention.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out.endswith("ran on sim:gfx950\n")


def test_the_keys_decide_the_layout_of_as_many_queries_as_heads(runner):
    prob = fu.FmhaProblem(1, 8, 2, 8, 24, 32, 32)
    tensors = [normal(shape) for shape in (prob.q_shape(), prob.k_shape(), prob.v_shape())]
    got = output(runner.run(*(each.swapaxes(1, 2).copy() for each in tensors), prob))
    assert_close(got.swapaxes(1, 2), ck.reference.attention(*tensors))


def test_a_rotation_that_is_not_applied_is_a_warning(runner):
    with pytest.warns(UserWarning, match="only appendkv rotates"):
        assert runner.run(Q, K, V, PROB, rope_type=1).success
