// The names of arch/amd.hpp, which says what they mean, in the instructions of NVIDIA GPUs.
#pragma once

#include "ckt/core/numbers.hpp"

// Shared memory is dynamic, as static shared memory ends at 48 KiB.
#define CKT_DEFINE_KERNEL_WITH(attributes, name, Kernel, threads, blocks_per_cu)  \
  extern "C" __global__ void attributes __launch_bounds__(threads, blocks_per_cu) \
      name(const __grid_constant__ Kernel::Params params) {                       \
    extern __shared__ __align__(1024) char memory[];                              \
    Kernel::run(params, ckt::arch::Lds{memory});                                  \
  }

#define CKT_DEFINE_KERNEL(name, Kernel, threads, lds_bytes, blocks_per_cu) \
  CKT_DEFINE_KERNEL_WITH(, name, Kernel, threads, blocks_per_cu)

namespace ckt::arch {

inline constexpr int kWaveSize = 32;

template <class T, int N>
using Vector = Array<T, N>;
template <int Bytes>
using Words = Vector<uint32_t, Bytes / 4>;

CKT_DEVICE int thread_index() { return threadIdx.x; }
CKT_DEVICE uint32_t block_index() { return blockIdx.x; }
// The shuffle tells the compiler that the value is uniform.
CKT_DEVICE int uniform(int value) { return __shfl_sync(0xffffffffu, value, 0); }
CKT_DEVICE int wave_index() { return uniform(threadIdx.x / kWaveSize); }
template <int kMask>
CKT_DEVICE uint32_t lane_xor(uint32_t word) {
  return __shfl_xor_sync(0xffffffffu, word, kMask);
}
CKT_DEVICE bool any_lane(bool condition) { return __any_sync(0xffffffffu, condition); }
CKT_DEVICE void block_barrier() { __syncthreads(); }
CKT_DEVICE void wave_barrier() { __syncwarp(); }

// ptxas takes no scheduling hints.
enum class Unit { matrix, global_load, lds_load, lds_store };
template <Unit kUnit, int kCount>
CKT_DEVICE void schedule_next() {}
CKT_DEVICE void schedule_fence() {}
template <int kLevel>
CKT_DEVICE void set_priority() {}
template <class T>
CKT_DEVICE void compute_now(T&) {}
template <class Sums>
CKT_DEVICE void multiply_now(Sums&) {}
CKT_DEVICE void keep_branch() { asm volatile(""); }

// Hiding it makes ptxas compute addresses again at every step of a main loop.
CKT_DEVICE int fresh_thread_index() { return thread_index(); }
CKT_DEVICE int unrecognised(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Instructions read the argument where it lies, so it takes no registers.
template <class T>
CKT_DEVICE const T& afresh(const T& constant) {
  return constant;
}
CKT_DEVICE uint32_t keep_scalar(uint32_t value) { return value; }

struct Lds {
  char* base;
};

CKT_DEVICE uint32_t address_of(Lds lds) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(lds.base));
}

template <int Bytes>
CKT_DEVICE Words<Bytes> lds_load(Lds lds, uint32_t offset) {
  return *reinterpret_cast<const Words<Bytes>*>(lds.base + offset);
}

template <int Bytes>
CKT_DEVICE void lds_store(Lds lds, uint32_t offset, Words<Bytes> value) {
  *reinterpret_cast<Words<Bytes>*>(lds.base + offset) = value;
}

template <class T>
CKT_DEVICE T global_load(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

template <class T>
CKT_DEVICE void global_store(T* address, T value) {
  __builtin_assume(__isGlobal(address));
  *address = value;
}

template <class T>
CKT_DEVICE void atomic_add(T* address, T value) {
  __builtin_assume(__isGlobal(address));
  atomicAdd(address, value);
}

template <class T>
CKT_DEVICE const T* as_constant(const T* address) {
  return address;
}

template <class T>
CKT_DEVICE T uniform_load(const T* address) {
  return __ldg(address);
}

CKT_DEVICE void wait_for_previous_kernel() {
#ifdef CKT_FAMILY_SM90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct Buffer {
  const void* base;
  uint32_t bytes;
};

CKT_DEVICE Words<16> buffer_load(Buffer buffer, uint32_t offset) {
  uint4 value = {};
  if (offset < buffer.bytes) {
    value = __ldg(reinterpret_cast<const uint4*>(static_cast<const char*>(buffer.base) + offset));
  }
  return {value.x, value.y, value.z, value.w};
}

// Each load is a group of its own, so that waits count loads as they do on AMD.
CKT_DEVICE void buffer_load_to_lds(Buffer buffer, uint32_t offset, Lds lds, uint32_t wave_offset) {
  const bool inside = offset < buffer.bytes;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\ncp.async.commit_group;" ::"r"(
                   address_of(lds) + wave_offset + threadIdx.x % kWaveSize * 16),
               "l"(static_cast<const char*>(buffer.base) + offset), "r"(inside ? 16 : 0)
               : "memory");
}

template <int kPending>
CKT_DEVICE void wait_for_async_loads() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

CKT_DEVICE void barrier_past_async_loads() { block_barrier(); }

CKT_DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CKT_DEVICE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CKT_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

CKT_DEVICE uint32_t pair_halves(uint32_t first, uint32_t second, bool upper) {
  return __byte_perm(first, second, upper ? 0x7632 : 0x5410);
}

CKT_DEVICE uint32_t interleave_bytes(uint32_t first, uint32_t second, bool upper) {
  return __byte_perm(first, second, upper ? 0x7362 : 0x5140);
}

CKT_DEVICE float to_float(float value) { return value; }
CKT_DEVICE float to_float(BFloat16 value) { return widen(value); }
CKT_DEVICE float to_float(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

template <class T>
CKT_DEVICE T from_float(float value) {
  T result;
  if constexpr (kSameType<T, Half>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  } else if constexpr (kSameType<T, BFloat16>) {
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
  } else {
    result = value;
  }
  return result;
}

}  // namespace ckt::arch

#include "ckt/arch/by_hand.hpp"

namespace ckt::arch {

template <class T, bool kKeepsNan = true>
CKT_DEVICE uint32_t round_pair(float first, float second) {
  uint32_t pair;
  if constexpr (kSameType<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

CKT_DEVICE Array<float, 4> widen_fp8(uint32_t word) {
#ifdef CKT_FAMILY_SM90
  Array<float, 4> values;
  CKT_UNROLL
  for (int i = 0; i < 4; ++i) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
        : "=r"(halves)
        : "h"(static_cast<uint16_t>(word >> i / 2 * 16)));
    values[i] = to_float(Half{static_cast<uint16_t>(halves >> i % 2 * 16)});
  }
  return values;
#else
  return widen_fp8_through_half(word);
#endif
}

// See cdna.hpp for the members. Two instructions, 32 bytes deep, make a 16 x 16 tile.
template <class A, class B, int S, int K>
struct MatrixUnit {
  static_assert(S == 16 && !is_byte_float(kDTypeOf<A>));
  static constexpr int kBytes = K / 4 * sizeof(A);
  static constexpr int kRowsA = 2;
  static constexpr int kRowsB = 2;
  static constexpr int kValues = 8;
  static constexpr int kRun = 2;
  static constexpr int kRowLaneBits = 3;
  static constexpr int kInstructions = kBytes / 8 * 2;

  CKT_DEVICE static int a_row(int lane, int i) { return lane / 4 + 8 * i; }
  CKT_DEVICE static int b_row(int lane, int i) { return lane / 4 + 8 * i; }
  CKT_DEVICE static int k_group(int lane) { return lane % 4; }
  CKT_DEVICE static int held_row(int e) { return e / 2 % 2; }
  CKT_DEVICE static int column(int lane, int e) { return 8 * (e / 4) + 2 * (lane % 4) + e % 2; }

  CKT_DEVICE static void multiply(const Words<kBytes>* a, const Words<kBytes>* b,
                                  Vector<SumOf<A>, kValues>& sum) {
#define CKT_MMA(shape, types, held)                                                        \
  asm("mma.sync.aligned." shape ".row.col." types                                          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
      : held(sum[4 * j]), held(sum[4 * j + 1]), held(sum[4 * j + 2]), held(sum[4 * j + 3]) \
      : "r"(a[0][k]), "r"(a[1][k]), "r"(a[0][k + 1]), "r"(a[1][k + 1]), "r"(b[j][k]),      \
        "r"(b[j][k + 1]))
    CKT_UNROLL
    for (int k = 0; k < kBytes / 4; k += 2) {
      CKT_UNROLL
      for (int j = 0; j < 2; ++j) {
        if constexpr (kSameType<A, Half>) {
          CKT_MMA("m16n8k16", "f32.f16.f16.f32", "+f");
        } else if constexpr (kSameType<A, BFloat16>) {
          CKT_MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
        } else {
          CKT_MMA("m16n8k32", "s32.s8.s8.s32", "+r");
        }
      }
    }
#undef CKT_MMA
  }
};

}  // namespace ckt::arch

#include "ckt/arch/fma_unit.hpp"

template <int S, int K>
struct ckt::arch::MatrixUnit<float, float, S, K> : FmaUnit<S, K> {};
