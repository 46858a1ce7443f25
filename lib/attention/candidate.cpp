#include "candidate.hpp"

#include "ckt/cpu/support.hpp"
#include "ckt/host/errors.hpp"
#include "hopper.hpp"
#include "tensors.hpp"

namespace ckt::attention_detail {
namespace {

const char* tma_refusal(const Candidate& kernel, const Request& request) {
  const AttentionParams& p = request.problem;
  if (!request.has_scores()) return "its copy engine cannot describe an empty tensor";
  if (request.cached &&
      !(has_vector_rows(p.k, shape_of_k(p)) && has_vector_rows(p.v, shape_of_v(p)))) {
    return "it needs a cache whose rows are dense, and start and end on 16 bytes";
  }
  return hopper_refusal(kernel, request);
}

}  // namespace

Candidate::Candidate(const Kernel& source)
    : kernel(&source), style(Style::cpu), dtype(dtype_named(source.row.text("dtype"))) {
  const Row& row = source.row;
  const auto read = [&](const char* key, int otherwise) {
    return row.has(key) ? row.integer(key) : otherwise;
  };
  head_dim = read("head_dim", head_dim);
  head_dim_v = read("head_dim_v", head_dim_v);
  score_terms = read("score_terms", score_terms);
  if (row.has("isa")) {
    isa = row.text("isa");
    isa_is_present = cpu::supports(isa);
    return;
  }
  style = row.text("pipeline") == "tma" ? Style::tma : Style::qr;
  tile_m = row.integer("tile_m");
  tile_n = row.integer("tile_n");
  key_tile = read("key_tile", tile_n);
  query_tile = read("query_tile", tile_m);
  key_step = read("tile_k", tile_n);
  query_step = read("tile_k", tile_m);
  wave_m = read(style == Style::tma ? "warpgroups" : "wave_m", wave_m);
  column_waves = read("wave_n", 1) * read("wave_k", 1);
  blocks_per_cu = row.integer("blocks_per_cu");
}

bool Candidate::fits(const Request& request, std::string* reason) const {
  const AttentionParams& p = request.problem;
  const auto refuse = [&](const auto&... parts) {
    if (reason) *reason = join(parts...);
    return false;
  };
  if (dtype != p.q.dtype) {
    return refuse("it takes ", name_of(dtype), ", and the operands are ", name_of(p.q.dtype));
  }
  if (!isa_is_present) return refuse("this processor lacks ", isa);
  if (p.head_size > head_dim) {
    return refuse("its head_dim is ", head_dim, ", and q's head size is ", p.head_size);
  }
  if (p.v_head_size > head_dim_v) {
    return refuse("its head_dim_v is ", head_dim_v, ", and v's head size is ", p.v_head_size);
  }
  if (!score_terms && p.has_score_terms()) {
    return refuse("it has no score_terms, and the problem has ",
                  p.bias.values.data    ? "a bias"
                  : p.slopes.data       ? "ALiBi"
                  : p.softcap != 0      ? "a soft cap"
                  : p.dropout.threshold ? "dropout"
                                        : "a scale that is not positive");
  }
  const char* other = style == Style::tma ? tma_refusal(*this, request) : nullptr;
  return other ? refuse(other) : true;
}

}  // namespace ckt::attention_detail
