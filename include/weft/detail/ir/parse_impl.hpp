#pragma once

#include "weft/detail/ir/parser.hpp"
#include "weft/ir/parse.hpp"

namespace weft::inline v1 {

WEFT_INLINE Result<Graph> parse(const Context& context, std::string_view text, const PayloadSource& source) {
  return detail::Parser(context, text, source).parse();
}

}  // namespace weft::inline v1
