#include "offsets.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"
#include "small_arrays.hpp"

namespace ckt::python {

Offsets::Offsets(Call& call, nb::handle object, int64_t groups) {
  read_integers(call, array_, "offsets", object);
  if (array_.rank != 1 || array_.sizes[0] != groups + 1) {
    throw std::invalid_argument(join("offsets has shape ", describe_shape(array_.shape()),
                                     ", but b's ", groups, " groups need (", groups + 1, ",)"));
  }
  if (array_.memory != Backend::cpu) return;
  copy_.resize(groups + 1);
  for (int64_t g = 0; g <= groups; ++g) {
    copy_[g] = static_cast<const int32_t*>(array_.data)[g * array_.strides[0]];
  }
}

void Offsets::require_cover(int64_t rows) const {
  if (array_.sizes[0] == 1 && rows > 0) {
    throw std::invalid_argument(join("b has no groups, but a has ", rows, " rows"));
  }
  if (copy_.empty()) return;
  if (copy_.front() != 0 || copy_.back() != rows) {
    throw std::invalid_argument(join("offsets runs from ", copy_.front(), " to ", copy_.back(),
                                     ", but must run from 0 to a's ", rows, " rows"));
  }
  const auto fall = std::ranges::is_sorted_until(copy_);
  if (fall == copy_.end()) return;
  throw std::invalid_argument(join("offsets[", fall - copy_.begin(), "] is ", *fall,
                                   ", but must be at least the ", fall[-1], " before it"));
}

void Offsets::point_at(GemmParams& problem) const {
  problem.offsets = copy_.empty() ? static_cast<const int32_t*>(array_.data) : copy_.data();
  problem.offsets_stride = copy_.empty() ? array_.strides[0] : 1;
}

void Offsets::upload(GemmParams& problem, Uploads& uploads) const {
  if (copy_.empty()) return;
  problem.offsets =
      static_cast<const int32_t*>(uploads.add(copy_.data(), copy_.size() * sizeof(int32_t)));
}

}  // namespace ckt::python
