// Ops on [batch, channels, positions...] tensors: convolution and batch norm.
#include <cmath>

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
    const auto setting = [&](std::string_view name, std::int64_t fallback) {
      const Arg::List given = call.arg(name).items();
      return given.empty() ? fallback : *given[given.size() == 1 ? 0 : d - 2].get<std::int64_t>();
    };
    const std::int64_t stride = setting("stride", 1), dilation = setting("dilation", 1);
    const std::int64_t padding =
        call.arg("padding") == "same" ? dilation * (weight.sizes[d] - 1) / 2 : setting("padding", 0);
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

std::int64_t positions(const View& view) {
  return std::accumulate(view.sizes.begin() + 2, view.sizes.end(), std::int64_t{1}, std::multiplies());
}

Step convolution(const KernelCall& call) {
  const View weight = call.tensor(1);
  const auto batched = [&](const View& view) { return view.rank() < weight.rank() ? view.unsqueezed(0) : view; };
  const View input = batched(call.tensor(0)), result = batched(call.result());
  const std::optional<View> bias = call.view(call.args[2]);
  const bool transposed = call.op.name.starts_with("aten.conv_transpose") || call.arg("transposed") == true;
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
      auto to = y.segment(plane * positions(result), positions(result));
      to = b[o];
      for (std::int64_t i = o / outs * ins; i < (o / outs + 1) * ins; ++i) {
        const double* from = x.data() + (n * input.sizes[1] + i) * positions(input);
        const double* taps = w.data() + (transposed ? i * outs + o % outs : o * ins + i % ins) * positions(weight);
        for (const auto& [strided, tap, other] : links)
          to[transposed ? other : strided] += taps[tap] * from[transposed ? strided : other];
      }
    }
    store(y, result);
    return Status();
  };
}

/// On running statistics only.
Step batch_norm(const KernelCall& call) {
  const std::optional<View> mean = call.view(call.arg("running_mean")), variance = call.view(call.arg("running_var"));
  if (call.arg("training") == true || !mean || !variance) return nullptr;
  return [=, input = call.tensor(0), weight = call.view(call.arg("weight")), bias = call.view(call.arg("bias")),
          eps = *call.arg("eps").number(), result = call.result()] {
    const std::int64_t channels = input.sizes[1], length = positions(input);
    const Elements<double> centre = load<double>(*mean), deviation = (load<double>(*variance) + eps).sqrt();
    const Elements<double> scale = weight ? load<double>(*weight) : Elements<double>::Ones(channels);
    const Elements<double> shift = bias ? load<double>(*bias) : Elements<double>::Zero(channels);
    Elements<double> x = load<double>(input);
    for (Eigen::Index i = 0; i < x.size(); ++i) {
      const Eigen::Index c = i / length % channels;
      x[i] = (x[i] - centre[c]) / deviation[c] * scale[c] + shift[c];
    }
    store(x, result);
    return Status();
  };
}

}  // namespace

void add_reference_channels(KernelTable& table) {
  table["convolution"] = convolution;
  for (const int n : {1, 2, 3})
    table[fmt::format("conv{}d", n)] = table[fmt::format("conv_transpose{}d", n)] = convolution;
  table["batch_norm"] = table["_native_batch_norm_legit_no_training"] = batch_norm;
}

}  // namespace weft::inline v1::detail
