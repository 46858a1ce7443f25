// The parts of DLPack 1.x's ABI that we read.
#pragma once

#include <cstdint>

namespace ckt::dlpack {

enum class DeviceType : int32_t {
  cpu = 1,
  cuda = 2,
  cuda_host = 3,
  rocm = 10,
  rocm_host = 11,
  cuda_managed = 13,
};

enum class TypeCode : uint8_t {
  integer = 0,
  floating = 2,
  bfloat = 4,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e4m3fnuz = 11,
  float8_e5m2 = 12,
  float8_e5m2fnuz = 13,
};

struct Tensor {
  void* data;
  DeviceType device_type;
  int32_t device_id;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // Null means row-major.
  uint64_t byte_offset;
};

// In a capsule named "dltensor_versioned". One named "dltensor" starts with a bare Tensor.
struct VersionedTensor {
  static constexpr uint64_t kReadOnly = 1;
  static constexpr uint64_t kCopied = 2;
  uint32_t major;
  uint32_t minor;
  void* manager;
  void* deleter;
  uint64_t flags;
  Tensor tensor;
};

// In the capsule `__dlpack_c_exchange_api__` of an array type. On failure its functions return
// non-zero and set a Python error.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  const ExchangeApi* older;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*view)(void* object, Tensor* tensor);
  int (*current_stream)(DeviceType device_type, int32_t device_id, void** stream);
};

}  // namespace ckt::dlpack
