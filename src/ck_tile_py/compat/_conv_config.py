"""The config of `conv_utils`: what is computed, how, and where."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ._conv_kernels import variant_of

_SHORT_DIRECTIONS = {"forward": "fwd", "bwd_data": "bwdd", "bwd_weight": "bwdw"}


@dataclass
class ConvSignature:
    """What is computed."""

    dtype_in: str = "fp16"
    dtype_wei: str = "fp16"
    dtype_out: str = "fp16"
    dtype_acc: str = "fp32"
    layout: str = "nhwc"
    direction: str = "forward"
    num_dims: int = 2
    groups: int = 1
    in_element_op: str = "passthrough"
    wei_element_op: str = "passthrough"
    out_element_op: str = "passthrough"
    specialization: str = "default"
    dtype_workspace: str = "fp32"
    dtype_bias: str = "fp16"

    def dtype(
        self,
        in_type: str,
        wei_type: str | None = None,
        out_type: str | None = None,
        acc_type: str = "fp32",
        workspace_type: str | None = None,
        bias_type: str | None = None,
    ) -> "ConvSignature":
        self.dtype_in, self.dtype_acc = in_type, acc_type
        self.dtype_wei, self.dtype_out = wei_type or in_type, out_type or in_type
        self.dtype_workspace = workspace_type or acc_type
        self.dtype_bias = bias_type or self.dtype_out
        return self

    def copy(self) -> "ConvSignature":
        return replace(self)

    def direction_short(self) -> str:
        return _SHORT_DIRECTIONS.get(variant_of(self.direction), self.direction)


@dataclass
class ConvAlgorithm:
    """How. `tile_n`, `tile_k` and `tile_c` are the implicit GEMM's M, N and K."""

    tile_n: int = 1
    tile_k: int = 128
    tile_c: int = 128
    tile_ho: int = 1
    tile_wo: int = 16
    wave_m: int = 2
    wave_n: int = 2
    wave_k: int = 1
    warp_m: int = 32
    warp_n: int = 32
    warp_k: int = 16
    pipeline: str = "compv4"
    scheduler: str = "intrawave"
    epilogue: str = "cshuffle"
    padding: str = "mnk_padding"
    block_size: int = 256
    double_buffer: bool = False
    # CK's later versions add the rest.
    vector_size_a: int = 4
    vector_size_b: int = 8
    vector_size_c: int = 8
    block_per_cu: int = 1
    num_wave_groups: int = 1
    num_groups_to_merge: int = 1
    memory_op: str = "set"
    split_k: int = 1
    enable_split_image: bool = False
    transpose_c: bool = False
    use_structured_sparsity: bool = False
    persistent: bool = False
    fixed_vector_size: bool = True
    tile_partitioner_group_num: int = 8
    tile_partitioner_m01: int = 4
    pad_m: bool = True
    pad_n: bool = True
    pad_k: bool = True
    clamp_min: float = -math.inf
    clamp_max: float = math.inf

    @property
    def tile_m(self) -> int:
        return self.tile_n

    @tile_m.setter
    def tile_m(self, size: int) -> None:
        self.tile_n = size

    def tile(self, n: int, k: int, c: int) -> "ConvAlgorithm":
        return self._with(tile_n=n, tile_k=k, tile_c=c)

    def tile_output(self, ho: int, wo: int) -> "ConvAlgorithm":
        return self._with(tile_ho=ho, tile_wo=wo)

    def wave(self, m: int, n: int, k: int = 1) -> "ConvAlgorithm":
        return self._with(wave_m=m, wave_n=n, wave_k=k)

    def warp(self, m: int, n: int, k: int = 16) -> "ConvAlgorithm":
        return self._with(warp_m=m, warp_n=n, warp_k=k)

    def vector_sizes(self, a: int = 4, b: int = 8, c: int = 8) -> "ConvAlgorithm":
        return self._with(vector_size_a=a, vector_size_b=b, vector_size_c=c)

    def occupancy(self, block_per_cu: int = 1, num_wave_groups: int = 1) -> "ConvAlgorithm":
        return self._with(block_per_cu=block_per_cu, num_wave_groups=num_wave_groups)

    def copy(self) -> "ConvAlgorithm":
        return replace(self)

    def _with(self, **sizes: int) -> "ConvAlgorithm":
        vars(self).update(sizes)
        return self


@dataclass
class ArchInfo:
    """Where. Only the name counts: the target's own limits apply."""

    name: str = "gfx942"
    max_waves_per_cu: int = 8
    lds_size_kb: int = 64
    sgpr_count: int = 108
    vgpr_count: int = 512

    def supports_mfma_fp16(self) -> bool:
        return self.name.startswith("gfx9")

    def supports_wmma(self) -> bool:
        return self.name.startswith(("gfx11", "gfx12"))

    def is_mi300(self) -> bool:
        return self.name.startswith("gfx94")

    def is_mi200(self) -> bool:
        return self.name == "gfx90a"


@dataclass
class ConvKernelConfig:
    signature: ConvSignature = field(default_factory=ConvSignature)
    algorithm: ConvAlgorithm = field(default_factory=ConvAlgorithm)
    arch: ArchInfo = field(default_factory=ArchInfo)

    def name(self) -> str:
        """CK's, which lacks the target. A result's `kernel_name` is that of the kernel that ran."""
        what, how = self.signature, self.algorithm
        start = f"conv_{what.direction_short()}_{what.dtype_in}_{what.num_dims}d"
        return f"{start}_{how.pipeline}_{how.tile_k}x{how.tile_c}"

    def brief(self) -> str:
        what = self.signature
        return f"{what.num_dims}D {what.direction} convolution ({what.dtype_in})"

    def detailed(self) -> str:
        what, how = self.signature, self.algorithm
        rows = {
            "Types": f"{what.dtype_in} x {what.dtype_wei} -> {what.dtype_out}",
            "Sums": what.dtype_acc,
            "Layout": what.layout,
            "Groups": what.groups,
            "Output op": what.out_element_op,
            "Tile": f"N={how.tile_n}, K={how.tile_k}, C={how.tile_c}",
            "Waves": f"{how.wave_m}x{how.wave_n}x{how.wave_k}",
            "Warp tile": f"{how.warp_m}x{how.warp_n}x{how.warp_k}",
            "Pipeline": f"{how.pipeline}/{how.scheduler}/{how.epilogue}",
            "Target": self.arch.name,
        }
        return "\n".join([self.brief(), *(f"  {name + ':':11}{row}" for name, row in rows.items())])

    def copy(self) -> "ConvKernelConfig":
        return copy.deepcopy(self)


class ConvKernelSet:
    """A named list of configs. The methods that add to it return it."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.configs: list[ConvKernelConfig] = []

    def add(
        self, signature: ConvSignature, algorithm: ConvAlgorithm, arch: ArchInfo | None = None
    ) -> "ConvKernelSet":
        self.configs.append(ConvKernelConfig(signature, algorithm, arch or ArchInfo()).copy())
        return self

    def add_simple(
        self,
        dtype: str,
        layout: str,
        direction: str,
        tile_k: int,
        tile_c: int,
        arch: str = "gfx942",
    ) -> "ConvKernelSet":
        signature = ConvSignature(layout=layout, direction=direction).dtype(dtype)
        return self.add(signature, ConvAlgorithm(1, tile_k, tile_c), ArchInfo(arch))

    def merge(self, other: "ConvKernelSet") -> "ConvKernelSet":
        self.configs += other.configs
        return self

    def __len__(self) -> int:
        return len(self.configs)

    def __iter__(self) -> Iterator[ConvKernelConfig]:
        return iter(self.configs)

    def print(self, detailed: bool = False) -> None:
        print(f"ConvKernelSet {self.name!r}: {len(self)} configs")
        for config in self:
            print(config.detailed() if detailed else f"  {config.name()}")


def create_conv2d_fwd_config(
    dtype: str = "fp16", tile_k: int = 128, tile_c: int = 128, arch: str = "gfx942"
) -> ConvKernelConfig:
    return _plain("forward", dtype, tile_k, tile_c, arch)


def create_conv3d_fwd_config(
    dtype: str = "fp16", tile_k: int = 64, tile_c: int = 64, arch: str = "gfx942"
) -> ConvKernelConfig:
    signature = ConvSignature(layout="ndhwc", num_dims=3).dtype(dtype)
    algorithm = ConvAlgorithm(1, tile_k, tile_c, pipeline="compv3").warp(16, 16, 32)
    return ConvKernelConfig(signature, algorithm, ArchInfo(arch))


def create_conv2d_bwd_data_config(
    dtype: str = "fp16", tile_k: int = 128, tile_c: int = 128, arch: str = "gfx942"
) -> ConvKernelConfig:
    return _plain("bwd_data", dtype, tile_k, tile_c, arch)


def create_conv2d_bwd_weight_config(
    dtype: str = "fp16", tile_k: int = 128, tile_c: int = 128, arch: str = "gfx942"
) -> ConvKernelConfig:
    return _plain("bwd_weight", dtype, tile_k, tile_c, arch)


def print_conv_kernel_config(
    sig: ConvSignature, algo: ConvAlgorithm, arch: ArchInfo, title: str = "KERNEL CONFIGURATION"
) -> None:
    print(f"{title}: {ConvKernelConfig(sig, algo, arch).detailed()}")


def _plain(direction: str, dtype: str, tile_k: int, tile_c: int, arch: str) -> ConvKernelConfig:
    return ConvKernelSet().add_simple(dtype, "nhwc", direction, tile_k, tile_c, arch).configs[0]
