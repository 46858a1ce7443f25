// Attention as a C++ program uses it, with no Python: calls on the CPU, keys, and selection.
#include <cmath>
#include <set>

#include "attention_problems.hpp"
#include "check.hpp"

using namespace ckt;
using Kind = Schedule::Kind;

namespace {

const Site kMi300{target("gfx942"), 0};

bool is_near(const std::vector<float>& got, const std::vector<float>& wanted) {
  return std::equal(got.begin(), got.end(), wanted.begin(), wanted.end(),
                    [](float x, float y) { return std::fabs(x - y) < 1e-5f; });
}

Policy policy_of(std::vector<const Kernel*> kernels) {
  return Policy("test", std::move(kernels), Strategy::model);
}

template <class Params>
Verdict verdict_of(const Kernel* kernel, const Params& problem, AttentionOptions options = {}) {
  const Policy policy = policy_of({kernel});
  options.policy = &policy;
  return explain_attention({target(kernel->arch), 0}, problem, options).verdicts.at(0);
}

bool says(const std::string& text, const char* part) { return text.find(part) != text.npos; }

}  // namespace

// Scores of 0 and ln 3 give probabilities of 1/4 and 3/4.
TEST(forward_and_backward_run_on_the_cpu) {
  const float ln3 = std::log(3.0f);
  std::vector<float> q{1, 1}, k{0, ln3}, v{4, 8}, out(2), lse(2), dout{1, 1}, dq(2), dk(2), dv(2);
  AttentionBackwardParams all = backward_of({.queries = 2, .head_size = 1, .dtype = DType::fp32});
  AttentionParams& p = all.forward;
  p.right = 0;
  for (const auto& [tensor, values] : {std::pair(&p.q, &q),
                                       {&p.k, &k},
                                       {&p.v, &v},
                                       {&p.out, &out},
                                       {&p.lse, &lse},
                                       {&all.dout, &dout},
                                       {&all.dq, &dq},
                                       {&all.dk, &dk},
                                       {&all.dv, &dv}}) {
    tensor->data = values->data();
  }
  attention(cpu_device(), p, nullptr);
  CHECK(is_near(out, {4, 7}) && is_near(lse, {0, std::log(4.0f)}));
  CHECK(last_kernel() == select_attention({target("cpu"), 0}, p).kernel);

  attention(cpu_device(), all, nullptr);
  CHECK(is_near(dq, {0, 0.75f * ln3}) && is_near(dk, {-0.75f, 0.75f}) &&
        is_near(dv, {1.25f, 0.75f}));
  CHECK(last_kernel()->op == "attention_backward");
}

TEST(a_cache_is_appended_to_unless_the_call_is_refused) {
  std::vector<float> q{1}, k{0, -1, -1}, v{4, -1, -1}, k_new{std::log(3.0f)}, v_new{8}, out(1);
  AttentionCacheParams all = cache_of({.keys = 3, .head_size = 1, .dtype = DType::fp32});
  AttentionParams& p = all.attention;
  p.q.data = q.data();
  p.k.data = k.data();
  p.v.data = v.data();
  p.out.data = out.data();
  p.cache = {.entries = 1, .slots = 1, .capacity = 3, .length = 1, .new_keys = 1};
  all.k_new = dense(1, 1, 1, DType::fp32, k_new.data());
  all.v_new = dense(1, 1, 1, DType::fp32, v_new.data());
  CHECK_THROWS(UnsupportedError, "it is for gfx942",
               attention(cpu_device(), all, nullptr, {kernel_of("other", "attention_kvcache")}));
  CHECK(v == std::vector<float>{4, -1, -1});
  attention(cpu_device(), all, nullptr);
  CHECK(is_near(out, {7}) && v == std::vector<float>{4, 8, -1});
}

TEST(sizes_that_cannot_be_are_named) {
  CHECK_THROWS(std::invalid_argument, "kv_heads is 3, but must divide heads, 8",
               attention(cpu_device(), forward_of({.heads = 8, .kv_heads = 3}), nullptr));
  CHECK_THROWS(std::invalid_argument, "kv_heads is 0",
               select_attention(kMi300, forward_of({.kv_heads = 0})));
  CHECK_THROWS(std::invalid_argument, "head_size is 257",
               select_attention(kMi300, forward_of({.head_size = 257})));
  CHECK_THROWS(std::invalid_argument, "has_cache is 1",
               select_attention(kMi300, cache_of({}).attention));
}

TEST(a_key_has_what_is_not_the_default) {
  AttentionParams p = forward_of({2, 32, 8, 512});
  p.right = 0;
  const char* key = "attention 2x32x512x512x128 bf16 heads_kv=8 causal=bottom_right";
  CHECK(attention_key(p) == key);
  // Neither changes this problem.
  p.bottom_right = 0;
  CHECK(attention_key(p, {.longest_queries = 7, .longest_keys = 7}) == key);

  AttentionCacheParams cached = cache_of({4, 8, 8, 1, 16});
  cached.attention.cache.pages.data = kUnread;
  cached.attention.cache.capacity = 4096;
  CHECK(attention_key(cached, {.schedule = {Kind::split_k, false, 3}, .longest_keys = 900}) ==
        "attention_kvcache 4x8x1x4096x128 bf16 max_seqlen_k=900 page_size=16 schedule=split_k:3");
}

TEST(every_target_has_a_kernel_for_everything) {
  for (const Target& known : targets()) {
    for (const DType dtype : {DType::fp32, DType::fp16, DType::bf16, DType::fp8}) {
      for (const int size : {1, 72, 256}) {
        const Sizes sizes{3, 6, 2, 50, 70, size, dtype};
        const auto check = [&](auto params, auto forward) {
          AttentionParams& p = forward(params);
          p.softcap = 30;
          p.k.column_stride = -2;
          const Explanation explanation = explain_attention({known, 0}, params);
          CHECK(explanation.verdicts.at(0).kernel == select_attention({known, 0}, params).kernel);
          for (const Verdict& verdict : explanation.verdicts) {
            CHECK(verdict.refusal.empty() == std::isfinite(verdict.seconds));
          }
        };
        check(forward_of(sizes), [](auto& all) -> auto& { return all; });
        check(cache_of(sizes), [](auto& all) -> auto& { return all.attention; });
        if (dtype == DType::fp8) continue;
        check(backward_of(sizes), [](auto& all) -> auto& { return all.forward; });
      }
    }
  }
}

TEST(each_refusal_has_its_reason) {
  const Kernel* kernel = kernel_of("plain", "attention", "head_dim_v=64");
  CHECK(says(verdict_of(kernel, forward_of({.dtype = DType::fp16})).refusal, "operands are fp16"));
  CHECK(says(verdict_of(kernel, forward_of({.head_size = 129})).refusal, "q's head size is 129"));
  CHECK(says(verdict_of(kernel, forward_of({.head_size = 65})).refusal, "v's head size is 65"));
  AttentionParams p = forward_of({.head_size = 64});
  CHECK(verdict_of(kernel, p).refusal.empty());
  p.scale = -1;
  CHECK(says(verdict_of(kernel, p).refusal, "not positive"));
  p = forward_of({.heads = 1 << 20, .queries = 1 << 20, .head_size = 64});
  CHECK(says(verdict_of(kernel, p).refusal, "31-bit"));

  const Kernel* tma = kernel_of("tma", "attention_kvcache", "arch=sm_90a pipeline=tma");
  CHECK(says(verdict_of(tma, cache_of({.head_size = 100})).refusal, "16 bytes"));
  CHECK(says(verdict_of(tma, cache_of({.keys = 0})).refusal, "empty"));
  AttentionCacheParams scaled = cache_of({});
  scaled.attention.descale_k.factors = dense(1, 1, 1, DType::fp32);
  CHECK(says(verdict_of(tma, scaled).refusal, "descale"));
}

TEST(tiles_follow_the_lengths_and_the_head_size) {
  const Policy policy =
      policy_of({kernel_of("wide", "attention", "head_dim=256 head_dim_v=256"),
                 kernel_of("terms", "attention", "score_terms=1"), kernel_of("long", "attention"),
                 kernel_of("short", "attention", "tile_m=32 wave_m=2")});
  const auto chosen = [&](const Sizes& sizes) {
    return select_attention(kMi300, forward_of(sizes), {.policy = &policy}).kernel->name;
  };
  CHECK(chosen({8, 32, 32, 8192}) == "long");
  CHECK(chosen({512, 32, 32, 20}) == "short");
  CHECK(chosen({1, 8, 8, 512}) == "short");
  CHECK(chosen({8, 32, 32, 8192, 8192, 136}) == "wide");
}

TEST(masked_blocks_cost_nothing) {
  const Kernel* kernel = kernel_of("long", "attention");
  AttentionParams p = forward_of({8, 32, 32, 16384});
  const double whole = verdict_of(kernel, p).seconds;
  p.right = 0;
  CHECK(std::fabs(verdict_of(kernel, p).seconds / whole - 0.5) < 0.03);
  p.left = 255;
  CHECK(verdict_of(kernel, p).seconds < 0.05 * whole);
}

TEST(heads_are_packed_where_that_saves_tiles) {
  const Kernel* kernel = kernel_of("short", "attention", "tile_m=16");
  const auto remark = [&](const Sizes& sizes) {
    return verdict_of(kernel, forward_of(sizes)).remark;
  };
  CHECK(remark({1, 48, 8, 1}) == "packs 6 heads in a tile");
  CHECK(remark({1, 48, 1, 1}) == "packs 16 heads in a tile");
  CHECK(remark({1, 48, 8, 5}) == "packs 3 heads in a tile");
  CHECK(remark({1, 48, 8, 4096}) == "");
  CHECK(remark({1, 17, 1, 1}) == "");
  CHECK(remark({1, 1, 1, 9, 9, 100}) == "copies 3 inputs to align them");
}

TEST(keys_are_split_only_to_fill_the_chip) {
  const Kernel* kernel = kernel_of("short", "attention_kvcache", "tile_m=16 wave_m=1");
  const auto splits = [&](const Sizes& sizes, const AttentionOptions& options = {}) {
    return verdict_of(kernel, cache_of(sizes), options).schedule.splits;
  };
  const int of_one = splits({1, 48, 8, 1, 65536});
  CHECK(8 * of_one > 0.8 * 304 && 8 * of_one <= 2 * 304);
  CHECK(splits({512, 48, 8, 1, 65536}) == 1);
  // Unsplit, eight tiles would run on after the chip's 608 have ended.
  CHECK(splits({76, 48, 8, 1, 8192}) == 1 && splits({77, 48, 8, 1, 8192}) > 1);
  CHECK(splits({1, 48, 8, 1, 64}) == 1);
  CHECK(splits({1, 48, 8, 1, 65536}, {.longest_keys = 64}) == 1);

  const AttentionOptions many{.schedule = {Kind::split_k, false, INT32_MAX}};
  CHECK(splits({1, 48, 8, 1, 130}, many) == 3);
  CHECK(splits({1, 48, 8, 1, 0}, many) == 1);
  CHECK(splits({1, 64, 64, 16384, 16384}, many) == 1);
  CHECK(splits({512, 8, 8, 1, 65536}, {.schedule = {Kind::split_k, false, 5}}) == 5);
  CHECK(splits({1, 48, 8, 1, 65536}, {.schedule = {Kind::data_parallel}}) == 1);
}

// `explain` estimates afresh, and `select` may remember.
TEST(a_choice_is_not_remembered_for_another_problem) {
  using Change = void (*)(AttentionParams&, AttentionOptions&);
  const Change changes[] = {
      [](AttentionParams&, AttentionOptions&) {},
      [](AttentionParams& p, AttentionOptions&) { p.k.data = static_cast<char*>(kUnread) + 2; },
      [](AttentionParams& p, AttentionOptions&) { p.q.row_stride += 1; },
      [](AttentionParams& p, AttentionOptions&) { p.v_head_size = 64; },
      [](AttentionParams& p, AttentionOptions&) { p.kv_heads = 4; },
      [](AttentionParams& p, AttentionOptions&) { p.left = 100; },
      [](AttentionParams& p, AttentionOptions&) { p.softcap = 30; },
      [](AttentionParams& p, AttentionOptions&) { p.cache.lengths = {}; },
      [](AttentionParams& p, AttentionOptions&) { p.cache.new_keys = 5; },
      [](AttentionParams& p, AttentionOptions&) { p.query_starts.data = kUnread; },
      [](AttentionParams&, AttentionOptions& options) { options.longest_keys = 100; },
      [](AttentionParams&, AttentionOptions& options) { options.schedule.kind = Kind::split_k; }};
  std::set<double> seen;
  for (const Change change : changes) {
    AttentionCacheParams all = cache_of({2, 8, 2, 4, 8192});
    AttentionOptions options;
    change(all.attention, options);
    const double seconds = select_attention(kMi300, all, options).seconds;
    CHECK(seconds == explain_attention(kMi300, all, options).verdicts.at(0).seconds);
    CHECK(seen.insert(seconds).second);
  }
}

TEST(schedules_that_attention_lacks_are_refused) {
  CHECK_THROWS(UnsupportedError, "stream_k",
               select_attention(kMi300, forward_of({}), {.schedule = {Kind::stream_k}}));
  CHECK_THROWS(UnsupportedError, "attention_backward takes only data_parallel",
               select_attention(kMi300, backward_of({}), {.schedule = {Kind::split_k, false, 2}}));
}
