// Runs one kernel on a GPU or in the simulator, and prints what can be said of the run.
#pragma once

#include <string>
#include <vector>

#include "../tiles/block_order.hpp"
#include "arguments.hpp"
#include "matrix.hpp"

namespace tutorial {

// A kernel as the build compiled it.
struct BuiltKernel {
  const char* name;
  BlockShape shape;
};

struct Work {
  double blocks;
  double flops;
  double bytes;  // Of the arrays, each once.
  double flops_of_whole_tiles = flops;
};

class Runner {
 public:
  explicit Runner(const Arguments& arguments);
  Runner(const Runner&) = delete;
  ~Runner();

  bool simulates() const;
  // Refuses what is too large for the device. It comes first, before any memory is taken.
  void plan(const BuiltKernel& kernel, const Work& work);

  // These give an array's place on the device. Outputs come back at the end of `run`.
  MatrixView<Half> input(const char* name, Matrix& matrix) { return view(name, matrix, false); }
  MatrixView<Half> output(const char* name, Matrix& matrix) { return view(name, matrix, true); }
  float* output(const char* name, std::vector<float>& values);

  template <class Params>
  void run(const Params& params) {
    run(&params, sizeof params);
  }

 private:
  MatrixView<Half> view(const char* name, Matrix& matrix, bool is_output);
  void run(const void* params, size_t params_bytes);

  struct State;
  State& state_;
};

}  // namespace tutorial
