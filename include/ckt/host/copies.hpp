// The copies that every family's planner makes on a GPU: aligned, widened, cleared or uploaded.
#pragma once

#include "ckt/core/gemm_params.hpp"
#include "ckt/host/kernel_table.hpp"

namespace ckt {

KernelTable& copies_table();

// The kernel of `table` for a helper op, which is in no registry, prepared. `op` is a literal.
const Kernel& helper_kernel(KernelTable& table, Device& device, const char* op, DType dtype);

// An operand as lines that run along the dimension that a kernel wants contiguous.
struct Lines {
  const void* data;
  DType dtype;
  int element_bytes;
  int64_t count;
  int64_t length;
  int64_t pitch;  // From line to line, in elements.
  int64_t step;   // Along a line.
  // Size one and stride zero where the operand is broadcast.
  int64_t batch[kBatchRank] = {1, 1};
  int64_t batch_strides[kBatchRank] = {};
  bool is_shuffled = false;
  bool is_padded = false;  // Each line is followed by zeros, up to a whole vector.

  // `order` is a layout letter: 'r' for rows, 'c' for columns. The stride of a dimension of size
  // one means nothing, so it is given the most convenient value.
  static Lines of(const MatrixRef& matrix, int64_t rows, int64_t columns, char order,
                  const int64_t (&batch)[kBatchRank]);

  int vector_length() const { return kVectorBytes / element_bytes; }
  int64_t padded_length() const { return round_up(length, vector_length()); }
  double matrices() const { return 1.0 * batch[0] * batch[1]; }
  double padded_bytes() const { return matrices() * count * padded_length() * element_bytes; }
  // The operand's elements are adjacent across these lines and not along them.
  bool has_other_order() const { return step != 1 && pitch == 1; }
  // Dense lines that start on kVectorBytes.
  bool start_aligned() const;
  // The same, and they do not overlap.
  bool are_aligned() const { return start_aligned() && pitch >= length; }
};

Extent extent_of(const char* name, const Lines& lines, bool writable = false);
Extent extent_of(const char* name, const void* data, size_t bytes, bool writable);

// The lines that `copy_lines` makes of `source`, but for their address. There is always at least
// one line, of at least one vector.
Lines copy_layout(const Lines& source, DType dtype, bool shuffled);
size_t bytes_of_copy(const Lines& copy);

class Copier {
 public:
  Copier(Device& device, Stream stream) : device_(device), stream_(stream) {}

  // The copy's type is the source's, or bf16 for an 8-bit float.
  void copy_lines(const Lines& source, const Lines& copy) const;
  // Both take whole vectors.
  void clear(void* memory, size_t bytes) const;
  void upload(void* memory, const void* source, size_t bytes) const;

 private:
  const Kernel& find(const char* op, DType dtype) const {
    return helper_kernel(copies_table(), device_, op, dtype);
  }

  Device& device_;
  Stream stream_;
};

}  // namespace ckt
