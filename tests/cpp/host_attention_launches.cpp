// What the planner asks of a GPU, here one that only keeps a record.
#include <cstring>

#include "../../lib/attention/hopper.hpp"
#include "attention_problems.hpp"
#include "check.hpp"
#include "ckt/host/grids.hpp"
#include "ckt/map/attention_plan.hpp"

using namespace ckt;

namespace {

struct Launched {
  std::string op;
  uint32_t blocks;
  std::vector<char> bytes;

  template <class Plan>
  Plan as() const {
    Plan plan;
    CHECK(bytes.size() == sizeof(plan));
    std::memcpy(&plan, bytes.data(), sizeof(plan));
    return plan;
  }
};

class Record final : public Device {
 public:
  // Helper kernels are remembered by their device's address, so records never end.
  static Record& fresh() {
    static auto& records = *new std::list<Record>;
    return records.emplace_back();
  }
  Record() : Device({Backend::hip, 0, "record", "gfx942", 304}) {}

  void prepare(const Kernel& kernel) override { fail_at_step(kernel.name); }
  void launch(const Kernel& kernel, const Launch& launch) override {
    const auto* params = static_cast<const char*>(launch.params);
    launches.push_back({kernel.op, launch.blocks, {params, params + launch.params_bytes}});
  }
  void* allocate(size_t size, Stream) override {
    fail_at_step("memory");
    ++held;
    bytes += size;
    return kUnread;
  }
  void release(void*, Stream) noexcept override { --held; }

  std::string ops() const {
    std::string text;
    for (const Launched& each : launches) text += (text.empty() ? "" : " ") + each.op;
    return text;
  }

  std::vector<Launched> launches;
  size_t bytes = 0;
  int held = 0;
  int steps_to_failure = -1;

 private:
  void fail_at_step(const std::string& what) {
    if (steps_to_failure-- == 0) throw DeviceError("no " + what);
  }
};

template <class Params>
Record& run(const Params& problem, const char* op, Schedule schedule = {}) {
  Record& record = Record::fresh();
  attention(record, problem, nullptr, {.kernel = kernel_of("any", op), .schedule = schedule});
  CHECK(record.held == 0);
  return record;
}

}  // namespace

TEST(a_long_prefill_is_one_launch_with_no_workspace) {
  AttentionParams p = forward_of({1, 64, 64, 16384});
  p.right = 0;
  const Record& record = run(p, "attention");
  CHECK(record.ops() == "attention" && record.bytes == 0);
  const auto plan = record.launches[0].as<map::AttentionPlan>();
  CHECK(record.launches[0].blocks == 64 * 128 && plan.grid.backwards);
  CHECK(plan.grid.section_lines.divisor == 8);
  CHECK(plan.problem.q.has_vector_rows && plan.problem.out.has_vector_rows);
}

TEST(the_backward_pass_takes_memory_linear_in_the_length) {
  const Record& record = run(backward_of({1, 64, 64, 16384}), "attention_backward");
  CHECK(record.ops() == "attention_statistics attention_backward");
  CHECK(record.bytes < 64 * 16384 * 13);
}

TEST(a_deterministic_pass_interleaves_lines_until_too_few_blocks_share_one) {
  using attention_detail::lines_that_hide_turns;
  CHECK(lines_that_hide_turns(128, 132, 1e5, 256) == 1);
  // A short pass cannot bear the wait for the first turns.
  CHECK(lines_that_hide_turns(128, 132, 1000, 256) == 10);
  CHECK(lines_that_hide_turns(256, 132, 1e5, 8) == 33);
  CHECK(lines_that_hide_turns(64, 2, 0, 0) == 1);
}

TEST(a_copy_stays_broadcast) {
  AttentionBackwardParams all = backward_of({4, 8, 8, 1000});
  all.dout = {.data = kUnread, .dtype = DType::bf16};
  const Record& record = run(all, "attention_backward");
  CHECK(record.ops() == "repack attention_statistics attention_backward");
  const TensorRef dout = record.launches[2].as<map::AttentionBackwardPlan>().problem.dout;
  CHECK(dout.has_vector_rows && dout.column_stride == 1);
  CHECK(dout.entry_stride == 0 && dout.head_stride == 0 && dout.row_stride == 0);
}

TEST(strides_beyond_the_kernels_offsets_are_copied_but_never_in_a_cache) {
  AttentionCacheParams all = cache_of({2, 2, 2, 2, 2});
  AttentionParams& p = all.attention;
  p.k.row_stride = (1 << 21) - 8;
  p.v.row_stride = 1 << 21;
  const auto plan = run(all, "attention_kvcache").launches.at(0).as<map::AttentionPlan>();
  CHECK(plan.problem.k.has_vector_rows && !plan.problem.v.has_vector_rows);
  p.has_cache = 0;
  p.q.entry_stride = int64_t{1} << 38;
  CHECK(run(p, "attention").ops() == "repack repack attention");
}

TEST(more_items_than_a_grid_counts_take_several) {
  const int64_t sequences = (int64_t{1} << 30) + 5;
  const Record& record = run(forward_of({sequences, 3}), "attention");
  int64_t next = 0;
  for (const Launched& launch : record.launches) {
    const auto plan = launch.as<map::AttentionPlan>();
    CHECK(launch.blocks <= kMaxBlocksPerGrid && plan.grid.items < uint32_t{1} << 31);
    for (const uint32_t block : {0u, launch.blocks - 1}) {
      const map::LineTile tile = map::tile_of(plan.grid, plan.first_item + block, {}, sequences, 1);
      CHECK(3 * tile.sequence + tile.line == next + block);
    }
    next += launch.blocks;
  }
  CHECK(next == 3 * sequences);
}

TEST(a_call_that_fails_at_any_step_has_launched_nothing) {
  AttentionCacheParams all = cache_of({2, 4, 2, 1, 4096});
  all.attention.cache.new_keys = 1;
  all.k_new = all.v_new = dense(2, 1, 128, DType::bf16);
  const TensorRef angles = dense(1, 4096, 16, DType::fp32);
  all.rotary = {angles, angles, 16, 4096};
  const AttentionOptions options{.kernel = kernel_of("any", "attention_kvcache")};
  for (int step = 0;; ++step) {
    Record& record = Record::fresh();
    record.steps_to_failure = step;
    try {
      attention(record, all, nullptr, options);
    } catch (const DeviceError&) {
      CHECK(record.launches.empty() && record.held == 0);
      continue;
    }
    CHECK(step >= 5 && record.ops() == "attention_append attention_kvcache attention_merge");
    return;
  }
}

TEST(empty_problems_write_what_there_is) {
  CHECK(run(forward_of({.sequences = 0}), "attention").ops() == "");
  CHECK(run(forward_of({.queries = 0, .keys = 5}), "attention").ops() == "");
  CHECK(run(forward_of({.keys = 0}), "attention").launches.back().op == "attention");
  for (const Sizes& sizes :
       {Sizes{.queries = 0, .keys = 5}, {.keys = 0}, {.heads = 0, .kv_heads = 1}}) {
    const Launched last = run(backward_of(sizes), "attention_backward").launches.back();
    CHECK(last.op == "attention_backward" && last.blocks == 1);
  }
  AttentionCacheParams all = cache_of({.queries = 0, .keys = 5});
  all.attention.cache.new_keys = 1;
  CHECK(run(all, "attention_kvcache").ops() == "attention_append");
}
