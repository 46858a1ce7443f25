// Kernels of two waves that exchange values through LDS, rightly or with a planted fault.
#include "test_kernel.hpp"

namespace {

constexpr uint32_t kThreads = 2 * kWaveSize;

// Twice, each thread takes the value of thread ^ params.offset, and adds 1000.
void exchange(const TestParams& params, Lds lds) {
  const uint32_t thread = thread_index();
  const uint32_t slot = params.plant == Plant::waves_share_a_slot ? thread % kWaveSize : thread;
  const bool within_wave = params.offset < kWaveSize;
  Words<4> value{thread};
  for (int round = 0; round < 2; ++round) {
    lds_store<4>(lds, 4 * slot, value);
    if (!within_wave && params.plant != Plant::no_barrier_after_store) block_barrier();
    if (params.plant != Plant::lanes_skip_load || thread % kWaveSize != 5) {
      value = lds_load<4>(lds, 4 * (thread ^ params.offset));
    }
    if (!within_wave && params.plant != Plant::no_barrier_after_load) block_barrier();
    value[0] += 1000;
  }
  write(params.out, thread, value);
}

// Wave 1 runs a barrier behind wave 0, so no barrier meets its own call site.
void ping_pong(const TestParams& params, Lds lds) {
  const uint32_t lane = thread_index() % kWaveSize;
  if (wave_index() == 0) lds_store<4>(lds, 4 * lane, {lane});
  if (wave_index() == 1) block_barrier();
  for (int round = 0; round < 3; ++round) {
    lds_store<4>(lds, 4 * lane, {2 * lds_load<4>(lds, 4 * lane)[0] + wave_index()});
    block_barrier();
    if (params.plant != Plant::lanes_skip_barrier || lane != 7) block_barrier();
  }
  if (wave_index() == 1) return;
  if (params.plant != Plant::wave_skips_barrier) block_barrier();
  write(params.out, lane, lds_load<4>(lds, 4 * lane));
}

// The last wave overwrites what it and the first wave have both read.
void overwrite_shared(const TestParams& params, Lds lds) {
  const Words<16> value = lds_load<16>(lds, 0);
  if (params.plant != Plant::no_barrier_after_load) block_barrier();
  if (wave_index() == 1) lds_store<4>(lds, 12, {value[0]});
}

// Each thread takes the index of thread ^ 17, plus 1000 if thread params.offset is in its wave.
void between_lanes(const TestParams& params, Lds) {
  const uint32_t thread = thread_index();
  const bool skips = params.plant == Plant::lanes_skip_load && thread == 5;
  const uint32_t partner = skips ? 0 : lane_xor<17>(thread);
  write(params.out, thread, partner + 1000 * any_lane(thread == params.offset));
}

#ifdef CKT_FAMILY_CDNA4
// Copies two stages from a to out through LDS. Each wave reads what the other one loaded.
void async_copy(const TestParams& params, Lds lds) {
  constexpr uint32_t kStageBytes = 16 * kThreads;
  const uint32_t thread = thread_index(), partner = thread ^ kWaveSize;
  const uint32_t skew = params.plant == Plant::offset_differs && thread == 9 ? 16 : 0;
  for (uint32_t stage = 0; stage < 2; ++stage) {
    buffer_load_to_lds({params.a, params.size}, stage * kStageBytes + 16 * thread, lds,
                       params.offset + stage * kStageBytes + 1024 * wave_index() + skew);
  }
  if (params.plant == Plant::store_before_wait) lds_store<16>(lds, 16 * thread, {});
  wait_for_async_loads<1>();
  block_barrier();
  write(params.out, partner, lds_load<16>(lds, 16 * partner));
  if (params.plant == Plant::short_wait) {
    wait_for_async_loads<1>();
  } else {
    wait_for_async_loads<0>();
  }
  if (params.plant != Plant::no_barrier_after_wait) block_barrier();
  // Wave 0 runs first, so without the barrier wave 1 finds data that has landed.
  if (wave_index() == 1)
    write(params.out, kThreads + partner, lds_load<16>(lds, kStageBytes + 16 * partner));
}
#endif

}  // namespace

CKT_DEFINE_KERNEL(exchange_kernel, TestKernel<exchange>, kThreads, 512, 1)
CKT_DEFINE_KERNEL(between_lanes_kernel, TestKernel<between_lanes>, kThreads, 512, 1)
CKT_DEFINE_KERNEL(ping_pong_kernel, TestKernel<ping_pong>, kThreads, 512, 1)
CKT_DEFINE_KERNEL(overwrite_shared_kernel, TestKernel<overwrite_shared>, kThreads, 512, 1)
#ifdef CKT_FAMILY_CDNA4
CKT_DEFINE_KERNEL(async_copy_kernel, TestKernel<async_copy>, kThreads, 4096, 1)
#endif
