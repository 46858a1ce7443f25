// Dense attention problems, and kernels that exist only as rows.
#pragma once

#include <list>

#include "ckt/host/attention.hpp"
#include "ckt/host/errors.hpp"

struct Sizes {
  int64_t sequences = 1;
  int heads = 1;
  int kv_heads = heads;
  int queries = 1;
  int keys = queries;
  int head_size = 128;
  ckt::DType dtype = ckt::DType::bf16;
};

// An aligned address for arrays that nothing reads.
inline void* const kUnread = reinterpret_cast<void*>(uintptr_t{1} << 20);

inline ckt::TensorRef dense(int64_t heads, int64_t rows, int64_t columns, ckt::DType dtype,
                            void* data = kUnread) {
  return {data, heads * rows * columns, rows * columns, columns, 1, dtype};
}

inline ckt::AttentionParams forward_of(const Sizes& sizes) {
  const auto q = dense(sizes.heads, sizes.queries, sizes.head_size, sizes.dtype);
  const auto k = dense(sizes.kv_heads, sizes.keys, sizes.head_size, sizes.dtype);
  ckt::AttentionParams p{sizes.sequences,
                         sizes.heads,
                         sizes.kv_heads,
                         sizes.queries,
                         sizes.keys,
                         sizes.head_size,
                         sizes.head_size,
                         q,
                         k,
                         k,
                         q};
  if (sizes.dtype == ckt::DType::fp8) p.out.dtype = ckt::DType::bf16;
  return p;
}

inline ckt::AttentionBackwardParams backward_of(const Sizes& sizes) {
  ckt::AttentionParams p = forward_of(sizes);
  p.lse = dense(sizes.heads, sizes.queries, 1, ckt::DType::fp32);
  return {p, p.out, p.q, p.k, p.v};
}

// Each sequence has a slot of `keys` keys, and a length on the device.
inline ckt::AttentionCacheParams cache_of(const Sizes& sizes) {
  ckt::AttentionParams p = forward_of(sizes);
  p.has_cache = 1;
  p.cache = {
      .entries = p.sequences, .slots = p.sequences, .capacity = p.keys, .lengths = {kUnread}};
  return {p};
}

// For bf16. What `more` says overrides the rest.
inline const ckt::Kernel* kernel_of(const std::string& name, const std::string& op,
                                    const std::string& more = "") {
  static auto& kernels = *new std::list<ckt::Kernel>;
  return &kernels.emplace_back(
      ckt::join("name=", name, " op=", op, " arch=gfx942 dtype=bf16 pipeline=qr threads=256 ",
                "lds_bytes=0 blocks_per_cu=2 head_dim=128 head_dim_v=128 score_terms=0 tile_m=128 ",
                "tile_n=64 wave_m=4 ", more));
}
