// The smallest kernel: c = a + b, with one thread for each element.
#pragma once

#include "../tiles/matrix_view.hpp"

namespace tutorial {

struct AddBasic {
  static constexpr int kThreads = 256;
  static constexpr BlockShape kShape = {
      .threads = kThreads, .lds_bytes = 0, .tile_rows = 1, .tile_columns = kThreads};

  struct Params {
    const Half* a;
    const Half* b;
    Half* c;
    int size;
  };

  // Every thread of every block runs this. Only their indices tell them apart.
  CKT_DEVICE static void run(const Params& params, arch::Lds) {
    const int index = arch::block_index() * kThreads + arch::thread_index();
    if (index >= params.size) return;  // The last block may have threads to spare.

    const float a = arch::to_float(arch::global_load(params.a + index));
    const float b = arch::to_float(arch::global_load(params.b + index));
    arch::global_store(params.c + index, arch::from_float<Half>(a + b));
  }
};

}  // namespace tutorial
