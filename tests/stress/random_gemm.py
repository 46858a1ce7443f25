"""Random cases of `gemm`, `grouped_gemm` and `add`."""

import math

import numpy as np
from support import (
    ACTIVATIONS,
    BYTE_FLOATS,
    DTYPES,
    nans,
    placed,
    product_shape,
    scale_shapes,
)

import ck_tile_py as ck
from ck_tile_py._validation import gemm_error_ratio, grouped_error_ratio

from .case import Case

_OPERAND_TYPES = [*DTYPES * 3, *BYTE_FLOATS, "fp8", "int8", "int8"]
_PARTNERS = {"fp8": "bf8", "bf8": "fp8", "fp8_fnuz": "bf8_fnuz", "bf8_fnuz": "fp8_fnuz"}
# These bound the reference's time.
_MOST_RESULTS, _MOST_OPERAND = 80_000, 100_000


def schedule(dice):
    is_persistent = dice.chance(0.4)
    return dice.pick(
        *[None] * 4,
        ck.DataParallel(is_persistent),
        ck.SplitK(dice.pick(1, 2, 3, 7, 64)),
        ck.StreamK(dice.pick("linear", "tree", "atomic"), is_persistent),
    )


def is_ordered(schedule):
    return getattr(schedule, "reduction", None) != "atomic"


def _sizes(dice, count=1):
    while True:
        m, n = dice.size(multiple=dice.pick(1, 8)), dice.size(multiple=16)
        k = dice.size(multiple=16) * dice.weighted({1: 6, 3: 1, 9: 1})
        if count * m * n <= _MOST_RESULTS and count * max(m, n) * k <= _MOST_OPERAND:
            return m, n, k


class _Product:
    """What the groups of one call share."""

    def __init__(self, dice, dtype):
        self._dice = dice
        self.a = dtype or dice.choice(_OPERAND_TYPES)
        self.b = dice.pick(self.a, _PARTNERS.get(self.a, self.a))
        self.is_scaled = dice.chance(0.15 if self.a in DTYPES else 0.6)
        usual = "int32" if self.a == "int8" and not self.is_scaled else "fp16"
        usual = self.a if self.a in DTYPES else usual
        self.result = dice.pick(usual, usual, usual, *DTYPES)
        self._is_fused = dice.chance(0.6)

    def numbers(self):
        dice, given = self._dice, {"out_dtype": self.result}
        if self.a == "fp32":
            given["allow_tf32"] = dice.chance(0.2)
        if self._is_fused:
            activations = ["relu", ck.Clamp(-50, 900)] if self.result == "int32" else ACTIVATIONS
            given["activation"] = dice.pick(None, dice.choice(activations))
            given["alpha"] = dice.pick(1.0, 1.0, 0.125, -3.0, 0.3)
            given["d_op"] = dice.pick("add", "multiply")
        return given

    def arrays(self, shape, bias, scales_a, scales_b):
        """The arguments after `shape` are the shapes that each may have."""
        dice, given = self._dice, {}

        def addend(shape):
            return dice.array(shape, dice.pick(self.result, "fp32"))

        if self._is_fused and bias and dice.chance(0.5):
            given["bias"] = addend(bias)
        if self._is_fused and dice.chance(0.4):
            given["c"] = addend(dice.broadcastable(shape))
        if self._is_fused and dice.chance(0.3):
            count = dice.weighted({1: 6, 2: 3, 3: 1, 8: 1})
            given["d"] = [addend(dice.broadcastable(shape)) for _ in range(count)]
        for name, shapes in (("scale_a", scales_a), ("scale_b", scales_b)):
            if self.is_scaled and dice.chance(0.8):
                given[name] = dice.array(dice.choice(shapes), "fp32") if dice.chance(0.8) else 0.375
        return given

    def out(self, shape):
        return nans(shape, self.result, **self._dice.placement(len(shape), "rrrc"))


def _scales(m, n, k):
    return [list(shapes.values()) for shapes in scale_shapes(m, n, k)]


def gemm_case(dice, dtype=None):
    product = _Product(dice, dtype)
    batch = tuple(dice.randint(1, 3) for _ in range(dice.weighted({0: 12, 1: 3, 2: 1, 4: 0.3})))
    m, n, k = _sizes(dice, math.prod(batch))
    shapes = [(*dice.broadcastable(batch), m, k), (*dice.broadcastable(batch), k, n)]
    has_vector = not product.is_scaled and dice.chance(0.06)
    if has_vector:
        shapes[dice.randrange(2)] = (k,)
    a, b = dice.array(shapes[0], product.a), dice.array(shapes[1], product.b)
    if a.size and a.flags.writeable and product.a != "int8" and dice.chance(0.03):
        a[tuple(map(dice.randrange, a.shape))] = np.nan

    shape = product_shape(a, b)
    scales = [
        [(*dice.broadcastable(shape[:-2]), *each) if each else () for each in of_operand]
        for of_operand in _scales(m, n, k)
    ]
    epilogue = product.numbers() | product.arrays(shape, b.ndim > 1 and (n,), *scales)
    out = product.out(shape)
    if "c" in epilogue:
        epilogue["beta"] = dice.pick(None, None, 0.0, -0.5)
        if dice.chance(0.3):
            out[...] = dice.array(shape, product.result)
            epilogue["c"] = out
    chosen = schedule(dice)
    return Case(
        "gemm",
        {"a": a, "b": b, **epilogue, "schedule": chosen, "out": out},
        lambda result: gemm_error_ratio(result, a, b, **epilogue),
        [out],
        is_preshuffled=1 < b.ndim <= 3 and dice.chance(0.12),
        is_deterministic=is_ordered(chosen),
    )


def _by_offsets(dice, product, count):
    m, n, k = _sizes(dice, count)
    cuts = sorted(dice.randint(0, m) for _ in range(count - 1))
    offsets = placed(np.array([0, *cuts, m], np.int32), **dice.placement(1))
    of_a, of_b = _scales(m, n, k)
    of_a, of_b = [*of_a, (count, 1, 1)], [*of_b, *((count, *shape) for shape in of_b)]
    return {
        "a": dice.array((m, k), product.a),
        "b": dice.array((count, k, n), product.b),
        "offsets": offsets,
        **product.arrays((m, n), (count, n), of_a, of_b),
        "out": product.out((m, n)),
    }


def _by_lists(dice, product, count):
    groups = [
        {
            "a": dice.array((m, k), product.a),
            "b": dice.array((k, n), product.b),
            **product.arrays((m, n), (n,), *_scales(m, n, k)),
            "out": product.out((m, n)),
        }
        for m, n, k in (_sizes(dice, count) for _ in range(count))
    ]
    names = dict.fromkeys(name for group in groups for name in group)
    return {name: [group.get(name) for group in groups] for name in names}


def grouped_case(dice, dtype=None):
    product, is_listed = _Product(dice, dtype), dice.chance(0.5)
    given = (_by_lists if is_listed else _by_offsets)(dice, product, dice.randint(1, 5))
    out = given.pop("out")
    given |= product.numbers()
    return Case(
        "grouped_gemm",
        {**given, "schedule": dice.pick(None, ck.DataParallel(dice.chance(0.5))), "out": out},
        lambda *results: grouped_error_ratio(results if is_listed else results[0], **given),
        out if is_listed else [out],
        on_host=frozenset(["offsets"] * dice.chance(0.5)),
        is_preshuffled=dice.chance(0.12),
    )


def add_case(dice, dtype=None):
    dtype, rank = dtype or dice.choice(DTYPES), dice.randint(0, 6)
    shape = tuple(dice.size(round(_MOST_RESULTS ** (1 / rank)) // 2) for _ in range(rank))
    x, y = (dice.array(dice.broadcastable(shape), dtype) for _ in "xy")
    shape = np.broadcast_shapes(x.shape, y.shape)
    out = nans(shape, dtype, **dice.placement(len(shape)))

    def judge(result):
        expected = np.asarray(x.astype(np.float32) + y.astype(np.float32)).astype(x.dtype)
        return 0 if result.tobytes() == expected.tobytes() else math.inf

    return Case("add", {"x": x, "y": y, "out": out}, judge, [out])
