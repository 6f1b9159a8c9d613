// Softmax and the norms. Softmax, layer norm and RMS norm have kernels that work on rows. The other norms are
// reductions, followed by a map.
#include <limits>
#include <numeric>

#include "exec/tuned/tuned.hpp"

namespace weft::inline v1::detail {
namespace {

/// Makes the task of a kernel whose rows consist of the dimensions from `first` on, which are contiguous in all views.
Task row_task(std::vector<View> views, std::int64_t first, double nanoseconds_each) {
  for (View& view : views) merge_dimensions(std::array{&view}, first, view.rank());
  const std::int64_t outer = simplify_dimensions(views, first);
  const double nanoseconds =
      static_cast<double>(views[0].numel()) * nanoseconds_each + 10.0 * static_cast<double>(views[0].numel(0, outer));
  return {.views = std::move(views), .outer = outer, .nanoseconds = nanoseconds};
}

/// Along a dimension that is not the densest, folds and maps fill their vectors where a kernel for rows would not.
void add_strided_softmax(Lowering& lowering, const View& x, std::int64_t dim, const View& result, bool is_logarithm) {
  const View largest = lowering.temporary(reduced(x, {dim})), sum = lowering.temporary(largest),
             shifted = lowering.temporary(x), weights = lowering.temporary(x);
  add_reduction(lowering, Fold::max, x, {dim}, largest);
  lowering.map(Formula::sub, shifted, {x, largest, 1.0F});
  lowering.map(Formula::exp, weights, {shifted});
  add_reduction(lowering, Fold::sum, weights, {dim}, sum);
  if (!is_logarithm) return static_cast<void>(lowering.map(Formula::div, result, {weights, sum}));
  const View logarithm = lowering.temporary(sum);
  lowering.map(Formula::log, logarithm, {sum});
  lowering.map(Formula::sub, result, {shifted, logarithm, 1.0F});
}

template <SoftmaxKind Kind>
bool lower_softmax(Lowering& lowering, const KernelCall& call) {
  const View input = call.tensor(0);
  const bool keeps_elements = input.dtype == call.result().dtype || call.result().dtype == DType::f32;
  if (!has_tuned_floats(call) || !keeps_elements || input.rank() == 0) return false;
  const std::int64_t dim = *call.arg("dim").get<std::int64_t>(), last = input.rank() - 1;
  if (Kind != SoftmaxKind::safe && input.strides[dim] >= 8) {
    add_strided_softmax(lowering, lowering.f32_operand(input), dim, call.result(), Kind == SoftmaxKind::logarithm);
    return true;
  }
  const View x = lowering.f32_operand(input.with_last(dim), last);
  Task task = row_task({lowering.f32_result(call.result().with_last(dim), last), x}, last, 0.6);
  task.kernel = [n = x.sizes.back(), result = matrix_of<float>(task.views[0]),
                 operand = matrix_of<const float>(task.views[1])](const Rows& rows) {
    rows.worker.kernels.softmax({rows.count, n, placed(operand, rows.data[1]), placed(result, rows.data[0])}, Kind);
    return Status();
  };
  lowering.add(std::move(task));
  return true;
}

float epsilon_of(const KernelCall& call) {
  return static_cast<float>(call.arg("eps").number().value_or(std::numeric_limits<float>::epsilon()));
}

template <bool Centres>
bool lower_layer_norm(Lowering& lowering, const KernelCall& call) {
  if (!has_tuned_floats(call) || call.results.size() > 1) return false;
  const std::int64_t first = call.result().rank() - std::ssize(call.arg("normalized_shape").items());
  std::vector<View> views{lowering.f32_result(call.result(), first), lowering.f32_operand(call.tensor(0), first)};
  std::array<std::size_t, 2> affine{};  // The views of the weight and the bias, or 0 for none.
  for (const std::size_t i : {0, 1}) {
    const std::optional<View> given = call.view(call.arg(i == 0 ? "weight" : "bias"));
    if (!given) continue;
    affine[i] = views.size();
    views.push_back(lowering.f32_operand(*given, 0).broadcast_to(call.result().sizes));
  }
  Task task = row_task(std::move(views), first, 0.3);
  const cpu::LayerNorm shape{.n = task.views[0].sizes.back(),
                             .x = matrix_of<const float>(task.views[1]),
                             .y = matrix_of<float>(task.views[0]),
                             .eps = epsilon_of(call),
                             .activation = kind_of(call.activation)};
  task.kernel = [shape, affine](const Rows& rows) {
    cpu::LayerNorm norm = shape;
    norm.m = rows.count;
    norm.y.data = rows.at(0);
    norm.x.data = rows.at(1);
    norm.weight.data = affine[0] ? rows.at(affine[0]) : nullptr;
    norm.bias.data = affine[1] ? rows.at(affine[1]) : nullptr;
    rows.worker.kernels.layer_norm(norm, Centres);
    return Status();
  };
  lowering.add(std::move(task));
  return true;
}

/// Batch, group and instance norm, which see their operand as [batch, groups, channels of a group, positions...].
class ChannelNorm {
 public:
  ChannelNorm(Lowering& lowering, const KernelCall& call, std::int64_t groups)
      : lowering_(lowering),
        call_(call),
        groups_(groups),
        x_(lowering.f32_operand(call.tensor(0)).unflattened(1, groups)) {}

  /// Returns an argument that has one element for each channel, in a shape that broadcasts to the operand.
  std::optional<View> per_channel(std::string_view name) const {
    std::optional<View> view = call_.view(call_.arg(name));
    if (view) view = view->unflattened(0, groups_).unsqueezed(0);
    while (view && view->rank() < x_.rank()) view = view->unsqueezed(view->rank());
    return view;
  }

  struct Statistics {
    View mean, variance;
    double count = 0;
  };

  Statistics measure(bool spans_batch) const {
    Dims dims(x_.sizes.size() - 2);
    std::iota(dims.begin(), dims.end(), 2);
    if (spans_batch) dims.insert(dims.begin(), 0);
    const View mean = lowering_.temporary(reduced(x_, dims).sizes), variance = lowering_.temporary(mean);
    const double count = static_cast<double>(x_.numel()) / static_cast<double>(mean.numel());
    add_reduction(lowering_, Fold::sum_of_squares, add_deviations(lowering_, x_, dims, mean), dims, variance, count);
    return {mean, variance, count};
  }

  void normalise(const Statistics& statistics) const {
    const View padded = lowering_.temporary(statistics.variance.sizes);
    View scale = lowering_.temporary(padded);
    lowering_.map(Formula::add, padded, {statistics.variance, epsilon_of(call_), 1.0F});
    lowering_.map(Formula::rsqrt, scale, {padded});
    if (const std::optional<View> weight = per_channel("weight")) {
      const View unweighted = scale;
      scale = lowering_.temporary(scale.narrowed(2, 0, x_.sizes[2]).sizes);
      lowering_.map(Formula::mul, scale, {unweighted, *weight});
    }
    const std::optional<View> bias = per_channel("bias");
    lowering_.map(Formula::normalise, call_.result().unflattened(1, groups_),
                  {x_, statistics.mean, scale, bias ? MapOperand(*bias) : 0.0F});
  }

 private:
  Lowering& lowering_;
  const KernelCall& call_;
  std::int64_t groups_;
  View x_;
};

/// Whether the call has only its main result, and each argument but the first has one element for each channel.
bool fits_channel_norm(const KernelCall& call) {
  if (!has_tuned_floats(call) || call.results.size() > 1 || call.result().rank() < 2) return false;
  return std::ranges::all_of(std::span(call.args).subspan(1), [&](const Arg& arg) {
    const std::optional<View> view = call.view(arg);
    return !view || view->sizes == Extents{call.result().sizes[1]};
  });
}

bool lower_group_norm(Lowering& lowering, const KernelCall& call) {
  if (!fits_channel_norm(call) || !call.arg("running_mean").is_none() || call.arg("use_input_stats") == false)
    return false;
  const ChannelNorm norm(lowering, call,
                         call.arg("num_groups").value_or(call.arg("group").value_or(call.result().sizes[1])));
  norm.normalise(norm.measure(false));
  return true;
}

bool lower_batch_norm(Lowering& lowering, const KernelCall& call) {
  if (!fits_channel_norm(call)) return false;
  const ChannelNorm norm(lowering, call, call.result().sizes[1]);
  const std::optional<View> mean = norm.per_channel("running_mean"), variance = norm.per_channel("running_var");
  if (call.arg("training") != true) {
    if (mean && variance) norm.normalise({*mean, *variance});
    return mean && variance;
  }
  const ChannelNorm::Statistics measured = norm.measure(true);
  norm.normalise(measured);
  // The functional form returns the new running statistics, which nothing reads here.
  if (call.op.name.ends_with("_functional")) return true;
  const auto momentum = static_cast<float>(*call.arg("momentum").number());
  const auto update = [&](const std::optional<View>& running, const View& own, double factor) {
    if (!running) return true;
    const View kept = lowering.temporary(own);
    lowering.map(Formula::mul, kept, {*running, 1 - momentum});
    lowering.map(Formula::add, *running, {kept, own, static_cast<float>(momentum * factor)});
    return has_distinct_elements(*running) && running->storage != call.tensor(0).storage;
  };
  return update(mean, measured.mean, 1) && update(variance, measured.variance, measured.count / (measured.count - 1));
}

}  // namespace

void add_tuned_norms(LowerTable& table) {
  table["softmax"] = table["_softmax"] = lower_softmax<SoftmaxKind::plain>;
  table["_safe_softmax"] = lower_softmax<SoftmaxKind::safe>;
  table["log_softmax"] = table["_log_softmax"] = lower_softmax<SoftmaxKind::logarithm>;
  table["layer_norm"] = table["native_layer_norm"] = lower_layer_norm<true>;
  table["rms_norm"] = lower_layer_norm<false>;
  for (const char* name : {"group_norm", "native_group_norm", "instance_norm"}) table[name] = lower_group_norm;
  table["batch_norm"] = lower_batch_norm;
  for (const std::string form : {"", "_no_training", "_functional"})
    table["_native_batch_norm_legit" + form] = lower_batch_norm;
}

}  // namespace weft::inline v1::detail
