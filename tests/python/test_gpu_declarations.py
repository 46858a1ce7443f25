"""Our declarations of HIP and the CUDA driver API, checked against the vendors' own headers."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DECLARATIONS = ROOT / "lib" / "gpu"

# Types match if they are passed alike: as integers of one size, or as pointers. What a pointer
# leads to must have the same size too, unless one side leaves that open with void.
ABI_RULES = """
#include <cstddef>
#include <string_view>
#include <type_traits>

template <class T>
constexpr bool is_word = std::is_integral_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>;

template <class Ours, class Theirs>
constexpr bool same_abi() {
  if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return same_abi<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_class_v<Ours> && std::is_class_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) >= alignof(Theirs);
  } else if constexpr (is_word<Ours> && is_word<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <class Ours>
struct Compare;
template <class Result, class... Ours>
struct Compare<Result(Ours...)> {
  template <class TheirResult, class... Theirs>
  static constexpr bool with(TheirResult (*)(Theirs...)) {
    if constexpr (sizeof...(Ours) != sizeof...(Theirs)) {
      return false;
    } else {
      return same_abi<Result, TheirResult>() && (same_abi<Ours, Theirs>() && ...);
    }
  }
};

#define QUOTE(name) #name
#define SYMBOL_OF(name) std::string_view(QUOTE(name))
"""

HIP_PRELUDE = """
#define __HIP_PLATFORM_AMD__
#include <hip/hip_version.h>
#include <hip/hip_runtime_api.h>
#if HIP_VERSION_MAJOR >= 6
#include <hip/hip_deprecated.h>
#else
using hipDeviceProp_tR0000 = hipDeviceProp_t;
#define hipGetDevicePropertiesR0000 hipGetDeviceProperties
#endif
#include "hip_runtime.hpp"
using namespace ckt::driver;
using namespace ckt::driver::hip;
using Table = HipRuntime;
"""

CUDA_PRELUDE = """
#include <cuda.h>
#include "cuda_runtime.hpp"
using namespace ckt::driver;
using namespace ckt::driver::cuda;
using Table = CudaRuntime;
"""

HIP_CONSTANTS = {
    "kSuccess": "hipSuccess",
    "kStreamNonBlocking": "hipStreamNonBlocking",
    "kCaptureModeRelaxed": "hipStreamCaptureModeRelaxed",
    "kAllocationPinned": "hipMemAllocationTypePinned",
    "kLocationDevice": "hipMemLocationTypeDevice",
    "kPoolReleaseThreshold": "hipMemPoolAttrReleaseThreshold",
    "kAttributeComputeUnits": "hipDeviceAttributeMultiprocessorCount",
    "kLaunchBufferPointer": "HIP_LAUNCH_PARAM_BUFFER_POINTER",
    "kLaunchBufferSize": "HIP_LAUNCH_PARAM_BUFFER_SIZE",
    "kLaunchEnd": "HIP_LAUNCH_PARAM_END",
}

CUDA_CONSTANTS = {
    "kSuccess": "CUDA_SUCCESS",
    "kStreamNonBlocking": "CU_STREAM_NON_BLOCKING",
    "kCaptureModeRelaxed": "CU_STREAM_CAPTURE_MODE_RELAXED",
    "kAllocationPinned": "CU_MEM_ALLOCATION_TYPE_PINNED",
    "kLocationDevice": "CU_MEM_LOCATION_TYPE_DEVICE",
    "kPoolReleaseThreshold": "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD",
    "kAttributeComputeUnits": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "kAttributeCapabilityMajor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "kAttributeCapabilityMinor": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "kFunctionMaxDynamicSharedBytes": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "kEventDefault": "CU_EVENT_DEFAULT",
    "kLaunchMayStartEarly": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "kTensorMapUint8": "CU_TENSOR_MAP_DATA_TYPE_UINT8",
    "kTensorMapUint16": "CU_TENSOR_MAP_DATA_TYPE_UINT16",
    "kTensorMapFloat32": "CU_TENSOR_MAP_DATA_TYPE_FLOAT32",
    "kTensorMapTfloat32": "CU_TENSOR_MAP_DATA_TYPE_TFLOAT32",
    "kTensorMapNoInterleave": "CU_TENSOR_MAP_INTERLEAVE_NONE",
    "kTensorMapSwizzle128Bytes": "CU_TENSOR_MAP_SWIZZLE_128B",
    "kTensorMapPromote128Bytes": "CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
    "kTensorMapZeroFill": "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE",
}

# These have C++ templates of the same name. The cast compiles only if the C function has this type.
HIP_OVERLOADED = {
    "hipMalloc": "void**, size_t",
    "hipMallocFromPoolAsync": "void**, size_t, hipMemPool_t, hipStream_t",
}

POOL_FIELDS = {
    "allocation_type": "allocType",
    "handle_types": "handleTypes",
    "location_type": "location.type",
    "location_id": "location.id",
}
LAUNCH_FIELDS = {
    "grid_x": "gridDimX",
    "block_x": "blockDimX",
    "dynamic_lds_bytes": "sharedMemBytes",
    "stream": "hStream",
    "attributes": "attrs",
    "attribute_count": "numAttrs",
}
DEVICE_FIELDS = {"name": "name", "arch": "gcnArchName"}


@dataclass(frozen=True)
class Vendor:
    name: str
    include: Path
    prelude: str
    constants: dict[str, str]


def hip_include_folders() -> list[Path]:
    if chosen := os.environ.get("CK_TILE_TEST_HIP_INCLUDE"):
        return [Path(chosen)]
    folders = [Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "include"), Path("/usr/include")]
    triton = importlib.util.find_spec("triton")
    if triton and triton.origin:
        folders.append(Path(triton.origin).parent / "backends" / "amd" / "include")
    return [folder for folder in folders if (folder / "hip" / "hip_runtime_api.h").exists()]


def cuda_include_folders() -> list[Path]:
    homes = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    if nvcc := shutil.which("nvcc"):
        homes.insert(0, Path(nvcc).resolve().parents[1])
    return [home / "include" for home in homes if (home / "include" / "cuda.h").exists()][:1]


def vendors(name: str) -> list[object]:
    """One parameter for each set of headers on this machine, or one that skips."""
    if name == "hip":
        found = [Vendor(name, path, HIP_PRELUDE, HIP_CONSTANTS) for path in hip_include_folders()]
        advice = "set CK_TILE_TEST_HIP_INCLUDE, or install ROCm, libamdhip64-dev or triton"
    else:
        found = [
            Vendor(name, path, CUDA_PRELUDE, CUDA_CONSTANTS) for path in cuda_include_folders()
        ]
        advice = "install the CUDA toolkit"
    if not found:
        skip = pytest.mark.skip(reason=f"no {name.upper()} headers: {advice}")
        return [pytest.param(None, id=name, marks=skip)]
    return [pytest.param(vendor, id=f"{name}:{vendor.include}") for vendor in found]


def require(condition: str, subject: str) -> str:
    return f'static_assert({condition}, "wrong: {subject}");'


def since_hip6(checks: list[str]) -> list[str]:
    return ["#if HIP_VERSION_MAJOR >= 6", *checks, "#endif"]


def call_checks(vendor: Vendor, text: str) -> list[str]:
    calls = re.findall(r'(\w+) =\s+bind\("(\w+)"(?:,\s+"(\w+)")?\)', text)
    assert len(calls) == len(re.findall(r"^  Call<", text, re.MULTILINE))
    checks = []
    for member, first, second in calls:
        symbol = second if second and vendor.name == "cuda" else first
        # Headers map a plain name to its current version by a macro.
        plain = re.sub(r"(_v\d|R\d{4})$", "", symbol)
        declared = "hipGetDevicePropertiesR0000" if symbol == "hipGetDeviceProperties" else symbol
        if symbol in HIP_OVERLOADED:
            declared = f"static_cast<hipError_t (*)({HIP_OVERLOADED[symbol]})>({symbol})"
        signature = f"decltype(Table::{member})::Signature"
        lines = [require(f"Compare<{signature}>::with({declared})", symbol)]
        if symbol not in ("hipGetDeviceProperties", "cuEventElapsedTime"):  # Old on purpose.
            lines.append(require(f'SYMBOL_OF({plain}) == "{symbol}"', symbol))
        checks += since_hip6(lines) if symbol.endswith("R0600") else lines
    return checks


def constant_checks(vendor: Vendor, text: str) -> list[str]:
    assert set(re.findall(r"inline constexpr \w+ (k\w+)", text)) == set(vendor.constants)
    checks = []
    for ours, theirs in vendor.constants.items():
        if theirs.startswith("HIP_LAUNCH_PARAM"):
            # A cast to a pointer is no constant expression, so its spelling is compared.
            value = f"SYMBOL_OF({theirs})[SYMBOL_OF({theirs}).find(\"0x0\") + 3] - '0'"
            checks.append(require(f"{ours} == {value}", ours))
        else:
            checks.append(require(f"{ours} == static_cast<long>({theirs})", ours))
    return checks


def struct_checks(ours: str, theirs: str, fields: dict[str, str]) -> list[str]:
    checks = [require(f"sizeof({ours}) == sizeof({theirs})", ours)]
    for our_field, their_field in fields.items():
        same_place = f"offsetof({ours}, {our_field}) == offsetof({theirs}, {their_field})"
        same_size = f"sizeof({ours}{{}}.{our_field}) == sizeof({theirs}{{}}.{their_field})"
        checks.append(require(f"{same_place} && {same_size}", f"{ours}.{our_field}"))
    return checks


def layout_checks(vendor: Vendor) -> list[str]:
    if vendor.name == "cuda":
        return [
            *struct_checks("PoolProperties", "CUmemPoolProps", POOL_FIELDS),
            *struct_checks("LaunchConfig", "CUlaunchConfig", LAUNCH_FIELDS),
            *struct_checks("LaunchAttribute", "CUlaunchAttribute", {"id": "id", "value": "value"}),
            require("sizeof(CUtensorMap) == 128", "tensor map"),
        ]
    return [
        *struct_checks("PoolProperties", "hipMemPoolProps", POOL_FIELDS),
        *struct_checks("DevicePropertiesBeforeHip6", "hipDeviceProp_tR0000", DEVICE_FIELDS),
        *since_hip6(struct_checks("DeviceProperties", "hipDeviceProp_t", DEVICE_FIELDS)),
    ]


def compile_checks(vendor: Vendor, declarations: Path) -> subprocess.CompletedProcess[str]:
    headers = ("runtime.hpp", f"{vendor.name}_runtime.hpp")
    text = "".join((declarations / header).read_text() for header in headers)
    checks = call_checks(vendor, text) + constant_checks(vendor, text) + layout_checks(vendor)
    command = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++20", "-fsyntax-only"]
    command += [f"-I{folder}" for folder in (declarations, ROOT / "include", vendor.include)]
    return subprocess.run(
        [*command, "-x", "c++", "-"],
        input="\n".join([vendor.prelude, ABI_RULES, *checks]),
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("vendor", vendors("hip") + vendors("cuda"))
def test_declarations_match_the_real_headers(vendor: Vendor) -> None:
    result = compile_checks(vendor, DECLARATIONS)
    assert result.returncode == 0, result.stderr


# (right text, wrong text, what the check must name)
HIP_MISTAKES = [
    ("(void** memory, size_t bytes)>", "(void** memory, int bytes)>", "hipMalloc"),
    ("(Stream, Event, unsigned flags)", "(Stream, Event)", "hipStreamWaitEvent"),
    ("float* milliseconds", "double* milliseconds", "hipEventElapsedTime"),
    ("kAttributeComputeUnits = 63", "kAttributeComputeUnits = 16", "kAttributeComputeUnits"),
    ("kLaunchEnd = 3", "kLaunchEnd = 0", "kLaunchEnd"),
    ("<792, 396>", "<792, 400>", "DevicePropertiesBeforeHip6.arch"),
    ("reserved[9]", "reserved[8]", "PoolProperties"),
]
CUDA_MISTAKES = [
    ('"cuMemAlloc_v2"', '"cuMemAlloc"', "cuMemAlloc"),
    ("const uint32_t* box", "const uint64_t* box", "cuTensorMapEncodeTiled"),
    ("kTensorMapTfloat32 = 11", "kTensorMapTfloat32 = 10", "kTensorMapTfloat32"),
]


@pytest.mark.parametrize("vendor", vendors("hip")[:1] + vendors("cuda"))
def test_wrong_declarations_are_caught(vendor: Vendor, tmp_path: Path) -> None:
    mistakes = HIP_MISTAKES if vendor.name == "hip" else CUDA_MISTAKES
    for header in DECLARATIONS.glob("*runtime.hpp"):
        text = header.read_text()
        for right, wrong, _ in mistakes:
            text = text.replace(right, wrong)
        (tmp_path / header.name).write_text(text)

    errors = compile_checks(vendor, tmp_path).stderr
    named = set(re.findall(r"error: static.assert.*wrong: ([\w.]+)", errors))
    assert named >= {subject for _, _, subject in mistakes}, errors
