// Each of these ops works on lines: the elements that differ only in the dimensions that it combines.
#include <cmath>
#include <numeric>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

class Lines {
 public:
  /// With no `dims`, the whole tensor is one line.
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

  /// One line in each column, converted to the dtype in which the op works.
  template <class T>
  Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic> load_all() const {
    Elements<T> elements = load<T>(source_);
    if constexpr (std::is_floating_point_v<T>) {
      if (dtype_ != source_.dtype) elements = elements.unaryExpr([&](double x) { return rounded(x, dtype_); });
    }
    return elements.reshaped(length_, count_);
  }

  /// `combine` makes one element of each line.
  template <class T, class F>
  void reduce(const View& result, const F& combine) const {
    const auto lines = load_all<T>();
    Elements<T> reduced(count_);
    for (Eigen::Index i = 0; i < count_; ++i) reduced[i] = combine(Elements<T>(lines.col(i)));
    store(reduced, result);
  }

  /// `change` makes another line of each line.
  template <class T, class F>
  void transform(const View& result, const F& change) const {
    auto lines = load_all<T>();
    for (Eigen::Index i = 0; length_ > 0 && i < count_; ++i) lines.col(i) = change(Elements<T>(lines.col(i)));
    store<T>(lines.reshaped(), result.permuted(order_));
  }

 private:
  DType dtype_;
  Dims order_;
  View source_;
  std::int64_t count_ = 1, length_ = 1;
};

using Reals = Elements<double>;

template <class T>
T total(const Elements<T>& line) {
  return static_cast<T>(line.template cast<Wrapping<T>>().sum());
}

/// NaN wins. An empty line gives 0.
template <class T>
T extreme(const Elements<T>& line, bool largest) {
  T best = line.size() > 0 ? line[0] : 0;
  for (const T element : line) {
    if (std::isnan(element) || (largest ? element > best : element < best)) best = element;
  }
  return best;
}

/// `combine` takes a line of doubles or of integers. A test works in the operand's dtype, and others in the result's.
template <class F>
Kernel reduction(F combine, bool is_test = false) {
  return [=](const KernelCall& call) -> Step {
    const DType dtype = is_test ? call.tensor(0).dtype : call.result().dtype;
    return [=, lines = Lines(call.tensor(0), call.arg("dim"), dtype), result = call.result()] {
      with_wide_type(dtype, [&]<class T>(T) { lines.reduce<T>(result, combine); });
      return Status();
    };
  };
}

Kernel softmax(bool logarithmic) {
  return [=](const KernelCall& call) -> Step {
    return [=, lines = Lines(call.tensor(0), call.arg("dim"), call.result().dtype), result = call.result()] {
      lines.transform<double>(result, [&](const Reals& line) -> Reals {
        const Reals shifted = line - extreme(line, true);
        const Reals weights = shifted.unaryExpr([](double x) { return std::exp(x); });
        return logarithmic ? Reals(shifted - std::log(weights.sum())) : Reals(weights / weights.sum());
      });
      return Status();
    };
  };
}

Step cumsum(const KernelCall& call) {
  return [lines = Lines(call.tensor(0), call.arg("dim"), call.result().dtype), result = call.result()] {
    with_wide_type(result.dtype, [&]<class T>(T) {
      lines.transform<T>(result, [](Elements<T> line) {
        Wrapping<T> sum = 0;
        for (T& element : line) element = static_cast<T>(sum += static_cast<Wrapping<T>>(element));
        return line;
      });
    });
    return Status();
  };
}

Step layer_norm(const KernelCall& call) {
  const View input = call.tensor(0);
  Dims dims(call.arg("normalized_shape").items().size());
  std::iota(dims.begin(), dims.end(), input.rank() - std::ssize(dims));
  return [lines = Lines(input, dims, input.dtype), weight = call.view(call.arg("weight")),
          bias = call.view(call.arg("bias")), eps = *call.arg("eps").number(), results = call.results] {
    const auto mean = [](const Reals& line) { return line.sum() / static_cast<double>(line.size()); };
    const auto inverse_deviation = [&](const Reals& line) {
      return 1 / std::sqrt(mean((line - mean(line)).square()) + eps);
    };
    const Reals scale = weight ? load<double>(*weight) : Reals(), shift = bias ? load<double>(*bias) : Reals();
    lines.transform<double>(results[0], [&](Reals line) {
      line = (line - mean(line)) * inverse_deviation(line);
      if (weight) line *= scale;
      if (bias) line += shift;
      return line;
    });
    if (results.size() == 3) {
      lines.reduce<double>(results[1], mean);
      lines.reduce<double>(results[2], inverse_deviation);
    }
    return Status();
  };
}

}  // namespace

void add_reference_reductions(KernelTable& table) {
  table["sum"] = reduction([](const auto& line) { return total(line); });
  table["mean"] = reduction([]<class T>(const Elements<T>& line) {
    return convert<T>(static_cast<double>(total(line)) / static_cast<double>(line.size()));
  });
  table["amax"] = reduction([](const auto& line) { return extreme(line, true); });
  table["amin"] = reduction([](const auto& line) { return extreme(line, false); });
  table["any"] = reduction([](const auto& line) { return (line != 0).any(); }, true);
  table["all"] = reduction([](const auto& line) { return (line != 0).all(); }, true);
  table["softmax"] = table["_softmax"] = softmax(false);
  table["log_softmax"] = table["_log_softmax"] = softmax(true);
  table["cumsum"] = cumsum;
  table["layer_norm"] = table["native_layer_norm"] = layer_norm;
}

}  // namespace weft::inline v1::detail
