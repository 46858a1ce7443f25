// Where in global memory each step of depth lies.
//
// The step at the end of the depth, which may be ragged, is fetched first. Later fetches need no
// edge test, and those past the last step give zeros, so main loops prefetch without a branch.
#pragma once

#include "ckt/map/shuffle.hpp"
#include "ckt/wave/config.hpp"

namespace ckt::wave {

// The size of every buffer that has anything in it, and so an offset at which a load gives zeros.
inline constexpr uint32_t kOutside = 1u << 31;

// The rows of an operand that one block reads. For B, a "row" is a column of the result.
template <class T>
struct OperandWindow {
  const T* origin;
  int64_t row_stride;
  int64_t depth_stride;  // Of a shuffled operand, over whole vectors.
  int rows;
  bool is_shuffled;

  // In elements from the origin, where the depth is contiguous and `depth` starts a vector.
  CKT_DEVICE uint32_t vector_at(uint32_t row, uint32_t depth) const {
    const auto pitch = static_cast<uint32_t>(row_stride);
    return is_shuffled ? map::shuffled_index<uint32_t>(row, depth, pitch, kVectorBytes / sizeof(T))
                       : row * pitch + depth;
  }
};

struct Steps {
  int count;         // At least one, even with no depth.
  int ragged_depth;  // Of the last step.

  template <int kDepth>
  CKT_DEVICE static Steps of(int64_t depth) {
    const uint64_t whole = static_cast<uint64_t>(larger<int64_t>(depth - 1, 0)) / kDepth;
    return {arch::uniform(static_cast<int>(whole) + 1), static_cast<int>(depth - whole * kDepth)};
  }
};

// Where each step starts. It is the same in all lanes, and so costs only scalar instructions.
template <class T, int kDepth>
class StepCursor {
 public:
  CKT_DEVICE StepCursor(const OperandWindow<T>& window, Steps steps)
      : next_(window.origin), stride_(window.depth_stride * kDepth), left_(steps.count - 1) {}

  // Valid before the first call of next().
  CKT_DEVICE const T* ragged() const { return next_ + left_ * stride_; }
  CKT_DEVICE bool has_next() const { return left_ > 0; }

  CKT_DEVICE const T* next() {
    const T* step = next_;
    next_ += stride_;
    --left_;
    return step;
  }

 private:
  const T* next_;
  int64_t stride_;
  int left_;
};

// Range-checked 128-bit loads at offsets fixed for the whole depth; only the buffer's base moves.
// The planner sees to it that offsets are below 2^31, and that no vector straddles an edge.
template <class T, int kDepth, int kLoads>
class VectorSource {
 public:
  struct Staged {
    arch::Words<16> vectors[kLoads];
  };

  CKT_DEVICE VectorSource(const OperandWindow<T>& window, Steps steps)
      : cursor_(window, steps), ragged_depth_(steps.ragged_depth) {}

  CKT_DEVICE void place(int load, bool inside, uint32_t element, int depth) {
    offsets_[load] = inside ? element * uint32_t{sizeof(T)} : kOutside;
    ragged_offsets_[load] = depth < ragged_depth_ ? offsets_[load] : kOutside;
  }

  // Calls action(load, buffer, offset) for each load of a step.
  template <bool kFirst, class Action>
  CKT_DEVICE void for_each_load(Action action) {
    const uint32_t bytes = kFirst || cursor_.has_next() ? kOutside : 0;
    const arch::Buffer buffer{kFirst ? cursor_.ragged() : cursor_.next(), bytes};
    CKT_UNROLL
    for (int i = 0; i < kLoads; ++i) action(i, buffer, kFirst ? ragged_offsets_[i] : offsets_[i]);
  }

  template <bool kFirst>
  CKT_DEVICE void fetch(Staged& staged) {
    for_each_load<kFirst>([&](int load, arch::Buffer buffer, uint32_t offset) {
      staged.vectors[load] = arch::buffer_load(buffer, offset);
    });
  }

 private:
  StepCursor<T, kDepth> cursor_;
  int ragged_depth_;
  uint32_t offsets_[kLoads];
  uint32_t ragged_offsets_[kLoads];
};

}  // namespace ckt::wave
