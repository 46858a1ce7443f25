// Kernels of one wave that access memory wherever a test tells them to.
#include "ckt/arch/predicated.hpp"
#include "test_kernel.hpp"

namespace {

// Lane 3 of the last workgroup, whose index is params.size, accesses params.out.
template <class T, bool kIsStore>
void touch_global(const TestParams& params, Lds) {
  if (block_index() != params.size || thread_index() != 3) return;
  if constexpr (kIsStore) {
    write(params.out, 0, T{});
  } else {
    read<T>(params.out, 0);
  }
}

// Even lanes load once more than odd ones, first and from another buffer.
void copy_buffer(const TestParams& params, Lds) {
  const uint32_t lane = thread_index();
  if (lane % 2 == 0) buffer_load({params.a, 0}, 0);
  const bool differs = params.plant == Plant::buffer_differs && lane == 6;
  const Buffer buffer{params.a, params.size - (differs ? 16 : 0)};
  write(params.out, lane, buffer_load(buffer, params.offset + 16 * lane));
}

// Lane l accesses LDS at offset a[l].
template <int kBytes, bool kIsStore>
void touch_lds(const TestParams& params, Lds lds) {
  const uint32_t offset = read<uint32_t>(params.a, thread_index());
  if constexpr (kIsStore) {
    lds_store<kBytes>(lds, offset, {});
  } else {
    lds_load<kBytes>(lds, offset);
  }
}

void store_from_even_lanes(const TestParams& params, Lds lds) {
  lds_store_if<4>(thread_index() % 2 == 0, lds, read<uint32_t>(params.a, thread_index()), {});
}

// Reports what the workgroup found in LDS, and leaves zeros there.
void read_fresh_lds(const TestParams& params, Lds lds) {
  const int lane = thread_index();
  write(params.out, block_index() * kWaveSize + lane, lds_load<4>(lds, 4 * lane));
  lds_store<4>(lds, 4 * lane, {});
}

// Appends the workgroup's index to a list whose length is out[0].
void log_block(const TestParams& params, Lds) {
  if (thread_index() != 0) return;
  const uint32_t length = read<uint32_t>(params.out, 0) + 1;
  write(params.out, 0, length);
  write(params.out, length, block_index());
}

}  // namespace

#define ONE_WAVE_KERNEL(name, lds_bytes, ...)  \
  using name##_type = TestKernel<__VA_ARGS__>; \
  CKT_DEFINE_KERNEL(name, name##_type, kWaveSize, lds_bytes, 1)

ONE_WAVE_KERNEL(global_load_2, 0, touch_global<Half, false>)
ONE_WAVE_KERNEL(global_load_16, 0, touch_global<Words<16>, false>)
ONE_WAVE_KERNEL(global_store_2, 0, touch_global<Half, true>)
ONE_WAVE_KERNEL(global_store_16, 0, touch_global<Words<16>, true>)
ONE_WAVE_KERNEL(copy_buffer_kernel, 0, copy_buffer)
ONE_WAVE_KERNEL(lds_load_4, 32768, touch_lds<4, false>)
ONE_WAVE_KERNEL(lds_load_8, 32768, touch_lds<8, false>)
ONE_WAVE_KERNEL(lds_load_16, 32768, touch_lds<16, false>)
ONE_WAVE_KERNEL(lds_store_4, 32768, touch_lds<4, true>)
ONE_WAVE_KERNEL(lds_store_8, 32768, touch_lds<8, true>)
ONE_WAVE_KERNEL(lds_store_16, 32768, touch_lds<16, true>)
ONE_WAVE_KERNEL(lds_store_even, 32768, store_from_even_lanes)
ONE_WAVE_KERNEL(read_fresh_lds_kernel, 256, read_fresh_lds)
ONE_WAVE_KERNEL(large_lds_kernel, 163840, read_fresh_lds)
ONE_WAVE_KERNEL(log_block_kernel, 0, log_block)
