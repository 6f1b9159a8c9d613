// Reads sizes as `to_string` writes them: `2*rows + floor_div(rows, 3) - 1`.
#pragma once

#include "weft/detail/support/scanner.hpp"
#include "weft/ir/size.hpp"

namespace weft::inline v1::detail {

inline Size parse_size(Scanner& in, const SymbolTable& symbols);

inline Size parse_size_factor(Scanner& in, const SymbolTable& symbols) {
  const Scanner::Nesting nesting(in);
  if (is_digit(in.peek())) return in.number();
  if (in.eat("-")) return -parse_size_factor(in, symbols);

  const std::size_t start = in.position();
  const std::string name = in.peek() == '(' ? "" : in.name();
  if (!in.eat("(")) {
    const std::optional<Size> symbol = symbols.find(name);
    if (!symbol) in.fail(invalid("the symbol {} is not declared", quote(name)), start);
    return symbol.value_or(0);
  }
  Sizes args;
  in.list(")", [&] { args.push_back(parse_size(in, symbols)); });
  if (args.size() == 1 && name.empty()) return args[0];
  if (args.size() == 2 && name == "floor_div") return floor_div(args[0], args[1]);
  if (args.size() == 2 && name == "mod") return mod(args[0], args[1]);
  if (args.size() == 2 && name == "min") return min(args[0], args[1]);
  if (args.size() == 2 && name == "max") return max(args[0], args[1]);
  in.fail(invalid("expected floor_div, mod, min or max of two sizes"), start);
  return 0;
}

inline Size parse_size(Scanner& in, const SymbolTable& symbols) {
  const std::size_t start = in.position();
  Size sum = 0;
  // A minus is left unread here, and is then read as the sign of the next term.
  do {
    Size term = parse_size_factor(in, symbols);
    while (in.eat("*")) term = term * parse_size_factor(in, symbols);
    sum = sum + term;
  } while (in.eat("+") || in.peek() == '-');
  if (sum.is_unknown()) in.fail(invalid("the size overflows, divides by zero or has too many terms"), start);
  return sum;
}

}  // namespace weft::inline v1::detail
