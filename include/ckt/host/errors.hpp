// The errors of the library. Bad values are std::invalid_argument.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace ckt {

// An argument of the wrong kind or number type.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// A valid request that the named kernel or device cannot serve.
struct UnsupportedError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

// A device that is absent, or that reported a failure.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A fault that the simulator found in a kernel.
struct SimulationError : DeviceError {
  using DeviceError::DeviceError;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

}  // namespace ckt
