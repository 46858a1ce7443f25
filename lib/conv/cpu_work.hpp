// A convolution as the CPU's kernels take it: its view, phases, chunks and boxes.
#pragma once

#include <vector>

#include "ckt/cpu/conv/tasks.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "request.hpp"

namespace ckt::conv_detail {

// The same sums over as few and as long axes as the strides allow, the unused ones first. A dense
// 1x1 convolution becomes one line of pixels, and so a plain GEMM.
ConvParams with_fewest_axes(const ConvParams& problem);

// It points to the problem.
cpu::ConvView view_of(const ConvParams& problem);

// By group, filter, tap and channel, with no address.
ImageRef dense_filter_of(const ConvParams& problem);

// Whether the packed kernel does: see ConvView.
inline bool folds_taps(const ConvParams& p) {
  constexpr int64_t kMostReach = 32;
  const ConvAxis& x = p.axes[2];
  return p.direction == ConvDirection::backward_data && p.channels <= cpu::kMostFoldedChannels &&
         x.filter > 1 && int64_t{x.filter - 1} * x.dilation <= kMostReach;
}

// Those that have taps. Only backward data has more than one.
std::vector<cpu::ConvPhase> phases_of(const ConvParams& problem);

// Each has at most `most_words` for a tap along y, and if it can, `wanted_words` for all of them.
std::vector<cpu::Chunk> chunks_of(const cpu::ConvKernel& kernel, const cpu::ConvView& view,
                                  const std::vector<cpu::ConvPhase>& phases, int64_t most_words,
                                  int64_t wanted_words);

// Even boxes of at most so many pixels and slabs, in which a line counts in whole `width_unit`s.
cpu::BoxGrid grid_of(const cpu::ConvView& view, const std::vector<cpu::ConvPhase>& phases,
                     int64_t most_pixels, int64_t most_slabs, int64_t width_unit = 1);

// Boxes whose copy of the source stays in cache.
cpu::BoxGrid direct_grid_of(const cpu::ConvKernel& kernel, const cpu::ConvView& view,
                            const std::vector<cpu::ConvPhase>& phases);

// Cuts the columns of each group into parts.
struct ColumnParts {
  // At most `parts` in a group, each of whole `unit`s.
  ColumnParts(const cpu::ConvKernel& kernel, const cpu::ConvView& view, int64_t parts,
              int64_t unit);

  int64_t count() const { return groups * in_group; }
  cpu::Columns operator[](int64_t index) const {
    const int64_t first = index % in_group * each;
    return {index / in_group, first, smaller(each, columns - first)};
  }

  int64_t groups, columns, each, in_group;
};

// The threads that so many cycles are worth.
int threads_for(double cycles);

template <class Task>
void run_on(int threads, int64_t count, const Task& task) {
  // Small tasks go many at a time.
  const int64_t batches = threads == 1 ? 1 : smaller<int64_t>(count, 64 * threads);
  cpu::parallel_for(batches, [&](int64_t batch) {
    const int64_t first = count / batches * batch + smaller(batch, count % batches);
    const int64_t end = first + count / batches + (batch < count % batches);
    for (int64_t index = first; index < end; ++index) task(index);
  });
}

// Roughly, on one thread.
inline double cycles_of_work(const cpu::ConvKernel& kernel, const ConvParams& p) {
  const double weights = taps_of(p) * p.groups * p.channels * p.filters;
  const double images = (input_pixels(p) * p.channels + output_pixels(p) * p.filters) * p.groups;
  return output_pixels(p) * weights / kernel.rate + (images + weights) / 2;
}

// Forward and backward data, with products to sum.
void convolve_on_cpu(const cpu::ConvKernel& kernel, const ConvParams& problem);
// Gives every element of the result the value of an empty sum.
void write_empty_sums(const cpu::ConvKernel& kernel, const ConvParams& problem);

// It does not depend on the threads, as the result's bits depend on it.
int32_t automatic_weight_splits(const ConvParams& problem);
void sum_weights_on_cpu(const cpu::ConvKernel& kernel, const ConvParams& problem, int32_t splits);

}  // namespace ckt::conv_detail
