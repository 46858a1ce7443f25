#include <algorithm>
#include <charconv>

#include "access.hpp"
#include "ckt/host/measure.hpp"
#include "ckt/host/target.hpp"

namespace ckt::dispatcher {
namespace {

ckt::Device& device_named(std::string_view name) {
  if (name == "cpu") return cpu_device();
  if (name == "gpu") return gpu(0);
  if (name.starts_with("sim:")) {
    const Target& simulated = target(name.substr(4));
    if (simulated.backend == Backend::hip) return simulator_device(simulated.row);
    throw DeviceError(join("the simulator runs gfx targets, not ", simulated.name));
  }
  if (name.starts_with("gpu:")) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto read = std::from_chars(name.data() + 4, end, index);
    if (read.ec == std::errc() && read.ptr == end) return gpu(index);
  }
  throw std::invalid_argument(
      join("the device is '", name, "', but must be like 'cpu', 'gpu', 'gpu:1' or 'sim:gfx942'"));
}

}  // namespace

Device::Device(std::string_view name) : native_(&device_named(name)) {}

std::vector<Device> Device::all() {
  std::vector<Device> found(gpus().size() + 1);
  for (size_t i = 0; i + 1 < found.size(); ++i) found[i].native_ = gpus()[i];
  return found;
}

std::string Device::name() const {
  if (is_simulator()) return "sim:" + arch();
  if (!is_gpu()) return "cpu";
  return "gpu:" + std::to_string(std::ranges::find(gpus(), as_gpu(*native_)) - gpus().begin());
}

const std::string& Device::product() const { return native_->info().name; }
const std::string& Device::arch() const { return native_->info().arch; }
int Device::compute_units() const { return native_->info().compute_units; }
bool Device::is_gpu() const { return as_gpu(*native_); }
bool Device::is_simulator() const { return native_->info().backend == Backend::simulator; }

void Device::synchronize(Stream stream) const {
  if (Gpu* gpu = as_gpu(*native_)) gpu->synchronize(stream);
}

}  // namespace ckt::dispatcher
