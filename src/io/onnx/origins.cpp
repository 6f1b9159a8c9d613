#include "io/onnx/origins.hpp"

#include <libdeflate.h>

#include <charconv>

#include "io/onnx/tensors.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail::onnx {
namespace {

/// A checksum that is the same in every process, since a graph may be saved as a `.weft` in between.
class Fingerprint {
 public:
  std::string text() const { return fmt::format("{:x}", sum_); }

  /// Layouts are left out. They mean nothing to ONNX, and a rewrite elsewhere may change them.
  void add_type(Value value) {
    add(value.is_tensor() ? to_string(value.dtype()) + to_string(value.sizes()) : to_string(value.type()));
  }

  void add_input(Value input) {
    add_type(input);
    const Input& own = *input.input();
    if (own.kind == InputKind::constant && own.data.size() <= small_data_bytes) add(own.data.text());
  }

  void add_call(Node node) {
    add(node.op().name);
    for (const Value result : node.results()) add_type(result);
    for (const Arg& arg : node.args()) {
      add(std::to_string(arg.items().size()));
      arg.for_each_leaf([&](const Arg& leaf) {
        if (const auto* value = leaf.get<Value>()) return add_type(*value);
        if (const auto* integer = leaf.get<std::int64_t>()) return add(std::to_string(*integer));
        add(leaf.number() ? fmt::format("{}", *leaf.number()) : leaf.value_or(std::string("?")));
      });
    }
  }

 private:
  void add(std::string_view text) { sum_ = libdeflate_crc32(libdeflate_crc32(sum_, ";", 1), text.data(), text.size()); }

  std::uint32_t sum_ = 0;
};

/// Returns the fingerprint of the tree under `root`. `is_leaf` is asked about each tensor operand, in a fixed order.
std::string fingerprint_of_tree(Node root, FunctionRef<bool(Value)> is_leaf) {
  Fingerprint print;
  for (std::vector<Node> pending{root}; !pending.empty();) {
    const Node node = pending.back();
    pending.pop_back();
    print.add_call(node);
    for (const Value operand : node.operands()) {
      if (!operand.is_tensor() || is_leaf(operand)) continue;
      operand.input() ? print.add_input(operand) : pending.push_back(operand.producer());
    }
  }
  return print.text();
}

/// An origin is a list of fields, each of which ends in a zero byte. The reader allows none in a name.
Names fields_of(const Metadata& metadata) {
  const auto found = metadata.find(origin_key);
  Names fields;
  for (std::size_t start = 0, end = 0; found != metadata.end(); start = end + 1) {
    end = found->second.find('\0', start);
    if (end == std::string::npos) break;
    fields.push_back(found->second.substr(start, end - start));
  }
  return fields;
}

}  // namespace

void set_origin(Graph& graph, Node root, int index) {
  std::string leaves;
  const std::string print = fingerprint_of_tree(root, [&](Value operand) {
    leaves.append(operand.name()) += '\0';
    return !operand.name().empty();
  });
  graph.set_metadata(root, {{origin_key, std::to_string(index) + '\0' + print + '\0' + leaves}});
}

std::optional<Origin> origin_of(Node root) {
  const Names fields = fields_of(root.metadata());
  Origin origin{-1};
  if (fields.size() < 2) return std::nullopt;
  std::from_chars(fields[0].data(), fields[0].data() + fields[0].size(), origin.node);
  std::size_t next = 2;
  const std::string print = fingerprint_of_tree(root, [&](Value operand) {
    const std::size_t own = next++;
    if (own < fields.size() && fields[own].empty()) return false;
    if (own < fields.size()) origin.leaves.emplace_back(fields[own], operand);
    return true;
  });
  return print == fields[1] && next == fields.size() ? std::optional(std::move(origin)) : std::nullopt;
}

void set_origin(Graph& graph, Value input) {
  Fingerprint print;
  print.add_input(input);
  Metadata metadata = input.input()->metadata;
  metadata[origin_key] = input.name() + '\0' + print.text() + '\0';
  graph.set_metadata(input, std::move(metadata));
}

std::optional<std::string> origin_of(Value input) {
  const Names fields = fields_of(input.input()->metadata);
  if (fields.size() != 2) return std::nullopt;
  Fingerprint print;
  print.add_input(input);
  return print.text() == fields[1] ? std::optional(fields[0]) : std::nullopt;
}

}  // namespace weft::inline v1::detail::onnx
