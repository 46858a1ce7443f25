// Each planted fault is reported, and its correct twin passes.
#include <cmath>
#include <set>

#include "check.hpp"
#include "sim_kernels/harness.hpp"

#define CHECK_FAULT(part, ...) CHECK_THROWS(SimulationError, part, __VA_ARGS__)

namespace {

std::vector<uint32_t> run_two_waves(const Target& target, const char* name, Plant plant,
                                    uint32_t partner = 0) {
  std::vector<uint32_t> out(2 * target.wave_size);
  target.run(target.kernel(name, 2 * target.wave_size, 512),
             {.out = out.data(), .plant = plant, .offset = partner}, {output(out)});
  return out;
}

std::vector<uint32_t> counting(uint32_t count) {
  std::vector<uint32_t> values;
  while (values.size() < count) values.push_back(values.size() + 1);
  return values;
}

std::vector<uint32_t> async_copy(Plant plant, uint32_t bytes = 4096, uint32_t lds_offset = 0) {
  const std::vector<uint32_t> a = counting(1024);
  std::vector<uint32_t> out(768, 7);
  gfx950.run(gfx950.kernel("async_copy_kernel", 128, 4096),
             {a.data(), nullptr, out.data(), plant, bytes, lds_offset}, {input(a), output(out)});
  return out;
}

std::vector<uint32_t> copy_buffer(uint32_t bytes, uint32_t offset, Plant plant = Plant::none) {
  const std::vector<uint32_t> a = counting(128);
  std::vector<uint32_t> out(256, 7);
  gfx942.run(gfx942.kernel("copy_buffer_kernel", 64, 0),
             {a.data(), nullptr, out.data(), plant, bytes, offset}, {input(a), output(out)});
  return out;
}

void touch_lds(const char* name, uint32_t offset) {
  std::vector<uint32_t> offsets(64);
  offsets[9] = offset;
  gfx942.run(gfx942.kernel(name, 64, 32768), {.a = offsets.data()}, {input(offsets)});
}

void touch(const char* name, void* address, std::initializer_list<Extent> extents) {
  gfx1201.run(gfx1201.kernel(name, 32, 0), {.out = address, .size = 2}, extents, 3);
}

alignas(16) uint16_t memory[1024];

// Four rows of 20 elements, 24 apart.
const Extent kPadded{"out", memory + 8, 2, true, 2, {4, 20}, {24, 1}};

}  // namespace

TEST(missing_barriers) {
  for (const Target& target : kTargets) {
    const auto run = [&](Plant plant) {
      return run_two_waves(target, "exchange_kernel", plant, target.wave_size);
    };
    // Wave 0 runs ahead, so it is wave 1 that finds the race.
    CHECK_FAULT("LDS race (write after", run(Plant::no_barrier_after_store));
    CHECK_FAULT(
        "LDS race (read after write): LDS load of 4 bytes at offset 0, which wave 0 wrote "
        "with no barrier between (kernel exchange_kernel, workgroup 0, wave 1, lane 0)",
        run(Plant::no_barrier_after_load));
    CHECK_FAULT("LDS race (write after write)", run(Plant::waves_share_a_slot));
    CHECK(run(Plant::none)[3] == 2003);
  }
}

TEST(a_wave_s_own_read_does_not_hide_another_s) {
  CHECK_FAULT("LDS race (write after read): LDS store of 4 bytes at offset 12, which wave 0 read",
              run_two_waves(gfx942, "overwrite_shared_kernel", Plant::no_barrier_after_load));
  run_two_waves(gfx942, "overwrite_shared_kernel", Plant::none);
}

TEST(lanes_of_one_wave_need_no_barrier) {
  for (const Target& target : kTargets) {
    const auto out = run_two_waves(target, "exchange_kernel", Plant::none, 17);
    for (uint32_t thread = 0; thread < out.size(); ++thread) CHECK(out[thread] == 2000 + thread);
  }
}

TEST(divergence) {
  for (const Target& target : kTargets) {
    CHECK_FAULT("divergent barrier: wave 1 waits at its barrier number 7, but wave 0 has ended",
                run_two_waves(target, "ping_pong_kernel", Plant::wave_skips_barrier));
    CHECK_FAULT("divergent barrier: this lane is at an LDS load",
                run_two_waves(target, "ping_pong_kernel", Plant::lanes_skip_barrier));
    CHECK_FAULT("divergent wave-wide call: this lane is at an LDS store of 4 bytes at offset 20",
                run_two_waves(target, "exchange_kernel", Plant::lanes_skip_load, 1));
    CHECK(run_two_waves(target, "ping_pong_kernel", Plant::none)[3] == 3 * 64 + 0b010101);
  }
}

TEST(exchanges_and_votes_stay_within_a_wave) {
  for (const Target& target : kTargets) {
    const uint32_t lanes = target.wave_size;
    const auto out = run_two_waves(target, "between_lanes_kernel", Plant::none, lanes + 3);
    for (uint32_t thread = 0; thread < 2 * lanes; ++thread) {
      CHECK(out[thread] == (thread ^ 17) + 1000 * (thread >= lanes));
    }
    CHECK_FAULT("this lane is at a vote, but lane 0 is at an exchange",
                run_two_waves(target, "between_lanes_kernel", Plant::lanes_skip_load));
  }
}

TEST(asynchronous_loads) {
  CHECK_FAULT("short wait: LDS load of 16 bytes at offset 2048", async_copy(Plant::short_wait));
  CHECK_FAULT("short wait: LDS store", async_copy(Plant::store_before_wait));
  CHECK_FAULT("LDS race (read after write)", async_copy(Plant::no_barrier_after_wait));
  CHECK_FAULT("asynchronous load differs between lanes", async_copy(Plant::offset_differs));
  CHECK_FAULT("out-of-bounds LDS store", async_copy(Plant::none, 4096, 16));
  CHECK_FAULT("misaligned LDS store", async_copy(Plant::none, 4096, 8));
  CHECK_FAULT("straddles", async_copy(Plant::none, 4090));
  CHECK(async_copy(Plant::none) == counting(768));

  std::vector<uint32_t> cut = counting(100);
  cut.resize(768);
  CHECK(async_copy(Plant::none, 400) == cut);
}

TEST(lds_bounds_and_alignment) {
  touch_lds("lds_store_16", 32752);
  touch_lds("lds_load_4", 32764);
  CHECK_FAULT("out-of-bounds LDS store of 16 bytes at offset 32768",
              touch_lds("lds_store_16", 32768));
  CHECK_FAULT("out-of-bounds LDS load", touch_lds("lds_load_16", -16));
  CHECK_FAULT("misaligned LDS load of 16 bytes at offset 8", touch_lds("lds_load_16", 8));
  CHECK_FAULT("lane 9", touch_lds("lds_store_4", 2));
}

TEST(each_workgroup_finds_lds_poisoned) {
  std::vector<float> out(3 * 64);
  gfx942.run(gfx942.kernel("read_fresh_lds_kernel", 64, 256), {.out = out.data()}, {output(out)},
             3);
  for (const float value : out) CHECK(std::isnan(value));
}

TEST(global_bounds_and_alignment) {
  uint16_t* rows = memory + 8;
  touch("global_store_16", rows + 3 * 24 + 8, {kPadded});
  touch("global_store_2", rows + 3 * 24 + 19, {kPadded});
  CHECK_FAULT("out-of-bounds global store of 2 bytes at 0x",
              touch("global_store_2", rows + 92, {kPadded}));
  CHECK_FAULT(
      "past the end of 'out', 184 bytes from its first element (kernel global_store_2, "
      "workgroup 2, wave 0, lane 3)",
      touch("global_store_2", rows + 92, {kPadded}));
  CHECK_FAULT("before the start of 'out'", touch("global_load_2", rows - 1, {kPadded}));
  CHECK_FAULT("in the padding of 'out'", touch("global_store_2", rows + 20, {kPadded}));
  CHECK_FAULT("in the padding of 'out'", touch("global_load_16", rows + 16, {kPadded}));
  CHECK_FAULT("misaligned global load", touch("global_load_16", rows + 4, {kPadded}));
  CHECK_FAULT("no extents", touch("global_load_2", rows, {}));
  CHECK_FAULT("out-of-bounds", touch("global_store_2", nullptr, {kPadded}));
}

TEST(a_refused_store_changes_nothing) {
  memory[28] = 5;
  CHECK_FAULT("padding", touch("global_store_2", memory + 28, {kPadded}));
  CHECK(memory[28] == 5);
}

TEST(stores_need_a_writable_extent) {
  const Extent c{"c", memory, 2, false, 1, {1024}, {1}};
  touch("global_load_2", memory, {c, kPadded});
  touch("global_store_2", memory + 8, {c, kPadded});
  CHECK_FAULT("write to a read-only array", touch("global_store_2", memory, {c, kPadded}));
}

TEST(strided_extents_cover_exactly_their_elements) {
  const Kernel* kernels[] = {&gfx1201.kernel("global_load_2", 32, 0),
                             &gfx1201.kernel("global_load_16", 32, 0)};
  Device& device = gfx1201.device();
  uint32_t state = 1;
  const auto random = [&](int limit) -> int {
    return ((state = state * 1664525 + 1013904223) >> 16) % limit;
  };
  for (int trial = 0; trial < 200; ++trial) {
    Extent extent{"a", memory + 512, 2, false, random(4)};
    std::set<int64_t> elements = {0};
    for (int axis = 0; axis < extent.rank; ++axis) {
      extent.sizes[axis] = random(7);
      extent.strides[axis] = random(2) ? random(5) - 2 : random(25) - 12;
      std::set<int64_t> grown;
      for (int64_t index = 0; index < extent.sizes[axis]; ++index) {
        for (const int64_t element : elements) grown.insert(element + index * extent.strides[axis]);
      }
      elements = grown;
    }
    for (int first = -40; first < 40; ++first) {
      for (const int count : {1, 8}) {
        if (first % count != 0) continue;
        const TestParams params{.out = memory + 512 + first};
        bool passed = true;
        try {
          device.launch(*kernels[count / 8], {1, &params, sizeof(params), nullptr, {&extent, 1}});
        } catch (const SimulationError&) {
          passed = false;
        }
        const auto held =
            std::distance(elements.lower_bound(first), elements.lower_bound(first + count));
        CHECK(passed == (held == count));
      }
    }
  }
}

TEST(buffer_loads) {
  CHECK_FAULT("a buffer load straddles the end", copy_buffer(504, 0));
  CHECK_FAULT("out-of-bounds global load", copy_buffer(528, 0));
  CHECK_FAULT("misaligned global load", copy_buffer(512, 4));
  CHECK_FAULT("a Buffer differs between lanes", copy_buffer(512, 0, Plant::buffer_differs));
  CHECK(copy_buffer(512, 0x80000000) == std::vector<uint32_t>(256));

  std::vector<uint32_t> cut = counting(128);
  cut.resize(256);
  CHECK(copy_buffer(512, 0) == cut);
}
