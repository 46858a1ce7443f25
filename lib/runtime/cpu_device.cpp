#include <new>

#include "ckt/cpu/support.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"
#include "ckt/host/launch_log.hpp"

namespace ckt {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice() : Device({Backend::cpu, 0, "CPU", "cpu", cpu::thread_count()}) {}

  void prepare(const Kernel& kernel) override {
    if (!kernel.cpu_function) throw UnsupportedError(join(kernel.name, " was not built in"));
  }

  void launch(const Kernel& kernel, const Launch& launch) override {
    kernel.cpu_function(launch.params);
    note_launch(kernel);
  }

  void* allocate(size_t bytes, Stream) override { return ::operator new(bytes, kAlignment); }
  void release(void* memory, Stream) noexcept override { ::operator delete(memory, kAlignment); }

 private:
  static constexpr std::align_val_t kAlignment{256};
};

}  // namespace

Device& cpu_device() {
  static Device* device = new CpuDevice;
  return *device;
}

}  // namespace ckt
