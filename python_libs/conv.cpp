// The module of the convolution family.
#include "ckt/host/conv.hpp"

#include <algorithm>

#include "call.hpp"
#include "ckt/host/errors.hpp"
#include "conv/geometry.hpp"
#include "conv/result_order.hpp"
#include "family.hpp"
#include "operation.hpp"
#include "selection.hpp"

namespace ckt::python {
namespace {

struct SharedArguments {
  GeometryArguments geometry;
  nb::handle schedule, out, device, stream, kernel, allow_tf32;
};

struct ForwardArguments {
  nb::handle x, w, bias, activation;
  SharedArguments shared;
};

// dy, w and x_shape; or x, dy and w_shape.
struct BackwardArguments {
  nb::handle first, second, shape;
  SharedArguments shared;
};

// One call. Of x, w and y, two are read and the third is the result.
class Convolution {
 public:
  Convolution(ConvDirection direction, const SharedArguments& given, const char* first_name,
              nb::handle first, const char* second_name, nb::handle second)
      : given_(given),
        first_(direction == ConvDirection::backward_data ? y_ : x_),
        second_(direction == ConvDirection::backward_weight ? y_ : w_),
        result_(direction == ConvDirection::forward         ? y_
                : direction == ConvDirection::backward_data ? x_
                                                            : w_),
        call_(first_, first_name, first, given.device, given.stream),
        layout_(given.geometry.layout, first_, read_second(second_name, second)) {
    params_.direction = direction;
    params_.dtype = first_.dtype;
  }

  nb::object forward(nb::handle bias, nb::handle activation) {
    const ConvShape y = geometry(ConvShape::of(x_), ConvShape::of(w_));
    if (!bias.is_none()) read_bias(bias);
    const ChosenActivation chosen = read_activation(activation);
    params_.activation = chosen.kind;
    params_.clamp_low = chosen.low;
    params_.clamp_high = chosen.high;
    return run("conv", y);
  }

  nb::object backward_data(nb::handle x_shape) {
    const ConvShape x = ConvShape::read("x_shape", x_shape);
    require_dy_of(x, ConvShape::of(w_));
    return run("conv_backward_data", x);
  }

  nb::object backward_weight(nb::handle w_shape) {
    const ConvShape w = ConvShape::read("w_shape", w_shape);
    require_dy_of(ConvShape::of(x_), w);
    return run("conv_backward_weight", w);
  }

 private:
  const Array& read_second(const char* name, nb::handle object) {
    call_.read(second_, name, object);
    require_one_type(first_, second_);
    return second_;
  }

  ConvShape geometry(const ConvShape& x, const ConvShape& w) {
    return read_geometry(given_.geometry, layout_, x, w, params_);
  }

  void require_dy_of(const ConvShape& x, const ConvShape& w) {
    const ConvShape y = geometry(x, w);
    if (std::ranges::equal(y_.shape(), y.span())) return;
    throw std::invalid_argument(join("dy has shape ", describe_shape(y_.shape()),
                                     ", but must have ", describe_shape(y.span()), ", as ", x.name,
                                     " is ", describe_shape(x.span()), " and ", w.name, " is ",
                                     describe_shape(w.span()), " in layout ", layout_.name()));
  }

  void read_bias(nb::handle object) {
    bias_.accepted = {DType::fp32, params_.dtype};
    call_.read(bias_, "bias", object);
    if (bias_.rank == 1 && bias_.sizes[0] == w_.sizes[0]) return;
    throw std::invalid_argument(join("bias has shape ", describe_shape(bias_.shape()),
                                     ", but must have (", w_.sizes[0],
                                     ",), a value for each filter"));
  }

  nb::object run(const char* op, const ConvShape& shape) {
    ConvOptions options{.allow_tf32 = read_flag("allow_tf32", given_.allow_tf32),
                        .schedule = read_schedule(given_.schedule)};
    nb::handle kernel = given_.kernel;
    options.policy = take_policy(kernel);
    options.kernel = call_.kernel(kernel, op, params_.dtype);
    Array* const all[] = {&first_, &second_, &bias_};
    const std::span inputs(all, bias_.source ? 3 : 2);
    if (given_.out.is_none()) {
      const StridedArray order = order_of_result(layout_, first_, second_);
      result_.name = "out";
      call_.allocate(result_, shape.span(), params_.dtype, &order);
    } else {
      call_.prepare_result(result_, given_.out, shape.span(), params_.dtype, inputs);
    }
    call_.place(inputs, &result_);
    params_.x = image_of(x_, layout_, params_.channels);
    params_.w = filters_of(w_, layout_, params_.filters);
    params_.y = image_of(y_, layout_, params_.filters);
    if (bias_.source) {
      params_.bias = bias_.data;
      params_.bias_stride = bias_.strides[0];
      params_.bias_dtype = bias_.dtype;
    }
    call_.run([&] { conv(call_.device(), params_, call_.stream(), options); });
    return call_.deliver(result_);
  }

  const SharedArguments& given_;
  Array x_, w_, y_, bias_;
  Array& first_;
  Array& second_;
  Array& result_;
  Call call_;
  ConvLayout layout_;
  ConvParams params_;
};

nb::object forward_call(const ForwardArguments& given) {
  return Convolution(ConvDirection::forward, given.shared, "x", given.x, "w", given.w)
      .forward(given.bias, given.activation);
}

nb::object backward_data_call(const BackwardArguments& given) {
  return Convolution(ConvDirection::backward_data, given.shared, "dy", given.first, "w",
                     given.second)
      .backward_data(given.shape);
}

nb::object backward_weight_call(const BackwardArguments& given) {
  return Convolution(ConvDirection::backward_weight, given.shared, "x", given.first, "dy",
                     given.second)
      .backward_weight(given.shape);
}

std::vector<Operation::Keyword> keywords(std::vector<Operation::Keyword> own = {}) {
  own.insert(own.end(), {{"stride", nb::int_(1)},
                         {"padding", nb::int_(0)},
                         {"dilation", nb::int_(1)},
                         {"groups", nb::int_(1)},
                         {"layout"},
                         {"schedule"}});
  return own;
}

constexpr const char* kForwardDoc =
    R"(activation(the convolution of x with the filters w, plus bias).

As in neural networks, the filters are not flipped. x and w have one type (fp32, fp16 or bf16), any
strides, and 1, 2 or 3 spatial axes. Sums are fp32, and are rounded once. The result is of x's kind,
device and memory order.

bias: a value for each filter, of x's type or fp32.
activation: as for gemm.
stride, dilation: an integer, or one for each axis.
padding: an integer; "valid"; "same", for an output of ceil(length / stride) with any odd zero on
    the right; or, for each axis, an integer or a (left, right) pair.
groups: divides the channels and the filters. Each filter sees only its group's channels.
layout: "nhwc", where x is (N, *spatial, C) and w is (K, *filter, C / groups); or "nchw", where they
    are (N, C, *spatial) and (K, C / groups, *filter). The default is "nhwc", but PyTorch's tensors
    must state it.
schedule, out, device, stream, kernel, allow_tf32: as for gemm.)";

constexpr const char* kBackwardDataDoc = R"(The gradient of conv's x, from dy, that of its result.

x_shape is x's shape, and the other arguments are conv's. The result has dy's memory order.)";

constexpr const char* kBackwardWeightDoc = R"(The gradient of conv's w, from dy, that of its result.

w_shape is w's shape, and the other arguments are conv's. The result has x's memory order. Its sums
are fp32 throughout, and in a fixed order.)";

}  // namespace

NB_MODULE(_conv, module) {
  define_family(module, conv_table());
  Operation::define<forward_call>(module, "conv", {"x", "w"}, keywords({{"bias"}, {"activation"}}),
                                  kForwardDoc);
  Operation::define<backward_data_call>(module, "conv_backward_data", {"dy", "w", "x_shape"},
                                        keywords(), kBackwardDataDoc);
  Operation::define<backward_weight_call>(module, "conv_backward_weight", {"x", "dy", "w_shape"},
                                          keywords(), kBackwardWeightDoc);
  define_conv_selection(module);
}

}  // namespace ckt::python
