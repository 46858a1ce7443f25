// The parts that the plans of `direct` kernels share: tiles, windows, and their places in LDS.
#pragma once

#include "narrow_plans.hpp"

namespace ckt::conv_detail::direct {

// What positions read along one axis: position i, from first + i * step, `span` pixels.
struct Reach {
  int32_t first = 0, step = 1, span = 1;
  narrow::Axis axis = {};

  static Reach of(const ConvAxis& axis, ConvDirection direction);
};

class Builder {
 public:
  Builder(const Layer& layer, narrow::Place tile, Outline& outline)
      : layer_(layer), tile_(tile), outline_(outline) {}

  // The start of that many bytes of LDS.
  uint32_t reserve(double bytes);

  narrow::Tiling tiling(int64_t jobs, int blocks);

  // A block takes `groups` runs of `channels`, and gives a pixel `pixel_bytes`. It writes a whole
  // `multiple` of pixels.
  struct Layout {
    int groups, channels, pixel_bytes;
    int multiple = 1;
    bool has_odd_width = false;
    // Where the kernel fetches ahead, rows are padded until those `rows_apart` lie as far round the
    // banks as columns that are `columns_apart`. With none, they are not padded.
    int rows_apart = 0, columns_apart = 0;
  };
  narrow::Window window(const narrow::Tensor& tensor, const Reach& down, const Reach& across,
                        const Layout& layout);

  // Waves take turns at `items`, each of that work.
  void share_out(double items, double instructions, double lds_bytes, double matrix_flops = 0);

 private:
  void pad(narrow::Window& window, const Layout& layout);

  const Layer& layer_;
  narrow::Place tile_;
  Outline& outline_;
};

}  // namespace ckt::conv_detail::direct
