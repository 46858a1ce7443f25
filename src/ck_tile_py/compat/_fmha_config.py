"""CK's attention problem and configs, and the kernel of ours that a config stands for."""

import json
from dataclasses import dataclass
from typing import Any

from .._generator.ck_fmha import read_fmha
from .._generator.config import LIBRARY_NAMES, Correction
from .._generator.json_text import parse_json
from .._generator.targets import canonical_arch
from .._kernel import Kernel
from ._configs import nearest_kernel, renamed

_CK_NAMES = {
    **{"head_dim": "hdim_q", "head_dim_v": "hdim_v", "tile_m": "tile_m0", "tile_n": "tile_n0"},
    **{f"wave_{axis}": f"wave_{axis}0" for axis in "mnk"},
    **{f"warp_tile_{axis}": f"warp_{axis}0" for axis in "mnk"},
}
# Each field that a name shows unless it has its default, with its tag there.
_TAGS = {
    **{"lse": "lse", "dropout": "drop", "logits": "logits", "sink": "sink"},
    **{"skip_min_seqlen_q": "skip", "qscale": "qs", "paged_kv": "pkv", "rope": "rope"},
    **{"page_size": "ps", "kv_memory_layout": "kvl", "kv_lookup_table": "kvt"},
    **{"deterministic": "det", "dbias": "dbias", "dropout_variant": "drv"},
}
_SIGNATURE = ("family", "data_type", "mode", "vlayout", "hdim_q", "hdim_v", "mask", "bias", *_TAGS)


@dataclass
class FmhaProblem:
    """The sizes of an attention call. The shapes are (batch, head, sequence, dim)."""

    batch: int = 2
    nhead_q: int = 8
    nhead_k: int = 8
    seqlen_q: int = 128
    seqlen_k: int = 128
    hdim_q: int = 128
    hdim_v: int = 128

    @property
    def scale(self) -> float:
        return float(self.hdim_q**-0.5)

    @property
    def num_ops(self) -> int:
        scores = self.batch * self.nhead_q * self.seqlen_q * self.seqlen_k
        return 2 * scores * (self.hdim_q + self.hdim_v)

    def q_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.nhead_q, self.seqlen_q, self.hdim_q

    def k_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.nhead_k, self.seqlen_k, self.hdim_q

    def v_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.nhead_k, self.seqlen_k, self.hdim_v

    def o_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.nhead_q, self.seqlen_q, self.hdim_v


@dataclass
class FmhaKernelConfig:
    """Stage 0 is Q times K, stage 1 is P times V, and stage 2 is the backward pass's."""

    family: str = "fwd"
    data_type: str = "fp16"
    mode: str = "batch"
    vlayout: str = "r"
    hdim_q: int = 128
    hdim_v: int = 128
    gfx_arch: str = "gfx950"
    tile_m0: int = 128
    tile_n0: int = 128
    tile_k0: int = 32
    tile_n1: int = 128
    tile_k1: int = 32
    tile_k0max: int = 128
    tile_bwd6: int = 0
    tile_bwd7: int = 0
    tile_bwd8: int = 0
    wave_m0: int = 4
    wave_n0: int = 1
    wave_k0: int = 1
    wave_m1: int = 4
    wave_n1: int = 1
    wave_k1: int = 1
    wave_m2: int = 1
    wave_n2: int = 1
    wave_k2: int = 1
    warp_m0: int = 32
    warp_n0: int = 32
    warp_k0: int = 16
    warp_m1: int = 32
    warp_n1: int = 32
    warp_k1: int = 16
    warp_m2: int = 16
    warp_n2: int = 16
    warp_k2: int = 16
    pad_s: int = 1
    pad_sk: int = 1
    pad_d: int = 1
    pad_dv: int = 1
    pipeline: str = "qr_async"
    block_per_cu: int = -1
    num_wave_groups: int = 1
    mask: str = "no"
    bias: str = "no"
    lse: bool = False
    dropout: bool = False
    qscale: str = "no"
    rope: str = "none"
    logits: bool = False
    paged_kv: bool = False
    sink: bool = False
    skip_min_seqlen_q: bool = False
    page_size: int = 1
    kv_memory_layout: str = "vectorized"
    kv_lookup_table: str = "sglang"
    deterministic: bool = False
    dbias: bool = False
    dropout_variant: str = ""
    tile_tag: str = ""
    use_trload: bool = False

    @property
    def tile(self) -> tuple[int, ...]:
        sizes = ("m0", "n0", "k0", "n1", "k1", "k0max", "bwd6", "bwd7", "bwd8")
        count = 9 if self.family == "bwd_dq_dk_dv" and self.tile_bwd6 > 0 else 6
        return tuple(getattr(self, f"tile_{size}") for size in sizes[:count])

    @property
    def wave(self) -> tuple[int, ...]:
        return self._by_stage("wave")

    @property
    def warp(self) -> tuple[int, ...]:
        return self._by_stage("warp")

    @property
    def padding(self) -> tuple[int, ...]:
        return self.pad_s, self.pad_sk, self.pad_d, self.pad_dv

    @property
    def name(self) -> str:
        """CK's, which lacks the target. A result's `kernel_name` is that of the kernel that ran."""
        heads = "x".join(map(str, dict.fromkeys((self.hdim_q, self.hdim_v))))
        tile = "x".join(map(str, self.tile[:6])) + (f".{self.tile_tag}" if self.tile_tag else "")
        words = [
            *("fmha", self.family, self.data_type, self.mode, f"h{heads}", self.pipeline),
            *(f"t{tile}", "w" + "x".join(map(str, self.warp[:3]))),
            "pad" + "".join(str(int(each)) for each in self.padding),
            *(f"mask={self.mask}", f"bias={self.bias}"),
        ]
        for field, tag in _TAGS.items():
            value = getattr(self, field)
            if value != getattr(FmhaKernelConfig, field) and (tag, value) != ("drv", "no"):
                words.append(f"{tag}={1 if value is True else value}")
        return "_".join([*words, f"bpc={self.block_per_cu}"])

    def to_codegen_json(self) -> str:
        signature = {name: getattr(self, name) for name in _SIGNATURE}
        signature["fp8_static_quant"] = False
        signature["store_randval"] = "storerandval" in self.dropout_variant
        names = ("pipeline", "tile", "wave", "warp", "padding", "block_per_cu", "num_wave_groups")
        algorithm = {name: getattr(self, name) for name in names}
        algorithm |= {"max_splits_log2": 0, "max_seq_len_q": 0, "use_trload": self.use_trload}
        content = {"arch": self.gfx_arch, "signature": signature, "algorithm": algorithm}
        return json.dumps(content, default=_plain)

    def _by_stage(self, kind: str) -> tuple[int, ...]:
        return tuple(getattr(self, f"{kind}_{axis}{stage}") for stage in "012" for axis in "mnk")


@dataclass
class FmhaKernelSpec:
    """The few fields of a config that `spec_to_config` needs."""

    name: str
    hdim: int = 128
    pipeline: str = "qr_async"
    tile_m0: int = 128
    tile_n0: int = 128
    tile_k0: int = 32


def spec_to_config(
    spec: FmhaKernelSpec, dtype: str = "fp16", arch: str = "gfx950"
) -> FmhaKernelConfig:
    heads: dict[str, Any] = dict.fromkeys(("hdim_q", "hdim_v", "tile_n1", "tile_k0max"), spec.hdim)
    return FmhaKernelConfig(
        data_type=dtype,
        gfx_arch=arch,
        pipeline=spec.pipeline,
        tile_m0=spec.tile_m0,
        tile_n0=spec.tile_n0,
        tile_k0=spec.tile_k0,
        tile_k1=spec.tile_k0,
        **heads,
    )


@dataclass(frozen=True)
class FmhaChoice:
    """A kernel, with what its config says of the calls. A built-in stage has no kernel."""

    name: str
    kernel: Kernel | None
    arch: str | None
    family: str = "fwd"
    data_type: str | None = None
    mode: str = "batch"
    vlayout: str = "r"


def choice_of(config: FmhaKernelConfig) -> tuple[FmhaChoice, list[Correction]]:
    entry = parse_json(config.to_codegen_json(), "the config")
    kernel = None
    corrections: list[Correction] = []
    for sweep in read_fmha(entry, (), notes=[]):
        (fields,) = sweep.patterns
        # By its long name, as attention's fp8 is OCP's on every target.
        kernel, corrections = nearest_kernel(fields | {"dtype": LIBRARY_NAMES[fields["dtype"]]})
    words = (config.family, config.data_type, config.mode, config.vlayout)
    choice = FmhaChoice(
        config.name,
        kernel,
        canonical_arch(config.gfx_arch),
        *(word.strip().lower() for word in words),
    )
    return choice, renamed(corrections, _CK_NAMES)


def _plain(value: Any) -> Any:
    """Sweeps are often made with NumPy, whose numbers JSON does not know."""
    return value.item() if hasattr(value, "item") else str(value)
