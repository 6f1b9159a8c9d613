// Reductions, scans and softmax. These ops work on lines. A line is a set of elements whose coordinates differ only in
// the dimensions that the op combines.
#include <cmath>
#include <limits>
#include <numeric>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

class Lines {
 public:
  /// With no `dims`, the whole tensor is one line. Elements are converted to `dtype` first.
  Lines(const View& source, const Arg& dims, DType dtype) : dtype_(dtype), order_(source.sizes.size()) {
    Dims combined;
    dims.for_each_leaf([&](const Arg& dim) {
      if (!dim.is_none()) combined.push_back(*dim.get<std::int64_t>());
    });
    const auto is_kept = [&](std::int64_t d) { return !combined.empty() && std::ranges::count(combined, d) == 0; };
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_partition(order_, is_kept);
    for (const std::int64_t d : order_) (is_kept(d) ? count_ : length_) *= source.sizes[d];
    source_ = source.permuted(order_);
  }

  /// Calls `visit` with each line and its index.
  template <class T, class F>
  void for_each(const F& visit) const {
    Elements<T> all =
        dtype_ == DType::boolean ? Elements<T>((load<double>(source_) != 0).template cast<T>()) : load<T>(source_);
    if (dtype_ != source_.dtype) all = all.unaryExpr([&](T x) { return rounded(x, dtype_); });
    for (Eigen::Index i = 0; i < count_; ++i) visit(Elements<T>(all.segment(i * length_, length_)), i);
  }

  /// `combine` reduces a line to one number.
  template <class T, class F>
  void reduce(const View& result, const F& combine) const {
    using Number =
        std::conditional_t<std::is_floating_point_v<std::invoke_result_t<F, Elements<T>>>, double, std::int64_t>;
    Elements<Number> reduced(count_);
    for_each<T>([&](const Elements<T>& line, Eigen::Index i) { reduced[i] = combine(line); });
    store(reduced, result);
  }

  /// `change` maps a line to a line of the result.
  template <class T, class F>
  void transform(const View& result, const F& change) const {
    Elements<T> all(result.numel());
    const Eigen::Index length = count_ > 0 ? all.size() / count_ : 0;
    for_each<T>([&](const Elements<T>& line, Eigen::Index i) {
      if (length > 0) all.segment(i * length, length) = change(line);
    });
    store(all, result.permuted(order_));
  }

 private:
  DType dtype_;
  Extents order_;
  View source_;
  std::int64_t count_ = 1, length_ = 1;
};

template <class T>
T total(const Elements<T>& line) {
  return static_cast<T>(line.template cast<Wrapping<T>>().sum());
}

template <class T>
double mean(const Elements<T>& line) {
  return static_cast<double>(total(line)) / static_cast<double>(line.size());
}

/// Returns the position of the first NaN or, if there is no NaN, of the first largest or smallest element.
template <class T>
Eigen::Index position_of_extreme(const Elements<T>& line, bool largest) {
  Eigen::Index best = 0;
  for (Eigen::Index i = 0; i < line.size() && !std::isnan(line[best]); ++i) {
    if (std::isnan(line[i]) || (largest ? line[i] > line[best] : line[i] < line[best])) best = i;
  }
  return best;
}

template <class T>
T extreme(const Elements<T>& line, bool largest) {
  return line.size() > 0 ? line[position_of_extreme(line, largest)] : 0;
}

double log_sum_exp(const Reals& line) {
  const double top = extreme(line, true), shift = std::isinf(top) ? 0 : top;
  return shift + std::log(total<double>(line.unaryExpr([&](double x) { return std::exp(x - shift); })));
}

double norm(const Reals& line, double order) {
  if (std::isinf(order)) return extreme<double>(line.abs(), order > 0);
  if (order == 0) return static_cast<double>((line != 0).count());
  return std::pow(total<double>(line.unaryExpr([&](double x) { return std::pow(std::fabs(x), order); })), 1 / order);
}

/// `combine` takes a line of doubles or of integers. The elements are first converted to `dtype`, if that is given.
template <class F>
Step reduce(const KernelCall& call, std::size_t result_index, F combine, std::optional<DType> dtype = {}) {
  const DType working = dtype.value_or(call.tensor(0).dtype);
  const Lines lines(call.tensor(0), call.arg("dim"), working);
  return wide_step(working, [=, result = call.results[result_index]]<class T>(T) { lines.reduce<T>(result, combine); });
}

template <class F>
Kernel arithmetic(F combine) {
  return [=](const KernelCall& call) { return reduce(call, 0, combine, call.result().dtype); };
}

template <class F>
Kernel comparing(F combine) {
  return [=](const KernelCall& call) { return reduce(call, 0, combine); };
}

/// The kernel for `max` and `min`, which also return the position if they are given a dimension.
Step extreme_and_position(const KernelCall& call, bool largest) {
  std::vector<Step> steps{reduce(call, 0, [=](const auto& line) { return extreme(line, largest); })};
  if (call.results.size() == 2)
    steps.push_back(reduce(call, 1, [=](const auto& line) { return position_of_extreme(line, largest); }));
  return in_sequence(std::move(steps));
}

/// The kernel for `var` and `std`, and for `var_mean` and `std_mean`, which also return the mean.
Step variance_or_deviation(const KernelCall& call, bool takes_root) {
  const double correction = call.arg("correction").number().value_or(call.arg("unbiased") == false ? 0 : 1);
  std::vector<Step> steps{reduce(call, 0, [=](const auto& line) {
    const double degrees_of_freedom = std::max(static_cast<double>(line.size()) - correction, 0.0);
    const double variance = (line.template cast<double>() - mean(line)).square().sum() / degrees_of_freedom;
    return takes_root ? std::sqrt(variance) : variance;
  })};
  if (call.results.size() == 2) steps.push_back(reduce(call, 1, [](const auto& line) { return mean(line); }));
  return in_sequence(std::move(steps));
}

Kernel along_lines(Reals (*change)(const Reals&)) {
  return [=](const KernelCall& call) -> Step {
    return infallible([=, lines = Lines(call.tensor(0), call.arg("dim"), call.result().dtype), result = call.result()] {
      lines.transform<double>(result, change);
    });
  };
}

Step scan(const KernelCall& call, bool multiplies) {
  const Lines lines(call.tensor(0), call.arg("dim"), call.result().dtype);
  return wide_step(call.result().dtype, [=, result = call.result()]<class T>(T) {
    lines.transform<T>(result, [&](Elements<T> line) {
      Wrapping<T> so_far = multiplies ? 1 : 0;
      for (T& element : line) element = static_cast<T>(multiplies ? so_far *= wrap(element) : so_far += wrap(element));
      return line;
    });
  });
}

Step diff(const KernelCall& call) {
  const std::int64_t dim = *call.arg("dim").get<std::int64_t>(), order = *call.arg("n").get<std::int64_t>();
  std::vector<View> parts;
  Extents sizes = call.result().sizes;
  sizes[dim] = 0;
  for (const char* name : {"prepend", "self", "append"}) {
    if (const std::optional<View> part = call.view(call.arg(name))) sizes[dim] += parts.emplace_back(*part).sizes[dim];
  }
  return wide_step(call.result().dtype, [=, result = call.result()]<class T>(T) {
    Elements<T> all(View::row_major(nullptr, wide_dtype<T>, sizes).numel());
    std::byte* const storage = reinterpret_cast<std::byte*>(all.data());
    const View joined = View::row_major(&storage, wide_dtype<T>, sizes);
    std::int64_t length = 0;
    for (const View& part : parts) {
      store(load<T>(part), joined.narrowed(dim, length, part.sizes[dim]));
      length += part.sizes[dim];
    }
    for (std::int64_t round = 0; round < order && length > 0; ++round) {
      const View heads = joined.narrowed(dim, 0, --length), tails = joined.narrowed(dim, 1, length);
      const auto subtract = [&](T x, T y) { return rounded(static_cast<T>(wrap(x) - wrap(y)), result.dtype); };
      store<T>(load<T>(tails).binaryExpr(load<T>(heads), subtract), heads);
    }
    store(load<T>(joined.narrowed(dim, 0, length)), result);
  });
}

Reals softmax_of(const Reals& line) {
  const double top = extreme(line, true);
  const Reals weights = line.unaryExpr([&](double x) { return std::exp(x - top); });
  return weights / weights.sum();
}

}  // namespace

Reals safe_softmax(const Reals& line) {
  return (line == -std::numeric_limits<double>::infinity()).all() ? Reals(line.size()) : softmax_of(line);
}

void add_reference_reductions(KernelTable& table) {
  table["sum"] = arithmetic([](const auto& line) { return total(line); });
  table["mean"] = arithmetic([](const auto& line) { return mean(line); });
  table["prod"] = arithmetic(
      []<class T>(const Elements<T>& line) { return static_cast<T>(line.template cast<Wrapping<T>>().prod()); });
  table["logsumexp"] = arithmetic([](const auto& line) { return log_sum_exp(line.template cast<double>()); });
  table["linalg_vector_norm"] = table["linalg_norm"] = [](const KernelCall& call) {
    return reduce(call, 0, [order = call.arg("ord").number().value_or(2)](const auto& line) {
      return norm(line.template cast<double>(), order);
    });
  };
  table["any"] = comparing([](const auto& line) { return (line != 0).any(); });
  table["all"] = comparing([](const auto& line) { return (line != 0).all(); });
  for (const std::string name : {"max", "min"}) {
    const bool largest = name == "max";
    table[name] = table["a" + name] = [=](const KernelCall& call) { return extreme_and_position(call, largest); };
    table["arg" + name] = comparing([=](const auto& line) { return position_of_extreme(line, largest); });
  }
  table["var"] = table["var_mean"] = [](const KernelCall& call) { return variance_or_deviation(call, false); };
  table["std"] = table["std_mean"] = [](const KernelCall& call) { return variance_or_deviation(call, true); };

  table["softmax"] = table["_softmax"] = along_lines(softmax_of);
  table["_safe_softmax"] = along_lines(safe_softmax);
  table["log_softmax"] = table["_log_softmax"] = along_lines([](const Reals& line) -> Reals {
    const Reals shifted = line - extreme(line, true);
    return shifted - log_sum_exp(shifted);
  });
  table["cumsum"] = [](const KernelCall& call) { return scan(call, false); };
  table["cumprod"] = [](const KernelCall& call) { return scan(call, true); };
  table["diff"] = diff;
}

}  // namespace weft::inline v1::detail
