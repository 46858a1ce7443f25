"""PyTorch tensors on the CPU and on a GPU, with its streams and graphs."""

import warnings

import numpy as np
import pytest
from support import DEVICES, torch_with_gpu

import ck_tile_py as ck
from ck_tile_py._validation import gemm_error_ratio, grouped_error_ratio

torch = pytest.importorskip("torch", reason="needs PyTorch")
needs_gpu = pytest.mark.skipif(not torch_with_gpu(), reason="needs a GPU that PyTorch can use")
PLACES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def randn(*shape, dtype=torch.bfloat16, device="cuda"):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(
        device, dtype
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_tensors_in_tensors_out(place, dtype):
    x, weight, bias = (randn(*s, dtype=dtype, device=place) for s in ((70, 96), (56, 96), (56,)))
    result = ck.gemm(x, weight.T, bias=bias, activation="gelu")
    assert (type(result), result.dtype, result.device) == (torch.Tensor, dtype, x.device)
    assert result.is_contiguous()
    assert gemm_error_ratio(result, x, weight.T, bias=bias, activation="gelu") <= 1
    assert ck.gemm(x, weight.T, out_dtype=torch.float32).dtype == torch.float32
    assert ck.gemm(x[:0], weight.T).shape == (0, 56)
    assert torch.equal(ck.add(x, x[0]), x + x[0])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "int8"]
)
def test_8_bit_tensors(place, name):
    a, b = (
        (8 * randn(rows, 96, device="cpu")).to(getattr(torch, name)).to(place) for rows in (70, 56)
    )
    result = ck.gemm(a, b.T)
    assert result.dtype == (torch.int32 if name == "int8" else torch.float16)
    assert gemm_error_ratio(result, a, b.T) <= 1
    # One element may be on the host, as PyTorch's own operations allow.
    scales = {"scale_a": torch.tensor(0.25), "scale_b": torch.tensor([0.5], device=place)}
    result = ck.gemm(a, b.T, out_dtype=torch.bfloat16, **scales)
    assert gemm_error_ratio(result, a, b.T, **scales) <= 1


@pytest.mark.parametrize("place", PLACES)
def test_groups_of_tensors(place):
    a, b = randn(70, 96, device=place), randn(3, 56, 96, device=place).mT
    on_host = torch.tensor([0, 9, 9, 70])
    for offsets in (on_host, on_host.to(place, torch.int32), on_host.tolist()):
        for weight in (b, ck.preshuffle(b)):
            result = ck.grouped_gemm(a, weight, offsets=offsets)
            assert (result.dtype, result.device) == (a.dtype, a.device)
            assert grouped_error_ratio(result, a, b, offsets=on_host) <= 1
    lists = list(a.split([9, 0, 61])), list(b)
    assert grouped_error_ratio(ck.grouped_gemm(*lists), *lists) <= 1
    if place == "cuda":
        with pytest.raises(TypeError, match=r"offsets has type int64, but must be int32"):
            ck.grouped_gemm(a, b, offsets=on_host.cuda())


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("relu", torch.relu),
        ("gelu", torch.nn.functional.gelu),
        ("gelu_tanh", lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
        ("silu", torch.nn.functional.silu),
        ("sigmoid", torch.sigmoid),
        ("tanh", torch.tanh),
        ("hardswish", torch.nn.functional.hardswish),
    ],
)
def test_the_reference_agrees_with_pytorch(name, function):
    x = torch.linspace(-8, 8, 161, dtype=torch.float64)[:, None]
    ours = ck.reference.gemm(x, np.ones((1, 1)), activation=name)
    np.testing.assert_allclose(ours, function(x).numpy(), atol=1e-14)


def test_host_tensors_run_in_the_simulator_and_mix_with_numpy():
    a, b = randn(16, 24, dtype=torch.float16, device="cpu"), np.ones((24, 8), np.float16)
    result = ck.gemm(a, b, device="sim:gfx942")
    assert isinstance(result, torch.Tensor)
    assert gemm_error_ratio(result, a, b) <= 1


def test_tensors_that_would_be_misread_are_refused():
    dense = torch.ones(4, 4)
    weight = torch.nn.Parameter(dense)
    freed = torch.ones(8, 4)[4:]
    freed.untyped_storage().resize_(0)
    for tensor, error, words in [
        (weight, ValueError, "b requires gradients"),
        (torch.ones(4, 4, dtype=torch.complex64).conj().imag, ValueError, "b is a negated view"),
        (dense.to_sparse(), TypeError, "b is not a dense"),
        (dense.to("meta"), TypeError, "b is not a dense"),
        (freed, TypeError, "b is a Tensor with no memory"),
        (dense.double(), TypeError, "b has type torch.float64"),
    ]:
        with pytest.raises(error, match=words):
            ck.gemm(dense, tensor)
    with torch.no_grad():
        assert (ck.gemm(dense, weight) == 4).all()


def misaligned(tensor):
    """As old safetensors files are mapped."""
    memory = bytearray(1 + tensor.nbytes)
    view = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)
    memory[1:] = tensor.contiguous().view(torch.uint8).numpy().tobytes()
    assert view.data_ptr() % 2
    return view


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_host_tensors_may_start_at_any_byte(device, dtype):
    b, bias, x = (randn(*s, dtype=dtype, device="cpu") for s in [(67, 134), (67,), (1, 2, 8, 8)])
    for rows in (1, 40):
        a = randn(rows, 67, dtype=dtype, device="cpu")
        for view in (lambda b: b[:, 3:70], lambda b: b[:, :67].T, lambda b: b[:, ::2]):
            for out in (None, torch.empty(67, rows, dtype=dtype).T):
                keywords = {"bias": misaligned(bias), "out": out, "device": device}
                got = ck.gemm(misaligned(a), view(misaligned(b)), **keywords)
                assert gemm_error_ratio(got, a, view(b), bias=bias) <= 1
    wanted = ck.attention(x, x, x, device=device)
    assert torch.equal(ck.attention(misaligned(x), x, misaligned(x), device=device), wanted)
    with pytest.raises(ValueError, match="out is to be written, but does not start on a multiple"):
        ck.add(x, x, out=misaligned(x), device=device)


def test_autograd_notices_that_out_was_written():
    weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weight * saved).sum()
    with pytest.raises(ck.UnsupportedError):
        ck.gemm(torch.ones(2, 2), torch.ones(2, 2), out=saved, kernel="add_cpu_fp32_portable")
    loss.backward(retain_graph=True)  # A refused call wrote nothing.
    ck.gemm(torch.ones(2, 2), torch.ones(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert (ck.add(saved, saved, out=torch.empty(2, 2)) == 4).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracers_are_refused_and_compile_runs_the_call_itself():
    from torch.fx.experimental.proxy_tensor import make_fx

    def square(x):
        return ck.gemm(x, x) + 1

    ones = torch.ones(2, 2)
    for trace in (lambda: torch.jit.trace(square, ones), lambda: make_fx(square)(ones)):
        with pytest.raises(ck.UnsupportedError, match="tracing"):
            trace()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the graph breaks at the call.
        assert (torch.compile(square, backend="eager")(2 * ones) == 9).all()


@needs_gpu
def test_arrays_and_device_must_agree():
    a = randn(8, 8)
    assert torch.equal(ck.gemm(a, a, device="gpu:0"), ck.gemm(a, a))
    with pytest.raises(ValueError, match="b is on the host"):
        ck.gemm(a, a.cpu())
    with pytest.raises(ValueError, match="where the call must run"):
        ck.gemm(a, a, device="cpu")


# The second needs workspace and helper kernels.
SIZES = [1024, 1027]


@needs_gpu
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("named", [False, True])
def test_all_work_is_on_the_caller_s_busy_stream(size, named):
    source, b = randn(size, size), randn(size, size).T
    expected = ck.gemm(source, b)
    a = torch.full_like(source, torch.nan)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000_000)
        a.copy_(source)
        if not named:
            result = ck.gemm(a, b)
    if named:
        result = ck.gemm(a, b, stream=side)
    assert not side.query(), "the call synchronised"
    side.synchronize()
    assert torch.equal(result, expected)


@needs_gpu
@pytest.mark.parametrize("size", SIZES)
def test_a_graph_captures_even_the_first_call(size):
    a, b = randn(size, size, dtype=torch.float16), randn(size, size, dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ck.add(ck.gemm(a.T, b, activation="relu"), b)
    for _ in range(3):
        a.normal_()
        graph.replay()
        assert torch.equal(result, ck.gemm(a.T, b, activation="relu") + b)


@needs_gpu
def test_two_streams_at_once_share_no_workspace():
    inputs = [randn(1027, 1027), randn(1027, 1027) * 2]
    expected = [ck.gemm(a, a) for a in inputs]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    wrong = [torch.zeros((), device="cuda") for _ in streams]
    torch.cuda.synchronize()
    for _ in range(500):
        for a, right, stream, count in zip(inputs, expected, streams, wrong, strict=True):
            with torch.cuda.stream(stream):
                count += (ck.gemm(a, a) != right).sum()
    torch.cuda.synchronize()
    assert [count.item() for count in wrong] == [0, 0]


@needs_gpu
@pytest.mark.parametrize(
    "shape", [(66_000, 66_000, 64), (1_100_000, 64, 4096), (1_100_000, 64, 4095)]
)
@pytest.mark.parametrize("pipeline", [None, "compv4"])
def test_arrays_of_more_than_2_to_the_32_elements(shape, pipeline):
    if torch.cuda.mem_get_info()[1] < 40 << 30:
        pytest.skip("needs 40 GiB of GPU memory")
    m, n, k = shape
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    result = ck.gemm(a, b.T, kernel=pipeline and ck.KernelConfig(pipeline=pipeline))
    rows = torch.linspace(0, m - 1, 64, dtype=torch.float64).long()
    assert gemm_error_ratio(result[rows], a[rows], b.T) <= 1
    if result.numel() > 2**32:
        assert torch.equal(ck.add(result, result)[rows], 2 * result[rows])
