// What a kernel computes, and how, in Composable Kernel's words. These only record what is said:
// the generator checks it, fills in the rest and corrects it, as docs/files.md describes.
#pragma once

#include "ckt/dispatcher/constant_text.hpp"

namespace ckt::dispatcher {

// Wildcards. As a target, ANY means those of the build.
inline constexpr const char* ANY = "*";
inline constexpr int ANY_INT = -1;

class Signature : public detail::Fields<Signature> {
  using Word = std::string_view;

 public:
  constexpr Signature& dtype(Word all) { return word("dtype", all).word("dtype_b", all); }
  constexpr Signature& dtype(Word a, Word b, Word c, Word acc = "fp32") {
    return word("dtype", a).word("dtype_b", b).word("dtype_c", c).word("dtype_acc", acc);
  }
  constexpr Signature& layout(Word letters) { return word("layout", letters); }
  // Each is "row" or "col".
  constexpr Signature& layout(Word a, Word b, Word c) {
    return layout(detail::Text().add(letter(a)).add(letter(b)).add(letter(c)).view());
  }
  constexpr Signature& elementwise(Word op, int num_d = 0) {
    return word("elementwise_op", op).number("num_d_tensors", num_d);
  }
  constexpr Signature& block_scales(bool on = true) { return flag("block_scales", on); }
  constexpr Signature& tf32(bool on = true) { return flag("tf32", on); }

 private:
  static constexpr Word letter(Word order) {
    return order == "row" || order == "col" ? order.substr(0, 1) : order;
  }
};

namespace detail {

// What GEMM and convolution share.
template <class Builder>
class TiledAlgorithm : public Fields<Builder> {
 public:
  constexpr Builder& tile(int m, int n, int k) { return this->sizes("tile_", m, n, k); }
  // Waves along each side of the tile.
  constexpr Builder& wave(int m, int n, int k = 1) { return this->sizes("wave_", m, n, k); }
  // The matrix instruction's tile.
  constexpr Builder& warp(int m, int n, int k = 16) { return this->sizes("warp_tile_", m, n, k); }
  constexpr Builder& pipeline(std::string_view name) { return this->word("pipeline", name); }
  constexpr Builder& scheduler(std::string_view name) { return this->word("scheduler", name); }
  constexpr Builder& epilogue(std::string_view name) { return this->word("epilogue", name); }
};

}  // namespace detail

class Algorithm : public detail::TiledAlgorithm<Algorithm> {
 public:
  // Every kernel takes every size, so this has no effect.
  constexpr Algorithm& pad(bool, bool, bool) { return *this; }
  constexpr Algorithm& preshuffle(bool on = true) { return flag("preshuffle", on); }
  constexpr Algorithm& cluster_m(int blocks) { return number("cluster_m", blocks); }
};

class GroupedConvSignature : public detail::Fields<GroupedConvSignature> {
  using Self = GroupedConvSignature;
  using Word = std::string_view;

 public:
  constexpr Self& dtype(Word all) { return dtype(all, all, all); }
  constexpr Self& dtype(Word input, Word weight, Word output, Word acc = "fp32") {
    return word("input", input).word("weight", weight).word("output", output).word("acc", acc);
  }
  constexpr Self& layout(Word name) { return word("layout", name); }
  // "forward", "bwd_data" or "bwd_weight".
  constexpr Self& conv_type(Word direction) { return word("variant", direction); }
  constexpr Self& dims(int count) { return number("ndim", count); }
  // Every kernel serves all values of these.
  constexpr Self& groups(int) { return *this; }
  constexpr Self& spec(Word) { return *this; }
  constexpr Self& dtype_bias(Word) { return *this; }
  constexpr Self& dtype_workspace(Word) { return *this; }
};

class GroupedConvAlgorithm : public detail::TiledAlgorithm<GroupedConvAlgorithm> {
  using Self = GroupedConvAlgorithm;

 public:
  constexpr Self& vector_sizes(int a, int b, int c) {
    return number("vector_size_a", a).number("vector_size_b", b).number("vector_size_c", c);
  }
  constexpr Self& memory_op(std::string_view name) { return word("memory_op", name); }
  constexpr Self& block_per_cu(int count) { return number("block_per_cu", count); }
  constexpr Self& num_wave_groups(int count) { return number("num_wave_groups", count); }
  constexpr Self& num_groups_to_merge(int count) { return number("num_groups_to_merge", count); }
  // These follow from the other fields, or every kernel serves all their values.
  constexpr Self& tile_output(int, int) { return *this; }
  constexpr Self& double_smem_buffer(bool) { return *this; }
  constexpr Self& padding(bool, bool, bool) { return *this; }
};

class FmhaSignature : public detail::Fields<FmhaSignature> {
  using Self = FmhaSignature;
  using Word = std::string_view;

 public:
  // "fwd"; "bwd"; or for a cache "fwd_splitkv", "fwd_pagedkv" or "batch_prefill".
  constexpr Self& family(Word name) { return word("family", name); }
  constexpr Self& dtype(Word name) { return word("data_type", name); }
  constexpr Self& hdim(int q, int v = -1) {
    return number("hdim_q", q).number("hdim_v", v < 0 ? q : v);
  }

  // Any of these asks for a kernel with score terms, which takes them all.
  constexpr Self& bias(Word kind) { return word("bias", kind); }
  constexpr Self& dropout(bool on = true) { return flag("dropout", on); }
  constexpr Self& logits(bool on = true) { return flag("logits", on); }
  constexpr Self& store_randval(bool on = true) { return flag("store_randval", on); }

  // Every kernel serves all values of these.
  constexpr Self& mode(Word name) { return word("mode", name); }
  constexpr Self& vlayout(Word name) { return word("vlayout", name); }
  constexpr Self& mask(Word kind) { return word("mask", kind); }
  constexpr Self& qscale(Word kind) { return word("qscale", kind); }
  constexpr Self& rope(Word kind) { return word("rope", kind); }
  constexpr Self& kv_cache(Word memory_layout, Word lookup_table, int page_size = 1) {
    word("kv_memory_layout", memory_layout).word("kv_lookup_table", lookup_table);
    return number("page_size", page_size);
  }
  constexpr Self& lse(bool = true) { return *this; }
  constexpr Self& paged_kv(bool = true) { return *this; }
  constexpr Self& fp8_static_quant(bool = true) { return *this; }
  constexpr Self& skip(bool = true) { return *this; }
  constexpr Self& sink(bool = true) { return *this; }
  constexpr Self& dbias(bool = true) { return *this; }
  constexpr Self& deterministic(bool = true) { return *this; }
  constexpr Self& profile(Word) { return *this; }
  constexpr Self& receipt(int) { return *this; }
};

// Stage 0 is q times k. The later stages' sizes follow from its, and are only checked.
class FmhaAlgorithm : public detail::Fields<FmhaAlgorithm> {
  using Self = FmhaAlgorithm;

 public:
  constexpr Self& tile(int m0, int n0, int k0, int n1, int k1, int k0max) {
    return sizes("tile_", m0, n0, k0, "0").tile_n1(n1).tile_k1(k1).tile_k0max(k0max);
  }
  constexpr Self& wave(int m0, int n0, int k0, int m1 = 2, int n1 = 2, int k1 = 1, int m2 = 1,
                       int n2 = 1, int k2 = 1) {
    sizes("wave_", m0, n0, k0, "0");
    return sizes("wave_", m1, n1, k1, "1").sizes("wave_", m2, n2, k2, "2");
  }
  constexpr Self& warp(int m0, int n0, int k0, int m1 = 32, int n1 = 32, int k1 = 16, int m2 = 16,
                       int n2 = 16, int k2 = 16) {
    sizes("warp_", m0, n0, k0, "0");
    return sizes("warp_", m1, n1, k1, "1").sizes("warp_", m2, n2, k2, "2");
  }
  constexpr Self& tile_m0(int size) { return number("tile_m0", size); }
  constexpr Self& tile_n0(int size) { return number("tile_n0", size); }
  constexpr Self& tile_k0(int size) { return number("tile_k0", size); }
  constexpr Self& tile_n1(int size) { return number("tile_n1", size); }
  constexpr Self& tile_k1(int size) { return number("tile_k1", size); }
  constexpr Self& tile_k0max(int size) { return number("tile_k0max", size); }
  constexpr Self& wave_m0(int count) { return number("wave_m0", count); }
  constexpr Self& wave_n0(int count) { return number("wave_n0", count); }
  constexpr Self& wave_k0(int count) { return number("wave_k0", count); }
  constexpr Self& wave_m1(int count) { return number("wave_m1", count); }
  constexpr Self& wave_n1(int count) { return number("wave_n1", count); }
  constexpr Self& wave_k1(int count) { return number("wave_k1", count); }
  constexpr Self& warp_m0(int size) { return number("warp_m0", size); }
  constexpr Self& warp_n0(int size) { return number("warp_n0", size); }
  constexpr Self& warp_k0(int size) { return number("warp_k0", size); }
  constexpr Self& warp_m1(int size) { return number("warp_m1", size); }
  constexpr Self& warp_n1(int size) { return number("warp_n1", size); }
  constexpr Self& warp_k1(int size) { return number("warp_k1", size); }
  constexpr Self& pipeline(std::string_view name) { return word("pipeline", name); }
  constexpr Self& block_per_cu(int count) { return number("block_per_cu", count); }
  constexpr Self& num_wave_groups(int count) { return number("num_wave_groups", count); }
  // Lower ranks come first in their set, and so are first to fit.
  constexpr Self& selection_rank(int rank) { return number("selection_rank", rank); }

  // These follow from the other fields, or every kernel serves all their values.
  constexpr Self& padding(bool, bool, bool, bool) { return *this; }
  constexpr Self& trload(bool = true) { return *this; }
  constexpr Self& alignments(int, int) { return *this; }
  constexpr Self& max_splits_log2(int) { return *this; }
  constexpr Self& max_seq_len_q(int) { return *this; }
  constexpr Self& constraint(std::string_view) { return *this; }
};

}  // namespace ckt::dispatcher
