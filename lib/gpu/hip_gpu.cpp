// AMD GPUs.
#include <cstring>
#include <limits>

#include "backends.hpp"
#include "ckt/host/errors.hpp"
#include "hip_runtime.hpp"
#include "runtime_gpu.hpp"

namespace ckt::driver {
namespace {

using namespace hip;

class HipGpu final : public RuntimeGpu {
 public:
  HipGpu(DeviceInfo info, const std::shared_ptr<const HipRuntime>& runtime)
      : RuntimeGpu(std::move(info), runtime), hip_(*runtime) {}

  void encode_box_map(void*, const BoxMapSpec&) override {
    throw DeviceError(join(info().arch, " has no tensor maps"));
  }

  void encode_pixel_map(void* map, const PixelMapSpec& spec) override {
    encode_box_map(map, spec.tensor);
  }

 private:
  int enter() override {
    int previous = 0;
    hip_.get_device(&previous);
    if (previous == info().index) return kAlreadyCurrent;
    hip_.set_device(info().index);
    return previous;
  }

  void leave(int previous) noexcept override { hip_.set_device.attempt(previous); }

  void enqueue(Function function, const Kernel& kernel, const Launch& launch) override {
    // The hardware counts a grid in threads, in 32 bits.
    if (uint64_t{launch.blocks} * kernel.threads > std::numeric_limits<uint32_t>::max()) {
      throw DeviceError(join(launch.blocks, " blocks of ", kernel.threads,
                             " threads exceed HIP's limit of 2^32 - 1 threads"));
    }
    size_t bytes = launch.params_bytes;
    void* extra[] = {reinterpret_cast<void*>(kLaunchBufferPointer),
                     const_cast<void*>(launch.params), reinterpret_cast<void*>(kLaunchBufferSize),
                     &bytes, reinterpret_cast<void*>(kLaunchEnd)};
    // The code object declares its LDS.
    hip_.launch_kernel(function, launch.blocks, 1, 1, kernel.threads, 1, 1,
                       /*dynamic_lds_bytes=*/0, launch.stream, /*arguments=*/nullptr, extra);
  }

  Event new_event() override {
    Event event = nullptr;
    hip_.create_event(&event);
    return event;
  }

  const HipRuntime& hip_;
};

template <class Properties>
DeviceInfo identify(const Call<Status(Properties*, int)>& get_properties, int ordinal) {
  Properties properties{};
  get_properties(&properties, ordinal);
  const std::string name(properties.name, strnlen(properties.name, sizeof properties.name));
  const std::string target(properties.arch, strnlen(properties.arch, sizeof properties.arch));
  // Our code objects run with any setting of the features in "gfx942:sramecc+:xnack-".
  const std::string arch = target.substr(0, target.find(':'));
  // The name is empty where libdrm's table of products lacks the part.
  return {.backend = Backend::hip,
          .index = ordinal,
          .name = name.empty() ? "AMD GPU" : name,
          .arch = arch};
}

}  // namespace

std::vector<std::unique_ptr<Gpu>> list_hip_gpus(void* library) {
  const auto runtime = std::make_shared<const HipRuntime>(library);
  // Without a GPU hipInit fails with "invalid device", and counting then gives the true reason.
  runtime->init.attempt(/*flags=*/0);
  int count = 0;
  runtime->get_device_count(&count);

  std::vector<std::unique_ptr<Gpu>> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    DeviceInfo info = runtime->get_properties.exists()
                          ? identify(runtime->get_properties, ordinal)
                          : identify(runtime->get_properties_before_hip6, ordinal);
    runtime->get_attribute(&info.compute_units, kAttributeComputeUnits, ordinal);
    found.push_back(std::make_unique<HipGpu>(std::move(info), runtime));
  }
  return found;
}

}  // namespace ckt::driver
