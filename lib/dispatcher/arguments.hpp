// The tensors of one call, and the checks that all families make of them.
#pragma once

#include "ckt/dispatcher/operations.hpp"
#include "ckt/host/strided_array.hpp"

namespace ckt::dispatcher::detail {

using Types = std::initializer_list<DType>;
inline constexpr Types kWideFloats = {DType::fp32, DType::fp16, DType::bf16};
inline constexpr Types kIndexTypes = {DType::int32, DType::int64};

StridedArray strided(const Tensor& tensor, const char* name = "");

// By the dimension's place from the end, the last being 1. One that is missing has size one, and
// one of size one has stride zero, so both broadcast.
int64_t size_from_end(const Tensor& tensor, int place);
int64_t stride_from_end(const Tensor& tensor, int place);

[[noreturn]] void refuse_shape(const char* name, const Tensor& tensor, const std::string& needed);
void require_shape(const char* name, const Tensor& tensor, const Shape& shape);
void require_broadcast(const char* name, const Tensor& tensor, const Shape& shape);
void require_range(const char* name, int64_t value, int64_t least, int64_t most);
void require_valid(Activation activation, float clamp_low, float clamp_high);
void require_valid(const Schedule& schedule);

class Arguments {
 public:
  // `updated` is read, and then written.
  enum class Role { input, result, updated };

  // Both check the type. The second says whether the tensor is there.
  void add(const char* name, const Tensor& tensor, Types types, Role role = Role::input);
  bool add_if_given(const char* name, const Tensor& tensor, Types types, Role role = Role::input);

  // After the last `add`: all are on one device, and no result overlaps itself or another tensor.
  void check() const;
  // Throws unless all have data.
  void require_data() const;

  // That of the tensors with data; the CPU if there are none.
  Device device() const;
  double bytes() const;
  // Those that a call only writes.
  std::vector<Tensor> results() const;

 private:
  struct Argument {
    const char* name;
    Tensor tensor;
    Role role;
  };

  std::vector<Argument> all_;
};

}  // namespace ckt::dispatcher::detail
