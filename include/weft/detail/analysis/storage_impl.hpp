// The alias classes are a union-find forest over the values. Each class keeps its writers in graph order, so finding
// the next write is a binary search however many writers there are.
#pragma once

#include "weft/analysis/storage.hpp"
#include "weft/detail/analysis/aliasing.hpp"

namespace weft::inline v1 {

WEFT_INLINE StorageAnalysis::StorageAnalysis(const Graph& graph, bool inputs_may_overlap) {
  entries_[ValueId(graph.checkpoint().values)];  // Allocates the entries of all values at once.
  const Values inputs = graph.inputs();
  for (const Value input : inputs) add_input(input);
  join_tied_weights(inputs);
  if (inputs_may_overlap) join_inputs(inputs);
  // The writers are recorded last, when the classes are final, so that no lists of writers have to be merged.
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
    if (value) entries_[value].output_kinds |= bit_of(output.kind);
    if (value && output.kind != OutputKind::kept) class_of(value).facts.returned = true;
    if (output.target) class_of(output.target).facts.written_back = true;
  }
}

WEFT_INLINE ValueId StorageAnalysis::storage_of(ValueId value) const {
  while (const ValueId parent = entries_.get(value).parent) value = parent;
  return value;
}

WEFT_INLINE ValueId StorageAnalysis::origin_of(ValueId value) const {
  while (const ValueId next = entries_.get(value).origin) value = next;
  return value;
}

WEFT_INLINE Truth StorageAnalysis::overlap(Value a, Value b) const {
  const TensorMeta &x = a.meta(), &y = b.meta();
  if (!may_alias(a, b) || pass_helpers::is_empty(x) || pass_helpers::is_empty(y)) return Truth::no;
  if (origin_of(a) != origin_of(b)) return is_located(a) && is_located(b) ? Truth::no : Truth::unknown;
  if (entries_.get(origin_of(a)).placement == Placement::mixed) return Truth::unknown;
  if (pass_helpers::are_disjoint(x, y)) return Truth::no;
  return is_static(x) && is_static(y) && is_dense(x) && is_dense(y) ? Truth::yes : Truth::unknown;
}

WEFT_INLINE bool StorageAnalysis::coincide(Value a, Value b) const {
  return origin_of(a) == origin_of(b) && entries_.get(origin_of(a)).placement != Placement::mixed &&
         pass_helpers::same_elements(a.meta(), b.meta());
}

WEFT_INLINE void StorageAnalysis::add_input(Value input) {
  class_of(input).facts.external = true;
  class_of(input).read_inputs += input.data_use_count() > 0 ? 1 : 0;
  class_of(input).is_lazy |= input.input() && !input.input()->data && detail::is_complex(input);
}

WEFT_INLINE void StorageAnalysis::add_node(Node node) {
  join_aliases(node);
  add_writes(node);
}

WEFT_INLINE void StorageAnalysis::remove_node(Node node) {
  for (std::size_t i = 0; node.effects().writes && i < node.operand_count(); ++i) {
    if (const auto list = class_of(node.operand(i)).writers) writers_[list.index].erase(node);
  }
}

WEFT_INLINE void StorageAnalysis::add_replacement(Value replaced, Value replacement) {
  if (!replaced.type().has_storage()) return;
  const std::uint8_t output_kinds = std::exchange(entries_[replaced].output_kinds, 0);
  entries_[replacement].output_kinds |= output_kinds;
  const bool was_fresh = replaced.aliasing() == Aliasing::fresh;
  join(replaced, replacement, was_fresh);
  const ValueId from = origin_of(replaced), to = origin_of(replacement);
  if (from == to) return;
  if (was_fresh && from == replaced.id()) {
    entries_[from].origin = to;
  } else {
    entries_[from].placement = Placement::mixed;
  }
}

WEFT_INLINE const detail::OrderedNodes& StorageAnalysis::writers_of(Value value) const {
  static const detail::OrderedNodes none;
  const auto list = entries_.get(storage_of(value)).writers;
  return list ? writers_[list.index] : none;
}

/// Merges the classes of two values. `exact` says that the offsets of both values count from the same address.
WEFT_INLINE void StorageAnalysis::join(ValueId a, ValueId b, bool exact) {
  ValueId kept = storage_of(a), absorbed = storage_of(b);
  if (entries_.get(kept).rank < entries_.get(absorbed).rank) std::swap(kept, absorbed);
  entries_[kept].facts.inexact |= !exact;
  if (kept == absorbed) return;
  const Entry other = entries_.get(absorbed);
  entries_[absorbed].parent = kept;
  Entry& joined = entries_[kept];
  if (joined.rank == other.rank) ++joined.rank;
  joined.read_inputs += other.read_inputs;
  joined.is_lazy |= other.is_lazy;
  for (const auto fact : {&Facts::external, &Facts::returned, &Facts::written_back, &Facts::addressed, &Facts::inexact,
                          &Facts::reshaped}) {
    joined.facts.*fact |= other.facts.*fact;
  }
  if (joined.writers && other.writers)
    writers_[joined.writers.index].absorb(std::exchange(writers_[other.writers.index], {}));
  if (!joined.writers) joined.writers = other.writers;
}

/// Puts all inputs but the constants into one class. The weights are included because a caller could pass a weight, or
/// a view of a weight, as a user input.
WEFT_INLINE void StorageAnalysis::join_inputs(Values inputs) {
  std::erase_if(inputs, [](Value v) { return !v.type().has_storage() || v.input()->kind == InputKind::constant; });
  for (std::size_t i = 1; i < inputs.size(); ++i) tie(inputs[0], inputs[i], false);
}

/// Records that two values overlap although neither is a view of the other. `exact` is as for `join`.
WEFT_INLINE void StorageAnalysis::tie(ValueId first, ValueId second, bool exact) {
  join(first, second, exact);
  if (exact) {
    entries_[second].origin = origin_of(first);
  } else {
    for (const ValueId input : {first, second}) entries_[origin_of(input)].placement = Placement::unknown;
  }
}

/// Ties the inputs whose data overlap in memory.
WEFT_INLINE void StorageAnalysis::join_tied_weights(const Values& inputs) {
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

WEFT_INLINE void StorageAnalysis::join_aliases(Node node) {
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
    // A view with unknown strides still lies within the origin of its base, although its position there is unknown.
    if (exact || (result.aliasing() == Aliasing::view && !result.meta().layout)) {
      entries_[result].origin = origin_of(result.base());
    } else if (result.aliasing() != Aliasing::fresh) {
      entries_[result].placement = Placement::unknown;
    }
  }
  for (std::size_t i = 0; i < node.operand_count(); ++i) {
    if (anything) join_anything(node.operand(i));
    if (node.layout_use() == LayoutUse::addresses) class_of(node.operand(i)).facts.addressed = true;
  }
  if (!node.op().is_known() || node.op().lazy_results) add_hidden_effects(node);
}

/// Records what an unknown op, or an op with `lazy_results`, may do that the aliasing of its results does not show.
WEFT_INLINE void StorageAnalysis::add_hidden_effects(Node node) {
  Values operands = node.operands();
  std::erase_if(operands, [](Value operand) { return !operand.type().has_storage(); });
  // An op such as `set_data` has no result, and still makes one operand share the memory of another.
  for (std::size_t i = 1, count = detail::may_reshape(node) ? operands.size() : 0; i < count; ++i)
    tie(operands[0], operands[i], false);
  const bool is_lazy = node.op().lazy_results || std::ranges::any_of(operands, detail::is_complex);
  for (const Value result : node.results()) class_of(result).is_lazy |= is_lazy || detail::is_complex(result);
}

WEFT_INLINE void StorageAnalysis::add_writes(Node node) {
  const bool reshapes = detail::may_reshape(node);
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

}  // namespace weft::inline v1
