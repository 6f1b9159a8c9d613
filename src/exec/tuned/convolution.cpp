// A convolution is a product with a matrix of patches (im2col), which has a row for each channel and tap, and a column
// for each position of the result. A transposed convolution computes such a matrix, and adds it into its result:
//
//     y = w · patches(x)            patches(y) += wᵀ · x
//
// In this file, the image is the tensor that the patches are gathered from or scattered to, and the grid is the other
// tensor. A line of the grid runs along its last dimension. Patches are made for a few lines at a time, so that they
// stay in the cache.
#include "exec/reference/reference.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// How many patches are made at a time, counted in floats.
constexpr std::int64_t patch_floats = 1 << 17;

/// A run of consecutive positions in one line of the grid, for all of which the tap falls inside the image.
struct TapRun {
  std::int64_t tap, first, count, image_offset;
};

/// Returns the runs of each line of the grid. There is a line for each position in the spatial dimensions but the last.
std::vector<std::vector<TapRun>> tap_runs_of(const ConvolutionCall& conv) {
  const View &weight = conv.weight, &grid = conv.grid(), &image = conv.image();
  std::vector<std::vector<TapRun>> lines{{TapRun{}}};
  for (std::int64_t d = 2; d < grid.rank(); ++d) {
    const auto [stride, padding, dilation] = conv.slidings[d - 2];
    const bool is_last = d + 1 == grid.rank();
    for (const std::vector<TapRun>& outer : std::exchange(lines, {})) {
      for (std::int64_t p = 0; p < (is_last ? 1 : grid.sizes[d]); ++p) {
        std::vector<TapRun>& line = lines.emplace_back();
        for (std::size_t i = 0; i < outer.size() * weight.sizes[d]; ++i) {
          const TapRun& run = outer[i / weight.sizes[d]];
          const auto t = static_cast<std::int64_t>(i % weight.sizes[d]);
          const auto source = [&](std::int64_t position) { return position * stride - padding + t * dilation; };
          std::int64_t first = p, end = is_last ? grid.sizes[d] : p + 1;
          while (first < end && source(first) < 0) ++first;
          while (first < end && source(end - 1) >= image.sizes[d]) --end;
          if (first < end)
            line.push_back({run.tap * weight.sizes[d] + t, first, end - first,
                            run.image_offset + source(first) * image.strides[d]});
        }
      }
    }
  }
  return lines;
}

/// Merges all dimensions from `first` on into one. Returns nothing if the strides do not allow the merge.
std::optional<View> flattened(View view, std::int64_t first) {
  return merge_dimensions(std::array{&view}, first, view.rank()) == 1 ? std::optional(view) : std::nullopt;
}

float* floats_of(const View& view) { return reinterpret_cast<float*>(view.data()); }

class Convolution {
 public:
  Convolution(const ConvolutionCall& conv, cpu::Activation activation, const PackableWeights& packable)
      : is_transposed_(conv.is_transposed),
        image_(conv.image()),
        grid_(conv.grid()),
        weight_(conv.weight),
        bias_(conv.bias),
        groups_(conv.groups),
        activation_(activation),
        lines_(tap_runs_of(conv)),
        image_step_(conv.slidings.back().stride * image_.strides.back()) {
    is_pointwise_ = !is_transposed_ && weight_.numel(2) == 1 && flattened(image_, 2);
    for (const Sliding& sliding : conv.slidings) is_pointwise_ &= sliding.stride == 1 && sliding.padding == 0;

    // If there are few positions, channels fill the vectors better, so the product becomes yᵀ = patchesᵀ · wᵀ.
    const std::optional<View> w = flattened(weight_, 1);
    for (std::int64_t g = 0;
         w && !is_transposed_ && grid_.numel(2) < std::min<std::int64_t>(grid_channels(), 48) && g < groups_; ++g) {
      packed_.push_back(static_cast<const float*>(packable.of(w->unflattened(0, groups_).transposed(), g)));
    }
  }

  Status operator()(const Rows& whole) const {
    Buffer weight_copy, grid_copy;
    const View w = flat_or_copied(weight_, 1, weight_copy), grid = flat_or_copied(grid_, 2, grid_copy);
    const std::int64_t width = grid_.sizes.back(), rows = groups_ * w.sizes[1], count = std::ssize(lines_);
    const std::int64_t at_once =
        is_pointwise_ ? count
                      : std::clamp<std::int64_t>(std::max<std::int64_t>(patch_floats / rows, 128) / width, 1, count);
    Scratch<float> patches(is_pointwise_ ? 0 : rows * at_once * width);
    Scratch<cpu::Gemm> products(groups_);
    if (is_transposed_) start_with_bias();
    for (std::int64_t n = 0; n < grid.sizes[0]; ++n) {
      float* const image = floats_of(image_) + n * image_.strides[0];
      for (std::int64_t top = 0; top < count; top += at_once) {
        const std::span lines = std::span(lines_).subspan(top, std::min(at_once, count - top));
        const std::int64_t columns = std::ssize(lines) * width;
        const View part = grid.narrowed(0, n, 1).narrowed(2, top * width, columns);
        cpu::Matrix<float> matrix{patches.data(), columns, 1};
        if (is_pointwise_) matrix = {image, image_.strides[1], flattened(image_, 2)->strides[2]};
        if (!is_pointwise_ && !is_transposed_) gather(lines, image, patches);
        for (std::int64_t g = 0; g < groups_; ++g) products[g] = product(g, w, part, matrix);
        cpu::grouped_gemm(products, whole.worker.options);
        if (is_transposed_) scatter(lines, patches, image);
      }
    }
    return {};
  }

 private:
  struct Buffer {
    Scratch<float> floats;
    std::byte* start = nullptr;
  };
  using Lines = std::span<const std::vector<TapRun>>;

  std::int64_t grid_channels() const { return grid_.sizes[1] / groups_; }

  static View flat_or_copied(const View& view, std::int64_t first, Buffer& copy) {
    if (const std::optional<View> flat = flattened(view, first)) return *flat;
    copy.floats.resize(view.numel());
    copy.start = reinterpret_cast<std::byte*>(copy.floats.data());
    const View copied = View::row_major(&copy.start, DType::f32, view.sizes);
    copy_elements(view, copied);
    return *flattened(copied, first);
  }

  /// Returns the product that computes one group of channels, for the positions of the grid in `part`.
  cpu::Gemm product(std::int64_t group, const View& w, const View& part, cpu::Matrix<float> patches) const {
    const std::int64_t channels = grid_channels(), depth = w.sizes[1], positions = part.sizes[2];
    const cpu::Matrix<const float> weights =
        from<const float>({floats_of(w), w.strides[0], w.strides[1]}, group * channels, 0);
    const cpu::Matrix<float> grid =
        from<float>({floats_of(part), part.strides[1], part.strides[2]}, group * channels, 0);
    patches.data += group * depth * patches.row_stride;
    if (is_transposed_) return {depth, positions, channels, transposed(weights), read_only(grid), {}, patches};
    cpu::Matrix<const float> bias{nullptr, 0, 0};
    if (bias_) bias = from<const float>({floats_of(*bias_), bias_->strides[0], 0}, group * channels, 0);
    cpu::Gemm gemm{channels, positions, depth, weights, read_only(patches), bias, grid, 1, 1, activation_};
    if (packed_.empty() || !packed_[group]) return gemm;
    gemm = transposed(gemm);
    gemm.b = {};
    gemm.packed_b = packed_[group];
    return gemm;
  }

  /// For each run, calls `visit` with the run's start in the patches, its start in the image, and its length.
  template <class F>
  void for_each_run(Lines lines, float* patches, float* image, const F& visit) const {
    const std::int64_t width = grid_.sizes.back(), columns = std::ssize(lines) * width, taps = weight_.numel(2);
    for (std::int64_t c = 0; c < image_.sizes[1]; ++c) {
      for (std::int64_t line = 0; line < std::ssize(lines); ++line) {
        for (const auto& [tap, first, count, offset] : lines[line])
          visit(patches + (c * taps + tap) * columns + line * width + first, image + c * image_.strides[1] + offset,
                count);
      }
    }
  }

  void gather(Lines lines, float* image, Scratch<float>& patches) const {
    std::ranges::fill(patches, 0.0F);
    for_each_run(lines, patches.data(), image, [step = image_step_](float* to, const float* from, std::int64_t count) {
      if (step == 1 && count >= 8) return static_cast<void>(std::copy_n(from, count, to));
      for (std::int64_t i = 0; i < count; ++i) to[i] = from[i * step];
    });
  }

  void scatter(Lines lines, Scratch<float>& patches, float* image) const {
    for_each_run(lines, patches.data(), image, [step = image_step_](const float* from, float* to, std::int64_t count) {
      for (std::int64_t i = 0; i < count; ++i) to[i * step] += from[i];
    });
  }

  void start_with_bias() const {
    float zero = 0;
    std::byte* const address = reinterpret_cast<std::byte*>(&zero);
    View start = bias_.value_or(View{&address});
    while (start.rank() < image_.rank() - 1) start = start.unsqueezed(start.rank());
    copy_elements(start, image_);
  }

  bool is_transposed_, is_pointwise_ = false;
  View image_, grid_, weight_;
  std::optional<View> bias_;
  std::int64_t groups_;
  cpu::Activation activation_;
  std::vector<std::vector<TapRun>> lines_;
  /// The distance in the image between consecutive positions of a run.
  std::int64_t image_step_;

  /// The packed weights of each group, or null where they were not packed. Empty if packing does not suit the sizes.
  std::vector<const float*> packed_;
};

bool lower_convolution(Lowering& lowering, const KernelCall& call) {
  ConvolutionCall conv(call);
  auto& [input, weight, result, bias, groups, is_transposed, slidings] = conv;
  // An invalid call is left to the reference kernel, which reports the error.
  const bool fits = groups >= 1 && weight.sizes[0] % groups == 0 && (!bias || bias->sizes == Extents{result.sizes[1]});
  if (!has_tuned_floats(call) || !fits || input.numel() == 0 || weight.numel() == 0) return false;
  if (is_depthwise(conv)) {
    add_depthwise(lowering, conv, kind_of(call.activation));
    return true;
  }
  // The products of a transposed convolution do not finish its result, so they cannot apply the activation.
  const bool activates_after = is_transposed && call.activation;
  const View given_result = result;
  result = activates_after ? lowering.temporary(result)
                           : lowering.f32_result(result, flattened(result, 2) ? result.rank() : 2);
  input = lowering.f32_operand(input);
  weight = lowering.f32_operand(weight);
  if (bias) bias = lowering.f32_operand(*bias);
  // Patches are made for whole lines. The one line of a long sequence is therefore computed as several short
  // convolutions.
  const std::int64_t length = result.sizes.back(), last = result.rank() - 1;
  const bool has_long_line = !is_transposed && slidings.size() == 1 && weight.sizes[2] > 1;
  const std::int64_t most =
      has_long_line ? round_up(std::max<Index>(patch_floats / (groups * weight.numel(1)), 192), 48) : length;
  for (std::int64_t start = 0; start < length; start += most) {
    ConvolutionCall part = conv;
    part.result = result.narrowed(last, start, std::min(most, length - start));
    part.slidings.back().padding -= start * slidings.back().stride;
    Task task{.views = {part.result, input, weight},
              .kernel = Convolution(part, kind_of(call.activation), lowering.packable()),
              .nanoseconds = static_cast<double>(part.grid().numel()) * static_cast<double>(weight.numel(1)) / 40,
              .kind = Task::Kind::whole};
    if (bias) task.views.push_back(*bias);
    lowering.add(std::move(task));
  }
  if (activates_after) lowering.map(formulas::formula_of(call.activation->kind), given_result, {result});
  return true;
}

}  // namespace

void add_tuned_convolution(LowerTable& table) {
  for (const char* name : convolution_ops) table[name] = lower_convolution;
}

}  // namespace weft::inline v1::detail
