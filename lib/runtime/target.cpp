#include "ckt/host/target.hpp"

#include <algorithm>

#include "ckt/host/errors.hpp"

namespace ckt {

// From the generator.
std::span<const char* const> target_rows();

namespace {

const Target* find_target(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, &Target::name);
  return found == targets().end() ? nullptr : &*found;
}

std::string known_targets() {
  std::string names;
  for (const Target& known : targets()) names += (names.empty() ? "" : ", ") + known.name;
  return names;
}

}  // namespace

Target::Target(std::string_view row_text)
    : row(row_text),
      name(row.text("name")),
      backend(row.text("backend") == "hip"    ? Backend::hip
              : row.text("backend") == "cuda" ? Backend::cuda
                                              : Backend::cpu),
      built(row.integer("built")) {}

const std::vector<Target>& targets() {
  static const auto* all = new std::vector<Target>(target_rows().begin(), target_rows().end());
  return *all;
}

const Target& target(std::string_view name) {
  if (const Target* found = find_target(name)) return *found;
  throw std::invalid_argument(join("unknown target '", name, "'; there are ", known_targets()));
}

const Target& target_of(const Device& device) {
  if (const Target* found = find_target(device.info().arch)) return *found;
  throw DeviceError(join(device.info().name, " is a ", device.info().arch,
                         ", for which there are no kernels; the targets are ", known_targets()));
}

}  // namespace ckt
