"""The drop-in functions mean what PyTorch's do, in results, gradients and memory order."""

import pytest
from torch_support import (
    CUDA,
    PLACES,
    TYPES,
    compare,
    device_of,
    home_of,
    integers,
    normal,
    torch,
    widened,
)

import ck_tile_py as ck
import ck_tile_py.torch as ckt

F = torch.nn.functional
SDPBackend, sdpa_kernel = torch.nn.attention.SDPBackend, torch.nn.attention.sdpa_kernel
sdpa = ckt.scaled_dot_product_attention
pytestmark = pytest.mark.usefixtures("plain_torch")
everywhere = pytest.mark.parametrize("place", PLACES)


def attention_roundings(dtype):
    """P, dS and the result are each rounded to a 16-bit type; in fp32 the sums' errors lead."""
    return 32 if dtype == torch.float32 else 3


@everywhere
@pytest.mark.parametrize("dtype", TYPES)
def test_each_type(place, dtype):
    def make(*shape):
        return integers(*shape, place=place, dtype=dtype)

    compare(ckt.linear, F.linear, place, make(3, 20, 40), make(24, 40), make(24))
    x, w = make(2, 8, 6, 5), make(16, 8, 3, 3)
    compare(ckt.conv2d, F.conv2d, place, x, w, make(16), stride=2, padding=1)
    q, k, v = (normal(2, 2, 40, 32, place=place, dtype=dtype) for _ in "qkv")
    options = {"is_causal": True, "roundings": attention_roundings(dtype)}
    compare(sdpa, F.scaled_dot_product_attention, place, q, k, v, **options)


@everywhere
@pytest.mark.parametrize(
    "shapes",
    [
        [(7,), (5, 7), (5,)],
        [(4, 7), (7,)],
        [(2, 3, 4, 7), (5, 7)],
        [(4, 7), (5, 7), ()],
        [(4, 7), (5, 7), (4, 1)],
        [(0, 7), (5, 7), (5,)],
        [(4, 0), (5, 0), (5,)],
    ],
    ids=str,
)
def test_linear(place, shapes):
    compare(ckt.linear, F.linear, place, *(integers(*shape, place=place) for shape in shapes))


@everywhere
@pytest.mark.parametrize(
    "shapes",
    [
        [(7,), (7,)],
        [(7,), (3, 7, 5)],
        [(3, 4, 7), (7,)],
        [(4, 7), (3, 7, 5)],
        [(2, 1, 4, 7), (3, 7, 5)],
        [(2, 3, 4, 7), (7, 5)],
        [(0, 4, 7), (1, 7, 5)],
        [(2, 0, 7), (7, 5)],
    ],
    ids=str,
)
def test_matmul(place, shapes):
    a, b = (integers(*shape, place=place) for shape in shapes)
    compare(ckt.matmul, torch.matmul, place, a, b)
    if b.ndim > 1:
        compare(ckt.matmul, torch.matmul, place, a, b.mT.contiguous().mT)


def test_matmul_into_out():
    a, out = integers(3, 3, grad=False), torch.empty(0)
    with torch.autocast("cpu"):
        assert ckt.matmul(a, a, out=out) is out
    assert torch.equal(out, a @ a)
    with pytest.raises(ValueError, match="requires gradients"):
        ckt.matmul(a, integers(3, 3), out=out)
    with pytest.raises(ValueError, match=r"out has shape \(2,\)"):
        ckt.matmul(a, a, out=torch.empty(2))


def test_a_weight_s_gradient_has_its_order_and_a_frozen_one_keeps_no_activations():
    x, w = normal(4, 8), normal(6, 8)
    assert torch.autograd.grad(ckt.linear(x, w).sum(), w)[0].is_contiguous()
    assert torch.autograd.grad(ckt.matmul(x, w.T.contiguous()).sum(), x)[0].is_contiguous()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape), print):
        ckt.linear(x, w.detach())
    assert saved == [(8, 6)]


@everywhere
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((2, 4, 9), (6, 4, 3), {"stride": 2, "padding": 2}),
        ((4, 9), (6, 2, 4), {"padding": "same", "groups": 2}),
        ((2, 4, 7, 8), (6, 4, 2, 3), {"padding": "same", "dilation": (3, 1)}),
        ((2, 4, 7, 8), (8, 1, 3, 3), {"stride": [2], "padding": (1, 0), "groups": 4}),
        ((0, 4, 7, 8), (6, 4, 3, 3), {"padding": "valid"}),
        ((1, 3, 4, 5, 6), (4, 3, 1, 2, 3), {"stride": (1, 2, 3), "padding": 1}),
    ],
    ids=str,
)
def test_convolutions(place, x, w, options):
    name = f"conv{len(w) - 2}d"
    tensors = [integers(*shape, place=place) for shape in (x, w, w[:1])]
    compare(getattr(ckt, name), getattr(F, name), place, *tensors, **options)


@pytest.mark.parametrize("x_last", [False, True])
@pytest.mark.parametrize("w_last", [False, True])
@pytest.mark.parametrize(
    ("x", "w"),
    [((2, 4, 5, 5), (6, 4, 3, 3)), ((2, 4, 5, 5), (6, 4, 1, 1)), ((2, 1, 5, 5), (6, 1, 3, 3))],
)
def test_convolution_has_pytorch_s_memory_order(x_last, w_last, x, w):
    orders = torch.contiguous_format, torch.channels_last
    x, w = (
        integers(*x).to(memory_format=orders[x_last]),
        integers(*w).to(memory_format=orders[w_last]),
    )
    y, dx, dw = compare(ckt.conv2d, F.conv2d, "cpu", x, w)
    assert y.stride() == F.conv2d(x, w).stride()
    assert dx.is_contiguous(memory_format=orders[x_last])
    assert dw.is_contiguous(memory_format=orders[w_last])


@pytest.mark.parametrize("place", ["cpu", CUDA])
@pytest.mark.parametrize("name", ["linear", "conv1d"])
def test_gradients_of_gradients(place, name):
    def penalty(module):
        def of(x, w, **options):
            y = getattr(module, name)(x, w, **options)
            dx, dw = torch.autograd.grad((y * y).sum(), (x, w), create_graph=True)
            return torch.cat([dx.flatten(), dw.flatten()])

        return of

    shapes = [(3, 4), (2, 4)] if name == "linear" else [(1, 2, 4), (2, 2, 2)]
    compare(penalty(ckt), penalty(F), place, *(integers(*shape, place=place) for shape in shapes))


@pytest.mark.parametrize("place", ["cpu", CUDA])
@pytest.mark.parametrize("form", ["causal", "bias", "empty row", "dropout"])
def test_gradients_of_attention_s_gradients(place, form):
    keys = 260 if form == "dropout" else 7
    q, k = normal(2, 4, 5, 8, place=place), normal(2, 2, keys, 8, place=place)
    tensors = [q, k]
    if form == "bias":
        tensors.append(normal(4, 1, keys, place=place))
    elif form == "empty row":
        tensors.append(torch.ones(5, keys, dtype=torch.bool, device=place).tril(-1))
    options = {"enable_gqa": True, "is_causal": form == "causal"}

    def ours(*tensors, device=None):
        torch.manual_seed(5)
        return sdpa(*tensors, **options, dropout_p=0.25 * (form == "dropout"))

    def theirs(wide_q, wide_k, wide_v, mask=None):
        identity = torch.eye(keys).expand(2, 2, -1, -1)
        with sdpa_kernel(SDPBackend.MATH):
            weights = F.scaled_dot_product_attention(
                wide_q, wide_k, identity.double(), mask, **options
            )
        if form == "dropout":
            kept = torch.cat([ours(q, k, v) for v in identity.to(place).split(130, -1)], -1) != 0
            weights = weights * kept.cpu() / 0.75
        return weights @ wide_v.repeat_interleave(2, 1)

    def penalty(attend):
        def of(q, k, *mask, device=None):
            leaves = [each for each in (q, k, *mask) if each.requires_grad]
            loss = attend(q, k, k, *mask).square().sum()
            return torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, leaves, create_graph=True)]
            )

        return of

    compare(penalty(ours), penalty(theirs), place, *tensors, roundings=64)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["linear", "matmul", "conv2d", "scaled_dot_product_attention"])
def test_a_vectorised_jacobian(name):
    x = normal(1, 2, 3, 3)

    def jacobian(function, x):
        def of(x):
            return function(
                x, *{"linear": [x[0, 0]], "matmul": [x], "conv2d": [x]}.get(name, [x, x])
            )

        return torch.autograd.functional.jacobian(of, x, vectorize=True)

    wanted = jacobian(getattr(torch if name == "matmul" else F, name), x.double())
    torch.testing.assert_close(jacobian(getattr(ckt, name), x), wanted.float())


@pytest.mark.parametrize("form", ["three dimensions", "columns", "dropout", "learnt mask"])
def test_attention_that_pytorch_would_not_fuse_may_be_viewed_and_changed_in_place(form):
    x = normal(2, 6, 6, 6)
    q = {"three dimensions": x[0].transpose(0, 1), "columns": x.mT}.get(form, x.transpose(1, 2))
    options = {"dropout": {"dropout_p": 0.5}, "learnt mask": {"attn_mask": x}}.get(form, {})
    is_fused = form == "three dimensions" and torch.__version__ >= "2.14"
    for attend in [sdpa] if is_fused else [F.scaled_dot_product_attention, sdpa]:
        out, twin = (torch.manual_seed(0) and attend(q, q, q, **options) for _ in "12")
        got = torch.autograd.grad(out.view(-1).mul_(2).sum(), x)
        torch.testing.assert_close(got, torch.autograd.grad(2 * twin.sum(), x))


@pytest.mark.parametrize("place", ["cpu", CUDA])
def test_a_row_masked_by_the_least_value_is_an_average_with_its_gradients(place):
    tensors = [normal(1, 2, 6, 8, place=place) for _ in "qkv"]
    mask = torch.full((6, 6), torch.finfo().min, device=place).triu(-1)
    # PyTorch's fused kernel for the CPU makes such a row's gradients too large.
    with sdpa_kernel(SDPBackend.MATH):
        compare(sdpa, F.scaled_dot_product_attention, place, *tensors, mask, roundings=32)


@everywhere
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(2, 2, 5, 8), (2, 2, 9, 8), (2, 2, 9, 4)], {"is_causal": True}),
        ([(2, 2, 9, 8), (2, 2, 5, 8), (2, 2, 5, 8)], {"is_causal": True, "scale": 0.7}),
        ([(2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 8), (5, 9)], {"enable_gqa": True}),
        ([(1, 6, 5, 8), (1, 2, 9, 8), (1, 3, 9, 8)], {"enable_gqa": True}),
        ([(5, 8), (9, 8), (9, 8)], {}),
        ([(3, 5, 8), (9, 8), (1, 9, 8), (3, 1, 9)], {}),
        ([(2, 1, 5, 8), (1, 3, 9, 8), (2, 1, 9, 8), (2, 1, 5, 9)], {}),
        ([(2, 3, 2, 5, 8), (3, 2, 9, 8), (2, 1, 2, 9, 8), (3, 1, 1, 9)], {}),
        ([(0, 2, 5, 8), (0, 2, 9, 8), (0, 2, 9, 8)], {}),
    ],
    ids=str,
)
def test_attention(place, shapes, options):
    tensors = [normal(*shape, place=place) for shape in shapes]
    roundings = attention_roundings(torch.float32)
    compare(sdpa, F.scaled_dot_product_attention, place, *tensors, **options, roundings=roundings)


@everywhere
def test_a_boolean_mask_with_an_empty_row_and_the_order_of_a_projection(place):
    q, k, v = normal(2, 9, 3, 4, 8, place=place).permute(2, 0, 3, 1, 4)
    mask = (torch.rand(2, 1, 9, 9) < 0.6).index_fill(2, torch.tensor(3), False).to(q.device)
    got = compare(sdpa, F.scaled_dot_product_attention, place, q, k, v, mask, roundings=32)
    assert not got[0][:, :, 3].any()
    assert all(tensor.transpose(1, 2).is_contiguous() for tensor in got)


@pytest.mark.parametrize(
    ("name", "diagonal"), [("causal_upper_left", 0), ("causal_lower_right", 4)]
)
def test_masks_that_only_describe_a_diagonal(name, diagonal):
    from torch.nn.attention import bias

    q, k = normal(1, 2, 5, 8), normal(1, 2, 9, 8)
    wanted = F.scaled_dot_product_attention(q, k, k, torch.ones(5, 9).tril(diagonal).bool())
    torch.testing.assert_close(sdpa(q, k, k, getattr(bias, name)(5, 9)), wanted)
    with pytest.raises(ValueError, match=r"for the lengths \(5, 8\)"):
        sdpa(q, k, k, getattr(bias, name)(5, 8))


@everywhere
def test_dropout_follows_pytorch_s_generator_and_its_gradient_has_the_same_mask(place):
    q, k = normal(2, 2, 32, 32, place=place), normal(2, 2, 32, 32, place=place)
    v = torch.eye(32, device=home_of(place)).repeat(2, 2, 1, 1).requires_grad_()

    def dropped(*tensors, device=None):
        torch.manual_seed(5)
        return sdpa(*tensors, dropout_p=0.25, device=device)

    # With the identity for v, the result is the probabilities.
    kept = dropped(q, k, v, device=device_of(place)) != 0
    assert 0.7 < kept.float().mean() < 0.8
    assert not torch.equal(sdpa(q, k, v, dropout_p=0.25, device=device_of(place)) != 0, kept)

    def with_that_mask(q, k, v):
        return ((q @ k.mT / 32**0.5).softmax(-1) * widened(kept) / 0.75) @ v

    compare(dropped, with_that_mask, place, q, k, v, roundings=32)


@pytest.mark.parametrize("place", ["cpu", CUDA])
@pytest.mark.parametrize("dtype", TYPES[1:])
def test_autocast(place, dtype):
    x, w = integers(2, 4, 4, 4, place=place), integers(4, 4, 1, 1, place=place)
    for name, arguments in [
        ("linear", (x, w[:, :, 0, 0], w[:, 0, 0, 0].to(dtype))),
        ("conv2d", (x.to(dtype), w)),
        ("scaled_dot_product_attention", (x, x, x, w[:, :, 0, 0])),
    ]:
        with torch.autocast(place, dtype):
            ours = getattr(ckt, name)(*arguments)
            theirs = getattr(F, name)(*(a.detach() for a in arguments))
        assert ck.last_kernel().config.dtype == {torch.float16: "fp16"}.get(dtype, "bf16")
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2 * torch.finfo(dtype).eps)
        assert all(g.dtype == torch.float32 for g in torch.autograd.grad(ours.sum(), (x, w)))
    with torch.autocast(place, dtype), pytest.raises(TypeError, match="float64"):
        ckt.matmul(x.double(), x.double())


@everywhere
def test_the_determinism_switch_reaches_the_backward_pass(place):
    q = normal(1, 2, 300, 64, place=place, dtype=torch.bfloat16)
    out = sdpa(q, q, q, device=device_of(place))
    seen = {}
    for switch in (False, True):
        torch.use_deterministic_algorithms(switch)
        try:
            with ck.tuning.record() as problems:
                one, other = (torch.autograd.grad(out, q, out, retain_graph=True)[0] for _ in "12")
        finally:
            torch.use_deterministic_algorithms(False)
        seen[switch] = [problem.deterministic for problem in problems]
    assert seen == {False: [False], True: [True]}
    assert torch.equal(one, other)


def test_values_and_gradients_that_are_not_in_memory_as_they_seem():
    a, w = integers(3, 3), integers(3, 3)
    negated = torch.complex(a.detach(), a.detach()).conj().imag
    assert negated.is_neg()
    assert torch.equal(ckt.matmul(negated, w), -a @ w)
    assert torch.equal(torch.autograd.grad(ckt.matmul(a, w), a, negated)[0], -a @ w.T)
    assert ckt.linear(a.to("meta"), w.to("meta")).is_meta


def test_bad_calls_say_what_is_wrong():
    class Packed(torch.Tensor):
        pass

    a, x, w, q = normal(4, 6), normal(2, 4, 5, 5), normal(6, 4, 3, 3), normal(1, 4, 5, 8)
    for call, error, words in [
        (lambda: ckt.linear(a, a.T), ValueError, r"input has shape \(4, 6\) and weight"),
        (lambda: ckt.linear(a, a, a), ValueError, "bias has shape"),
        (lambda: ckt.linear(a, a.half()), TypeError, "weight has type torch.float16"),
        (lambda: ckt.linear(a, None), TypeError, "weight is a NoneType"),
        (lambda: ckt.linear(a, a.to("meta")), ValueError, "weight is on meta"),
        (lambda: ckt.linear(a, a.as_subclass(Packed)), ck.UnsupportedError, "weight is a Packed"),
        (lambda: ckt.matmul(a.long(), a.T.long()), TypeError, "input has type torch.int64"),
        (lambda: ckt.matmul(a, a.T.to_sparse()), ck.UnsupportedError, "other is sparse"),
        (lambda: ckt.matmul(a.sum(), a), ValueError, r"input has shape \(\)"),
        (lambda: ckt.matmul(x, normal(3, 5, 5)), ValueError, "batches must broadcast"),
        (lambda: ckt.conv2d(x, w, groups=2), ValueError, "groups=2"),
        (lambda: ckt.conv2d(x, w, stride=0), ValueError, "stride has 0"),
        (lambda: ckt.conv2d(x, w, stride=1.5), TypeError, "stride has 1.5"),
        (lambda: ckt.conv2d(x, w, dilation=3), ValueError, "must fit the padded input"),
        (lambda: ckt.conv2d(x, w, None, 2, "same"), ValueError, "'same' with stride 1"),
        (lambda: ckt.conv2d(x, w, a[0, :1]), ValueError, "an element for each filter"),
        (lambda: ckt.conv3d(x, w), ValueError, "5 dimensions"),
        (lambda: sdpa(q, q[:, :2], q[:, :2]), ValueError, "enable_gqa"),
        (lambda: sdpa(q, q[:, :3], q[:, :3], enable_gqa=True), ValueError, "heads divide"),
        (lambda: sdpa(q, q, q, a), ValueError, "attn_mask has shape"),
        (lambda: sdpa(q, q, q, dropout_p=2), ValueError, "dropout_p is 2"),
        (lambda: sdpa(q, q, q, is_causal="bottom_right"), TypeError, "True or False"),
        (lambda: sdpa(q, q, normal(1, 4, 5, 257)), ck.UnsupportedError, "8 and 257"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_no_gradient_is_lost_in_silence():
    from torch.autograd import forward_ad

    a, x = normal(4, 4), normal(1, 4, 4, 4)
    for call in (
        lambda: ck.gemm(a, a),
        lambda: ck.gemm(a.detach(), a.detach(), bias=a[0]),
        lambda: ck.conv(x, x, layout="nchw"),
        lambda: ck.attention(x, x, x),
    ):
        with pytest.raises(ValueError, match=r"requires gradients.*use ck_tile_py\.torch"):
            call()
    a = a.detach()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(a, a)
        assert torch.equal(ck.add(a, a), a + a)
        with pytest.raises(ValueError, match="b has a forward-mode tangent"):
            ck.gemm(a, dual)
        with pytest.raises(ValueError, match="tangent"):
            torch.ops.ck_tile_py.gemm(a, dual, None, 1, 0, None)
        with pytest.raises(ck.UnsupportedError, match="forward-mode"):
            ckt.matmul(a, dual)
    with pytest.raises(ck.UnsupportedError, match=r"torch\.func"):
        torch.func.grad(lambda b: ckt.matmul(a, b).sum())(a)
