// What discovery needs of each runtime. These throw DeviceError with the runtime's answer.
#pragma once

#include <memory>
#include <vector>

#include "ckt/host/device.hpp"

namespace ckt::driver {

// Handles from dlopen. They are never closed: runtimes start threads and register exit handlers.
void* open_hip_library();
void* open_cuda_library();

std::vector<std::unique_ptr<Gpu>> list_hip_gpus(void* library);
std::vector<std::unique_ptr<Gpu>> list_cuda_gpus(void* library);

}  // namespace ckt::driver
