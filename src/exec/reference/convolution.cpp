// Convolution of [batch, channels, positions...] tensors.
#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// A convolution links position `p` of one side, through tap `t`, to `p * stride - padding + t * dilation` of the
/// other. The first side is the result, or for a transposed convolution the input.
struct Link {
  std::int64_t strided, tap, other;
};

std::vector<Link> links_of(const KernelCall& call, const View& strided, const View& other) {
  const View weight = call.tensor(1);
  std::vector<Link> links{{0, 0, 0}};
  for (std::int64_t d = 2; d < weight.rank(); ++d) {
    const auto [stride, padding, dilation] = call.sliding(d - 2);
    std::vector<Link> longer;
    for (const Link& link : links) {
      for (std::int64_t p = 0; p < strided.sizes[d]; ++p) {
        for (std::int64_t t = 0; t < weight.sizes[d]; ++t) {
          const std::int64_t q = p * stride - padding + t * dilation;
          if (q < 0 || q >= other.sizes[d]) continue;
          longer.push_back(
              {link.strided * strided.sizes[d] + p, link.tap * weight.sizes[d] + t, link.other * other.sizes[d] + q});
        }
      }
    }
    links = std::move(longer);
  }
  return links;
}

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

  return [=, links = transposed ? links_of(call, input, result) : links_of(call, result, input)] {
    const Elements<double> x = load<double>(input), w = load<double>(weight);
    const Elements<double> b = bias ? load<double>(*bias) : Elements<double>::Zero(result.sizes[1]);
    Elements<double> y(result.numel());
    const std::int64_t ins = input.sizes[1] / groups, outs = result.sizes[1] / groups;
    for (std::int64_t plane = 0; plane < result.sizes[0] * result.sizes[1]; ++plane) {
      const std::int64_t n = plane / result.sizes[1], o = plane % result.sizes[1];
      auto to = y.segment(plane * result.numel(2), result.numel(2));
      to = b[o];
      for (std::int64_t i = o / outs * ins; i < (o / outs + 1) * ins; ++i) {
        const double* from = x.data() + (n * input.sizes[1] + i) * input.numel(2);
        const double* taps = w.data() + (transposed ? i * outs + o % outs : o * ins + i % ins) * weight.numel(2);
        for (const auto& [strided, tap, other] : links)
          to[transposed ? other : strided] += taps[tap] * from[transposed ? strided : other];
      }
    }
    store(y, result);
    return Status();
  };
}

}  // namespace

void add_reference_convolution(KernelTable& table) {
  for (const char* name : convolution_ops) table[name] = convolution;
}

}  // namespace weft::inline v1::detail
