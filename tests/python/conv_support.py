"""Runs a convolution on any device, into NaN, and compares each element with float64.

    check_conv("sim:gfx942", "forward", size=(9, 7), c=16, k=24, taps=3, padding=1, bias="fp32")
    check_conv("cpu", "backward_data", dtype="bf16", size=(5, 6, 7), stride=(1, 2, 3), groups=2)
    check_conv("gpu", "backward_weight", kernel, n=64, layout="nchw", exact=True)

The options are those of `conv_case`. To change the data, make the case and pass it on:

    case = conv_case("forward", groups=2)
    case.x[0, 1, 1, 0] = np.nan
    case.check(device, kernel)
"""

import functools
from dataclasses import dataclass

import numpy as np
import pytest
from support import DEVICES, draw, needs_gpu, placed, run, small_integers

import ck_tile_py as ck
from ck_tile_py._conv_validation import conv_error_ratio
from ck_tile_py._interop import numpy_dtype
from ck_tile_py._reference.conv_geometry import Geometry

OPS = {
    "forward": "conv",
    "backward_data": "conv_backward_data",
    "backward_weight": "conv_backward_weight",
}
DIRECTIONS = list(OPS)
RESULTS = {"forward": "y", "backward_data": "x", "backward_weight": "w"}
_GEOMETRY = ("stride", "padding", "dilation", "groups")

# A suffix names the kind of kernel to run wherever one accepts the problem. The model alone would
# pass over Hopper's wave kernels, and over the others at the edges of what they accept.
GPU_WAVE, GPU_TMA, GPU_DIRECT = (
    pytest.param(f"gpu_{kind}", marks=needs_gpu) for kind in ("wave", "tma", "direct")
)
BACK_ENDS = [*DEVICES, GPU_WAVE]
EACH_KIND = ["cpu", "sim:gfx942_wave", "sim:gfx942_direct", GPU_WAVE, GPU_TMA, GPU_DIRECT]


# Layers that take different kernels, as options of `conv_case`.
LAYERS = {
    "dense": {"c": 64, "k": 64},
    "groups": {"c": 48, "k": 80, "groups": 2},
    "narrow": {"c": 64, "k": 64, "groups": 8},
    "depthwise": {"c": 32, "k": 32, "groups": 32},
    "stem": {"c": 3, "k": 32},
}


def by_kind(device, *, cpu, sim, gpu):
    return {"cpu": cpu, "sim": sim, "gpu": gpu}[device[:3]]


def kind_of(kernel):
    """Any that is neither "tma" nor "direct" counts as "wave"."""
    pipeline = kernel.config.pipeline or ""
    return next((kind for kind in ("tma", "direct") if pipeline.startswith(kind)), "wave")


@functools.cache
def _dispatcher_for(kind):
    def prefer(_, candidates):
        return next((each for each in candidates if kind_of(each) == kind), candidates[0])

    return ck.Dispatcher(strategy=prefer)


def kernel_on(device, kernel=None):
    """The value of `kernel=` for a device that may have a suffix."""
    kind = device.partition("_")[2]
    return _dispatcher_for(kind)._passed(kernel) if kind else kernel


@dataclass
class Case:
    """`x`, `w` and `y` are in the call's layout. The one that is the result holds NaN."""

    direction: str
    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    keywords: dict
    exact: bool = False

    @property
    def op(self):
        return OPS[self.direction]

    @property
    def out(self):
        return getattr(self, RESULTS[self.direction])

    @property
    def operands(self):
        return {
            "forward": (self.x, self.w),
            "backward_data": (self.y, self.w, self.x.shape),
            "backward_weight": (self.x, self.y, self.w.shape),
        }[self.direction]

    def call(self, **keywords):
        return getattr(ck, self.op)(*self.operands, **{**self.keywords, **keywords})

    def reference(self):
        keywords = {k: v for k, v in self.keywords.items() if k not in ("schedule", "allow_tf32")}
        return getattr(ck.reference, self.op)(*self.operands, **keywords)

    def error_ratio(self, result, rows=None):
        return conv_error_ratio(self.op, result, *self.operands, rows=rows, **self.keywords)

    def run(self, device, kernel=None):
        """A copy of the result. Arrays keep their strides, on a GPU too; no other byte changes."""
        keywords = {**self.keywords, "out": self.out, "kernel": kernel_on(device, kernel)}
        return run(getattr(ck, self.op), device.partition("_")[0], *self.operands, **keywords)

    def check(self, device, kernel=None, rows=None):
        result = self.run(device, kernel)
        if self.exact:
            expected = self.reference().astype(result.dtype).astype(np.float64)
            message = f"by {ck.last_kernel()}"
            np.testing.assert_array_equal(result.astype(np.float64), expected, message)
        else:
            ratio = self.error_ratio(result, rows)
            assert ratio <= 1, f"{ratio} times the bound, by {ck.last_kernel()}"
        return result


def _put(values, layout, memory=None, steps=None, **placement):
    """`values` has its channels last, and so has `steps`."""
    steps = tuple(steps[-values.ndim :]) if steps else (1,) * values.ndim
    if (memory or layout) == "nchw":
        steps = (steps[0], steps[-1], *steps[1:-1])
        view = np.moveaxis(placed(np.moveaxis(values, -1, 1), steps=steps, **placement), 1, -1)
    else:
        view = placed(values, steps=steps, **placement)
    return np.moveaxis(view, -1, 1) if layout == "nchw" else view


def conv_case(
    direction,
    *,
    dtype="fp16",
    n=2,
    size=(9, 7),
    c=16,
    k=24,
    taps=3,
    layout="nhwc",
    memory=None,
    bias=None,
    place=None,
    exact=False,
    data_seed=0,
    **keywords,
):
    """`c` and `k` count the channels and filters of all groups. `keywords` go to the call.

    memory: the order in memory, "nhwc" or "nchw", if it is not the layout's.
    bias: its type, or True for `dtype`.
    place: for "x", "w", "y" or "bias", keywords of `support.placed`, and a `memory` of its own.
    exact: small integers, whose fp32 sums are exact, so the result must be too. Of a long sum,
        this finds one lost term, or a 16-bit partial sum, which the bounds may not.
    """
    place, fill = place or {}, small_integers if exact else draw
    taps = (taps,) * len(size) if isinstance(taps, int) else taps
    shapes = {"x": (n, *size, c), "w": (k, *taps, c // keywords.get("groups", 1))}
    options = {name: keywords[name] for name in _GEOMETRY if name in keywords}
    shapes["y"] = Geometry(shapes["x"], shapes["w"], False, **options).y_shape
    tensors = {}
    for seed, (name, shape) in enumerate(shapes.items(), 4 * data_seed):
        is_result = name == RESULTS[direction]
        values = (
            np.full(shape, np.nan, numpy_dtype(dtype)) if is_result else fill(shape, dtype, seed)
        )
        tensors[name] = _put(values, layout, **{"memory": memory, **place.get(name, {})})
    if bias:
        values = fill((k,), dtype if bias is True else bias, 4 * data_seed + 3)
        keywords["bias"] = placed(values, **place.get("bias", {}))
    return Case(direction, **tensors, keywords={**keywords, "layout": layout}, exact=exact)


def check_conv(device, direction, kernel=None, *, rows=None, **options):
    """Returns the result. `rows` limits the check, as for `ConvExpectation`."""
    return conv_case(direction, **options).check(device, kernel, rows)
