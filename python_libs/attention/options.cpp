#include "options.hpp"

#include <cmath>

#include "ckt/host/errors.hpp"

namespace ckt::python {
namespace {

void read_window(nb::handle value, AttentionParams& problem) {
  if (value.is_none()) return;
  constexpr const char* kForm = "a pair (left, right) of distances, with -1 for no bound";
  if (!is_list(value)) throw TypeError(must_be("window", value, kForm));
  const nb::tuple sides(value);
  if (sides.size() != 2) throw std::invalid_argument(must_be("window", value, kForm));
  const auto read_side = [&](const char* argument, nb::handle side) {
    const int64_t distance = read_integer(argument, side);
    if (distance < -1) throw std::invalid_argument(must_be("window", value, kForm));
    return static_cast<int32_t>(distance < 0 || distance > kMaxPositions ? kMaxPositions
                                                                         : distance);
  };
  problem.left = read_side("window[0]", sides[0]);
  problem.right = read_side("window[1]", sides[1]);
}

void read_causal(nb::handle value, bool is_plain_batch, AttentionParams& problem) {
  if (value.is(Py_False)) return;
  constexpr const char* kForms = "True, False, 'top_left' or 'bottom_right'";
  problem.right = 0;
  if (value.is(Py_True)) {
    if (problem.queries == problem.keys || !is_plain_batch) return;
    throw std::invalid_argument(join("causal is True, but with ", problem.queries, " queries and ",
                                     problem.keys,
                                     " keys it must be 'top_left' or 'bottom_right'"));
  }
  if (!PyUnicode_Check(value.ptr())) throw TypeError(must_be("causal", value, kForms));
  problem.bottom_right = text_of(value) == "bottom_right";
  if (!problem.bottom_right && text_of(value) != "top_left") {
    throw std::invalid_argument(must_be("causal", value, kForms));
  }
}

float read_scale(nb::handle value, int32_t head_size) {
  if (value.is_none()) return static_cast<float>(1 / std::sqrt(static_cast<double>(head_size)));
  const float scale = read_scalar("scale", value);
  if (!std::isfinite(scale)) throw std::invalid_argument(must_be("scale", value, "finite"));
  return scale;
}

float read_softcap(nb::handle value) {
  if (value.is_none() || read_real("softcap", value) == 0) return 0;
  const float softcap = read_scalar("softcap", value);
  // Kernels multiply by its reciprocal.
  if (softcap > 0 && std::isnormal(softcap) && std::isnormal(1 / softcap)) return softcap;
  throw std::invalid_argument(
      must_be("softcap", value, "positive, from 2**-126 to 2**126, or else 0 or None"));
}

void read_dropout(const AttentionArguments& given, Dropout& dropout) {
  const double rate = read_real("dropout", given.dropout);
  if (rate == 0) return;
  if (!(rate > 0 && rate <= 1)) {
    throw std::invalid_argument(must_be("dropout", given.dropout, "from 0 to 1"));
  }
  if (given.seed.is_none()) {
    throw std::invalid_argument(join("seed is None, but dropout of ", rate, " needs one"));
  }
  dropout.threshold = static_cast<uint32_t>(smaller(rate * 0x1p32, 0x1p32 - 1));
  dropout.kept_scale = rate == 1 ? 0 : static_cast<float>(1 / (1 - rate));
}

}  // namespace

std::vector<Operation::Keyword> attention_keywords(std::vector<Operation::Keyword> before,
                                                   std::vector<Operation::Keyword> after) {
  const Operation::Keyword shared[] = {{"scale"},        {"causal", nb::bool_(false)},
                                       {"window"},       {"bias"},
                                       {"alibi_slopes"}, {"softcap"},
                                       {"sinks"},        {"dropout", nb::float_(0.0)},
                                       {"seed"},         {"layout", nb::str("bhsd")},
                                       {"cu_seqlens_q"}, {"cu_seqlens_k"},
                                       {"max_seqlen_q"}, {"max_seqlen_k"},
                                       {"descale"},      {"return_lse", nb::bool_(false)}};
  for (const Operation::Keyword& keyword : shared) before.push_back(keyword);
  for (const Operation::Keyword& keyword : after) before.push_back(keyword);
  return before;
}

void read_scalars(const AttentionArguments& given, AttentionParams& problem) {
  problem.scale = read_scale(given.scale, problem.head_size);
  problem.softcap = read_softcap(given.softcap);
  read_window(given.window, problem);
  read_causal(given.causal, given.cu_seqlens_q.is_none() && !problem.has_cache, problem);
  read_dropout(given, problem.dropout);
}

int32_t read_count(const char* argument, nb::handle value, int32_t most) {
  if (value.is_none()) return 0;
  const int64_t count = read_integer(argument, value);
  if (count < 0) throw std::invalid_argument(must_be(argument, value, "0 or more, or None"));
  return static_cast<int32_t>(smaller<int64_t>(count, most));
}

Schedule read_splits(nb::handle value) {
  const int32_t splits = read_count("num_splits", value, kMaxPositions);
  return splits ? Schedule{.kind = Schedule::Kind::split_k, .splits = splits} : Schedule{};
}

}  // namespace ckt::python
