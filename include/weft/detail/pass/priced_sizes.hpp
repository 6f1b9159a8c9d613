// Chooses the values of the symbols at which a rewrite is priced.
//
// A rewrite that pays at the hints may lose at other sizes that the graph admits. Costs change smoothly with sizes, so
// a few settings stand for all: the typical one, both ends, and the middle. All symbols move together, since trying
// their combinations would take exponential time.
#pragma once

#include <charconv>
#include <cmath>
#include <unordered_set>

#include "weft/detail/ir/typical_sizes.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/pass/pipeline_options.hpp"

namespace weft::inline v1::detail {

/// For some symbols, the values that are really served, the most common first.
using ServedValues = std::map<const Symbol*, std::vector<std::int64_t>>;

/// Returns the size that a key of `Options::served_sizes` names.
inline Result<Size> named_size(const Graph& graph, std::string_view key) {
  if (const std::optional<Size> symbol = graph.symbols()->find(key)) return *symbol;
  const std::size_t bracket = key.ends_with(']') ? key.rfind('[') : std::string_view::npos;
  const std::string_view name = key.substr(0, bracket);
  std::vector<std::string_view> names;
  for (const Value input : graph.inputs()) {
    if (input.input()->kind != InputKind::user) continue;
    names.push_back(input.name());
    if (input.name() != name) continue;
    if (const ScalarMeta* scalar = input.type().scalar()) {
      if (name != key || scalar->value.is_unknown()) return invalid("the input {} is not a tensor", quote(name));
      return scalar->value;
    }
    std::int64_t dim = 0;
    const char* const last = &key.back();
    if (name == key) return invalid("name a dimension of the input, as in {}[0]", name);
    if (const auto [end, error] = std::from_chars(&key[bracket + 1], last, dim); error != std::errc() || end != last)
      return invalid("expected the number of a dimension, as in {}[0]", name);
    if (dim < -input.rank() || dim >= input.rank())
      return invalid("the input has the shape {}, and so no dimension {}", to_string(input.sizes()), dim);
    return input.size(dim);
  }
  for (const Symbol* symbol : graph.symbols()->symbols()) names.push_back(symbol->name);
  return invalid("there is no input or symbol {}{}", quote(name), suggestion(name, names));
}

/// Returns the symbol of `size`, and the values of that symbol at which `size` takes the values `wanted`. PyTorch
/// derives a dimension only as `a*s + b`, so no other form is solved.
inline Result<ServedValues::value_type> solve_served(Size size, const std::vector<std::int64_t>& wanted) {
  if (size.is_constant()) return invalid("the size is static: it is always {}", size.constant());
  if (wanted.empty()) return invalid("expected at least one size");
  const Symbol* symbol = nullptr;
  const auto at = [&](std::int64_t value) {
    return size.evaluate([&](const Symbol& own) {
      if (!symbol) symbol = &own;
      return symbol == &own ? Size(value) : Size::unknown();
    });
  };
  const Size offset = at(0), step = at(1) - offset;
  if (!step.is_constant() || step.constant() <= 0)
    return invalid("the size is {}, so give the values of its symbols instead", to_string(size));
  std::vector<std::int64_t> values;
  for (const std::int64_t each : wanted) {
    const Size value = floor_div(each - offset, step);
    if (!value.is_constant() || at(value.constant()) != each)
      return invalid("the size is {}, which is never {}", to_string(size), each);
    // PyTorch records 2 as the least value of a dynamic size, and yet runs the program at 1.
    if (const std::int64_t least = symbol->range.min; value.constant() < least && (least != 2 || value != 1))
      return invalid("{} is out of range: the size is at least {}", each, to_string(at(least)));
    if (const std::int64_t most = symbol->range.max; value.constant() > most)
      return invalid("{} is out of range: the size is at most {}", each, to_string(at(most)));
    values.push_back(value.constant());
  }
  return ServedValues::value_type(symbol, std::move(values));
}

inline Result<ServedValues> served_values(const Graph& graph, const Options& options) {
  ServedValues served;
  for (const auto& [key, sizes] : options.served_sizes) {
    const Result<Size> size = named_size(graph, key);
    const auto solved = size ? solve_served(*size, sizes) : size.error();
    const std::string place = "served_sizes: " + quote(key);
    if (!solved) return solved.error().at(place);
    if (served.insert(*solved).first->second != solved->second)
      return invalid("{}: another key gives other values to the same symbol, {}", place, solved->first->name);
  }
  return served;
}

/// Returns one tensor of each type that has a symbolic shape.
inline Values symbolic_tensors(const Graph& graph) {
  Values tensors;
  std::unordered_set<const Type*> seen;
  const auto note = [&](Value value) {
    if (!std::ranges::all_of(value.sizes(), &Size::is_constant) && seen.insert(&value.type()).second)
      tensors.push_back(value);
  };
  for (const Value input : graph.inputs()) note(input);
  for_each_nested_node(graph, [&](Node node) {
    for (std::size_t i = 0; i < node.result_count(); ++i) note(node.result(i));
  });
  return tensors;
}

/// Returns the value that lies `share` of the way from `from` to `to` on a logarithmic scale.
inline std::int64_t geometric_step(std::int64_t from, std::int64_t to, double share) {
  if (from >= to || share == 0) return from;
  const double start = std::max(static_cast<double>(from), 1.0);
  const double value = std::round(start * std::pow(static_cast<double>(to) / start, share));
  return value < static_cast<double>(to) ? std::max(static_cast<std::int64_t>(value), from) : to;
}

/// Returns the high end of the symbols in `typical`. A served symbol takes its largest value. The others move towards
/// their upper bounds together, and stop before a tensor grows absurdly large.
inline SymbolValues high_end(const SymbolValues& typical, const ServedValues& served, const Values& tensors) {
  // A bound beyond `no_real_bound` only says that the size fits an integer type.
  constexpr std::int64_t no_real_bound = INT32_MAX - 1, large_size = 4096;
  constexpr double large_tensor_bytes = 1 << 30;
  const auto towards_bounds = [&](double share) {
    SymbolValues values = typical;
    for (auto& [symbol, value] : values) {
      std::int64_t bound = symbol->range.max;
      if (bound >= no_real_bound)
        bound = std::max(large_size, 4 * std::clamp<std::int64_t>(value, 0, no_real_bound / 4));
      value = served.contains(symbol) ? std::ranges::max(served.at(symbol)) : geometric_step(value, bound, share);
    }
    return values;
  };
  const SymbolValues start = towards_bounds(0);
  const auto fits = [&](double share) {
    const SymbolValues values = towards_bounds(share);
    return std::ranges::all_of(tensors, [&](Value tensor) {
      const double bytes = pass_helpers::estimated_bytes(tensor, values);
      return bytes <= large_tensor_bytes || bytes <= 4 * pass_helpers::estimated_bytes(tensor, start);
    });
  };
  if (fits(1)) return towards_bounds(1);
  double share = 0;
  for (int halvings = 1; halvings <= 6; ++halvings) {
    if (const double further = share + std::ldexp(1.0, -halvings); fits(further)) share = further;
  }
  return towards_bounds(share);
}

/// Returns between one and four distinct settings of the symbols: the typical one, which is empty if it is the hints,
/// and then the low end, the high end and the middle. Fails if `Options::served_sizes` does not fit the graph.
inline Result<std::vector<SymbolValues>> priced_sizes(const Graph& graph, const Options& options) {
  WEFT_ASSIGN(const ServedValues served, served_values(graph, options));
  if (graph.symbols()->symbols().empty()) return std::vector<SymbolValues>(1);

  // A symbol that sizes no tensor changes no cost.
  const Values tensors = symbolic_tensors(graph);
  SymbolValues hints;
  for (const Value tensor : tensors) {
    for (const Size size : tensor.sizes())
      size.evaluate([&](const Symbol& symbol) { return hints[&symbol] = typical_value(symbol); });
  }
  SymbolValues typical = hints, low, middle;
  for (auto& [symbol, value] : typical) {
    if (served.contains(symbol)) value = served.at(symbol).front();
  }
  const SymbolValues high = high_end(typical, served, tensors);
  for (const auto& [symbol, value] : typical) {
    const auto listed = served.find(symbol);
    // An empty tensor takes no time worth saving, so a range starts at 1.
    low[symbol] = listed != served.end() ? std::ranges::min(listed->second)
                                         : std::min(value, std::max<std::int64_t>(symbol->range.min, 1));
    const std::int64_t mean = geometric_step(low[symbol], high.at(symbol), 0.5);
    const auto distance = [&](std::int64_t size) {
      return std::abs(std::log1p(std::abs(static_cast<double>(size))) -
                      std::log1p(std::abs(static_cast<double>(mean))));
    };
    middle[symbol] = listed != served.end() ? std::ranges::min(listed->second, {}, distance) : mean;
  }

  std::vector<SymbolValues> settings;
  for (const SymbolValues& setting : {typical, low, high, middle}) {
    if (std::ranges::find(settings, setting) == settings.end()) settings.push_back(setting);
  }
  if (typical == hints) settings[0].clear();
  return settings;
}

}  // namespace weft::inline v1::detail
