// The GEMM family: choose a kernel, explain the choice, run it.
#pragma once

#include "ckt/core/gemm_params.hpp"
#include "ckt/host/kernel_table.hpp"

namespace ckt {

KernelTable& gemm_table();

struct GemmOptions {
  bool allow_tf32 = false;
  // This kernel runs, or UnsupportedError says why it cannot. Null: the cost model chooses.
  const Kernel* kernel = nullptr;
};

// The pointers are the device's. Nothing is written unless the problem can run.
void gemm(Device& device, const GemmParams& problem, Stream stream,
          const GemmOptions& options = {});

// The layout that a kernel for this problem has, such as "rcr".
std::string gemm_layout(const GemmParams& problem);

struct GemmVerdict {
  const Kernel* kernel;
  double seconds;       // The estimate, if the kernel can serve.
  std::string refusal;  // Empty if it can.
  std::string remark;
};

// These need no device and read no data. Zero compute units means the target's usual number.
const Kernel& select_gemm(const Target& target, int compute_units, const GemmParams& problem,
                          bool allow_tf32);
// Every GEMM kernel of the target, best first, the refused ones last.
std::vector<GemmVerdict> rank_gemm(const Target& target, int compute_units,
                                   const GemmParams& problem, bool allow_tf32);

}  // namespace ckt
