// What the CUDA launcher does not share with HIP's, against gpu_cuda_stand_in.cpp.
#include "check.hpp"
#include "ckt/host/device.hpp"
#include "ckt/host/errors.hpp"

using namespace ckt;

std::string take_cuda_calls();
extern "C" int cuCtxPushCurrent_v2(uintptr_t context);
extern "C" int cuCtxPopCurrent_v2(uintptr_t* context);

namespace {

Gpu& hopper() { return gpu(Backend::cuda, 0); }

Kernel kernel_with(int lds_bytes) {
  Kernel kernel(join("name=gemm op=gemm arch=sm_90a threads=384 lds_bytes=", lds_bytes));
  kernel.code = "cubin";
  return kernel;
}

const Kernel kKernel = kernel_with(200000);
const int kArgument = 42;
const Launch kLaunch{5, &kArgument, sizeof kArgument, reinterpret_cast<Stream>(7), {}};
const std::string kLaunchCall = "cuLaunchKernel 5 384 200000 7 42; ";

}  // namespace

TEST(listing_names_the_targets_and_makes_no_context) {
  const DeviceInfo& info = hopper().info();
  CHECK(info.backend == Backend::cuda && info.name == "Stand-in 0" && info.compute_units == 132);
  CHECK(info.arch == "sm_90a");
  CHECK(gpu(Backend::cuda, 1).info().arch == "sm_80");
  CHECK(gpu(Backend::cuda, 2).info().arch == "sm_120");
  CHECK(take_cuda_calls() == "cuInit 0; ");
}

TEST(hips_gpus_come_first) {
  CHECK(gpus().size() == 5 && gpu(1).info().backend == Backend::hip);
  CHECK(&gpu(2) == &hopper() && hopper().info().index == 0);
}

TEST(first_use_retains_the_context_and_raises_the_shared_memory_limit) {
  hopper().prepare(kKernel);
  CHECK(take_cuda_calls() ==
        "cuDevicePrimaryCtxRetain 10; push 100; cuModuleLoadData cubin; cuModuleGetFunction gemm; "
        "cuFuncSetAttribute 8 200000; pop; ");
}

TEST(the_context_is_pushed_only_if_it_is_not_current) {
  const std::string with_push = "push 100; " + kLaunchCall + "pop; ";
  hopper().launch(kKernel, kLaunch);
  CHECK(take_cuda_calls() == with_push);
  for (uintptr_t callers : {100, 101}) {
    cuCtxPushCurrent_v2(callers);
    take_cuda_calls();
    hopper().launch(kKernel, kLaunch);
    CHECK(take_cuda_calls() == (callers == 100 ? kLaunchCall : with_push));
    uintptr_t popped = 0;
    CHECK(cuCtxPopCurrent_v2(&popped) == 0 && popped == callers);
  }
}

TEST(a_failure_gives_the_drivers_words_and_pops_the_context) {
  static const Kernel greedy = kernel_with(300000);
  CHECK_THROWS(
      DeviceError,
      "cuFuncSetAttribute failed with error 1: invalid argument (CUDA_ERROR_INVALID_VALUE)",
      hopper().prepare(greedy));
  CHECK(take_cuda_calls().ends_with("pop; "));
}

TEST(tensor_maps_get_their_type_from_the_element) {
  const auto encode = [](int element_bytes, bool round_to_tf32) {
    alignas(64) char map[128];
    hopper().encode_tensor_map(map, {nullptr, element_bytes, round_to_tf32, 70, 9, 512, 32, 128});
    return take_cuda_calls();
  };
  const auto expected = [](int type) {
    return join("push 100; cuTensorMapEncodeTiled ", type,
                " sizes 70 9 stride 512 box 32 128 options 0 3 2 0; pop; ");
  };
  CHECK(encode(1, false) == expected(0));
  CHECK(encode(2, false) == expected(1));
  CHECK(encode(4, false) == expected(7));
  CHECK(encode(4, true) == expected(11));
  CHECK_THROWS(DeviceError, "elements of 3 bytes", encode(3, false));
}
