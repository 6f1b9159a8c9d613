// All that it takes to write a pass.
#pragma once

#include "weft/pass/definition.hpp"
#include "weft/pass/fusion_pass.hpp"
#include "weft/rewrite/rules.hpp"

namespace weft::inline v1 {

/// A pass that applies rules until none fires.
inline Pass rule_pass(std::string name, Stage stage, std::string description, Rules rules) {
  return {std::move(name), stage, std::move(description),
          [rules = std::move(rules)](PassContext& pass) { return apply_rules(pass.rewriter, rules); }};
}

}  // namespace weft::inline v1
