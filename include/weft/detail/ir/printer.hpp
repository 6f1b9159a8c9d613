// Writes a graph in the .weft text format, which parser.hpp reads.
#pragma once

#include "weft/detail/ir/keywords.hpp"
#include "weft/detail/ir/polynomial.hpp"
#include "weft/ir/print.hpp"

namespace weft::inline v1::detail {

/// Returns `name` as the text format writes it: in quotes unless it is one word.
inline std::string name_text(const std::string& name) {
  const bool plain = !name.empty() && std::ranges::all_of(name, [](char c) { return is_word_char(c) || c == '.'; });
  return plain ? name : quote(name);
}

/// Gives each value of `graph` a distinct name that is not yet in `taken`, and adds the names to `taken`. A value whose
/// own name is its preferred name has the first claim to that name. Other values get a suffix where needed.
inline SideTable<ValueId, std::string> distinct_names(const Graph& graph,
                                                      FunctionRef<std::string(Value)> preferred_name,
                                                      UniqueNames& taken) {
  Values all = graph.inputs();
  for (Node node = graph.first_node(); node; node = node.next()) {
    for (const Value result : node.results()) all.push_back(result);
  }
  SideTable<ValueId, std::string> names;
  for (const Value value : all) {
    if (!value.name().empty() && preferred_name(value) == value.name() && taken.reserve(value.name()))
      names[value] = value.name();
  }
  for (const Value value : all) {
    if (names.get(value).empty()) names[value] = taken.make(preferred_name(value));
  }
  return names;
}

/// Returns the value's own name. An unnamed value is named after the op that produces it, or else "value".
inline std::string natural_name(Value value) {
  std::string name = value.name().empty() && value.producer() ? value.producer().op().short_name() : value.name();
  return name.empty() ? "value" : name;
}

inline std::string literal_text(const Arg& arg) {
  if (const auto* flag = arg.get<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = arg.get<std::int64_t>()) return std::to_string(*integer);
  if (const auto* real = arg.get<double>()) {
    const std::string text = fmt::format("{}", *real);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }
  if (const auto* text = arg.get<std::string>()) return quote(*text);
  if (const auto* dtype = arg.get<DType>()) return to_string(*dtype);
  if (const auto* device = arg.get<Device>()) return "device(" + quote(device->name) + ")";
  if (const auto* format = arg.get<MemoryFormat>()) {
    return std::string(memory_format_names[static_cast<std::size_t>(*format)]);
  }
  if (const auto* foreign = arg.get<Foreign>()) return "foreign(" + quote(foreign->text) + ")";
  return "none";
}

class Printer {
 public:
  using Sink = FunctionRef<void(std::string_view)>;

  explicit Printer(PrintOptions options) : options_(options) {}

  PrintedGraph print(const Graph& graph) && {
    std::string text;
    write(graph, [&](std::string_view piece) { text += piece; });
    return {std::move(text), std::move(payloads_)};
  }

  /// Gives `sink` the text piece by piece, without the attachments and without the keys of the weights' data.
  void print_without_data(const Graph& graph, Sink sink) && {
    names_data_ = false;
    write(graph, sink);
  }

 private:
  void write(const Graph& graph, Sink sink) {
    sink(fmt::format("weft {}\n", text_format_version));
    for (const Symbol* symbol : graph.symbols()->symbols()) sink(symbol_line(*symbol));
    write_body(graph, "", sink);
    sink("end\n");
  }

  /// The value names and the indentation of one graph or subgraph.
  struct Scope {
    SideTable<ValueId, std::string> names;
    std::string indent;

    std::string operator()(Value value) const { return "%" + name_text(names.get(value)); }
  };

  static std::string symbol_line(const Symbol& symbol) {
    const auto bound = [](std::int64_t value) { return is_unbounded(value) ? "?" : std::to_string(value); };
    std::string line = fmt::format("symbol {} in [{}, {}]", symbol_text(symbol.name), bound(symbol.range.min),
                                   bound(symbol.range.max));
    if (symbol.hint) line += fmt::format(" hint {}", *symbol.hint);
    return line + (symbol.origin.empty() ? "\n" : " from " + quote(symbol.origin) + "\n");
  }

  void write_body(const Graph& graph, const std::string& indent, Sink sink) {
    UniqueNames taken;
    const Scope scope{distinct_names(graph, &natural_name, taken), indent};
    const auto line = [&](const std::string& text) {
      sink(indent);
      sink(text);
      sink("\n");
    };
    for (const Value input : graph.inputs()) line(input_text(input, scope));
    for (Node node = graph.first_node(); node; node = node.next()) line(node_text(node, scope));
    for (const auto& [value, kind, target, metadata] : graph.outputs()) {
      line(fmt::format("{} {}{}{}", output_kind_names[static_cast<std::size_t>(kind)],
                       target ? scope(target) + " = " : "", arg_text(value, scope), metadata_text(metadata)));
    }
    if (!options_.annotations) return;
    for (const auto& [key, text] : graph.metadata()) line(fmt::format("meta {} = {}", quote(key), quote(text)));
    if (!names_data_) return;
    for (const auto& [name, data] : graph.attachments()) {
      line(fmt::format("attach {} in {}", quote(name), quote(add_payload("attachment/" + name, data, std::nullopt))));
    }
  }

  std::string add_payload(const std::string& preferred_name, const Bytes& data, std::optional<TensorMeta> meta) {
    payloads_.push_back(
        {keys_.make(preferred_name == "__metadata__" ? "metadata" : preferred_name), data, std::move(meta)});
    return payloads_.back().key;
  }

  std::string definition(Value value, const Scope& scope) {
    auto& [type, text] = recent_types_[value.type().hash() % recent_types_.size()];
    if (type != &value.type()) text = to_string(value.type());
    type = &value.type();
    return scope(value) + ": " + text + tag_text(value.tag());
  }

  std::string input_text(Value value, const Scope& scope) {
    const Input& input = *value.input();
    std::string out =
        fmt::format("{} {}", input_kind_names[static_cast<std::size_t>(input.kind)], definition(value, scope));
    const bool is_user = input.kind == InputKind::user;
    if (!is_user && input.target != scope.names.get(value)) out += " as " + quote(input.target);
    if (!is_user && names_data_) {
      std::string& key = key_of_data_[{input.data.data(), input.data.size()}];
      if (input.data && (key.empty() || input.data.size() == 0)) {
        key = add_payload(input.target.empty() ? "unnamed" : input.target, input.data, value.meta());
      }
      out += !input.data ? " nodata" : key == input.target ? "" : " in " + quote(key);
    }
    if (input.requires_grad) out += " grad";
    if (!input.persistent) out += " transient";
    return out + metadata_text(input.metadata);
  }

  std::string node_text(Node node, const Scope& scope) {
    const OpDef& op = node.op();
    std::string out = join(node.results(), [&](Value result) { return definition(result, scope); });
    if (!out.empty()) out += " = ";
    out += op.is_known() ? op.name : "unknown" + effects_text(node) + " " + name_text(op.name);

    // Operands and required arguments are printed by position. From the first argument that is omitted, or that has a
    // default and is not an operand, the rest are printed by name.
    std::vector<std::string> texts;
    const std::vector<Arg> args = node.args();
    bool by_name = false;
    for (std::size_t i = 0; i < args.size(); ++i) {
      const Param& param = op.params[i];
      const bool omitted = param.fallback == args[i];
      by_name = op.is_known() ? by_name || omitted || (param.fallback && !args[i].get<Value>()) : !param.name.empty();
      if (!omitted) texts.push_back((by_name ? name_text(param.name) + "=" : "") + arg_text(args[i], scope));
    }
    out += "(" + join(texts) + ")" + tag_text(node.tag());
    if (!options_.annotations) return out;
    for (const auto& [file, line, module] : node.location()) {
      out += fmt::format(" @{}:{}{}", quote(file), line, module.empty() ? "" : " in " + quote(module));
    }
    return out + metadata_text(node.metadata());
  }

  static std::string effects_text(Node node) {
    const auto shares = [](Value result) { return result.aliasing() != Aliasing::fresh; };
    std::vector<std::string_view> words;
    if (node.effects().writes) words.emplace_back("writes");
    if (std::ranges::any_of(node.results(), shares)) words.emplace_back("aliases");
    if (node.effects().ordered) words.emplace_back("ordered");
    return "<" + join(words) + ">";
  }

  std::string arg_text(const Arg& arg, const Scope& scope) {
    if (const auto* value = arg.get<Value>()) return scope(*value);
    if (const auto* graph = arg.get<Subgraph>()) {
      std::string out = "{\n";
      write_body(**graph, scope.indent + "  ", [&](std::string_view piece) { out += piece; });
      return out + scope.indent + "}";
    }
    if (!arg.get<Arg::List>()) return literal_text(arg);
    return "[" + join(arg.items(), [&](const Arg& item) { return arg_text(item, scope); }) + "]";
  }

  std::string tag_text(std::uint64_t tag) const {
    return tag != 0 && options_.annotations ? fmt::format(" tag {}", tag) : "";
  }

  std::string metadata_text(const Metadata& metadata) const {
    if (metadata.empty() || !options_.annotations) return "";
    return " with (" + join(metadata, [](const auto& e) { return quote(e.first) + "=" + quote(e.second); }) + ")";
  }

  PrintOptions options_;
  bool names_data_ = true;
  /// A graph interns its types, and repeats a few of them many times, so their texts are cached by address.
  std::array<std::pair<const Type*, std::string>, 61> recent_types_{};
  std::vector<Payload> payloads_;
  UniqueNames keys_;
  std::map<std::pair<const std::byte*, std::size_t>, std::string> key_of_data_;
};

}  // namespace weft::inline v1::detail
