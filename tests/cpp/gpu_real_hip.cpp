// The "no device" path through a real HIP runtime: the installed one, or CK_TILE_HIP_LIBRARY.
#include <cstdlib>

#include "check.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"

using namespace ckt;

namespace {

[[noreturn]] void skip(const std::string& reason) {
  std::printf("skipped: %s\n", reason.c_str());
  std::exit(77);
}

}  // namespace

TEST(a_real_runtime_answers_no_device) {
  try {
    skip("this machine has an AMD GPU, " + gpu(Backend::hip, 0).info().name);
  } catch (const DeviceError& error) {
    if (std::string_view(error.what()).starts_with("HIP: no runtime")) skip(error.what());
    std::printf("%s\n", error.what());
  }
  CHECK(gpus().empty());
  CHECK_THROWS(DeviceError, "HIP: no device (hipGetDeviceCount failed with error 100", gpu(0));
  CHECK_THROWS(DeviceError, "hipErrorNoDevice", gpu(Backend::hip, 0));
}
