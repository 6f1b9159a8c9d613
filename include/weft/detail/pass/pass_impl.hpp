#pragma once

#include "weft/pass/pass.hpp"

namespace weft::inline v1 {

WEFT_INLINE Pass rule_pass(std::string name, Stage stage, std::string description, Rules rules) {
  return {std::move(name), stage, std::move(description),
          [rules = std::move(rules)](PassContext& pass) { return apply_rules(pass.rewriter, rules); }};
}

}  // namespace weft::inline v1
