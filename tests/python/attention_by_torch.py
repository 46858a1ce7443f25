"""Attention by PyTorch's scaled_dot_product_attention and autograd, in float64.

It shares no mask, gather or rotation with `ck.reference`, and takes only dropout's mask from it.
"""

import numpy as np
import torch
from torch.nn.functional import pad, scaled_dot_product_attention

import ck_tile_py as ck


def double(array):
    return torch.tensor(np.asarray(array).astype(np.float64))


def _band(queries, keys, causal, window):
    """What each query sees, and its distance from the diagonal."""
    shift = 0 if causal == "top_left" else keys - queries
    sees, (left, right) = torch.ones(queries, keys, dtype=torch.bool), window or (-1, -1)
    if causal:
        sees = sees.tril(shift)
    if right >= 0:
        sees = sees.tril(shift + right)
    if left >= 0:
        sees = sees.triu(shift - left)
    return sees, (torch.arange(keys) - torch.arange(shift, shift + queries)[:, None]).abs()


def _attend(index, q, k, v, options):
    """One sequence's out and lse, from tensors by (head, row, column)."""
    (heads, queries, dim), keys = q.shape, k.shape[1]
    scale = dim**-0.5 if options.get("scale") is None else options["scale"]
    products = scale * q @ k.repeat_interleave(heads // len(k), 0).mT
    terms = torch.zeros_like(products)
    if cap := options.get("softcap"):
        terms = cap * torch.tanh(products / cap) - products
    sees, distances = _band(queries, keys, options.get("causal"), options.get("window"))
    if (bias := options.get("bias")) is not None:
        bias = bias[(None,) * (4 - bias.ndim)]
        bias = bias[index % len(bias), :, :queries, :keys]
        sees, terms = (sees & bias, terms) if bias.dtype == torch.bool else (sees, terms + bias)
    if (slopes := options.get("alibi_slopes")) is not None:
        terms = (
            terms - double(slopes[index] if slopes.ndim == 2 else slopes)[:, None, None] * distances
        )

    # A sink is one more key and value, both zero. With no sink, that key takes only the rows that
    # see no other, whose gradients would be NaN.
    sees = sees.expand_as(terms)
    is_blind = ~sees.any(-1, keepdim=True)
    sinks = options.get("sinks")
    last = is_blind.double().log() if sinks is None else sinks[:, None, None].expand(-1, queries, 1)
    mask = torch.cat([terms.masked_fill(~sees, -torch.inf), last], -1)
    lse = (pad(products, (0, 1)) + mask).logsumexp(-1)
    lse = lse.masked_fill(is_blind[..., 0], -torch.inf) if sinks is None else lse
    k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))

    def weighted(values):
        batched = (x[None] for x in (q * scale, k, values, mask))
        return scaled_dot_product_attention(*batched, scale=1, enable_gqa=True)[0]

    if not (rate := options.get("dropout")):
        return weighted(v), lse
    p = weighted(torch.eye(keys + 1, dtype=q.dtype).expand(len(k), -1, -1))
    keeps = ck.reference.dropout_mask((index + 1, heads, queries, keys + 1), rate, options["seed"])
    p = p * torch.from_numpy(keeps[index]) / ((1 - rate) or 1)
    return p @ v.repeat_interleave(heads // len(k), 0), lse


def _sequences(tensor, starts, layout):
    if starts is not None:
        return [x.transpose(0, 1) for x in tensor.tensor_split(starts.tolist())[1:-1]]
    return list(tensor if layout == "bhsd" else tensor.transpose(1, 2))


def _joined(parts, q, v, options):
    outs, lses = zip(*parts, strict=True)
    if options.get("cu_seqlens_q") is None:
        out = torch.stack(outs)
        return out if options["layout"] == "bhsd" else out.transpose(1, 2), torch.stack(lses)
    (tokens, heads, _), used = q.shape, int(options["cu_seqlens_q"][-1])
    rest = options.get("sinks", torch.full((heads,), -torch.inf))[:, None].expand(-1, tokens - used)
    out = torch.cat([*outs, v.new_zeros(heads, tokens - used, v.shape[-1])], 1)
    return out.transpose(0, 1), torch.cat([*lses, rest], 1)


def _with_tensors(arguments):
    """With the arguments that may have a gradient made leaves."""
    options = dict(arguments)
    for name in {"q", "k", "v", "k_cache", "v_cache", "bias", "sinks"} & {*arguments}:
        array = np.array(arguments[name])
        is_mask = array.dtype == bool
        options[name] = torch.from_numpy(array) if is_mask else double(array).requires_grad_()
    return options


def _factors(options, which, tensor):
    """One for each row of the tensor, as a column."""
    factors = double(options.get("descale", (1, 1, 1))[which])
    if factors.ndim:
        axis = 0 if tensor.ndim == 3 else options["layout"].index("s")
        if factors.shape[axis] not in (1, tensor.shape[axis]):
            factors = factors.repeat_interleave(128, axis).narrow(axis, 0, tensor.shape[axis])
    return factors[..., None]


def _forward(options):
    q, k, v = (options[name] * _factors(options, i, options[name]) for i, name in enumerate("qkv"))
    starts = [options.get(name) for name in ("cu_seqlens_q", "cu_seqlens_k", "cu_seqlens_k")]
    split = (_sequences(*pair, options["layout"]) for pair in zip((q, k, v), starts, strict=True))
    parts = [_attend(i, *own, options) for i, own in enumerate(zip(*split, strict=True))]
    return _joined(parts, q, v, options)


def forward(arguments):
    return tuple(x.detach().numpy() for x in _forward(_with_tensors(arguments)))


def backward(arguments):
    options = _with_tensors(arguments)
    names = ["q", "k", "v", *(n for n in ("bias", "sinks") if arguments.get(f"return_d{n}"))]
    out, _ = _forward(options)
    leaves, dout = [options[name] for name in names], double(arguments["dout"])
    return tuple(x.numpy() for x in torch.autograd.grad(out, leaves, dout, materialize_grads=True))


def _turned(rows, first, options):
    """As complex numbers, from position `first` on."""
    if "rotary_cos" not in options:
        return rows
    turns = torch.complex(double(options["rotary_cos"]), double(options["rotary_sin"]))
    turns = turns[torch.arange(first, first + rows.shape[1]).clamp(0, len(turns) - 1)]
    pairs, interleaved = turns.shape[1], options.get("rotary_interleaved")
    head, tail = rows[..., : 2 * pairs], rows[..., 2 * pairs :]
    x, y = (head[..., ::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    z = torch.complex(x, y) * turns
    return torch.cat(
        [torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2), tail], -1
    )


@torch.no_grad()
def kvcache(arguments):
    options = _with_tensors(arguments)
    layout, starts = options["layout"], options.get("cu_seqlens_q")
    q = options["q"] * _factors(options, 0, options["q"])
    parts = []
    for index, own_q in enumerate(_sequences(q, starts, layout)):
        cached = int(options["cache_lengths"][index])
        slot = int(options["cache_batch_idx"][index]) if "cache_batch_idx" in options else index
        pages = options["block_table"][slot].tolist() if "block_table" in options else [slot]

        def gathered(cache, pages=pages):
            entries = cache if layout == "bhsd" else cache.transpose(1, 2)
            return entries[pages].transpose(0, 1).flatten(1, 2)

        own = []
        for which, name in ((1, "k"), (2, "v")):
            cache = options[f"{name}_cache"]
            rows = gathered(cache)[:, :cached]
            if f"{name}_new" in options:
                new_starts = options.get("cu_seqlens_k", starts)
                new = _sequences(double(options[f"{name}_new"]), new_starts, layout)[index]
                rows = torch.cat([rows, _turned(new, cached, options) if name == "k" else new], 1)
            factors = _factors(options, which, cache).expand(*cache.shape[:-1], 1)
            own.append(rows * gathered(factors)[:, : rows.shape[1]])
        own_q = _turned(own_q, own[0].shape[1] - own_q.shape[1], options)
        parts.append(_attend(index, own_q, *own, options))
    return tuple(x.numpy() for x in _joined(parts, q, options["v_cache"], options))
