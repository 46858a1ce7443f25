"""The forms that attention's arguments may take, and those of its results."""

import ast
import inspect
import itertools
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_support import assert_right, backward_case, check_backward
from support import DEVICES, DLPackView, ForeignView, draw, run_manual, run_python

import ck_tile_py as ck
from ck_tile_py import _attention
from ck_tile_py._attention_validation import (
    attention_error_ratios,
    backward_error_ratios,
    kvcache_error_ratios,
)
from ck_tile_py._interop import numpy_dtype

OPERATIONS = [ck.attention, ck.attention_backward, ck.attention_kvcache]
SMALL = {"batch": 2, "heads": 4, "kv_heads": 2, "seq_q": 3, "seq_k": 5, "dim": 8, "dim_v": 6}
CACHE = {"cached": [5, 2], "new": 2, "seq_q": 2, "kv_heads": 2, "dim": 8}


def in_order(array, order):
    """The same values, dense, with the dimensions in that order in memory."""
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def order_of(array):
    return tuple(np.argsort([-abs(stride) for stride in array.strides], kind="stable"))


def with_own_cache(arguments):
    return arguments | {name: arguments[name].copy() for name in ("k_cache", "v_cache")}


def assert_alike(operation, arguments, *changes):
    """Each change of spelling gives the same bits."""
    own = with_own_cache if operation is ck.attention_kvcache else dict
    expected = operation(**own(arguments))
    assert np.isfinite(expected).all()
    for change in changes:
        assert operation(**own(arguments) | change).tobytes() == expected.tobytes(), change


def test_the_result_follows_q_s_memory_order():
    arguments = forward_case(**SMALL)
    for order in itertools.permutations(range(4)):
        out, lse = ck.attention(
            **arguments | {"q": in_order(arguments["q"], order)}, return_lse=True
        )
        assert_right(attention_error_ratios((out, lse), **arguments))
        assert order_of(out) == order
        assert out.transpose(order).flags.c_contiguous and lse.flags.c_contiguous


def test_padded_reversed_and_broadcast_dimensions_leave_a_dense_result():
    arguments = forward_case(**SMALL)
    by_token = in_order(draw((2, 4, 3, 24), "fp16"), (0, 2, 1, 3))
    for q, order in [
        (by_token[..., 8:16], (0, 2, 1, 3)),
        (by_token[::-1, :, ::-1, :8], (0, 2, 1, 3)),
        (np.broadcast_to(by_token[:1, ..., :8], (2, 4, 3, 8)), (0, 2, 1, 3)),
        (np.broadcast_to(by_token[..., :1], (2, 4, 3, 8)), (0, 2, 1, 3)),
        (np.broadcast_to(by_token[:, :, :1, :8], (2, 4, 3, 8)), (0, 1, 2, 3)),
    ]:
        out = ck.attention(**arguments | {"q": q})
        assert_right(attention_error_ratios(out, **arguments | {"q": q}))
        assert out.transpose(order).flags.c_contiguous


@pytest.mark.parametrize("device", DEVICES)
def test_each_gradient_follows_its_own_tensor(device):
    arguments = backward_case(**SMALL, bias="hqk", bias_dtype="fp16", sinks=True)
    orders = {"q": (0, 2, 1, 3), "k": (2, 0, 1, 3), "v": (0, 1, 3, 2), "bias": (2, 0, 1)}
    arguments |= {name: in_order(arguments[name], order) for name, order in orders.items()}
    arguments |= {"return_dbias": True, "return_dsinks": True}
    gradients = ck.attention_backward(**arguments, device=device)
    assert_right(backward_error_ratios(gradients, **arguments))
    assert [order_of(gradient) for gradient in gradients] == [*orders.values(), (0,)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_host_cache_is_appended_to_wherever_the_call_runs(device):
    place = {"k_cache": {"pad": 3, "steps": (-1, 1, 2, 1)}, "v_cache": {"order": "c"}}
    arguments = cache_case(**CACHE, page_size=2, slots=True, rotary_pairs=3, place=place)
    result = ck.attention_kvcache(**arguments, device=device, return_lse=True)
    assert_right(kvcache_error_ratios(result, **arguments))


def test_a_byte_swapped_cache_is_appended_to():
    arguments = cache_case(**CACHE)
    swapped = {name: arguments[name].astype(">f2") for name in ("k_cache", "v_cache")}
    assert np.array_equal(
        ck.attention_kvcache(**arguments | swapped), ck.attention_kvcache(**arguments)
    )
    assert all(np.array_equal(x, arguments[name], equal_nan=True) for name, x in swapped.items())


def test_a_cache_that_is_only_read_may_be_read_only_and_hold_its_own_values():
    q, k = draw((2, 4, 1, 8), "fp16"), np.broadcast_to(draw((9, 8), "fp16"), (2, 1, 9, 8))
    arguments = {"q": q, "k_cache": k, "v_cache": k[..., :6], "cache_lengths": [9, 4]}
    assert_right(kvcache_error_ratios(ck.attention_kvcache(**arguments), **arguments))


def test_sequences_may_share_pages_and_append_side_by_side():
    arguments = cache_case(**CACHE | {"cached": [4, 4]}, page_size=4)
    table = arguments["block_table"]
    table[1], arguments["cache_lengths"][1] = table[0], 6
    assert_right(kvcache_error_ratios(ck.attention_kvcache(**arguments), **arguments))


@pytest.mark.parametrize("device", DEVICES)
def test_spellings_of_indices(device):
    arguments = cache_case(**CACHE, page_size=2, slots=True) | {"device": device}
    names = ("cache_lengths", "block_table", "cache_batch_idx")
    spellings = [
        np.ndarray.tolist,
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">i4"),
        lambda x: (
            np.repeat(x.T[::-1], 3, axis=-1)[::-1, ..., ::3].T
            if x.ndim > 1
            else x[::-1].copy()[::-1]
        ),
        lambda x: DLPackView(x, x.ctypes.data),
    ]
    changes = [{name: spell(arguments[name]) for name in names} for spell in spellings]
    used = dict(zip(arguments["cache_batch_idx"], (4, 2), strict=True))
    ragged = [
        row[: used.get(slot, 0)] for slot, row in enumerate(arguments["block_table"].tolist())
    ]
    littered = [row + [2**40] * (6 - len(row)) for row in ragged]
    changes += [{"block_table": ragged}, {"block_table": littered}]
    assert_alike(ck.attention_kvcache, arguments, *changes)


def test_one_length_serves_every_sequence():
    lengths = [3, np.int16(3), np.array(3), np.broadcast_to(np.int32(3), 2)]
    arguments = cache_case(**CACHE | {"cached": [3, 3]})
    assert_alike(ck.attention_kvcache, arguments, *({"cache_lengths": x} for x in lengths))


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_indices_that_only_kernels_read_may_have_any_strides(device, index_dtype):
    names = ("cache_lengths", "block_table", "cache_batch_idx", "cu_seqlens_q", "cu_seqlens_k")
    place = {name: {"order": "c", "steps": (2, -3)} for name in names}
    options = {"seq_q": [1, 3], "new": [2, 1], "page_size": 2, "slots": True, "place": place}
    arguments = cache_case(**CACHE | options, index_dtype=index_dtype)
    arguments |= {"dropout": 0.3, "seed": np.array([5, 0, 7])[::-2]}
    # Hints that are wrong, too.
    hints = {"max_seqlen_q": 1, "max_seqlen_k": 1}
    result = _attention.attention_kvcache_unchecked(**arguments, **hints, device=device)
    assert_right(kvcache_error_ratios(result, **arguments))


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@pytest.mark.parametrize("name", ["alibi_slopes", "sinks"])
def test_spellings_of_values_by_head(device, name):
    values = np.array([0.5, 0.25, 2, 0], np.float32)
    spellings = [values.astype(numpy_dtype(dtype)) for dtype in ("fp16", "bf16")]
    spellings += [[0.5, np.float16(0.25), 2, 0], values.astype(float), values[::-1].copy()[::-1]]
    if name == "alibi_slopes":
        spellings += [values[None], [values.tolist()] * 2]
    arguments = forward_case(**SMALL) | {name: values, "device": device}
    assert_alike(ck.attention, arguments, *({name: x} for x in spellings))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_dsinks_has_the_sinks_type(device, dtype):
    arguments = backward_case(**SMALL, sinks=draw((4,), dtype), return_dsinks=True)
    gradients = ck.attention_backward(**arguments, device=device)
    assert gradients[-1].dtype == numpy_dtype(dtype)
    assert_right(backward_error_ratios(gradients, **arguments))


def test_spellings_of_a_seed():
    arguments = forward_case(**SMALL, dropout=0.5, seed=-3)
    seeds = [np.int8(-3), 2**64 - 3, (-3, 0), [-3, np.int32(0)], np.array([0, 9, -3])[::-2]]
    assert_alike(ck.attention, arguments, *({"seed": seed} for seed in seeds))
    assert_alike(ck.attention, arguments | {"seed": (1, 2**40)}, {"seed": np.array([1, 2**40])})


def test_spellings_of_no_option():
    nothing = [
        {"softcap": 0},
        {"window": (-1, -1)},
        {"window": [2**70, np.int64(10**9)]},
        {"seed": 7},
        {"scale": 8**-0.5},
        {"max_seqlen_q": 1, "max_seqlen_k": 2**70},
        {"allow_tf32": True},
    ]
    assert_alike(ck.attention, forward_case(**SMALL), *nothing)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@pytest.mark.parametrize("operation", [ck.attention, _attention.attention_unchecked])
def test_spellings_of_three_factors(device, operation):
    factors = np.array([0.5, 0.25, 3], np.float32)
    arguments = forward_case(**SMALL, dtype="fp8")
    for descale in [
        (0.5, np.float32(0.25), 3),
        factors[::-1].copy()[::-1],
        factors.astype(float),
        [factors[0, ...], factors[1:2], factors[2:].reshape(1, 1, 1, 1)],
    ]:
        result = operation(**arguments, descale=descale, device=device)
        assert_right(attention_error_ratios(result, **arguments, descale=factors))


def test_a_bias_may_be_longer_than_packed_sequences():
    arguments = forward_case(seq_q=[2, 3], seq_k=[7, 4], dim=8, bias="bhqk")
    longer = np.pad(arguments["bias"], [(0, 0), (0, 0), (0, 2), (0, 9)], constant_values=np.nan)
    assert_alike(ck.attention, arguments, {"bias": longer})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kv_heads", [0, 2])
def test_with_no_query_heads_every_gradient_is_zero(device, kv_heads):
    q, k = draw((2, 0, 3, 8), "fp16"), draw((2, kv_heads, 5, 8), "fp16")
    arguments = {"q": q, "k": k, "v": k, "bias": draw((3, 5), "fp16"), "return_dbias": True}
    assert not any(gradient.any() for gradient in check_backward(device, **arguments))


def test_countless_empty_sequences_take_no_time():
    q = np.empty((2**40, 1, 0, 8), np.float16)
    assert ck.attention(q, q, q).shape == q.shape
    assert ck.attention_kvcache(q, q, q, 0, k_new=q, v_new=q).shape == q.shape


def test_a_dlpack_array_gives_results_of_its_own_library():
    arguments = forward_case(**SMALL, return_lse=True)
    q, expected = in_order(arguments["q"], (2, 0, 1, 3)), ck.attention(**arguments)
    labels, imported = zip(
        *ck.attention(**arguments | {"q": ForeignView(q, q.ctypes.data)}), strict=True
    )
    assert labels == ("imported", "imported")
    for out, lse in (imported, ck.attention(**arguments | {"q": DLPackView(q, q.ctypes.data)})):
        assert np.array_equal(out, expected[0]) and np.array_equal(lse, expected[1])
        assert order_of(out) == (2, 0, 1, 3)


def as_tensors(torch, arguments):
    return {
        n: torch.from_numpy(x) if isinstance(x, np.ndarray) else x for n, x in arguments.items()
    }


def test_tensors_in_tensors_out():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    arguments = forward_case(**SMALL, bias="b11k", bias_dtype="bool", sinks=np.arange(4.0))
    arguments["q"] = in_order(arguments["q"], (0, 2, 1, 3))
    tensors = as_tensors(torch, arguments)
    out, lse = ck.attention(**tensors, return_lse=True)
    assert out.transpose(1, 2).is_contiguous() and not out._is_view()
    assert_right(attention_error_ratios((out.numpy(), lse.numpy()), **arguments))

    for name in ("k", "sinks"):
        learnt = tensors | {name: torch.nn.Parameter(tensors[name])}
        with pytest.raises(ValueError, match=f"{name} requires gradients"):
            ck.attention(**learnt)
        with torch.no_grad():
            assert torch.equal(ck.attention(**learnt), out)


def test_autograd_notices_that_a_cache_was_appended_to():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    tensors = as_tensors(torch, cache_case(**CACHE, index_dtype="int64"))
    loss = (torch.ones((), requires_grad=True) * tensors["v_cache"]).sum()
    ck.attention_kvcache(**tensors | {"k_new": None, "v_new": None})
    loss.backward(retain_graph=True)
    ck.attention_kvcache(**tensors)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_plain_call_never_enters_python():
    forward = forward_case(seq_q=[2, 3], seq_k=[7, 4], dim=8, bias="k", sinks=True, dropout=0.5)
    cache = cache_case(**CACHE, page_size=2, rotary_pairs=2, window=(3, 0), causal=True)
    # Keys and values lie in one array, as servers keep them.
    both = np.stack([cache["k_cache"], cache["v_cache"]], axis=1)
    cache |= {"k_cache": both[:, 0], "v_cache": both[:, 1]}
    entered = []
    for operation, arguments in zip(
        OPERATIONS, (forward, backward_case(**forward), cache), strict=True
    ):
        operation(**arguments)
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        try:
            operation(**arguments)
        finally:
            sys.setprofile(None)
    assert entered == []


def test_the_gil_is_released():
    # With a long switch interval, this thread runs again only if the call lets go.
    run_python(
        "import sys, threading\n"
        "sys.setswitchinterval(1000)\n"
        "q, done = np.ones((1, 4, 2048, 64), np.float32), []\n"
        "out = q.copy()\n"
        "threading.Thread(target=lambda: done.append(ck.attention(q, q, q, out=out))).start()\n"
        "assert not done"
    )


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_stub_has_the_function_s_parameters(operation):
    stub = ast.parse(Path(ck.__file__).with_name("_attention.pyi").read_text())
    classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}

    def keys_of(name):
        if name not in classes:
            return set()
        own = {field.target.id for field in classes[name].body}
        return own.union(*(keys_of(base.id) for base in classes[name].bases))

    actual = inspect.getfullargspec(operation)
    overloads = [n.args for n in stub.body if getattr(n, "name", "") == operation.__name__]
    assert overloads
    for declared in overloads:
        assert [parameter.arg for parameter in declared.args] == actual.args
        named = {parameter.arg for parameter in declared.kwonlyargs}
        assert named | keys_of(declared.kwarg.annotation.slice.id) == {*actual.kwonlyargs}
    assert pickle.loads(pickle.dumps(operation)) is operation


def test_the_manual_s_examples_run():
    run_manual("attention.md")
