// Kernels that a program declares in its source. The compiler evaluates each declaration into a
// record in the object file, where ckt_declare_kernels or `ck-tile compile` finds it.
#pragma once

#include <iosfwd>

#include "ckt/dispatcher/builders.hpp"
#include "ckt/dispatcher/registry.hpp"

namespace ckt::dispatcher {

namespace detail {

template <class What, class How>
struct Declaration {
  What signature = {};
  How algorithm = {};
  std::string_view arch = "gfx942";

  constexpr Declaration() = default;
  constexpr Declaration(const What& what, const How& how, std::string_view target = "gfx942")
      : signature(what), algorithm(how), arch(target) {}
};

}  // namespace detail

// The three arguments of KernelSet::add, as one.
using KernelDecl = detail::Declaration<Signature, Algorithm>;
using GroupedConvKernelDecl = detail::Declaration<GroupedConvSignature, GroupedConvAlgorithm>;
using FmhaKernelDecl = detail::Declaration<FmhaSignature, FmhaAlgorithm>;

// Declarations of any operations. Only a macro below makes the build generate them.
class KernelSet {
  using Word = std::string_view;

 public:
  constexpr KernelSet& add(const Signature& what, const Algorithm& how, Word arch = "gfx942") {
    return declare("gemm", what.json(), how.json(), arch);
  }
  constexpr KernelSet& add(const GroupedConvSignature& what, const GroupedConvAlgorithm& how,
                           Word arch = "gfx942") {
    return declare("conv", what.json(), how.json(), arch);
  }
  constexpr KernelSet& add(const FmhaSignature& what, const FmhaAlgorithm& how,
                           Word arch = "gfx942") {
    return declare("fmha", what.json(), how.json(), arch);
  }
  template <class What, class How>
  constexpr KernelSet& add(const detail::Declaration<What, How>& one) {
    return add(one.signature, one.algorithm, one.arch);
  }
  constexpr KernelSet& add(Word dtype, Word layout, int tile_m, int tile_n, int tile_k,
                           Word arch = "gfx942") {
    return add(Signature().dtype(dtype).layout(layout), Algorithm().tile(tile_m, tile_n, tile_k),
               arch);
  }
  // A convolution, with the filters and the depth of its tile.
  constexpr KernelSet& add(Word dtype, Word layout, Word conv_type, int tile_n, int tile_k,
                           Word arch = "gfx942") {
    detail::Text how;
    how.add("\"tile_n\":").add_number(tile_n).add(",\"tile_k\":").add_number(tile_k).add(",");
    return declare("conv",
                   GroupedConvSignature().dtype(dtype).layout(layout).conv_type(conv_type).json(),
                   how.view(), arch);
  }
  // Every built-in GEMM kernel of this type and layout.
  constexpr KernelSet& add_built_in(Word dtype, Word layout, Word arch = ANY) {
    return declare("built_in", Signature().dtype(dtype).layout(layout).json(), "", arch);
  }
  constexpr KernelSet& merge(const KernelSet& other) {
    lines_.add(other.lines_.view());
    return *this;
  }

  constexpr KernelSet& tag(Word tag) {
    tag_ = detail::Text().add(tag);
    return *this;
  }
  std::string tag() const { return std::string(tag_.view()); }

  // Each as a JSON object, as it was written.
  std::vector<std::string> declarations() const;
  size_t size() const { return declarations().size(); }
  // Whether any has a wildcard.
  bool needs_expansion() const;
  void print(std::ostream& stream) const;
  void print() const;

  // For the macros. The mark has the format's version, and is in two parts so that only records
  // have it whole.
  constexpr detail::Text record(Word name, Word file, int line) const {
    detail::Text text;
    text.add("ckt declarations").add(" v1\n[").add_quoted(name).add(",").add_quoted(file);
    return text.add(",").add_number(line).add("]\n").add(lines_.view());
  }

 private:
  friend detail::Access;

  constexpr KernelSet& declare(Word kind, Word what, Word how, Word arch) {
    lines_.add("{\"kind\":").add_quoted(kind).add(",").add(what).add(how);
    lines_.add("\"arch\":").add_quoted(arch).add("}\n");
    return *this;
  }

  detail::Text lines_;
  detail::Text tag_;
};

// The program's sets, by name. Declarations of one name add up, from any file.
class KernelSetRegistry {
 public:
  static const KernelSetRegistry& instance();

  // An unknown name gives an empty set.
  KernelSet get(std::string_view name) const;
  bool has(std::string_view name) const;
  std::vector<std::string> names() const;
  size_t size() const { return names().size(); }
  void print() const;
};

using GroupedConvKernelSet = KernelSet;
using GroupedConvKernelSetRegistry = KernelSetRegistry;
using FmhaKernelSet = KernelSet;
using FmhaKernelSetRegistry = KernelSetRegistry;
using KernelSignature = Signature;
using KernelAlgorithm = Algorithm;

// Composable Kernel's programs name the builders through one namespace for each family.
namespace decl {
using dispatcher::ANY, dispatcher::ANY_INT;
using dispatcher::KernelSet, dispatcher::KernelSetRegistry;
using dispatcher::Signature, dispatcher::Algorithm, dispatcher::KernelDecl;
}  // namespace decl

namespace grouped_conv_decl {
using dispatcher::ANY, dispatcher::ANY_INT;
using dispatcher::GroupedConvKernelDecl, dispatcher::GroupedConvKernelSet;
using dispatcher::GroupedConvKernelSetRegistry;
using dispatcher::GroupedConvSignature, dispatcher::GroupedConvAlgorithm;
}  // namespace grouped_conv_decl

namespace fmha_decl {
using dispatcher::ANY, dispatcher::ANY_INT;
using dispatcher::FmhaKernelSet, dispatcher::FmhaKernelSetRegistry;
using dispatcher::FmhaSignature, dispatcher::FmhaAlgorithm, dispatcher::FmhaKernelDecl;
}  // namespace fmha_decl

// Adds the declared kernels of one target, or of ANY. Gives how many were new.
size_t register_generated_kernels(Registry& registry, std::string_view arch = ANY);

namespace detail {
bool announce(const char* set, const char* record);
}

}  // namespace ckt::dispatcher

#define CKT_JOIN_EXPANDED(left, right) left##right
#define CKT_JOIN(left, right) CKT_JOIN_EXPANDED(left, right)
#define CKT_DECLARE(record_name, set, ...)                                                 \
  [[gnu::used]] static constexpr auto record_name = ::ckt::dispatcher::detail::frozen([] { \
    using namespace ::ckt::dispatcher;                                                     \
    return ::ckt::dispatcher::KernelSet() __VA_ARGS__.record(set, __FILE__, __LINE__);     \
  });                                                                                      \
  [[maybe_unused]] static const bool CKT_JOIN(record_name, _is_known) =                    \
      ::ckt::dispatcher::detail::announce(set, record_name.chars)

// DECL_KERNEL_SET(name, .add(...).add(...)); every argument must be a constant.
#define DECL_KERNEL_SET(name, ...) \
  CKT_DECLARE(CKT_JOIN(ckt_record_, __COUNTER__), #name, __VA_ARGS__)
#define DECL_GROUPED_CONV_KERNEL_SET DECL_KERNEL_SET
#define DECL_FMHA_KERNEL_SET DECL_KERNEL_SET

// These three add to the set "default". The last two take bare words: DECL_KERNEL_ALL(fp16, rcr).
#define DECL_KERNEL(...) DECL_KERNEL_SET(default, .add(__VA_ARGS__))
#define DECL_KERNEL_SIMPLE(dtype, layout, tile_m, tile_n, tile_k) \
  DECL_KERNEL(#dtype, #layout, tile_m, tile_n, tile_k)
#define DECL_KERNEL_ALL(dtype, layout) DECL_KERNEL_SET(default, .add_built_in(#dtype, #layout))

// The set <dtype>_<layout>_all: the default forward convolution, for the build's targets.
#define DECL_GROUPED_CONV_KERNEL_ALL(type, order)                                         \
  CKT_DECLARE(CKT_JOIN(ckt_record_, __COUNTER__), #type "_" #order "_all",                \
              .add(::ckt::dispatcher::GroupedConvSignature().dtype(#type).layout(#order), \
                   ::ckt::dispatcher::GroupedConvAlgorithm(), "*"))

#define REGISTER_GENERATED_KERNELS(...) ::ckt::dispatcher::register_generated_kernels(__VA_ARGS__)
