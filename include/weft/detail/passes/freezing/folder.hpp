// Evaluates constants for a pass, inside its rewrite, so that no step between the old weight and the new one is stored.
#pragma once

#include "weft/detail/passes/helpers/common.hpp"

namespace weft::inline v1::passes::detail {

/// Such a node's results are other layouts on its operand's bytes.
inline bool only_views(Node node) {
  const auto is_view = [](Value result) { return result.aliasing() == Aliasing::view && result.meta().layout; };
  return std::ranges::all_of(node.results(), is_view) && node.layout_use() != LayoutUse::opaque;
}

/// An error says why a node on constants must stay in the graph, whatever room there is for its results.
/// `rewriter` is a `Rewriter` or a `Rewrite`.
Status check_foldable(Node node, const auto& rewriter) {
  const auto is_narrow_matrix = [](Value value) {
    return (value.dtype() == DType::i8 || value.dtype() == DType::u8) && value.rank() > 1;
  };
  for (std::size_t i = 0; is_floating(node.result().dtype()) && i < node.operand_count(); ++i) {
    // A back end looks for this step, to run the layer after it in integers.
    if (node.access(i) != Access::metadata && is_narrow_matrix(node.operand(i)))
      return unsupported("{} is quantised, and stays so", describe(node.operand(i)));
  }
  return rewriter.may_fold(node);
}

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

inline Value add_constant(Rewrite& rw, const std::string& name, TensorMeta meta, Bytes data) {
  if (!meta.layout) meta.layout = contiguous_layout(meta.sizes);
  return rw.constant(name, std::move(meta), std::move(data));
}

/// Past this, the name of a folded constant stops growing.
inline constexpr std::size_t long_name = 80;

/// The qualified name of the first weight that went into a constant.
inline std::string origin_name(Value value) {
  for (std::size_t i = 0; i < max_view_steps && value.producer() && value.producer().operand_count() > 0; ++i)
    value = value.producer().operand(0);
  return value.input() ? value.input()->target.substr(0, long_name) : "constant";
}

/// What the rewrites of one pass keep asking for, such as the cast of a tensor that holds the weights of all experts.
/// The rest is not kept, so that old weights can go as they are folded.
class SharedConstants {
 public:
  Bytes find(Value value) const {
    const auto found = entries_.find(value);
    // A rewrite may since have given a view another layout.
    return found != entries_.end() && found->second.meta == value.meta() ? found->second.data : Bytes();
  }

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

inline Error too_much_growth(double bytes, double left) {
  return unsupported("the weights would grow by {} bytes, and max_weight_growth leaves room for {}", bytes,
                     std::floor(left));
}

/// What a pass may still add to the graph's weights.
class WeightBudget {
 public:
  WeightBudget(const Graph& graph, double limit) : graph_(graph), limit_(limit) {}

  double left() {
    if (!left_) left_ = limit_ - stored_bytes(graph_);
    return std::max(*left_, 0.0);
  }

  /// `bytes` may be negative. An error is the reason to decline.
  Status spend(double bytes) {
    if (bytes > left()) return too_much_growth(bytes, left());
    left_ = left_.value_or(0) - bytes;
    return {};
  }

 private:
  const Graph& graph_;
  double limit_;
  std::optional<double> left_;
};

class Folder {
 public:
  Folder(Rewrite& rw, const Evaluator* evaluator, SharedConstants& shared)
      : rw_(rw), evaluator_(evaluator), shared_(shared) {}

  /// A constant input with the elements of `value`, which may be staged. If the evaluator lacks a kernel or a weight
  /// lacks data, it is `value` itself, which the host can still fold. If a node of the graph that it needs must stay as
  /// it is, the rewrite is declined.
  Value operator()(Value value, const std::string& name) {
    const Bytes data = rw_.ok() && value.producer() ? data_of(value) : Bytes();
    return data ? add_constant(rw_, name, value.meta(), data) : value;
  }

 private:
  /// The most placed nodes that one rewrite may visit. The limit keeps many users of one long constant computation
  /// from taking quadratic time.
  static constexpr std::size_t max_steps = 4096;

  Bytes known(Value value) const {
    const auto found = computed_.find(value);
    return found != computed_.end() ? found->second : value.producer() ? shared_.find(value) : rw_.data(value);
  }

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

  bool may_evaluate(Node node) {
    if (!node.is_placed()) return true;
    if (!evaluator_) return ++steps_ <= max_steps;
    const Status status =
        ++steps_ <= max_steps ? check_foldable(node, rw_) : unsupported("its constants take too many steps to compute");
    if (!status) rw_.decline(status.error());
    return static_cast<bool>(status);
  }

  bool evaluate(Node node, std::span<const Bytes> operands) {
    const Result<std::vector<Bytes>> results = evaluate_node(node, operands, evaluator_);
    if (!results) {
      if (results.error().kind != Error::Kind::unsupported) rw_.decline(results.error());
      return false;
    }
    for (std::size_t i = 0; i < results->size(); ++i) {
      computed_[node.result(i)] = (*results)[i];
      if (node.is_placed()) shared_.note_computed(node.result(i), (*results)[i]);
    }
    return true;
  }

  Rewrite& rw_;
  const Evaluator* evaluator_;
  SharedConstants& shared_;
  std::map<ValueId, Bytes> computed_;
  std::size_t steps_ = 0;
};

}  // namespace weft::inline v1::passes::detail
