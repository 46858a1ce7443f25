"""PyTorch's attention function, in terms of our operator."""

import math
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedError
from ._attention_operators import FORWARD, MAX_HEAD_SIZE
from ._tensors import broadcast, broadcasts_to, prepare, shape_error

_FLAGS = (bool, torch.SymBool)


def _divides(part: int, whole: int) -> bool:
    return part > 0 and whole % part == 0


def _match_heads(q: Tensor, k: Tensor, v: Tensor, is_grouped: bool) -> list[Tensor] | None:
    """With as many heads in k as in v, which divide q's. None if that cannot be."""
    heads, k_heads, v_heads = q.shape[-3], k.shape[-3], v.shape[-3]
    if heads == k_heads == v_heads:
        return [q, k, v]
    if is_grouped:
        if not (_divides(k_heads, heads) and _divides(v_heads, heads)):
            return None
        if k_heads == v_heads:
            return [q, k, v]
        common = math.lcm(k_heads, v_heads)
        return [q, *[t.repeat_interleave(common // t.shape[-3], -3) for t in (k, v)]]
    shared = broadcast((k_heads,), (v_heads,))
    if shared is None or (every := broadcast((heads,), shared)) is None:
        return None
    counts = ((q, every), (k, shared), (v, shared))
    return [t.expand(*t.shape[:-3], *count, -1, -1) for t, count in counts]


def _with_one_batch_dimension(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    return tensor.expand(*batch, -1, -1, -1).flatten(0, -4)


def _as_four_dimensions(
    query: Tensor, key: Tensor, value: Tensor, is_grouped: bool
) -> tuple[tuple[int, ...], Tensor, Tensor, Tensor]:
    """The batch's own shape, and the tensors as the operator takes them."""
    q, k, v = [t if t.ndim >= 4 else t[(None,) * (4 - t.ndim)] for t in (query, key, value)]
    batch = broadcast(k.shape[:-3], v.shape[:-3])
    batch = None if batch is None else broadcast(q.shape[:-3], batch)
    matched = _match_heads(q, k, v, is_grouped)
    if batch is None or matched is None:
        wanted = "batches and heads must broadcast, or with enable_gqa heads divide the query's"
        raise shape_error(wanted, query=query, key=key, value=value)
    q, k, v = [_with_one_batch_dimension(t, batch) for t in matched]
    return batch, q, k, v


def _alignment_of(causal_bias: Any, query: Tensor, key: Tensor) -> str:
    """For the masks of `torch.nn.attention.bias`, which hold no values."""
    lengths = (causal_bias.seq_len_q, causal_bias.seq_len_kv)
    if lengths != (query.shape[-2], key.shape[-2]):
        raise shape_error(f"attn_mask is for the lengths {lengths}", query=query, key=key)
    return "top_left" if causal_bias.variant.name == "UPPER_LEFT" else "bottom_right"


def _is_fused_in_pytorch(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float
) -> bool:
    if q.stride(-1) != 1 or k.stride(-1) != 1 or v.stride(-1) != 1:
        return False
    if q.is_cuda:
        return True
    takes_mask = mask is None or (mask.ndim in (2, 4) and not mask.requires_grad)
    return takes_mask and dropout == 0 and q.shape[-1] == v.shape[-1]


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    device: str | None = None,
) -> Tensor:
    """`torch.nn.functional.scaled_dot_product_attention`. `device` is as for `ck.attention`.

    As there, `is_causal` is aligned at the top left. Dropout takes its seed from PyTorch's
    generator for the tensors' device, but its mask is not the one that PyTorch would draw.
    """
    is_described = type(attn_mask).__name__ == "CausalBias"
    names = ("query", "key", "value", "attn_mask")
    mask = None if is_described else attn_mask
    q, k, v, mask = prepare(names, query, key, value, mask, required=3)
    if not (isinstance(is_causal, _FLAGS) and isinstance(enable_gqa, bool)):
        raise TypeError("is_causal and enable_gqa must be True or False")
    for number in (scale, dropout_p):
        if isinstance(number, Tensor) and number.requires_grad:
            raise TypeError("scale and dropout_p get no gradient; to learn a scale, multiply query")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p is {dropout_p}, but must be from 0 to 1")
    q_shape, k_shape, v_shape = tuple(q.shape), tuple(k.shape), tuple(v.shape)
    ranks = (len(q_shape), len(k_shape), len(v_shape))
    if min(ranks) < 2 or q_shape[-1] != k_shape[-1] or k_shape[-2] != v_shape[-2]:
        wanted = "they must be (..., L, E), (..., S, E) and (..., S, Ev)"
        raise shape_error(wanted, query=q, key=k, value=v)
    if not (0 < q_shape[-1] <= MAX_HEAD_SIZE and 0 < v_shape[-1] <= MAX_HEAD_SIZE):
        raise UnsupportedError(
            f"the head sizes are {q_shape[-1]} and {v_shape[-1]}, "
            f"but must be from 1 to {MAX_HEAD_SIZE}"
        )
    causal = "top_left" if is_causal else None
    if is_described:
        if is_causal:
            raise ValueError("is_causal is True, but attn_mask is a causal mask already")
        causal = _alignment_of(attn_mask, q, k)

    batch, rows = q_shape[:1], q_shape[:3]
    is_usual = ranks == (4, 4, 4) and q_shape[0] == k_shape[0] and k_shape[:2] == v_shape[:2]
    if not (
        is_usual and (q_shape[1] == k_shape[1] or (enable_gqa and _divides(k_shape[1], q_shape[1])))
    ):
        batch, q, k, v = _as_four_dimensions(q, k, v, enable_gqa)
        rows = (*batch, *q.shape[1:3])[-(max(ranks) - 1) :]
    if mask is not None:
        if not broadcasts_to(mask.shape, (*rows, k.shape[2])):
            raise shape_error(f"must broadcast to {(*rows, k.shape[2])}", attn_mask=mask)
        if len(batch) > 1 and mask.ndim > 3:
            mask = _with_one_batch_dimension(mask, batch)

    # Drawn on the device, so that each replay of a graph gets a new one.
    seed = torch.randint(1 << 62, (2,), device=q.device) if dropout_p > 0 else None
    out: Tensor = FORWARD(q, k, v, mask, seed, dropout_p, causal, scale, device)[0]
    if not (is_usual and _is_fused_in_pytorch(q, k, v, mask, dropout_p)):
        # There it is a product's result, which a model may view, or change in place.
        out = (
            out.clone(memory_format=torch.contiguous_format)
            if out.requires_grad
            else out.contiguous()
        )
    return out if len(rows) == 3 else out.view(*rows, v.shape[-1])
