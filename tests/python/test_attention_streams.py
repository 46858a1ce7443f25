"""Attention on a real GPU's streams and graphs, and with the arrays of CuPy and JAX."""

import os

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_support import assert_right, backward_case
from support import needs_gpu, torch_with_gpu

import ck_tile_py as ck
from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

torch = torch_with_gpu()
needs_torch = pytest.mark.skipif(not torch, reason="needs a GPU that PyTorch can use")

INDICES = ("cu_seqlens_q", "cu_seqlens_k", "cache_lengths", "block_table", "cache_batch_idx")
SMALL = (*INDICES, "alibi_slopes", "sinks")
PACKED = {"seq_q": [70, 0, 200], "seq_k": [90, 5, 200], "causal": True, "alibi_slopes": "bh"}
SERVING = {"cached": [700, 13], "new": 1, "kv_heads": 2, "page_size": 16, "rotary_pairs": 16}

# The operation, its arguments, and its errors. Most take workspace and helper kernels.
CALLS = {
    "plain": lambda: (ck.attention, forward_case(seq_q=300, dim=128), attention_error_ratios),
    "copied": lambda: (ck.attention, forward_case(**PACKED, dim=35), attention_error_ratios),
    "backward": lambda: (
        ck.attention_backward,
        backward_case(**PACKED, bias="hqk", sinks=True, return_dbias=True, return_dsinks=True),
        backward_error_ratios,
    ),
    "backward_in_any_order": lambda: (
        ck.attention_backward,
        backward_case(seq_q=300, dim=128, deterministic=False),
        backward_error_ratios,
    ),
    "decode": lambda: (
        ck.attention_kvcache,
        cache_case(**SERVING, slots=True, sinks=True, num_splits=3),
        kvcache_error_ratios,
    ),
}


def converted(arguments, convert, but=()):
    return {
        name: convert(value) if isinstance(value, np.ndarray) and name not in but else value
        for name, value in arguments.items()
    }


def on_gpu(arguments, but=()):
    return converted(arguments, lambda array: torch.from_numpy(array).cuda(), but)


def on_host(value):
    if isinstance(value, dict):
        return {name: on_host(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(on_host, value))
    return value.cpu().numpy() if isinstance(value, torch.Tensor) else value


def spoil(results):
    for result in results if isinstance(results, tuple) else [results]:
        result.fill_(torch.nan)


@needs_torch
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("on_the_host", [(), SMALL], ids=["on_the_gpu", "on_the_host"])
def test_a_graph_replays_on_new_values(name, on_the_host):
    operation, arguments, ratios = CALLS[name]()
    tensors = on_gpu(arguments, but=on_the_host)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = operation(**tensors)
    for _ in range(2):
        tensors.get("dout", tensors["q"]).normal_()
        spoil(results)
        graph.replay()
        assert_right(ratios(on_host(results), **on_host(tensors)))


@needs_torch
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("named", [False, True])
def test_all_work_is_on_the_caller_s_busy_stream(name, named):
    operation, arguments, ratios = CALLS[name]()
    tensors = on_gpu(arguments, but=SMALL if named else ())
    side = torch.cuda.Stream()

    def call():
        if named:
            return operation(**tensors, stream=side)
        with torch.cuda.stream(side):
            return operation(**tensors)

    late = [tensors[key] for key in ("q", "dout", "k_new") if key in tensors]
    sources = [tensor.clone() for tensor in late]
    spoil(tuple(late))
    torch.cuda.synchronize()
    call()  # Loading a kernel may wait.
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        for tensor, source in zip(late, sources, strict=True):
            tensor.copy_(source)
    results = call()
    assert not side.query(), "the call synchronised"
    side.synchronize()
    assert_right(ratios(on_host(results), **on_host(tensors)))


@needs_torch
def test_two_streams_at_once_share_no_workspace():
    lanes = []
    for seed in range(2):
        tensors = on_gpu(cache_case(**SERVING, num_splits=4, data_seed=seed))
        right = ck.attention_kvcache(**tensors)
        lanes.append((torch.cuda.Stream(), tensors, right, torch.zeros((), device="cuda")))
    torch.cuda.synchronize()
    for turn in range(500):
        for stream, tensors, right, wrong in lanes:
            with torch.cuda.stream(stream):
                # A backlog, so that the two streams' kernels do meet.
                if turn % 100 == 0:
                    torch.cuda._sleep(20_000_000)
                wrong += (ck.attention_kvcache(**tensors) != right).sum()
    torch.cuda.synchronize()
    assert [lane[-1].item() for lane in lanes] == [0, 0]


@needs_torch
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("page_size", [None, 4, 64])
def test_a_captured_decode_step_advances_on_the_gpu(page_size, index_dtype):
    options = {"cached": [254, 0, 62], "page_size": page_size, "room": 4}
    tensors = on_gpu(cache_case(**SERVING | options, dim=128, index_dtype=index_dtype))
    lengths = tensors["cache_lengths"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = ck.attention_kvcache(**tensors, return_lse=True)
        lengths += 1
    for step in range(5):
        for name in ("q", "k_new", "v_new"):
            tensors[name].normal_()
        spoil(results)
        graph.replay()
        before = {"cache_lengths": np.add(options["cached"], step)}
        assert_right(kvcache_error_ratios(on_host(results), **on_host(tensors) | before))


@needs_torch
def test_a_captured_training_step_advances_its_seed():
    tensors = on_gpu(forward_case(seq_q=150, dropout=0.25, seed=np.array([11, 0])))
    dout = torch.randn_like(tensors["q"])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, lse = ck.attention(**tensors, return_lse=True)
        gradients = ck.attention_backward(dout, **tensors, out=out, lse=lse)
        tensors["seed"][1:] += 1
    for offset in range(3):
        graph.replay()
        arguments = on_host(tensors) | {"seed": (11, offset)}
        assert_right(attention_error_ratios(on_host((out, lse)), **arguments))
        saved = on_host({"dout": dout, "out": out, "lse": lse})
        assert_right(backward_error_ratios(on_host(gradients), **arguments, **saved))


@needs_torch
@pytest.mark.parametrize("as_one_array", [False, True])
def test_a_graph_reads_factors_as_they_are_at_each_replay(as_one_array):
    arguments = forward_case(dtype="fp8")
    bits = {name: torch.from_numpy(arguments[name].view(np.uint8)).cuda() for name in "qkv"}
    q, k, v = (tensor.view(torch.float8_e4m3fn) for tensor in bits.values())
    factors = torch.tensor([0.5, 0.25, 2], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ck.attention(q, k, v, descale=factors if as_one_array else factors.unbind())
    for _ in range(2):
        factors *= 1.5
        graph.replay()
        assert_right(attention_error_ratios(out, **arguments, descale=factors.tolist()))


@needs_torch
@pytest.mark.parametrize("named", [False, True])
def test_a_result_follows_q_s_memory_order_on_any_stream(named):
    q = torch.randn(2, 70, 3, 4, 64, device="cuda").half()[:, :, 0].transpose(1, 2)
    torch.cuda.synchronize()
    out = ck.attention(q, q, q, stream=torch.cuda.Stream() if named else None)
    torch.cuda.synchronize()
    assert out.transpose(1, 2).is_contiguous() and not out._is_view()
    assert_right(attention_error_ratios(on_host(out), *on_host((q, q, q))))


@needs_torch
def test_what_cannot_be_converted_on_the_gpu_is_refused():
    tensors = on_gpu(cache_case(**SERVING, sinks=True))
    for name, spoilt, error, words in [
        ("cache_lengths", torch.Tensor.short, TypeError, "but must be int32 or int64"),
        ("sinks", torch.Tensor.double, TypeError, "sinks has type torch.float64"),
        ("rotary_cos", torch.Tensor.cpu, ValueError, "rotary_cos is on the host"),
        ("cache_lengths", lambda x: x.cpu() * 9, ValueError, "the cache has only room for"),
    ]:
        with pytest.raises(error, match=words):
            ck.attention_kvcache(**tensors | {name: spoilt(tensors[name])})


@needs_gpu
def test_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    arguments = cache_case(**SERVING, seq_q=3, bias="b11k", bias_dtype="bool", index_dtype="int64")
    with cupy.cuda.Stream(non_blocking=True):
        arrays = converted(arguments, cupy.asarray)
        arrays["q"] = cupy.ascontiguousarray(arrays["q"].transpose(2, 0, 1, 3)).transpose(
            1, 2, 0, 3
        )
        out, lse = ck.attention_kvcache(**arrays, return_lse=True)
        assert isinstance(out, cupy.ndarray) and out.strides == arrays["q"].strides
        caches = {name: arrays[name].get() for name in ("k_cache", "v_cache")}
        assert_right(kvcache_error_ratios((out.get(), lse.get()), **arguments | caches))


def test_jax():
    jax = pytest.importorskip("jax", reason="needs JAX")
    arguments = forward_case(**PACKED, dtype="bf16", bias="qk", bias_dtype="bool")
    arrays = converted(arguments, jax.numpy.asarray)
    out, lse = ck.attention(**arrays, return_lse=True)
    gradients = ck.attention_backward(arrays["v"][: len(out)], **arrays, out=out, lse=lse)
    for result in (out, lse, *gradients):
        assert isinstance(result, jax.Array) and result.devices() == arrays["q"].devices()
    out, lse, *gradients = map(np.asarray, (out, lse, *gradients))
    assert_right(attention_error_ratios((out, lse), **arguments))
    saved = {"dout": arguments["v"][: len(out)], "out": out, "lse": lse}
    assert_right(backward_error_ratios(tuple(gradients), **arguments, **saved))


def test_jax_s_cache_can_be_read_but_not_appended_to():
    jax = pytest.importorskip("jax", reason="needs JAX")
    with pytest.raises(ValueError, match="k_cache is read-only"):
        ck.attention_kvcache(**converted(cache_case(**SERVING), jax.numpy.asarray))
    arguments = cache_case(**SERVING | {"new": 0})
    result = ck.attention_kvcache(**converted(arguments, jax.numpy.asarray))
    assert_right(kvcache_error_ratios(np.asarray(result), **arguments))
