// The targets that the library knows, built or not. Their facts are in instances/targets.json.
#pragma once

#include <span>

#include "ckt/host/device.hpp"

namespace ckt {

struct Target {
  explicit Target(std::string_view row_text);

  Row row;
  std::string name;
  Backend backend;
  bool built;
};

const std::vector<Target>& targets();

// Throws std::invalid_argument for an unknown name.
const Target& target(std::string_view name);

// Throws DeviceError for a GPU that the library has no kernels for.
const Target& target_of(const Device& device);

}  // namespace ckt
