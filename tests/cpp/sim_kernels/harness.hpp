// Launches the test kernels, which the build puts in one library a family under SIM_KERNEL_DIR.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/simulator.hpp"
#include "params.hpp"

using namespace ckt;

struct Target {
  const char* name;
  const char* family;
  int wave_size;
  int lds_bytes;

  Device& device() const {
    return simulator_device(Row(join("name=", name, " family=", family, " wave_size=", wave_size,
                                     " lds_bytes=", lds_bytes, " compute_units=304")));
  }

  const Kernel& kernel(const std::string& kernel_name, int threads, int kernel_lds_bytes) const {
    static std::mutex mutex;
    static std::map<std::string, Kernel> kernels;
    const std::string row = join("name=", kernel_name, " op=test arch=", name, " family=", family,
                                 " threads=", threads, " lds_bytes=", kernel_lds_bytes);
    const std::lock_guard lock(mutex);
    return kernels.try_emplace(row, row).first->second;
  }

  // Returns what this launch added to the counts.
  SimulatorCounts run(const Kernel& kernel, const TestParams& params,
                      std::initializer_list<Extent> extents, uint32_t blocks = 1) const {
    const SimulatorCounts before = simulator_counts();
    device().launch(kernel, {blocks, &params, sizeof(params), nullptr, extents});
    const SimulatorCounts after = simulator_counts();
    return {after.bank_conflicts - before.bank_conflicts,
            after.matrix_instructions - before.matrix_instructions,
            after.lds_bytes - before.lds_bytes, after.global_bytes - before.global_bytes,
            after.store_bank_conflicts - before.store_bank_conflicts};
  }
};

inline constexpr Target gfx90a{"gfx90a", "cdna2", 64, 65536};
inline constexpr Target gfx942{"gfx942", "cdna3", 64, 65536};
inline constexpr Target gfx950{"gfx950", "cdna4", 64, 163840};
inline constexpr Target gfx1100{"gfx1100", "rdna3", 32, 65536};
inline constexpr Target gfx1201{"gfx1201", "rdna4", 32, 65536};
inline constexpr Target kTargets[] = {gfx90a, gfx942, gfx950, gfx1100, gfx1201};

inline std::atomic<int> code_requests = [] {
  set_code_provider([](const Kernel& kernel, CodeKind) {
    ++code_requests;
    return SIM_KERNEL_DIR "/" + kernel.row.text("family") + ".so";
  });
  return 0;
}();

template <class T>
Extent input(const std::vector<T>& values, const char* name = "a") {
  return {name, values.data(), sizeof(T), false, 1, {std::ssize(values)}, {1}};
}

template <class T>
Extent output(std::vector<T>& values) {
  return {"out", values.data(), sizeof(T), true, 1, {std::ssize(values)}, {1}};
}
