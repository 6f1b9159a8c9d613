// A convolution in which each channel of the result reads one channel of the input would make products that are too
// thin to be fast. Instead, each plane of the input is copied with its padding, so that the part that a tap reads is
// one long row, and the plane of the result is a weighted sum of those rows. With a stride, the plane is first split by
// the remainders of its coordinates into phases, of which each tap reads one.
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// One dimension of the planes.
struct PlaneAxis {
  Index input_size, result_size, taps;
  Sliding sliding;

  Index phase_size() const { return result_size + (taps - 1) * sliding.dilation / sliding.stride; }

  /// The positions of a phase that are not padding, and the position in the input of the first of them.
  struct Range {
    Index first, count, source;
  };
  Range inside(Index phase) const {
    const auto before = [&](Index source) {
      return std::clamp<Index>(ceil_div(source + sliding.padding - phase, sliding.stride), 0, phase_size());
    };
    return {before(0), before(input_size) - before(0), before(0) * sliding.stride + phase - sliding.padding};
  }
};

/// The views of the task are the result, the input, the weights and, if there is one, the bias. Each plane is a row.
class Depthwise {
 public:
  Depthwise(const std::vector<View>& views, PlaneAxis down, PlaneAxis across, cpu::Activation activation)
      : width_(across.phase_size()), length_(round_up(down.result_size * width_, 16)), has_bias_(views.size() > 3) {
    const View &result = views[0], &input = views[1], &weight = views[2];
    for (std::size_t v = 0; v < views.size(); ++v) steps_[v] = views[v].strides.end()[-3];
    const Index phase_floats = down.phase_size() * width_, step_down = down.sliding.stride,
                step_across = across.sliding.stride;
    for (Index phase = 0; phase < step_down * step_across; ++phase) {
      const PlaneAxis::Range rows = down.inside(phase / step_across), columns = across.inside(phase % step_across);
      if (rows.count == 0 || columns.count == 0) continue;
      const AnyMatrix source{nullptr, step_down * input.strides.end()[-2], step_across * input.strides.back()};
      copies_.push_back({{Formula::identity, false, rows.count, columns.count, {nullptr, width_, 1}, {source}},
                         rows.source * input.strides.end()[-2] + columns.source * input.strides.back(),
                         phase * phase_floats + rows.first * width_ + columns.first});
    }
    for (Index tap = 0; tap < down.taps * across.taps; ++tap) {
      const Index i = tap / across.taps, j = tap % across.taps, y = i * down.sliding.dilation,
                  x = j * across.sliding.dilation;
      taps_.push_back(
          {(y % step_down * step_across + x % step_across) * phase_floats + y / step_down * width_ + x / step_across,
           i * weight.strides.end()[-2] + j * weight.strides.back()});
    }
    // The sums run on through the padding at the end of each line, and so a little beyond the last phase.
    padded_floats_ = round_up(step_down * step_across * phase_floats + width_ + 16, 16);
    finish_ = {formulas::formula_of(activation),
               false,
               down.result_size,
               across.result_size,
               {nullptr, result.strides.end()[-2], result.strides.back()},
               {AnyMatrix{nullptr, width_, 1}}};
  }

  std::size_t scratch_bytes() const {
    return (padded_floats_ + length_) * sizeof(float) + taps_.size() * sizeof(ScaledRow);
  }

  Status operator()(const Rows& rows) const {
    float *const padded = reinterpret_cast<float*>(rows.worker.scratch), *const sums = padded + padded_floats_;
    auto* const terms = reinterpret_cast<ScaledRow*>(sums + length_);
    std::fill_n(padded, padded_floats_, 0.0F);
    const auto run = [&](Map map, float* to, float* from) {
      map.result.data = to;
      map.operands[0].data = from;
      rows.worker.kernels.map(map);
    };
    for (Index i = 0; i < rows.count; ++i) {
      const auto at = [&](std::size_t view) { return rows.at(view) + i * steps_[view]; };
      for (const auto& [map, from, to] : copies_) run(map, padded + to, at(1) + from);
      for (std::size_t t = 0; t < taps_.size(); ++t) terms[t] = {padded + taps_[t].start, at(2)[taps_[t].weight]};
      std::fill_n(sums, length_, has_bias_ ? *at(3) : 0);
      rows.worker.kernels.add_rows({terms, taps_.size()}, length_, sums);
      run(finish_, at(0), sums);
    }
    return {};
  }

 private:
  struct Copy {
    Map map;
    Index from, to;
  };
  /// Where a tap's row starts in the padded plane, and where its weight lies.
  struct Tap {
    Index start, weight;
  };

  Index width_, length_, padded_floats_ = 0;
  bool has_bias_;
  std::array<Index, 4> steps_{};
  std::vector<Copy> copies_;
  std::vector<Tap> taps_;
  Map finish_;
};

}  // namespace

bool is_depthwise(const ConvolutionCall& conv) {
  if (conv.is_transposed || conv.groups < 2 || conv.weight.sizes[1] != 1 || conv.slidings.size() > 2) return false;
  // Large steps would make the padded plane mostly gaps.
  const auto is_dense = [](const Sliding& sliding) {
    return sliding.stride <= 4 && sliding.dilation <= 64 && sliding.padding <= 1 << 16;
  };
  return std::ranges::all_of(conv.slidings, is_dense);
}

void add_depthwise(Lowering& lowering, const ConvolutionCall& conv, cpu::Activation activation) {
  std::vector<View> views{lowering.f32_result(conv.result, 2), lowering.f32_operand(conv.input, 2),
                          lowering.f32_operand(conv.weight)};
  // All views become [batch, groups, channels of a group, lines, positions].
  views[2] = views[2].unsqueezed(0);
  views[2].erase_dimension(2);
  if (conv.bias) views.push_back(lowering.f32_operand(*conv.bias).unsqueezed(0).unsqueezed(2));
  for (View& view : views) {
    view = view.unflattened(1, conv.groups);
    if (view.rank() < 5) view = view.unsqueezed(3);
    for (const std::int64_t d : {0, 2}) view = view.narrowed(d, 0, views[0].sizes[d]);
  }
  const auto axis = [&](std::int64_t d, Sliding sliding) {
    return PlaneAxis{views[1].sizes[d], views[0].sizes[d], views[2].sizes[d], sliding};
  };
  const PlaneAxis down = axis(3, conv.slidings.size() == 2 ? conv.slidings[0] : Sliding{1, 0, 1}),
                  across = axis(4, conv.slidings.back());
  const std::int64_t outer = simplify_dimensions(views, 3);
  const Depthwise kernel(views, down, across, activation);
  const double nanoseconds =
      static_cast<double>(views[0].numel()) * (0.5 + 0.05 * static_cast<double>(down.taps * across.taps));
  lowering.add({.views = std::move(views),
                .outer = outer,
                .kernel = kernel,
                .nanoseconds = nanoseconds,
                .scratch_bytes = kernel.scratch_bytes()});
}

}  // namespace weft::inline v1::detail
