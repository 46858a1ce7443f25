// The HIP launcher, against the recording stand-in with its two default GPUs.
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <numeric>
#include <thread>

#include "check.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"

using namespace ckt;

namespace {

// The calls made since this was constructed.
class Log {
 public:
  Log() { std::ofstream{path_}; }

  // Counts the calls of that name whose line holds each part.
  template <class... Parts>
  int count(const std::string& name, const Parts&... parts) const {
    return std::ranges::count_if(lines(), [&](const std::string& line) {
      const auto holds = [&](const std::string& part) { return line.find(part) != line.npos; };
      return holds(R"("name": ")" + name + '"') && (holds(parts) && ...);
    });
  }

  std::string names() const {
    std::string result;
    const size_t begin = std::string_view(R"({"name": ")").size();
    for (const std::string& line : lines()) {
      if (!result.empty()) result += ' ';
      result += line.substr(begin, line.find('"', begin) - begin);
    }
    return result;
  }

 private:
  std::vector<std::string> lines() const {
    std::vector<std::string> result;
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) result.push_back(line);
    return result;
  }

  std::string path_ = std::getenv("HIP_STAND_IN_LOG");
};

const std::string kSucceeded = R"("status": 0})";
const std::string kRelaxed = R"("capture_mode": 2,)";
const std::string kNotRelaxed = R"("capture_mode": 0,)";

std::string on_device(int device) { return join(R"("device": )", device, ","); }
std::string on_stream(Stream stream) {
  return join(R"("stream": )", reinterpret_cast<uintptr_t>(stream), ",");
}

// Calls the runtime as another library in the process would.
template <class... Arguments>
int call_hip(const char* name, Arguments... arguments) {
  void* library = dlopen(std::getenv("CK_TILE_HIP_LIBRARY"), RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...);
}

int current_device() {
  int device = -1;
  call_hip("hipGetDevice", &device);
  return device;
}

void fail_once(const char* call) { setenv("HIP_STAND_IN_FAIL", call, 1); }

// As much of a code object as the stand-in reads.
std::string code_object(const std::string& name, const std::string& arch) {
  const std::string body = join("amdgcn-amd-amdhsa--", arch, '\0', name, ".kd", '\0');
  Elf64_Ehdr header{};
  std::copy_n(ELFMAG, SELFMAG, header.e_ident);
  header.e_type = ET_DYN;
  header.e_machine = EM_AMDGPU;
  header.e_shoff = sizeof header + body.size();
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
}

Kernel& kernel_without_code(const std::string& name, const std::string& arch = "gfx942") {
  static std::deque<Kernel> kernels;
  return kernels.emplace_back(
      join("name=", name, " op=add arch=", arch, " threads=256 lds_bytes=4096"));
}

Kernel& built_in_kernel(const std::string& name, const std::string& arch = "gfx942") {
  static std::deque<std::string> codes;
  Kernel& kernel = kernel_without_code(name, arch);
  kernel.code = codes.emplace_back(code_object(name, arch));
  return kernel;
}

std::string write_code_file(const std::string& bytes) {
  const std::string path = join(std::getenv("HIP_STAND_IN_LOG"), ".hsaco");
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

Launch launch_of(uint32_t blocks, Stream stream = nullptr) {
  static const unsigned char params[] = {0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef};
  return {blocks, params, sizeof params, stream, {}};
}

}  // namespace

TEST(lists_the_gpus_without_using_them) {
  const Log log;
  CHECK(gpus().size() == 2);
  const DeviceInfo& first = gpu(0).info();
  CHECK(first.backend == Backend::hip && first.index == 0 && first.name == "Stand-in 0");
  CHECK(first.arch == "gfx942" && first.compute_units == 304);
  CHECK(gpu(1).info().arch == "gfx1100" && gpu(1).info().index == 1);
  CHECK(&gpu(Backend::hip, 1) == gpus()[1]);
  CHECK(log.names() ==
        "hipInit hipGetDeviceCount hipGetDevicePropertiesR0600 hipDeviceGetAttribute "
        "hipGetDevicePropertiesR0600 hipDeviceGetAttribute");
}

TEST(an_index_out_of_range_lists_the_gpus) {
  const char* listing = "0 (Stand-in 0, gfx942), 1 (Stand-in 1, gfx1100)";
  CHECK_THROWS(DeviceError, listing, gpu(2));
  CHECK_THROWS(DeviceError, listing, gpu(-1));
  CHECK_THROWS(DeviceError, listing, gpu(Backend::hip, 2));
  CHECK_THROWS(DeviceError, "only the HIP and CUDA", gpu(Backend::cpu, 0));
}

TEST(a_launch_passes_grid_argument_and_stream) {
  const Stream stream = gpu(0).create_stream();
  const Log log;
  gpu(0).launch(built_in_kernel("add"), launch_of(7, stream));
  CHECK(log.count("hipModuleLaunchKernel", on_stream(stream), R"("kernel": "add")",
                  R"("grid": [7, 1, 1], "block": [256, 1, 1], "dynamic_lds_bytes": 0)",
                  R"("argument_bytes": 8, "argument": "0123456789abcdef")", kNotRelaxed) == 1);
  gpu(0).destroy_stream(stream);
}

TEST(a_module_loads_once_and_may_load_during_capture) {
  const Kernel& kernel = built_in_kernel("once");
  const Log first_use;
  gpu(0).prepare(kernel);
  CHECK(first_use.count("hipModuleLoadData", kRelaxed) == 1);
  CHECK(first_use.count("hipModuleGetFunction", kRelaxed) == 1);
  const Log later;
  gpu(0).prepare(kernel);
  gpu(0).launch(kernel, launch_of(1));
  CHECK(later.names() == "hipGetDevice hipModuleLaunchKernel");
}

TEST(many_kernels_keep_their_own_functions) {
  std::vector<const Kernel*> kernels;
  for (int index = 0; index < 1200; ++index) {
    gpu(0).prepare(*kernels.emplace_back(&built_in_kernel(join("many", index))));
  }
  for (const Kernel* kernel : kernels) {
    const Log log;
    gpu(0).launch(*kernel, launch_of(1));
    CHECK(log.count("hipModuleLaunchKernel", '"' + kernel->name + '"') == 1);
    CHECK(log.count("hipModuleLoadData") == 0);
  }
}

TEST(empty_and_oversized_grids_never_reach_the_runtime) {
  const Kernel& kernel = built_in_kernel("grids");
  gpu(0).launch(kernel, launch_of((1 << 24) - 1));
  const Log log;
  gpu(0).launch(kernel, launch_of(0));
  CHECK_THROWS(DeviceError, "16777216 blocks of 256", gpu(0).launch(kernel, launch_of(1 << 24)));
  CHECK(log.count("hipModuleLaunchKernel") == 0);
}

TEST(a_kernel_of_another_target_is_refused) {
  const Kernel& kernel = kernel_without_code("stranger", "gfx942");
  CHECK_THROWS(UnsupportedError, "stranger is for gfx942, but the GPU (Stand-in 1) is gfx1100",
               gpu(1).prepare(kernel));
}

TEST(missing_code_is_asked_for_once_with_no_lock_held) {
  int requests = 0;
  set_code_provider([&](const Kernel& kernel, CodeKind kind) {
    ++requests;
    CHECK(kind == CodeKind::device);
    std::thread([] { gpu(0).prepare(built_in_kernel("meanwhile")); }).join();
    return write_code_file(code_object(kernel.name, kernel.arch));
  });
  const Kernel& kernel = kernel_without_code("on_demand");
  gpu(0).prepare(kernel);
  gpu(0).launch(kernel, launch_of(1));
  CHECK(requests == 1);
  set_code_provider(nullptr);
}

TEST(bad_code_is_reported_and_can_be_replaced) {
  const Kernel& kernel = kernel_without_code("bad");
  const auto prepare_from = [&](const std::string& path) {
    set_code_provider([=](const Kernel&, CodeKind) { return path; });
    gpu(0).prepare(kernel);
  };
  const auto prepare = [&](const std::string& bytes) { prepare_from(write_code_file(bytes)); };
  const std::string good = code_object("bad", "gfx942");
  CHECK_THROWS(DeviceError, "bad was not built in", gpu(0).prepare(kernel));
  CHECK_THROWS(DeviceError, "cannot read the code of bad", prepare_from("/no/such/file"));
  CHECK_THROWS(DeviceError, "cut short", prepare(""));
  CHECK_THROWS(DeviceError, "cut short", prepare(good.substr(0, good.size() - 1)));
  CHECK_THROWS(DeviceError, "hipErrorInvalidImage", prepare(std::string(100, 'x')));
  CHECK_THROWS(DeviceError, "hipErrorNoBinaryForGpu", prepare(code_object("bad", "gfx90a")));
  CHECK_THROWS(DeviceError, "cannot load bad: hipModuleGetFunction",
               prepare(code_object("other", "gfx942")));
  prepare(good);
  set_code_provider(nullptr);
}

TEST(each_gpu_has_one_pool_that_keeps_its_memory) {
  for (int index : {0, 1}) {
    const Stream stream = gpu(index).create_stream();
    const Log log;
    for (size_t bytes : {1, 1000}) {
      void* memory = gpu(index).allocate(bytes, stream);
      CHECK(memory && reinterpret_cast<uintptr_t>(memory) % 256 == 0);
      gpu(index).release(memory, stream);
    }
    CHECK(log.count("hipMemPoolCreate", on_device(index), kRelaxed) == 1);
    CHECK(log.count("hipMemPoolSetAttribute", kRelaxed, R"(threshold": 1073741824,)") == 1);
    CHECK(log.count("hipMallocFromPoolAsync", on_stream(stream), kNotRelaxed) == 2);
    CHECK(log.count("hipFreeAsync", on_stream(stream), kSucceeded) == 2);
    gpu(index).destroy_stream(stream);
  }
}

TEST(zero_bytes_need_no_call) {
  const Log log;
  gpu(0).release(gpu(0).allocate(0, nullptr), nullptr);
  gpu(0).release_unordered(gpu(0).allocate_unordered(0));
  gpu(0).copy_to_device(nullptr, nullptr, 0, nullptr);
  gpu(0).copy_to_host(nullptr, nullptr, 0, nullptr);
  CHECK(log.names().empty());
}

TEST(data_goes_there_and_back) {
  std::vector<char> sent(100), received(101);
  std::iota(sent.begin(), sent.end(), 1);
  Gpu& device = gpu(1);
  const Stream stream = device.create_stream();
  const Log log;
  void* memory = device.allocate_unordered(100);
  device.copy_to_device(memory, sent.data(), 100, stream);
  device.copy_to_host(received.data(), memory, 100, stream);
  device.synchronize(stream);
  CHECK(std::equal(sent.begin(), sent.end(), received.begin()));
  CHECK_THROWS(DeviceError, "hipMemcpyDtoHAsync",
               device.copy_to_host(received.data(), memory, 101, stream));
  device.release_unordered(memory);
  for (const char* name : {"hipMemcpyHtoDAsync", "hipMemcpyDtoHAsync", "hipStreamSynchronize"}) {
    CHECK(log.count(name, on_stream(stream), kSucceeded) == 1);
  }
  CHECK(log.count("hipFree", kSucceeded) == 1);
  device.destroy_stream(stream);
}

TEST(streams_do_not_block_and_die_when_destroyed) {
  const Log log;
  const Stream stream = gpu(0).create_stream();
  CHECK(log.count("hipStreamCreateWithFlags", R"("flags": 1,)") == 1);
  CHECK_THROWS(DeviceError, "invalid resource handle", gpu(1).synchronize(stream));
  gpu(0).destroy_stream(stream);
  CHECK_THROWS(DeviceError, "invalid resource handle", gpu(0).synchronize(stream));
}

TEST(events_time_and_order_streams) {
  Gpu& device = gpu(0);
  const Stream stream = device.create_stream();
  const Event start = device.create_event();
  const Event stop = device.create_event();
  device.record(start, stream);
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  device.record(stop, stream);
  const Log log;
  CHECK(device.elapsed_milliseconds(start, stop) >= 3);
  CHECK(log.names() == "hipGetDevice hipEventSynchronize hipEventElapsedTime");
  device.wait(stream, stop);
  gpu(1).wait(nullptr, stop);
  CHECK(log.count("hipStreamWaitEvent", on_device(0), on_stream(stream)) == 1);
  CHECK(log.count("hipStreamWaitEvent", on_device(1), on_stream(nullptr)) == 1);
  device.destroy_event(start);
  device.destroy_event(stop);
  CHECK_THROWS(DeviceError, "hipEventRecord", device.record(stop, stream));
  device.destroy_stream(stream);
}

TEST(the_current_device_is_left_as_found) {
  const Kernel* kernels[] = {&built_in_kernel("cdna"), &built_in_kernel("rdna", "gfx1100")};
  for (int callers : {1, 0}) {
    call_hip("hipSetDevice", callers);
    for (int ours : {0, 1}) {
      const Log log;
      gpu(ours).launch(*kernels[ours], launch_of(1));
      CHECK(log.count("hipModuleLaunchKernel", on_device(ours)) == 1);
      CHECK((log.count("hipSetDevice") == 0) == (ours == callers));
      CHECK(current_device() == callers);
    }
  }
}

TEST(any_call_may_fail_and_the_next_works) {
  Gpu& device = gpu(1);  // Not current, so that failures must restore the device too.
  const auto use_everything = [&] {
    char byte = 0;
    const Stream stream = device.create_stream();
    const Event event = device.create_event();
    device.release_unordered(device.allocate_unordered(1));
    void* memory = device.allocate(1, stream);
    device.copy_to_device(memory, &byte, 1, stream);
    device.launch(built_in_kernel("fresh", "gfx1100"), launch_of(1, stream));
    device.copy_to_host(&byte, memory, 1, stream);
    device.release(memory, stream);
    device.record(event, stream);
    device.wait(stream, event);
    device.elapsed_milliseconds(event, event);
    device.synchronize(stream);
    device.destroy_event(event);
    device.destroy_stream(stream);
  };
  for (const char* call :
       {"hipGetDevice", "hipSetDevice", "hipStreamCreateWithFlags", "hipEventCreate", "hipMalloc",
        "hipMallocFromPoolAsync", "hipMemcpyHtoDAsync", "hipThreadExchangeStreamCaptureMode",
        "hipModuleLoadData", "hipModuleGetFunction", "hipModuleLaunchKernel", "hipMemcpyDtoHAsync",
        "hipEventRecord", "hipStreamWaitEvent", "hipEventSynchronize", "hipEventElapsedTime",
        "hipStreamSynchronize"}) {
    fail_once(call);
    CHECK_THROWS(DeviceError, join(call, " failed with error 999: unknown error (hipErrorUnknown)"),
                 use_everything());
    CHECK(call_hip("hipGetLastError") == 0 && current_device() == 0);
    const Log log;
    use_everything();
    CHECK(log.count("hipModuleLaunchKernel", kNotRelaxed, kSucceeded) == 1);
  }
  for (const char* clean_up : {"hipFree", "hipFreeAsync", "hipEventDestroy", "hipStreamDestroy"}) {
    fail_once(clean_up);
    use_everything();
    CHECK(!std::getenv("HIP_STAND_IN_FAIL"));
    CHECK(call_hip("hipGetLastError") == 0 && current_device() == 0);
  }
  CHECK_THROWS(DeviceError, "out of memory", device.allocate(size_t{1} << 50, nullptr));
}

TEST(threads_share_one_module_for_each_gpu) {
  const Kernel* kernels[] = {&built_in_kernel("raced"), &built_in_kernel("raced", "gfx1100")};
  const Log log;
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, index = thread % 2] {
      for (int repeat = 0; repeat < 50; ++repeat) gpu(index).launch(*kernels[index], launch_of(1));
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int index : {0, 1}) {
    CHECK(log.count("hipModuleLoadData", on_device(index)) == 1);
    CHECK(log.count("hipModuleLaunchKernel", on_device(index), kSucceeded) == 200);
  }
}

TEST(tensor_maps_are_refused) {
  alignas(64) char map[128];
  CHECK_THROWS(DeviceError, "gfx942 has no tensor maps", gpu(0).encode_tensor_map(map, {}));
}
