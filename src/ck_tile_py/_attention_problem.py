"""An attention call without data, in one canonical form."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

from . import _attention, _runtime
from ._attention_lengths import spread, visible_scores
from ._errors import UnsupportedError
from ._generator.config import ATTENTION_OPS, DTYPES_OF_OP, MAX_HEAD_SIZE
from ._problems import Problem, checked_dtype, require_among, require_flags, whole_number
from ._schedules import DataParallel, Schedule, SplitK

FORWARD, BACKWARD, KVCACHE = ATTENTION_OPS
OP_SPELLINGS = {
    **{op: op for op in ATTENTION_OPS},
    **{"forward": FORWARD, "fwd": FORWARD, "backward": BACKWARD, "bwd": BACKWARD},
    "kvcache": KVCACHE,
}
SIZES = ("batch", "heads", "seq_q", "seq_k", "head_dim")
_MOST_POSITIONS = 10**9
_MOST = 2**31 - 1
_OF_A_CACHE = ("page_size", "new_keys", "rotary_dim")


@dataclass(frozen=True, repr=False)
class AttentionProblem(Problem):
    """A call of one of the attention functions without data, on dense arrays.

    The keywords say which arguments the call has. They are stored in one form, so equal problems
    compare equal: `heads_kv` and `head_dim_v` are filled in, and `causal` names its diagonal.
    """

    batch: int
    heads: int
    seq_q: int
    """If packed, all sequences' tokens."""
    seq_k: int
    """Likewise. For a cache, the keys that one sequence has room for, in whole pages."""
    head_dim: int
    dtype: Any = "fp16"
    _: KW_ONLY
    op: Any = None
    """The function's name. The default is "attention", unless a keyword speaks of a cache."""
    heads_kv: Any = None
    head_dim_v: Any = None
    packed: bool = False
    max_seqlen_q: int | None = None
    """The longest packed sequence, if the call knows it."""
    max_seqlen_k: int | None = None
    """Likewise, or the longest in a cache."""
    causal: bool | str = False
    window: tuple[int, int] | None = None
    bias: Any = False
    """Its type, which may be "bool". True is q's, or bf16 for fp8."""
    alibi: bool = False
    softcap: bool | float | None = False
    sinks: bool = False
    dropout: bool | float = False
    """Of this and of `softcap`, only whether it is zero is kept."""
    negative_scale: bool = False
    """Or a scale of zero."""
    descale: str | None = None
    """ "row" for fp8 factors that only kernels read. "tensor" costs nothing, and is dropped."""
    page_size: int | None = None
    new_keys: int = 0
    """The length of `k_new`."""
    rotary_dim: int = 0
    deterministic: bool = True
    dbias: bool = False
    num_splits: int | None = None

    _family = "attention"

    def __post_init__(self) -> None:
        v = self.__dict__
        require_flags(v, "packed", "alibi", "sinks", "negative_scale", "deterministic", "dbias")
        for settle in (_settle_sizes, _settle_op, _settle_lengths, _settle_mask, _settle_terms):
            settle(v)
        object.__setattr__(self, "_form", _attention.Form(v))

    @property
    def schedule(self) -> SplitK | None:
        """What `num_splits` asks for."""
        return SplitK(self.num_splits) if self.num_splits else None

    @property
    def flops(self) -> int:
        """Of the scores that causal masks and windows leave, in two products; backward, in five."""
        scores = self._scores(*self._lengths(self.batch if self.packed else 1))
        return self._flops_of(scores * (1 if self.packed else self.batch))

    def _scores(self, queries: list[int], keys: list[int]) -> int:
        """Those that one head sees, in sequences of these lengths."""
        left, right = self.window or (-1, -1)
        right, is_top_left = 0 if self.causal else right, self.causal == "top_left"
        return sum(
            count * visible_scores(q, k, 0 if is_top_left else k - q, left, right)
            for (q, k), count in Counter(zip(queries, keys, strict=True)).items()
        )

    def _flops_of(self, scores: int) -> int:
        of_q, of_v = (3, 2) if self.op == BACKWARD else (1, 1)
        width: int = of_q * self.head_dim + of_v * self.head_dim_v
        return 2 * scores * self.heads * width

    def _lengths(self, sequences: int) -> tuple[list[int], list[int]]:
        """Of queries and of keys, as the workload has them."""
        queries, keys = [self.seq_q] * sequences, [self.max_seqlen_k or self.seq_k] * sequences
        if self.packed:
            queries = spread(self.seq_q, sequences, self.max_seqlen_q)
        if self.packed and self.op != KVCACHE:
            keys = spread(self.seq_k, sequences, self.max_seqlen_k)
        return queries, keys

    def _given(self) -> dict[str, Any]:
        usual = {"op": FORWARD, "heads_kv": self.heads, "head_dim_v": self.head_dim}
        return {name: v for name, v in super()._given().items() if v != usual.get(name)}

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in (*SIZES, "dtype")} | self._given()
        return f"AttentionProblem({', '.join(f'{name}={v!r}' for name, v in shown.items())})"

    def __str__(self) -> str:
        words = [self.op, "x".join(str(getattr(self, name)) for name in SIZES), self.dtype]
        for name, value in self._given().items():
            if name == "window":
                words.append(f"window={value[0]}:{value[1]}")
            elif name != "op":
                words.append(f"{name}={int(value) if isinstance(value, bool) else value}")
        return " ".join(words)

    def _select(self, policy: _runtime.Policy, site: _runtime.Site) -> _runtime.Kernel:
        form: _attention.Form = self._form  # type: ignore[attr-defined]
        return form.select(policy, site)

    def _explain(self, policy: _runtime.Policy, site: _runtime.Site) -> "_runtime.Findings":
        form: _attention.Form = self._form  # type: ignore[attr-defined]
        return form.explain(policy, site)

    def _key(self, arch: str) -> str:
        form: _attention.Form = self._form  # type: ignore[attr-defined]
        return form.key()

    def _admits(self, schedule: Schedule) -> bool:
        if self.schedule:
            return schedule == self.schedule
        return schedule == DataParallel() or (isinstance(schedule, SplitK) and self.op != BACKWARD)

    def _with_schedule(self, schedule: Schedule | None) -> "AttentionProblem":
        return replace(self, num_splits=splits_of(schedule, self.op))

    def _needs(self) -> dict[str, Any]:
        """What a kernel must have, by the fields of KernelConfig."""
        terms = (self.bias, self.alibi, self.softcap, self.dropout, self.negative_scale)
        return {"head_dim": self.head_dim, "head_dim_v": self.head_dim_v, "score_terms": any(terms)}


def splits_of(schedule: Schedule | None, op: str) -> int | None:
    """The `num_splits` that asks for it."""
    if schedule is None or schedule == DataParallel():
        return None if schedule is None or op == BACKWARD else 1
    if isinstance(schedule, SplitK) and op != BACKWARD:
        return schedule.n
    takes = "data_parallel" if op == BACKWARD else "data_parallel and split_k"
    raise UnsupportedError(f"schedule is {schedule._name}, but {op} takes only {takes}")


def _settle_sizes(v: dict[str, Any]) -> None:
    for name, usual in (("heads_kv", "heads"), ("head_dim_v", "head_dim")):
        v[name] = v[usual] if v[name] is None else v[name]
    for names, least, most in (
        (("batch", "heads", "heads_kv"), 0, _MOST),
        (("seq_q", "seq_k", "new_keys"), 0, _MOST_POSITIONS),
        (("head_dim", "head_dim_v"), 1, MAX_HEAD_SIZE),
    ):
        v.update({name: whole_number(name, v[name], least, most) for name in names})
    v["rotary_dim"] = whole_number("rotary_dim", v["rotary_dim"], 0, v["head_dim"])
    if v["rotary_dim"] % 2:
        raise ValueError(f"rotary_dim is {v['rotary_dim']}, but must be even")
    if v["heads"] % v["heads_kv"] if v["heads_kv"] else v["heads"]:
        raise ValueError(f"heads_kv is {v['heads_kv']}, but must divide heads, {v['heads']}")
    for name in ("max_seqlen_q", "max_seqlen_k", "num_splits", "page_size"):
        if v[name] is not None:
            v[name] = whole_number(name, v[name], name == "page_size", _MOST_POSITIONS) or None


def _settle_op(v: dict[str, Any]) -> None:
    if v["op"] is None:
        v["op"] = KVCACHE if any(v[name] for name in _OF_A_CACHE) else FORWARD
    op = OP_SPELLINGS.get(v["op"], v["op"]) if isinstance(v["op"], str) else v["op"]
    require_among("op", op, ATTENTION_OPS)
    v["op"], v["dtype"] = op, checked_dtype("dtype", v["dtype"], DTYPES_OF_OP[op], f" for {op}")
    takers = {
        **dict.fromkeys(_OF_A_CACHE, (KVCACHE,)),
        **dict.fromkeys(("deterministic", "dbias"), (BACKWARD,)),
        "num_splits": (FORWARD, KVCACHE),
    }
    for name, ops in takers.items():
        if op not in ops and bool(v[name]) != (name == "deterministic"):
            raise ValueError(f"{name} is {v[name]}, but op is {op!r}, and only {ops[-1]} has it")


def _settle_lengths(v: dict[str, Any]) -> None:
    if v["op"] == KVCACHE and not v["batch"]:
        v["seq_k"] = 0  # A cache with no slots has no room.
    if size := v["page_size"]:
        v["seq_k"] = min(-(-v["seq_k"] // size) * size, _MOST_POSITIONS)
    for name, whole in (("max_seqlen_q", "seq_q"), ("max_seqlen_k", "seq_k")):
        may_vary = v["packed"] or (v["op"] == KVCACHE and whole == "seq_k")
        if v[name] and not (may_vary and v[name] < v[whole]):
            v[name] = None


def _settle_mask(v: dict[str, Any]) -> None:
    causal, window = v["causal"], (-1, -1) if v["window"] is None else v["window"]
    if not isinstance(causal, bool):
        require_among("causal", causal, ("top_left", "bottom_right"), "True, False, ")
    if not (isinstance(window, tuple | list) and len(window) == 2):
        raise TypeError(f"window is {window!r}, but must be (left, right), with -1 for no bound")
    sides = (whole_number(f"window[{i}]", side, -1, 2**63) for i, side in enumerate(window))
    left, right = (-1 if side >= _MOST_POSITIONS else side for side in sides)

    is_plain = not v["packed"] and v["op"] != KVCACHE
    if causal is True and is_plain and v["seq_q"] != v["seq_k"]:
        raise ValueError(
            f"causal is True, but with {v['seq_q']} queries and {v['seq_k']} keys it must be "
            "'top_left' or 'bottom_right'"
        )
    if causal or right == 0:
        has_two_diagonals = not (is_plain and v["seq_q"] == v["seq_k"])
        v["causal"] = "top_left" if causal == "top_left" and has_two_diagonals else "bottom_right"
        right = -1
    v["window"] = None if left == right == -1 else (left, right)


def _settle_terms(v: dict[str, Any]) -> None:
    for name, most, wanted in (("softcap", 2.0**126, "a cap"), ("dropout", 1, "a rate up to 1")):
        value = False if v[name] is None else v[name]
        if not (isinstance(value, Real) and 0 <= float(value) <= most):
            error = ValueError if isinstance(value, Real) else TypeError
            raise error(f"{name} is {value!r}, but must be True, False or {wanted}")
        v[name] = bool(value)

    dtype, bias = v["dtype"], v["bias"]
    if bias is None or isinstance(bias, bool):
        v["bias"] = bool(bias) and dtype.replace("fp8", "bf16")
    elif bias is bool or str(bias).removeprefix("torch.") in ("bool", "boolean"):
        v["bias"] = "bool"
    else:
        allowed = ("fp32", "fp16", "bf16") if dtype == "fp8" else tuple({"fp32": 0, dtype: 0})
        v["bias"] = checked_dtype("bias", bias, allowed, ", 'bool', True or False")
    if v["dbias"] and v["bias"] in (False, "bool"):
        raise ValueError(f"dbias is True, but bias is {v['bias']!r}, which has no gradient")

    require_among("descale", v["descale"], ("tensor", "row", "block", None))
    if v["descale"] and dtype != "fp8":
        raise ValueError(f"descale is {v['descale']!r}, but is only for fp8, and dtype is {dtype}")
    v["descale"] = "row" if v["descale"] in ("row", "block") else None
