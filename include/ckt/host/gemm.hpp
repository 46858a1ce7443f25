// The GEMM family: choose a kernel, explain the choice, run it.
#pragma once
#include <memory>

#include "ckt/core/gemm_params.hpp"
#include "ckt/host/activations.hpp"
#include "ckt/host/selection.hpp"

namespace ckt {

KernelTable& gemm_table();

struct GemmOptions {
  bool allow_tf32 = false;
  // This kernel runs, or UnsupportedError says why it cannot. Null: the policy chooses.
  const Kernel* kernel = nullptr;
  // Grouped problems are data-parallel, and refuse any other.
  Schedule schedule = {};
  // The kernels that may run, and how to pick one. Null: the built-in sets, tuned or by the model.
  const Policy* policy = nullptr;
};

// The pointers are the device's. Nothing is written unless the problem can run.
void gemm(Device& device, const GemmParams& problem, Stream stream,
          const GemmOptions& options = {});

// Chooses and loads the kernel as `gemm` would, and throws what that would, but runs nothing.
void prepare_gemm(Device& device, const GemmParams& problem, const GemmOptions& options = {});

// Unbatched problems of the same types, with one kernel in one launch. Either all have block
// scales or none does.
void grouped_gemm(Device& device, std::span<const GemmParams> problems, Stream stream,
                  const GemmOptions& options = {});

// A K x N weight, or `count` of them that lie batch_strides[0] apart.
struct Weight {
  MatrixRef matrix;
  int64_t k = 0;
  int64_t n = 0;
  int64_t count = 1;
};

// What to pass as GemmParams' `b` and `packing_b`, on the device that made it. Its matrices lie
// batch_strides[0] apart. Its type is bf16 where the device lacks the weight's 8-bit floats.
struct Preshuffled {
  MatrixRef matrix;
  Packing packing = Packing::none;
  size_t bytes = 0;
  std::shared_ptr<void> memory = {};
};

Preshuffled preshuffle(Device& device, const Weight& weight, Stream stream);

// The layout that a kernel for this problem has, such as "rcr".
std::string gemm_layout(const GemmParams& problem);

// These need no device and read no data. Zero compute units means the target's usual number. Of
// the options, `kernel` is not read.
Decision select_gemm(const Site& site, const GemmParams& problem, const GemmOptions& options = {});
Explanation explain_gemm(const Site& site, const GemmParams& problem,
                         const GemmOptions& options = {});
// The text by which the problem is logged, and its tuned entries are found.
std::string gemm_key(const GemmParams& problem, const GemmOptions& options = {});

// The same for the built-in sets, in short.
const Kernel& select_gemm(const Target& target, int compute_units, const GemmParams& problem,
                          bool allow_tf32);
using GemmVerdict = Verdict;
// Every GEMM kernel of the target, best first, the refused ones last.
std::vector<GemmVerdict> rank_gemm(const Target& target, int compute_units,
                                   const GemmParams& problem, bool allow_tf32);

}  // namespace ckt
