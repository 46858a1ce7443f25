// The arrays that shape scores and probabilities: bias, slopes, sinks and dropout's seed.
#pragma once

#include "ckt/host/uploads.hpp"
#include "inputs.hpp"
#include "tensor.hpp"

namespace ckt::python {

// The lengths that a bias must cover.
struct Reach {
  // Of the longest sequence, or zero where only the device knows.
  int32_t queries = 0;
  int32_t keys = 0;
  // In a plain batch, a bias has these lengths. Otherwise it may have more.
  bool is_exact = false;
};

class Bias {
 public:
  void read(Inputs& inputs, nb::handle object, const AttentionParams& problem, DType operands,
            const Reach& reach);
  const Array& array() const { return array_; }
  BiasRef ref() const;

 private:
  Array array_;
};

// ALiBi's slopes, or the sinks.
class PerHead {
 public:
  void read(Inputs& inputs, const char* argument, nb::handle object, const AttentionParams& problem,
            bool may_differ_by_sequence);
  const Array& array() const { return array_; }
  HeadValues ref(Uploads& uploads) const;

 private:
  Array array_;
  // Of host values for a GPU's tensors.
  std::vector<char> dense_;
};

class Seed {
 public:
  void read(Inputs& inputs, nb::handle object, Dropout& dropout);
  void point_at(Dropout& dropout) const;

 private:
  Array array_{{DType::int64}};
  bool is_on_device_ = false;
};

}  // namespace ckt::python
