"""Problems past 32 bits and past a grid's sides: in sparse mappings, or in a GPU's memory."""

import os
from pathlib import Path

import numpy as np
import pytest
from attention_cases import forward_case
from attention_support import GPU_QR, assert_right, kernel_on
from filelock import FileLock
from support import GPU, draw, sparse, torch_with_gpu

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)

torch = torch_with_gpu()


class Host:
    def __init__(self, device):
        self.keywords = {"device": device}

    def array(self, values):
        return np.array(values)

    def vast(self, shape):
        return sparse(shape, "fp16")


class Gpu:
    def __init__(self, device):
        self.keywords = {"kernel": kernel_on(device)}

    def array(self, values):
        return torch.from_numpy(np.array(values)).cuda()

    def vast(self, shape):
        return torch.zeros(shape, dtype=torch.half, device="cuda")


@pytest.fixture
def on(request):
    """A back end and its arrays. On a GPU these tests take turns, as each needs gigabytes."""
    if not request.param.startswith("gpu"):
        yield Host(request.param)
        return
    if not torch or torch.cuda.get_device_properties(0).total_memory < 40e9:
        pytest.skip("needs a GPU of 40 GB that PyTorch can use")
    with FileLock(Path(os.environ["CK_TILE_CACHE_DIR"]) / "huge.lock"):
        yield Gpu(request.param)
        torch.cuda.empty_cache()


def back_ends(*names):
    return pytest.mark.parametrize("on", [*names, GPU, GPU_QR], indirect=True)


@back_ends("cpu", "sim:gfx942", "sim:gfx1201")
@pytest.mark.parametrize("page_size", [16, 256])
def test_a_page_pool_of_over_2_to_the_32_elements(on, page_size):
    pages = 2**32 // (2 * page_size * 2 * 128) + 3
    pool = on.vast((pages, 2, page_size, 2, 128))
    table = [[pages - 1, 0, pages // 2 + 1], [pages // 2, pages - 3, pages - 2]]
    for page in np.ravel(table).tolist():
        pool[page] = on.array(draw(pool.shape[1:], "fp16", page))
    q, k, v = (on.array(draw((2, 1, h, 128), "fp16", i)) for i, h in enumerate([8, 2, 2]))
    lengths = on.array(np.int32([page_size - 3, 3 * page_size - 1]))
    arrays = q, pool[:, 0], pool[:, 1], lengths
    options = {"k_new": k, "v_new": v, "block_table": on.array(table), "layout": "bshd"}
    result = ck.attention_kvcache(*arrays, **options, return_lse=True, **on.keywords)
    assert_right(kvcache_error_ratios(result, *arrays, **options))


@back_ends("cpu", "sim:gfx942")
@pytest.mark.parametrize("axis", [0, 1, 2], ids=["batch", "heads", "rows"])
def test_tensors_spread_over_more_than_2_to_the_32_elements(on, axis):
    shape = (3, 3, 33, 64)
    memory = on.vast((shape[axis], 2**32 // (shape[axis] - 1) + 64))

    def spread(values, place):
        lines = values.swapaxes(0, axis)
        size = lines[0].size
        view = memory[:, place * size : (place + 1) * size].reshape(lines.shape)
        view[...] = on.array(lines)
        return view.swapaxes(0, axis)

    q, k, v, dout, out = (spread(draw(shape, "fp16", i), i) for i in range(5))
    options = {"causal": True, **on.keywords}
    result = ck.attention(q, k, v, out=out, return_lse=True, **options)
    assert_right(attention_error_ratios(result, q, k, v, **options))
    gradients = ck.attention_backward(dout, q, k, v, *result, **options)
    assert_right(backward_error_ratios(gradients, dout, q, k, v, *result, **options))


def assert_repeats(arrays, period):
    assert all((x[period:] == x[:-period]).all() for x in arrays)


@back_ends("cpu")
@pytest.mark.parametrize("axis", [0, 1], ids=["batch", "heads"])
def test_65536_sequences_or_heads_and_more(on, axis):
    few = [draw((7, 1, rows, 8), "fp16", i) for i, rows in enumerate([2, 2, 3, 3])]
    many = (np.resize(x, (65536 + 5, *x.shape[1:])).swapaxes(0, axis) for x in few)
    dout, q, k, v = map(on.array, many)
    options = {"return_lse": True, **on.keywords}

    result = ck.attention(q, k, v, **options)
    assert_right(attention_error_ratios(result, q, k, v, rows=16))
    cached = ck.attention_kvcache(q, k, v, 2, **options)
    assert_right(kvcache_error_ratios(cached, q, k, v, 2, rows=16))
    gradients = ck.attention_backward(dout, q, k, v, *result, **on.keywords)
    assert_right(backward_error_ratios(gradients, dout, q, k, v, *result, rows=16))
    assert_repeats([x.swapaxes(0, axis) for x in (*result, *cached, *gradients)], 7)


@back_ends("cpu")
def test_65536_packed_sequences_and_more(on):
    few = forward_case(seq_q=[2, 0, 1], seq_k=[3, 1, 2], heads=1, dim=8)
    repeats = 65536 // 3 + 2
    q, k, v = (on.array(np.tile(few[name], (repeats, 1, 1))) for name in "qkv")
    starts = {
        name: on.array(np.cumsum([0, *np.tile(np.diff(few[name]), repeats)]))
        for name in ("cu_seqlens_q", "cu_seqlens_k")
    }
    out = ck.attention(q, k, v, **starts, **on.keywords)
    assert_right(attention_error_ratios(out[-3:], **few))
    assert_repeats([out], 3)


@pytest.mark.parametrize("function", [ck.attention, ck.attention_kvcache])
def test_the_last_workgroups_of_a_batch_of_65536_and_more(simulate_only, function):
    q, k, v = (draw((65536 + 5, 1, 2, 8), "fp16", i) for i in range(3))
    out = np.full_like(q, np.nan)
    simulate_only(range(65530, 65600))
    cache = {} if function is ck.attention else {"cache_lengths": 2, "num_splits": 1}
    function(q, k, v, out=out, device="sim:gfx942", **cache)
    assert_right(attention_error_ratios(out[-11:], q[-11:], k[-11:], v[-11:]))
    assert np.isnan(out[:-11]).all()


@back_ends("cpu", "sim:gfx942")
def test_a_window_at_the_end_of_2_to_the_26_keys(on, simulate_only):
    # This lifts the simulator's limit. It would never finish if it did not skip masked blocks.
    simulate_only(range(4096))
    kv = on.vast((1, 1, 2**26 + 77, 64))
    kv[:, :, -200:] = on.array(draw((200, 64), "fp16"))
    q, tail = on.array(draw((1, 1, 40, 64), "fp16")), kv[:, :, -200:]
    options = {"window": (100, 0), "alibi_slopes": on.array(np.float32([0.05])), **on.keywords}
    assert_right(
        attention_error_ratios(ck.attention(q, kv, kv, **options), q, tail, tail, **options)
    )
    result = ck.attention_kvcache(q, kv, kv, kv.shape[2], **options)
    assert_right(attention_error_ratios(result, q, tail, tail, **options))


@back_ends()
def test_queries_and_results_of_over_2_to_the_32_elements(on):
    q = torch.randn(2**13 + 3, 8, 512, 128, dtype=torch.half, device="cuda")
    k, v = torch.randn(2, len(q), 2, 24, 128, dtype=torch.half, device="cuda")
    result = ck.attention(q, k, v, return_lse=True, **on.keywords)
    assert_right(attention_error_ratios(result, q, k, v, rows=64))
    gradients = ck.attention_backward(q, q, k, v, *result, **on.keywords)
    assert_right(backward_error_ratios(gradients, q, q, k, v, *result, rows=64))


@back_ends()
def test_64_heads_of_16384_tokens_need_under_100_mb(on):
    q, k, v, dout = torch.randn(4, 1, 64, 16384, 128, dtype=torch.bfloat16, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = _runtime.workspace_bytes() + torch.cuda.memory_allocated()
    result = ck.attention(q, k, v, return_lse=True, **on.keywords)
    after = _runtime.workspace_bytes() + torch.cuda.max_memory_allocated()
    assert after - before - result[0].nbytes < 100e6
    assert_right(attention_error_ratios(result, q, k, v, rows=128))
    gradients = ck.attention_backward(dout, q, k, v, *result, deterministic=False, **on.keywords)
    assert_right(backward_error_ratios(gradients, dout, q, k, v, *result, rows=16))


def test_the_first_workgroup_of_64_heads_of_16384_tokens(simulate_only):
    q, k, v, out = (sparse((1, 64, 16384, 128), "bf16") for _ in range(4))
    q[0, 0], k[0, 0], v[0, 0] = (draw((16384, 128), "bf16", i) for i in range(3))
    simulate_only([0])
    before = _runtime.workspace_bytes()
    ck.attention(q, k, v, out=out, device="sim:gfx942")
    assert _runtime.workspace_bytes() - before < 100e6
    assert_right(attention_error_ratios(out, q, k, v, rows=[(0, 0, row) for row in range(16)]))
