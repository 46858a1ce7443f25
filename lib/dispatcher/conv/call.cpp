#include "../call.hpp"

#include "../bounds.hpp"
#include "../conv_shape.hpp"
#include "../elements.hpp"
#include "ckt/host/conv.hpp"

namespace ckt::dispatcher::detail {
namespace {

class ConvCall final : public Call {
 public:
  explicit ConvCall(const Conv& conv);

  Problem problem() const override;
  ckt::Explanation explain(const Site& site, const Policy& policy) const override {
    return explain_conv(site, params_, with(options_, policy));
  }
  void run(ckt::Device& device, Stream stream, const Policy& policy,
           const ckt::Kernel* kernel) const override {
    conv(device, params_, stream, with(options_, policy, kernel));
  }
  std::vector<Expected> expect_on_host() const override;

 private:
  // The groups divide the tensor's channels, or else its entries.
  ImageRef image_of(const Tensor& tensor, int32_t per_group, bool divides_entries = false) const;
  int64_t product_of(int32_t ConvAxis::* length) const {
    return int64_t{params_.axes[0].*length} * params_.axes[1].*length * params_.axes[2].*length;
  }

  Conv given_;
  ConvParams params_;
  ConvOptions options_;
};

ConvCall::ConvCall(const Conv& conv)
    : given_(conv), options_{.allow_tf32 = conv.allow_tf32, .schedule = conv.schedule} {
  const auto role = [&](ConvDirection writer) {
    return conv.direction == writer ? Arguments::Role::result : Arguments::Role::input;
  };
  const DType dtype = conv.x.dtype();
  arguments.add("x", conv.x, kWideFloats, role(ConvDirection::backward_data));
  arguments.add("w", conv.w, {dtype}, role(ConvDirection::backward_weight));
  arguments.add("y", conv.y, {dtype}, role(ConvDirection::forward));
  params_ = conv_geometry(conv);
  require_shape("y", conv.y, conv.y_shape());
  params_.direction = conv.direction;
  params_.dtype = params_.bias_dtype = dtype;
  params_.x = image_of(conv.x, params_.channels);
  params_.w = image_of(conv.w, params_.filters, true);
  params_.y = image_of(conv.y, params_.filters);
  if (arguments.add_if_given("bias", conv.bias, {DType::fp32, dtype})) {
    require_shape("bias", conv.bias, {conv.w.size(0)});
    params_.bias = conv.bias.data();
    params_.bias_stride = conv.bias.strides().front();
    params_.bias_dtype = conv.bias.dtype();
  }
  require_valid(conv.schedule);
  require_valid(conv.activation, conv.clamp_low, conv.clamp_high);
  params_.activation = conv.activation;
  params_.clamp_low = conv.clamp_low;
  params_.clamp_high = conv.clamp_high;
  require_range("direction", static_cast<int>(conv.direction), 0, 2);
  if (conv.direction != ConvDirection::forward &&
      (conv.bias || conv.activation != Activation::none)) {
    throw std::invalid_argument("a bias or an activation is given, but is only for forward");
  }
  arguments.check();
}

ImageRef ConvCall::image_of(const Tensor& tensor, int32_t per_group, bool divides_entries) const {
  const Shape strides = channels_last(tensor, given_.layout).strides();
  ImageRef image{.data = tensor.data(),
                 .entry_stride = strides.front(),
                 .group_stride = per_group * (divides_entries ? strides.front() : strides.back()),
                 .channel_stride = strides.back()};
  for (int axis = 0; axis < params_.rank; ++axis) {
    image.axis_strides[kConvAxes - params_.rank + axis] = strides[1 + axis];
  }
  return image;
}

Problem ConvCall::problem() const {
  const ConvParams& p = params_;
  const int64_t pixels = p.images * product_of(&ConvAxis::output);
  const int64_t taps = product_of(&ConvAxis::filter);
  const std::string key = conv_key(p, options_);
  Problem made{key.substr(0, key.find(' ')),
               key,
               p.dtype,
               pixels,
               p.filters,
               taps * p.channels,
               p.groups,
               2.0 * pixels * taps * p.filters * p.channels * p.groups,
               arguments.bytes()};
  if (p.direction == ConvDirection::backward_data) {
    made.m = p.images * product_of(&ConvAxis::input);
    made.n = p.channels;
    made.k = taps * p.filters;
  } else if (p.direction == ConvDirection::backward_weight) {
    made.m = p.filters;
    made.n = taps * p.channels;
    made.k = pixels;
  }
  return made;
}

// The input pixel that a tap meets at an output pixel, or -1 in the padding.
int64_t pixel_met(const ConvParams& p, int64_t output, int64_t tap) {
  int64_t pixel = 0, step = 1;
  for (int a = kConvAxes - 1; a >= 0; --a) {
    const ConvAxis& axis = p.axes[a];
    const int64_t at =
        output % axis.output * axis.stride + tap % axis.filter * axis.dilation - axis.pad;
    if (at < 0 || at >= axis.input) return -1;
    pixel += at * step;
    step *= axis.input;
    output /= axis.output;
    tap /= axis.filter;
  }
  return pixel;
}

// All three directions sum over the same triples of elements of x, w and y.
std::vector<Expected> ConvCall::expect_on_host() const {
  const ConvParams& p = params_;
  const Tensor tensors[] = {channels_last(given_.y, given_.layout),
                            channels_last(given_.x, given_.layout),
                            channels_last(given_.w, given_.layout)};
  const int written = static_cast<int>(p.direction), one = (written + 1) % 3,
            other = (written + 2) % 3;
  const std::vector<double> ones = tensors[one].values(), others = tensors[other].values();
  std::vector<Expected> results = {{written == 0   ? "y"
                                    : written == 1 ? "x"
                                                   : "w",
                                    tensors[written]}};
  std::vector<Expectation>& sums = results.front().on_host;
  sums.resize(tensors[written].elements());

  const int64_t inputs = product_of(&ConvAxis::input), outputs = product_of(&ConvAxis::output);
  const int64_t taps = product_of(&ConvAxis::filter), filters = int64_t{p.groups} * p.filters;
  for (int64_t output = 0; output < p.images * outputs; ++output) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t met = pixel_met(p, output % outputs, tap);
      const int64_t input = output / outputs * inputs + met;
      for (int64_t filter = 0; met >= 0 && filter < filters; ++filter) {
        int64_t at[] = {output * filters + filter,
                        (input * p.groups + filter / p.filters) * p.channels,
                        (filter * taps + tap) * p.channels};
        for (int32_t channel = 0; channel < p.channels; ++channel, ++at[1], ++at[2]) {
          const double term = ones[at[one]] * others[at[other]];
          sums[at[written]].value += term;
          sums[at[written]].slack += std::abs(term);
        }
      }
    }
  }

  const Values bias(given_.bias);
  const Shares shares(problem().k, given_.allow_tf32 && p.dtype == DType::fp32, p.activation);
  for (size_t i = 0; i < sums.size(); ++i) {
    const double added = bias ? bias.all[i % filters] : 0;
    const double value = activated(sums[i].value + added, p.activation, p.clamp_low, p.clamp_high);
    sums[i] = {value, shares.of_terms * (sums[i].slack + std::abs(added)) +
                          shares.of_value * std::abs(value)};
  }
  return results;
}

}  // namespace

std::shared_ptr<const Call> make_call(const Conv& conv) { return std::make_shared<ConvCall>(conv); }

}  // namespace ckt::dispatcher::detail
