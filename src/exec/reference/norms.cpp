// All norms use one formula. They differ in which elements form a set with common statistics, and in which elements
// share a weight.
//
//     y = (x - mean(set)) / sqrt(variance(set) + eps) * weight + bias
#include <limits>

#include "exec/reference/elements.hpp"

namespace weft::inline v1::detail {
namespace {

/// Divides row-major indices into `count` parts. Each run of `span` consecutive indices goes to the next part, and
/// after the last part the runs go to the first part again.
struct Partition {
  std::int64_t span, count;

  /// Calls `visit` with each index below `size`, and the part that the index belongs to.
  template <class F>
  void for_each(Eigen::Index size, const F& visit) const {
    for (std::int64_t i = 0, part = 0; i < size; part = part + 1 == count ? 0 : part + 1) {
      for (const std::int64_t end = i + span; i < end; ++i) visit(i, part);
    }
  }
};

struct Norm {
  Norm(const KernelCall& call, Partition of_sets, Partition of_weights)
      : sets(of_sets),
        weights(of_weights),
        input(call.tensor(0)),
        weight(call.view(call.arg("weight"))),
        bias(call.view(call.arg("bias"))),
        running{call.view(call.arg("running_mean")), call.view(call.arg("running_var"))},
        results(call.results),
        eps(call.arg("eps").number().value_or(input.dtype == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                                        : std::numeric_limits<float>::epsilon())),
        momentum(call.arg("momentum").number().value_or(0)),
        centres(call.op.name != "aten.rms_norm"),
        uses_input_statistics(!call.op.param_index("running_mean") || call.arg("training") == true ||
                              call.arg("use_input_stats") == true) {}

  Status operator()() const {
    if (!uses_input_statistics && !(running[0] && running[1])) return invalid("there are no running statistics");
    Reals x = load<double>(input);
    const Reals mean = !uses_input_statistics ? load<double>(*running[0]) : centres ? average(x) : Reals(sets.count);
    sets.for_each(x.size(), [&](Eigen::Index i, std::int64_t set) { x[i] -= mean[set]; });
    const Reals variance = uses_input_statistics ? average(x.square()) : load<double>(*running[1]);
    const Reals inverse_deviation = 1 / (variance + eps).sqrt();

    const Reals scale = weight ? load<double>(*weight) : Reals::Ones(weights.count);
    // An RMS norm has no shift. Adding -0 changes no number, whereas adding +0 would change -0.
    const Reals shift = bias ? load<double>(*bias) : Reals::Constant(weights.count, centres ? 0.0 : -0.0);
    sets.for_each(x.size(), [&](Eigen::Index i, std::int64_t set) { x[i] *= inverse_deviation[set]; });
    weights.for_each(x.size(), [&](Eigen::Index i, std::int64_t part) { x[i] = x[i] * scale[part] + shift[part]; });
    store(x, results[0]);
    if (results.size() >= 3 && results[1].numel() == sets.count) {
      store(mean, results[1]);
      store(inverse_deviation, results[2]);
    }
    update_running(0, mean);
    update_running(1, variance * set_size() / (set_size() - 1));
    return {};
  }

  double set_size() const { return static_cast<double>(input.numel()) / static_cast<double>(sets.count); }

  Reals average(const Reals& x) const {
    Reals sums(sets.count);
    sets.for_each(x.size(), [&](Eigen::Index i, std::int64_t set) { sums[set] += x[i]; });
    return sums / set_size();
  }

  /// Updates the running mean (0) or variance (1). The functional form of batch norm returns the new statistic, whereas
  /// the other forms write it in place.
  void update_running(std::size_t which, const Reals& measured) const {
    const bool is_returned = results.size() == 5;
    if (!running[which] || !(uses_input_statistics || is_returned)) return;
    Reals statistic = load<double>(*running[which]);
    if (uses_input_statistics) statistic = (1 - momentum) * statistic + momentum * measured;
    store(statistic, is_returned ? results[3 + which] : *running[which]);
  }

  Partition sets, weights;
  View input;
  std::optional<View> weight, bias;
  std::array<std::optional<View>, 2> running;
  std::vector<View> results;
  double eps, momentum;
  bool centres, uses_input_statistics;
};

Step layer_norm(const KernelCall& call) {
  const View input = call.tensor(0);
  const std::int64_t first = input.rank() - std::ssize(call.arg("normalized_shape").items());
  return Norm(call, {input.numel(first), input.numel(0, first)}, {1, input.numel(first)});
}

Step batch_norm(const KernelCall& call) {
  const Partition channels{call.tensor(0).numel(2), call.tensor(0).sizes[1]};
  return Norm(call, channels, channels);
}

Step group_norm(const KernelCall& call) {
  const View input = call.tensor(0);
  const std::int64_t groups = call.arg("num_groups").value_or(call.arg("group").value_or(input.sizes[1]));
  return Norm(call, {input.numel(1) / groups, input.sizes[0] * groups}, {input.numel(2), input.sizes[1]});
}

Step weight_norm(const KernelCall& call) {
  const View v = call.tensor(0), g = call.tensor(1);
  const std::int64_t dim = *call.arg("dim").get<std::int64_t>();
  return infallible([=, sets = Partition{v.numel(dim + 1), g.numel()}, results = call.results] {
    Reals x = load<double>(v), norms(sets.count);
    sets.for_each(x.size(), [&](Eigen::Index i, std::int64_t set) { norms[set] += x[i] * x[i]; });
    norms = norms.sqrt();
    const Reals factors = load<double>(g) / norms;
    sets.for_each(x.size(), [&](Eigen::Index i, std::int64_t set) { x[i] *= factors[set]; });
    store(x, results[0]);
    if (results.size() == 2) store(norms, results[1]);
  });
}

}  // namespace

void add_reference_norms(KernelTable& table) {
  table["_weight_norm"] = table["_weight_norm_interface"] = weight_norm;
  for (const char* name : {"layer_norm", "native_layer_norm", "rms_norm"}) table[name] = layer_norm;
  for (const char* name : {"group_norm", "native_group_norm", "instance_norm"}) table[name] = group_norm;
  table["batch_norm"] = batch_norm;
  for (const std::string form : {"", "_no_training", "_functional"})
    table["_native_batch_norm_legit" + form] = batch_norm;
}

}  // namespace weft::inline v1::detail
