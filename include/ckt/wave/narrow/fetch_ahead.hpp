// CDNA's way through a block's tiles. It has few waves to hide a wait, but registers to spare, so
// the next tile's windows are on their way into those while this tile is multiplied.
#pragma once

#include "ckt/arch/predicated.hpp"
#include "ckt/wave/narrow/window.hpp"

namespace ckt::narrow {

// As many of a window's slots as the block's registers hold.
template <class Config>
class WindowBatch : WindowLoader<Config> {
  using Loader = WindowLoader<Config>;
  using Element = typename Config::Element;

 public:
  static constexpr uint32_t kSlots = Config::loads_in_flight * Config::threads;

  CKT_DEVICE void load_vectors(const Window& window, Place origin, Slice slice,
                               uint32_t first_slot) {
    const Place corner = Loader::corner_of(window, origin);
    const arch::Buffer buffer{Loader::first_of(window, corner, slice), Loader::kOutside};
    const uint32_t channels = slice.groups * slice.channels;
    for_each_slot(window, first_slot, [&](uint32_t slot, Held& held) {
      held = arch::buffer_load(buffer, Loader::vector_offset(window, corner, channels, slot));
    });
  }

  CKT_DEVICE void gather_pieces(const Window& window, Place origin, Slice slice,
                                uint32_t first_slot) {
    const Place corner = Loader::corner_of(window, origin);
    const auto gather =
        Loader::gatherer(window, corner, Loader::first_of(window, corner, slice), slice);
    for_each_slot(window, first_slot, [&](uint32_t slot, Held& held) {
      const auto piece = gather(slot);
      CKT_UNROLL
      for (int i = 0; i < Loader::kPiece; ++i) held[i] = piece.elements[i];
    });
  }

  CKT_DEVICE void store(const Window& window, uint32_t first_slot, arch::Lds lds) {
    // One wait for all, lest the compiler fear that a skipped slot's load is still in flight.
    CKT_UNROLL
    for (Held& held : held_) arch::compute_now(held);
    for_each_slot(window, first_slot, [&](uint32_t slot, const Held& held) {
      const uint32_t pixel = window.slots.quotient(slot);
      const uint32_t index = slot - pixel * window.slots.divisor;
      const Place at = window.pixels[pixel];
      const uint32_t start = window.start + at.image * window.image_bytes +
                             at.row * window.row_bytes +
                             window.column_offset(at.column, Config::splits_columns);
      const bool exists = slot < window.slot_count;
      if (window.tensor.has_vectors) {
        store_vector(exists, lds, start + index * kVectorBytes, held);
      } else {
        arch::lds_store_if<kPieceBytes>(exists, lds, start + index * kPieceBytes, packed(held));
      }
    });
  }

 private:
  // A vector, or the elements of a piece.
  using Held = arch::Words<kVectorBytes>;

  template <class Body>
  CKT_DEVICE void for_each_slot(const Window& window, uint32_t first_slot, Body body) {
    const uint32_t of_wave = first_slot + arch::wave_index() * arch::kWaveSize;
    CKT_UNROLL
    for (int i = 0; i < Config::loads_in_flight; ++i) {
      const uint32_t slot = of_wave + i * Config::threads;
      if (slot < window.slot_count) body(slot + lane_index(), held_[i]);
    }
  }

  CKT_DEVICE static arch::Words<kPieceBytes> packed(const Held& held) {
    typename Loader::Piece piece;
    CKT_UNROLL
    for (int i = 0; i < Loader::kPiece; ++i) piece.elements[i] = held[i];
    return Loader::packed(piece);
  }

  CKT_DEVICE static void store_vector(bool exists, arch::Lds lds, uint32_t address,
                                      const Held& held) {
    if constexpr (Config::skews_window) {
      CKT_UNROLL
      for (int i = 0; i < kVectorBytes / kPieceBytes; ++i) {
        arch::lds_store_if<kPieceBytes>(exists, lds, address + i * kPieceBytes,
                                        arch::Words<kPieceBytes>{held[2 * i], held[2 * i + 1]});
      }
    } else {
      arch::lds_store_if<kVectorBytes>(exists, lds, address, held);
    }
  }

  Held held_[Config::loads_in_flight] = {};
};

struct Source {
  const Window& window;
  Slice slice;
};

// Calls stage(origin) and, after a barrier, compute(origin), with the tile's windows in LDS. A
// window of several batches has only its first loaded during the tile before. Only the first window
// is gathered ahead, as the compiler has a gather wait for all earlier loads.
template <class Config, int kCount, class Stage, class Compute>
CKT_DEVICE void for_each_tile(const Tiling& tiling, Worker worker, const Source (&sources)[kCount],
                              arch::Lds lds, Stage stage, Compute compute) {
  uint32_t tile = worker.index, first_slot = 0;
  CKT_KEEP_ROLLED
  while (true) {
    const bool is_left = tile < tiling.tiles.count;
    WindowBatch<Config> batches[kCount];
    if (is_left) {
      const Place origin = arch::afresh(tiling).origin(tile);
      CKT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const Window& window = arch::afresh(sources[i].window);
        if (window.tensor.has_vectors) {
          batches[i].load_vectors(window, origin, sources[i].slice, first_slot);
        } else if (i == 0) {
          batches[i].gather_pieces(window, origin, sources[i].slice, first_slot);
        }
      }
    }
    if (first_slot == 0 && tile != worker.index) {
      const Place origin = arch::afresh(tiling).origin(tile - tiling.workers);
      stage(origin);
      arch::block_barrier();
      compute(origin);
      arch::block_barrier();
    }
    if (!is_left) return;
    uint32_t slots = 0;
    CKT_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Window& window = arch::afresh(sources[i].window);
      if (i > 0 && !window.tensor.has_vectors) {
        batches[i].gather_pieces(window, tiling.origin(tile), sources[i].slice, first_slot);
      }
      batches[i].store(window, first_slot, lds);
      slots = larger(slots, window.slot_count);
    }
    first_slot += WindowBatch<Config>::kSlots;
    if (first_slot >= slots) first_slot = 0, tile += tiling.workers;
  }
}

template <class Config, class Compute>
CKT_DEVICE void for_each_tile(const Tiling& tiling, Worker worker, Source source, arch::Lds lds,
                              Compute compute) {
  for_each_tile<Config>(tiling, worker, {source}, lds, [](Place) {}, compute);
}

}  // namespace ckt::narrow
