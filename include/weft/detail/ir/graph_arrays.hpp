// The storage behind a `Graph`: arrays of nodes, values and uses that refer to each other by index. The placed nodes
// form a doubly linked list in program order. The uses of each value form a doubly linked list too.
#pragma once

#include "weft/detail/support/interner.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

using UseId = Id<Use>;

/// Gives a container the `hash()` that `Interner` needs.
template <class T>
struct Hashed {
  T content;

  bool operator==(const Hashed&) const = default;
  std::size_t hash() const {
    std::size_t seed = 0;
    for (const auto& item : content) seed = mix(seed, hash_item(item));
    return seed;
  }

 private:
  static std::size_t hash_item(const Arg& arg) { return arg.hash(); }
  static std::size_t hash_item(const Metadata::value_type& entry) { return hash_text(entry.second); }
  static std::size_t hash_item(const Source& source) {
    return mix(mix(hash_text(source.file), hash_text(source.module)), static_cast<std::size_t>(source.line));
  }
};

struct NodeData {
  const OpDef* op = nullptr;
  /// Increases in program order, so that comparing two labels orders two nodes. It is 0 while the node is not placed.
  std::uint64_t label = 0;
  std::uint64_t tag = 0;
  std::uint32_t args = 0, location = 0, metadata = 0;
  std::uint32_t first_operand = 0, operand_count = 0;
  std::uint32_t first_result = 0, result_count = 0, read_result_count = 0;
  NodeId previous{}, next{};
  Effects effects{};
  LayoutUse layout_use = LayoutUse::inferred;
  /// Distinguishes a node that has been erased from a node that has not been placed yet.
  bool is_erased = false;
};

struct ValueData {
  std::uint64_t tag = 0;
  std::uint32_t name = 0, type = 0;
  NodeId producer{};
  /// For a graph input, its position among the inputs. For a view, the position of its base among the producer's
  /// operands.
  std::uint32_t index = 0;
  UseId first_use{};
  std::uint32_t use_count = 0, data_use_count = 0;
  Aliasing aliasing = Aliasing::fresh;
};

struct UseData {
  ValueId value{};
  NodeId user{};
  std::uint32_t index = 0;
  Access access = Access::read;
  UseId previous{}, next{};
};

struct InputData {
  Input input;
  ValueId value;  // Null once the input has been erased.
};

struct OutputData {
  Arg literal{};
  UseId use{}, target{};
  OutputKind kind = OutputKind::user;
  Metadata metadata{};
};

struct GraphData {
  const Context* context = nullptr;
  std::shared_ptr<SymbolTable> symbols;

  std::vector<NodeData> nodes;
  std::vector<ValueData> values;
  std::vector<UseData> uses;
  std::deque<InputData> inputs;
  std::vector<OutputData> outputs;
  /// Entry 0 is the empty name.
  std::deque<std::string> names{1};
  NodeId first, last;
  std::size_t placed_count = 0;
  /// The numbers of placed nodes that write, and that have rewritable subgraphs. Most graphs have neither kind of node,
  /// and a count of 0 spares a search.
  std::size_t writer_count = 0, region_count = 0;

  // Models repeat themselves, so these are interned. Entry 0 of `locations` and of `node_metadata` is empty.
  Interner<Type> types;
  Interner<Hashed<std::vector<Arg>>> arg_lists;
  Interner<Hashed<Location>> locations;
  Interner<Hashed<Metadata>> node_metadata;
  std::map<std::string, std::shared_ptr<const OpDef>> unknown_ops;

  Metadata metadata;
  std::map<std::string, Bytes> attachments;
  /// The first error from an edit that returns no status of its own. `Graph::status` reports this error.
  Status status;

  static GraphData& of(Graph& graph) { return *graph.data_; }

  NodeData& operator[](NodeId id) { return nodes[id.index]; }
  ValueData& operator[](ValueId id) { return values[id.index]; }
  UseData& operator[](UseId id) { return uses[id.index]; }
  const NodeData& operator[](NodeId id) const { return nodes[id.index]; }
  const ValueData& operator[](ValueId id) const { return values[id.index]; }
  const UseData& operator[](UseId id) const { return uses[id.index]; }

  std::uint32_t add_name(std::string name) {
    if (name.empty()) return 0;
    names.push_back(std::move(name));
    return static_cast<std::uint32_t>(names.size() - 1);
  }

  UseId operand_use(NodeId node, std::size_t index) const { return UseId((*this)[node].first_operand + index); }

  void link_use(UseId id) {
    UseData& use = (*this)[id];
    ValueData& value = (*this)[use.value];
    use.previous = {};
    use.next = value.first_use;
    if (use.next) (*this)[use.next].previous = id;
    value.first_use = id;
    ++value.use_count;
    if (use.access == Access::metadata) return;
    if (++value.data_use_count == 1 && value.producer) ++(*this)[value.producer].read_result_count;
  }

  void unlink_use(UseId id) {
    const UseData& use = (*this)[id];
    ValueData& value = (*this)[use.value];
    (use.previous ? (*this)[use.previous].next : value.first_use) = use.next;
    if (use.next) (*this)[use.next].previous = use.previous;
    --value.use_count;
    if (use.access == Access::metadata) return;
    if (--value.data_use_count == 0 && value.producer) --(*this)[value.producer].read_result_count;
  }

  void redirect(UseId use, ValueId to) {
    unlink_use(use);
    (*this)[use].value = to;
    link_use(use);
  }

  /// Places the node `id` before `next`, or last if `next` is null.
  void link_node(NodeId id, NodeId next) {
    const NodeId previous = next ? (*this)[next].previous : last;
    (*this)[id].previous = previous;
    (*this)[id].next = next;
    (*this)[id].is_erased = false;
    (previous ? (*this)[previous].next : first) = id;
    (next ? (*this)[next].previous : last) = id;
    ++placed_count;
    writer_count += (*this)[id].effects.writes ? 1 : 0;
    region_count += (*this)[id].op->rewritable_subgraphs ? 1 : 0;
    assign_label(id, previous ? (*this)[previous].label : 0);
  }

  void unlink_node(NodeId id) {
    NodeData& node = (*this)[id];
    (node.previous ? (*this)[node.previous].next : first) = node.next;
    (node.next ? (*this)[node.next].previous : last) = node.previous;
    node.label = 0;
    node.is_erased = true;
    --placed_count;
    writer_count -= node.effects.writes ? 1 : 0;
    region_count -= node.op->rewritable_subgraphs ? 1 : 0;
  }

 private:
  /// Labels a newly placed node, whose predecessor has the label `floor`. This is Dietz and Sleator's order
  /// maintenance: find the shortest run of n nodes, starting at `id`, that has room for n² labels, and space those
  /// nodes evenly. An insertion relabels O(log n) nodes, amortised, wherever the insertions fall.
  void assign_label(NodeId id, std::uint64_t floor) {
    constexpr std::uint64_t spacing = std::uint64_t{1} << 31;
    std::uint64_t count = 1;
    NodeId end = (*this)[id].next;
    for (; end && (*this)[end].label - floor <= (count + 1) * (count + 1); end = (*this)[end].next) ++count;
    const std::uint64_t step = end ? ((*this)[end].label - floor) / (count + 1) : spacing;
    for (NodeId node = id; node != end; node = (*this)[node].next) (*this)[node].label = floor += step;
  }
};

}  // namespace weft::inline v1::detail
