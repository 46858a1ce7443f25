"""Compares a function of ours, and its gradients, with PyTorch's own in float64."""

import pytest
from support import arch_of, torch_with_gpu

import ck_tile_py as ck

torch = pytest.importorskip("torch", reason="needs PyTorch")

needs_cuda = pytest.mark.skipif(not torch_with_gpu(), reason="needs a GPU that PyTorch can use")
CUDA = pytest.param("cuda", marks=needs_cuda)
# Where the tensors are, or the simulator, whose tensors are on the host.
PLACES = ["cpu", "sim:gfx942", CUDA]
TYPES = [torch.float32, torch.bfloat16, torch.float16]


def home_of(place):
    return "cuda" if place == "cuda" else "cpu"


def device_of(place):
    """The `device` keyword."""
    return place if place.startswith("sim:") else None


def last_ran_on(place):
    return ck.last_kernel().arch == arch_of("gpu" if place == "cuda" else place)


def normal(*shape, place="cpu", dtype=torch.float32, grad=True):
    return torch.randn(shape).to(home_of(place), dtype).requires_grad_(grad)


def integers(*shape, place="cpu", dtype=torch.float32, grad=True):
    """So small that every sum of the tests is exact, in bf16 and tf32 too."""
    return torch.randint(-1, 2, shape).to(home_of(place), dtype).requires_grad_(grad)


def widened(value):
    if not isinstance(value, torch.Tensor):
        return value
    wide = value.detach().to("cpu", torch.float64 if value.is_floating_point() else None)
    return wide.requires_grad_(value.requires_grad)


def with_gradients(function, arguments, keywords, dout=None):
    """The result, each argument's gradient, and the gradient of the result that was used."""
    result = function(*arguments, **keywords)
    dout = torch.randint(-1, 2, result.shape) if dout is None else dout
    leaves = [a for a in arguments if isinstance(a, torch.Tensor) and a.requires_grad]
    return [result, *torch.autograd.grad(result, leaves, dout.to(result))], dout


def compare(ours, theirs, place, *arguments, roundings=0, **keywords):
    """Each element may be off by `roundings` of the type, of the largest in its tensor."""
    got, dout = with_gradients(ours, arguments, {**keywords, "device": device_of(place)})
    assert got[0].numel() == 0 or last_ran_on(place)
    wanted, _ = with_gradients(theirs, [*map(widened, arguments)], keywords, dout)
    dtype = arguments[0].dtype
    assert got[0].dtype == dtype
    for one, other in zip(got, wanted, strict=True):
        largest = other.abs().max().item() if other.numel() else 0
        allowed = roundings * torch.finfo(dtype).eps * largest
        torch.testing.assert_close(widened(one), other, rtol=0, atol=allowed)
    return got
