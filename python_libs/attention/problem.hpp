// What the three attention operations share, from Python's objects to what the library is told.
#pragma once

#include "ckt/host/attention.hpp"
#include "descales.hpp"
#include "indices.hpp"
#include "options.hpp"
#include "terms.hpp"

namespace ckt::python {

class AttentionProblem {
 public:
  // `params` is what this fills in. The call has yet to read its first array.
  AttentionProblem(const AttentionArguments& given, AttentionParams& params, TypeSet types);
  AttentionProblem(const AttentionProblem&) = delete;

  // The steps, in their order. The caller has read q, k and v, and set `params.has_cache`.
  void read_sizes(Inputs& inputs);
  // A cache sets `reach.keys` between these two.
  void read_options(Inputs& inputs, const Whereabouts& where, const char* op);
  // These two are for the forward pass.
  void prepare_results(Inputs& inputs, nb::handle given_out);
  nb::object deliver(const Call& call) const;
  // Without the GIL, once every array is where the kernels will find it.
  void point_at_arrays(Uploads& uploads);

  struct Shape {
    int64_t sizes[4];
    size_t rank;

    operator std::span<const int64_t>() const { return {sizes, rank}; }
  };
  Shape out_shape() const;
  Shape lse_shape() const;

  const AttentionArguments& given;
  AttentionParams& params;
  AttentionOptions options;
  Tensor q, k, v, out;
  Array lse{{DType::fp32}};
  Boundaries query_starts, key_starts;
  Reach reach;
  Bias bias;
  PerHead sinks;

 private:
  void require_matching_tensors() const;
  void read_packing(Inputs& inputs);

  PerHead slopes_;
  Seed seed_;
  Descales descales_;
  bool returns_lse_ = false;
};

}  // namespace ckt::python
