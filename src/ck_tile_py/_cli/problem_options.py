"""Problems as a command line states them."""

import click

from .ck_flags import together

PROBLEM_WORDS = """
Words after a problem's sizes complete it, as in 16x4096x4096 bf16 bias=1 activation=gelu.
A convolution has x's and w's shapes, as in conv 8x56x56x64 128x3x3x64 stride=2 padding=1.
Attention's sizes are batch, heads, seq_q, seq_k and head_dim, as in attention_backward
2x32x4096x4096x128 bf16 heads_kv=8 causal.
"""

size_options = together(*(click.option(f"-{name}", f"--{name}", type=int) for name in "mnk"))
type_options = together(
    click.option("--dtype", help="For a problem that states none. Default: fp16."),
    click.option("--layout", help="Likewise. Default: rcr for GEMM, nhwc for convolution."),
)
