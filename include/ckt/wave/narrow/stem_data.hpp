// A stem's backward data. Three channels would leave the matrix unit nearly empty, so a whole row
// of the filter goes there: for one row of dx, a wave sums
//
//   sums[tap of a row, channel][pixel of dy] = over (row of taps, filter) of w * dy
//
// and then adds up, for each element of dx, the taps that land on it. No product is a zero's.
#pragma once

#include "ckt/arch/predicated.hpp"
#include "ckt/wave/narrow/results.hpp"
#include "ckt/wave/narrow/weight_rows.hpp"

namespace ckt::narrow {

template <class Config>
struct StemData {
  using Params = StemDataPlan;
  using Element = typename Config::Element;
  using Unit = arch::MatrixUnit<Element, Element, kFragment, kStripDepth>;
  using Operand = arch::Words<Unit::kBytes>;
  using Vector = arch::Words<kVectorBytes>;
  using Weights = WeightRows<Unit, kStripDepth>;

  static constexpr int kRowFragments = kStripPairs / kFragment;
  static constexpr int kColumnFragments = kStripPixels / kFragment;
  static constexpr int kWaves = Config::threads / arch::kWaveSize;
  static constexpr int kVector = kVectorBytes / sizeof(Element);
  static constexpr int kVectors = Unit::kBytes / kVectorBytes;  // Of a lane, in a step.
  static constexpr int kVectorsPerStep = kStripDepth / kVector;

  // On CDNA neighbouring lanes park vectors in neighbouring rows, which an odd number of vectors
  // between them spreads over the banks. A batch then runs over into the next row.
  static constexpr int kPitch = kStripPitch - (arch::kWaveSize == 64) * kVectorBytes;

  using Sums = arch::Vector<float, Unit::kValues>[kRowFragments][kColumnFragments];

  // Neighbouring waves take neighbouring rows, and so find much of dy in the first-level cache.
  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    load_weights(plan, lds);
    arch::block_barrier();
    const uint32_t parking = plan.sums_start + arch::wave_index() * (plan.pairs + 1) * kStripPitch;
    CKT_KEEP_ROLLED
    for (uint32_t index = arch::block_index() * kWaves + arch::wave_index();
         index < plan.items.count; index += plan.blocks * kWaves) {
      const Place item = plan.items[index];
      const int32_t own_start = item.row * (kStripPixels - plan.overlap);
      const Place strip{item.image, item.column, own_start - plan.overlap};
      CKT_KEEP_ROLLED
      for (uint32_t phase = 0; phase < plan.down.phases.divisor; ++phase) {
        const int32_t row = strip.row * plan.down.axis.stride + phase;
        if (row >= plan.dx.rows) break;
        Sums sums = {};
        multiply(plan, strip, plan.down.of_phase(phase), sums, lds);
        // Loading ahead leaves no scalar registers to keep these two's sizes in.
        const Params& later = arch::kWaveSize == 64 ? arch::afresh(plan) : plan;
        park(later, strip, sums, parking, lds);
        arch::wave_barrier();
        add_taps(later, {strip.image, row, own_start * plan.stride - plan.pad}, parking, lds);
        arch::wave_barrier();
      }
    }
  }

 private:
  CKT_DEVICE static uint32_t weights_of(const Params& plan, uint32_t step, uint32_t fragment) {
    return (step * plan.row_fragments + fragment) * Weights::kBytes;
  }

  CKT_DEVICE static void load_weights(const Params& plan, arch::Lds lds) {
    const Filter& filter = plan.filter;
    const uint32_t pair = smaller(lane_index() % kStripPairs, plan.pairs - 1);
    const uint32_t column = plan.channels.quotient(pair);
    const Element* first = static_cast<const Element*>(filter.data) +
                           column * filter.column_stride +
                           (pair - column * plan.channels.divisor) * filter.output_stride;
    const uint32_t per_row = plan.steps * kVectorsPerStep;
    CKT_KEEP_ROLLED
    for (uint32_t index = arch::thread_index() / kStripPairs; index < filter.rows * per_row;
         index += Config::threads / kStripPairs) {
      const uint32_t row = index / per_row;
      const int32_t input = (index - row * per_row) * kVector;
      const auto weights = math::load_elements<Element, kVector>(
          first + row * filter.row_stride + input * filter.input_stride, filter.input_stride,
          filter.inputs - input, false);
      Weights::template store<4>(lds, weights_of(plan, index / kVectorsPerStep, pair / kFragment),
                                 pair % kFragment, index % kVectorsPerStep * 4,
                                 bit_cast<Vector>(weights));
    }
  }

  // Pixels beyond dy read its edge, and are dropped later.
  CKT_DEVICE static void multiply(const Params& plan, Place strip, const map::TapRun& taps,
                                  Sums& sums, arch::Lds lds) {
    const Tensor& dy = plan.dy;
    const int lane = lane_index();
    const int32_t first_column = smaller(larger(strip.column, 0), dy.columns - 1);
    uint32_t pixels[kColumnFragments][Unit::kRowsB];
    CKT_UNROLL
    for (int n = 0; n < kColumnFragments; ++n) {
      CKT_UNROLL
      for (int i = 0; i < Unit::kRowsB; ++i) {
        const int32_t column = strip.column + n * kFragment + Unit::b_row(lane, i);
        pixels[n][i] = (smaller(larger(column, 0), dy.columns - 1) - first_column) *
                       dy.column_stride * sizeof(Element);
      }
    }
    if constexpr (arch::kWaveSize == 64)
      return multiply_ahead(plan, strip, taps, first_column, pixels, sums, lds);
    CKT_KEEP_ROLLED
    for (int32_t tap = 0; tap < taps.count; ++tap) {
      const int32_t row = taps.origin + strip.row + tap * taps.source_step;
      if (uint32_t(row) >= uint32_t(dy.rows)) continue;
      const Element* line = pixel_of<Element>(dy, {strip.image, row, first_column});
      const uint32_t first_step = (taps.first + tap * taps.filter_step) * plan.steps;
      CKT_KEEP_ROLLED
      for (int32_t step = 0; step < plan.steps; ++step) {
        Operand b[kColumnFragments][Unit::kRowsB];
        load_pixels(plan, line, pixels, step, b);
        multiply_step(plan, first_step + step, b, sums, lds);
      }
    }
  }

  // The same with each step's pixels loaded a step ahead, as CDNA has few waves to hide the wait.
  CKT_DEVICE static void multiply_ahead(const Params& plan, Place strip, const map::TapRun& taps,
                                        int32_t first_column,
                                        const uint32_t (&pixels)[kColumnFragments][Unit::kRowsB],
                                        Sums& sums, arch::Lds lds) {
    const auto row_of = [&](int32_t tap) {
      return taps.origin + strip.row + tap * taps.source_step;
    };
    const auto is_outside = [&](int32_t tap) {
      return uint32_t(row_of(tap)) >= uint32_t(plan.dy.rows);
    };
    int32_t tap = 0, end = taps.count;
    CKT_KEEP_ROLLED
    while (tap < end && is_outside(tap)) ++tap;
    CKT_KEEP_ROLLED
    while (tap < end && is_outside(end - 1)) --end;
    if (tap == end) return;

    const Element* line = pixel_of<Element>(plan.dy, {strip.image, row_of(tap), first_column});
    const int64_t line_step = int64_t{taps.source_step} * plan.dy.row_stride;
    uint32_t first_step = (taps.first + tap * taps.filter_step) * plan.steps;
    int32_t rows = end - tap, left = rows * plan.steps, step = 0;
    // Returns the step of the weights. Past the end it repeats a load, and so needs no branch.
    const auto load_next = [&](Operand(&b)[kColumnFragments][Unit::kRowsB]) {
      load_pixels(plan, line, pixels, step, b);
      arch::schedule_fence();
      const uint32_t weights = first_step + step;
      if (++step == plan.steps) {
        step = 0;
        line += --rows > 0 ? line_step : 0;
        first_step += taps.filter_step * plan.steps;
      }
      return weights;
    };
    Operand even[kColumnFragments][Unit::kRowsB], odd[kColumnFragments][Unit::kRowsB];
    uint32_t of_even = load_next(even);
    CKT_KEEP_ROLLED
    for (; left >= 2; left -= 2) {
      const uint32_t of_odd = load_next(odd);
      multiply_step(plan, of_even, even, sums, lds);
      of_even = load_next(even);
      multiply_step(plan, of_odd, odd, sums, lds);
    }
    if (left == 1) multiply_step(plan, of_even, even, sums, lds);
  }

  CKT_DEVICE static void multiply_step(const Params& plan, uint32_t step,
                                       const Operand (&b)[kColumnFragments][Unit::kRowsB],
                                       Sums& sums, arch::Lds lds) {
    CKT_UNROLL
    for (int m = 0; m < kRowFragments; ++m) {
      if (m >= plan.row_fragments && m > 0) break;
      Operand a[Unit::kRowsA];
      Weights::load(a, lds, weights_of(plan, step, m));
      CKT_UNROLL
      for (int n = 0; n < kColumnFragments; ++n) Unit::multiply(a, b[n], sums[m][n]);
    }
  }

  CKT_DEVICE static void load_pixels(const Params& plan, const Element* line,
                                     const uint32_t (&pixels)[kColumnFragments][Unit::kRowsB],
                                     int32_t step, Operand (&b)[kColumnFragments][Unit::kRowsB]) {
    constexpr int kPixels = kColumnFragments * Unit::kRowsB;
    CKT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int32_t input =
          step * kStripDepth + (Unit::k_group(lane_index()) * kVectors + v) * kVector;
      const bool exists = input < plan.filter.inputs;
      const char* first = reinterpret_cast<const char*>(line + (exists ? input : 0));
      Vector vectors[kPixels];
      CKT_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        const char* address = first + pixels[i / Unit::kRowsB][i % Unit::kRowsB];
        vectors[i] = arch::global_load(reinterpret_cast<const Vector*>(address));
      }
      if (CKT_RARELY(!exists)) {
        arch::keep_branch();
        CKT_UNROLL
        for (Vector& vector : vectors) vector = Vector{};
      }
      CKT_UNROLL
      for (int i = 0; i < kPixels * 4; ++i) {
        b[i / 4 / Unit::kRowsB][i / 4 % Unit::kRowsB][4 * v + i % 4] = vectors[i / 4][i % 4];
      }
    }
  }

  CKT_DEVICE static void park(const Params& plan, Place strip, const Sums& sums, uint32_t start,
                              arch::Lds lds) {
    constexpr int kParked = smaller(Unit::kRun, 4);
    const int lane = lane_index();
    CKT_UNROLL
    for (int m = 0; m < kRowFragments; ++m) {
      CKT_UNROLL
      for (int e = 0; e < Unit::kValues; e += kParked) {
        if (m * kFragment + Unit::a_row(0, Unit::held_row(e)) >= plan.pairs) continue;
        const int pair = m * kFragment + Unit::a_row(lane, Unit::held_row(e));
        CKT_UNROLL
        for (int n = 0; n < kColumnFragments; ++n) {
          const int pixel = n * kFragment + Unit::column(lane, e);
          Array<float, kParked> values;
          CKT_UNROLL
          for (int i = 0; i < kParked; ++i) {
            const bool exists = uint32_t(strip.column + pixel + i) < uint32_t(plan.dy.columns);
            values[i] = exists ? sums[m][n][e + i] : 0.0f;
          }
          arch::lds_store_if<4 * kParked>(pair < plan.pairs, lds, start + pair * kPitch + pixel * 4,
                                          bit_cast<arch::Words<4 * kParked>>(values));
        }
      }
    }
  }

  // `corner` is the first pixel of dx that the strip has all the taps of. It may be padding. A lane
  // keeps one phase and channel, and takes it for several pixels of dy at once. For a tap that it
  // lacks it reads the spare row after the last pair's, and drops that.
  CKT_DEVICE static void add_taps(const Params& plan, Place corner, uint32_t start, arch::Lds lds) {
    const int32_t period = plan.period.divisor, abreast = plan.period.quotient(arch::kWaveSize);
    const int32_t team = plan.period.quotient(lane_index());
    const int32_t pair = lane_index() - team * period, phase = plan.channels.quotient(pair);
    const int32_t count = kStripPixels - plan.overlap;
    Element* line = pixel_of<Element>(plan.dx, corner) +
                    (pair - phase * plan.channels.divisor) * plan.dx.channel_stride;
    CKT_KEEP_ROLLED
    for (int32_t first = 0; first < count; first += kStripBatch * abreast) {
      const int32_t first_pixel = first + team * kStripBatch;
      uint32_t place = start + (plan.overlap + smaller(first_pixel, count)) * 4;
      float totals[kStripBatch] = {};
      CKT_KEEP_ROLLED
      for (int32_t tap = 0; tap <= plan.overlap; ++tap, place -= 4) {
        const int32_t row = smaller(pair + tap * period, plan.pairs);
        CKT_UNROLL
        for (int i = 0; i < kStripBatch; ++i) {
          const float sum = bit_cast<float>(arch::lds_load<4>(lds, place + row * kPitch + 4 * i));
          if (row < plan.pairs) totals[i] += sum;
        }
      }
      const int32_t room = team < abreast ? count - first_pixel : 0;
      int32_t column = first_pixel * plan.stride + phase;
      Element* element = line + int64_t{column} * plan.dx.column_stride;
      CKT_UNROLL
      for (int i = 0; i < kStripBatch; ++i) {
        if ((i < room) & (uint32_t(corner.column + column) < uint32_t(plan.dx.columns))) {
          arch::global_store(element, arch::from_float<Element>(totals[i]));
        }
        column += plan.stride;
        element += plan.stride * plan.dx.column_stride;
      }
    }
  }
};

}  // namespace ckt::narrow
