// The names of arch/amd.hpp, which documents them, as calls into the simulator's engine.
#pragma once

#include "ckt/arch/host.hpp"
#include "ckt/arch/sim_engine.hpp"
// After the instructions that it builds on.
#include "ckt/arch/by_hand.hpp"

#define CKT_DEFINE_KERNEL(name, Kernel, threads, lds_bytes, blocks_per_cu)             \
  extern "C" __attribute__((visibility("default"))) const ckt::sim::KernelEntry name = \
      ckt::sim::entry_of<Kernel>(threads, lds_bytes);

namespace ckt::sim {

#if defined(CKT_FAMILY_CDNA2)
inline constexpr Family kFamily = Family::cdna2;
#elif defined(CKT_FAMILY_CDNA3)
inline constexpr Family kFamily = Family::cdna3;
#elif defined(CKT_FAMILY_CDNA4)
inline constexpr Family kFamily = Family::cdna4;
#elif defined(CKT_FAMILY_RDNA3)
inline constexpr Family kFamily = Family::rdna3;
#elif defined(CKT_FAMILY_RDNA4)
inline constexpr Family kFamily = Family::rdna4;
#else
#error "the simulator runs AMD kernels: define one CKT_FAMILY_CDNA* or CKT_FAMILY_RDNA* macro"
#endif

__attribute__((visibility("hidden"))) inline const Engine* engine = nullptr;

// A value wider than one access, or of an odd size, is moved in pieces.
template <class T>
inline constexpr uint32_t kAlignmentOf =
    larger(alignof(T), smaller<size_t>(sizeof(T) & -sizeof(T), kVectorBytes));

}  // namespace ckt::sim

namespace ckt::arch {

inline constexpr int kWaveSize = sim::wave_size_of(sim::kFamily);

template <class T, int N>
using Vector = Array<T, N>;
template <int Bytes>
using Words = Vector<uint32_t, Bytes / 4>;

// Lanes and waves

CKT_DEVICE int thread_index() { return sim::engine->thread_index(); }
CKT_DEVICE uint32_t block_index() { return sim::engine->block_index(); }
CKT_DEVICE int wave_index() { return thread_index() / kWaveSize; }
CKT_DEVICE int uniform(int value) { return value; }

template <int kMask>
CKT_DEVICE uint32_t lane_xor(uint32_t word) {
  static_assert(kMask > 0 && kMask < kWaveSize);
  sim::engine->lane_xor(kMask, &word);
  return word;
}

CKT_DEVICE bool any_lane(bool condition) {
  uint32_t word = condition;
  sim::engine->any_lane(&word);
  return word;
}

CKT_DEVICE void block_barrier() { sim::engine->barrier(); }
// Every access to LDS is one already.
CKT_DEVICE void wave_barrier() {}

// Scheduling hints

enum class Unit { matrix, global_load, lds_load, lds_store };

template <Unit kUnit, int kCount>
CKT_DEVICE void schedule_next() {}

CKT_DEVICE void schedule_fence() {}

template <int kLevel>
CKT_DEVICE void set_priority() {}

CKT_DEVICE void keep_branch() {}
template <class T>
CKT_DEVICE void compute_now(T&) {}
template <class Sums>
CKT_DEVICE void multiply_now(Sums&) {}
CKT_DEVICE int fresh_thread_index() { return thread_index(); }
CKT_DEVICE int unrecognised(int value) { return value; }
CKT_DEVICE uint32_t keep_scalar(uint32_t value) { return value; }
template <class T>
CKT_DEVICE const T& afresh(const T& constant) {
  return constant;
}

// LDS. The engine holds the memory, so that no access can bypass the checks.

struct Lds {};

template <int Bytes>
CKT_DEVICE Words<Bytes> lds_load(Lds, uint32_t offset) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  Words<Bytes> value;
  sim::engine->lds_load(Bytes, offset, &value);
  return value;
}

template <int Bytes>
CKT_DEVICE void lds_store(Lds, uint32_t offset, Words<Bytes> value) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  sim::engine->lds_store(Bytes, offset, &value);
}

#ifdef CKT_FAMILY_CDNA4
CKT_DEVICE Words<8> lds_load_transposed(Lds, uint32_t offset) {
  Words<8> value;
  sim::engine->lds_load_transposed(offset, &value);
  return value;
}
#endif

// Global memory

template <class T>
CKT_DEVICE T global_load(const T* address) {
  sim::engine->check_global(address, sizeof(T), sim::kAlignmentOf<T>, false);
  return *address;
}

template <class T>
CKT_DEVICE void global_store(T* address, T value) {
  sim::engine->check_global(address, sizeof(T), sim::kAlignmentOf<T>, true);
  *address = value;
}

template <class T>
CKT_DEVICE void atomic_add(T* address, T value) {
  sim::engine->check_global(address, sizeof(T), sizeof(T), true);
  T seen, sum;
  __atomic_load(address, &seen, __ATOMIC_RELAXED);
  do {
    sum = wrapping_sum(seen, value);
  } while (
      !__atomic_compare_exchange(address, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

template <class T>
CKT_DEVICE const T* as_constant(const T* address) {
  sim::engine->check_global(address, 4, 4, false);
  return address;
}

template <class T>
CKT_DEVICE T uniform_load(const T* address) {
  return global_load(address);
}

CKT_DEVICE void wait_for_previous_kernel() {}

struct Buffer {
  const void* base;
  uint32_t bytes;
};

CKT_DEVICE Words<16> buffer_load(Buffer buffer, uint32_t offset) {
  Words<16> value;
  sim::engine->buffer_load(buffer.base, buffer.bytes, offset, &value);
  return value;
}

#ifdef CKT_FAMILY_CDNA4
CKT_DEVICE void buffer_load_to_lds(Buffer buffer, uint32_t offset, Lds, uint32_t wave_offset) {
  Words<16> value = buffer_load(buffer, offset);
  sim::engine->lds_store_async(wave_offset, &value);
}

template <int kPending>
CKT_DEVICE void wait_for_async_loads() {
  static_assert(kPending >= 0 && kPending < 64, "the hardware's counter has six bits");
  sim::engine->wait_for_async_loads(kPending);
}
#endif

CKT_DEVICE void barrier_past_async_loads() { block_barrier(); }

// Conversions

template <class T, bool kKeepsNan = true>
CKT_DEVICE uint32_t round_pair(float first, float second) {
  if constexpr (kSameType<T, Half>) {
    return pair_halves(round_to_half(first).bits, round_to_half(second).bits, false);
  } else {
    return round_pair_to_bfloat16<kKeepsNan>(first, second);
  }
}

CKT_DEVICE Array<float, 4> widen_fp8(uint32_t word) { return widen_fp8_through_half(word); }

// Matrix instructions

template <class A, class B, int S, int K, int kBytes, class Sums>
CKT_DEVICE Sums multiply_in_engine(Words<kBytes> a, Words<kBytes> b, Sums c) {
  constexpr sim::MatrixInstruction kInstruction{sim::operand_kind(kDTypeOf<A>),
                                                sim::operand_kind(kDTypeOf<B>), S, K};
  static_assert(kInstruction.exists_on(sim::kFamily), "this target has no such instruction");
  sim::engine->multiply(kInstruction.opcode(), &a, &b, &c);
  return c;
}

#if defined(CKT_FAMILY_RDNA3) || defined(CKT_FAMILY_RDNA4)
template <class A, class B, int kBytes>
CKT_DEVICE Vector<SumOf<A>, 8> wmma(Words<kBytes> a, Words<kBytes> b, Vector<SumOf<A>, 8> c) {
  static_assert(kBytes == (sim::kFamily == sim::Family::rdna3 ? 16 : 8) * sizeof(A));
  return multiply_in_engine<A, B, 16, 16, kBytes>(a, b, c);
}
#else
template <class A, class B, int S, int K, int kBytes = S * K / kWaveSize * sizeof(A)>
CKT_DEVICE Vector<SumOf<A>, S * S / kWaveSize> mfma(Words<kBytes> a, Words<kBytes> b,
                                                    Vector<SumOf<A>, S * S / kWaveSize> c) {
  return multiply_in_engine<A, B, S, K, kBytes>(a, b, c);
}
#endif

}  // namespace ckt::arch

namespace ckt::sim {

template <class Kernel>
constexpr KernelEntry entry_of(int threads, int lds_bytes) {
  using Params = typename Kernel::Params;
  return {.engine_version = kEngineVersion,
          .family = kFamily,
          .threads = threads,
          .lds_bytes = lds_bytes,
          .params_bytes = sizeof(Params),
          .engine = &engine,
          .run_lane = [](const void* params) {
            Kernel::run(*static_cast<const Params*>(params), arch::Lds{});
          }};
}

}  // namespace ckt::sim
