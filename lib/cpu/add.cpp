// Element-wise addition for one instruction set.
#include "ckt/core/elementwise_params.hpp"
#include "ckt/cpu/thread_pool.hpp"
#include "ckt/cpu/vector.hpp"

// The bf16 sets have nothing to add to avx512.
#if !defined(CKT_CPU_AVX512_BF16)
namespace ckt::cpu::CKT_CPU_ISA {
namespace {

constexpr int64_t kElementsPerTask = 64 * 1024;

template <class T>
struct Run {
  T* data;
  int64_t stride;
};

template <class T>
CKT_INLINE Run<T> run_at(const StridedRef& array, const int64_t (&index)[kElementwiseRank]) {
  int64_t offset = 0;
  for (int axis = 0; axis < kElementwiseRank; ++axis) offset += index[axis] * array.strides[axis];
  return {static_cast<T*>(array.data) + offset, array.strides[0]};
}

template <class T>
CKT_INLINE void add_run(Run<T> x, Run<T> y, Run<T> out, int64_t count) {
  int64_t i = 0;
  if (x.stride == 1 && y.stride == 1 && out.stride == 1) {
    for (; i + kLanes <= count; i += kLanes) {
      store(out.data + i, load(x.data + i) + load(y.data + i));
    }
  }
  for (; i + kLanes <= count; i += kLanes) {
    store(out.data + i * out.stride, out.stride, kLanes,
          load(x.data + i * x.stride, x.stride, kLanes) +
              load(y.data + i * y.stride, y.stride, kLanes));
  }
  for (; i < count; ++i) {
    out.data[i * out.stride] = arch::from_float<T>(arch::to_float(x.data[i * x.stride]) +
                                                   arch::to_float(y.data[i * y.stride]));
  }
}

// Adds `count` elements from the `first` on, counted with dimension 0 the fastest.
template <class T>
void add_range(const AddParams& params, int64_t first, int64_t count) {
  int64_t index[kElementwiseRank];
  for (int axis = 0; axis < kElementwiseRank; ++axis) {
    index[axis] = first % params.sizes[axis];
    first /= params.sizes[axis];
  }
  while (count > 0) {
    const int64_t length = smaller(count, params.sizes[0] - index[0]);
    add_run(run_at<T>(params.x, index), run_at<T>(params.y, index), run_at<T>(params.out, index),
            length);
    count -= length;
    index[0] = 0;
    for (int axis = 1; axis < kElementwiseRank && ++index[axis] == params.sizes[axis]; ++axis) {
      index[axis] = 0;
    }
  }
}

void add(const AddParams& params) {
  int64_t elements = 1;
  for (const int64_t size : params.sizes) elements *= size;
  parallel_for(ceil_div(elements, kElementsPerTask), [&](int64_t task) {
    const int64_t first = task * kElementsPerTask;
    const int64_t count = smaller(kElementsPerTask, elements - first);
    with_type(params.dtype, [&]<class T>(T) { add_range<T>(params, first, count); });
  });
}

}  // namespace
}  // namespace ckt::cpu::CKT_CPU_ISA

CKT_CPU_ENTRY(add, )(const void* params) {
  ckt::cpu::CKT_CPU_ISA::add(*static_cast<const ckt::AddParams*>(params));
}
#endif
