"""Hopper's own attention kernels: their rules anywhere, and each one's results on such a GPU."""

import numpy as np
import pytest
from attention_support import backward_case, check_backward, check_forward, check_kvcache
from support import needs_hopper

import ck_tile_py as ck


def built_in(op):
    kernels = ck.registry().filter(op=op, arch="sm_90a", pipeline="tma")
    return pytest.mark.parametrize("kernel", list(kernels), ids=lambda kernel: kernel.name)


def cases_for(kernel):
    """Edges of tiles and heads, more items than the chip has blocks, and NaN beside sequences."""
    config = kernel.config
    own = {"dtype": config.dtype, "dim": config.head_dim, "dim_v": config.head_dim_v}
    narrow = {"dim": config.head_dim - 12, "dim_v": config.head_dim_v - 40}
    cases = [
        {"seq_q": 300, "seq_k": 700},
        {"seq_q": 450, "seq_k": 260, "causal": "bottom_right", "heads": 6, "kv_heads": 2, **narrow},
        {"seq_q": 200, "batch": 9, "heads": 16, "causal": True, "layout": "bshd", "sinks": True},
        {"seq_q": 600, "seq_k": 900, "window": (150, 30)},
        {"seq_q": [3, 0, 400, 70], "seq_k": [300, 9, 400, 0], "causal": True, "padding": 5},
        {"seq_q": 1, "seq_k": 1},
    ]
    if config.score_terms:
        cases += [
            {"seq_q": 150, "seq_k": 333, "bias": "hqk", "softcap": 3.0, "dropout": 0.3},
            {"seq_q": 200, "heads": 6, "kv_heads": 2, "alibi_slopes": "h", "dropout": 0.1},
            {"seq_q": 200, "bias": "b11k", "bias_dtype": "bool", "scale": -0.1, "causal": True},
        ]
    if config.dtype == "fp8":
        cases += [
            {"seq_q": 300, "heads": 6, "kv_heads": 2, "batch": 2, "descale": "head"},
            {
                "seq_q": 300,
                "descale": (np.array([-0.5], np.float32), "tensor", 2.0),
                "causal": True,
            },
        ]
    return [{**own, **case} for case in cases]


@needs_hopper
@built_in("attention")
def test_gpu_forward(kernel):
    for case in cases_for(kernel):
        check_forward("gpu", kernel, **case)
    check_forward("gpu", kernel, **{**cases_for(kernel)[0], "seq_q": 2, "seq_k": 9000})


@needs_hopper
@built_in("attention_backward")
def test_gpu_backward(kernel):
    for case in cases_for(kernel):
        arguments = backward_case(**case)
        check_backward("gpu", kernel, **arguments, deterministic=False)
        first, again = (check_backward("gpu", kernel, **arguments) for _ in range(2))
        assert [x.tobytes() for x in first] == [x.tobytes() for x in again]


@needs_hopper
@built_in("attention_kvcache")
def test_gpu_cache(kernel):
    config = kernel.config
    own = {"dtype": config.dtype, "dim": config.head_dim, "dim_v": config.head_dim_v}
    own |= {"heads": 12, "kv_heads": 2, "cached": [700, 13, 0, 256], "causal": True}
    if config.score_terms:
        own |= {"softcap": 5.0, "alibi_slopes": "h"}
    for page_size in (None, 1, 4, 7, 16, 48, 256):
        check_kvcache("gpu", kernel, **own, page_size=page_size, num_splits=1)
        check_kvcache("gpu", kernel, **own, page_size=page_size, num_splits=5, sinks=True, new=1)
    mixed = [1, 150, 40, 0]
    check_kvcache("gpu", kernel, **own, page_size=16, seq_q=mixed, new=mixed, window=(200, 0))


@needs_hopper
@pytest.mark.parametrize("scale", [1.0, 300.0, 1e9])
def test_gpu_scores_that_rise_or_are_huge(scale):
    """The softmax's reference trails the maximum, and is subtracted apart once it is large."""
    check_forward("gpu", dtype="bf16", seq_q=130, seq_k=1000, scale=scale)
    assert ck.last_kernel().config.pipeline == "tma"


@needs_hopper
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_gpu_huge_scores_give_each_query_s_gradient_to_one_key(dim):
    arguments = backward_case(
        dtype="bf16", seq_q=1, seq_k=300, dim=dim, scale=1e9, forward_on="gpu"
    )
    kernel = ck.KernelConfig(pipeline="tma")
    _, _, dv = ck.attention_backward(**arguments, device="gpu", kernel=kernel)
    np.testing.assert_array_equal(dv.astype(np.float32).sum(2), arguments["dout"][:, :, 0])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"head_dim": 256, "tile_m": 128, "tile_n": 128}, "registers"),
        ({"head_dim": 256, "tile_m": 64, "tile_n": 112}, "LDS"),
        ({"tile_m": 32}, "tile_m is 32"),
        ({"op": "attention_backward", "head_dim": 256, "tile_n": 128}, "tile_n is 128"),
    ],
)
def test_a_tile_that_cannot_work_is_refused_and_corrected(fields, reason):
    config = ck.KernelConfig(**{"op": "attention", **fields}, arch="sm_90a", pipeline="tma")
    assert reason in " ".join(config.problems())
    corrected, corrections = config.resolve()
    assert corrections
    assert not corrected.problems()
