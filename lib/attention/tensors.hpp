// A tensor with its sizes: whether kernels can take it in vectors, and which elements it has.
#pragma once

#include "ckt/host/copies.hpp"
#include "request.hpp"

namespace ckt::attention_detail {

struct Shape {
  int64_t entries;
  int64_t heads;
  int64_t rows;
  int64_t columns;

  bool is_empty() const { return !entries || !heads || !rows || !columns; }
};

// Also of dq; and, with `columns`, of out, dout and lse.
Shape shape_of_q(const AttentionParams& problem, int64_t columns);
inline Shape shape_of_q(const AttentionParams& p) { return shape_of_q(p, p.head_size); }
inline Shape shape_of_out(const AttentionParams& p) { return shape_of_q(p, p.v_head_size); }
Shape shape_of_k(const AttentionParams& problem, int64_t columns);
inline Shape shape_of_k(const AttentionParams& p) { return shape_of_k(p, p.head_size); }
inline Shape shape_of_v(const AttentionParams& p) { return shape_of_k(p, p.v_head_size); }
Shape shape_of_new(const AttentionParams& problem, int64_t columns);

// Its rows. A dimension that is broadcast has one entry.
Lines lines_of(const TensorRef& tensor, const Shape& shape);

bool has_vector_rows(const TensorRef& tensor, const Shape& shape);

// Sets `has_vector_rows`. Strides that mean nothing, as their size is one, get convenient values.
void mark_vector_rows(TensorRef& tensor, const Shape& shape);

// The tensor of that shape whose rows are these padded lines.
TensorRef tensor_of(const Lines& copy, const Shape& shape);

Extent extent_of(const char* name, const TensorRef& tensor, const Shape& shape, bool writable);
using ckt::extent_of;

}  // namespace ckt::attention_detail
