#include "io/pt2/sympy.hpp"

#include "weft/detail/ir/solve.hpp"
#include "weft/detail/support/scanner.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

Size call_function(std::string_view function, const Sizes& args) {
  const auto fold = [&](Size (*step)(Size, Size)) {
    return std::accumulate(args.begin() + 1, args.end(), args[0], step);
  };
  if (args.empty()) return Size::unknown();
  if (function == "Add") return fold(operator+);
  if (function == "Mul") return fold(operator*);
  if (function == "Min") return fold(min);
  if (function == "Max") return fold(max);
  if (args.size() != 2) return Size::unknown();
  if (function == "FloorDiv" || function == "CleanDiv") return floor_div(args[0], args[1]);
  if (function == "Mod" || function == "PythonMod") return mod(args[0], args[1]);
  const bool small_power = args[1].is_constant() && args[1].constant() >= 0 && args[1].constant() <= 32;
  if ((function == "Pow" || function == "PowByNatural") && small_power)
    return product(Sizes(args[1].constant(), args[0]));
  return Size::unknown();
}

/// Parses one expression. `declare` is given each symbol with the name, origin and sign that the text states, and
/// returns the symbol's `Size`.
Size parse_expression(Scanner& in, FunctionRef<Size(Symbol)> declare) {
  const Scanner::Nesting nesting(in);
  if (is_digit(in.peek()) || in.peek() == '-') return in.number();
  const std::size_t start = in.position();
  const std::string function = in.name();
  in.expect("(");
  if (function != "Symbol") {
    Sizes args;
    in.list(")", [&] { args.push_back(parse_expression(in, declare)); });
    return function == "Integer" && args.size() == 1 ? args[0] : call_function(function, args);
  }
  Symbol symbol{in.string('\''), {}};
  bool integer = false;
  while (in.eat(",")) {
    const std::string assumption = in.name();
    in.expect("=");
    if (in.word() != "True") continue;
    integer |= assumption == "integer";
    if (assumption == "positive" || assumption == "nonnegative") symbol.range.min = assumption == "positive" ? 1 : 0;
  }
  in.expect(")");
  symbol.origin = in.since(start);
  return in.ok() && integer ? declare(std::move(symbol)) : Size::unknown();
}

std::optional<std::int64_t> hint_of(const Json& expression) {
  const Json& hint = field(expression, "hint");
  return hint.contains("as_int") ? std::optional(integer_of(hint.at("as_int"))) : std::nullopt;
}

}  // namespace

SympyReader::SympyReader(const Json& program, SymbolTable& symbols) : symbols_(symbols) {
  for (const auto& [name, bounds] : object_of(program.at("range_constraints"))) {
    const Json &low = field(bounds, "min_val"), &high = field(bounds, "max_val");
    const Range range{low.is_null() ? Range::no_min : integer_of(low),
                      high.is_null() ? Range::no_max : integer_of(high)};
    if (range.min <= range.max) ranges_[name] = range;
  }
  const Json& graph = program.at("graph_module").at("graph");
  for (const auto& [name, meta] : object_of(graph.at("tensor_values"))) {
    for (const Json& size : field(meta, "sizes")) find_hint(size);
  }
  for (const Json& size : field(graph, "sym_int_values")) find_hint(size);
}

/// Derives a symbol's hint from the hint of `size`. An archive has hints only for whole expressions, and a symbol may
/// appear only in an expression such as `2*s + 1`, which must then be solved for the symbol.
void SympyReader::find_hint(const Json& size) {
  if (!size.contains("as_expr")) return;
  const Json& expression = size.at("as_expr");
  const std::optional<std::int64_t> hint = hint_of(expression);
  SymbolTable scratch;
  const auto solution = hint ? solve(parse(string_of(expression.at("expr_str")), scratch), *hint) : std::nullopt;
  if (solution) hints_.emplace(solution->symbol->name, solution->value);
}

Size SympyReader::parse(const std::string& text, SymbolTable& symbols) const {
  Scanner in(text);
  const Size size = parse_expression(in, [&](Symbol symbol) {
    if (const auto range = ranges_.find(symbol.name); range != ranges_.end()) symbol.range = range->second;
    if (const auto hint = hints_.find(symbol.name); hint != hints_.end()) symbol.hint = hint->second;
    return symbols.declare(std::move(symbol));
  });
  return in.ok() && in.at_end() ? size : Size::unknown();
}

Size SympyReader::read(const Json& json) {
  if (!json.contains("as_expr")) return integer_of(json.at("as_int"));
  const Json& expression = json.at("as_expr");
  const std::string& text = string_of(expression.at("expr_str"));
  const auto [entry, is_new] = known_.try_emplace(text);
  if (is_new) entry->second = parse(text, symbols_);
  if (entry->second.is_unknown()) {
    entry->second = symbols_.declare({fmt::format("opaque_{}", known_.size()), {}, hint_of(expression), text});
  }
  return entry->second;
}

SympyWriter::SympyWriter(const SymbolTable& symbols) {
  int count = 0;
  for (const Symbol* symbol : symbols.symbols()) {
    if (!symbol->origin.empty()) continue;
    while (symbols.find(fmt::format("s{}", count))) ++count;
    renamed_[symbol->name] = {fmt::format("s{}", count++), symbol->range};
  }
}

void SympyWriter::add_ranges(Json& range_constraints) const {
  const auto bound = [](std::int64_t value) { return is_unbounded(value) ? Json() : Json(value); };
  for (const auto& [own_name, renamed] : renamed_) {
    range_constraints[renamed.first] = {{"min_val", bound(renamed.second.min)}, {"max_val", bound(renamed.second.max)}};
  }
}

Json SympyWriter::write(Size size) const {
  if (size.is_constant()) return {{"as_int", size.constant()}};
  const std::optional<std::int64_t> hint = size.hint();
  return {{"as_expr", {{"expr_str", text(size)}, {"hint", hint ? Json{{"as_int", *hint}} : Json()}}}};
}

std::string SympyWriter::text(Size size) const {
  const auto call = [](std::string_view function, const std::vector<std::string>& args) {
    return args.size() == 1 ? args[0] : fmt::format("{}({})", function, join(args));
  };
  const auto atom_text = [&](const Atom& atom) {
    if (atom.kind == AtomKind::symbol) {
      if (!atom.symbol.origin.empty()) return atom.symbol.origin;
      return fmt::format("Symbol('{}', positive=True, integer=True)", renamed_.at(atom.symbol.name).first);
    }
    const char* modulo = atom.a.range().min >= 0 && atom.b.range().min > 0 ? "Mod" : "PythonMod";
    const char* functions[] = {"", "FloorDiv", modulo, "Min", "Max"};
    return call(functions[static_cast<std::size_t>(atom.kind)], {text(atom.a), text(atom.b)});
  };
  std::vector<std::string> terms;
  for (const auto& [coefficient, atoms] : terms_of(size)) {
    std::vector<std::string> factors;
    if (coefficient != 1 || atoms.empty()) factors.push_back(fmt::format("Integer({})", coefficient));
    for (const Atom* atom : atoms) factors.push_back(atom_text(*atom));
    terms.push_back(call("Mul", factors));
  }
  return call("Add", terms);
}

}  // namespace weft::inline v1::detail::pt2
