// A sink's gradient: minus the sum, over its head's rows, of its probability times dout . out.
#pragma once

#include "ckt/map/attention_helper_plans.hpp"
#include "ckt/math/scores.hpp"
#include "ckt/wave/attention_helpers/rows.hpp"

namespace ckt::wave {

template <class Config>
struct AttentionDsinks {
  using Params = map::DsinksPlan;
  // The rows that a thread has in flight.
  static constexpr int kBatch = 4;
  static_assert(Config::lds_bytes == Config::threads * sizeof(float));

  CKT_DEVICE static void run(const Params& plan, arch::Lds lds) {
    const int head = plan.first_head + static_cast<int>(arch::block_index());
    const int thread = arch::thread_index();
    arch::wait_for_previous_kernel();
    float sum = plan.problem.sinks.data ? sum_rows(plan, head, thread) : 0.0f;
    CKT_KEEP_ROLLED
    for (int distance = 1; distance < Config::threads; distance *= 2) {
      arch::lds_store<4>(lds, 4 * thread, bit_cast<arch::Words<4>>(sum));
      arch::block_barrier();
      sum += bit_cast<float>(arch::lds_load<4>(lds, 4 * (thread ^ distance)));
      arch::block_barrier();
    }
    if (thread != 0) return;
    with_wide_type(plan.problem.sinks.dtype, [&](auto zero) {
      using T = decltype(zero);
      arch::global_store(static_cast<T*>(plan.dsinks) + head, arch::from_float<T>(sum));
    });
  }

 private:
  CKT_DEVICE static float sink_of(const AttentionParams& p, int64_t token, int head) {
    const auto query = static_cast<int>(peel(token, p.queries));
    return math::read(p.sinks, sequence_of_sink(p, token, query), head);
  }

  CKT_DEVICE static float sum_rows(const Params& plan, int head, int thread) {
    const AttentionParams& p = plan.problem;
    const int64_t tokens = p.tokens();
    const float shared_sink = math::read(p.sinks, 0, head);
    float sum = 0;
    CKT_KEEP_ROLLED
    for (int64_t first = thread; first < tokens; first += kBatch * Config::threads) {
      float lse[kBatch], excess[kBatch], delta[kBatch];
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int64_t place = head * tokens + smaller(first + i * Config::threads, tokens - 1);
        lse[i] = arch::global_load(plan.rows.lse + place);
        excess[i] = arch::global_load(plan.rows.excess + place);
        delta[i] = arch::global_load(plan.rows.delta + place);
      }
      CKT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int64_t token = first + i * Config::threads;
        if (token >= tokens) continue;
        const float sink =
            CKT_RARELY(p.sinks.sequence_stride) ? sink_of(p, token, head) : shared_sink;
        sum -= arch::exp2((sink - lse[i]) * math::kLog2E - excess[i]) * delta[i];
      }
    }
    return sum;
  }
};

}  // namespace ckt::wave
