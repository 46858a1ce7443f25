// Lengths, boundaries and page tables. The host checks those that it can see, and sends a copy.
#pragma once

#include "ckt/core/attention_params.hpp"
#include "ckt/host/uploads.hpp"
#include "inputs.hpp"

namespace ckt::python {

class Indices {
 public:
  // None leaves them absent.
  void read(Inputs& inputs, const char* argument, nb::handle object);
  // Throws unless they are a vector with an entry for each sequence.
  void require_one_each(int64_t sequences) const;

  bool is_given() const { return array_.source.is_valid(); }
  bool is_known() const { return is_known_; }
  const Array& array() const { return array_; }
  // In row-major order, if they are known.
  int64_t operator[](int64_t index) const { return values_[index]; }

  // Without the GIL. A table's ref steps along a row.
  IndexRef ref(Uploads& uploads);
  int64_t row_stride() const;

 private:
  Array array_{{DType::int32, DType::int64}};
  bool is_known_ = false;
  // A copy, so that what was checked is what runs.
  std::vector<int64_t> values_;
  std::vector<int32_t> narrowed_;
};

// Where packed sequences start.
class Boundaries : public Indices {
 public:
  // They divide the first `rows` rows of `tensor`.
  void read(Inputs& inputs, const char* argument, nb::handle object, const char* tensor,
            int32_t rows);

  int64_t sequences() const { return array().sizes[0] - 1; }
  // These two are for known ones.
  int32_t length(int64_t sequence) const {
    return static_cast<int32_t>((*this)[sequence + 1] - (*this)[sequence]);
  }
  int32_t longest() const;
};

void require_one_count(const Boundaries& one, const Boundaries& other);

}  // namespace ckt::python
