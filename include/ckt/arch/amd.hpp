// The instructions of AMD GPUs. arch/sim.hpp and arch/sm80.hpp offer the same names.
#pragma once

#include "ckt/core/numbers.hpp"

#if __clang_major__ < 19
#error "gfx kernels need clang 19 or later (ROCm 6.4), or the ziglang package"
#endif

// Defines the entry point `name`, which runs `Kernel::run(params, lds)` in every lane.
#define CKT_DEFINE_KERNEL(name, Kernel, threads, lds_bytes, blocks_per_cu)                         \
  extern "C"                                                                                       \
      __attribute__((global, amdgpu_flat_work_group_size(threads, threads),                        \
                     amdgpu_waves_per_eu(ckt::arch::waves_per_simd(threads, blocks_per_cu)))) void \
      name(const Kernel::Params) {                                                                 \
    __attribute__((shared, aligned(256))) char memory[(lds_bytes) > 0 ? (lds_bytes) : 1];          \
    Kernel::run(ckt::arch::argument<Kernel::Params>(), ckt::arch::Lds{memory});                    \
  }

namespace ckt::arch {

#ifdef CKT_CDNA
inline constexpr int kWaveSize = 64;
inline constexpr int kBufferFormat = 0x00020000;
#else
inline constexpr int kWaveSize = 32;
inline constexpr int kBufferFormat = 0x31004000;
#endif

// A CDNA compute unit and an RDNA workgroup processor both have four SIMDs.
constexpr int waves_per_simd(int threads, int blocks) {
  return ceil_div(threads / kWaveSize * blocks, 4);
}

// Native vectors stay in consecutive registers, as the matrix instructions need.
template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));
template <int Bytes>
using Words = Vector<uint32_t, Bytes / 4>;

// The kernel's argument where it lies. One that is named, and then indexed or pointed at, is copied
// to scratch.
template <class Params>
CKT_DEVICE const Params& argument() {
  return *(const Params*)__builtin_amdgcn_kernarg_segment_ptr();
}

// Lanes and waves

CKT_DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
CKT_DEVICE uint32_t block_index() { return __builtin_amdgcn_workgroup_id_x(); }
CKT_DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / kWaveSize); }

// For a value that all lanes share, where the compiler might not see it. Here it does.
CKT_DEVICE int uniform(int value) { return value; }

// The word of the lane whose index is this one's XOR kMask. All lanes of the wave make the call.
template <int kMask>
CKT_DEVICE uint32_t lane_xor(uint32_t word) {
  static_assert(kMask > 0 && kMask < kWaveSize);
#ifdef CKT_CDNA
  if constexpr (kMask < 32) {
    return __builtin_amdgcn_ds_swizzle(word, kMask << 10 | 0x1f);
  } else {
    return __builtin_amdgcn_ds_bpermute((thread_index() % kWaveSize ^ kMask) * 4, word);
  }
#else
  if constexpr (kMask < 16) {
    constexpr int kRowXor = 0x160;
    return __builtin_amdgcn_update_dpp(0u, word, kRowXor | kMask, 0xf, 0xf, true);
  } else {
    constexpr uint32_t kFlips = kMask % 16 * 0x11111111u;
    return __builtin_amdgcn_permlanex16(word, word, 0x76543210u ^ kFlips, 0xfedcba98u ^ kFlips,
                                        false, true);
  }
#endif
}

// Whether it holds in any lane. All lanes of the wave make the call.
CKT_DEVICE bool any_lane(bool condition) {
#ifdef CKT_CDNA
  return __builtin_amdgcn_ballot_w64(condition) != 0;
#else
  return __builtin_amdgcn_ballot_w32(condition) != 0;
#endif
}

// Orders LDS accesses only, so that global loads stay in flight across it.
CKT_DEVICE void block_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

// The same among the lanes of one wave.
CKT_DEVICE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront", "local");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront", "local");
}

// Scheduling hints: they change no result

enum class Unit { matrix = 0x8, global_load = 0x20, lds_load = 0x100, lds_store = 0x200 };

// Successive calls lay down the order in which the instructions above them are issued.
template <Unit kUnit, int kCount>
CKT_DEVICE void schedule_next() {
  if constexpr (kCount > 0) __builtin_amdgcn_sched_group_barrier(int(kUnit), kCount, 0);
}

CKT_DEVICE void schedule_fence() { __builtin_amdgcn_sched_barrier(0); }

template <int kLevel>
CKT_DEVICE void set_priority() {
  __builtin_amdgcn_s_setprio(kLevel);
}

// Keeps a branch a branch: merged, branches that pick registers become an array in scratch.
CKT_DEVICE void keep_branch() { asm volatile(""); }

// Has `value` computed here. The compiler would put off plain arithmetic, past any fence, and hold
// all its inputs in registers meanwhile.
template <class T>
CKT_DEVICE void compute_now(T& value) {
  asm volatile("" : "+v"(value));
}

// The same for a matrix unit's sums, before a branch. Only WMMA would be put off past that.
template <class Sums>
CKT_DEVICE void multiply_now([[maybe_unused]] Sums& sums) {
#ifdef CKT_RDNA
  compute_now(sums);
#endif
}

// These give what the compiler cannot recognise from an earlier call. What follows from it is then
// computed again, where it would be hoisted and kept in registers through a main loop.
CKT_DEVICE int fresh_thread_index() {
  int thread = thread_index();
  compute_now(thread);
  return thread;
}

// The same for any value, and on every target.
CKT_DEVICE int unrecognised(int value) {
  compute_now(value);
  return value;
}

// Keeps a value that all lanes share in a scalar register. The compiler would load or compute it
// again in a loop's branch, and wait for that.
CKT_DEVICE uint32_t keep_scalar(uint32_t value) {
  value = __builtin_amdgcn_readfirstlane(value);
  asm("" : "+s"(value));
  return value;
}

// `constant` is in the kernel's argument, or came from as_constant.
template <class T>
CKT_DEVICE const T& afresh(const T& constant) {
  auto address = (const __attribute__((address_space(4))) T*)&constant;
  asm volatile("" : "+s"(address));
  return *(const T*)address;
}

// LDS, by byte offset. All lanes of a wave make each call; offsets are aligned to the width.

struct Lds {
  char* base;
};

template <int Bytes>
CKT_DEVICE Words<Bytes> lds_load(Lds lds, uint32_t offset) {
  return *reinterpret_cast<const Words<Bytes>*>(lds.base + offset);
}

template <int Bytes>
CKT_DEVICE void lds_store(Lds lds, uint32_t offset, Words<Bytes> value) {
  *reinterpret_cast<Words<Bytes>*>(lds.base + offset) = value;
}

#ifdef CKT_FAMILY_CDNA4
// Its `restrict` gives the read an alias scope. With none, the compiler would first wait for every
// load to LDS.
CKT_DEVICE Vector<short, 4> read_transposed(const char* __restrict__ address) {
  using Pointer = __attribute__((address_space(3))) Vector<short, 4>*;
  return __builtin_amdgcn_ds_read_tr16_b64_v4i16((Pointer)address);
}

// Each 16 lanes name a matrix of four lines of 16 two-byte elements: lane l names those from
// 4 * (l % 4) on in line l / 4, and gets element l of each line.
CKT_DEVICE Words<8> lds_load_transposed(Lds lds, uint32_t offset) {
  return bit_cast<Words<8>>(read_transposed(lds.base + offset));
}
#endif

// Global memory. Any subset of lanes may call; pointers are aligned to the value's size.

template <class T>
CKT_DEVICE T global_load(const T* address) {
  return *address;
}

template <class T>
CKT_DEVICE void global_store(T* address, T value) {
  *address = value;
}

// Relaxed, and whole across the device's dies.
template <class T>
CKT_DEVICE void atomic_add(T* address, T value) {
  __hip_atomic_fetch_add(address, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// For memory that no kernel is writing, at an address that all lanes share: scalar loads read it.
template <class T>
CKT_DEVICE const T* as_constant(const T* address) {
  using Constant = const __attribute__((address_space(4))) T*;
  return (const T*)reinterpret_cast<Constant>(reinterpret_cast<uintptr_t>(address));
}

template <class T>
CKT_DEVICE T uniform_load(const T* address) {
  return *as_constant(address);
}

// For a kernel that may have been started before the previous one on its stream has ended. AMD's
// never are.
CKT_DEVICE void wait_for_previous_kernel() {}

// A range-checked window, the same in all lanes. A load at or past its end gives zeros; no load
// may straddle the end.
struct Buffer {
  const void* base;
  uint32_t bytes;
};

CKT_DEVICE __amdgpu_buffer_rsrc_t descriptor_of(Buffer buffer) {
  return __builtin_amdgcn_make_buffer_rsrc(const_cast<void*>(buffer.base), 0, buffer.bytes,
                                           kBufferFormat);
}

CKT_DEVICE Words<16> buffer_load(Buffer buffer, uint32_t offset) {
  return __builtin_amdgcn_raw_buffer_load_b128(descriptor_of(buffer), offset, 0, 0);
}

#ifdef CKT_FAMILY_CDNA4
// Lane l's 16 bytes land at wave_offset + 16 * l, some time before wait_for_async_loads returns.
CKT_DEVICE void buffer_load_to_lds(Buffer buffer, uint32_t offset, Lds lds, uint32_t wave_offset) {
  __builtin_amdgcn_raw_ptr_buffer_load_lds(
      descriptor_of(buffer), (__attribute__((address_space(3))) void*)(lds.base + wave_offset), 16,
      offset, 0, 0, 0);
}

// Through the builtin, so that the compiler knows of it and adds no waits of its own. The first
// count is of global accesses and the second of LDS's; the largest of each waits for nothing.
template <int kGlobal, int kLds>
CKT_DEVICE void wait_for_counts() {
  constexpr int kAnyExports = 7 << 4;
  asm volatile("" ::: "memory");
  __builtin_amdgcn_s_waitcnt(kGlobal / 16 << 14 | kLds << 8 | kAnyExports | kGlobal % 16);
  asm volatile("" ::: "memory");
}

// Waits until at most the latest kPending of this wave's loads to LDS are still in flight.
template <int kPending>
CKT_DEVICE void wait_for_async_loads() {
  // The counter ends at 63, and a lower count only waits longer.
  wait_for_counts<smaller(kPending, 63), 15>();
}
#endif

// block_barrier's fence would wait for every load to LDS. This leaves them in flight.
CKT_DEVICE void barrier_past_async_loads() {
#ifdef CKT_FAMILY_CDNA4
  wait_for_counts<63, 0>();
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "memory");
#else
  block_barrier();
#endif
}

// Scalar maths

CKT_DEVICE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
CKT_DEVICE float log2(float x) { return __builtin_amdgcn_logf(x); }
CKT_DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }

// The upper, or lower, 16 bits of each word, with those of `first` in the low half.
CKT_DEVICE uint32_t pair_halves(uint32_t first, uint32_t second, bool upper) {
  return __builtin_amdgcn_perm(second, first, upper ? 0x07060302 : 0x05040100);
}

// The two upper, or lower, bytes of each word in turns, starting with `first`.
CKT_DEVICE uint32_t interleave_bytes(uint32_t first, uint32_t second, bool upper) {
  return __builtin_amdgcn_perm(second, first, upper ? 0x07030602 : 0x05010400);
}

CKT_DEVICE float to_float(float value) { return value; }
CKT_DEVICE float to_float(Half value) { return bit_cast<_Float16>(value); }
CKT_DEVICE float to_float(BFloat16 value) { return widen(value); }

template <class T>
CKT_DEVICE T from_float(float value) {
  if constexpr (kSameType<T, Half>) {
    return bit_cast<Half>(static_cast<_Float16>(value));
  } else if constexpr (kSameType<T, BFloat16>) {
    return round_to_bfloat16(value);
  } else {
    return value;
  }
}

}  // namespace ckt::arch

#include "ckt/arch/by_hand.hpp"

namespace ckt::arch {

// Both rounded to a 16-bit T, with `first` in the low half. Unless kKeepsNan, a NaN may come out as
// any number, which halves the work where bf16 is rounded by hand.
template <class T, bool kKeepsNan = true>
CKT_DEVICE uint32_t round_pair(float first, float second) {
  const Vector<float, 2> pair = {first, second};
  if constexpr (kSameType<T, Half>) {
    return bit_cast<uint32_t>(__builtin_convertvector(pair, Vector<_Float16, 2>));
  } else {
#ifdef CKT_FAMILY_CDNA4
    return bit_cast<uint32_t>(__builtin_convertvector(pair, Vector<__bf16, 2>));
#else
    return round_pair_to_bfloat16<kKeepsNan>(first, second);
#endif
  }
}

// The four OCP fp8 values of a word.
CKT_DEVICE Array<float, 4> widen_fp8(uint32_t word) {
#if defined(CKT_FAMILY_CDNA4) || defined(CKT_FAMILY_RDNA4)
  const auto low = __builtin_amdgcn_cvt_pk_f32_fp8(word, false);
  const auto high = __builtin_amdgcn_cvt_pk_f32_fp8(word, true);
  return {low[0], low[1], high[0], high[1]};
#else
  return widen_fp8_through_half(word);
#endif
}

}  // namespace ckt::arch

#include "ckt/arch/amd_matrix.hpp"
