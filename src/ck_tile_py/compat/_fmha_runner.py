"""Runs attention on a script's arrays."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _attention
from .._generator.config import ATTENTION_OPS, DTYPES_OF_OP, our_dtype_name
from .._generator.targets import canonical_arch
from .._kernel import Kernel
from .._lookup import kernels_of
from .._reference.dropout import dropout_mask
from ._choice_files import load_choices, save_choices
from ._execution import Run, execute, failure, warn
from ._fmha_arrays import Array
from ._fmha_calls import API_FAMILIES, Call, backward_call, forward_call
from ._fmha_config import FmhaChoice, FmhaProblem
from ._fmha_options import ForwardOptions, Options, needs_score_terms, score_keywords, types_of
from ._own_choice import FAILURES, execute_own_choice, own_target
from ._storage import stored_as

_FAMILY_NAMES = {
    **{name: name for name in API_FAMILIES},
    **{f"fwd_{name}": name for name in ("splitkv", "pagedkv", "appendkv")},
    "fwd_splitkv_combine": "splitkv",
}


@dataclass
class FmhaResult:
    """`output` is (dQ, dK, dV) for the backward pass. A simulated run's time and rate are NaN."""

    success: bool
    output: Any = None
    time_ms: float = 0.0
    tflops: float = 0.0
    error: str = ""
    kernel_name: str = ""
    device: str = ""
    kernel: Kernel | None = None
    lse: Array | None = None
    dbias: Array | None = None
    dsinks: Array | None = None
    dropout_mask: Array | None = None
    """With `is_store_randval`: True where a probability was kept."""
    k_cache: Array | None = None
    """These three are `appendkv`'s."""
    v_cache: Array | None = None
    block_table: Array | None = None


class FmhaRunner:
    """Runs a library's kernel. `from_prebuilt`, `from_library` and a setup's result give one."""

    def __init__(self, dispatch_lib: str | os.PathLike[str], arch: str | None = None) -> None:
        (self._choice,) = load_choices("fmha", FmhaChoice, dispatch_lib)
        self._path = os.fspath(dispatch_lib)
        # A library's kernel has its own target, whatever `arch` says.
        self._arch = self._choice.arch or (arch and canonical_arch(arch))

    @classmethod
    def from_prebuilt(cls, arch: str | None = None) -> "FmhaRunner":
        """A runner of all the built-in kernels, which selects one for each call."""
        choice = FmhaChoice("fmha_prebuilt", None, arch and canonical_arch(arch))
        return cls(save_choices("fmha", [choice]))

    @classmethod
    def from_library(cls, path: str | os.PathLike[str], arch: str | None = None) -> "FmhaRunner":
        return cls(path, arch)

    @property
    def kernel_count(self) -> int:
        if self._choice.kernel:
            return 1
        built_in = kernels_of(own_target(self._arch)).values()
        return sum(kernel.op in ATTENTION_OPS for kernel in built_in)

    @property
    def library_path(self) -> str:
        return self._path

    def cleanup(self) -> None:
        """A runner holds no memory between calls, and stays usable."""

    def run(
        self,
        Q: ArrayLike,
        K: ArrayLike,
        V: ArrayLike,
        prob: FmhaProblem,
        mask_type: int | str = 0,
        bias_type: int | str = 0,
        has_lse: int = 0,
        has_dropout: int = 0,
        has_logits: int = 0,
        has_sink: int = 0,
        has_skip: int = 0,
        api_family: str | None = None,
        data_type: str | None = None,
        **kwargs: Any,
    ) -> FmhaResult:
        """The family and the type default to the config's, and the result always has the LSE.

        docs/migrating-conv-attention.md lists the keywords, which also give the flags' values.
        """
        options = ForwardOptions(**kwargs)
        flags = {"mask_type": mask_type, "bias_type": bias_type, "has_dropout": has_dropout}
        flags |= {"has_logits": has_logits, "has_sink": has_sink}
        try:
            dtype, kept_as = self._settle(options, data_type, Q)
            call = forward_call(self._family(api_family), Q, K, V, prob, dtype, options)
            keywords = score_keywords(options, prob, dtype, flags) | {"return_lse": True}
            run = self._execute(call, keywords, prob, dtype, options)
        except FAILURES as error:
            return FmhaResult(False, error=failure("the attention", error))
        (out, lse), (q,) = run.value, call.tensors
        output = stored_as(q.like(out), kept_as)
        return _result(run, call, prob, output, lse=q.lse_like(lse), **call.caches)

    def run_bwd(
        self,
        Q: ArrayLike,
        K: ArrayLike,
        V: ArrayLike,
        out: ArrayLike,
        LSE: ArrayLike,
        dO: ArrayLike,
        prob: FmhaProblem,
        data_type: str | None = None,
        mask_type: int | str = 0,
        bias_type: int | str = 0,
        has_dropout: bool = False,
        has_dbias: bool = False,
        is_deterministic: bool = False,
        is_group_mode: bool | None = None,
        is_store_randval: bool = False,
        tile_n0: int = 128,
        **kwargs: Any,
    ) -> FmhaResult:
        """Takes the forward call's keywords. `tile_n0` only sizes a workspace of CK's."""
        options = Options(is_group_mode=is_group_mode, **kwargs)
        flags = {"mask_type": mask_type, "bias_type": bias_type, "has_dropout": has_dropout}
        try:
            dtype, kept_as = self._settle(options, data_type, Q)
            if dtype not in DTYPES_OF_OP["attention_backward"]:
                raise ValueError(f"the type is {dtype}, but gradients need fp16, bf16 or fp32")
            call = backward_call(Q, K, V, out, LSE, dO, prob, dtype, options)
            keywords = score_keywords(options, prob, dtype, flags)
            wanted = {"dbias": bool(has_dbias), "dsinks": options.sinks is not None}
            keywords |= {f"return_{name}": is_wanted for name, is_wanted in wanted.items()}
            keywords["deterministic"] = bool(is_deterministic)
            run = self._execute(call, keywords, prob, dtype, options)
        except FAILURES as error:
            return FmhaResult(False, error=failure("the attention", error))
        pairs = zip(call.tensors, run.value, strict=False)
        output = tuple(stored_as(tensor.like(gradient), kept_as) for tensor, gradient in pairs)
        others = dict(zip(filter(wanted.get, wanted), run.value[3:], strict=True))
        if is_store_randval:
            shape = (prob.batch, prob.nhead_q, prob.seqlen_q, prob.seqlen_k)
            others["dropout_mask"] = dropout_mask(shape, keywords.get("dropout", 0), options.seed)
        return _result(run, call, prob, output, **others)

    def _family(self, api_family: str | None) -> str:
        if api_family is None:
            return _FAMILY_NAMES.get(self._choice.family, "fwd")
        if api_family not in _FAMILY_NAMES:
            known = ", ".join(API_FAMILIES)
            raise ValueError(f"api_family is {api_family!r}, but must be one of {known}")
        return _FAMILY_NAMES[api_family]

    def _settle(self, options: Options, data_type: str | None, Q: ArrayLike) -> tuple[str, Any]:
        """Fills in what the config says. Gives the kernel's type, and the results'."""
        if options.is_v_rowmajor is None:
            options.is_v_rowmajor = self._choice.vlayout.startswith("r")
        if options.is_group_mode is None:
            options.is_group_mode = self._choice.mode == "group"
        given = np.asarray(Q).dtype
        own = our_dtype_name(given) or {"uint16": "bf16", "uint8": "fp8"}.get(given.name, "fp32")
        dtype, kept_as = types_of(data_type or self._choice.data_type or own)
        return dtype, given if dtype == own == "bf16" else kept_as

    def _execute(
        self, call: Call, keywords: dict[str, Any], prob: FmhaProblem, dtype: str, options: Options
    ) -> Run[Any]:
        def placed(**place: Any) -> Any:
            operation = getattr(_attention, call.op)
            return operation(*call.operands, **call.keywords, **keywords, **place)

        kernel = self._choice.kernel
        reason = kernel and _misfit(kernel, call.op, dtype, prob, needs_score_terms(keywords))
        if kernel and not reason:
            return execute(placed, kernel, **options.timing)
        run = execute_own_choice(placed, self._arch, **options.timing)
        if reason:
            warn(f"{reason}, so {run.kernel_name} ran on {run.device} in place of {kernel}")
        return run


def _misfit(kernel: Kernel, op: str, dtype: str, prob: FmhaProblem, has_terms: bool) -> str:
    """Why the call is not one that the config describes. A CPU kernel has no head size."""
    config = kernel.config
    if (op, dtype) != (config.op, config.dtype):
        return f"the call is {op} of {dtype}, and the config is for {config.op} of {config.dtype}"
    for size, most in ((prob.hdim_q, config.head_dim), (prob.hdim_v, config.head_dim_v)):
        if most and size > most:
            return f"a head has size {size}, and the config's have at most {most}"
    if has_terms and config.score_terms is False:
        return "the config has no bias, soft cap or dropout"
    return ""


def _result(run: Run[Any], call: Call, prob: FmhaProblem, output: Any, **others: Any) -> FmhaResult:
    flops = 2 * call.scores * prob.nhead_q * (prob.hdim_q + prob.hdim_v)
    ran = (run.kernel_name, run.device, run.kernel)
    return FmhaResult(True, output, run.time_ms, run.tflops(flops), "", *ran, **others)
