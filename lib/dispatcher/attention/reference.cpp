// Attention in float64, a query at a time. Each slack is the worst case of the roundings on the
// way: fp32 sums and exponentials, and probabilities and score gradients in the result's type.
#include <algorithm>

#include "../bounds.hpp"
#include "../elements.hpp"
#include "call.hpp"
#include "ckt/math/dropout.hpp"

namespace ckt::dispatcher::detail {
namespace {

// fp32 roundings: of the scale, the descale factors and the change to base 2; in tanh; in exp2.
constexpr double kScalingRoundings = 12, kTanhRoundings = 16, kExpRoundings = 8;

double share_of_sum(int64_t terms) { return Shares(terms, false, Activation::none).of_terms; }

// The sum of products, and of their magnitudes.
Expectation dot(const double* x, const double* y, int count) {
  Expectation sum = {};
  for (int i = 0; i < count; ++i) {
    sum.value += x[i] * y[i];
    sum.slack += std::abs(x[i] * y[i]);
  }
  return sum;
}

// sums += factor * row, where `factor` is only known to within its slack.
void add_multiple(Expectation* sums, Expectation factor, const double* row, int count) {
  for (int i = 0; i < count; ++i) {
    sums[i].value += factor.value * row[i];
    sums[i].slack += factor.slack * std::abs(row[i]);
  }
}

}  // namespace

class AttentionCall::Recomputation {
 public:
  explicit Recomputation(const AttentionCall& call)
      : call_(call),
        given_(call.given_),
        p_(call.params_),
        is_backward_(call.op_ == Op::backward) {}

  std::vector<Expected> results() && {
    results_.reserve(5);
    const std::vector<SequenceRows> sequences = call_.sequences(true);
    const AttentionBackward& backward = call_.backward_;
    if (is_backward_) {
      dq_ = result("dq", backward.dq);
      dk_ = result("dk", backward.dk);
      dv_ = result("dv", backward.dv);
      dbias_ = result("dbias", backward.dbias);
      dsinks_ = result("dsinks", backward.dsinks);
    } else {
      new_out_ = result("out", given_.out);
      new_lse_ = result("lse", given_.lse);
    }
    if (p_.has_cache) update_cache(sequences);
    for (int64_t s = 0; s < p_.sequences; ++s) {
      for (int head = 0; head < p_.heads; ++head) {
        for (int64_t query = 0; query < sequences[s].queries; ++query) {
          const auto [entry, first] = sequences[s].first_query;
          const Query at{s,     sequences[s], head,         head / (p_.heads / p_.kv_heads),
                         query, entry,        first + query};
          is_backward_ ? differentiate(at) : attend(at);
        }
      }
    }
    return std::move(results_);
  }

 private:
  struct Query {
    int64_t sequence;
    const SequenceRows& rows;
    int head, kv_head;
    int64_t position, entry, row;
  };

  // Of a key that the query sees.
  struct Score {
    int64_t key;
    int64_t k_index, v_index;
    double value, error;
    double cap_slope;
    double kept;  // Dropout's factor.
  };

  Expectation* result(const char* name, const Tensor& tensor) {
    if (!tensor) return nullptr;
    results_.push_back({name, tensor, std::vector<Expectation>(tensor.elements())});
    return results_.back().on_host.data();
  }

  // The most that rounding to the result's type loses. gfx90a flushes subnormals.
  double rounding_loss(double value) const {
    const Rounding rounding = rounding_of(p_.out.dtype);
    const double least = p_.out.dtype != DType::fp16 ? 0x1p-126 : flushes_ ? 0x1p-14 : 0x1p-25;
    return rounding.relative * std::abs(value) + least;
  }

  // In fp32, rounded once. `errors` gets how far another way of rounding could lie.
  void rotate(double* row, double* errors, int64_t position) const {
    const Rotary& rotary = call_.cache_params_.rotary;
    position = larger<int64_t>(position, 0);
    for (int pair = 0; pair < rotary.pairs; ++pair) {
      const int columns[] = {rotary.interleaved ? 2 * pair : pair,
                             rotary.interleaved ? 2 * pair + 1 : pair + rotary.pairs};
      const double x = row[columns[0]], y = row[columns[1]];
      const double cosine = cos_(0, 0, position, pair), sine = sin_(0, 0, position, pair);
      const double doubt =
          4 * kFp32Roundoff * (std::abs(x) + std::abs(y)) * (std::abs(cosine) + std::abs(sine));
      for (const int half : {0, 1}) {
        const double exact = half ? x * sine + y * cosine : x * cosine - y * sine;
        row[columns[half]] = rounded_to(p_.q.dtype, exact);
        errors[columns[half]] =
            rounded_to(p_.q.dtype, exact + doubt) - rounded_to(p_.q.dtype, exact - doubt);
      }
    }
  }

  void update_cache(const std::vector<SequenceRows>& sequences) {
    const Values k_new(call_.cached_.k_new), v_new(call_.cached_.v_new);
    for (const SequenceRows& rows : sequences) {
      const int64_t keys = std::ssize(rows.keys);
      for (int head = 0; head < p_.kv_heads; ++head) {
        for (int64_t i = 0; i < rows.new_keys; ++i) {
          const int64_t position = keys - rows.new_keys + i;
          const auto from = rows.first_new_key, to = rows.keys[position];
          const int64_t at = k_.index(to.entry, head, to.row, 0);
          std::copy_n(k_new.row(from.entry, head, from.row + i), p_.head_size, &k_.all[at]);
          std::copy_n(v_new.row(from.entry, head, from.row + i), p_.v_head_size,
                      &v_.all[v_.index(to.entry, head, to.row, 0)]);
          rotate(&k_.all[at], &k_errors_[at], position);
        }
      }
      for (int head = 0; head < p_.heads; ++head) {
        for (int64_t i = 0; i < rows.queries; ++i) {
          const int64_t at = q_.index(rows.first_query.entry, head, rows.first_query.row + i, 0);
          rotate(&q_.all[at], &q_errors_[at], i + keys - rows.queries);
        }
      }
    }
    if (!k_new) return;
    Expectation *k = result("k", given_.k), *v = result("v", given_.v);
    for (size_t i = 0; i < k_.all.size(); ++i) k[i] = {k_.all[i], k_errors_[i]};
    for (size_t i = 0; i < v_.all.size(); ++i) v[i] = {v_.all[i], 0};
  }

  std::vector<Score> scores_of(const Query& at) const {
    const int64_t keys = std::ssize(at.rows.keys);
    const int64_t diagonal = at.position + (p_.bottom_right ? keys - at.rows.queries : 0);
    const int64_t q_index = q_.index(at.entry, at.head, at.row, 0);
    const double* q = &q_.all[q_index];
    const double factor = double{p_.scale} * p_.descale_q.value * p_.descale_k.value;
    const auto bits =
        math::DropoutStream::of(given_.seed, given_.seed_offset, at.sequence, at.head);
    std::vector<Score> scores;
    for (int64_t key = larger<int64_t>(diagonal - p_.left, 0);
         key < smaller(diagonal + p_.right + 1, keys); ++key) {
      double added = bias_ ? bias_(at.sequence, at.head, at.position, key) : 0;
      if (p_.bias.is_boolean) added = added ? 0 : -INFINITY;
      if (added == -INFINITY) continue;
      const auto [entry, row] = at.rows.keys[key];
      const int64_t k_index = k_.index(entry, at.kv_head, row, 0);
      const double* k = &k_.all[k_index];
      const Expectation product = dot(q, k, p_.head_size);
      double error =
          (share_of_sum(p_.head_size) + kScalingRoundings * kFp32Roundoff) * product.slack;
      if (cos_) {
        error += dot(&q_errors_[q_index], k, p_.head_size).slack +
                 dot(q, &k_errors_[k_index], p_.head_size).slack;
      }
      if (floor_ > 0) error += narrow_sums_loss(q, k, p_.head_size, floor_, floor_);
      double value = factor * product.value, cap_slope = 1;
      error *= std::abs(factor);
      if (p_.softcap != 0) {
        const double capped = std::tanh(value / p_.softcap);
        value = p_.softcap * capped;
        cap_slope = 1 - capped * capped;
        error += kTanhRoundings * kFp32Roundoff * p_.softcap;
      }
      const double alibi =
          slopes_ ? slopes_(0, 0, at.sequence, at.head) * std::abs(diagonal - key) : 0;
      error +=
          kExpRoundings * kFp32Roundoff * (1 + std::abs(value) + std::abs(added) + std::abs(alibi));
      const bool is_kept =
          bits.bits(bits.query_word(at.position), bits.key_word(key)) >= p_.dropout.threshold;
      scores.push_back({key, k_index, v_.index(entry, at.kv_head, row, 0), value + added - alibi,
                        error, cap_slope, is_kept ? p_.dropout.kept_scale : 0});
    }
    return scores;
  }

  void attend(const Query& at) {
    const std::vector<Score> scores = scores_of(at);
    const double sink = sinks_ ? sinks_.all[at.head] : -INFINITY;
    double top = sink;
    for (const Score& score : scores) top = larger(top, score.value);
    double total = top == -INFINITY ? 0 : std::exp(sink - top);
    for (const Score& score : scores) total += std::exp(score.value - top);
    const double lse = top + std::log(total);
    const double of_sum = share_of_sum(std::ssize(scores));
    double lse_error =
        of_sum + (total == 0 ? 0 : kExpRoundings * kFp32Roundoff * (1 + std::abs(lse)));
    for (const Score& score : scores) lse_error += std::exp(score.value - lse) * score.error;

    const int64_t row = (at.entry * p_.heads + at.head) * p_.queries + at.row;
    if (new_lse_) new_lse_[row] = {lse, lse_error};
    for (const Score& score : scores) {
      const double weight = std::exp(score.value - lse), factor = score.kept * p_.descale_v.value;
      const double error = weight * (score.error + lse_error + of_sum) + rounding_loss(weight);
      add_multiple(new_out_ + row * p_.v_head_size, {factor * weight, factor * error},
                   &v_.all[score.v_index], p_.v_head_size);
    }
  }

  // From the forward call's out and lse as they are, for the kernels have nothing better.
  void differentiate(const Query& at) {
    const double lse = lse_(at.entry, at.head, at.row, 0);
    if (lse == -INFINITY) return;
    const int64_t q_index = q_.index(at.entry, at.head, at.row, 0);
    const double* dout = dout_.row(at.entry, at.head, at.row);
    const double of_dot = share_of_sum(p_.v_head_size);
    const double of_sums = share_of_sum(p_.tokens() * p_.heads + std::ssize(at.rows.keys));
    const double lse_error = kExpRoundings * kFp32Roundoff * (1 + std::abs(lse));
    // A kernel may also sum it from the probabilities, without out's rounding.
    Expectation delta = dot(dout, out_.row(at.entry, at.head, at.row), p_.v_head_size);
    delta.slack *= of_dot + rounding_of(p_.out.dtype).relative;

    for (const Score& score : scores_of(at)) {
      const double weight = std::exp(score.value - lse), doubt = score.error + lse_error + of_sums;
      const Expectation dp = dot(dout, &v_.all[score.v_index], p_.v_head_size);
      const double ds = weight * (score.kept * dp.value - delta.value);
      const double ds_error =
          std::abs(ds) * doubt + weight * (score.kept * of_dot * dp.slack + delta.slack);
      if (dbias_) {
        Expectation& sum = dbias_[bias_.index(at.sequence, at.head, at.position, score.key)];
        sum = {sum.value + ds, sum.slack + ds_error};
      }
      const double cap_error = p_.softcap != 0 ? 2 * score.error / p_.softcap : 0;
      const double size = std::abs(p_.scale);
      const Expectation of_product = {
          ds * score.cap_slope * p_.scale,
          size * (ds_error + std::abs(ds) * cap_error + rounding_loss(ds)) + rounding_loss(0)};
      add_multiple(dq_ + q_index, of_product, &k_.all[score.k_index], p_.head_size);
      add_multiple(dk_ + score.k_index, of_product, &q_.all[q_index], p_.head_size);
      add_multiple(dv_ + score.v_index,
                   {score.kept * weight, score.kept * (weight * doubt + rounding_loss(weight))},
                   dout, p_.v_head_size);
    }
    if (!dsinks_) return;
    const double sink = sinks_.all[at.head], weight = std::exp(sink - lse);
    if (weight == 0) return;
    const double doubt = lse_error + of_sums + kExpRoundings * kFp32Roundoff * std::abs(sink);
    dsinks_[at.head].value -= weight * delta.value;
    dsinks_[at.head].slack += weight * (delta.slack + std::abs(delta.value) * doubt);
  }

  const AttentionCall& call_;
  const Attention& given_;
  const AttentionParams& p_;
  const bool is_backward_;
  const bool flushes_ = given_.q.device().arch() == "gfx90a";
  const double floor_ = narrow_sums_floor(given_.q.device().arch(), p_.q.dtype);

  Values q_{given_.q}, k_{given_.k}, v_{given_.v};
  const Values bias_{given_.bias}, slopes_{given_.alibi_slopes}, sinks_{given_.sinks};
  const Values cos_{call_.cached_.rotary_cos}, sin_{call_.cached_.rotary_sin};
  const Values out_{is_backward_ ? given_.out : Tensor()},
      lse_{is_backward_ ? given_.lse : Tensor()};
  const Values dout_{call_.backward_.dout};
  std::vector<double> q_errors_ = std::vector<double>(p_.has_cache ? q_.all.size() : 0);
  std::vector<double> k_errors_ = std::vector<double>(p_.has_cache ? k_.all.size() : 0);

  // The pointers are into these, for which there is room from the start.
  std::vector<Expected> results_;
  Expectation *new_out_ = nullptr, *new_lse_ = nullptr;
  Expectation *dq_ = nullptr, *dk_ = nullptr, *dv_ = nullptr, *dbias_ = nullptr, *dsinks_ = nullptr;
};

std::vector<Expected> AttentionCall::expect_on_host() const {
  return Recomputation(*this).results();
}

}  // namespace ckt::dispatcher::detail
