// Hopper's clusters, transaction barriers and copy engine. Shared memory goes by its 32-bit
// address.
#pragma once

#include "ckt/arch/sm90_wgmma.hpp"
#include "ckt/core/tensor_map.hpp"

#define CKT_DEFINE_CLUSTER_KERNEL(name, Kernel, threads, cluster_size) \
  CKT_DEFINE_KERNEL_WITH(__cluster_dims__(cluster_size, 1, 1), name, Kernel, threads, 1)

namespace ckt::arch {

CKT_DEVICE void warp_barrier() { __syncwarp(); }

// The compiler can hoist nothing that follows from this, and so holds none of it in registers.
CKT_DEVICE int fresh_lane_index() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(lane >= 0 && lane < kWaveSize);
  return lane;
}

// Has the address computed once, so that accesses near it differ only in their constant offsets.
template <class T>
CKT_DEVICE T* in_register(T* address) {
  asm("" : "+l"(address));
  return address;
}

// What was stored is read again from memory, and so need not be held in registers.
CKT_DEVICE void forget_memory() { asm volatile("" ::: "memory"); }

CKT_DEVICE int from_lane(int lane, int value) { return __shfl_sync(0xffffffffu, value, lane); }

// Never fused with an addition.
CKT_DEVICE float rounded_product(float x, float y) { return __fmul_rn(x, y); }

// True in one lane of a converged warp, the same one each time.
CKT_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}"
               : "=r"(elected));
  return elected;
}

// Orders no memory by itself: publish_barriers() does that for what peers need.
CKT_DEVICE void arrive_at_cluster_barrier() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
CKT_DEVICE void wait_at_cluster_barrier() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Whole warps, of kThreads threads in all, each call one of these.
template <int kBarrier, int kThreads>
CKT_DEVICE void arrive_at_block_barrier() {
  asm volatile("barrier.arrive %0, %1;" ::"n"(kBarrier), "n"(kThreads) : "memory");
}
template <int kBarrier, int kThreads>
CKT_DEVICE void wait_at_block_barrier() {
  asm volatile("barrier.sync %0, %1;" ::"n"(kBarrier), "n"(kThreads) : "memory");
}

template <int kThreads>
CKT_DEVICE void arrive_at_block_barrier(int barrier) {
  asm volatile("barrier.arrive.aligned %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}
template <int kThreads>
CKT_DEVICE void wait_at_block_barrier(int barrier) {
  asm volatile("barrier.sync.aligned %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

template <int kRegisters>
CKT_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
CKT_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// A phase ends when the expected arrivals and bytes have all come.
struct TransactionBarrier {
  static constexpr int kBytes = 8;
  uint32_t address;

  CKT_DEVICE void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  CKT_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  CKT_DEVICE void arrive_in_block(uint32_t cluster_rank) const {
    asm volatile(
        "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(address),
        "r"(cluster_rank)
        : "memory");
  }

  CKT_DEVICE void arrive_and_expect(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Returns once the phase of this parity has ended. On a new barrier, parity 1 has.
  CKT_DEVICE void wait(uint32_t parity) const {
    asm volatile(
        "{\n.reg .pred done;\nretry:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry;\n}" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Makes this thread's shared-memory stores visible to the copy engine.
CKT_DEVICE void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

CKT_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  publish_to_copy_engine();
}

CKT_DEVICE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Before a thread uses a map that another kernel wrote to global memory.
CKT_DEVICE void acquire(const TensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
}

CKT_DEVICE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}
CKT_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The next kernel, if it was launched to start early, may do so once every block has called this.
CKT_DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

template <class T>
CKT_DEVICE void store_pair(T* address, Array<T, 2> pair) {
  global_store(reinterpret_cast<uint2*>(address), bit_cast<uint2>(pair));
}
// With no branch, which the compiler would make for each of many.
CKT_DEVICE void store_if(bool condition, void* address, Words<8> words) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.v2.b32 [%1], {%2, %3};\n}" ::"r"(
          int{condition}),
      "l"(address), "r"(words[0]), "r"(words[1]));
}
CKT_DEVICE void atomic_add_pair(float* address, Array<float, 2> pair) {
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(pair[0]), "f"(pair[1])
               : "memory");
}
CKT_DEVICE void atomic_add_pair(int32_t* address, Array<int32_t, 2> pair) {
  atomic_add(address, pair[0]);
  atomic_add(address + 1, pair[1]);
}

// The warp's words as one long number, the first lane's lowest, shifted right by under 32 bits.
CKT_DEVICE uint32_t shifted_across_lanes(uint32_t word, int bits) {
  return __funnelshift_r(word, __shfl_down_sync(0xffffffffu, word, 1), bits);
}

// A box's third and fourth coordinates.
struct BatchCoordinates {
  uint32_t inner;
  uint32_t outer;
};

// Each of these two counts as one of the thread's stores.
CKT_DEVICE void bulk_store(float* to, uint32_t address, uint32_t bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(to),
      "r"(address), "r"(bytes)
      : "memory");
}
CKT_DEVICE void bulk_add(float* to, uint32_t address, uint32_t bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(to),
      "r"(address), "r"(bytes)
      : "memory");
}

// Raises a counter once all this thread's stores by the copy engine have reached global memory.
CKT_DEVICE void count_after_tma_stores(uint32_t* counter) {
  asm volatile(
      "cp.async.bulk.wait_group 0;\nfence.proxy.async.global;\n"
      "red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter)
      : "memory");
}

// This thread's later stores by the copy engine then come after those that were counted.
CKT_DEVICE void wait_for_count(const uint32_t* counter, uint32_t least) {
  asm volatile(
      "{\n.reg .pred early;\n.reg .b32 count;\nretry:\nld.acquire.gpu.global.u32 count, [%0];\n"
      "setp.lt.u32 early, count, %1;\n@early bra retry;\nfence.proxy.async.global;\n}" ::"l"(
          counter),
      "r"(least)
      : "memory");
}

// Gives the counter's value from before.
CKT_DEVICE uint32_t take_ticket(uint32_t* counter) {
  __builtin_assume(__isGlobal(counter));
  return atomicAdd(counter, 1);
}

// Elements outside the tensor are dropped.
CKT_DEVICE void tma_store(const TensorMap& map, int inner, int outer, BatchCoordinates batch,
                          uint32_t address) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(inner), "r"(outer), "r"(batch.inner), "r"(batch.outer), "r"(address)
      : "memory");
}

// Waits until all but this thread's latest kPending stores have read their shared memory.
template <int kPending>
CKT_DEVICE void wait_for_tma_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Stores a 16 x 16 accumulator of 16-bit pairs. Lane l gives the address of row l % 16, columns
// 8 * (l / 16) onward.
CKT_DEVICE void store_matrix(uint32_t address, Words<16> pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

// The reverse.
CKT_DEVICE Words<16> load_matrix(uint32_t address) {
  Words<16> pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(address)
               : "memory");
  return pairs;
}

// With zero for a negative value. NaN stays.
template <class T>
CKT_DEVICE uint32_t round_pair_or_zero(float low, float high) {
  uint32_t pair;
  if constexpr (kSameType<T, Half>) {
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

}  // namespace ckt::arch
