#include "ckt/host/copies.hpp"

#include <cstring>
#include <tuple>
#include <utility>

#include "ckt/core/helper_params.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/grids.hpp"
#include "ckt/host/strided_array.hpp"
#include "ckt/map/shuffle.hpp"

namespace ckt {
namespace {

int64_t padded_count(const Lines& lines) {
  return lines.is_shuffled ? round_up(lines.count, map::kShuffledLines) : lines.count;
}

bool is_crosswise(const Lines& source) {
  const int64_t strides = source.step | source.batch_strides[0] | source.batch_strides[1];
  return source.has_other_order() &&
         (reinterpret_cast<uintptr_t>(source.data) | strides * source.element_bytes) % 4 == 0;
}

}  // namespace

const Kernel& helper_kernel(KernelTable& table, Device& device, const char* op, DType dtype) {
  using Key = std::tuple<const Device*, std::string_view, DType>;
  static auto& known = *new LazyMap<Key, const Kernel*>;
  const Kernel& kernel = *known.get({&device, op, dtype}, [&] {
    for (const Kernel& each : table.kernels(target_of(device))) {
      if (each.op == op && each.row.text("dtype") == name_of(dtype)) return &each;
    }
    throw DeviceError(join("the kernel sets have no ", op, " for ", name_of(dtype)));
  });
  device.prepare(kernel);
  return kernel;
}

Lines Lines::of(const MatrixRef& matrix, int64_t rows, int64_t columns, char order,
                const int64_t (&batch)[kBatchRank]) {
  Lines lines{.data = matrix.data,
              .dtype = matrix.dtype,
              .element_bytes = size_of(matrix.dtype),
              .count = rows,
              .length = columns,
              .pitch = matrix.row_stride,
              .step = matrix.column_stride};
  if (order == 'c') {
    std::swap(lines.count, lines.length);
    std::swap(lines.pitch, lines.step);
  }
  if (lines.length <= 1 || lines.count == 0) lines.step = 1;
  if (lines.count <= 1 || lines.length == 0) lines.pitch = lines.padded_length();
  for (int d = 0; d < kBatchRank; ++d) {
    if (batch[d] <= 1 || matrix.batch_strides[d] == 0) continue;
    lines.batch[d] = batch[d];
    lines.batch_strides[d] = matrix.batch_strides[d];
  }
  return lines;
}

bool Lines::start_aligned() const {
  const int64_t strides = pitch | batch_strides[0] | batch_strides[1];
  return step == 1 && is_vector_aligned(data) && strides * element_bytes % kVectorBytes == 0;
}

Extent extent_of(const char* name, const Lines& lines, bool writable) {
  return {name,
          lines.data,
          lines.element_bytes,
          writable,
          4,
          {lines.batch[0], lines.batch[1], padded_count(lines),
           lines.is_padded ? lines.padded_length() : lines.length},
          {lines.batch_strides[0], lines.batch_strides[1], lines.pitch, lines.step}};
}

Extent extent_of(const char* name, const void* data, size_t bytes, bool writable) {
  return {name, data, 1, writable, 1, {static_cast<int64_t>(bytes)}, {1}};
}

Lines copy_layout(const Lines& source, DType dtype, bool shuffled) {
  Lines copy = source;
  copy.dtype = dtype;
  copy.element_bytes = size_of(dtype);
  copy.count = larger<int64_t>(source.count, 1);
  copy.length = larger<int64_t>(source.length, 1);
  copy.pitch = copy.padded_length();
  copy.step = 1;
  copy.is_shuffled = shuffled;
  copy.is_padded = true;
  if (copy.padded_bytes() > 0x1p56) throw std::bad_alloc();
  int64_t stride = padded_count(copy) * copy.pitch;
  for (int d = kBatchRank - 1; d >= 0; --d) {
    copy.batch_strides[d] = copy.batch[d] > 1 ? stride : 0;
    stride *= copy.batch[d];
  }
  return copy;
}

size_t bytes_of_copy(const Lines& copy) {
  return copy.batch[0] * copy.batch[1] * padded_count(copy) * copy.pitch * copy.element_bytes;
}

void Copier::copy_lines(const Lines& source, const Lines& copy) const {
  const int bytes = source.element_bytes;
  const Kernel& kernel =
      source.dtype != copy.dtype
          ? find("widen", DType::bf16)
          : find("repack", bytes == 4 ? DType::fp32 : (bytes == 2 ? DType::fp16 : DType::int8));
  RepackParams params{.source = source.data,
                      .destination = const_cast<void*>(copy.data),
                      .source_dtype = source.dtype,
                      .source_is_shuffled = source.is_shuffled,
                      .shuffles = copy.is_shuffled,
                      .crosswise = is_crosswise(source),
                      .lines = source.count,
                      .length = source.length,
                      .pitch = source.pitch,
                      .step = source.step,
                      .inner_batch = source.batch[1],
                      .batch_strides = {source.batch_strides[0], source.batch_strides[1]},
                      .padded_lines = padded_count(copy),
                      .vectors_per_line = copy.pitch / copy.vector_length()};
  const int64_t across = params.crosswise
                             ? round_up(ceil_div(params.padded_lines, 4 / bytes), kRepackAbreast)
                             : params.padded_lines;
  params.threads_per_matrix = across * params.vectors_per_line;
  params.threads = params.threads_per_matrix * source.batch[0] * source.batch[1];
  const Extent extents[] = {extent_of("operand", source),
                            extent_of("workspace", copy.data, bytes_of_copy(copy), true)};
  for_each_grid(ceil_div(params.threads, kernel.threads), [&](int64_t first, uint32_t blocks) {
    params.first_thread = first * kernel.threads;
    device_.launch(kernel, {blocks, &params, sizeof(params), stream_, extents});
  });
}

void Copier::clear(void* memory, size_t bytes) const {
  const Lines nothing{memory, DType::fp32, 4, 0, 0, 0, 1};
  const auto words = static_cast<int64_t>(bytes / 4);
  copy_lines(nothing, {memory, DType::fp32, 4, 1, words, words, 1});
}

void Copier::upload(void* memory, const void* source, size_t bytes) const {
  const Kernel& kernel = find("upload", DType::int8);
  const Extent extents[] = {extent_of("workspace", memory, bytes, true)};
  UploadParams params{};
  for (size_t done = 0; done < bytes; done += params.bytes) {
    params.destination = static_cast<char*>(memory) + done;
    params.bytes = smaller<size_t>(bytes - done, UploadParams::kCapacity);
    std::memcpy(params.payload, static_cast<const char*>(source) + done, params.bytes);
    device_.launch(kernel, {1, &params, sizeof(params), stream_, extents});
  }
}

}  // namespace ckt
