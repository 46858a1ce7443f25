"""Convolutions past 32 bits and past a grid's sides: in sparse mappings, or in a GPU's memory."""

import os
from pathlib import Path

import numpy as np
import pytest
from conv_support import DIRECTIONS, GPU_WAVE, LAYERS, OPS, Case, check_conv, conv_case, kernel_on
from filelock import FileLock
from support import GPU, draw, sparse, torch_with_gpu

import ck_tile_py as ck
from ck_tile_py import _runtime
from ck_tile_py._conv_validation import ConvExpectation
from ck_tile_py._reference.conv_geometry import Axis, Geometry

each_direction = pytest.mark.parametrize("direction", DIRECTIONS)
# With 256 channels and 27 taps, it unfolds to over 2^32 elements.
VOLUME = (1, 19, 146, 258)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
@each_direction
@pytest.mark.parametrize("layer", ["dense", "depthwise", "stem"])
@pytest.mark.parametrize("axis", range(4), ids=["images", "rows", "columns", "channels"])
def test_tensors_spread_over_more_than_2_to_the_32_elements(device, direction, layer, axis):
    def spread(values):
        lines = np.moveaxis(values, axis, 0)
        pitch = (2**32 // max(len(lines) - 1, 1) // 64 + 1024) * 64
        view = sparse((len(lines), pitch), "fp16")[:, : lines[0].size].reshape(lines.shape)
        view[...] = lines
        return np.moveaxis(view, 0, axis)

    case = conv_case(direction, size=(4, 5), padding=1, **LAYERS[layer])
    case.x, case.w, case.y = map(spread, (case.x, case.w, case.y))
    assert case.error_ratio(case.call(out=case.out, device=device)) <= 1


@pytest.mark.parametrize("device", ["cpu", GPU, GPU_WAVE])
@each_direction
@pytest.mark.parametrize(
    "options",
    [{"n": 65541, "c": 2, "k": 2}, {"n": 1, "c": 65544, "k": 65544, "groups": 65544}],
    ids=["images", "groups"],
)
def test_65536_images_or_groups_and_more(device, direction, options):
    check_conv(device, direction, dtype="bf16", size=(3,), taps=2, exact=True, **options)


def volume(channels):
    """Rows of pixels repeat, but at a period that shares no factor with the lengths."""
    return np.resize(draw((1009, channels), "fp16"), (*VOLUME, channels))


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
def test_the_last_workgroups_of_over_2_to_the_32_unfolded_elements(direction, simulate_only):
    op, images, w = OPS[direction], volume(256), draw((256, 3, 3, 3, 256), "fp16")
    operands = (images, w, *[images.shape] * (direction != "forward"))
    options = {"padding": 1, "schedule": ck.DataParallel(), "device": "sim:gfx942"}
    out = sparse(images.shape, "fp16")
    simulate_only([2**30])
    getattr(ck, op)(*operands, out=out, **options)
    config = ck.last_kernel().config
    tiles = -(-np.prod(VOLUME) // config.tile_m) * -(-256 // config.tile_n)
    # The chip's eight dies each take a stretch of the tiles, and the last die has the last.
    simulate_only(sorted({tiles - 1, tiles // 8 * 8 - 1}))
    getattr(ck, op)(*operands, out=out, **options)

    rows = out.reshape(-1, 256)
    (written,) = np.nonzero(rows.view(np.uint64).any(1))
    assert written[-1] * w[0].size > 2**32
    expectation = ConvExpectation(op, *operands, rows=written, padding=1)
    # Other workgroups have the rest of these rows, in whole tiles.
    parts = rows[written].reshape(len(written), -1, min(config.tile_n, 256))
    is_ours = np.broadcast_to(parts.any(-1, keepdims=True), parts.shape).reshape(-1, 256)
    rows[written] = np.where(is_ours, rows[written], expectation.expected)
    assert expectation.error_ratio(out) <= 1


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
def test_over_2_to_the_32_unfolded_elements_on_the_cpu(direction):
    wide, thin = volume(256), np.full((*VOLUME, 1), np.nan, np.float16)
    x, y = (wide, thin) if direction == "forward" else (thin, wide)
    w = draw((y.shape[-1], 3, 3, 3, x.shape[-1]), "fp16")
    case = Case(direction, x, w, y, {"padding": 1})
    assert np.isfinite(case.call(out=thin)).all()
    assert case.error_ratio(thin, rows=512) <= 1


def in_pieces(*tensors):
    """Cut alike, along the first one's longest dimension but its last."""
    longest = int(np.argmax(tensors[0].shape[:-1]))
    return zip(*(tensor.chunk(16, longest) for tensor in tensors), strict=True)


def assert_exact(torch, direction, x, w, y, geometry):
    """Checks every element by matrix products, a tap at a time. The values are small integers."""
    groups = geometry.groups
    sums = {"forward": y, "backward_data": x}.get(direction)
    sums = None if sums is None else torch.zeros_like(sums, dtype=torch.int16)
    for tap in np.ndindex(*geometry.taps):
        pairs = map(Axis.pairs, geometry.axes, tap)
        inputs, outputs = zip((slice(None), slice(None)), *pairs, strict=True)
        weights = w[(slice(None), *tap)]
        if direction == "backward_weight":
            products = sum(
                (a.float().flatten(0, -2).T @ b.float().flatten(0, -2)).double()
                for a, b in in_pieces(y[outputs], x[inputs])
            )
            blocks = [row.chunk(groups, 1)[g] for g, row in enumerate(products.chunk(groups))]
            assert torch.equal(weights, torch.cat(blocks).to(w.dtype)), ck.last_kernel()
            continue
        matrix = torch.block_diag(*weights.float().chunk(groups))
        if direction == "forward":
            matrix, pieces = matrix.T, in_pieces(sums[outputs], x[inputs])
        else:
            pieces = in_pieces(sums[inputs], y[outputs])
        for target, source in pieces:
            target += (source.float() @ matrix).short()
    if sums is not None:
        for result, expected in in_pieces(y if direction == "forward" else x, sums):
            assert torch.equal(result, expected.to(result.dtype)), ck.last_kernel()


def check_everywhere(
    torch, place, direction, x_shape, w_shape, planar=False, kernel=None, **options
):
    """Returns the bytes of workspace that the call took."""
    geometry = Geometry(x_shape, w_shape, False, **options)

    def tensor(shape):
        stored = (shape[0], shape[-1], *shape[1:-1]) if planar else shape
        values = torch.empty(stored, dtype=torch.bfloat16, device=place).random_(-2, 3)
        return values.movedim(1, -1) if planar else values

    x, w, y = map(tensor, (x_shape, w_shape, geometry.y_shape))
    case = Case(direction, x, w, y, {**options, "layout": "nhwc"})
    before = _runtime.workspace_bytes()
    case.call(out=case.out.fill_(torch.nan), kernel=kernel)
    taken = _runtime.workspace_bytes() - before
    assert_exact(torch, direction, x, w, y, geometry)
    return taken


@each_direction
def test_the_check_of_huge_results_finds_one_wrong_element(direction):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    shapes, options = ((2, 40, 9, 6), (4, 3, 3, 3)), {"groups": 2, "stride": 2, "padding": 1}
    check_everywhere(torch, "cpu", direction, *shapes, planar=True, **options)
    geometry = Geometry(*shapes, False, **options)
    case = Case(direction, *map(torch.zeros, (*shapes, geometry.y_shape)), {})
    case.out[-1, -1, -1, -1] = 1
    with pytest.raises(AssertionError):
        assert_exact(torch, direction, case.x, case.w, case.y, geometry)


@pytest.fixture
def torch():
    """These tests take turns, as each needs gigabytes."""
    torch = torch_with_gpu()
    if not torch or torch.cuda.get_device_properties(0).total_memory < 70e9:
        pytest.skip("needs a GPU of 70 GB that PyTorch can use")
    with FileLock(Path(os.environ["CK_TILE_CACHE_DIR"]) / "huge.lock"):
        yield torch
        torch.cuda.empty_cache()


@pytest.mark.parametrize("device", [GPU, GPU_WAVE])
@each_direction
def test_over_2_to_the_32_unfolded_elements_on_a_gpu(torch, device, direction):
    shapes = (*VOLUME, 256), (256, 3, 3, 3, 256)
    taken = check_everywhere(torch, "cuda", direction, *shapes, kernel=kernel_on(device), padding=1)
    assert taken < 2 * np.prod(shapes[0]), "more workspace than x itself"


# In each, x or y has over 2^32 elements.
HUGE = {
    "many_images": ((4100, 128, 128, 64), (64, 2, 2, 64), {}),
    "one_image": ((1, 8200, 8200, 64), (64, 2, 2, 64), {}),
    "strided": ((1, 8200, 8200, 64), (64, 3, 3, 64), {"stride": 2}),
    "pointwise": ((4100, 128, 128, 64), (64, 1, 1, 64), {}),
    "channels_first": ((1, 8200, 8200, 64), (8, 1, 2, 64), {"planar": True}),
    "depthwise": ((1, 8200, 8200, 64), (64, 3, 3, 1), {"groups": 64}),
    "narrow": ((4100, 128, 128, 64), (64, 3, 3, 8), {"groups": 8}),
    "stem": ((4100, 128, 128, 3), (64, 3, 3, 3), {}),
}


@each_direction
@pytest.mark.parametrize(
    ("device", "name"),
    [*(("gpu", name) for name in HUGE), ("gpu_wave", "one_image"), ("gpu_wave", "strided")],
)
def test_tensors_of_over_2_to_the_32_elements(torch, direction, device, name):
    *shapes, options = HUGE[name]
    kernel = kernel_on(device)
    check_everywhere(torch, "cuda", direction, *shapes, kernel=kernel, padding="same", **options)


def test_over_2_to_the_31_pixels(torch):
    check_everywhere(torch, "cuda", "forward", (2051, 2**20, 1), (1, 2, 1), padding="same")
