from typing import Any

import click

from ..ck_flags import CkCommand, Numbers, Words, flag, lacking, switch, together
from .common import POSITIVE, SAMPLE_FLAG, SIZE, common_flags

_OR_USUAL = click.IntRange(-1)
_SEED = click.IntRange(0, 2**64 - 1)
_TYPES = Words(
    *("fp16 half", "bf16", "fp32 float", "fp8 fp8bf16"), lacking="bf8 fp8fp16 fp8fp32 mxfp8 mxfp4"
)
_BIASES = Words(
    "n 0 no",
    "e 1 e:0 1:0 elementwise",
    "e:1 1:1 elementwise:1",
    "e:2 1:2 elementwise:2",
    "a 2 a:0 2:0 alibi",
    "a:1 2:1 alibi:1",
)
_SCALES = Words(
    *("n 0 no", "pt 1 pertensor", "bs 2 blockscale", "kvbs 3 kv_blockscale", "ph 5"), lacking="mx 4"
)
_FILLS = Words("uf 1", "ui 0", "nf", "ni", "tf 2", lacking="uf:q ufq 3")


@click.command(cls=CkCommand)
@together(
    flag("--direction", Words("forward fwd", "backward bwd"), "forward", "Or fwd and bwd."),
    switch("--backward", False, "The same as --direction backward."),
    flag("-mode", Words("0 batch", "1 group"), "0", "1 packs sequences of unlike lengths."),
    flag("-b --batch", POSITIVE, None, "Sequences. Default: 2, or as many as -s lists."),
    flag("-h --heads", POSITIVE, 8, "Heads of Q."),
    flag("-h_k --heads-kv", _OR_USUAL, -1, "Heads of K and V. -1 is -h."),
    flag(
        "-s --seq-q",
        Numbers(0),
        None,
        "Queries. With -mode=1, their mean or a list. Default: 3328, or 128 in the simulator.",
    ),
    flag("-s_k --seq-k", Numbers(-1), "-1", "Keys, the new ones included, likewise. -1 is -s."),
    flag("-d --head-dim", Numbers(1), "128", "Head size of Q and K.", metavar="N"),
    flag("-d_v --head-dim-v", _OR_USUAL, -1, "Head size of V. -1 is -d."),
    flag("-prec --dtype", _TYPES, "fp16", "fp8 is forward only, and gives bf16."),
    flag("-qscale", _SCALES, "n", "fp8 factors: none, or by tensor, block, page or head."),
    flag("-scale_s -scale", float, 0.0, "Of the scores. 0 is 1 / sqrt(d)."),
    flag("-logits_soft_cap --softcap", click.FloatRange(0), 0.0, "0 is no cap."),
    flag("-bias", _BIASES, "n", "e: one matrix, e:1 by head, e:2 by sequence too. a: ALiBi."),
    flag("-mask", str, "0", "0, t, b, t:LEFT,RIGHT, b:LEFT,RIGHT, xt:SIZE, xb:SIZE or g:Y,X."),
    switch("--causal", False, "The same as -mask=b."),
    switch("-init_sink -sink_grad --sinks", False, "A sink logit for each head."),
    flag("-p_drop --dropout", click.FloatRange(0, 1), 0.0, "Dropout's rate."),
    flag("-drop_seed", _SEED, 1, "Its seed."),
    flag("-drop_offset", _SEED, 0, "Its offset."),
    switch("-drop_prefs", False, "Pass those two in the device's memory."),
    switch("-iperm", True, "In memory, Q, K and V are 1: (b, h, s, d), or 0: (b, s, h, d)."),
    switch("-operm", True, "Likewise for the result and its gradient."),
    flag("-vlayout", Words("r", "c"), "r", "V is row-major or column-major."),
    switch("-lse", False, "Forward: return the log-sum-exp too."),
    flag("-num_splits", SIZE, 0, "Forward: parts of the keys. 0 is the cost model's choice."),
    flag("-s_knew", _OR_USUAL, 0, "Cache: keys to append. -1 draws a number."),
    flag("-s_kpad", Numbers(-1), "-1", "Cache: the room of each sequence.", metavar="N"),
    flag("-kv_eff_lens", str, None, "Cache: a list of how many of the keys each sequence has."),
    flag("-page_block_size --page-size", SIZE, 0, "Cache: keys of a page. 0 is no pages."),
    switch("-cache_batch_idx", False, "Cache: find the sequences through an index."),
    flag("-rotary_dim", int, 0, "Cache: columns that rotary embedding turns. 0 or less is none."),
    switch("-rotary_interleaved", True, "Cache: it pairs neighbouring columns."),
    switch("-dbias", False, "Backward: return the bias's gradient too."),
    switch("-deterministic", False, "Backward: the same bits in every run."),
    flag("-init", _FILLS, "nf", "Uniform or normal, floats or integers; or a sine."),
    SAMPLE_FLAG,
    common_flags(warmup=5, repeat=20, seed=11939, flush_cache=False),
    lacking("-s_qpad", "packed queries have no gaps between them", ["-1"]),
    lacking("-q_eff_lens", "for queries of unlike lengths, give -mode=1 and a list in -s", [""]),
    lacking("-squant", "P and O are not quantised; -qscale=pt scales Q, K and V", ["0", "auto"]),
    lacking("-range_q -range_k -range_v -range_p -range_o", "it belongs to -squant"),
)
def attention(**flags: Any) -> None:
    """Run, check and time attention or its gradients. The status is 1 if a result is wrong.

    The flags are those of CK's tile_example_fmha_fwd and tile_example_fmha_bwd. Any of a cache's
    makes the call attention_kvcache.
    """
    from ..._measuring.attention_workload import AttentionWorkload
    from .attention_problem import problem_of
    from .trial import Trial

    trial = Trial(flags)
    problem, details = problem_of(flags, trial.seed, trial.is_simulated)
    if details.lengths and (problem.packed or flags["kv_eff_lens"]):
        for name, lengths in zip(("queries", "keys"), details.lengths, strict=True):
            trial.notes[name] = ",".join(map(str, lengths))
    workload = AttentionWorkload(problem, trial.device_name, seed=trial.seed, details=details)
    trial.run(workload, problem.schedule)
