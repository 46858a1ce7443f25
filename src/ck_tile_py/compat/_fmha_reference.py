"""NumPy's attention, in the forms that CK's scripts check against. No runner uses these."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .. import reference
from ._fmha_arrays import Array

_CAUSAL = {0: False, 1: "top_left", 2: "bottom_right"}


def cpu_attention_fwd(Q: Array, K: Array, V: Array, scale: float, mask_type: int = 0) -> Array:
    """In float32. K and V may have fewer heads, and a query that sees no key gives zeros."""
    if mask_type not in _CAUSAL:
        raise ValueError(f"mask_type is {mask_type!r}, but must be 0, 1 or 2")
    out = reference.attention(Q, K, V, scale=scale, causal=_CAUSAL[mask_type])
    return np.asarray(out, _result_type(Q))


def cpu_attention_fwd_with_intermediates(
    Q: Array, K: Array, V: Array, scale: float
) -> tuple[Array, Array]:
    """The output and the probabilities."""
    q, k, v = (_for_each_head(each, Q) for each in (Q, K, V))
    scores = q @ k.swapaxes(-1, -2) * scale
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return (weights @ v).astype(_result_type(Q)), weights.astype(_result_type(Q))


def cpu_attention_bwd(
    Q: Array, K: Array, V: Array, out: Array, dO: Array, P: Array, scale: float
) -> tuple[Array, Array, Array]:
    """(dQ, dK, dV), each with its tensor's heads."""
    q, k, v, o, do, p = (_for_each_head(each, Q) for each in (Q, K, V, out, dO, P))
    ds = p * (do @ v.swapaxes(-1, -2) - (do * o).sum(axis=-1, keepdims=True)) * scale

    def summed(gradient: Array, like: Array) -> Array:
        by_group = gradient.reshape(*like.shape[:2], -1, *like.shape[2:])
        return np.asarray(by_group.sum(axis=2), _result_type(Q))

    dk, dv = ds.swapaxes(-1, -2) @ q, p.swapaxes(-1, -2) @ do
    return summed(ds @ k, Q), summed(dk, K), summed(dv, V)


@dataclass
class FmhaValidator:
    rtol: float = 1e-2
    atol: float = 1e-2

    def check(self, output: ArrayLike, reference: ArrayLike) -> tuple[bool, float, float]:
        """Whether they agree, and the largest absolute and relative differences."""
        got, expected = np.asarray(output, np.float64), np.asarray(reference, np.float64)
        if got.shape != expected.shape:
            raise ValueError(f"output has shape {got.shape}, but reference has {expected.shape}")
        with np.errstate(invalid="ignore"):
            # An LSE is minus infinity where a query sees no key.
            differences = np.where(got == expected, 0, np.abs(got - expected))
            relative = differences / (np.abs(expected) + 1e-6)
        agrees = bool(np.allclose(got, expected, self.rtol, self.atol))
        return agrees, float(differences.max(initial=0)), float(relative.max(initial=0))


def _result_type(Q: Array) -> type:
    """A script's finite differences need the float64 that it passed."""
    return np.float64 if Q.dtype == np.float64 else np.float32


def _for_each_head(tensor: Array, Q: Array) -> Array:
    return np.repeat(np.asarray(tensor, np.float64), Q.shape[1] // tensor.shape[1], axis=1)
