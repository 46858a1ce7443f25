"""The enumerations of `conv_utils`. A member is its word, so either may be a config's field."""

from enum import Enum


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class DataType(_Word):
    FP32 = "fp32"
    FP16 = "fp16"
    BF16 = "bf16"
    FP8 = "fp8"
    BF8 = "bf8"
    INT8 = "int8"
    I8 = "i8"
    UINT8 = "uint8"
    U8 = "u8"
    INT32 = "int32"
    FP4 = "fp4"
    INT4 = "int4"


class ConvDirection(_Word):
    FORWARD = "forward"
    BACKWARD_DATA = "bwd_data"
    BACKWARD_WEIGHT = "bwd_weight"


class ConvLayout(_Word):
    NHWC = "nhwc"
    NHWGC = "nhwgc"
    NCHW = "nchw"
    NGCHW = "ngchw"


class PipelineVersion(_Word):
    COMPUTE_V3 = V3 = "compv3"
    COMPUTE_V4 = V4 = "compv4"
    COMPUTE_V5 = V5 = "compv5"
    COMPUTE_V6 = V6 = "compv6"
    COMPUTE_ASYNC = "comp_async"
    MEMORY = "mem"


class PipelineScheduler(_Word):
    DEFAULT = "default"
    INTRAWAVE = "intrawave"
    INTERWAVE = "interwave"


class ElementwiseOp(_Word):
    PASS_THROUGH = "passthrough"
    BIAS = "bias"
    BIAS_CLAMP = "bias_clamp"
    SCALE = "scale"
    BILINEAR = "bilinear"


class ConvSpecialization(_Word):
    DEFAULT = "default"
    FILTER_1X1_PAD0 = "filter_1x1_pad0"
    FILTER_1X1_STRIDE1_PAD0 = "filter_1x1_stride1_pad0"
    FILTER_3X3 = "filter_3x3"


class GemmPadding(_Word):
    DEFAULT = "default"
    M_PADDING = "m_padding"
    N_PADDING = "n_padding"
    K_PADDING = "k_padding"
    MN_PADDING = "mn_padding"
    MK_PADDING = "mk_padding"
    NK_PADDING = "nk_padding"
    MNK_PADDING = "mnk_padding"
