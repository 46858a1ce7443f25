#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

constexpr int64_t kStrideLimit = int64_t{1} << 39;
constexpr int64_t kRowStrideLimit = int64_t{1} << 22;

}  // namespace

Shape shape_of_q(const AttentionParams& p, int64_t columns) {
  return {p.is_packed() ? 1 : p.sequences, p.heads, p.queries, columns};
}

Shape shape_of_k(const AttentionParams& p, int64_t columns) {
  const int64_t entries = p.has_cache ? p.cache.entries : p.is_packed() ? 1 : p.sequences;
  return {entries, p.kv_heads, p.keys, columns};
}

Shape shape_of_new(const AttentionParams& p, int64_t columns) {
  return {p.key_starts.data ? 1 : p.sequences, p.kv_heads, p.cache.new_keys, columns};
}

Lines lines_of(const TensorRef& tensor, const Shape& shape) {
  const MatrixRef matrix{.data = tensor.data,
                         .row_stride = tensor.row_stride,
                         .column_stride = tensor.column_stride,
                         .dtype = tensor.dtype,
                         .batch_strides = {tensor.entry_stride, tensor.head_stride}};
  if (shape.is_empty()) return Lines::of(matrix, 0, shape.columns, 'r', {1, 1});
  return Lines::of(matrix, tensor.row_stride ? shape.rows : 1, shape.columns, 'r',
                   {shape.entries, shape.heads});
}

bool has_vector_rows(const TensorRef& tensor, const Shape& shape) {
  const Lines lines = lines_of(tensor, shape);
  const auto is_below = [&](int64_t stride, int64_t bytes) {
    return stride >= 0 && stride < bytes / lines.element_bytes;
  };
  return !shape.is_empty() && lines.length % lines.vector_length() == 0 &&
         is_below(lines.pitch, kRowStrideLimit) && is_below(lines.batch_strides[0], kStrideLimit) &&
         is_below(lines.batch_strides[1], kStrideLimit) && lines.start_aligned();
}

void mark_vector_rows(TensorRef& tensor, const Shape& shape) {
  tensor.has_vector_rows = has_vector_rows(tensor, shape);
  if (tensor.has_vector_rows) tensor = tensor_of(lines_of(tensor, shape), shape);
}

TensorRef tensor_of(const Lines& lines, const Shape& shape) {
  return {.data = const_cast<void*>(lines.data),
          .entry_stride = lines.batch_strides[0],
          .head_stride = lines.batch_strides[1],
          .row_stride = lines.count < shape.rows ? 0 : lines.pitch,
          .column_stride = 1,
          .dtype = lines.dtype,
          .has_vector_rows = 1};
}

Extent extent_of(const char* name, const TensorRef& tensor, const Shape& shape, bool writable) {
  return {name,
          tensor.data,
          size_of(tensor.dtype),
          writable,
          4,
          {shape.entries, shape.heads, shape.rows, shape.columns},
          {tensor.entry_stride, tensor.head_stride, tensor.row_stride, tensor.column_stride}};
}

}  // namespace ckt::attention_detail
