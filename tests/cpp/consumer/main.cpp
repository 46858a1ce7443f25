#include <cstdio>

#include "ckt/dispatcher.hpp"
#include "sizes.hpp"

using namespace ckt::dispatcher;

DECL_KERNEL_SET(own, .add("fp16", "rcr", kTile, kTile, 32));

int main() {
  for (const char* set : {"own", "layers", "from_file"}) {
    const Registry registry = Registry::declared(set);
    const Device device = registry.best_device();
    const Gemm gemm{.a = Tensor::random(device, DType::fp16, {40, 64}, 1),
                    .b = Tensor::random(device, DType::fp16, {24, 64}, 2).transposed(),
                    .out = Tensor(device, DType::fp16, {40, 24})};
    if (!Dispatcher(registry).validate(gemm)) return 1;
    std::printf("%s ran %s\n", set, registry.get_all().front().name().c_str());
  }
}
