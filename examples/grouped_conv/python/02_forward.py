"""Groups, strides, dilation, 1 to 3 dimensions, layouts, types, and a fused bias and clamp."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from _checking import check, is_right, operands

import ck_tile_py as ck
from ck_tile_py.compat import conv_utils
from ck_tile_py.compat.grouped_conv_utils import (
    GpuGroupedConvRunner,
    GroupedConvKernelConfig,
    GroupedConvProblem,
    detect_gpu_arch,
    setup_multiple_grouped_conv_dispatchers,
)

config = GroupedConvKernelConfig(arch=detect_gpu_arch(), tile_m=64, tile_n=64, tile_k=64)
configs = [config, replace(config, layout="ngchw"), replace(config, dtype="bf16")]
libraries = setup_multiple_grouped_conv_dispatchers(configs, verbose=False)
runner, channels_first, bf16 = map(GpuGroupedConvRunner, libraries)

# One kernel takes them all, so CK's specialisations need none of their own.
plain = GroupedConvProblem(N=2, C=16, K=32, Hi=9, Wi=9, pad_h=1, pad_w=1)
check("3x3", runner, plain)
check("1x1", runner, replace(plain, Y=1, X=1, pad_h=0, pad_w=0))
check("two groups", runner, replace(plain, G=2))
check("depthwise", runner, replace(plain, K=16, G=16))
check("strided and dilated", runner, replace(plain, stride_h=2, dilation_w=2))
check("1-D", runner, replace(plain, Hi=1, Y=1, pad_h=0, Wi=100))
check("3-D", runner, replace(plain, Di=4, Z=3, pad_d=1))
check("bf16", bf16, plain, ml_dtypes.bfloat16)

# NGCHW input and GKCYX weights give an NGKHW result.
x, w = operands(plain)
result = channels_first.run(x.transpose(0, 3, 4, 1, 2), w.transpose(0, 1, 4, 2, 3), plain)
assert result.output is not None, result.error
assert is_right(plain, x, w, result.output.transpose(0, 3, 4, 1, 2))
print("PASS ngchw", result.output.shape)

# The older module has element-wise operations. Its runner takes the kernel that was generated.
signature = conv_utils.ConvSignature(out_element_op="bias_clamp")
algorithm = conv_utils.ConvAlgorithm(clamp_min=0, clamp_max=1).tile(64, 64, 64)
fused = conv_utils.ConvKernelConfig(signature, algorithm, conv_utils.ArchInfo(config.arch))
assert conv_utils.EnhancedConvCodegenRunner().generate_from_config(fused).success
x, w, bias = x[:, :, :, 0], w[0], np.linspace(-1, 1, plain.K, dtype=np.float16)
y = np.empty((2, 9, 9, 32), np.float16)
problem = conv_utils.ConvProblem(N=2, C=16, K=32, Hi=9, Wi=9, pad_h=1, pad_w=1)
conv_utils.print_gpu_result(conv_utils.GpuConvRunner().run(x, w, problem, y, bias=bias))
assert ck.validate(ck.conv, y, x, w, bias=bias, activation=ck.Clamp(0, 1), padding=1)
print("PASS bias_clamp")
