// The direct kernel's copy of the source. Each lane is one column of the result, of whichever
// group, and holds its own group's channels: all of them in turn, or only one if groups rotate. So
// no lane multiplies another group's values.
#pragma once

#include "ckt/cpu/conv/source.hpp"

namespace ckt::cpu::CKT_CPU_ISA::conv {

CKT_INLINE bool rotates_groups(const ConvView& view) {
  return cpu::rotates_groups(view.channels, view.columns, kLanes);
}

// For one slab: by z tap, plane and slot along y, plane along x, channel, and slot along x.
class DirectPatch {
 public:
  DirectPatch(const ConvView& view, const ConvPhase& phase, const Box& box)
      : view_(view),
        phase_(phase),
        box_(box),
        channels_(rotates_groups(view) ? 1 : view.channels),
        y_planes_(phase.y.planes(box.height)),
        x_planes_(phase.x.planes(box.width)),
        y_slots_(phase.y.slots(box.height)),
        x_slots_(phase.x.slots(box.width)),
        line_stride_(x_planes_ * channels_ * x_slots_ * kLanes) {}

  // In floats, with the room that fill() needs for itself.
  CKT_INLINE int64_t size() const {
    return lines() * line_stride_ + (x_planes_ * x_slots_ * channels_ + 1) * kLanes;
  }
  CKT_INLINE int64_t line_stride() const { return line_stride_; }

  // Where the box's first pixel finds each tap's channels.
  void find_offsets(int32_t* offsets) const {
    for (int32_t z = 0; z < phase_.z.count; ++z) {
      for (int32_t y = 0; y < phase_.y.count; ++y) {
        const int64_t line =
            (z * y_planes_ + y % y_planes_) * y_slots_ + y / y_planes_ * phase_.y.shift;
        for (int32_t x = 0; x < phase_.x.count; ++x) {
          const int64_t slot =
              x % x_planes_ * channels_ * x_slots_ + x / x_planes_ * phase_.x.shift;
          for (int64_t channel = 0; channel < channels_; ++channel) {
            *offsets++ = line * line_stride_ + (slot + channel * x_slots_) * kLanes;
          }
        }
      }
    }
  }

  // What fill() will read for all these columns.
  void add_to(Fetches& fetches, const Columns& columns) const {
    for_each_line(columns, [&](const SourceLine& line) {
      add_line(fetches, view_, phase_.x, box_, line, 0, phase_.x.count - 1);
    });
  }

  // For at most a vector of columns.
  void fill(const Columns& columns, float* patch) const {
    const PhaseAxis& axis = phase_.x;
    const int64_t channels = channels_of(columns), pitch = round_up(channels, kLanes);
    // Channels-first pixels are transposed once for all the planes.
    const bool reads_planes_together = x_planes_ > 1 && x_planes_ == axis.step &&
                                       axis.source_step == 1 && view_.source.channel_stride != 1;
    const bool keeps_lanes = channels_ == 1 && view_.columns == view_.channels;
    const bool is_read_in_place = keeps_lanes && !reads_planes_together;
    Integers firsts = {};
    for (int lane = 0, place = columns.first % view_.columns, first = 0; lane < columns.count;
         ++lane) {
      firsts[lane] = keeps_lanes ? lane : first;
      if (++place == view_.columns) place = 0, first += view_.channels;
    }
    float* const staging = patch + lines() * line_stride_;
    const int64_t together = reads_planes_together ? x_planes_ : 1;
    for_each_line(columns, [&](const SourceLine& line) {
      for (int64_t plane = 0; plane < x_planes_; plane += together) {
        read_pixels(view_, line, axis.source_of(box_.x, plane),
                    reads_planes_together ? 1 : axis.step, together * x_slots_,
                    {is_read_in_place ? patch : staging, pitch});
        for (int64_t i = 0; i < together; ++i, patch += channels_ * x_slots_ * kLanes) {
          if (is_read_in_place) continue;
          spread(staging + i * pitch, together * pitch, firsts, channels - channels_, patch);
        }
      }
    });
  }

 private:
  CKT_INLINE int64_t lines() const { return phase_.z.count * y_planes_ * y_slots_; }

  // Of all the groups that these columns are in.
  CKT_INLINE int64_t channels_of(const Columns& columns) const {
    const int64_t last = (columns.first + columns.count - 1) / view_.columns;
    return (last - columns.first / view_.columns + 1) * view_.channels;
  }

  template <class Action>
  CKT_INLINE void for_each_line(const Columns& columns, const Action& action) const {
    const int64_t group = columns.first / view_.columns, channels = channels_of(columns);
    for (int64_t z = 0; z < phase_.z.count; ++z) {
      for (int64_t plane = 0; plane < y_planes_; ++plane) {
        for (int64_t y = box_.y; y < box_.y + y_slots_; ++y) {
          action(line_of(view_, phase_, box_.slab, z, y, plane, group, 0, channels));
        }
      }
    }
  }

  // `firsts` has each lane's first channel in a row, and `last` is the greatest of them.
  CKT_INLINE void spread(const float* rows, int64_t pitch, Integers firsts, int64_t last,
                         float* target) const {
    const int64_t slots = x_slots_;
    for (int64_t channel = 0; channel < channels_; ++channel, target += slots * kLanes) {
      for (int64_t slot = 0; slot < slots; ++slot) {
        const float* const row = rows + slot * pitch + channel;
        store(target + slot * kLanes, last == 0 ? broadcast(*row) : permute(load(row), firsts));
      }
      for (int32_t first = kLanes; first <= last; first += kLanes) {
        for (int64_t slot = 0; slot < slots; ++slot) {
          const Vector later = permute(load(rows + slot * pitch + channel + first), firsts);
          store(target + slot * kLanes, firsts >= first ? later : load(target + slot * kLanes));
        }
      }
    }
  }

  const ConvView& view_;
  const ConvPhase& phase_;
  const Box box_;
  const int64_t channels_;  // Those that each lane holds.
  const int32_t y_planes_, x_planes_;
  const int64_t y_slots_, x_slots_;
  const int64_t line_stride_;
};

}  // namespace ckt::cpu::CKT_CPU_ISA::conv
