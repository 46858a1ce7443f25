// Writes a registry as the generator's export.py does. A test compares the two.
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <map>
#include <system_error>

#include "registry.hpp"

namespace ckt::dispatcher::detail {
namespace {

// Members or items, in the layout of Python's json.dumps(indent=2).
class Json {
 public:
  explicit Json(const char* brackets = "{}") : brackets_(brackets) {}

  Json& word(std::string_view key, std::string_view value) { return raw(key, quoted(value)); }
  Json& number(std::string_view key, int64_t value) { return raw(key, std::to_string(value)); }
  Json& flag(std::string_view key, bool value) { return raw(key, value ? "true" : "false"); }
  Json& nest(std::string_view key, const Json& value) { return raw(key, value.text()); }
  Json& item(const std::string& text) {
    body_ += body_.empty() ? "\n  " : ",\n  ";
    for (const char letter : text) letter == '\n' ? body_ += "\n  " : body_ += letter;
    return *this;
  }

  std::string text() const {
    return brackets_[0] + body_ + (body_.empty() ? "" : "\n") + brackets_[1];
  }

 private:
  static std::string quoted(std::string_view text) {
    return std::string(Text().add_quoted(text).view());
  }
  Json& raw(std::string_view key, const std::string& value) {
    return item(quoted(key) + ": " + value);
  }

  const char* brackets_;
  std::string body_;
};

// The words that the statistics count too.
struct Words {
  explicit Words(const Kernel& kernel) {
    const auto field = [&](const char* name, const std::string& otherwise) {
      return kernel.field(name).empty() ? otherwise : kernel.field(name);
    };
    const std::string dtype = kernel.field("dtype"), letters = field("layout", "none");
    const char* widened = kernel.op().starts_with("attention") ? "bf16" : "fp16";
    types[0] = dtype;
    types[1] = field("dtype_b", dtype);
    types[2] = dtype == "int8" ? "int32" : is_byte_float(dtype_named(dtype)) ? widened : dtype;
    for (int i = 0; i < 3; ++i) {
      orders[i] = letters == "any" || letters == "none" ? letters
                  : letters[i] == 'r'                   ? "row_major"
                                                        : "col_major";
    }
    pipeline = field("pipeline", "none");
    scheduler = field("scheduler", "auto");
    epilogue = field("epilogue", "none");
  }

  std::string types[3], orders[3], pipeline, scheduler, epilogue;
};

Json signature_of(const Kernel& kernel, const Words& words) {
  Json json;
  json.word("dtype_a", words.types[0]).word("dtype_b", words.types[1]);
  json.word("dtype_c", words.types[2])
      .word("dtype_acc", words.types[0] == "int8" ? "int32" : "fp32");
  json.word("layout_a", words.orders[0]).word("layout_b", words.orders[1]);
  json.word("layout_c", words.orders[2]);
  for (const char* key : {"transpose_a", "transpose_b", "grouped", "structured_sparsity"}) {
    json.flag(key, false);
  }
  json.number("split_k", 1).number("num_d_tensors", 0).word("elementwise_op", "PassThrough");
  json.word("op", kernel.op());
  const auto has = [&](const char* key) { return !kernel.field(key).empty(); };
  if (kernel.number("block_scales")) json.flag("block_scales", true);
  if (has("tf32")) json.flag("tf32", kernel.number("tf32"));
  for (const char* key : {"head_dim", "head_dim_v"}) {
    if (has(key)) json.number(key, kernel.number(key));
  }
  if (has("score_terms")) json.flag("score_terms", kernel.number("score_terms"));
  return json;
}

Json algorithm_of(const Kernel& kernel, const Words& words) {
  Json json;
  for (const std::string shape : {"tile_", "wave_", "warp_tile_"}) {
    Json sides;
    for (const char* side : {"m", "n", "k"}) sides.number(side, kernel.number(shape + side));
    json.nest(shape + "shape", sides);
  }
  const std::string& pipeline = words.pipeline;
  json.word("pipeline", pipeline)
      .word("scheduler", words.scheduler)
      .word("epilogue", words.epilogue);
  json.number("block_size", Access::native(kernel).threads).number("num_wave_groups", 1);
  json.flag("double_buffer", pipeline == "compv4" || pipeline == "comp_async" ||
                                 pipeline == "pingpong" || pipeline == "tma");
  json.flag("persistent", false)
      .flag("preshuffle", pipeline == "preshuffle")
      .flag("transpose_c", false);
  if (kernel.number("cluster_m")) json.number("cluster_m", kernel.number("cluster_m"));
  if (!kernel.field("isa").empty()) json.word("isa", kernel.field("isa"));
  return json;
}

std::string local_time(std::time_t time) {
  std::tm parts = {};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", localtime_r(&time, &parts))};
}

}  // namespace

std::string export_text(const RegistryContents& contents) {
  constexpr const char* kStatistics[] = {"by_datatype", "by_pipeline", "by_scheduler", "by_layout",
                                         "by_gfx_arch"};
  std::map<std::string, int> counts[std::size(kStatistics)];
  Json kernels("[]");
  // The oldest that can hold it, so that older releases read what they can.
  int version = 2;
  for (const auto& [kernel, priority] : contents.entries) {
    const Words words(kernel);
    Json entry;
    entry.word("name", kernel.name());
    entry.word("identifier", kernel.name().substr(kernel.name().find('_') + 1));
    entry.word("gfx_arch", kernel.arch()).number("priority", priority);
    entry.nest("signature", signature_of(kernel, words))
        .nest("algorithm", algorithm_of(kernel, words));
    kernels.item(entry.text());
    if (kernel.op() != "gemm") version = 3;
    ++counts[0][words.types[0] + "_" + words.types[1] + "_" + words.types[2]];
    ++counts[1][words.pipeline];
    ++counts[2][words.scheduler];
    ++counts[3][words.orders[0] + "_" + words.orders[1] + "_" + words.orders[2]];
    ++counts[4][kernel.arch()];
  }

  Json metadata, statistics, document;
  metadata.word("timestamp", local_time(contents.changed_at)).word("registry_name", contents.name);
  metadata.number("total_kernels", std::ssize(contents.entries)).word("export_version", "1.0.0");
  for (size_t i = 0; i < std::size(kStatistics); ++i) {
    Json table;
    for (const auto& [key, count] : counts[i]) table.number(key, count);
    statistics.nest(kStatistics[i], table);
  }
  document.number("format_version", version).nest("metadata", metadata);
  return document.nest("statistics", statistics).nest("kernels", kernels).text() + "\n";
}

void replace_file(const std::string& path, const std::string& text) {
  static std::atomic<uint64_t> drafts = 0;
  // A link, a pipe or a device must stay what it is, and so is written in place.
  struct stat status;
  const bool is_special = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string draft =
      is_special ? path : path + "." + std::to_string(getpid()) + "-" + std::to_string(++drafts);
  std::FILE* file = std::fopen(draft.c_str(), "w");
  bool is_done = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file) is_done &= std::fclose(file) == 0;
  if (is_done && (is_special || std::rename(draft.c_str(), path.c_str()) == 0)) return;
  const int error = errno;
  if (file && !is_special) std::remove(draft.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path);
}

}  // namespace ckt::dispatcher::detail
