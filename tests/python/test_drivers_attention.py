"""ck-tile attention."""

import numpy as np
import pytest
from driver_support import QUICK, ck_tile, report, steps, watch
from support import needs_gpu

from ck_tile_py import _attention
from ck_tile_py._measuring import attention_workload
from ck_tile_py._measuring.arrays import DeviceArray
from ck_tile_py._measuring.attention_workload import AttentionWorkload

SIZES = "-b=2 -h=4 -s=6 -s_k=10 -d=16"
SMALL = f"attention {SIZES} --device cpu {QUICK}"
pytestmark = pytest.mark.filterwarnings("always")


def shapes(arrays):
    return [array.shape for array in arrays]


def is_integer(array):
    return (array == array.round()).all()


EITHER_WAY = {
    "": lambda c: shapes([c.q, c.k]) == [(2, 4, 6, 16), (2, 4, 10, 16)] and c.q.min() < -2,
    "-h_k=2 -d_v=24 -d=8, -s_k=-1": lambda c: shapes([c.k, c.v]) == [(2, 2, 6, 8), (2, 2, 6, 24)],
    "-prec=bf16": lambda c: c.q.dtype.name == "bfloat16",
    "-mode=1": lambda c: c.cu_seqlens_q[2] == 12 and c.cu_seqlens_k[1] != 10,
    "-mode=1 -b=3 -s=3,0,5 -s_k=7,2": lambda c: (
        [*c.cu_seqlens_q, *c.cu_seqlens_k] == [0, 3, 3, 8, 0, 7, 9, 11]
    ),
    "-scale_s=0.5": lambda c: c.scale == 0.5,
    "-scale -0.25": lambda c: c.scale == -0.25,
    "-logits_soft_cap=1.5": lambda c: c.softcap == 1.5,
    "-bias=e": lambda c: c.bias.shape == (6, 10),
    "-bias=e:1": lambda c: c.bias.shape == (4, 6, 10),
    "-bias=1:2 -mode=1 -s=6,4 -s_k=3,9": lambda c: c.bias.shape == (2, 4, 6, 9),
    "-bias=a": lambda c: c.alibi_slopes.shape == (4,),
    "-bias=a:1": lambda c: c.alibi_slopes.shape == (2, 4),
    "-init_sink=1": lambda c: c.sinks.shape == (4,),
    "--causal": lambda c: c.causal == "bottom_right",
    "-p_drop=0.3 -drop_seed=7 -drop_offset=9": lambda c: (c.dropout, c.seed) == (0.3, (7, 9)),
    f"-p_drop=0.3 -drop_seed={2**64 - 1} -drop_prefs=1": lambda c: c.seed.tolist() == [-1, 0],
    "-iperm=0": lambda c: steps(c.q) == (384, 16, 64, 1) and steps(c.v) == (640, 16, 64, 1),
    "-iperm=0 -mode=1": lambda c: steps(c.q) == (64, 16, 1),
    "-iperm=1 -mode=1": lambda c: steps(c.q) == (16, 192, 1),
    "-operm=0": lambda c: steps(getattr(c, "dout", c.out)) == (384, 16, 64, 1) != steps(c.q),
    "-vlayout=c": lambda c: steps(c.v) == (640, 160, 1, 10) != steps(c.k),
    "-init=uf": lambda c: 0 < c.q.min() < 0.1,
    "-init=ui": lambda c: is_integer(c.k) and (c.k.min(), c.k.max()) == (-3, 3),
    "-init=ni": lambda c: is_integer(c.k) and (c.k == 0).mean() > 0.3,
    "-init=nf": lambda c: not is_integer(c.k) and c.k.min() < -2,
    "-init=tf": lambda c: np.allclose(c.k[..., 2:] + c.k[..., :-2], 1.08 * c.k[..., 1:-1], 0, 0.01),
}
FORWARD = {
    "-lse=0": lambda c: isinstance(c.result, np.ndarray),
    "-lse=1": lambda c: c.result[1].shape == (2, 4, 6),
    "-num_splits=3": lambda c: c.num_splits == 3,
    "-prec=fp8": lambda c: (c.q.itemsize, c.out.dtype.name) == (1, "bfloat16"),
    "-prec=fp8bf16 -qscale=pt": lambda c: shapes(c.descale) == [(), (), ()],
    "-prec=fp8 -qscale=ph -h_k=2": lambda c: shapes(c.descale)[:2] == [(2, 4, 1), (2, 2, 1)],
    "-prec=fp8 -qscale=bs -s_k=130": lambda c: shapes(c.descale)[:2] == [(2, 4, 1), (2, 4, 2)],
    "-prec=fp8 -qscale=bs -s_k=130 -mode=1": lambda c: shapes(c.descale)[1] == (3, 4),
    "-squant=auto -s_qpad=-1 -s_kpad=-1 -q_eff_lens= -kv_eff_lens=": lambda c: c.k.shape[2] == 10,
}
CACHED = {
    "-s_knew=3": lambda c: c.k_new.shape == (2, 4, 3, 16) and [*c.cache_lengths] == [7, 7],
    "-s_knew=-1": lambda c: 1 <= c.k_new.shape[2] <= 6,
    "-s_knew=6 -mode=1 -s=9,3": lambda c: [*c.cu_seqlens_k] == [0, 6, 12],
    "-s_kpad=32": lambda c: c.k_cache.shape[2] == 32 and [*c.cache_lengths] == [10, 10],
    "-s_kpad=32 -mode=1 -s_k=4,9": lambda c: [*c.cache_lengths] == [4, 9],
    "-kv_eff_lens=0,7 -vlayout=c": lambda c: [*c.cache_lengths] == [0, 7],
    "-page_block_size=4": lambda c: shapes([c.k_cache, c.block_table]) == [(6, 4, 4, 16), (2, 3)],
    "-page_block_size=4 -prec=fp8 -qscale=kvbs": lambda c: shapes(c.descale)[:2] == [(), (6, 1, 1)],
    "-cache_batch_idx=1 -s_knew=2 -iperm=0": lambda c: [*c.cache_batch_idx] == [1, 0],
    "-rotary_dim=8 -s_knew=2": lambda c: c.rotary_cos.shape[1] == 4 and c.rotary_interleaved,
    "-rotary_dim=8 -rotary_interleaved=0": lambda c: not c.rotary_interleaved,
}
BACKWARD = {
    "-deterministic=0": lambda c: not c.deterministic and len(c.result) == 3,
    "-deterministic=1": lambda c: c.deterministic,
    "-bias=e:1 -dbias=1 -sink_grad=1": lambda c: shapes(c.result[3:]) == [(4, 6, 10), (4,)],
}
CASES = [
    *((words, "attention", holds) for words, holds in (EITHER_WAY | FORWARD).items()),
    *((words, "attention_kvcache", holds) for words, holds in CACHED.items()),
    *(
        (f"--direction bwd {words}", "attention_backward", holds)
        for words, holds in (EITHER_WAY | BACKWARD).items()
    ),
]


@pytest.mark.parametrize(("words", "op", "holds"), CASES, ids=[case[0] for case in CASES])
def test_each_flag_reaches_the_checked_call_and_the_timed_one(monkeypatch, words, op, holds):
    calls = watch(monkeypatch)
    assert report(f"{SMALL} {words}")["status"] == "passed"
    assert all(call.op == op and holds(call) for call in calls[-2:])


def band(low, high):
    return lambda i, j: (low <= j - i) & (j - i <= high)


@pytest.mark.parametrize(
    ("mask", "sees", "needs_bias"),
    [
        ("0", band(-99, 99), False),
        ("1", band(-99, 0), False),
        ("b", band(-99, 4), False),
        ("t:2,0", band(-2, 0), False),
        ("b:1,2", band(3, 6), False),
        ("b:-1,-1", band(-99, 99), False),
        ("xt:-1", band(-99, 0), False),
        ("xb:4", band(2, 5), False),
        ("g:2,1", band(-1, 0), False),
        ("t:1,2 -s=10", band(-1, 2), False),
        ("t:1,2", band(-1, 2), True),
        ("t:1,-1 -bias=e -init=ui", band(-1, 99), True),
        ("g:-1,4", band(2, 3), True),
    ],
)
def test_masks_are_those_of_ck(monkeypatch, mask, sees, needs_bias):
    calls = watch(monkeypatch)
    result = ck_tile(f"{SMALL} -prec=fp32 -mask={mask}")
    assert ("so a bias does" in result.output) == needs_bias
    # With rows of the identity for V, the result is the matrix of probabilities.
    given = {n: v for n, v in vars(calls[-1]).items() if n not in ("op", "arrays", "result", "out")}
    given["v"] = np.broadcast_to(np.eye(10, dtype=np.float32), (2, 4, 10, 10))
    seen = attention_workload._attention.attention(**given)[1, 3] > 0
    assert np.array_equal(seen, sees(*np.indices(seen.shape)))
    assert report(f"{SMALL} -mask={mask}")["flops"] == 4 * 2 * 4 * 16 * seen.sum()


def test_the_work_of_packed_sequences_is_counted_by_their_lengths():
    found = report(f"attention -mode=1 -s=3,5,2 -s_k=7,1,4 -d=8 --backward --device cpu {QUICK}")
    assert found["notes"] == {"queries": "3,5,2", "keys": "7,1,4"}
    assert found["flops"] == 10 * 8 * 8 * (21 + 5 + 8)


@pytest.mark.parametrize(
    ("words", "position", "name"),
    [
        ("-lse", 0, "out"),
        ("-lse", 1, "lse"),
        ("--backward", 1, "dk"),
        ("--backward -bias=e -dbias", 3, "dbias"),
    ],
)
def test_one_wrong_element_of_a_large_result_fails(monkeypatch, words, position, name):
    def spoil(call):
        if ("backward" in call.op) == ("backward" in words):
            result = call.result[position]
            result.flat[result.size * 3 // 7] += 0.125

    monkeypatch.setattr(attention_workload, "_MOST_SCORES_CHECKED_WHOLE", 0)
    watch(monkeypatch, spoil)
    found = report(f"{SMALL} {words}", status=1)
    assert found["status"] == "wrong" and f"is in {name}," in found["message"]
    assert "sampled" in report(f"{SMALL} {words} --sample 1")["message"]


@pytest.mark.parametrize(
    "words", ["-lse -mode=1 -p_drop=0.2 -drop_prefs", "--backward -iperm=0 -bias=e -dbias --sinks"]
)
def test_arrays_of_our_own_serve_as_on_a_gpu(monkeypatch, words):
    monkeypatch.setattr(
        AttentionWorkload, "_resident", lambda self, array: DeviceArray.upload(self.device, array)
    )
    monkeypatch.setattr(AttentionWorkload, "_poison", lambda *_: None)  # It takes a GPU's kernel.
    calls = watch(monkeypatch)
    assert report(f"{SMALL} {words}")["status"] == "passed"
    assert all(x is y for x, y in zip(calls[-1].result, calls[-2].result, strict=True))


def test_the_simulator_has_a_default_length_that_it_can_run():
    found = report("attention --device sim:gfx942 -b=1 -h=1 -d=64")
    assert (found["seq_q"], found["status"], found["tflops"]) == (128, "passed", None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-s_qpad=64", "-s_qpad=64 is not supported"),
        ("-q_eff_lens=1,2", "-q_eff_lens=1,2 is not supported"),
        ("-squant=1", "-squant=1 is not supported"),
        ("-range_p=1", "-range_p=1 is not supported"),
        ("-prec=mxfp8", "'mxfp8' is not supported"),
        ("-qscale=mx", "'mx' is not supported"),
        ("-init=ufq", "'ufq' is not supported"),
        ("-mask=t:3,0,2", "has no sink tokens"),
        ("-s_kpad=16,32", "unlike numbers is not supported"),
        ("-mask=t:3", "-mask is 't:3', but must be"),
        ("-s=3,4", "one without -mode=1"),
        ("-s_knew=11", "a sequence has 10"),
        ("-s_kpad=9", "a sequence has 10 keys"),
        ("-kv_eff_lens=3,11", "2 lengths of at most"),
        ("-qscale=pt", "needs -prec=fp8"),
        ("-dbias=1", "only with --direction backward"),
        ("--backward -dbias=1", "needs -bias=e"),
        ("--backward -page_block_size=16", "only with --direction forward"),
    ],
)
def test_what_we_lack_and_bad_input_are_refused_by_name(words, message):
    assert message in ck_tile(f"{SMALL} {words}", status=2).output


@needs_gpu
@pytest.mark.parametrize("words", [case[0] for case in CASES])
def test_on_a_gpu(words):
    found = report(f"attention {SIZES} {words} {QUICK}")
    assert (found["status"], found["settings"]["timer"]) == ("passed", "gpu")


@pytest.mark.parametrize("fault", ["no query", "no last key", "no sinks"])
def test_the_default_operands_show_a_fault_among_many_keys(fault, monkeypatch):
    def attention(q, k, v, sinks, real=_attention.attention, **keywords):
        keys = slice(-1 if fault == "no last key" else None)
        q, sinks = q * 0 if fault == "no query" else q, None if fault == "no sinks" else sinks
        return real(q=q, k=k[:, :, keys], v=v[:, :, keys], sinks=sinks, **keywords)

    command = f"attention -b=1 -h=1 -s=256 -s_k=4096 -prec=bf16 -init_sink --device cpu {QUICK}"
    ck_tile(command)
    monkeypatch.setattr(_attention, "attention", attention)
    assert report(command, status=1)["status"] == "wrong"
