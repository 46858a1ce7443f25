"""`accelerate` under models that know nothing of it."""

import copy
import threading
from functools import partial

import pytest
from support import run_manual
from torch_support import (
    CUDA,
    PLACES,
    compare,
    device_of,
    home_of,
    integers,
    last_ran_on,
    normal,
    torch,
)

import ck_tile_py as ck
from ck_tile_py.torch import accelerate

nn, F = torch.nn, torch.nn.functional
pytestmark = [
    pytest.mark.usefixtures("plain_torch"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, stride=2, padding=1)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, dropout=0.0, batch_first=True)
        self.head = nn.Parameter(torch.randn(16, 5))

    def forward(self, images):
        tokens = self.layer(self.stem(images).flatten(2).mT)
        return torch.einsum("bsc->bs", tokens @ self.head)


TAKEN = {"conv2d": 1, "linear": 4, "scaled_dot_product_attention": 1, "matmul": 1}
LEFT = {("einsum", "we have no operator for it"): 1}


def assert_like_float64(model, images, result):
    """The gradients too, which `model` holds."""
    wide = copy.deepcopy(model).to("cpu", torch.float64)
    wide.zero_grad()
    wanted = wide(images.detach().cpu().double())
    wanted.square().sum().backward()
    gradients = zip(model.parameters(), wide.parameters(), strict=True)
    for one, other in [(result, wanted), *((p.grad, q.grad) for p, q in gradients)]:
        allowed = 2e-5 * other.abs().max().item()
        torch.testing.assert_close(one.cpu().double(), other, rtol=0, atol=allowed)


@pytest.mark.parametrize("place", PLACES)
def test_a_training_step(place):
    model, images = Model().to(home_of(place)), normal(2, 3, 8, 8, place=place, grad=False)
    with accelerate(device=device_of(place)) as report:
        result = model(images)
    assert last_ran_on(place)
    assert (report.taken, report.left, len(report.problems)) == (TAKEN, LEFT, 7)
    with ck.tuning.record() as backward:
        result.square().sum().backward()
    assert sum(backward.counts.values()) == 2 * 5 + 1 + 1
    assert_like_float64(model, images, result)
    assert report.taken == TAKEN


def test_the_report_prints_and_tunes(tuning_folder, capsys):
    layer, x = nn.Linear(8, 4), normal(3, 8)
    with accelerate(verbose=True) as report:
        layer(x).sum().backward()
        layer(x)
        x.double() @ x.double().T
    assert capsys.readouterr().err == (
        "ck_tile_py took 2 calls, and ran 3 distinct problems\n"
        "       2 linear\n"
        "It left 1 call to PyTorch\n"
        "       1 matmul: input has type torch.float64, but must be float32, float16 or bfloat16\n"
    )
    assert len(report.tune()) == 3
    assert {entry.problem for entry in ck.tuning.entries()} == set(report.problems)


def taken_once(name, call):
    def ours(*arguments, device, **keywords):
        with accelerate(device=device) as report:
            result = call(*arguments, **keywords)
        assert (report.taken, report.left) == ({name: 1}, {})
        return result

    return ours


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("name", "call", "shapes", "options"),
    [
        ("mm", torch.Tensor.mm, [(4, 7), (7, 5)], {}),
        ("bmm", torch.bmm, [(2, 4, 7), (2, 7, 5)], {}),
        ("matmul", torch.linalg.matmul, [(4, 7), (7,)], {}),
        ("addmm", torch.addmm, [(5,), (4, 7), (7, 5)], {}),
        ("addmm", torch.Tensor.addmm, [(5,), (4, 7), (7, 5)], {"alpha": 2, "beta": -0.5}),
        ("baddbmm", torch.baddbmm, [(2, 1, 5), (2, 4, 7), (2, 7, 5)], {"beta": 0}),
        ("conv_transpose1d", F.conv_transpose1d, [(4, 7), (4, 3, 3)], {"dilation": 2}),
        (
            "conv_transpose2d",
            F.conv_transpose2d,
            [(2, 4, 5, 3), (4, 3, 3, 2), (6,)],
            {"stride": (2, 3), "padding": 1, "output_padding": (1, 2), "groups": 2},
        ),
        ("conv3d", torch.conv3d, [(1, 2, 3, 3, 3), (2, 2, 2, 2, 2)], {}),
    ],
)
def test_other_functions(place, name, call, shapes, options):
    tensors = [integers(*shape, place=place) for shape in shapes]
    compare(taken_once(name, call), call, place, *tensors, **options)


def test_what_is_left_is_pytorch_s_own_result_and_has_a_reason():
    class Doubled(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            result = super().__torch_function__(func, types, args, kwargs)
            return 2 * result if func is F.linear else result

    a, wide = integers(4, 4, grad=False), normal(1, 1, 2, 300)
    for call, words in [
        (lambda: a.long() @ a.long(), "torch.int64"),
        (lambda: torch.mm(a.to_sparse(), a), "sparse"),
        (lambda: torch.mm(a, a, out=torch.empty(4, 4)), "out="),
        (lambda: F.linear(a, a.as_subclass(Doubled)), "weight is a Doubled"),
        (lambda: F.scaled_dot_product_attention(wide, wide, wide), "head sizes are 300"),
        (lambda: F.conv_transpose1d(a, a[..., None], None, 1, 0, 1, 1, 2), "output_padding"),
        (lambda: torch.func.jvp(lambda b: a @ b, (a,), (a,))[1], "forward-mode"),
        (lambda: torch.addmm(a, a * torch.nan, a, alpha=0), "alpha is 0"),
        (lambda: torch.rnn_tanh_cell(a, a, a, a), "no operator"),
        (lambda: a[0].clone().addmv_(a, a[1]), "no operator"),
        (lambda: a[0].dot(a[1]), "no operator"),
        (lambda: torch.vmap(lambda row: row @ a)(a), "torch.func"),
    ]:
        with accelerate() as report:
            result = call()
        assert torch.equal(result, call())
        ((_, reason),) = report.left
        assert words in reason and not report.taken


def test_a_faulty_call_gets_pytorch_s_error():
    a = normal(2, 3, 3)
    for call in (lambda: torch.mm(a, a), lambda: a @ a[:, :2], lambda: F.linear(a, a[0].half())):
        with pytest.raises(RuntimeError) as theirs:
            call()
        with pytest.raises(RuntimeError) as ours, accelerate():
            call()
        assert str(ours.value) == str(theirs.value)


def test_options():
    model, images = Model(), normal(1, 3, 4, 4)
    with accelerate(["conv", "attention"]) as report:
        model(images)
    assert set(report.taken) == {"conv2d", "scaled_dot_product_attention"}
    with pytest.raises(ValueError, match="ops has 'gemm'"), accelerate("gemm"):
        pass
    with pytest.raises(ValueError, match="gfx9420"), accelerate(device="sim:gfx9420"):
        pass
    with ck.tuning.record() as problems:
        accelerate("conv")(model.forward)(images)
        model(images)
    assert list(problems.counts.values()) == [1]


def test_a_block_belongs_to_its_thread_and_the_innermost_one_reports():
    a = normal(3, 3)
    with accelerate() as outer:
        (thread := threading.Thread(target=a.mm, args=[a])).start()
        thread.join()
        with accelerate() as inner:
            a @ a
    assert (outer.taken, inner.taken) == ({}, {"matmul": 1})


@pytest.mark.parametrize("place", ["cpu", CUDA])
@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("form", ["plain", "nested", "reentrant", "around the block"])
def test_a_checkpoint_runs_again_as_it_first_ran(place, backward_inside, form):
    from torch.utils.checkpoint import checkpoint

    # Square, so that PyTorch's check of the saved shapes would notice nothing.
    x, w = normal(8, 8, place=place), normal(8, 8, place=place)
    saving = partial(checkpoint, use_reentrant=form == "reentrant")

    def layer(x):
        y = F.linear(x, w).tanh()
        return F.scaled_dot_product_attention(y, y, y, dropout_p=0.5)

    def region(x, wrap):
        if form == "nested":
            return wrap(lambda x: wrap(layer, x).square(), x)
        if form == "around the block":
            return wrap(lambda x: accelerate()(layer)(F.linear(x, w)), x)
        return wrap(layer, x)

    def gradients(wrap, ops=None):
        x.grad = w.grad = None
        torch.manual_seed(1)
        if form == "around the block":
            region(x, wrap).square().sum().backward()
            return x.grad, w.grad
        with accelerate(ops):
            loss = region(x, wrap).square().sum()
            if backward_inside:
                loss.backward()
        if not backward_inside:
            loss.backward()
        return x.grad, w.grad

    wanted = gradients(lambda f, x: f(x), "linear" if form == "reentrant" else None)
    with ck.tuning.record() as problems:
        got = gradients(saving)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)
    attended = [n for p, n in problems.counts.items() if getattr(p, "op", "") == "attention"]
    assert attended == {"reentrant": [], "nested": [3]}.get(form, [2])


@pytest.mark.parametrize("place", ["cpu", CUDA])
def test_a_model_compiles_whole_inside_a_block(place):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    model, images = Model().to(place), normal(2, 3, 8, 8, place=place, grad=False)
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    with accelerate() as first:
        compiled(images)
    assert (first.taken, first.left) == (TAKEN, LEFT)
    with accelerate() as second:
        result = compiled(images)
    assert (backend.frame_count, len(second.problems)) == (1, 7)
    result.square().sum().backward()
    assert_like_float64(model, images, result)
    with ck.tuning.record() as outside:
        compiled(images)
    assert len(outside) == 0


@pytest.mark.parametrize("first", ["conv", "linear"])
def test_a_checkpoint_runs_again_inside_every_block_around_it(first):
    from torch.utils.checkpoint import checkpoint

    x, w = integers(8, 8), integers(8, 8)

    def layers(x):
        return F.linear(F.conv1d(x, w[..., None]).tanh(), w).tanh()

    with accelerate(), accelerate(first):
        result = checkpoint(layers, x, use_reentrant=False)
    got, wanted = (torch.autograd.grad(y.sum(), (x, w)) for y in (result, layers(x)))
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("outermost", ["checkpoint", "compile"])
def test_a_checkpoint_and_the_compiler(outermost):
    from torch.utils.checkpoint import checkpoint

    torch.compiler.reset()
    if torch.cuda.is_available():
        torch.cuda.init()  # Or the compiler would, inside the checkpoint, which PyTorch refuses.
    x, w = normal(1, 2, 8, 8), normal(8, 8)
    compiled = partial(torch.compile, fullgraph=True, backend="aot_eager")

    def layer(x):
        return F.scaled_dot_product_attention(F.linear(x, w), x, x, dropout_p=0.5).tanh()

    def saving(function):
        return lambda x: checkpoint(function, x, use_reentrant=False)

    def gradients(function):
        torch.manual_seed(1)
        with accelerate() as report:
            result = function(x)
        assert report.taken == {"linear": 1, "scaled_dot_product_attention": 1}
        return torch.autograd.grad(result.sum(), (x, w))

    both = compiled(saving(layer)) if outermost == "compile" else saving(compiled(layer))
    torch.testing.assert_close(gradients(both), gradients(layer))


def test_calls_are_left_to_pytorch_while_compiling():
    def layers(x, wide):
        left = x.double() @ x.double().T, F.scaled_dot_product_attention(wide, wide, wide)
        return *left, F.conv1d(x, x[..., None], None, (1,), (1,))

    torch.compiler.reset()
    tensors = integers(4, 5, grad=False)[:, :4], normal(1, 1, 2, 300, grad=False)
    with accelerate() as report:
        got = torch.compile(layers, fullgraph=True, dynamic=True, backend="aot_eager")(*tensors)
    assert list(report.taken) == ["conv1d"]
    assert [name for name, _ in report.left] == ["matmul", "scaled_dot_product_attention"]
    torch.testing.assert_close(got, layers(*tensors))


def test_frames_that_the_compiler_skips_keep_their_meaning():
    recurrent, w = nn.GRU(4, 4), normal(4, 4, grad=False)

    def looping(x):
        for _ in range(2):
            if x.sum() > 1e9:  # A break of the graph inside a loop.
                break
            x = (x.sin() + x.cos()) @ w
        return x

    x = normal(3, 4, grad=False)
    for function, products in [(looping, 2), (recurrent, 0)]:
        torch.compiler.reset()
        with accelerate() as report:
            result = torch.compile(function, backend="aot_eager")(x)
        torch.testing.assert_close(result, function(x))
        assert report.taken["matmul"] == products


def test_a_custom_function_s_backward_compiles_whole():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad @ b.T, a.T @ grad

    torch.compiler.reset()
    a, b = integers(3, 4), integers(4, 5)
    compiled = torch.compile(lambda a, b: Product.apply(a, b), fullgraph=True, backend="aot_eager")
    with accelerate():
        result = compiled(a, b)
    got, wanted = (torch.autograd.grad(y.square().sum(), (a, b)) for y in (result, a @ b))
    torch.testing.assert_close(got, wanted)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_transposed_convolution_is_left_to_the_tracer():
    layer, x = nn.ConvTranspose2d(2, 3, 2), normal(1, 2, 4, 4, grad=False)
    with accelerate() as report:
        traced = torch.jit.trace(layer, x, check_trace=False)
    assert [name for name, _ in report.left] == ["conv_transpose2d"]
    torch.testing.assert_close(traced(2 * x), layer(2 * x))


def test_pytorch_counts_the_same_flops():
    from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

    def flops(function, *tensors):
        with FlopCounterMode(display=False) as counter:
            function(*tensors).sum().backward()
        return counter.get_total_flops()

    for function, *shapes in [
        (F.linear, (2, 3, 4), (5, 4)),
        (torch.matmul, (2, 3, 4), (2, 4, 5)),
        (partial(F.conv2d, stride=2), (2, 4, 7, 7), (6, 4, 3, 3)),
        (partial(F.conv_transpose1d, stride=2), (2, 4, 7), (4, 6, 3)),
    ]:
        tensors = [normal(*shape) for shape in shapes]
        assert flops(accelerate()(function), *tensors) == flops(function, *tensors) > 0
    # PyTorch counts nothing for its own fused attention on the CPU.
    q, k, v = (2, 3, 5, 8), (2, 3, 7, 8), (2, 3, 7, 16)
    wanted = sdpa_flop_count(q, k, v) + sdpa_backward_flop_count((2, 3, 5, 16), q, k, v)
    attend = accelerate()(F.scaled_dot_product_attention)
    assert flops(attend, normal(*q), normal(*k), normal(*v)) == wanted


def test_the_manual_s_examples_print_what_it_says(capsys):
    torch.compiler.reset()
    text = run_manual("torch.md")
    assert f"```\n{capsys.readouterr().out}```" in text
