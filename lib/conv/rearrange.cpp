// The launches and the cost of a tensor's copy.
#include <algorithm>
#include <bit>
#include <cstdlib>

#include "ckt/core/rearrange_params.hpp"
#include "cost_constants.hpp"
#include "tensors.hpp"

namespace ckt::conv_detail {
namespace {

// A cache line of each row.
constexpr int64_t kUsualTileWidth = 8;

// Its rows' dimensions are yet to be set.
RearrangeParams::Side side_of(const Tensor& tensor) {
  return {.data = tensor.data,
          .group_stride = tensor.group_stride,
          .channel_stride = tensor.channel_stride,
          .channels = tensor.channels,
          .has_vectors = tensor.has_vectors()};
}

// Merges the dimensions that follow on in both tensors.
void set_rows(RearrangeParams& params, const Tensor& from, const Tensor& to) {
  int64_t sizes[RearrangeParams::kMaxRank] = {1, 1, 1, 1};
  int64_t* const read = params.source.row_strides;
  int64_t* const written = params.destination.row_strides;
  const auto append = [&](int64_t size, int64_t from_stride, int64_t to_stride) {
    if (size == 1) return;
    const int last = params.rank - 1;
    if (last >= 0 && from_stride == sizes[last] * read[last] &&
        to_stride == sizes[last] * written[last]) {
      sizes[last] *= size;
      return;
    }
    read[params.rank] = from_stride;
    written[params.rank] = to_stride;
    sizes[params.rank++] = size;
  };
  for (int a = kConvAxes - 1; a >= 0; --a) {
    append(to.lengths[a], from.axis_strides[a], to.axis_strides[a]);
  }
  append(to.entries, from.entry_stride, to.entry_stride);
  for (int d = 0; d < RearrangeParams::kMaxRank - 1; ++d)
    params.row_sizes[d] = FastDivisor::of(sizes[d]);
  for (RearrangeParams::Side* side : {&params.source, &params.destination}) {
    const int64_t apart = side->channels > 1 ? side->channel_stride : side->group_stride;
    side->is_by_rows = std::abs(side->row_strides[0]) < std::abs(apart);
  }
}

void add_grids(Launches& launches, const Kernel& kernel, const Tensor& from, const Tensor& to);

// For more tiles than a grid has blocks: the outermost dimension that can be is cut in two.
void add_halves(Launches& launches, const Kernel& kernel, Tensor from, Tensor to) {
  const auto halve = [&](auto& from_size, auto& to_size, int64_t from_stride, int64_t to_stride) {
    const int64_t all = to_size, half = all / 2;
    from_size = to_size = half;
    add_grids(launches, kernel, from, to);
    from.data = static_cast<char*>(from.data) + half * from_stride * size_of(to.dtype);
    to.data = static_cast<char*>(to.data) + half * to_stride * size_of(to.dtype);
    from_size = to_size = all - half;
    add_grids(launches, kernel, from, to);
  };
  if (to.entries > 1) return halve(from.entries, to.entries, from.entry_stride, to.entry_stride);
  for (int a = 0; a < kConvAxes; ++a) {
    if (to.lengths[a] == 1) continue;
    return halve(from.lengths[a], to.lengths[a], from.axis_strides[a], to.axis_strides[a]);
  }
  // One group's channels always fit.
  halve(from.groups, to.groups, from.group_stride, to.group_stride);
}

void add_grids(Launches& launches, const Kernel& kernel, const Tensor& from, const Tensor& to) {
  if (to.pixels() > 0x1p31) return add_halves(launches, kernel, from, to);
  const auto rows = static_cast<int64_t>(to.pixels());
  const int64_t runs_per_group = ceil_div(to.channels, to.vector_length());
  const int64_t columns = runs_per_group * to.groups;
  const int64_t wanted = std::clamp<int64_t>(RearrangeParams::kRuns / std::bit_ceil<uint64_t>(rows),
                                             kUsualTileWidth, kernel.threads);
  const int64_t width = std::bit_ceil<uint64_t>(smaller(wanted, columns));
  const int64_t abreast = ceil_div(columns, width),
                down = ceil_div(rows, RearrangeParams::kRuns / width);
  if (1.0 * abreast * down > kMaxBlocksPerGrid) return add_halves(launches, kernel, from, to);

  RearrangeParams params;
  params.source = side_of(from);
  params.destination = side_of(to);
  params.rows = static_cast<uint32_t>(rows);
  params.columns = static_cast<uint32_t>(columns);
  params.log2_tile_width = std::countr_zero<uint64_t>(width);
  params.runs_per_group = FastDivisor::of(runs_per_group);
  params.tiles_abreast = FastDivisor::of(abreast);
  set_rows(params, from, to);
  launches.add(kernel, abreast * down, params, !launches.is_empty());
}

}  // namespace

void add_copy(Launches& launches, const Tensor& from, const Tensor& to) {
  if (to.elements() == 0) return;
  const Kernel& kernel =
      launches.helper("rearrange", size_of(to.dtype) == 4 ? DType::fp32 : DType::fp16);
  // Narrow groups would leave most of each run empty.
  const std::optional<Tensor> all_from = as_one_group(from), all_to = as_one_group(to);
  if (from.channels == to.channels && all_from && all_to) {
    return add_grids(launches, kernel, *all_from, *all_to);
  }
  add_grids(launches, kernel, from, to);
}

double copy_seconds(const Machine& machine, const Tensor& from, const Tensor& to) {
  return kCopyLaunchSeconds +
         (from.bytes() + to.bytes()) / (kCopyEfficiency * machine.memory_bytes_per_second);
}

}  // namespace ckt::conv_detail
