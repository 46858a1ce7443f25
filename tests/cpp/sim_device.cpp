// The simulator as a Device: loading, refusals, limits, workgroup order and threads.
#include <algorithm>
#include <cmath>
#include <thread>

#include "check.hpp"
#include "sim_kernels/harness.hpp"

namespace {

std::vector<uint32_t> blocks_run(uint32_t grid) {
  std::vector<uint32_t> log(101);
  gfx942.run(gfx942.kernel("log_block_kernel", 64, 0), {.out = log.data()}, {output(log)}, grid);
  return {log.begin() + 1, log.begin() + 1 + log[0]};
}

std::vector<uint32_t> sorted(std::vector<uint32_t> values) {
  std::sort(values.begin(), values.end());
  return values;
}

}  // namespace

TEST(one_device_a_target) {
  CHECK(&gfx942.device() == &gfx942.device());
  CHECK(&gfx942.device() != &gfx950.device());
  const DeviceInfo& info = gfx942.device().info();
  CHECK(info.backend == Backend::simulator && info.name == "gfx942 simulator");
  CHECK(info.arch == "gfx942" && info.compute_units == 304);
  CHECK_THROWS(DeviceError, "not sm_80", Target{"sm_80", "sm80", 32, 65536}.device());
}

TEST(code_is_asked_for_once) {
  const int before = code_requests;
  gfx942.device().prepare(gfx942.kernel("log_block_kernel", 64, 0));
  CHECK(code_requests == before + 1);
  blocks_run(1);
  CHECK(code_requests == before + 1);
}

TEST(missing_code_is_an_error) {
  CHECK_THROWS(DeviceError, "does not define absent",
               gfx942.device().prepare(gfx942.kernel("absent", 64, 0)));
  const Target unbuilt{"gfx942", "unbuilt", 64, 65536};
  CHECK_THROWS(DeviceError, "cannot load", gfx942.device().prepare(unbuilt.kernel("any", 64, 0)));
}

TEST(mismatches_are_refused) {
  const auto check_refused = [](const char* part, const Kernel& kernel, uint32_t blocks = 1) {
    CHECK_THROWS(SimulationError, part, gfx942.run(kernel, {}, {}, blocks));
  };
  const Kernel& kernel = gfx942.kernel("log_block_kernel", 64, 0);
  check_refused("64 threads and its row 128", gfx942.kernel("log_block_kernel", 128, 0));
  check_refused("0 bytes of LDS and its row 16", gfx942.kernel("log_block_kernel", 64, 16));
  check_refused("the target has 65536", gfx942.kernel("large_lds_kernel", 64, 163840));
  check_refused("compiled for cdna4", gfx950.kernel("log_block_kernel", 64, 0));
  check_refused("not 0 workgroups", kernel, 0);
  check_refused("not 67108864 workgroups", kernel, 1 << 26);
  const int params = 0;
  CHECK_THROWS(SimulationError, "bytes of parameters, not 4",
               gfx942.device().launch(kernel, {1, &params, sizeof(params), nullptr, {}}));

  std::vector<float> out(64);
  gfx950.run(gfx950.kernel("large_lds_kernel", 64, 163840), {.out = out.data()}, {output(out)});
}

TEST(workspace_is_aligned_and_poisoned) {
  Device& device = gfx942.device();
  auto* memory = static_cast<float*>(device.allocate(4000, nullptr));
  CHECK(reinterpret_cast<uintptr_t>(memory) % 256 == 0);
  CHECK(std::all_of(memory, memory + 1000, [](float value) { return std::isnan(value); }));
  device.release(memory, nullptr);
  CHECK_THROWS(DeviceError, "cannot allocate", device.allocate(size_t{1} << 62, nullptr));
}

TEST(work_has_a_limit) {
  gfx942.device().check_work(0x1p32, 0x1p28);
  CHECK_THROWS(UnsupportedError, "2^32 FLOP", gfx942.device().check_work(0x1p32 + 1, 0));
  CHECK_THROWS(UnsupportedError, "2^28 bytes", gfx942.device().check_work(0, 0x1p28 + 1));
}

TEST(workgroups_run_once_each_in_a_fixed_shuffled_order) {
  const std::vector<uint32_t> order = blocks_run(100);
  CHECK(order == blocks_run(100) && order != sorted(order) && order.size() == 100);
  for (uint32_t block = 0; block < 100; ++block) CHECK(sorted(order)[block] == block);
  CHECK(blocks_run(2) == std::vector<uint32_t>{1, 0});
}

TEST(chosen_workgroups) {
  simulate_only({60'000'000, 3, 3, 60'000'001});
  gfx942.device().check_work(1e18, 1e15);
  CHECK(sorted(blocks_run(60'000'001)) == std::vector<uint32_t>{3, 60'000'000});
  CHECK(blocks_run(3).empty());
  size_t on_other_thread = 0;
  std::thread([&] { on_other_thread = blocks_run(5).size(); }).join();
  CHECK(on_other_thread == 5);
  simulate_only({});
  CHECK(blocks_run(5).size() == 5);
}

TEST(threads_launch_at_once_and_count_apart) {
  std::atomic<int> correct = 0;
  const auto work = [&] {
    const Kernel& kernel = gfx950.kernel("exchange_kernel", 128, 512);
    for (int round = 0; round < 100; ++round) {
      std::vector<uint32_t> out(128);
      const Plant plant = round % 2 ? Plant::none : Plant::no_barrier_after_store;
      try {
        const SimulatorCounts counts = gfx950.run(
            kernel, {.out = out.data(), .plant = plant, .offset = 64}, {output(out)}, 20);
        correct += out[100] == 2100 && counts.global_bytes == 20 * 512;
      } catch (const SimulationError&) {
        correct += plant != Plant::none;
      }
    }
  };
  const uint64_t before = simulator_counts().global_bytes;
  std::thread threads[] = {std::thread(work), std::thread(work), std::thread(work)};
  for (std::thread& thread : threads) thread.join();
  CHECK(correct == 300 && simulator_counts().global_bytes == before);
}
