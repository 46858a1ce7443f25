#include "narrow_layer.hpp"

#include "ckt/host/lazy_map.hpp"

namespace ckt::conv_detail::direct {
namespace {

// These keep a tile's arithmetic within 32 bits.
constexpr int32_t kMaxStep = 64, kMaxTaps = 1024;
constexpr int64_t kMaxColumnStride = 1 << 19, kMaxRowStride = INT32_MAX;
constexpr int32_t kMaxGroupChannels = 32, kMaxStemChannels = 8;

bool is_trivial(const ConvAxis& axis) {
  return axis.input == 1 && axis.output == 1 && axis.filter == 1 && axis.pad == 0;
}

bool has_small_strides(const Tensor& tensor) {
  return tensor.least_stride() >= 0 && tensor.axis_strides[2] < kMaxColumnStride &&
         tensor.axis_strides[1] <= kMaxRowStride;
}

// Lanes take channels side by side, so only a few may lie far apart.
Operand operand_of(const Tensor& given, bool needs_vectors) {
  const auto own = as_one_group(given);
  const bool suits = own && has_small_strides(*own) && (!needs_vectors || own->has_vectors()) &&
                     (!own->is_channels_first() || own->channels <= narrow::kPieceChannels);
  if (suits) return {given, *own, false};
  return {given, *as_one_group(dense_like(given, needs_vectors ? given.vector_length() : 1)), true};
}

const char* form_refusal(Form form, const ConvParams& p) {
  const ConvAxis& across = p.axes[2];
  if (form == Form::depthwise) {
    return p.channels == 1 && p.filters == 1 ? nullptr
                                             : "it needs one channel and one filter in each group";
  }
  if (form == Form::groups) {
    return larger(p.channels, p.filters) <= kMaxGroupChannels
               ? nullptr
               : "it takes at most 32 channels and 32 filters in each group";
  }
  if (p.groups > 1 || p.channels > kMaxStemChannels) {
    return "it needs one group of at most 8 channels";
  }
  if (p.direction != ConvDirection::backward_data) return nullptr;
  if (across.dilation > 1 && across.filter > 1) return "it takes no dilation on the last axis";
  return larger(across.filter, across.stride) * p.channels <= narrow::kStripPairs
             ? nullptr
             : "the channels times the last axis's filter length, or its stride, exceed 32";
}

}  // namespace

Traits::Traits(const Kernel& kernel) : threads(kernel.threads), lds_bytes(kernel.lds_bytes) {
  const Row& row = kernel.row;
  const std::string& pipeline = row.text("pipeline");
  form = pipeline == "direct_depthwise" ? Form::depthwise
         : pipeline == "direct_groups"  ? Form::groups
                                        : Form::stem;
  wave_size = row.integer("wave_size");
  waves = threads / wave_size;
  blocks_per_cu = row.integer("blocks_per_cu");
  loads_in_flight = row.integer("loads_in_flight");
  const auto optional = [&](const char* key) { return row.has(key) ? row.integer(key) : 0; };
  positions_per_wave = optional("positions_per_wave");
  fetches_ahead = optional("fetches_ahead");
  skews_window = optional("skews_window");
  splits_columns = optional("splits_columns");
  bank_bytes = optional("bank_bytes");
  input_run = optional("input_run");
  output_run = optional("output_run");
  bands = optional("bands");
}

const Traits& Traits::of(const Kernel& kernel) {
  static auto& known = *new LazyMap<const Kernel*, Traits>;
  return known.get(&kernel, [&] { return Traits(kernel); });
}

const char* shape_refusal(const Traits& kernel, const ConvParams& p) {
  if (!is_trivial(p.axes[0])) return "it takes at most two spatial dimensions";
  const bool has_phase_tables =
      p.direction == ConvDirection::backward_data && kernel.form != Form::stem;
  for (const ConvAxis& axis : {p.axes[1], p.axes[2]}) {
    if (larger(axis.stride, axis.dilation) > kMaxStep || axis.filter > kMaxTaps) {
      return "it takes strides and dilations up to 64, and filters up to 1024 long";
    }
    if (has_phase_tables && axis.stride > narrow::kMaxPhases) return "it takes strides up to 4";
  }
  if (int64_t{p.groups} * larger(p.channels, p.filters) >= kMaxColumnStride ||
      p.images > kMaxConvLength) {
    return "it takes fewer than 2^19 channels and 2^30 images";
  }
  return form_refusal(kernel.form, p);
}

Tensor Operand::copy() const {
  Tensor grouped = used;
  grouped.groups = given.groups;
  grouped.group_stride = grouped.channels = used.channels / given.groups;
  return grouped;
}

Layer::Layer(const Traits& traits, const ConvParams& p)
    : kernel(traits),
      problem(p),
      x(operand_of(x_of(p), false)),
      y(operand_of(y_of(p), traits.form == Form::stem && is(ConvDirection::backward_data))),
      down(p.axes[1]),
      across(p.axes[2]),
      images(static_cast<int32_t>(p.images)) {
  constexpr int64_t kMaxSequenceStride = 1 << 26;
  if (kernel.form == Form::depthwise && is_trivial(down) &&
      larger(x.used.entry_stride, y.used.entry_stride) <= kMaxSequenceStride) {
    down = {.input = images, .output = images};
    images = 1;
    images_are_rows = true;
  }
}

bool Layer::is_addressable() const {
  return has_small_strides(x.used) && has_small_strides(y.used);
}

narrow::Tensor Layer::view(const Operand& operand, int run, int unit) const {
  const Tensor& t = operand.used;
  const int64_t row_stride = images_are_rows ? t.entry_stride : t.axis_strides[1];
  const int64_t all = run | t.channels | t.entry_stride | row_stride | t.axis_strides[2];
  const bool is_aligned = reinterpret_cast<uintptr_t>(t.data) % (unit * size_of(t.dtype)) == 0;
  return {.data = t.data,
          .image_stride = t.entry_stride,
          .row_stride = static_cast<int32_t>(row_stride),
          .column_stride = static_cast<int32_t>(t.axis_strides[2]),
          .channel_stride = t.channel_stride,
          .images = images,
          .rows = images_are_rows ? down.input : t.lengths[1],
          .columns = t.lengths[2],
          .has_vectors = t.channel_stride == 1 && is_aligned && all % unit == 0};
}

narrow::Filter Layer::filter() const {
  const ImageRef& w = problem.w;
  narrow::Filter filter{.data = w.data,
                        .group_stride = w.group_stride,
                        .output_stride = w.entry_stride,
                        .input_stride = w.channel_stride,
                        .row_stride = w.axis_strides[1],
                        .column_stride = w.axis_strides[2],
                        .groups = problem.groups,
                        .outputs = problem.filters,
                        .inputs = problem.channels,
                        .rows = down.filter,
                        .columns = FastDivisor::of(across.filter)};
  if (kernel.form == Form::depthwise) {
    filter.output_stride = filter.group_stride;
    std::swap(filter.groups, filter.outputs);
  } else if (is(ConvDirection::backward_data)) {
    std::swap(filter.output_stride, filter.input_stride);
    std::swap(filter.outputs, filter.inputs);
  }
  return filter;
}

}  // namespace ckt::conv_detail::direct
