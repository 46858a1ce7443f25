#include "ckt/host/kernel_table.hpp"

#include "ckt/host/errors.hpp"

namespace ckt {

const std::vector<Kernel>& KernelTable::kernels(const Target& target) {
  return parsed_.get(&target, [&] {
    for (const EmbeddedSet& set : sets_) {
      if (set.arch == target.name)
        return std::vector<Kernel>(set.kernels.begin(), set.kernels.end());
    }
    return std::vector<Kernel>();
  });
}

void require_match(const Kernel& kernel, std::string_view op, const Target& target) {
  if (kernel.op != op) {
    throw UnsupportedError(join(kernel.name, " cannot run: it computes ", kernel.op, ", not ", op));
  }
  if (kernel.arch != target.name) {
    throw UnsupportedError(join(kernel.name, " cannot run: it is for ", kernel.arch,
                                ", and this call's device is ", target.name));
  }
}

}  // namespace ckt
