#include "ckt/host/activations.hpp"

#include <stdexcept>
#include <string>

namespace ckt {
namespace {

constexpr const char* kActivations[] = {"",        "relu", "gelu",      "gelu_tanh", "silu",
                                        "sigmoid", "tanh", "hardswish", "clamp"};

}  // namespace

const char* name_of(Activation activation) { return kActivations[static_cast<int>(activation)]; }

Activation activation_named(std::string_view name) {
  for (size_t i = 0; i < std::size(kActivations); ++i) {
    if (name == kActivations[i]) return static_cast<Activation>(i);
  }
  throw std::invalid_argument("there is no activation named " + std::string(name));
}

}  // namespace ckt
