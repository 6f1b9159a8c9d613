// Writes a graph in Graphviz's DOT language, for `to_dot`.
#pragma once

#include "weft/detail/ir/fused.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/ir/dot.hpp"

namespace weft::inline v1::detail {

/// Quotes `text` as a DOT string that is shown literally. Graphviz would otherwise expand HTML entities and backslash
/// escapes.
inline std::string dot_label(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    if (c == '&') {
      out += "&amp;";
    } else if (c == '\n') {
      out += "\\n";
    } else {
      out += static_cast<unsigned char>(c) < 0x20 ? ' ' : c;
    }
  }
  return out + '"';
}

/// Returns the common prefix and the common suffix of two names with a star between them, as in "towers.*.weight".
inline std::string common_pattern(const std::string& a, const std::string& b) {
  if (a == b) return a;
  const auto is_continuation = [](char c) { return (c & 0xc0) == 0x80; };  // A non-first byte of UTF-8.
  auto head = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  while (head > 0 && (is_digit(a[head - 1]) || is_continuation(a[head]))) --head;
  auto tail = static_cast<std::size_t>(std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
  tail = std::min(tail, std::min(a.size(), b.size()) - head);
  while (tail > 0 && (is_digit(a[a.size() - tail]) || is_continuation(a[a.size() - tail]))) --tail;
  return a.substr(0, head) + "*" + a.substr(a.size() - tail);
}

class DotWriter {
 public:
  DotWriter(const Graph& graph, DotOptions options) {
    for (const Value input : graph.inputs()) {
      if (is_weight(input)) continue;
      std::string stem = input.name();
      std::erase_if(stem, is_digit);
      item_of_[input] = add({.title = input.name(), .style = ellipse, .type = shown_type(input)}, stem);
    }
    first_node_ = items_.size();
    for (Node node = graph.first_node(); node; node = node.next()) add_node(node);
    first_output_ = items_.size();
    for (const Output& output : graph.outputs()) {
      if (output.kind == OutputKind::kept || !output.value.get<Value>()) continue;
      const std::string kind = output.target ? "mutate" : "output";
      Item item{.title = output.target ? "mutate " + output.target.name() : kind, .style = ellipse};
      read(item, *output.value.get<Value>());
      add(std::move(item), kind);
    }
    if (options.collapses_siblings) collapse();
  }

  std::string text() const {
    std::string out =
        "digraph weft {\n  ranksep=0.3;\n  node [shape=box, fontname=\"Helvetica\", fontsize=11, "
        "margin=\"0.15,0.08\"];\n";
    std::set<std::pair<std::size_t, std::size_t>> edges;
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const Item& item = items_[i];
      if (item.box == i) {
        out += fmt::format("  {} [label={}{}{}];\n", id(i), dot_label(label(item)), item.style,
                           item.count == 1         ? ""
                           : item.style == ellipse ? ", peripheries=2"
                                                   : ", shape=box3d");
      }
      for (const std::size_t source : item.sources) {
        if (edges.emplace(items_[source].box, item.box).second) out += fmt::format("  {} -> {};\n", id(source), id(i));
      }
    }
    return out + "}\n";
  }

 private:
  static constexpr std::string_view ellipse = ", shape=ellipse",
                                    fused = R"(, style=filled, fillcolor="#ffe2a8", penwidth=2)";

  struct Weight {
    std::string name, type;
  };

  /// An input, a node or an output.
  struct Item {
    std::string title{};
    std::string_view style{};
    std::string type{};
    std::vector<Weight> weights{};
    std::vector<std::size_t> sources{};
    /// The index of the first item of the same kind. See `add`.
    std::size_t kind = 0;
    /// The index of the item in whose box this item is drawn: its own index, unless it has been collapsed.
    std::size_t box = 0;
    std::size_t count = 1;
    bool types_differ = false;
  };

  std::string id(std::size_t item) const {
    const std::size_t box = items_[item].box;
    return box >= first_output_ ? fmt::format("o{}", box - first_output_)
                                : fmt::format("{}{}", box < first_node_ ? 'i' : 'n', box);
  }

  static bool is_weight(Value value) { return value.input() && value.input()->kind != InputKind::user; }

  static std::string shown_type(Value value) {
    return value.is_tensor() ? to_string(value.dtype()) + to_string(value.sizes()) : to_string(value.type());
  }

  /// Returns the number of calls that were fused into `node`, or 0 if the node does not come from a fusion.
  static std::size_t member_count(Node node) {
    if (const std::size_t listed = grouped_member_count(node); listed > 0) return listed;
    const auto mark = node.metadata().find(fused_mark);
    return mark == node.metadata().end() ? 0 : Scanner(mark->second).number<std::size_t>();
  }

  void read(Item& item, Value operand) const {
    if (is_weight(operand)) return item.weights.push_back({operand.input()->target, shown_type(operand)});
    item.sources.push_back(item_of_.get(operand));
  }

  void add_node(Node node) {
    const std::size_t members = member_count(node);
    Item item{.title = node.op().name, .style = members > 0 ? fused : ""};
    if (members > 0) item.title += fmt::format(" ({} fused)", members);
    if (node.result_count() > 0) item.type = shown_type(node.result());
    if (node.result_count() > 1) item.type += fmt::format(" and {} more", node.result_count() - 1);
    for (const Value operand : node.operands()) read(item, operand);
    const std::string signature = fmt::format("{} {}", item.title, item.weights.size());
    const std::size_t index = add(std::move(item), signature);
    for (const Value result : node.results()) item_of_[result] = index;
  }

  /// Adds an item, and returns its index. Two items are of the same kind if they have the same signature and their
  /// sources are of the same kinds. Items of one kind therefore cannot depend on each other.
  std::size_t add(Item item, const std::string& signature) {
    std::vector<std::size_t> source_kinds;
    source_kinds.reserve(item.sources.size());
    for (const std::size_t source : item.sources) source_kinds.push_back(items_[source].kind);
    item.box = items_.size();
    item.kind = kinds_.try_emplace({signature, std::move(source_kinds)}, item.box).first->second;
    items_.push_back(std::move(item));
    return items_.size() - 1;
  }

  /// Draws the items of a kind in one box, if there are three or more of them.
  void collapse() {
    std::vector<std::size_t> counts(items_.size());
    for (const Item& item : items_) ++counts[item.kind];
    for (Item& item : items_) {
      if (counts[item.kind] < 3 || item.kind == item.box) continue;
      Item& first = items_[item.box = item.kind];
      ++first.count;
      first.title = common_pattern(first.title, item.title);
      first.types_differ |= first.type != item.type;
      for (std::size_t i = 0; i < std::min(first.weights.size(), item.weights.size()); ++i)
        merge(first.weights[i], item.weights[i]);
    }
  }

  static void merge(Weight& first, const Weight& other) {
    first.name = common_pattern(first.name, other.name);
    if (first.type != other.type) first.type.clear();
  }

  static std::string label(const Item& item) {
    constexpr std::size_t max_weights = 4;
    std::string text = item.count == 1 ? item.title : fmt::format("{} × {}", item.count, item.title);
    if (!item.type.empty()) text += "\n" + item.type + (item.types_differ ? ", or other shapes" : "");
    if (item.weights.size() > max_weights) {
      Weight all = item.weights[0];
      for (const Weight& weight : item.weights) merge(all, weight);
      return text + fmt::format("\n{} × {}", item.weights.size(), all.name);
    }
    for (const auto& [name, type] : item.weights) text += fmt::format("\n{}{}{}", name, type.empty() ? "" : ": ", type);
    return text;
  }

  std::vector<Item> items_;
  std::size_t first_node_ = 0, first_output_ = 0;
  SideTable<ValueId, std::size_t> item_of_;
  std::map<std::pair<std::string, std::vector<std::size_t>>, std::size_t> kinds_;
};

}  // namespace weft::inline v1::detail
