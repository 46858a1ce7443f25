// The convolution family: choose a kernel, explain the choice, run it.
#pragma once

#include "ckt/core/conv_params.hpp"
#include "ckt/host/selection.hpp"

namespace ckt {

KernelTable& conv_table();

struct ConvOptions {
  bool allow_tf32 = false;
  // This kernel runs, or UnsupportedError says why it cannot. Null: the policy chooses.
  const Kernel* kernel = nullptr;
  // As for GEMM, where the kernel and the problem allow it.
  Schedule schedule = {};
  // The kernels that may run, and how to pick one. Null: the built-in sets, tuned or by the model.
  const Policy* policy = nullptr;
};

// The pointers are the device's, and sizes agree. Nothing is written unless the problem can run.
void conv(Device& device, const ConvParams& problem, Stream stream,
          const ConvOptions& options = {});

// These need no device and read no data: of a pointer, only its alignment and whether it is null
// count. Of the options, `kernel` is not read.
Decision select_conv(const Site& site, const ConvParams& problem, const ConvOptions& options = {});
Explanation explain_conv(const Site& site, const ConvParams& problem,
                         const ConvOptions& options = {});
// The text by which the problem is logged, and its tuned entries are found.
std::string conv_key(const ConvParams& problem, const ConvOptions& options = {});

}  // namespace ckt
