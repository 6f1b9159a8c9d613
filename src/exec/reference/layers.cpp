// Attention and `glu`, whose decompositions would round several times.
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

Step attention(const KernelCall& call) {
  const View query = call.tensor(0), key = call.tensor(1), value = call.tensor(2);
  const std::int64_t queries = call.result().sizes.end()[-2], keys = key.sizes.end()[-2], depth = query.sizes.back();
  Extents score_sizes = call.result().sizes;
  score_sizes.back() = keys;
  std::optional<View> mask = call.view(call.arg("attn_mask"));
  if (mask) mask = mask->broadcast_to(score_sizes);
  const bool is_causal = call.arg("is_causal") == true;
  const double scale = call.arg("scale").number().value_or(1 / std::sqrt(std::max<std::int64_t>(depth, 1)));

  // Each task computes one block of queries of one matrix.
  constexpr std::int64_t block = 128;
  const std::int64_t blocks = (queries + block - 1) / block, tasks = call.result().matrix_count() * blocks;
  const auto attend = [=, result = call.result()](std::size_t task) {
    const auto index = static_cast<std::int64_t>(task);
    const std::int64_t first = index % blocks * block, count = std::min(queries, first + block) - first;
    const auto own = [&](const View& view) { return matrix_for(view, result, index / blocks); };
    const auto rows = [&](const View& view) { return own(view).narrowed(view.rank() - 2, first, count); };
    const Reals q = load<double>(rows(query)), k = load<double>(own(key)), v = load<double>(own(value));
    Reals weights = real_product(q.data(), count, {k.data(), depth, keys, true});
    weights *= scale;
    if (mask && mask->dtype != DType::boolean) weights += load<double>(rows(*mask));
    if (mask && mask->dtype == DType::boolean)
      weights = (load<double>(rows(*mask)) == 0).select(minus_infinity, weights);
    for (std::int64_t i = 0; i < count; ++i) {
      auto scores = weights.segment(i * keys, keys);
      if (is_causal) scores.tail(std::max<std::int64_t>(keys - first - i - 1, 0)) = minus_infinity;
      scores = safe_softmax(scores);  // A query whose keys are all masked gives zeros.
    }
    store(real_product(weights.data(), count, {v.data(), keys, value.sizes.back()}), rows(result));
  };
  return infallible([=, parallel = call.parallel] { run_tasks(parallel, tasks, attend); });
}

Step glu(const KernelCall& call) {
  const std::int64_t dim = *call.args[1].get<std::int64_t>(), half = call.result().sizes[dim];
  const View own = call.tensor(0).narrowed(dim, 0, half), gate = call.tensor(0).narrowed(dim, half, half);
  const auto formula = [](double x, double y) { return x / (1 + std::exp(-y)); };
  return infallible([=, result = call.result()] {
    store<double>(load<double>(own).binaryExpr(load<double>(gate), formula), result);
  });
}

}  // namespace

void add_reference_layers(KernelTable& table) {
  table["scaled_dot_product_attention"] = attention;
  table["glu"] = glu;
}

}  // namespace weft::inline v1::detail
