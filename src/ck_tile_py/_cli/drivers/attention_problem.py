"""The call that the flags of `ck-tile attention` describe."""

import math
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import click
import numpy as np

from ..._attention_problem import BACKWARD, FORWARD, KVCACHE, AttentionProblem
from ..._measuring import fills
from ..._measuring.attention_workload import AttentionDetails
from ..ck_flags import Numbers
from .common import is_given

_USUAL_LENGTH, _SIMULATED_LENGTH = 3328, 128
_FILLS = {
    "uf": fills.uniform(0, 1),
    "ui": fills.integers(-3, 3),
    "nf": fills.normal,
    "ni": fills.rounded_normal,
    "tf": fills.sine,
}
_DESCALES = {"n": "token", "pt": "tensor", "bs": "block", "kvbs": "page", "ph": "head"}


class _Mask(NamedTuple):
    causal: bool | str = False
    window: tuple[int, int] | None = None
    band: tuple[float, float] | None = None
    """As in AttentionDetails, if only a bias can express the mask."""


def problem_of(
    flags: Mapping[str, Any], seed: int, is_simulated: bool
) -> tuple[AttentionProblem, AttentionDetails]:
    op, is_packed, rng = _op(flags), flags["mode"] == "1", np.random.default_rng(seed)
    stated = flags["s"] or (_SIMULATED_LENGTH if is_simulated else _USUAL_LENGTH,)
    batch = flags["b"] or (len(stated) if stated[1:] else 2)
    queries = _lengths("-s", stated, batch, is_packed, 1, rng)
    keys, new = queries, flags["s_knew"]
    if flags["s_k"] != (-1,):
        keys = _lengths("-s_k", flags["s_k"], batch, is_packed, max(new, 1), rng)
    room = _room(flags, max(keys))
    if flags["kv_eff_lens"]:
        keys = _effective_lengths(flags["kv_eff_lens"], keys)
    if new < 0:
        new = int(rng.integers(1, max(min(*queries, *keys), 1) + 1))
    if new > min(keys):
        raise click.UsageError(
            f"-s_knew is {new}, but the keys include the new ones, and a sequence has {min(keys)}"
        )
    if len(flags["d"]) != 1:
        raise click.UsageError(f"-d has {len(flags['d'])} numbers, but must have one")

    mask = _mask(flags, is_square=queries == keys)
    bias, _, spread = flags["bias"].partition(":")
    if flags["dbias"] and bias != "e":
        raise click.UsageError(f"-dbias needs -bias=e, but -bias is {flags['bias']}")
    if flags["qscale"] != "n" and flags["prec"] != "fp8":
        raise click.UsageError(f"-qscale needs -prec=fp8, but -prec is {flags['prec']}")
    if flags["qscale"] == "kvbs" and not flags["page_block_size"]:
        raise click.UsageError("-qscale=kvbs scales pages, and needs -page_block_size")

    is_cached = op == KVCACHE
    problem = AttentionProblem(
        batch,
        flags["h"],
        sum(queries) if is_packed else queries[0],
        room if is_cached else sum(keys) if is_packed else keys[0],
        flags["d"][0],
        flags["prec"],
        op=op,
        heads_kv=None if flags["h_k"] < 0 else flags["h_k"],
        head_dim_v=None if flags["d_v"] < 0 else flags["d_v"],
        packed=is_packed,
        max_seqlen_q=max(queries),
        max_seqlen_k=max(keys),
        causal=mask.causal,
        window=mask.window,
        bias=bias == "e" or (bool(mask.band) and "bool"),
        alibi=bias == "a",
        softcap=flags["logits_soft_cap"],
        sinks=flags["init_sink"],
        dropout=flags["p_drop"],
        negative_scale=flags["scale_s"] < 0,
        descale=None if flags["qscale"] in ("n", "pt") else "row",
        page_size=flags["page_block_size"] or None,
        new_keys=new * batch if is_packed else new,
        rotary_dim=max(flags["rotary_dim"], 0),
        deterministic=flags["deterministic"] or op != BACKWARD,
        dbias=flags["dbias"],
        num_splits=flags["num_splits"],
    )
    drop_seed = (flags["drop_seed"], flags["drop_offset"])
    return problem, AttentionDetails(
        lengths=(queries, keys),
        input_order="bhsd" if flags["iperm"] else "bshd",
        v_order=None if flags["vlayout"] == "r" else "bhds" if flags["iperm"] else "bdhs",
        output_order="bhsd" if flags["operm"] else "bshd",
        fill=_FILLS[flags["init"]],
        scale=flags["scale_s"] or None,
        softcap=flags["logits_soft_cap"],
        dropout=flags["p_drop"],
        seed=np.array(drop_seed, np.uint64).view(np.int64) if flags["drop_prefs"] else drop_seed,
        bias_batch={"": (), "1": (flags["h"],), "2": (batch, flags["h"])}[spread],
        band=mask.band,
        has_slopes_by_sequence=bool(spread),
        descale=_DESCALES[flags["qscale"]],
        rotary_interleaved=flags["rotary_interleaved"],
        shuffles_slots=flags["cache_batch_idx"],
        lse=flags["lse"],
        dsinks=flags["init_sink"],
        rows=flags["sample"] or 0,
    )


def _op(flags: Mapping[str, Any]) -> str:
    is_backward = flags["direction"] == "backward"
    if flags["backward"] and is_given("direction") and not is_backward:
        raise click.UsageError("--backward contradicts --direction forward")
    is_backward |= flags["backward"]
    of_cache = [
        *(n for n in ("s_knew", "kv_eff_lens", "page_block_size", "cache_batch_idx") if flags[n]),
        *["rotary_dim"] * (flags["rotary_dim"] > 0),
        *["s_kpad"] * (max(flags["s_kpad"]) >= 0),
    ]
    others = ("lse", "num_splits", *of_cache) if is_backward else ("dbias", "deterministic")
    if misplaced := [name for name in others if flags[name]]:
        wanted = "forward" if is_backward else "backward"
        raise click.UsageError(f"-{misplaced[0]} is supported only with --direction {wanted}")
    return BACKWARD if is_backward else KVCACHE if of_cache else FORWARD


def _lengths(
    name: str, stated: tuple[int, ...], batch: int, is_packed: bool, least: int, rng: Any
) -> list[int]:
    """Packed sequences beyond those listed have unlike lengths, whose mean is the last one's."""
    if min(stated) < 0 or len(stated) > (batch if is_packed else 1):
        count = f"at most -b, {batch}" if is_packed else "one without -mode=1"
        raise click.UsageError(f"{name} is {stated}, but must have lengths from 0 up, and {count}")
    if not is_packed:
        return [stated[0]] * batch
    listed: list[int] = list(stated) if stated[1:] else []
    drawn = [stated[-1]] * (batch - len(listed))
    for first in range(0, len(drawn) - 1, 2):
        most = max(stated[-1] - least, 0) // 2
        moved = int(rng.integers(min(most, 1), most + 1))
        drawn[first] += moved
        drawn[first + 1] -= moved
    return listed + drawn


def _room(flags: Mapping[str, Any], longest: int) -> int:
    rooms = set(flags["s_kpad"])
    if len(rooms) > 1:
        raise click.UsageError(
            "-s_kpad with unlike numbers is not supported: all slots of a cache have one size"
        )
    if 0 <= (room := int(rooms.pop())) < longest:
        raise click.UsageError(f"-s_kpad is {room}, but a sequence has {longest} keys")
    return max(room, longest)


def _effective_lengths(text: str, keys: list[int]) -> list[int]:
    try:
        lengths = list(Numbers(0).convert(text, None, None))
    except click.BadParameter:
        lengths = []
    if len(lengths) != len(keys) or any(map(int.__gt__, lengths, keys)):
        raise click.UsageError(
            f"-kv_eff_lens is {text!r}, but must be {len(keys)} lengths of at most {keys}"
        )
    return lengths


def _mask(flags: Mapping[str, Any], is_square: bool) -> _Mask:
    if flags["causal"] and is_given("mask"):
        raise click.UsageError("--causal and -mask each set the mask; give one of them")
    text = "b" if flags["causal"] else flags["mask"].lower()
    if text in ("0", "n"):
        return _Mask()
    spelt = {"1": "t:-1,0", "t": "t:-1,0", "2": "b:-1,0", "b": "b:-1,0"}.get(text, text)
    if found := re.fullmatch(r"x([tb]):(-?\d+)", spelt):
        size = int(found[2])
        spelt = f"{found[1]}:{size // 2},{(size - 1) // 2}" if size > 0 else f"{found[1]}:-1,0"
    if not (found := re.fullmatch(r"([tbg]):(-?\d+),(-?\d+)(?:,(\d+))?", spelt)):
        raise click.UsageError(
            f"-mask is {text!r}, but must be 0, t, b, t:LEFT,RIGHT, b:LEFT,RIGHT, xt:SIZE, "
            "xb:SIZE or g:Y,X"
        )
    if int(found[4] or 0):
        raise click.UsageError(f"-mask={text} is not supported: a window has no sink tokens")

    # CK's generic coordinates count the diagonal too, and a negative one lies beyond it.
    kind, is_generic = found[1], found[1] == "g"
    left, right = (int(found[side]) - is_generic for side in (2, 3))
    window = (max(left, -1), max(right, -1))
    if not (is_generic and min(left, right) < 0):
        if kind == "b" or (right != 0 and (is_square or window == (-1, -1))):
            return _Mask(window=window)
        if right == 0:
            return _Mask("top_left", (window[0], -1))
    warnings.warn(
        f"no window expresses -mask={text}, so a bias does, and no masked block is skipped",
        stacklevel=1,
    )
    low, high = (side if side >= 0 or is_generic else math.inf for side in (left, right))
    return _Mask(band=(-low, high))
