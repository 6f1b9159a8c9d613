// Attention, and the activations that are not elementwise.
#include <cmath>
#include <limits>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Returns the matrix of `view` that corresponds to matrix `index` of `whole`. Where `view` has fewer matrices,
/// adjacent matrices of `whole` share one, which covers both broadcasting and grouped-query attention.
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

  Parallel* parallel;

  Status operator()() const {
    constexpr std::int64_t block = 128;
    const std::int64_t queries = result.sizes.end()[-2], blocks = (queries + block - 1) / block;
    run_tasks(parallel, result.matrix_count() * blocks, [&](std::size_t task) {
      const auto index = static_cast<std::int64_t>(task);
      const std::int64_t first = index % blocks * block, count = std::min(block, queries - first);
      const auto own = [&](const View& view) { return matrix_for(view, result, index / blocks); };
      const auto rows = [&](const View& view) { return own(view).narrowed(view.rank() - 2, first, count); };
      const Reals probabilities = weights(load<double>(rows(query)), load<double>(own(key)),
                                          mask ? load<double>(rows(*mask)) : Reals(), first, count);
      const Reals values = load<double>(own(value));
      store(real_product(probabilities.data(), count, {values.data(), key.sizes.end()[-2], value.sizes.back()}),
            rows(result));
    });
    return {};
  }

  /// Returns the attention weights of the `count` queries from `first` on, with one row for each query.
  Reals weights(const Reals& q, const Reals& k, const Reals& masked, std::int64_t first, std::int64_t count) const {
    const std::int64_t keys = key.sizes.end()[-2];
    Reals all = real_product(q.data(), count, {k.data(), query.sizes.back(), keys, true});
    all *= scale;
    if (mask && mask->dtype != DType::boolean) all += masked;
    if (mask && mask->dtype == DType::boolean) all = (masked == 0).select(minus_infinity, all);
    for (std::int64_t i = 0; i < count; ++i) {
      auto scores = all.segment(i * keys, keys);
      if (is_causal) scores.tail(std::max<std::int64_t>(keys - first - i - 1, 0)) = minus_infinity;
      scores = safe_softmax(scores);  // A query whose keys are all masked gives zeros.
    }
    return all;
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
      call.arg("scale").number().value_or(1 / std::sqrt(std::max<std::int64_t>(call.tensor(0).sizes.back(), 1))),
      call.parallel};
}

Step combine(const View& x, const View& y, const View& result, double (*formula)(double, double)) {
  return infallible(
      [=] { store<double>(load<double>(x).binaryExpr(load<double>(y.broadcast_to(x.sizes)), formula), result); });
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
