// NVIDIA GPUs.
#include "backends.hpp"
#include "ckt/host/errors.hpp"
#include "cuda_runtime.hpp"
#include "runtime_gpu.hpp"

namespace ckt::driver {
namespace {

using namespace cuda;

int tensor_map_type(const BoxMapSpec& spec) {
  switch (spec.element_bytes) {
    case 1:
      return kTensorMapUint8;
    case 2:
      return kTensorMapUint16;
    case 4:
      return spec.round_to_tf32 ? kTensorMapTfloat32 : kTensorMapFloat32;
    default:
      throw DeviceError(join("no tensor map has elements of ", spec.element_bytes, " bytes"));
  }
}

class CudaGpu final : public RuntimeGpu {
 public:
  CudaGpu(DeviceInfo info, const std::shared_ptr<const CudaRuntime>& runtime, int device)
      : RuntimeGpu(std::move(info), runtime), cuda_(*runtime), device_(device) {}

  void encode_box_map(void* map, const BoxMapSpec& spec) override {
    const uint32_t element_strides[BoxMapSpec::kMaxRank] = {1, 1, 1, 1, 1};
    const Current current(*this);
    cuda_.encode_tensor_map(map, tensor_map_type(spec), spec.rank, const_cast<void*>(spec.data),
                            spec.sizes, spec.stride_bytes, spec.box, element_strides,
                            kTensorMapNoInterleave, kTensorMapSwizzle128Bytes,
                            kTensorMapPromote128Bytes, kTensorMapZeroFill);
  }

  void encode_pixel_map(void* map, const PixelMapSpec& spec) override {
    const BoxMapSpec& tensor = spec.tensor;
    uint32_t element_strides[BoxMapSpec::kMaxRank] = {1, 1, 1, 1, 1};
    for (int axis = 0; axis < tensor.rank - 2; ++axis) element_strides[axis + 1] = spec.steps[axis];
    const Current current(*this);
    cuda_.encode_pixel_map(map, tensor_map_type(tensor), tensor.rank,
                           const_cast<void*>(tensor.data), tensor.sizes, tensor.stride_bytes,
                           spec.lower, spec.upper, tensor.box[0], tensor.box[1], element_strides,
                           kTensorMapNoInterleave, kTensorMapSwizzle128Bytes,
                           kTensorMapPromote128Bytes, kTensorMapZeroFill);
  }

 private:
  // The context that PyTorch and the other array libraries use. Making it takes time and device
  // memory, so listing a GPU does not. Threads that race here get the same one.
  Context primary_context() {
    Context context = context_.load(std::memory_order_acquire);
    if (!context) {
      cuda_.retain_primary_context(&context, device_);
      context_.store(context, std::memory_order_release);
    }
    return context;
  }

  int enter() override {
    const Context ours = primary_context();
    Context current = nullptr;
    cuda_.get_context(&current);
    if (current == ours) return kAlreadyCurrent;
    cuda_.push_context(ours);
    return 0;  // The driver's stack holds the previous context.
  }

  void leave(int /*previous*/) noexcept override {
    Context popped = nullptr;
    cuda_.pop_context.attempt(&popped);
  }

  // The limit is 48 KiB unless a function asks for more.
  void configure(Function function, const Kernel& kernel) override {
    cuda_.set_function_attribute(function, kFunctionMaxDynamicSharedBytes, kernel.lds_bytes);
  }

  void enqueue(Function function, const Kernel& kernel, const Launch& launch) override {
    void* arguments[] = {const_cast<void*>(launch.params)};
    if (launch.starts_early && info().arch == "sm_90a") {
      LaunchAttribute early{kLaunchMayStartEarly, {1}};
      const LaunchConfig config{launch.blocks,
                                1,
                                1,
                                static_cast<unsigned>(kernel.threads),
                                1,
                                1,
                                static_cast<unsigned>(kernel.lds_bytes),
                                launch.stream,
                                &early,
                                1};
      return cuda_.launch_configured(&config, function, arguments, /*extra=*/nullptr);
    }
    cuda_.launch_kernel(function, launch.blocks, 1, 1, kernel.threads, 1, 1, kernel.lds_bytes,
                        launch.stream, arguments, /*extra=*/nullptr);
  }

  Event new_event() override {
    Event event = nullptr;
    cuda_.create_event(&event, kEventDefault);
    return event;
  }

  const CudaRuntime& cuda_;
  int device_;
  std::atomic<Context> context_ = nullptr;
};

std::string arch_of(int major, int minor) {
  if (major == 9 && minor == 0) return "sm_90a";
  if (major == 8) return "sm_80";  // A cubin runs on later minor versions.
  return join("sm_", major, minor);
}

}  // namespace

std::vector<std::unique_ptr<Gpu>> list_cuda_gpus(void* library) {
  const auto runtime = std::make_shared<const CudaRuntime>(library);
  runtime->init(/*flags=*/0);
  int count = 0;
  runtime->get_device_count(&count);

  std::vector<std::unique_ptr<Gpu>> found;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    runtime->get_device(&device, ordinal);
    char name[256] = {};
    runtime->get_device_name(name, sizeof name - 1, device);
    const auto attribute = [&](int which) {
      int value = 0;
      runtime->get_attribute(&value, which, device);
      return value;
    };
    DeviceInfo info{
        .backend = Backend::cuda,
        .index = ordinal,
        .name = name,
        .arch = arch_of(attribute(kAttributeCapabilityMajor), attribute(kAttributeCapabilityMinor)),
        .compute_units = attribute(kAttributeComputeUnits)};
    found.push_back(std::make_unique<CudaGpu>(std::move(info), runtime, device));
  }
  return found;
}

}  // namespace ckt::driver
