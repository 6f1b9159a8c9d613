// Reads a graph in the .weft text format, which printer.hpp writes.
#pragma once

#include "weft/detail/ir/dtypes.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/ir/schema.hpp"
#include "weft/detail/ir/size_parser.hpp"
#include "weft/detail/ir/strides.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/ir/parse.hpp"

namespace weft::inline v1::detail {

class Parser {
 public:
  Parser(const Context& context, std::string_view text, const PayloadSource& source)
      : context_(context), in_(text), source_(source) {}

  Result<Graph> parse() && {
    if (!in_.eat("weft")) in_.fail(invalid("this is not a .weft file: it does not start with \"weft\" and a version"));
    const std::size_t start = in_.position();
    if (const std::int64_t version = in_.number(); in_.ok() && version != text_format_version) {
      in_.fail(unsupported("the file has format version {}, and this weft reads {}", version, text_format_version),
               start);
    }
    Graph graph = body();
    if (in_.at_end()) in_.fail(invalid("the text stops before its closing \"end\": it may be truncated"));
    if (!in_.eat("end")) in_.fail_expecting("a statement");
    if (!in_.at_end()) in_.fail_expecting("nothing after \"end\"");
    WEFT_TRY(in_.status());
    return graph;
  }

 private:
  struct Scope {
    Graph graph;
    std::unordered_map<std::string, Value> values{};
  };

  struct Definition {
    std::size_t position = 0;
    std::string name{};
    std::optional<Type> type{};
    std::uint64_t tag = 0;
  };

  /// If the next word is one of `words`, consumes the word and returns its index. Otherwise consumes nothing.
  template <class Words>
  std::optional<std::size_t> keyword(const Words& words) {
    const std::size_t start = in_.position();
    const auto found = std::ranges::find(words, in_.word());
    if (found != words.end()) return static_cast<std::size_t>(found - words.begin());
    in_.rewind(start);
    return std::nullopt;
  }

  Graph body() {
    Scope scope{Graph(context_, symbols_)};
    while (!in_.at_end() && in_.peek() != '}') {
      const std::size_t start = in_.position();
      const bool closes = in_.word() == "end";
      in_.rewind(start);
      if (closes) break;
      if (const Status status = statement(scope); !status) in_.fail(status.error(), start);
    }
    return std::move(scope.graph);
  }

  Status statement(Scope& scope) {
    if (const auto kind = keyword(input_kind_names)) return input(scope, static_cast<InputKind>(*kind));
    if (const auto kind = keyword(output_kind_names)) return output(scope, static_cast<OutputKind>(*kind));
    if (keyword(std::array{"symbol"})) return symbol();
    if (keyword(std::array{"meta"})) {
      metadata_entry(scope.graph.metadata());
      return {};
    }
    if (keyword(std::array{"attach"})) {
      const std::string name = in_.string();
      in_.expect("in");
      WEFT_ASSIGN(scope.graph.attachments()[name], payload(in_.string(), nullptr));
      return {};
    }
    return node(scope);
  }

  Status symbol() {
    Symbol symbol{in_.name()};
    if (in_.eat("in")) {
      in_.expect("[");
      symbol.range.min = in_.eat("?") ? Range::no_min : in_.number();
      in_.expect(",");
      symbol.range.max = in_.eat("?") ? Range::no_max : in_.number();
      in_.expect("]");
    }
    if (in_.eat("hint")) symbol.hint = in_.number();
    if (in_.eat("from")) symbol.origin = in_.string();
    if (symbol.range.min > symbol.range.max) return invalid("the range of {} is empty", quote(symbol.name));
    if (symbols_->find(symbol.name)) return invalid("the symbol {} is declared twice", quote(symbol.name));
    symbols_->declare(std::move(symbol));
    return {};
  }

  Result<Bytes> payload(const std::string& key, const TensorMeta* meta) {
    if (!source_ || !in_.ok()) return Bytes();
    if (meta && !is_static(*meta)) return invalid("a tensor with data needs constant sizes and strides");
    if (meta) WEFT_TRY(check_meta(*meta));
    Bytes& data = payloads_[key];
    if (!data) {
      WEFT_ASSIGN(data, source_(key, meta));
    }
    return data;
  }

  Status input(Scope& scope, InputKind kind) {
    const Definition defined = definition();
    if (!defined.type) return invalid("an input needs a type");
    Input input{.kind = kind};
    if (kind != InputKind::user) {
      input.target = in_.eat("as") ? in_.string() : defined.name;
      if (!in_.eat("nodata") && defined.type->tensor()) {
        WEFT_ASSIGN(input.data, payload(in_.eat("in") ? in_.string() : input.target, defined.type->tensor()));
      }
    }
    input.requires_grad = in_.eat("grad");
    input.persistent = !in_.eat("transient");
    input.metadata = metadata();
    WEFT_ASSIGN(const Value value, scope.graph.add_input("", *defined.type, std::move(input)));
    define(scope, defined, value);
    return {};
  }

  Status output(Scope& scope, OutputKind kind) {
    Output output{.kind = kind};
    if (kind == OutputKind::mutation) {
      output.target = reference(scope);
      in_.expect("=");
    }
    output.value = arg(scope);
    output.metadata = metadata();
    return scope.graph.add_output(std::move(output));
  }

  Status node(Scope& scope) {
    std::vector<Definition> results;
    if (in_.peek() == '%') in_.list("=", [&] { results.push_back(definition()); });
    std::vector<Type> types;
    for (const Definition& result : results) {
      if (result.type) types.push_back(*result.type);
    }
    const std::optional<UnknownEffects> unknown = unknown_effects();
    const std::string name = in_.name();
    const OpDef* op = context_.find_op(name);
    if (!op && !unknown) return context_.op(name).error();
    CallArgs args = call_args(scope);
    WEFT_TRY(in_.status());
    if (types.size() != results.size() && (unknown || !types.empty())) {
      return invalid("{}: every result needs a type", name);
    }

    Graph& graph = scope.graph;
    WEFT_ASSIGN(const Node made, unknown ? graph.create_unknown(name, std::move(args), types, *unknown)
                                         : graph.create(*op, std::move(args), types.empty() ? nullptr : &types));
    if (made.result_count() != results.size()) {
      return invalid("{} has {} results, but {} are named", name, made.result_count(), results.size());
    }
    graph.insert(made);
    for (std::size_t i = 0; i < results.size(); ++i) define(scope, results[i], made.result(i));
    graph.set_tag(made, tag());
    graph.set_location(made, location());
    graph.set_metadata(made, metadata());
    return {};
  }

  std::optional<UnknownEffects> unknown_effects() {
    if (!keyword(std::array{"unknown"})) return std::nullopt;
    if (!in_.eat("<")) return UnknownEffects{};
    std::array<bool, 3> named{};
    in_.list(">", [&] {
      const auto index = keyword(std::array{"writes", "aliases", "ordered"});
      if (!index) return in_.fail_expecting("writes, aliases or ordered");
      named[*index] = true;
    });
    return UnknownEffects{named[0], named[1], named[2]};
  }

  CallArgs call_args(const Scope& scope) {
    CallArgs args;
    in_.expect("(");
    in_.list(")", [&] {
      const std::size_t start = in_.position();
      std::string name = in_.peek() == '"' ? in_.string() : std::string(in_.word());
      if (!in_.eat("=")) {
        name.clear();
        in_.rewind(start);
      }
      args.emplace_back(std::move(name), arg(scope));
    });
    return args;
  }

  Subgraph subgraph() {
    if (++subgraph_depth_ > max_subgraph_depth) in_.fail(too_deeply_nested());
    Subgraph graph = std::make_shared<const Graph>(body());
    in_.expect("}");
    --subgraph_depth_;
    return graph;
  }

  Arg arg(const Scope& scope) {
    if (in_.eat("{")) return subgraph();
    const Scanner::Nesting nesting(in_);
    if (in_.peek() == '%') return reference(scope);
    if (in_.peek() == '"') return in_.string();
    if (in_.eat("none")) return {};
    if (const auto truth = keyword(std::array{"false", "true"})) return *truth == 1;
    if (const auto format = keyword(memory_format_names)) return static_cast<MemoryFormat>(*format);
    if (const auto found = dtype()) return *found;
    if (in_.eat("device")) return Device{parenthesised_string()};
    if (in_.eat("foreign")) return Foreign{parenthesised_string()};

    if (!in_.eat("[")) return parse_number(in_);
    Arg::List items;
    in_.list("]", [&] { items.push_back(arg(scope)); });
    return items;
  }

  std::string parenthesised_string() {
    in_.expect("(");
    std::string text = in_.string();
    in_.expect(")");
    return text;
  }

  Value reference(const Scope& scope) {
    const std::size_t start = in_.position();
    in_.expect("%");
    const std::string name = in_.name();
    const auto found = scope.values.find(name);
    if (found != scope.values.end()) return found->second;
    in_.fail(invalid("%{} is used before it is defined", name_text(name)), start);
    return {};
  }

  Definition definition() {
    Definition defined{in_.position()};
    in_.expect("%");
    defined.name = in_.name();
    if (in_.eat(":")) defined.type = type();
    defined.tag = tag();
    return defined;
  }

  void define(Scope& scope, const Definition& defined, Value value) {
    if (!scope.values.emplace(defined.name, value).second) {
      in_.fail(invalid("%{} is defined twice", name_text(defined.name)), defined.position);
    }
    scope.graph.set_name(value, defined.name);
    scope.graph.set_tag(value, defined.tag);
  }

  std::optional<DType> dtype() {
    const std::size_t start = in_.position();
    if (in_.eat("custom")) {
      in_.expect("<");
      const auto id = in_.number<std::uint16_t>();
      in_.expect(",");
      const auto bits = in_.number<std::uint8_t>();
      in_.expect(">");
      return custom_dtype(id, bits);
    }
    const std::optional<DType> found = dtype_named(in_.word());
    if (!found) in_.rewind(start);
    return found;
  }

  Type type() {
    if (const auto kind = keyword(scalar_kind_names)) {
      ScalarMeta scalar{static_cast<ScalarMeta::Kind>(*kind)};
      if (in_.eat("(")) in_.list(")", [&] { scalar.value = size(); });
      if (in_.eat("from")) scalar.origin = in_.string();
      return scalar;
    }
    const std::optional<DType> element = dtype();
    if (!element) in_.fail_expecting("a type");
    Sizes sizes;
    in_.expect("[");
    in_.list("]", [&] { sizes.push_back(size()); });
    TensorMeta meta = contiguous_tensor(element.value_or(DType::f32), std::move(sizes));
    if (in_.eat("{")) meta.layout = layout();
    if (in_.eat("on")) meta.device.name = in_.string();
    return meta;
  }

  std::optional<Layout> layout() {
    std::optional<Layout> found;
    if (!in_.eat("?")) {
      found.emplace();
      for (bool more = in_.peek() != ';' && in_.peek() != '}'; more; more = in_.eat(","))
        found->strides.push_back(size());
      if (in_.eat(";")) found->offset = size();
    }
    in_.expect("}");
    return found;
  }

  Size size() { return parse_size(in_, *symbols_); }
  std::uint64_t tag() { return in_.eat("tag") ? in_.number<std::uint64_t>() : 0; }

  Location location() {
    Location sources;
    while (in_.eat("@")) {
      Source& source = sources.emplace_back(Source{in_.string()});
      in_.expect(":");
      source.line = in_.number();
      if (in_.eat("in")) source.module = in_.string();
    }
    return sources;
  }

  void metadata_entry(Metadata& entries) {
    const std::string key = in_.string();
    in_.expect("=");
    entries[key] = in_.string();
  }

  Metadata metadata() {
    Metadata entries;
    if (!in_.eat("with")) return entries;
    in_.expect("(");
    in_.list(")", [&] { metadata_entry(entries); });
    return entries;
  }

  const Context& context_;
  Scanner in_;
  const PayloadSource& source_;
  std::shared_ptr<SymbolTable> symbols_ = std::make_shared<SymbolTable>();
  std::map<std::string, Bytes> payloads_;
  int subgraph_depth_ = 0;
};

}  // namespace weft::inline v1::detail
