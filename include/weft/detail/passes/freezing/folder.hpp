// Tools for the passes that fold constants: checking and evaluating a node, naming a new constant, and keeping to the
// budget for weights. With `Folder`, a pass evaluates a new weight inside its own rewrite, so that no intermediate
// value between the old weight and the new one is stored in the graph.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Returns whether all results of `node` are views with known layouts. Folding such a node only puts other layouts on
/// the bytes of its operand.
inline bool only_views(Node node) {
  const auto is_view = [](Value result) { return result.aliasing() == Aliasing::view && result.meta().layout; };
  return std::ranges::all_of(node.results(), is_view) && node.layout_use() != LayoutUse::opaque;
}

/// Checks whether a node on constants may be folded, however much room there is for its results. An error is the reason
/// why the node must stay in the graph. `rewriter` is a `Rewriter` or a `Rewrite`.
Status check_foldable(Node node, const auto& rewriter) {
  const auto is_narrow_matrix = [](Value value) {
    return (value.dtype() == DType::i8 || value.dtype() == DType::u8) && value.rank() > 1;
  };
  const bool dequantizes = node.has_role(OpRole::dequantize);
  for (std::size_t i = 0; is_floating(node.result().dtype()) && i < node.operand_count(); ++i) {
    // A back end looks for the widening of an 8-bit matrix, so that it can run the next layer in integers.
    if (node.access(i) != Access::metadata && (dequantizes || is_narrow_matrix(node.operand(i))))
      return unsupported("{} is quantised, and folding would store it as floats", describe(node.operand(i)));
  }
  return rewriter.may_fold(node);
}

/// Returns the data of each result of `node`. `evaluator` may be null, in which case only views can be evaluated.
inline Result<std::vector<Bytes>> evaluate_node(Node node, std::span<const Bytes> operands,
                                                const Evaluator* evaluator) {
  if (only_views(node)) return std::vector<Bytes>(node.result_count(), operands[0]);
  if (!evaluator) return unsupported("there is no evaluator");
  WEFT_ASSIGN(std::vector<Bytes> results, evaluator->evaluate(node, operands));
  if (results.size() != node.result_count()) return invalid("the evaluator gave {} results", results.size());
  return results;
}

inline bool has_static_results(Node node) {
  return std::ranges::all_of(node.results(),
                             [](Value result) { return result.is_tensor() && is_static(result.meta()); });
}

/// Adds a constant to the graph. It is contiguous if `meta` has no layout.
inline Value add_constant(Rewrite& rw, const std::string& name, TensorMeta meta, Bytes data) {
  if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
  return rw.constant(name, std::move(meta), std::move(data));
}

/// Once the name of a folded constant is longer than this, further folds do not extend it.
inline constexpr std::size_t max_name_length = 80;

/// Returns the qualified name of the weight that `value` is computed from, which is found by following first operands.
/// Returns "constant" if that path does not reach a graph input within `max_view_steps`.
inline std::string origin_name(Value value) {
  for (std::size_t i = 0; i < max_view_steps && value.producer().operand(0); ++i) value = value.producer().operand(0);
  return value.input() ? value.input()->target.substr(0, max_name_length) : "constant";
}

/// Caches the values that the rewrites of one pass evaluate repeatedly, such as the cast of a tensor that holds the
/// weights of all experts. Other values are not cached, so that the memory of old weights is released as they are
/// folded.
class SharedConstants {
 public:
  /// Returns the cached data of `value`, or no data if it is not cached.
  Bytes find(Value value) const {
    const auto found = entries_.find(value);
    // A rewrite may have changed the layout of a view since its data was cached.
    return found != entries_.end() && found->second.meta == value.meta() ? found->second.data : Bytes();
  }

  /// Records that `value` has been evaluated, and caches its data from the third time on.
  void note_computed(Value value, const Bytes& data) {
    constexpr std::uint8_t times_to_keep = 3;
    if (++times_[value] >= times_to_keep) entries_.insert_or_assign(value, Entry{value.meta(), data});
  }

 private:
  struct Entry {
    TensorMeta meta;
    Bytes data;
  };
  SideTable<ValueId, std::uint8_t> times_;
  std::map<ValueId, Entry> entries_;
};

/// Returns the reason to decline a fold that would add `bytes` to the weights when only `left` bytes may be added.
inline Error too_much_growth(double bytes, double left) {
  return unsupported("the weights would grow by {} bytes, and max_weight_growth leaves room for {}", bytes,
                     std::floor(left));
}

/// Tracks how many bytes a pass may still add to the graph's weights.
class WeightBudget {
 public:
  WeightBudget(const Graph& graph, double limit) : graph_(graph), limit_(limit) {}

  /// Takes `bytes` from the budget, or gives bytes back if the number is negative. If the budget is too small, it is
  /// left unchanged, and the error is the reason to decline.
  Status spend(double bytes) {
    if (!left_) left_ = limit_ - stored_bytes(graph_);
    if (const double room = std::max(*left_, 0.0); bytes > room) return too_much_growth(bytes, room);
    *left_ -= bytes;
    return {};
  }

 private:
  const Graph& graph_;
  double limit_;
  std::optional<double> left_;
};

/// Evaluates constant values within one rewrite.
class Folder {
 public:
  /// With `is_optional`, the folder declines the rewrite only if memory runs out.
  Folder(Rewrite& rw, const Evaluator* evaluator, SharedConstants& shared, bool is_optional = false)
      : rw_(rw), evaluator_(evaluator), shared_(shared), is_optional_(is_optional) {}

  /// Returns a new constant, called `name`, with the elements of `value`. The rewrite may itself have built `value`.
  ///
  /// Returns `value` unchanged if it is null or already a graph input. It is also returned unchanged if there is no
  /// evaluator, the evaluator lacks a kernel or a weight lacks data, and the host can then still fold it. Declines the
  /// rewrite if the evaluator fails in another way, or would have to evaluate an existing node that must not be folded.
  Value operator()(Value value, const std::string& name) {
    const Bytes data = rw_.ok() && value.producer() ? data_of(value) : Bytes();
    return data ? add_constant(rw_, name, value.meta(), data) : value;
  }

 private:
  /// The most visits to existing nodes that one rewrite may make. The limit keeps many users of one long constant
  /// computation from taking quadratic time.
  static constexpr std::size_t max_steps = 4096;

  /// Returns the data of `value` if it is available without evaluating anything, and otherwise no data.
  Bytes known(Value value) const {
    const auto found = computed_.find(value);
    return found != computed_.end() ? found->second : value.producer() ? shared_.find(value) : rw_.data(value);
  }

  /// Evaluates `wanted` and the values that it depends on, without recursion. Returns no data if that fails.
  Bytes data_of(Value wanted) {
    for (Values pending{wanted}; !pending.empty();) {
      const Node node = pending.back().producer();
      if (known(pending.back())) {
        pending.pop_back();
        continue;
      }
      if (!node || !rw_.is_constant(node) || !has_static_results(node) || !may_evaluate(node)) return {};

      const std::size_t waiting = pending.size();
      std::vector<Bytes> operands(node.operand_count());
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (node.access(i) == Access::metadata) continue;
        operands[i] = known(node.operand(i));
        if (!operands[i]) pending.push_back(node.operand(i));
      }
      if (pending.size() == waiting && !evaluate(node, operands)) return {};
    }
    return known(wanted);
  }

  /// Returns whether `node` may be evaluated. A node that this rewrite built always may. If an existing node may not,
  /// and there is an evaluator, the rewrite is declined.
  bool may_evaluate(Node node) {
    if (!node.is_placed()) return true;
    if (!evaluator_) return ++steps_ <= max_steps;
    const Status status =
        ++steps_ <= max_steps ? check_foldable(node, rw_) : unsupported("its constants take too many steps to compute");
    if (!status) decline(status.error());
    return static_cast<bool>(status);
  }

  bool evaluate(Node node, std::span<const Bytes> operands) {
    const Result<std::vector<Bytes>> results = evaluate_node(node, operands, evaluator_);
    if (!results) {
      if (results.error().kind != Error::Kind::unsupported) decline(results.error());
      return false;
    }
    for (std::size_t i = 0; i < results->size(); ++i) {
      computed_[node.result(i)] = (*results)[i];
      if (node.is_placed()) shared_.note_computed(node.result(i), (*results)[i]);
    }
    return true;
  }

  void decline(const Error& reason) {
    if (!is_optional_ || reason.kind == Error::Kind::out_of_memory) rw_.decline(reason);
  }

  Rewrite& rw_;
  const Evaluator* evaluator_;
  SharedConstants& shared_;
  bool is_optional_;
  std::map<ValueId, Bytes> computed_;
  std::size_t steps_ = 0;
};

/// The `Pass::fold` of the shipped passes.
inline Values fold_node(Node node, Rewrite& rw, const Evaluator* evaluator) {
  SharedConstants none;
  Folder folded(rw, evaluator, none, true);
  const std::string name = origin_name(node.result()) + "." + node.op().short_name();
  Values constants;
  for (const Value result : node.results()) {
    if (!constants.emplace_back(folded(result, name)).input()) return {};
  }
  return constants;
}

}  // namespace weft::inline v1::passes::detail
