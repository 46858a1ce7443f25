"""Builds one forward kernel, and runs it on NumPy arrays of several shapes."""

from _checking import check, tensors

from ck_tile_py.compat.fmha_utils import (
    FmhaKernelSpec,
    FmhaProblem,
    cpu_attention_fwd,
    detect_gpu_arch,
    setup_fmha_dispatcher,
    spec_to_config,
)

# What the spec leaves out is filled in, and what our kernels lack is corrected.
config = spec_to_config(FmhaKernelSpec("basic", hdim=64, tile_n0=64), "fp16", detect_gpu_arch())
print(config.name)
setup = setup_fmha_dispatcher(config, verbose=True)
assert setup.runner, setup.error

# batch, nhead_q, nhead_k, seqlen_q, seqlen_k, hdim_q, hdim_v
for label, prob in {
    "square": FmhaProblem(2, 2, 2, 128, 128, 64, 64),
    "lengths that need padding": FmhaProblem(1, 2, 2, 77, 200, 64, 64),
    "GQA": FmhaProblem(1, 4, 2, 64, 64, 64, 64),
    "MQA": FmhaProblem(1, 4, 1, 64, 64, 64, 64),
    "smaller, unequal heads": FmhaProblem(1, 2, 2, 64, 64, 40, 24),
}.items():
    Q, K, V = tensors(prob)
    check(label, setup.runner.run(Q, K, V, prob), cpu_attention_fwd(Q, K, V, prob.scale))
