// Convolution of [batch, channels, positions...] tensors, as matrix products of the weights with the elements that each
// tap reads. A tap is one position in the convolution's window.
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

struct PlainConvolution : ConvolutionCall {
  /// Stands for a link that falls outside the image.
  static constexpr std::int64_t padding = -1;

  Parallel* parallel;

  Status operator()() const {
    const Reals x = load<double>(input), w = load<double>(weight);
    const Reals b = bias ? load<double>(*bias) : Reals::Zero(result.sizes[1]);
    Reals y(result.numel());
    for (std::int64_t plane = 0; plane < result.numel(0, 2); ++plane)
      y.segment(plane * result.numel(2), result.numel(2)) = b[plane % result.sizes[1]];

    constexpr std::int64_t block = 256;
    const std::int64_t positions = grid().numel(2);
    // The blocks of a transposed convolution add to the same result elements, so they cannot run in parallel.
    run_tasks(is_transposed ? nullptr : parallel, (positions + block - 1) / block, [&](std::size_t task) {
      const std::int64_t first = static_cast<std::int64_t>(task) * block, count = std::min(block, positions - first);
      const Extents linked = links(first, count);
      for (std::int64_t part = 0; part < result.sizes[0] * groups; ++part) {
        const double *from = x.data() + part * input.numel(1) / groups,
                     *taps = w.data() + part % groups * weight.numel() / groups;
        double* to = y.data() + part * result.numel(1) / groups;
        is_transposed ? scatter(from + first, taps, linked, count, to) : gather(from, taps, linked, count, to + first);
      }
    });
    store(y, result);
    return {};
  }

  /// Tap `t` links position `p` of the grid to position `p * stride - padding + t * dilation` of the image. For each
  /// tap, and for each of the `count` positions from `first` on, returns the linked row-major position in the image.
  Extents links(std::int64_t first, std::int64_t count) const {
    const Extents &grid_sizes = grid().sizes, &image_sizes = image().sizes, &taps = weight.sizes;
    Extents linked(weight.numel(2) * count);
    for (std::int64_t i = 0; i < std::ssize(linked); ++i) {
      std::int64_t tap = i / count, position = first + i % count, span = 1;
      for (std::size_t d = taps.size() - 1; d >= 2 && linked[i] != padding; --d) {
        const Sliding& sliding = slidings[d - 2];
        const std::int64_t q =
            position % grid_sizes[d] * sliding.stride - sliding.padding + tap % taps[d] * sliding.dilation;
        linked[i] = q < 0 || q >= image_sizes[d] ? padding : linked[i] + q * span;
        position /= grid_sizes[d];
        tap /= taps[d];
        span *= image_sizes[d];
      }
    }
    return linked;
  }

  void gather(const double* from, const double* taps, const Extents& linked, std::int64_t count, double* to) const {
    const std::int64_t ins = input.sizes[1] / groups, outs = result.sizes[1] / groups, size = std::ssize(linked),
                       plane = input.numel(2);
    Reals inputs(ins * size);
    for (std::int64_t channel = 0; channel < ins; ++channel) {
      for (std::int64_t i = 0; i < size; ++i)
        inputs[channel * size + i] = linked[i] == padding ? 0 : from[channel * plane + linked[i]];
    }
    const Reals sums = real_product(taps, outs, {inputs.data(), ins * weight.numel(2), count});
    for (std::int64_t channel = 0; channel < outs; ++channel)
      Reals::Array(to + channel * result.numel(2), count) += sums.segment(channel * count, count);
  }

  void scatter(const double* from, const double* taps, const Extents& linked, std::int64_t count, double* to) const {
    const std::int64_t ins = input.sizes[1] / groups, outs = result.sizes[1] / groups, size = std::ssize(linked),
                       plane = result.numel(2);
    Reals inputs(ins * count), transposed_taps(ins * weight.numel(1));
    for (std::int64_t channel = 0; channel < ins; ++channel) {
      std::copy_n(from + channel * input.numel(2), count, &inputs[channel * count]);
      for (std::int64_t i = 0; i < weight.numel(1); ++i)
        transposed_taps[i * ins + channel] = taps[channel * weight.numel(1) + i];
    }
    const Reals sums = real_product(transposed_taps.data(), weight.numel(1), {inputs.data(), ins, count});
    for (std::int64_t channel = 0; channel < outs; ++channel) {
      for (std::int64_t i = 0; i < size; ++i) {
        if (linked[i] != padding) to[channel * plane + linked[i]] += sums[channel * size + i];
      }
    }
  }
};

Step convolution(const KernelCall& call) {
  const ConvolutionCall conv(call);
  if (!is_floating(conv.result.dtype)) return nullptr;
  const bool bias_fits = !conv.bias || conv.bias->numel() == conv.result.sizes[1];
  if (conv.groups < 1 || conv.weight.sizes[0] % conv.groups != 0 || !bias_fits)
    return failing(invalid("the groups or the bias do not fit the weight"));
  return PlainConvolution{conv, call.parallel};
}

}  // namespace

void add_reference_convolution(KernelTable& table) {
  for (const char* name : convolution_ops) table[name] = convolution;
}

}  // namespace weft::inline v1::detail
