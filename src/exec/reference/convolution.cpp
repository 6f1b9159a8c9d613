// Convolution of [batch, channels, positions...] tensors, as matrix products of the weights with the elements that each
// tap reads. A tap is one position in the convolution's window.
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Through tap `t`, a convolution links position `p` of one tensor, called `strided`, to position
/// `p * stride - padding + t * dilation` of the `other` tensor. The strided tensor is the result, or for a transposed
/// convolution the input.
class Links {
 public:
  static constexpr std::int64_t padding = -1;

  Links(const KernelCall& call, const View& strided, const View& other)
      : strided_(strided.sizes), other_(other.sizes), taps_(call.tensor(1).sizes) {
    for (std::int64_t d = 2; d < strided.rank(); ++d) slidings_.push_back(call.sliding(d - 2));
  }

  /// For each tap, and for each of the `count` positions from `first` on, returns the linked row-major position in the
  /// other tensor, or `padding` if the link falls outside that tensor.
  Extents of(std::int64_t first, std::int64_t count, std::int64_t tap_count) const {
    Extents links(tap_count * count);
    for (std::int64_t i = 0; i < std::ssize(links); ++i) {
      std::int64_t tap = i / count, position = first + i % count, span = 1;
      for (std::size_t d = taps_.size() - 1; d >= 2 && links[i] != padding; --d) {
        const Sliding& sliding = slidings_[d - 2];
        const std::int64_t q =
            position % strided_[d] * sliding.stride - sliding.padding + tap % taps_[d] * sliding.dilation;
        links[i] = q < 0 || q >= other_[d] ? padding : links[i] + q * span;
        position /= strided_[d];
        tap /= taps_[d];
        span *= other_[d];
      }
    }
    return links;
  }

 private:
  Extents strided_, other_, taps_;
  std::vector<Sliding> slidings_;
};

struct PlainConvolution {
  View input, weight, result;
  std::optional<View> bias;
  std::int64_t groups;
  bool is_transposed;
  Links links;
  Parallel* parallel;

  Status operator()() const {
    const Reals x = load<double>(input), w = load<double>(weight);
    const Reals b = bias ? load<double>(*bias) : Reals::Zero(result.sizes[1]);
    Reals y(result.numel());
    for (std::int64_t plane = 0; plane < result.numel(0, 2); ++plane)
      y.segment(plane * result.numel(2), result.numel(2)) = b[plane % result.sizes[1]];

    constexpr std::int64_t block = 256;
    const std::int64_t positions = (is_transposed ? input : result).numel(2);
    // The blocks of a transposed convolution add to the same result elements, so they cannot run in parallel.
    run_tasks(is_transposed ? nullptr : parallel, (positions + block - 1) / block, [&](std::size_t task) {
      const std::int64_t first = static_cast<std::int64_t>(task) * block, count = std::min(block, positions - first);
      const Extents linked = links.of(first, count, weight.numel(2));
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

  void gather(const double* from, const double* taps, const Extents& linked, std::int64_t count, double* to) const {
    const std::int64_t ins = input.sizes[1] / groups, outs = result.sizes[1] / groups, size = std::ssize(linked),
                       plane = input.numel(2);
    Reals inputs(ins * size);
    for (std::int64_t channel = 0; channel < ins; ++channel) {
      for (std::int64_t i = 0; i < size; ++i)
        inputs[channel * size + i] = linked[i] == Links::padding ? 0 : from[channel * plane + linked[i]];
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
        if (linked[i] != Links::padding) to[channel * plane + linked[i]] += sums[channel * size + i];
      }
    }
  }
};

Step convolution(const KernelCall& call) {
  const View weight = call.tensor(1);
  const auto batched = [&](const View& view) { return view.rank() < weight.rank() ? view.unsqueezed(0) : view; };
  const View input = batched(call.tensor(0)), result = batched(call.result());
  const std::optional<View> bias = call.view(call.args[2]);
  const bool transposed = is_transposed_convolution(call);
  const std::int64_t groups = *call.arg("groups").get<std::int64_t>();
  if (!is_floating(result.dtype)) return nullptr;
  if (groups < 1 || weight.sizes[0] % groups != 0 || (bias && bias->numel() != result.sizes[1]))
    return [] { return Status(invalid("the groups or the bias do not fit the weight")); };
  return PlainConvolution{input,
                          weight,
                          result,
                          bias,
                          groups,
                          transposed,
                          transposed ? Links(call, input, result) : Links(call, result, input),
                          call.parallel};
}

}  // namespace

void add_reference_convolution(KernelTable& table) {
  for (const char* name : convolution_ops) table[name] = convolution;
}

}  // namespace weft::inline v1::detail
