// The steps from q.k to a score, and dropout. Each option is one pass over a column of vectors.
#pragma once

#include "ckt/cpu/attention/operands.hpp"
#include "ckt/math/scores.hpp"

namespace ckt::cpu::CKT_CPU_ISA::attention {

using math::kInfinity;

// The rows in a vector's lanes. Idle lanes repeat the task's last row.
struct RowLanes {
  int32_t query[kLanes];
  int32_t head[kLanes];
  int32_t count;

  CKT_INLINE void set(const AttentionTask& task, int64_t first) {
    count =
        static_cast<int32_t>(larger<int64_t>(smaller<int64_t>(task.end_row - first, kLanes), 0));
    first = smaller(first, task.end_row - 1);
    int next_query = static_cast<int>(first / task.heads);
    int next_head = static_cast<int>(first % task.heads);
    for (int lane = 0; lane < kLanes; ++lane) {
      query[lane] = next_query;
      head[lane] = task.first_head + next_head;
      if (lane + 1 < count && ++next_head == task.heads) next_head = 0, ++next_query;
    }
  }
  CKT_INLINE Integers queries() const { return read_bytes<Integers>(query); }
};

// Of out or dq.
CKT_INLINE void write_rows(const TensorRef& tensor, int size, const AttentionTask& task,
                           const RowLanes& rows, const Matrix& sums, const float* factors) {
  char* const origin = address_of(tensor, task, 0, 0);
  const int64_t bytes = size_of(tensor.dtype);
  char* places[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    places[lane] =
        origin +
        (rows.query[lane] * tensor.row_stride + rows.head[lane] * tensor.head_stride) * bytes;
  }
  write_rows(tensor, places, rows.count, size, sums, factors);
}

// A vector for each of some keys.
struct Column {
  float* data;
  int64_t stride;
  map::Span keys;

  CKT_INLINE float* at(int key) const { return data + (key - keys.begin) * stride; }

  // Replaces each vector with change(key, vector).
  template <class Change>
  CKT_INLINE void update(map::Span some, const Change& change) const {
    const int64_t step = stride;
    float* place = at(some.begin);
    for (int key = some.begin; key < some.end; ++key, place += step) {
      store(place, change(key, load(place)));
    }
  }
};

// The compiler vectorises the scalar functions that every back end shares.
template <class Lanes, class Function>
CKT_INLINE Lanes in_each_lane(Lanes values, const Function& function) {
  decltype(function(values[0])) lanes[kLanes];
  write_bytes(lanes, values);
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = function(lanes[lane]);
  return read_bytes<Lanes>(lanes);
}

CKT_INLINE float factor_at(const Descale& descale, int64_t entry, int head, int row) {
  return *descale.factors.row<const float>(entry, head, row >> descale.row_shift);
}

// Multiplies by the factors of fp8 keys or values, if they have any.
inline void descale_keys(const Descale& descale, const AttentionTask& task, const Column& column) {
  if (!descale.factors.data) return;
  const map::Band& band = task.sequence.band;
  const map::Span seen = common(column.keys, band.keys_of(map::Span{0, band.queries}));
  for_each_run(task, seen, [&](int first, int count, int64_t entry, int row) {
    column.update({first, first + count}, [&](int key, Vector values) {
      return values * factor_at(descale, entry, task.kv_head, row + key - first);
    });
  });
}

CKT_INLINE float scale_of(const AttentionParams& problem) {
  return problem.scale * problem.descale_q.value * problem.descale_k.value;
}

// Whether scores are only a multiple of q.k, by a factor that the exponential can apply.
CKT_INLINE bool has_plain_scores(const AttentionParams& problem) {
  return scale_of(problem) > 1e-30f && scale_of(problem) < 1e30f && problem.softcap == 0 &&
         !problem.bias.values.data && !problem.slopes.data && !problem.descale_q.factors.data &&
         !problem.descale_k.factors.data;
}

__attribute__((noinline)) inline void scale_and_cap(const AttentionTask& task, const RowLanes& rows,
                                                    const Column& column) {
  const AttentionParams& problem = *task.problem;
  const map::Rows& place = task.sequence.q;
  Vector scale = broadcast(scale_of(problem));
  for (int lane = 0; problem.descale_q.factors.data && lane < rows.count; ++lane) {
    scale[lane] *=
        factor_at(problem.descale_q, place.entry, rows.head[lane], place.first + rows.query[lane]);
  }
  descale_keys(problem.descale_k, task, column);
  const float cap = problem.softcap;
  if (cap == 0) return column.update(column.keys, [=](int, Vector dots) { return dots * scale; });
  scale /= cap;
  column.update(column.keys, [=](int, Vector dots) {
    return cap * in_each_lane(dots * scale, [](float x) CKT_CPU_INLINED { return math::tanh(x); });
  });
}

template <class T>
CKT_INLINE Vector load_terms(const T* terms) {
  if constexpr (kSameType<T, int8_t>) {
    const Shorts keeps = sign_extend(read_half_of_bytes(terms));
    return zero_extend(read_bytes<NarrowBits>(&keeps)) != 0 ? Vector{} : broadcast(-kInfinity);
  } else {
    return load(terms);
  }
}

// One row's terms for kLanes keys, at an edge or with any stride.
template <class T>
__attribute__((noinline)) Vector gather_terms(const BiasRef& bias, const T* row, int key) {
  T some[kLanes];
#pragma GCC unroll 1
  for (int i = 0; i < kLanes; ++i) {
    some[i] = row[smaller(key + i, bias.last_key) * bias.values.column_stride];
  }
  return load_terms(some);
}

// A masked key has no effect, even if its score is NaN.
CKT_INLINE Vector biased(Vector scores, Vector terms) {
  return terms == -kInfinity ? terms : scores + terms;
}

// Idle lanes take the last row's terms, and so are masked where it is.
template <class T>
void add_bias_of(const AttentionTask& task, const RowLanes& rows, const Column& column) {
  const BiasRef& bias = task.problem->bias;
  const T* starts[kLanes];
  bool is_one_row = true;
  for (int lane = 0; lane < kLanes; ++lane) {
    starts[lane] = bias.values.row<const T>(task.sequence.index, rows.head[lane],
                                            smaller(rows.query[lane], bias.last_query));
    is_one_row &= starts[lane] == starts[0];
  }
  for (int first = column.keys.begin; first < column.keys.end; first += kLanes) {
    const map::Span keys = {first, smaller(first + kLanes, column.keys.end)};
    const bool is_dense = bias.values.column_stride == 1 && first + kLanes - 1 <= bias.last_key;
    if (is_one_row) {
      float terms[kLanes];
      store(terms, is_dense ? load_terms(starts[0] + first) : gather_terms(bias, starts[0], first));
      column.update(keys, [&](int key, Vector scores) {
        return biased(scores, broadcast(terms[key - first]));
      });
      continue;
    }
    Vector terms[kLanes];
    if (is_dense) {
      CKT_CPU_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) terms[lane] = load_terms(starts[lane] + first);
    } else {
#pragma GCC unroll 1
      for (int lane = 0; lane < kLanes; ++lane)
        terms[lane] = gather_terms(bias, starts[lane], first);
    }
    transpose(terms);
    column.update(keys, [&](int key, Vector scores) { return biased(scores, terms[key - first]); });
  }
}

inline void add_bias(const AttentionTask& task, const RowLanes& rows, const Column& column) {
  const BiasRef& bias = task.problem->bias;
  if (bias.is_boolean) return add_bias_of<int8_t>(task, rows, column);
  with_type(bias.values.dtype, [&]<class T>(T) { add_bias_of<T>(task, rows, column); });
}

inline void fetch_bias(FetchList& fetches, const AttentionTask& task, const RowLanes& rows,
                       map::Span keys) {
  const TensorRef& bias = task.problem->bias.values;
  if (!bias.data || bias.column_stride != 1 || bias.row_stride == 0 || keys.is_empty()) return;
  const int bytes = size_of(bias.dtype);
  for (int lane = 0; lane < rows.count; ++lane) {
    const int query = smaller(rows.query[lane], task.problem->bias.last_query);
    const char* const row = address_of(bias, task.sequence.index, rows.head[lane], query);
    fetches.add(row + int64_t{keys.begin} * bytes, 0, 1, (keys.end - keys.begin) * bytes);
  }
}

inline void add_alibi(const AttentionTask& task, const RowLanes& rows, const Column& column) {
  Vector slopes = {};
  for (int lane = 0; lane < rows.count; ++lane) {
    slopes[lane] = math::read(task.problem->slopes, task.sequence.index, rows.head[lane]);
  }
  const Integers diagonals = rows.queries() + task.sequence.band.diagonal;
  column.update(column.keys, [=](int key, Vector scores) {
    const Vector offsets = __builtin_convertvector(key - diagonals, Vector);
    return scores - slopes * Vector(Bits(offsets) & 0x7fffffffu);
  });
}

// Touches only the keys that some row does not see.
inline void mask(const map::Band& band, const RowLanes& rows, const Column& column) {
  const map::Span common_keys = band.keys_of_all({rows.query[0], rows.query[kLanes - 1] + 1});
  const Integers first = rows.queries() + band.low, beyond = rows.queries() + band.high;
  const Integers last = beyond < band.keys ? beyond : band.keys - 1 + Integers{};
  const auto hide = [=](int key, Vector scores) {
    return ((key < first) | (key > last)) ? broadcast(-kInfinity) : scores;
  };
  const map::Span keys = column.keys;
  if (common_keys.begin > keys.begin)
    column.update({keys.begin, smaller(common_keys.begin, keys.end)}, hide);
  if (common_keys.end < keys.end)
    column.update({larger(common_keys.end, keys.begin), keys.end}, hide);
}

__attribute__((noinline)) inline void add_terms_and_mask(const AttentionTask& task,
                                                         const RowLanes& rows,
                                                         const Column& column) {
  if (task.problem->bias.values.data) add_bias(task, rows, column);
  if (task.problem->slopes.data) add_alibi(task, rows, column);
  mask(task.sequence.band, rows, column);
}

// Clears what dropout drops. The caller applies `kept_scale`.
__attribute__((noinline)) inline void drop(const AttentionTask& task, const RowLanes& rows,
                                           const Column& column) {
  const Dropout& dropout = task.problem->dropout;
  if (!dropout.threshold) return;
  const uint64_t seed = dropout.state ? dropout.state[0] : dropout.seed;
  const uint64_t offset = dropout.state ? dropout.state[dropout.state_stride] : dropout.offset;
  using math::DropoutStream;
  DropoutStream stream = {};
  uint32_t query_words[kLanes], of_keys[kLanes];
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane == 0 || rows.head[lane] != rows.head[lane - 1]) {
      stream = DropoutStream::of(seed, offset, task.sequence.index, rows.head[lane]);
    }
    query_words[lane] = stream.query_word(rows.query[lane]);
    of_keys[lane] = stream.of_keys;
  }
  const uint32_t threshold = dropout.threshold;
  column.update(column.keys, [&](int key, Vector values) {
    uint32_t bits[kLanes];
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t key_word = DropoutStream{0, of_keys[lane]}.key_word(key);
      bits[lane] = DropoutStream::bits(query_words[lane], key_word);
    }
    return read_bytes<Bits>(bits) < threshold ? Vector{} : values;
  });
}

}  // namespace ckt::cpu::CKT_CPU_ISA::attention
