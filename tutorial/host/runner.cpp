#include "runner.hpp"

#include <unistd.h>

#include <cinttypes>
#include <climits>
#include <cstdio>
#include <optional>

#include "ckt/host/errors.hpp"
#include "ckt/host/scoped.hpp"
#include "ckt/host/simulator.hpp"
#include "ckt/host/target.hpp"

namespace tutorial {
namespace {

// The build puts kernels at a fixed place beside the programs.
std::string path_of(const Kernel& kernel, CodeKind kind) {
  std::string path(PATH_MAX, '\0');
  path.resize(larger<ssize_t>(readlink("/proc/self/exe", path.data(), path.size()), 0));
  path = join(path.substr(0, path.rfind('/') + 1), TUTORIAL_KERNELS_FROM_BIN, "/", kernel.name, "_",
              kernel.arch, kind == CodeKind::simulator ? ".so" : ".bin");
  if (access(path.c_str(), R_OK) != 0) {
    throw DeviceError(join(kernel.name, " was not built for this device: add ", kernel.arch, " to ",
                           kind == CodeKind::simulator ? "TUTORIAL_SIMULATE" : "GPU_TARGETS",
                           ", and build again. There is no ", path));
  }
  return path;
}

Device& default_device() {
  for (Gpu* present : gpus()) {
    const DeviceInfo& info = present->info();
    for (const Target& known : targets()) {
      if (known.built && known.name == info.arch) return *present;
    }
    std::fprintf(stderr, "note: %s is passed over, as GPU_TARGETS did not name %s\n",
                 info.name.c_str(), info.arch.c_str());
  }
  return simulator_device(target(TUTORIAL_DEFAULT_SIMULATOR).row);
}

Device& device_named(const std::string& name) {
  if (name.empty()) return default_device();
  if (name == "gpu") return gpu(0);
  if (name.starts_with("gpu:") && name.size() > 4 && name.size() < 9 &&
      name.find_first_not_of("0123456789", 4) == name.npos) {
    return gpu(std::stoi(name.substr(4)));
  }
  if (name.starts_with("sim:gfx")) return simulator_device(target(name.substr(4)).row);
  throw std::invalid_argument(
      join("-device is '", name, "', but must be gpu, gpu:N, or a simulator such as sim:gfx942"));
}

}  // namespace

struct Runner::State {
  struct Copy {
    void* on_host;
    void* on_device;
    size_t bytes;
    bool is_output;
  };

  // The simulator works on the host's memory, and checks each access against the extents.
  void* place(const char* name, void* data, size_t bytes, bool is_output) {
    if (!gpu) {
      extents.push_back({name, data, 1, is_output, 1, {static_cast<int64_t>(bytes)}, {1}});
      return data;
    }
    copies.push_back({data, gpu->allocate_unordered(bytes), bytes, is_output});
    gpu->copy_to_device(copies.back().on_device, data, bytes, nullptr);
    return copies.back().on_device;
  }

  void simulate(const Launch& launch) {
    device.launch(*kernel, launch);
    const SimulatorCounts counts = simulator_counts();
    std::printf("Counts: %" PRIu64 " matrix instructions, %" PRIu64 " bank conflicts, %" PRIu64
                " LDS bytes, %" PRIu64 " global bytes\n",
                counts.matrix_instructions, counts.bank_conflicts, counts.lds_bytes,
                counts.global_bytes);
  }

  void time(const Launch& launch) {
    gpu->prepare(*kernel);
    const ScopedEvent start(*gpu), stop(*gpu);
    for (int i = 0; i < warmup; ++i) gpu->launch(*kernel, launch);
    gpu->record(start, nullptr);
    for (int i = 0; i < repeat; ++i) gpu->launch(*kernel, launch);
    gpu->record(stop, nullptr);
    const double ms = gpu->elapsed_milliseconds(start, stop) / repeat;
    std::printf("Perf: %.4g ms, %.4g TFlops, %.5g GB/s\n", ms, work.flops / 1e9 / ms,
                work.bytes / 1e6 / ms);
    for (const Copy& copy : copies) {
      if (copy.is_output) gpu->copy_to_host(copy.on_host, copy.on_device, copy.bytes, nullptr);
    }
    gpu->synchronize(nullptr);
  }

  int warmup, repeat;
  Device& device;
  Gpu* gpu = device.info().backend == Backend::simulator ? nullptr : static_cast<Gpu*>(&device);
  std::optional<Kernel> kernel = {};
  Work work = {};
  std::vector<Extent> extents = {};
  std::vector<Copy> copies = {};
};

Runner::Runner(const Arguments& arguments)
    : state_(*new State{.warmup = arguments.number("warmup", 5, 0, kMaxSize),
                        .repeat = arguments.number("repeat", 20, 1, kMaxSize),
                        .device = device_named(arguments.text("device", ""))}) {
  set_code_provider(path_of);
}

// The state stays, as devices know a kernel by its address for as long as the process lives.
Runner::~Runner() {
  for (const State::Copy& copy : state_.copies) state_.gpu->release_unordered(copy.on_device);
}

bool Runner::simulates() const { return !state_.gpu; }

void Runner::plan(const BuiltKernel& kernel, const Work& work) {
  const DeviceInfo& info = state_.device.info();
  const BlockShape& shape = kernel.shape;
  std::printf("%s on %s: %.0f blocks of %d threads, with %d bytes of LDS\n", kernel.name,
              info.name.c_str(), work.blocks, shape.threads, shape.lds_bytes);
  state_.device.check_work(work.flops_of_whole_tiles, work.bytes);
  if (work.blocks * shape.threads > UINT32_MAX) {
    throw UnsupportedError("a launch must have fewer than 2^32 threads");
  }
  // Checking a result takes fp32 copies of the inputs.
  const double memory = 1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (3 * work.bytes > memory) {
    throw UnsupportedError(join("the arrays take ", work.bytes, " bytes, and may take a third of ",
                                "the host's ", memory));
  }
  state_.work = work;
  state_.kernel.emplace(join("name=", kernel.name, " op=tutorial arch=", info.arch,
                             " threads=", shape.threads, " lds_bytes=", shape.lds_bytes));
}

MatrixView<Half> Runner::view(const char* name, Matrix& matrix, bool is_output) {
  const size_t bytes = matrix.elements.size() * sizeof(Half);
  void* data = state_.place(name, matrix.elements.data(), bytes, is_output);
  return {static_cast<Half*>(data), matrix.rows, matrix.columns, matrix.pitch};
}

float* Runner::output(const char* name, std::vector<float>& values) {
  return static_cast<float*>(
      state_.place(name, values.data(), values.size() * sizeof(float), true));
}

void Runner::run(const void* params, size_t params_bytes) {
  const Launch launch{.blocks = static_cast<uint32_t>(state_.work.blocks),
                      .params = params,
                      .params_bytes = params_bytes,
                      .extents = state_.extents};
  simulates() ? state_.simulate(launch) : state_.time(launch);
  std::fflush(stdout);  // A check may take a while.
}

}  // namespace tutorial
