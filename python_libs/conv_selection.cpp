// Selection among convolution kernels, for problems without data.
#include <nanobind/stl/string.h>

#include "ckt/host/activations.hpp"
#include "ckt/host/conv.hpp"
#include "ckt/host/errors.hpp"
#include "conv/geometry.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

// Stands for all data: selection asks only whether an array is present, and how it is aligned.
alignas(kVectorBytes) int32_t placeholder;

StridedArray dense_array(const ConvShape& shape) {
  StridedArray array{};
  array.data = &placeholder;
  array.rank = shape.rank;
  int64_t stride = 1;
  for (int d = shape.rank - 1; d >= 0; --d) {
    array.sizes[d] = shape.sizes[d];
    array.strides[d] = stride;
    if (__builtin_mul_overflow(stride, larger<int64_t>(shape.sizes[d], 1), &stride) ||
        stride >> 60) {
      throw std::invalid_argument(join(shape.name, " is ", describe_shape(shape.span()),
                                       ", but must have fewer than 2^60 elements"));
    }
  }
  return array;
}

// A ConvProblem, as a call with dense arrays would give it. The geometry is checked as a call's is.
class ConvForm {
 public:
  explicit ConvForm(const nb::dict& fields) {
    const auto field = [&](const char* name) { return nb::handle(nb::object(fields[name])); };
    const auto text = [&](const char* name) {
      return field(name).is_none() ? "" : nb::cast<std::string>(field(name));
    };
    const GeometryArguments given{field("stride"), field("padding"), field("dilation"),
                                  field("groups"), field("layout")};
    const Array none;
    const ConvLayout layout(given.layout, none, none);
    const ConvShape x = ConvShape::read("x_shape", field("x_shape"));
    const ConvShape w = ConvShape::read("w_shape", field("w_shape"));
    ConvShape y = read_geometry(given, layout, x, w, params_);
    y.name = "the result's shape";
    params_.x = image_of(dense_array(x), layout, params_.channels);
    params_.w = filters_of(dense_array(w), layout, params_.filters);
    params_.y = image_of(dense_array(y), layout, params_.filters);
    params_.direction = static_cast<ConvDirection>(nb::cast<int>(field("direction")));
    params_.dtype = params_.bias_dtype = dtype_named(text("dtype"));
    if (nb::cast<bool>(field("bias"))) params_.bias = &placeholder;
    params_.activation = activation_named(text("activation"));
    options_ = {.allow_tf32 = nb::cast<bool>(field("allow_tf32")),
                .schedule = schedule_named(text("schedule"))};
  }

  // Each axis's stride, dilation, left padding and output length.
  nb::list axes() const {
    nb::list all;
    for (const ConvAxis& axis : std::span(params_.axes).last(params_.rank)) {
      all.append(nb::make_tuple(axis.stride, axis.dilation, axis.pad, axis.output));
    }
    return all;
  }

  const Kernel* select(const Policy& policy, const Site& site) const {
    return select_conv(site, params_, options(policy)).kernel;
  }

  nb::tuple explain(const Policy& policy, const Site& site) const {
    return as_tuple(explain_conv(site, params_, options(policy)));
  }

  std::string key() const { return conv_key(params_, options_); }

 private:
  ConvOptions options(const Policy& policy) const {
    ConvOptions result = options_;
    result.policy = &policy;
    return result;
  }

  ConvParams params_;
  ConvOptions options_;
};

}  // namespace

void define_conv_selection(nb::module_& module) {
  nb::class_<ConvForm>(module, "Form")
      .def(nb::init<const nb::dict&>())
      .def("axes", &ConvForm::axes)
      .def("select", &ConvForm::select, nb::rv_policy::reference)
      .def("explain", &ConvForm::explain)
      .def("key", &ConvForm::key);
}

}  // namespace ckt::python
