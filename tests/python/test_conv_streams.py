"""Convolution on a real GPU's streams and graphs, and with the arrays of CuPy and JAX."""

import os

import numpy as np
import pytest
from conv_support import DIRECTIONS, LAYERS, conv_case
from support import needs_gpu, torch_with_gpu

import ck_tile_py as ck

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

torch = torch_with_gpu()
needs_torch = pytest.mark.skipif(not torch, reason="needs a GPU that PyTorch can use")
each_direction = pytest.mark.parametrize("direction", DIRECTIONS)

# Most take workspace and helper kernels.
CALLS = {
    "plain": LAYERS["dense"],
    "split": {**LAYERS["dense"], "schedule": ck.SplitK(3)},
    "copied": {"c": 35, "k": 21, "layout": "nchw", "stride": 2},
    "depthwise": LAYERS["depthwise"],
    "stem": {**LAYERS["stem"], "stride": 2},
}


def converted(case, convert):
    case.x, case.w, case.y = map(convert, (case.x, case.w, case.y))
    if "bias" in case.keywords:
        case.keywords["bias"] = convert(case.keywords["bias"])
    return case


def on_gpu(direction, **options):
    fused = {"bias": "fp32", "activation": "relu"} if direction == "forward" else {}
    case = conv_case(direction, n=3, size=(14, 15), padding=1, **fused, **options)
    return converted(case, lambda array: torch.from_numpy(array).cuda())


@needs_torch
@each_direction
@pytest.mark.parametrize("name", CALLS)
def test_a_graph_replays_on_new_values(direction, name):
    case = on_gpu(direction, **CALLS[name])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = case.call()
    for _ in range(2):
        for tensor in case.operands[:2]:
            tensor.normal_()
        result.fill_(torch.nan)
        graph.replay()
        assert case.error_ratio(result) <= 1, ck.last_kernel()


@needs_torch
@each_direction
@pytest.mark.parametrize(("name", "named"), [(name, name == "split") for name in CALLS])
def test_all_work_is_on_the_caller_s_busy_stream(direction, name, named):
    case, side = on_gpu(direction, **CALLS[name]), torch.cuda.Stream()

    def call():
        if named:
            return case.call(stream=side)
        with torch.cuda.stream(side):
            return case.call()

    late = case.operands[:2]
    sources = [tensor.clone() for tensor in late]
    for tensor in late:
        tensor.fill_(torch.nan)
    torch.cuda.synchronize()
    call()  # Loading a kernel may wait.
    with torch.cuda.stream(side):
        torch.cuda._sleep(300_000_000)
        for tensor, source in zip(late, sources, strict=True):
            tensor.copy_(source)
    result = call()
    assert not side.query(), "the call synchronised"
    side.synchronize()
    assert case.error_ratio(result) <= 1, ck.last_kernel()


@needs_torch
@pytest.mark.parametrize("name", ["split", "copied", "depthwise"])
def test_two_streams_at_once_share_no_workspace(name):
    lanes = []
    for seed in range(2):
        case = on_gpu("backward_weight", data_seed=seed, **CALLS[name])
        lanes.append((torch.cuda.Stream(), case, case.call(), torch.zeros((), device="cuda")))
    torch.cuda.synchronize()
    for turn in range(300):
        for stream, case, right, wrong in lanes:
            with torch.cuda.stream(stream):
                # A backlog, so that the two streams' kernels do meet.
                if turn % 100 == 0:
                    torch.cuda._sleep(20_000_000)
                wrong += (case.call() != right).sum()
    torch.cuda.synchronize()
    assert [lane[-1].item() for lane in lanes] == [0, 0]


@needs_torch
@each_direction
@pytest.mark.parametrize("memory", ["nhwc", "nchw"])
@pytest.mark.parametrize("named", [False, True])
def test_a_result_keeps_the_memory_format_on_any_stream(direction, memory, named):
    case = on_gpu(direction, layout="nchw", memory=memory)
    torch.cuda.synchronize()
    result = case.call(stream=torch.cuda.Stream() if named else None)
    torch.cuda.synchronize()
    form = torch.channels_last if memory == "nhwc" else torch.contiguous_format
    assert result.is_contiguous(memory_format=form) and not result._is_view()
    assert case.error_ratio(result) <= 1


@needs_torch
def test_arrays_in_two_places_are_refused():
    case = on_gpu("forward")
    with pytest.raises(ValueError, match="bias is on the host"):
        case.call(bias=case.keywords["bias"].cpu())
    with pytest.raises(ValueError, match="w is on the host"):
        ck.conv(case.x, case.w.cpu(), layout="nhwc")


@needs_gpu
@each_direction
def test_cupy(direction):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    with cupy.cuda.Stream(non_blocking=True):
        case = converted(conv_case(direction, stride=2), cupy.asarray)
        result = case.call(layout=None)
        assert isinstance(result, cupy.ndarray) and result.flags.c_contiguous
        assert case.error_ratio(result) <= 1


@each_direction
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_jax(direction, layout):
    jax = pytest.importorskip("jax", reason="needs JAX")
    on_host, case = (conv_case(direction, dtype="bf16", stride=2, layout=layout) for _ in range(2))
    result = converted(case, jax.numpy.asarray).call()
    assert isinstance(result, jax.Array) and result.devices() == case.x.devices()
    assert on_host.error_ratio(np.asarray(result)) <= 1
