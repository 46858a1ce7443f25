"""Kernels against PyTorch's convolution and autograd, with nothing of `ck.reference` between.

The values are small integers, so there is no tolerance. test_conv_reference.py carries the
comparison over to other values and activations, as it shows that the reference is PyTorch's result.
"""

import numpy as np
import pytest
from conv_by_torch import by_torch
from conv_strategies import check_examples, conv_options
from conv_support import DIRECTIONS, by_kind, conv_case
from support import DEVICES

import ck_tile_py as ck


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_results_are_pytorch_s(device, direction):
    def check(options):
        if isinstance(options.get("activation"), str):
            options = {**options, "activation": "relu"}
        case = conv_case(direction, exact=True, **options)
        expected = by_torch(case).astype(case.out.dtype).astype(np.float64)
        result = case.run(device).astype(np.float64)
        np.testing.assert_array_equal(result, expected, f"by {ck.last_kernel()}", strict=True)

    count = by_kind(device, cpu=60, sim=20, gpu=60)
    check_examples(check, conv_options(direction), count, "torch", device, direction)
