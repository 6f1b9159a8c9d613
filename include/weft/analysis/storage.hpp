// Which values may share memory, and who writes it.
//
// Values fall into classes by union-find: a view joins its base, tied weights join each other, and an unknown op
// joins all that it touches. Two classes never share a byte. Each keeps its writers in graph order, so asking for
// the next write is a binary search however many there are.
//
// Within a class, a value has an origin: the input or result of which it surely is a view. Values of one origin compare
// by their offsets. Two origins share no byte either, unless one of them may itself be a view of something.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/detail/analysis/ordered_nodes.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

/// Whether nothing may move across the node, because its op says so or because it may change global state, such as grad
/// mode or the level of `vmap`. An unknown op without tensors can have no other purpose, bar ATen's checks of sizes.
inline bool is_barrier(Node node) {
  if (node.op().is_known() || !node.effects().ordered) return node.op().barrier;
  const auto is_data = [checks_sizes = node.op().name.starts_with("aten.")](Value value) {
    return value.is_tensor() || (checks_sizes && !value.type().has_storage());
  };
  return std::ranges::none_of(node.operands(), is_data) && std::ranges::none_of(node.results(), &Value::is_tensor);
}

class StorageAnalysis {
 public:
  /// What is true of some value of a class.
  struct Facts {
    bool external = false;      ///< It is an input, a weight or a constant, so it outlives a call.
    bool returned = false;      ///< It is an output.
    bool written_back = false;  ///< It is the target of a mutation output.
    bool addressed = false;     ///< It is given to an op with `LayoutUse::addresses`.
    bool inexact = false;       ///< Its offset does not count from the same place as the others'.
    bool reshaped = false;      ///< An unknown op writes it, and so may change its sizes and strides, as `t_` does.
  };

  /// Distinct user inputs are taken not to overlap, unless `inputs_may_overlap`.
  explicit StorageAnalysis(const Graph& graph, bool inputs_may_overlap = false) {
    classes_[ValueId(graph.checkpoint().values)];  // Room for all at once.
    const Values inputs = graph.inputs();
    for (const Value input : inputs) add_input(input);
    join_tied_weights(inputs);
    if (inputs_may_overlap) join_inputs(inputs);
    // Writers come last, when the classes are final, so that no lists have to be merged.
    std::vector<Node> with_effects;
    for (Node node = graph.first_node(); node; node = node.next()) {
      join_aliases(node);
      if (node.effects().any()) with_effects.push_back(node);
    }
    for (const Node node : with_effects) {
      add_writes(node);
      if (is_barrier(node)) barriers_.insert(node);
    }
    for (const Output& output : graph.outputs()) {
      const Value value = output.value.value_or(Value());
      if (value) classes_[value].output_kinds |= bit_of(output.kind);
      if (value && output.kind != OutputKind::kept) class_of(value).facts.returned = true;
      if (output.target) class_of(output.target).facts.written_back = true;
    }
  }

  /// One value that stands for the whole class.
  ValueId storage_of(ValueId value) const {
    while (const ValueId parent = classes_.get(value).parent) value = parent;
    return value;
  }

  bool may_alias(Value a, Value b) const { return storage_of(a) == storage_of(b); }
  const Facts& facts(Value value) const { return classes_.get(storage_of(value)).facts; }

  /// Whether some value of the class may have the conjugate or negative bit, or be a zero tensor. A copy has neither.
  bool may_be_lazy(Value value) const { return classes_.get(storage_of(value)).is_lazy; }
  /// Whether this very tensor is an output of that kind.
  bool is_output(Value value, OutputKind kind) const { return (classes_.get(value).output_kinds & bit_of(kind)) != 0; }

  /// How many inputs of the class were read by something when they were added.
  std::size_t read_input_count(Value value) const { return classes_.get(storage_of(value)).read_inputs; }

  /// Whether any node writes anything.
  bool has_writers() const { return !writers_.empty(); }
  /// The nodes that may write the value's storage, in order. The list is made on demand, so this is not for several
  /// threads at once, and between edits `first_writer` is far cheaper.
  const std::vector<Node>& writers(Value value) const { return writers_of(value).list(); }
  bool is_written(Value value) const { return facts(value).written_back || !writers_of(value).empty(); }

  /// The first node that may write the value's storage, from `from` on and before `until`. Null `from` is the end
  /// of the graph, and so is null `until`.
  Node first_writer(Value value, Node from, Node until = {}) const { return writers_of(value).first(from, until); }

  /// The same for barriers.
  Node first_barrier(Node from, Node until = {}) const { return barriers_.first(from, until); }

  /// The value of which this one surely is a view, and from whose storage its offset counts; or itself.
  ValueId origin_of(ValueId value) const {
    while (const ValueId next = classes_.get(value).origin) value = next;
    return value;
  }

  /// Whether its origin is a new tensor, or an input that shares no memory with another origin.
  bool is_located(Value value) const { return classes_.get(origin_of(value)).whereabouts == Whereabouts::own; }

  /// Whether two tensors have a byte in common, judged by the ranges that they span.
  Truth overlap(Value a, Value b) const {
    const TensorMeta &x = a.meta(), &y = b.meta();
    if (!may_alias(a, b) || detail::is_empty(x) || detail::is_empty(y)) return Truth::no;
    if (origin_of(a) != origin_of(b)) return is_located(a) && is_located(b) ? Truth::no : Truth::unknown;
    if (classes_.get(origin_of(a)).whereabouts == Whereabouts::lost) return Truth::unknown;
    if (detail::are_apart(x, y)) return Truth::no;
    return is_static(x) && is_static(y) && is_dense(x) && is_dense(y) ? Truth::yes : Truth::unknown;
  }

  /// Whether two tensors surely are the same elements of one storage, in the same order.
  bool coincide(Value a, Value b) const {
    return origin_of(a) == origin_of(b) && classes_.get(origin_of(a)).whereabouts != Whereabouts::lost &&
           detail::same_elements(a.meta(), b.meta());
  }

  // Keeping up with edits. Classes only ever grow, which errs on the safe side.

  void add_input(Value input) {
    class_of(input).facts.external = true;
    class_of(input).read_inputs += input.data_use_count() > 0 ? 1 : 0;
    class_of(input).is_lazy |= input.input() && !input.input()->data && is_complex(input);
  }

  /// For a node that has just been placed.
  void add_node(Node node) {
    join_aliases(node);
    add_writes(node);
  }

  /// For a node that is about to be erased.
  void remove_node(Node node) {
    for (std::size_t i = 0; node.effects().writes && i < node.operand_count(); ++i) {
      if (const auto list = class_of(node.operand(i)).writers) writers_[list.index].erase(node);
    }
  }

  /// The views of `replaced` now view `replacement`.
  void add_replacement(Value replaced, Value replacement) {
    if (!replaced.type().has_storage()) return;
    const std::uint8_t output_kinds = std::exchange(classes_[replaced].output_kinds, 0);
    classes_[replacement].output_kinds |= output_kinds;
    const bool was_fresh = replaced.aliasing() == Aliasing::fresh;
    join(replaced, replacement, was_fresh);
    const ValueId from = origin_of(replaced), to = origin_of(replacement);
    if (from == to) return;
    if (was_fresh && from == replaced.id()) {
      classes_[from].origin = to;
    } else {
      classes_[from].whereabouts = Whereabouts::lost;
    }
  }

 private:
  enum class Whereabouts : std::uint8_t {
    own,
    vague,  ///< It may lie anywhere in another origin of its class.
    lost,   ///< And some of its views have moved to one.
  };

  /// The first six are of a class, and the others of one value.
  struct Class {
    ValueId parent{};
    std::uint32_t size = 1, read_inputs = 0;
    Id<detail::OrderedNodes> writers{};
    Facts facts{};
    bool is_lazy = false;
    Whereabouts whereabouts = Whereabouts::own;
    std::uint8_t output_kinds = 0;
    ValueId origin{};
  };

  static bool is_complex(Value value) { return value.dtype() >= DType::c32 && value.dtype() <= DType::c128; }

  /// An unknown op that may write whatever it is given may also change a tensor's sizes, strides and storage.
  static bool may_reshape(Node node) {
    const auto takes_anything = [](const Param& param) { return param.written && param.kind == Param::Kind::any; };
    return !node.op().is_known() && std::ranges::any_of(node.op().params, takes_anything);
  }

  static std::uint8_t bit_of(OutputKind kind) { return static_cast<std::uint8_t>(1 << static_cast<int>(kind)); }

  const detail::OrderedNodes& writers_of(Value value) const {
    static const detail::OrderedNodes none;
    const auto list = classes_.get(storage_of(value)).writers;
    return list ? writers_[list.index] : none;
  }

  Class& class_of(ValueId value) { return classes_[storage_of(value)]; }

  void join(ValueId a, ValueId b, bool exact) {
    ValueId kept = storage_of(a), absorbed = storage_of(b);
    if (classes_.get(kept).size < classes_.get(absorbed).size) std::swap(kept, absorbed);
    classes_[kept].facts.inexact |= !exact;
    if (kept == absorbed) return;
    const Class other = classes_.get(absorbed);
    classes_[absorbed].parent = kept;
    Class& joined = classes_[kept];
    joined.size += other.size;
    joined.read_inputs += other.read_inputs;
    joined.is_lazy |= other.is_lazy;
    for (const auto fact : {&Facts::external, &Facts::returned, &Facts::written_back, &Facts::addressed,
                            &Facts::inexact, &Facts::reshaped}) {
      joined.facts.*fact |= other.facts.*fact;
    }
    if (joined.writers && other.writers)
      writers_[joined.writers.index].absorb(std::exchange(writers_[other.writers.index], {}));
    if (!joined.writers) joined.writers = other.writers;
  }

  /// A caller could pass a weight, or a view of one, as an input, so all but constants join.
  void join_inputs(Values inputs) {
    std::erase_if(inputs, [](Value v) { return !v.type().has_storage() || v.input()->kind == InputKind::constant; });
    for (std::size_t i = 1; i < inputs.size(); ++i) tie(inputs[0], inputs[i], false);
  }

  void tie(ValueId first, ValueId second, bool exact) {
    join(first, second, exact);
    if (exact) {
      classes_[second].origin = origin_of(first);
    } else {
      for (const ValueId input : {first, second}) classes_[origin_of(input)].whereabouts = Whereabouts::vague;
    }
  }

  void join_tied_weights(const Values& inputs) {
    struct Extent {
      std::uintptr_t start, end;
      ValueId weight;
    };
    std::vector<Extent> extents;
    for (const Value input : inputs) {
      const Bytes& data = input.input()->data;
      const auto start = reinterpret_cast<std::uintptr_t>(data.data());
      if (data.size() > 0) extents.push_back({start, start + data.size(), input});
    }
    if (!std::ranges::is_sorted(extents, {}, &Extent::start)) std::ranges::sort(extents, {}, &Extent::start);
    for (std::size_t i = 1; i < extents.size(); ++i) {
      const Extent& previous = extents[i - 1];
      if (extents[i].start < previous.end) tie(previous.weight, extents[i].weight, previous.start == extents[i].start);
      extents[i].end = std::max(extents[i].end, previous.end);
    }
  }

  void join_aliases(Node node) {
    ValueId anything;
    const auto join_anything = [&](Value value) {
      if (!anything) anything = value;
      if (value.type().has_storage()) join(anything, value, false);
    };
    for (std::size_t i = 0; i < node.result_count(); ++i) {
      const Value result = node.result(i);
      if (result.aliasing() == Aliasing::anything) join_anything(result);
      const bool exact = result.aliasing() == Aliasing::view && node.layout_use() != LayoutUse::opaque &&
                         result.meta().layout && result.base().meta().layout;
      if (result.base()) join(result.base(), result, exact);
      // Strides that are not known leave open where in its origin a view lies, but not that it lies there.
      if (exact || (result.aliasing() == Aliasing::view && !result.meta().layout)) {
        classes_[result].origin = origin_of(result.base());
      } else if (result.aliasing() != Aliasing::fresh) {
        classes_[result].whereabouts = Whereabouts::vague;
      }
    }
    for (std::size_t i = 0; i < node.operand_count(); ++i) {
      if (anything) join_anything(node.operand(i));
      if (node.layout_use() == LayoutUse::addresses) class_of(node.operand(i)).facts.addressed = true;
    }
    if (!node.op().is_known() || node.op().lazy_results) add_hidden_effects(node);
  }

  void add_hidden_effects(Node node) {
    Values operands = node.operands();
    std::erase_if(operands, [](Value operand) { return !operand.type().has_storage(); });
    // `set_data` has no result, and still leaves one operand in the memory of another.
    for (std::size_t i = 1, count = may_reshape(node) ? operands.size() : 0; i < count; ++i)
      tie(operands[0], operands[i], false);
    const bool is_lazy = node.op().lazy_results || std::ranges::any_of(operands, is_complex);
    for (const Value result : node.results()) class_of(result).is_lazy |= is_lazy || is_complex(result);
  }

  void add_writes(Node node) {
    const bool reshapes = may_reshape(node);
    for (std::size_t i = 0; node.effects().writes && i < node.operand_count(); ++i) {
      if (node.access(i) != Access::write) continue;
      class_of(node.operand(i)).facts.reshaped |= reshapes;
      auto& list = class_of(node.operand(i)).writers;
      if (!list) {
        list = Id<detail::OrderedNodes>(writers_.size());
        writers_.emplace_back();
      }
      writers_[list.index].insert(node);
    }
  }

  SideTable<ValueId, Class> classes_;
  std::vector<detail::OrderedNodes> writers_;
  detail::OrderedNodes barriers_;
};

}  // namespace weft::inline v1
