// Reductions and pools. Each is a sequence of folds along one dimension: a reduction has one window there, and a pool
// has one for each position of its result.
#include <limits>
#include <numeric>

#include "exec/kernel/pooling.hpp"
#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Adds the fold of `x` along `dim`, in which `y` has one position for each window.
void add_fold(Lowering& lowering, Fold fold, const View& x, std::int64_t dim, std::vector<FoldWindow> windows,
              const View& y) {
  std::vector<View> views{x.with_last(dim), y.with_last(dim)};
  std::int64_t outer = simplify_dimensions(views, x.rank() - 1);
  std::swap(views[0], views[1]);
  // The vectors run along another dimension if that one is denser than the folded one, and long enough to fill them.
  const bool has_columns = views[1].strides[outer - 1] < views[1].strides[outer] && views[1].sizes[outer - 1] >= 4;
  for (View& view : views) {
    view = has_columns ? view.transposed() : view.unsqueezed(view.rank());
    if (view.rank() == 2) view = view.unsqueezed(0);
  }
  outer = views[0].rank() - 2;
  const auto strides = [&](const View& view) {
    return std::array{view.strides[outer - 1], view.strides[outer], view.strides[outer + 1]};
  };
  const Reduction shape{
      .fold = fold, .n = views[0].sizes.back(), .x_strides = strides(views[1]), .y_strides = strides(views[0])};
  auto kernel = [shape, windows = std::move(windows)](const Rows& rows) {
    Reduction reduction = shape;
    reduction.m = rows.count;
    reduction.windows = windows;
    reduction.y = rows.at(0);
    reduction.x = rows.at(1);
    rows.worker.kernels.reduce(reduction);
    return Status();
  };
  lowering.add({std::move(views), outer, std::move(kernel), 0.15 * static_cast<double>(x.numel())});
}

/// Returns the dimensions that a call reduces, which are all of them if it names none.
Dims reduced_dims(const KernelCall& call) {
  Dims dims;
  call.arg("dim").for_each_leaf([&](const Arg& dim) {
    if (!dim.is_none()) dims.push_back(*dim.get<std::int64_t>());
  });
  if (dims.empty()) {
    dims.resize(call.tensor(0).sizes.size());
    std::iota(dims.begin(), dims.end(), 0);
  }
  std::ranges::sort(dims);
  return dims;
}

/// The operand and the results of a reduction in f32. The results have the rank of the operand.
struct ReductionCall {
  /// Returns nothing for a call that the kernels do not handle.
  static std::optional<ReductionCall> of(Lowering& lowering, const KernelCall& call, std::size_t most_results = 1) {
    const View x = call.tensor(0);
    // A narrower result would need each element to be rounded first.
    const bool keeps_elements = x.dtype == call.result().dtype || call.result().dtype == DType::f32;
    if (!has_tuned_floats(call) || !keeps_elements || x.rank() == 0 || x.numel() == 0 ||
        call.results.size() > most_results)
      return std::nullopt;
    ReductionCall parts{lowering.f32_operand(x), reduced_dims(call)};
    for (View result : call.results) {
      for (std::size_t i = 0; result.rank() < x.rank(); ++i) result = result.unsqueezed(parts.dims[i]);
      parts.results.push_back(lowering.f32_result(result));
    }
    return parts;
  }

  double count() const { return static_cast<double>(x.numel()) / static_cast<double>(results[0].numel()); }

  View x;
  Dims dims;
  std::vector<View> results{};
};

template <Fold Kind, bool Averages = false>
bool lower_reduction(Lowering& lowering, const KernelCall& call) {
  const auto parts = ReductionCall::of(lowering, call);
  if (parts) add_reduction(lowering, Kind, parts->x, parts->dims, parts->results[0], Averages ? parts->count() : 1);
  return parts.has_value();
}

bool lower_norm(Lowering& lowering, const KernelCall& call) {
  const double order = call.arg("ord").number().value_or(2);
  if (order == 1) return lower_reduction<Fold::sum_of_magnitudes>(lowering, call);
  const auto parts = order == 2 ? ReductionCall::of(lowering, call) : std::nullopt;
  if (!parts) return false;
  const View squares = lowering.temporary(parts->results[0]);
  add_reduction(lowering, Fold::sum_of_squares, parts->x, parts->dims, squares);
  lowering.map(Formula::sqrt, parts->results[0], {squares});
  return true;
}

template <bool TakesRoot>
bool lower_variance(Lowering& lowering, const KernelCall& call) {
  const auto parts = ReductionCall::of(lowering, call, 2);
  if (!parts) return false;
  const std::vector<View>& results = parts->results;
  const double correction = call.arg("correction").number().value_or(call.arg("unbiased") == false ? 0 : 1);
  const View mean = results.size() == 2 ? results[1] : lowering.temporary(results[0]);
  // ATen squares in f64. Here the deviations are first divided by the largest, so that their squares fit in f32.
  const View deviations = add_deviations(lowering, parts->x, parts->dims, mean),
             scaled = lowering.temporary(deviations);
  const View largest = lowering.temporary(mean), scale = lowering.temporary(mean), variance = lowering.temporary(mean),
             partial = lowering.temporary(mean);
  const View sizes = lowering.temporary(deviations);
  lowering.map(Formula::abs, sizes, {deviations});
  add_reduction(lowering, Fold::max, sizes, parts->dims, largest);
  lowering.map(Formula::maximum, scale, {largest, std::numeric_limits<float>::min()});
  lowering.map(Formula::div, scaled, {deviations, scale});
  add_reduction(lowering, Fold::sum_of_squares, scaled, parts->dims, variance,
                std::max(parts->count() - correction, 0.0));
  lowering.map(TakesRoot ? Formula::sqrt : Formula::mul, partial, {variance, scale});
  lowering.map(Formula::mul, results[0], {partial, scale});
  return true;
}

/// The outer dimensions are folded first. Their folds fill whole vectors, and leave fewer elements for the fold along
/// the last dimension, which does not.
bool lower_pool(Lowering& lowering, const KernelCall& call) {
  const auto [dimensions, is_mean] = *find_by_op(pooling_ops(), call.op);
  if (!has_tuned_floats(call) || call.results.size() > 1 || call.tensor(0).numel() == 0) return false;
  const auto divisor = call.arg("divisor_override").value_or<std::int64_t>(0);
  View x = lowering.f32_operand(call.tensor(0));
  const View result = lowering.f32_result(call.result());
  const std::int64_t first = x.rank() - dimensions;
  if (result.numel(first) == 1 && !call.op.param_index("kernel_size")) {
    Dims plane(dimensions);
    std::iota(plane.begin(), plane.end(), first);
    add_reduction(lowering, is_mean ? Fold::sum : Fold::max, x, plane, result,
                  is_mean ? static_cast<double>(x.numel(first)) : 1);
    return true;
  }
  for (std::int64_t d = first; d < x.rank(); ++d) {
    const bool is_last = d + 1 == x.rank();
    std::vector<FoldWindow> windows;
    for (std::int64_t i = 0; i < result.sizes[d]; ++i) {
      const PoolWindow window = pool_window(call, d - first, x.sizes[d], i, result.sizes[d]);
      const std::int64_t own = !is_mean ? 1 : divisor == 0 ? window.divisor : is_last ? divisor : 1;
      windows.push_back({window.count > 0 ? window.first : 0, window.count, window.count > 1 ? window.step : 1,
                         static_cast<float>(own)});
    }
    const View y = is_last ? result : lowering.temporary(x.narrowed(d, 0, result.sizes[d]));
    add_fold(lowering, is_mean ? Fold::sum : Fold::max, x, d, std::move(windows), y);
    x = y;
  }
  return true;
}

}  // namespace

View reduced(View view, const Dims& dims) {
  for (const std::int64_t d : dims) {
    view.sizes[d] = 1;
    view.strides[d] = 0;
  }
  return view;
}

void add_reduction(Lowering& lowering, Fold fold, View x, const Dims& dims, const View& y, double divisor) {
  // Dimensions that continue one another in memory are folded as one. The densest comes first, since it is read
  // fastest.
  Dims left = dims;
  std::ranges::stable_sort(left, std::less(), [&](std::int64_t d) { return x.sizes[d] == 1 ? 0 : x.strides[d]; });
  for (std::size_t i = left.size() - 1; i > 0; --i) {
    const std::int64_t inner = left[i - 1], outer = left[i];
    if (x.sizes[inner] == 1) x.strides[inner] = x.strides[outer];
    if (x.sizes[outer] > 1 && x.strides[outer] != x.sizes[inner] * x.strides[inner]) continue;
    x.sizes[inner] *= x.sizes[outer];
    x = reduced(x, {outer});
    left.erase(left.begin() + static_cast<std::ptrdiff_t>(i));
  }
  for (const std::int64_t d : left) {
    const bool is_last = d == left.back();
    const View folded = is_last ? y : lowering.temporary(reduced(x, {d}));
    add_fold(lowering, fold, x, d, {{0, x.sizes[d], 1, is_last ? static_cast<float>(divisor) : 1}}, folded);
    x = folded;
    if (fold != Fold::max && fold != Fold::min) fold = Fold::sum;
  }
}

View add_deviations(Lowering& lowering, const View& x, const Dims& dims, const View& mean) {
  // Summing differences from the first element keeps the precision that a large mean would lose, and gives equal
  // elements a variance of exactly 0.
  const View first = reduced(x, dims), shifted = lowering.temporary(x), shift = lowering.temporary(mean),
             centred = lowering.temporary(x);
  lowering.map(Formula::sub, shifted, {x, first, 1.0F});
  add_reduction(lowering, Fold::sum, shifted, dims, shift,
                static_cast<double>(x.numel()) / static_cast<double>(mean.numel()));
  lowering.map(Formula::add, mean, {first, shift, 1.0F});
  lowering.map(Formula::sub, centred, {shifted, shift, 1.0F});
  return centred;
}

void add_tuned_reductions(LowerTable& table) {
  table["sum"] = lower_reduction<Fold::sum>;
  table["mean"] = lower_reduction<Fold::sum, true>;
  table["max"] = table["amax"] = lower_reduction<Fold::max>;
  table["min"] = table["amin"] = lower_reduction<Fold::min>;
  table["linalg_vector_norm"] = table["linalg_norm"] = lower_norm;
  table["var"] = table["var_mean"] = lower_variance<false>;
  table["std"] = table["std_mean"] = lower_variance<true>;
  for (const auto& [name, pool] : pooling_ops()) table[name] = lower_pool;
}

}  // namespace weft::inline v1::detail
