"""CK's first module for convolution. docs/migrating-conv-attention.md lists the differences."""

from .._errors import publish
from ._conv_codegen import (
    ConvCodegenResult,
    ConvCodegenRunner,
    EnhancedConvCodegenRunner,
    cleanup_generated_conv_kernels,
    find_matching_conv_kernel_header,
)
from ._conv_config import (
    ArchInfo,
    ConvAlgorithm,
    ConvKernelConfig,
    ConvKernelSet,
    ConvSignature,
    create_conv2d_bwd_data_config,
    create_conv2d_bwd_weight_config,
    create_conv2d_fwd_config,
    create_conv3d_fwd_config,
    print_conv_kernel_config,
)
from ._conv_dispatch import (
    ConvDispatcher,
    ConvRegistry,
    ConvSetupResult,
    cleanup_conv,
    reset_for_conv_example,
    setup_conv_dispatcher,
    setup_conv_dispatcher_enhanced,
)
from ._conv_problems import ConvProblem
from ._conv_runners import (
    ConvDispatcherLib,
    ConvValidator,
    GpuConvBwdWeightRunner,
    GpuConvRunner,
    generate_conv_test_data,
    print_gpu_result,
    print_problem_info,
    run_conv_example,
    run_conv_on_gpu,
)
from ._conv_validation import (
    ConvValidationResult,
    auto_correct_conv_config,
    print_conv_auto_correction,
    validate_conv_config,
)
from ._conv_words import (
    ConvDirection,
    ConvLayout,
    ConvSpecialization,
    DataType,
    ElementwiseOp,
    GemmPadding,
    PipelineScheduler,
    PipelineVersion,
)
from ._execution import detect_gpu_arch
from ._folders import get_build_dir, get_generated_kernels_dir

__all__ = [
    "ArchInfo",
    "ConvAlgorithm",
    "ConvCodegenResult",
    "ConvCodegenRunner",
    "ConvDirection",
    "ConvDispatcher",
    "ConvDispatcherLib",
    "ConvKernelConfig",
    "ConvKernelSet",
    "ConvLayout",
    "ConvProblem",
    "ConvRegistry",
    "ConvSetupResult",
    "ConvSignature",
    "ConvSpecialization",
    "ConvValidationResult",
    "ConvValidator",
    "DataType",
    "ElementwiseOp",
    "EnhancedConvCodegenRunner",
    "GemmPadding",
    "GpuConvBwdWeightRunner",
    "GpuConvRunner",
    "PipelineScheduler",
    "PipelineVersion",
    "auto_correct_conv_config",
    "cleanup_conv",
    "cleanup_generated_conv_kernels",
    "create_conv2d_bwd_data_config",
    "create_conv2d_bwd_weight_config",
    "create_conv2d_fwd_config",
    "create_conv3d_fwd_config",
    "detect_gpu_arch",
    "find_matching_conv_kernel_header",
    "generate_conv_test_data",
    "get_build_dir",
    "get_generated_kernels_dir",
    "print_conv_auto_correction",
    "print_conv_kernel_config",
    "print_gpu_result",
    "print_problem_info",
    "reset_for_conv_example",
    "run_conv_example",
    "run_conv_on_gpu",
    "setup_conv_dispatcher",
    "setup_conv_dispatcher_enhanced",
    "validate_conv_config",
]
publish(*(globals()[name] for name in __all__ if name[0].isupper()), module=__name__)
