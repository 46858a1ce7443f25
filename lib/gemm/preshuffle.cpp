// Lays a weight out, once, as the device's kernels read it.
#include <algorithm>

#include "candidate.hpp"
#include "cpu_planner.hpp"

namespace ckt {
namespace {

using namespace gemm_detail;

std::shared_ptr<void> allocate_lasting(Device& device, size_t bytes) {
  if (device.info().backend == Backend::simulator) {
    return {device.allocate(bytes, {}), [&device](void* data) { device.release(data, {}); }};
  }
  Gpu& gpu = static_cast<Gpu&>(device);
  return {gpu.allocate_unordered(bytes), [&gpu](void* data) { gpu.release_unordered(data); }};
}

bool multiplies(const Target& target, DType dtype) {
  return std::ranges::any_of(gemm_table().kernels(target), [&](const Kernel& kernel) {
    return kernel.op == "gemm" && Candidate(kernel).dtype_b == dtype;
  });
}

}  // namespace

Preshuffled preshuffle(Device& device, const Weight& weight, Stream stream) {
  if (device.info().backend == Backend::cpu) return preshuffle_on_cpu(device, weight);
  const Target& target = target_of(device);
  const Lines source =
      Lines::of(weight.matrix, weight.count ? weight.k : 0, weight.n, 'c', {weight.count, 1});
  const DType dtype = multiplies(target, source.dtype) ? source.dtype : DType::bf16;
  // Hopper's copy engine shuffles as it loads, and is fastest on plain columns.
  const bool shuffles = target.backend == Backend::hip;
  Lines copy = copy_layout(source, dtype, shuffles);
  const size_t bytes = bytes_of_copy(copy);
  device.check_work(0, static_cast<double>(bytes));
  std::shared_ptr<void> memory = allocate_lasting(device, bytes);
  copy.data = memory.get();
  Copier(device, stream).copy_lines(source, copy);
  return {.matrix = {.data = memory.get(),
                     .row_stride = 1,
                     .column_stride = copy.pitch,
                     .dtype = dtype,
                     .batch_strides = {copy.batch_strides[0], 0}},
          .packing = shuffles ? Packing::shuffled : Packing::columns,
          .bytes = bytes,
          .memory = std::move(memory)};
}

}  // namespace ckt
