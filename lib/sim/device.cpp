// The simulator as a Device: loading kernels, refusing bad launches, and choosing the order of
// work.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>

#include "ckt/host/errors.hpp"
#include "ckt/host/launch_log.hpp"
#include "ckt/host/mutex.hpp"
#include "request.hpp"
#include "workgroup.hpp"

namespace ckt {
namespace sim {
namespace {

// Work of either size takes seconds.
constexpr int kLog2MaxFlops = 32;
constexpr int kLog2MaxBytes = 28;

constexpr size_t kAllocationAlignment = 256;
constexpr const char* kFamilyNames[] = {"cdna2", "cdna3", "cdna4", "rdna3", "rdna4"};

thread_local SimulatorCounts counts;
thread_local std::vector<uint32_t> chosen_blocks;

Family family_of(const Row& target) {
  const std::string& name = target.text("family");
  for (size_t index = 0; index < std::size(kFamilyNames); ++index) {
    if (name == kFamilyNames[index]) return static_cast<Family>(index);
  }
  throw DeviceError(join("the simulator runs gfx targets, not ", target.text("name")));
}

// Libraries stay loaded, as kernels live as long as the process.
const KernelEntry& load(const Kernel& kernel) {
  static auto& mutex = *new Mutex;
  static auto& entries = *new std::map<const Kernel*, const KernelEntry*>;
  {
    const std::lock_guard lock(mutex);
    if (const auto found = entries.find(&kernel); found != entries.end()) return *found->second;
  }
  const std::string path = provide_code(kernel, CodeKind::simulator);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw DeviceError(join("the simulator cannot load ", kernel.name, ": ", dlerror()));
  const auto* entry = static_cast<const KernelEntry*>(dlsym(library, kernel.name.c_str()));
  if (!entry || entry->engine_version != kEngineVersion) {
    dlclose(library);
    throw DeviceError(join(
        path, entry ? " was compiled for another version of the simulator: " : " does not define ",
        kernel.name));
  }
  const std::lock_guard lock(mutex);
  // Another thread may already be running a kernel of this library.
  if (!*entry->engine) *entry->engine = &kEngine;
  return *(entries[&kernel] = entry);
}

// A GPU promises no order. This one is the same on every run and host, so that faults reproduce.
std::vector<uint32_t> shuffled_blocks(uint32_t grid) {
  std::vector<uint32_t> blocks(chosen_blocks.empty() ? grid : 0);
  std::iota(blocks.begin(), blocks.end(), 0);
  for (const uint32_t block : chosen_blocks) {
    if (block < grid) blocks.push_back(block);
  }
  uint64_t state = grid;
  for (uint64_t count = blocks.size(); count > 1; --count) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    // No block keeps its place, so even a grid of two runs out of order.
    std::swap(blocks[count - 1], blocks[(state >> 32) * (count - 1) >> 32]);
  }
  return blocks;
}

class Simulator final : public Device {
 public:
  explicit Simulator(const Row& target)
      : Device({.backend = Backend::simulator,
                .name = target.text("name") + " simulator",
                .arch = target.text("name"),
                .compute_units = target.integer("compute_units")}),
        family_(family_of(target)),
        wave_size_(target.integer("wave_size")),
        lds_bytes_(target.integer("lds_bytes")) {
    if (wave_size_ != wave_size_of(family_)) {
      throw DeviceError(join("the ", info().name, " has no waves of ", wave_size_, " lanes"));
    }
  }

  void prepare(const Kernel& kernel) override { load(kernel); }

  void launch(const Kernel& kernel, const Launch& launch) override {
    const KernelEntry& entry = load(kernel);
    if (const std::string reason = mismatch(kernel, entry, launch); !reason.empty()) {
      throw SimulationError(
          join("the ", info().name, " cannot launch ", kernel.name, ": ", reason));
    }
    run_workgroups(kernel.name, entry, launch, shuffled_blocks(launch.blocks), counts);
    note_launch(kernel);
  }

  void* allocate(size_t bytes, Stream) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, kAllocationAlignment, std::max<size_t>(bytes, 1)) != 0) {
      throw DeviceError(join("the ", info().name, " cannot allocate ", bytes, " bytes"));
    }
    return std::memset(memory, kPoisonByte, bytes);
  }

  void release(void* memory, Stream) noexcept override { std::free(memory); }

  void check_work(double flops, double bytes) const override {
    if (!chosen_blocks.empty()) return;
    if (flops <= uint64_t{1} << kLog2MaxFlops && bytes <= uint64_t{1} << kLog2MaxBytes) return;
    throw SimulatorLimitError(join("this call needs ", flops, " FLOP, over whole tiles, and ",
                                   bytes, " bytes, and the limit of the ", info().name, " is 2^",
                                   kLog2MaxFlops, " FLOP and 2^", kLog2MaxBytes, " bytes a call"));
  }

 private:
  // Empty if the code, its row, the launch and the target agree.
  std::string mismatch(const Kernel& kernel, const KernelEntry& entry, const Launch& launch) const {
    if (entry.family != family_) {
      return join("it was compiled for ", kFamilyNames[static_cast<int>(entry.family)]);
    }
    if (entry.threads != kernel.threads) {
      return join("its code has ", entry.threads, " threads and its row ", kernel.threads);
    }
    if (entry.threads <= 0 || entry.threads > kMaxThreads || entry.threads % wave_size_ != 0) {
      return join("it has ", entry.threads, " threads, not whole waves of ", wave_size_, " up to ",
                  kMaxThreads);
    }
    if (entry.lds_bytes != kernel.lds_bytes) {
      return join("its code has ", entry.lds_bytes, " bytes of LDS and its row ", kernel.lds_bytes);
    }
    if (entry.lds_bytes < 0 || entry.lds_bytes > lds_bytes_) {
      return join("it needs ", entry.lds_bytes, " bytes of LDS and the target has ", lds_bytes_);
    }
    if (entry.params_bytes != launch.params_bytes) {
      return join("it takes ", entry.params_bytes, " bytes of parameters, not ",
                  launch.params_bytes);
    }
    // A dispatch packet holds the grid's size in threads, in 32 bits.
    if (launch.blocks == 0 || uint64_t{launch.blocks} * entry.threads > UINT32_MAX) {
      return join("a grid needs from 1 to 2^32 - 1 threads, not ", launch.blocks, " workgroups of ",
                  entry.threads);
    }
    return {};
  }

  Family family_;
  int wave_size_;
  int lds_bytes_;
};

}  // namespace
}  // namespace sim

Device& simulator_device(const Row& target) {
  static auto& mutex = *new Mutex;
  static auto& devices = *new std::map<std::string, sim::Simulator>;
  const std::lock_guard lock(mutex);
  return devices.try_emplace(target.text("name"), target).first->second;
}

SimulatorCounts simulator_counts() { return sim::counts; }

void simulate_only(std::vector<uint32_t> blocks) {
  std::sort(blocks.begin(), blocks.end());
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  sim::chosen_blocks = std::move(blocks);
}

}  // namespace ckt
