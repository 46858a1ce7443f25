"""The operators under PyTorch's own checker, compilers, streams and graphs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_python
from torch_support import CUDA, PLACES, device_of, integers, last_ran_on, needs_cuda, normal, torch

import ck_tile_py as ck
import ck_tile_py.torch as ckt

ops = torch.ops.ck_tile_py
pytestmark = [
    pytest.mark.usefixtures("plain_torch"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


def samples(name, place):
    """Arguments of an operator."""

    def make(*shape, **options):
        return normal(*shape, place=place, **options)

    device = device_of(place)
    geometry = ([2, 1], [1, 0], [0, 2], [1, 2], 2, device)
    x, w, y = make(2, 4, 7, 6), make(6, 2, 3, 2), make(2, 6, 3, 6)
    if name == "gemm":
        yield make(3, 5, 8), make(6, 8).T.detach().requires_grad_(), make(6), 1.0, 1.0, device
        yield make(5, 8), make(3, 8, 6), make(5, 1), 0.5, 2.0, device
    elif name == "conv":
        yield x, w, make(6), *geometry, True
    elif name == "conv_backward_data":
        yield y, w, x.shape, *geometry, False
    elif name == "conv_backward_weight":
        yield x, y, w.shape, *geometry, True
    else:
        # Sequence first, as in nn.MultiheadAttention, and a column-major v.
        q = make(5, 2, 4, 8).permute(1, 2, 0, 3).detach().requires_grad_()
        k, v = make(2, 2, 7, 8), make(2, 2, 4, 7).mT.detach().requires_grad_()
        seed = torch.tensor([3, 0], device=q.device)
        options = (make(4, 1, 7), seed, 0.25, "top_left", None, device)
        if name == "attention":
            yield q, k, v, *options
            return
        with torch.no_grad():
            out, lse = ops.attention(q, k, v, *options)
        yield (
            out,
            q.detach(),
            k.detach(),
            v.detach(),
            out,
            lse,
            True,
            options[0].detach(),
            *options[1:],
        )


@pytest.mark.parametrize("place", ["cpu", CUDA])
@pytest.mark.parametrize(
    "name",
    [
        "gemm",
        "conv",
        "conv_backward_data",
        "conv_backward_weight",
        "attention",
        "attention_backward",
    ],
)
def test_opcheck(name, place):
    for arguments in samples(name, place):
        results = torch.library.opcheck(getattr(ops, name).default, arguments)
        assert len(results) >= 4 and set(results.values()) == {"SUCCESS"}


@given(st.data())
def test_fake_attention_has_the_real_one_s_strides(data):
    def view(*sizes):
        strides = data.draw(st.lists(st.integers(0, 6), min_size=len(sizes), max_size=len(sizes)))
        return torch.zeros(100).as_strided(sizes, strides)

    rows = [data.draw(st.sampled_from([2, 3, 1, 0])) for _ in range(3)]
    q, v = (view(*rows, data.draw(st.integers(1, 2))) for _ in "qv")
    real = q, v, view(*rows[1:], rows[2])
    fake = [torch.empty_strided(t.shape, t.stride(), device="meta") for t in real]
    strides = []
    for q, v, bias in (real, fake):
        options = (bias, None, 0.0, None, None, None)
        out, lse = ops.attention(q, q, v, *options)
        gradients = ops.attention_backward(out, q, q, v, out, lse, True, *options)
        strides.append([each.stride() for each in (out, lse, *gradients)])
    assert strides[0] == strides[1]


def network(x, w, qkv, bias, device=None, dropout=0.0):
    y = ckt.conv2d(x, w, bias, padding="same", device=device).relu().flatten(2).mT
    q, k, v = ckt.linear(y, qkv, device=device).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    attended = ckt.scaled_dot_product_attention(q, k, v, None, dropout, True, device=device)
    return ckt.matmul(attended.mT, attended, device=device)


def weights(place):
    return [normal(*shape, place=place) for shape in [(8, 4, 3, 3), (48, 8), (8,)]]


def step(function, *tensors, **options):
    result = function(*tensors, **options)
    return [result, *torch.autograd.grad(result.float().square().sum(), tensors)]


@pytest.mark.parametrize("place", PLACES)
def test_one_compiled_graph_serves_every_size(place):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(network, fullgraph=True, backend=backend)
    parameters = weights(place)
    for shape in [(2, 4, 5, 6), (3, 4, 7, 9), (5, 4, 6, 5)]:
        x = normal(*shape, place=place)
        for axis in (0, 2, 3):
            torch._dynamo.mark_dynamic(x, axis)
        got = step(compiled, x, *parameters, device=device_of(place))
        assert last_ran_on(place)
        torch.testing.assert_close(got, step(network, x, *parameters, device=device_of(place)))
    assert backend.frame_count == 1


@pytest.mark.parametrize("place", ["cpu", CUDA])
def test_inductor_under_autocast(place):
    torch.compiler.reset()
    x = integers(2, 4, 5, 6, place=place).to(memory_format=torch.channels_last)
    w, v = integers(8, 4, 3, 3, place=place), integers(4, 8, place=place)

    def layers(x, w, v):
        y = ckt.linear(ckt.conv2d(x, w).permute(0, 2, 3, 1), v)
        return ckt.scaled_dot_product_attention(y, y, y, scale=0.01)

    with torch.autocast(place, torch.bfloat16):
        got, wanted = (step(f, x, w, v) for f in (torch.compile(layers, fullgraph=True), layers))
    assert got[0].dtype == torch.bfloat16
    for one, other in zip(got, wanted, strict=True):
        # The compiler adds the three gradients of y before it rounds them.
        torch.testing.assert_close(one, other, rtol=0, atol=2**-6 * other.abs().max().item())


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (1, 2, 0, 3)])
def test_attention_compiles_for_a_batch_that_depends_on_data(order):
    def attend(x):
        x = x.permute(order)
        return ckt.scaled_dot_product_attention(x, x, x).permute(*map(order.index, range(4)))

    def flattened(x):
        return attend(x).view(-1)  # Only the right strides allow this.

    torch.compiler.reset()
    x = normal(5, 3, 4, 8, grad=False)
    torch._dynamo.decorators.mark_unbacked(x, order[0])
    compiled = torch.compile(flattened, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), flattened(x))


def test_no_operator_drops_a_tangent():
    x, w = normal(1, 2, 2), normal(2, 2, grad=False)
    for y in (
        ckt.linear(x, w),
        ckt.conv1d(x, w[..., None]),
        ckt.scaled_dot_product_attention(x, x, x),
    ):
        grad = torch.ones_like(y)
        with pytest.raises(ck.UnsupportedError, match="forward-mode"):
            torch.func.jvp(lambda g, y=y: torch.autograd.grad(y, x, g)[0], (grad,), (grad,))
    with pytest.raises(ck.UnsupportedError, match="forward-mode"):
        torch.func.jvp(lambda a: ops.gemm(a, w, None, 1.0, 0.0, None), (w,), (w,))


def test_a_scale_that_requires_gradients_is_refused():
    x = normal(1, 1, 2, 4, grad=False)
    for name in ("scale", "dropout_p"):
        with pytest.raises(TypeError, match="get no gradient"):
            ckt.scaled_dot_product_attention(x, x, x, **{name: torch.ones((), requires_grad=True)})


def test_compiled_dropout_draws_anew():
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    tensors = [normal(2, 4, 5, 6), *weights("cpu")]
    assert not torch.equal(compiled(*tensors, dropout=0.5), compiled(*tensors, dropout=0.5))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_export_and_tracing_record_the_operators():
    class Layer(torch.nn.Module):
        def forward(self, x, w):
            return ckt.linear(x, w)

    example, other = ([integers(3, 4), integers(5, 4)] for _ in "12")
    exported = torch.export.export(Layer(), tuple(example))
    assert ops.gemm.default in [node.target for node in exported.graph.nodes]
    for recorded in (exported.module(), torch.jit.trace(Layer(), example)):
        assert torch.equal(recorded(*other), other[0] @ other[1].T)


def test_the_profiler_sees_the_operators():
    a = normal(4, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ckt.linear(a, a).sum().backward()
    assert sum(event.name == "ck_tile_py::gemm" for event in profile.events()) >= 3


def test_the_package_loads_pytorch_only_when_asked():
    printed = run_python(
        "import sys\n"
        "print('torch' in sys.modules)\n"
        "from ck_tile_py import *\n"
        "print('torch' in dir())\n"
        "sys.modules['torch'] = None\n"
        "try: ck.torch\n"
        "except ModuleNotFoundError as error: print(error)\n"
    )
    assert printed.startswith("False\nFalse\nck_tile_py.torch needs PyTorch: run `pip install")


@needs_cuda
def test_both_passes_are_on_the_current_stream():
    source, parameters = normal(2, 4, 16, 16, place="cuda"), weights("cuda")
    wanted = step(network, source, *parameters)
    side = torch.cuda.Stream()
    # Fresh leaves, as autograd ties a leaf to the stream of its first use.
    x, *parameters = (t.detach().clone().requires_grad_() for t in (source, *parameters))
    with torch.cuda.stream(side):
        torch.cuda.synchronize()
        step(network, x, *parameters)  # The allocator gets this stream's blocks.
        x.detach().fill_(torch.nan)
        torch.cuda._sleep(2_000_000_000)
        x.detach().copy_(source.detach())
        got = step(network, x, *parameters)
    assert not side.query(), "a call synchronised"
    side.synchronize()
    torch.testing.assert_close(got, wanted)


@needs_cuda
def test_results_come_from_pytorch_s_allocator():
    x = normal(1024, 256, place="cuda", grad=False)
    requested = "requested_bytes.all.allocated"
    before = torch.cuda.memory_stats()[requested]
    result = ckt.linear(x, x)
    assert torch.cuda.memory_stats()[requested] - before == result.nbytes


@needs_cuda
def test_a_graph_captures_a_training_step_and_each_replay_drops_other_keys():
    tensors = [normal(2, 4, 16, 16, place="cuda"), *weights("cuda")]
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(network, *tensors, dropout=0.5)
    with torch.cuda.graph(graph, stream=side):
        plain, dropped = step(network, *tensors), step(network, *tensors, dropout=0.5)[0]
    replays = []
    for _ in range(2):
        tensors[0].detach().normal_()
        for _ in range(2):
            graph.replay()
            replays.append(dropped.clone())
        torch.testing.assert_close(plain, step(network, *tensors))
    assert not torch.equal(*replays[:2])


@needs_cuda
def test_the_compiler_s_own_graphs():
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, mode="reduce-overhead")
    parameters = weights("cuda")
    for _ in range(4):
        x = normal(2, 4, 16, 16, place="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        got = [tensor.detach().clone() for tensor in step(compiled, x, *parameters)]
        for one, other in zip(got, step(network, x, *parameters), strict=True):
            torch.testing.assert_close(one, other, rtol=0, atol=1e-4 * other.abs().max().item())


@needs_cuda
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_pytorch_s_tf32_switches_are_followed(precision):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    x = normal(64, 64, 3, 3, place="cuda")
    with ck.tuning.record() as problems:
        ckt.linear(x.flatten(1), x.flatten(1))
        ckt.conv2d(x, x)
    assert [problem.allow_tf32 for problem in problems] == [precision == "tf32"] * 2
