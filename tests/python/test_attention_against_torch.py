"""Kernels against PyTorch's attention and autograd, with nothing of `ck.reference` between.

The tolerances are flat, and so are for fp32 alone. test_attention_reference.py carries the
comparison over to the other types, as it shows that the reference is PyTorch's result.
"""

import numpy as np
import pytest
from attention_cases import cache_case, forward_case
from attention_strategies import backward_options, cache_options, check_examples
from attention_support import backward_case, by_kind, run_attention
from hypothesis import strategies as st
from support import DEVICES

import ck_tile_py as ck

pytest.importorskip("torch", "2.5")
by_torch = pytest.importorskip("attention_by_torch")
pytestmark = pytest.mark.parametrize("device", DEVICES)
HEAD_SIZES = st.integers(1, 32)


def assert_close(results, expected):
    for result, own in zip(results, expected, strict=True):
        largest = np.abs(own[np.isfinite(own)]).max(initial=1)
        np.testing.assert_allclose(result, own, rtol=0, atol=2e-4 * largest, equal_nan=False)


def check_training(device, *, deterministic, return_dbias, return_dsinks, **options):
    arguments = forward_case(**options)
    result, _ = run_attention(ck.attention, device, {**arguments, "return_lse": True})
    assert_close(result, by_torch.forward(arguments))
    wanted = {"return_dbias": return_dbias, "return_dsinks": return_dsinks}
    arguments = backward_case(**arguments, **wanted, forward_on=device, deterministic=deterministic)
    gradients, _ = run_attention(ck.attention_backward, device, arguments)
    assert_close(gradients, by_torch.backward(arguments))


def check_serving(device, place_out=None, **options):
    arguments = cache_case(**options)
    given = {**arguments, "return_lse": True}
    result, _ = run_attention(ck.attention_kvcache, device, given, ["k_cache", "v_cache"])
    assert_close(result, by_torch.kvcache(arguments))


def test_forward_and_backward(device):
    count = by_kind(device, cpu=40, sim=10, gpu=60)
    check_examples(check_training, device, backward_options(100, ["fp32"], HEAD_SIZES), count)


def test_a_cache(device):
    count = by_kind(device, cpu=40, sim=10, gpu=60)
    check_examples(check_serving, device, cache_options(100, ["fp32"], HEAD_SIZES), count)
