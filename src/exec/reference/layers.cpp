// Attention, and the activations that are not elementwise.
#include <cmath>
#include <limits>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The matrix that goes with matrix `index` of `whole`. Where there are fewer, neighbours share one, which covers both
/// broadcasting and groups of heads.
View matrix_for(View view, const View& whole, std::int64_t index) {
  for (std::int64_t d = view.rank() - 3, own = whole.rank() - 3; d >= 0; index /= whole.sizes[own], --d, --own)
    view = view.narrowed(d, index % whole.sizes[own] * view.sizes[d] / whole.sizes[own], 1);
  return view;
}

struct Attention {
  View query, key, value, result;
  std::optional<View> mask;
  bool is_causal;
  double scale;

  Status operator()() const {
    for (std::int64_t index = 0; result.numel() > 0 && index < result.numel(0, result.rank() - 2); ++index) {
      const auto own = [&](const View& view) { return load<double>(matrix_for(view, result, index)); };
      store(attend(own(query), own(key), own(value), mask ? own(*mask) : Reals()), matrix_for(result, result, index));
    }
    return {};
  }

  Reals attend(const Reals& q, const Reals& k, const Reals& v, const Reals& masked) const {
    const std::int64_t queries = query.sizes.end()[-2], keys = key.sizes.end()[-2];
    const std::int64_t depth = query.sizes.back(), width = value.sizes.back();
    Reals y(queries * width), scores(keys);
    for (std::int64_t i = 0; i < queries; ++i) {
      for (std::int64_t j = 0; j < keys; ++j) {
        scores[j] = (q.segment(i * depth, depth) * k.segment(j * depth, depth)).sum() * scale;
        if (mask && mask->dtype != DType::boolean) scores[j] += masked[i * keys + j];
        if ((mask && mask->dtype == DType::boolean && masked[i * keys + j] == 0) || (is_causal && j > i))
          scores[j] = minus_infinity;
      }
      if ((scores == minus_infinity).all()) continue;  // A query that sees no key gives zeros.
      const Reals weights = softmax_of(scores);
      for (std::int64_t j = 0; j < keys; ++j) y.segment(i * width, width) += weights[j] * v.segment(j * width, width);
    }
    return y;
  }
};

Step attention(const KernelCall& call) {
  Extents scores = call.result().sizes;
  scores.back() = call.tensor(1).sizes.end()[-2];
  const std::optional<View> mask = call.view(call.arg("attn_mask"));
  return Attention{
      call.tensor(0),
      call.tensor(1),
      call.tensor(2),
      call.result(),
      mask ? std::optional(mask->broadcast_to(scores)) : std::nullopt,
      call.arg("is_causal") == true,
      call.arg("scale").number().value_or(1 / std::sqrt(std::max<std::int64_t>(call.tensor(0).sizes.back(), 1)))};
}

Step combine(const View& x, const View& y, const View& result, double (*formula)(double, double)) {
  return [=] {
    store<double>(load<double>(x).binaryExpr(load<double>(y.broadcast_to(x.sizes)), formula), result);
    return Status();
  };
}

Step prelu(const KernelCall& call) {
  const View x = call.tensor(0);
  View slopes = call.tensor(1);
  while (slopes.rank() < x.rank() - 1) slopes = slopes.unsqueezed(slopes.rank());
  return combine(x, slopes, call.result(), [](double own, double slope) { return own > 0 ? own : own * slope; });
}

Step glu(const KernelCall& call) {
  const std::int64_t dim = *call.args[1].get<std::int64_t>(), half = call.result().sizes[dim];
  return combine(call.tensor(0).narrowed(dim, 0, half), call.tensor(0).narrowed(dim, half, half), call.result(),
                 [](double own, double gate) { return own / (1 + std::exp(-gate)); });
}

}  // namespace

void add_reference_layers(KernelTable& table) {
  table["scaled_dot_product_attention"] = attention;
  table["prelu"] = prelu;
  table["glu"] = glu;
}

}  // namespace weft::inline v1::detail
