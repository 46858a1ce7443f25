"""From the fields of one of CK's configs to a kernel of ours."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._generator.ck_words import TRAITS, trait_words
from .._generator.config import Correction, KernelConfig
from .._generator.targets import canonical_arch
from .._kernel import Kernel
from .._lookup import kernel_of, with_widest_isa
from ._dtypes import dtype_on

_words = functools.cache(trait_words)


def translated(fields: Mapping[str, Any]) -> KernelConfig:
    """The keys are `ck.KernelConfig`'s, `op` and `arch` among them, and the values CK's words."""
    arch = canonical_arch(fields["arch"])
    ours = {**fields, "arch": arch}
    for name in ("dtype", "dtype_b"):
        if name in fields:
            ours[name] = dtype_on(arch, fields[name], name)
    for name in TRAITS:
        if isinstance(word := fields.get(name), str):
            ours[name] = _words(name).get(word.strip().lower(), word) or None
    return with_widest_isa(KernelConfig(**ours))


def nearest_kernel(fields: Mapping[str, Any]) -> tuple[Kernel, list[Correction]]:
    """The valid kernel nearest to the fields of `translated`, and those that had to change.

    What cannot be corrected raises ConfigError, and what we lack UnsupportedError.
    """
    config, corrections = translated(fields), []
    # To change the pipeline would mend this too, but CK's scripts expect to keep theirs.
    if config.scheduler == "interwave" and str(config.pipeline).startswith(("comp", "preshuffle")):
        reason = f"scheduler is 'interwave', but must be intrawave with pipeline {config.pipeline}"
        corrections.append(Correction("scheduler", "interwave", "intrawave", reason))
        config = replace(config, scheduler="intrawave")
    config, others = config.resolve()
    corrections += others
    return kernel_of(config), [replace(c, old=fields.get(c.field, c.old)) for c in corrections]


def renamed(corrections: list[Correction], names: Mapping[str, str]) -> list[Correction]:
    """With the caller's names for our fields. `str` of each is the line that scripts print."""
    return [replace(each, field=names.get(each.field, each.field)) for each in corrections]
