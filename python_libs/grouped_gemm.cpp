// Many products in one launch: rows that offsets divide, or lists of matrices.
#include <algorithm>
#include <deque>

#include "ckt/host/errors.hpp"
#include "offsets.hpp"
#include "product.hpp"

namespace ckt::python {
namespace {

nb::object by_offsets(const GemmArguments& given, nb::handle offsets_object, bool checks_offsets) {
  Product product;
  Call call(product.a, "a", given.a, given.device, given.stream, device_of_weight(given.b));
  product.read_b(call, given.b, true);
  GemmSettings settings(given, product.a.dtype,
                        !given.scale_a.is_none() || !given.scale_b.is_none());
  product.read_epilogue(call, given.arrays(), settings);
  const ProductShape& shape = product.shape();
  Offsets offsets(call, offsets_object, shape.batch()[0]);
  if (checks_offsets) offsets.require_cover(shape.m);

  call.prepare_result(product.out, given.out, shape.result(), settings.result_type,
                      product.inputs(), &product.c);
  if (!given.out.is_none()) refuse_overlap(product.out, offsets.array());
  call.place(product.inputs_to_place(), &product.out);
  product.point_at_arrays();
  GemmParams& params = product.params;
  offsets.point_at(params);
  settings.options.kernel = product.kernel(call, settings.kernel, params.has_block_scales());
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    product.upload_constants(uploads);
    offsets.upload(params, uploads);
    gemm(call.device(), params, call.stream(), settings.options);
  });
  return call.deliver(product.out);
}

// The arguments that are lists, with an entry for each group.
class Lists {
 public:
  explicit Lists(const GemmArguments& given) : count_(nb::len(given.a)) {
    const std::pair<const char*, nb::handle> arguments[] = {
        {"a", given.a}, {"b", given.b},     {"bias", given.bias},       {"c", given.c},
        {"d", given.d}, {"out", given.out}, {"scale_a", given.scale_a}, {"scale_b", given.scale_b}};
    for (const auto& [name, value] : arguments) entries_.push_back(entries_of(name, value));
  }

  size_t size() const { return count_; }

  GemmArrays operator[](size_t group) const {
    const auto entry = [&](int list) { return PyTuple_GET_ITEM(entries_[list].ptr(), group); };
    return {.a = entry(0),
            .b = entry(1),
            .bias = entry(2),
            .c = entry(3),
            .d = entry(4),
            .scale_a = entry(6),
            .scale_b = entry(7),
            .out = entry(5)};
  }

  bool has_scales() const {
    for (size_t group = 0; group < count_; ++group) {
      const GemmArrays arrays = (*this)[group];
      if (!arrays.scale_a.is_none() || !arrays.scale_b.is_none()) return true;
    }
    return false;
  }

 private:
  // A tuple, as another thread may change a list while the kernel runs.
  nb::object entries_of(std::string_view name, nb::handle value) const {
    const bool is_absent = name == "d" ? is_nothing(value) : name != "b" && value.is_none();
    if (is_absent || (name.starts_with("scale") && !is_list(value))) {
      return nb::make_tuple(value) * nb::int_(count_);
    }
    if (!is_list(value)) {
      throw TypeError(join(name, " is a ", class_of(value),
                           ", but as a is a list, it must be one too, with an entry a group"));
    }
    nb::tuple entries(value);
    if (entries.size() != count_) {
      throw std::invalid_argument(
          join(name, " has ", entries.size(), " entries, but a has ", count_, " groups"));
    }
    return entries;
  }

  size_t count_;
  std::vector<nb::object> entries_;
};

void require_like_first(const Array& operand, const Array& first) {
  if (operand.rank != 2) {
    throw std::invalid_argument(join(operand.name, " has shape ", describe_shape(operand.shape()),
                                     ", but must be a matrix"));
  }
  require_one_type(first, operand);
}

// Sweeps the addresses in order, so that many groups cost no more than sorting them.
void refuse_overlaps(const std::deque<Product>& products) {
  struct Use {
    StridedArray::Bounds bounds;
    const Array* array;
    const Product* product;

    bool is_out() const { return array == &product->out; }
  };
  std::vector<Use> uses;
  for (const Product& product : products) {
    const auto note = [&](const Array& array) {
      if (array.is_empty()) return;
      const StridedArray::Bounds anywhere{0, ~uintptr_t{0}};
      uses.push_back({array.is_copy ? anywhere : array.bounds(), &array, &product});
    };
    note(product.out);
    for (const Array* input : product.inputs()) note(*input);
  }
  std::ranges::stable_sort(uses, {}, [](const Use& use) { return use.bounds.begin; });
  for (auto one = uses.begin(); one != uses.end(); ++one) {
    for (auto other = one + 1; other != uses.end() && other->bounds.begin < one->bounds.end;
         ++other) {
      // Each product has checked its own arrays.
      if (one->product == other->product) continue;
      if (one->is_out()) {
        refuse_overlap(*one->array, *other->array);
      } else if (other->is_out()) {
        refuse_overlap(*other->array, *one->array);
      }
    }
  }
}

// One kernel serves all groups, so where some have block scales, the rest get scales of one.
void even_out_block_scales(std::span<GemmParams> problems, Uploads& uploads) {
  static constexpr float kOne = 1;
  const void* one = nullptr;
  for (GemmParams& problem : problems) {
    if (problem.has_block_scales()) continue;
    if (!one) one = uploads.add(&kOne, sizeof(kOne));
    problem.block_scale_a.data = const_cast<void*>(one);
  }
}

nb::object results_of(const GemmArguments& given, nb::list results) {
  return PyList_Check(given.out.ptr()) && nb::len(given.out) == results.size() &&
                 std::equal(results.begin(), results.end(), nb::borrow<nb::list>(given.out).begin(),
                            [](nb::handle one, nb::handle other) { return one.is(other); })
             ? nb::borrow(given.out)
             : std::move(results);
}

nb::object by_lists(const GemmArguments& given) {
  const Lists lists(given);
  if (lists.size() == 0) {
    // With no operand to say otherwise, any result type might be right.
    static_cast<void>(
        GemmSettings(given, given.out_dtype.is_none() ? DType::fp32 : DType::int8, false));
    read_stream(given.stream);
    if (!given.device.is_none()) read_device(given.device);
    return results_of(given, {});
  }

  std::deque<Product> products;
  Device* preferred = nullptr;
  for (size_t group = 0; group < lists.size(); ++group) {
    products.emplace_back(group);
    if (!preferred) preferred = device_of_weight(lists[group].b);
  }
  Product& first = products.front();
  Call call(first.a, first.name("a"), lists[0].a, given.device, given.stream, preferred);
  GemmSettings settings(given, first.a.dtype, lists.has_scales());
  for (size_t group = 0; group < lists.size(); ++group) {
    Product& product = products[group];
    if (group > 0) call.read(product.a, product.name("a"), lists[group].a);
    require_like_first(product.a, first.a);
    product.read_b(call, lists[group].b);
    require_like_first(product.b, first.b);
    product.read_epilogue(call, lists[group], settings);
    product.out.name = product.name("out");
    call.prepare_result(product.out, lists[group].out, product.shape().result(),
                        settings.result_type, product.inputs(), &product.c);
  }
  if (!given.out.is_none()) refuse_overlaps(products);

  bool block_scales = false;
  for (Product& product : products) {
    call.place(product.inputs_to_place(), &product.out);
    product.point_at_arrays();
    block_scales |= product.params.has_block_scales();
  }
  settings.options.kernel = first.kernel(call, settings.kernel, block_scales);
  call.run([&] {
    Uploads uploads(call.device(), call.stream());
    std::vector<GemmParams> problems;
    problems.reserve(products.size());
    for (Product& product : products) {
      product.upload_constants(uploads);
      problems.push_back(product.params);
    }
    if (block_scales) even_out_block_scales(problems, uploads);
    grouped_gemm(call.device(), problems, call.stream(), settings.options);
  });
  nb::list results;
  for (const Product& product : products) results.append(call.deliver(product.out));
  return results_of(given, std::move(results));
}

struct GroupedArguments {
  GemmOperands operands;
  nb::handle offsets;
  GemmKeywords keywords;
};

template <bool kChecksOffsets>
nb::object grouped_gemm_call(const GroupedArguments& arguments) {
  const GemmArguments given{arguments.operands, arguments.keywords};
  const nb::handle a = given.a, offsets = arguments.offsets;
  if (is_list(a) == offsets.is_none()) {
    return is_list(a) ? by_lists(given) : by_offsets(given, offsets, kChecksOffsets);
  }
  throw TypeError(join("a is a ", class_of(a), " and offsets is ",
                       offsets.is_none() ? "None" : "given",
                       ", but a must be a list of matrices, or one matrix with offsets"));
}

constexpr const char* kGroupedDoc = R"(Many products, each as gemm computes it, in one launch.

With offsets, a is (total_M, K), b is (G, K, N) and the result is (total_M, N). Group g multiplies
rows offsets[g] to offsets[g + 1] of a by b[g], and may be empty.

offsets: G + 1 boundaries that rise from 0 to total_M. On the host they are a list or an integer
    array, and are checked. On the GPU they are int32 and are never read by the host: each counts
    as at least the one before and at most total_M, and rows of no group are not written.
bias: (G, N).
scale_a, scale_b: as for gemm, with a leading dimension G for a scale that differs by group, as in
    (G, 1, 1), (G, 1, N) and (G, ceil(K/128), ceil(N/128)).

Without offsets, a and b are lists of matrices, each pair with its own sizes and strides, and the
result is a list. bias, c, d, scale_a, scale_b and out are lists too, with None for a group that has
none. A scale that is not a list serves every group.

The other keywords are those of gemm. The schedule is data-parallel.)";

}  // namespace

void define_grouped_gemm(nb::module_& module) {
  std::vector<Operation::Keyword> keywords = gemm_keywords();
  keywords.insert(keywords.begin(), {"offsets"});
  Operation::define<grouped_gemm_call<true>>(module, "grouped_gemm", {"a", "b"}, keywords,
                                             kGroupedDoc);
  Operation::define<grouped_gemm_call<false>>(
      module, "grouped_gemm_unchecked", {"a", "b"}, keywords,
      "For tests: takes host offsets as they come, as grouped_gemm takes those on a GPU.");
}

}  // namespace ckt::python
