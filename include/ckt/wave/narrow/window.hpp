// Brings a tile's pixels, with their halo, into LDS.
#pragma once

#include "ckt/math/runs.hpp"
#include "ckt/wave/narrow/plans.hpp"

namespace ckt::narrow {

// The channels of a job: `groups` runs, one after another in the tensor.
struct Slice {
  int32_t first, groups, channels;
};

struct Worker {
  uint32_t job, index;

  CKT_DEVICE static Worker of(const Tiling& tiling) {
    const uint32_t index = tiling.jobs.quotient(arch::block_index());
    return {arch::block_index() - index * tiling.jobs.divisor, index};
  }
};

CKT_DEVICE int lane_index() { return arch::thread_index() % arch::kWaveSize; }

CKT_DEVICE int64_t offset_of(const Tensor& tensor, Place place) {
  return uint32_t(place.image) * tensor.image_stride + int64_t{place.row} * tensor.row_stride +
         int64_t{place.column} * tensor.column_stride;
}

template <class T>
CKT_DEVICE T* pixel_of(const Tensor& tensor, Place place) {
  return static_cast<T*>(tensor.data) + offset_of(tensor, place);
}

template <class Config>
class WindowLoader {
 public:
  using Element = typename Config::Element;

  // A barrier must lie between the last reads of the window and this.
  CKT_DEVICE static void start(const Window& window, Place origin, Slice slice, arch::Lds lds) {
    const Place corner = corner_of(window, origin);
    const Element* first = first_of(window, corner, slice);
    if (window.tensor.has_vectors) {
      load_vectors(window, corner, first, slice.groups * slice.channels, lds);
    } else {
      copy<kPieceBytes>(window, lds, gatherer(window, corner, first, slice));
    }
  }

  CKT_DEVICE static void wait() {
    // The count depends on Config only so that targets which lack the function never name it.
    if constexpr (Config::loads_async) arch::wait_for_async_loads<0 * Config::threads>();
    arch::block_barrier();
  }

 protected:
  static constexpr int kVector = kVectorBytes / sizeof(Element);
  static constexpr int kPiece = kPieceBytes / sizeof(Element);
  // Loads that a lane has in flight, where they pass through registers.
  static constexpr int kBatch = Config::loads_in_flight;
  static constexpr uint32_t kOutside = 1u << 31;

  struct Slot {
    uint32_t index;   // Within its pixel.
    uint32_t offset;  // The pixel's, in elements.
    bool exists;
  };

  CKT_DEVICE static Place corner_of(const Window& window, Place origin) {
    return {origin.image, origin.row * window.row_step + window.first_row,
            origin.column * window.column_step + window.first_column};
  }

  CKT_DEVICE static const Element* first_of(const Window& window, Place corner, Slice slice) {
    return pixel_of<Element>(window.tensor, corner) + slice.first * window.tensor.channel_stride;
  }

  CKT_DEVICE static Slot find(const Window& window, Place corner, uint32_t slot) {
    const Tensor& tensor = window.tensor;
    const uint32_t pixel = window.slots.quotient(slot);
    const Place at = window.pixels[pixel];
    const auto is_below = [](int32_t value, uint32_t end) { return uint32_t(value) < end; };
    return {slot - pixel * window.slots.divisor,
            at.image * uint32_t(tensor.image_stride) + at.row * uint32_t(tensor.row_stride) +
                at.column * uint32_t(tensor.column_stride),
            bool((pixel < window.pixels.count) & is_below(corner.image + at.image, tensor.images) &
                 is_below(corner.row + at.row, tensor.rows) &
                 is_below(corner.column + at.column, tensor.columns))};
  }

  template <int kBytes, class Load>
  CKT_DEVICE static void copy(const Window& window, arch::Lds lds, Load load) {
    CKT_KEEP_ROLLED
    for (uint32_t first = arch::wave_index() * arch::kWaveSize; first < window.slot_count;
         first += kBatch * Config::threads) {
      const uint32_t slot = first + lane_index();
      decltype(load(0)) batch[kBatch];
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) batch[i] = load(slot + i * Config::threads);
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * Config::threads >= window.slot_count) break;
        arch::lds_store<kBytes>(lds, window.start + (slot + i * Config::threads) * kBytes,
                                packed(batch[i]));
      }
    }
  }

  // Elements have a register each until they are stored, lest packing wait for each load in turn.
  struct Piece {
    uint32_t elements[kPiece];
  };

  CKT_DEVICE static arch::Words<16> packed(arch::Words<16> vector) { return vector; }

  CKT_DEVICE static arch::Words<kPieceBytes> packed(const Piece& piece) {
    const auto& at = piece.elements;
    if constexpr (kPiece == 2) {
      return arch::Words<kPieceBytes>{at[0], at[1]};
    } else {
      return arch::Words<kPieceBytes>{arch::pair_halves(at[0], at[1], false),
                                      arch::pair_halves(at[2], at[3], false)};
    }
  }

  CKT_DEVICE static uint32_t vector_offset(const Window& window, Place corner, uint32_t channels,
                                           uint32_t index) {
    const Slot slot = find(window, corner, index);
    const uint32_t channel = slot.index * kVector;
    const uint32_t offset = (slot.offset + channel) * uint32_t{sizeof(Element)};
    return slot.exists & (channel < channels) ? offset : kOutside;
  }

  CKT_DEVICE static void load_vectors(const Window& window, Place corner, const Element* first,
                                      uint32_t channels, arch::Lds lds) {
    const arch::Buffer buffer{first, kOutside};
    const auto source_of = [&](uint32_t slot) {
      return vector_offset(window, corner, channels, slot);
    };
    if constexpr (Config::loads_async) {
      CKT_KEEP_ROLLED
      for (uint32_t slot = arch::wave_index() * arch::kWaveSize; slot < window.slot_count;
           slot += Config::threads) {
        arch::buffer_load_to_lds(buffer, source_of(slot + lane_index()), lds,
                                 window.start + slot * kVectorBytes);
      }
    } else {
      copy<kVectorBytes>(window, lds,
                         [&](uint32_t slot) { return arch::buffer_load(buffer, source_of(slot)); });
    }
  }

  // Gives the function that loads a slot's piece.
  CKT_DEVICE static auto gatherer(const Window& window, Place corner, const Element* first,
                                  Slice slice) {
    using Bits = Conditional<sizeof(Element) == 2, uint16_t, uint32_t>;
    const int64_t stride = window.tensor.channel_stride;
    return [&window, corner, first, slice, stride](uint32_t index) {
      const Slot slot = find(window, corner, index);
      const int32_t group = window.pieces_per_group.quotient(slot.index);
      const int32_t channel = (slot.index - group * window.pieces_per_group.divisor) * kPiece;
      const int32_t count = slot.exists & (group < slice.groups) ? slice.channels - channel : 0;
      const Bits* element = reinterpret_cast<const Bits*>(first) + slot.offset +
                            (group * slice.channels + channel) * stride;
      Piece piece = {};
      CKT_UNROLL
      for (int i = 0; i < kPiece; ++i, element += stride) {
        if (i < count) piece.elements[i] = arch::global_load(element);
      }
      return piece;
    };
  }
};

// Every lane of the block calls this.
CKT_DEVICE void write_zeros(arch::Lds lds, uint32_t start, uint32_t bytes = kVectorBytes) {
  if (arch::wave_index() != 0) return;
  CKT_KEEP_ROLLED
  for (uint32_t first = 0; first < bytes; first += arch::kWaveSize * kVectorBytes) {
    const uint32_t offset = smaller(first + lane_index() * kVectorBytes, bytes - kVectorBytes);
    arch::lds_store<kVectorBytes>(lds, start + offset, arch::Words<kVectorBytes>{});
  }
}

template <int N>
CKT_DEVICE Array<float, N> load_floats(arch::Lds lds, uint32_t address) {
  Array<arch::Words<16>, N / 4> vectors;
  CKT_UNROLL
  for (int i = 0; i < N / 4; ++i) vectors[i] = arch::lds_load<16>(lds, address + 16 * i);
  return bit_cast<Array<float, N>>(vectors);
}

// Two neighbouring channels of a pixel.
template <class T>
CKT_DEVICE Array<float, 2> load_pair(arch::Lds lds, uint32_t address) {
  const auto words = arch::lds_load<2 * sizeof(T)>(lds, address);
  if constexpr (kSameType<T, BFloat16>) {
    return {bit_cast<float>(uint32_t{words[0]} << 16), bit_cast<float>(words[0] & 0xffff0000u)};
  } else {
    return math::widen_run(bit_cast<Array<T, 2>>(words));
  }
}

}  // namespace ckt::narrow
