// Includes everything that is needed to write a pass, and turns a set of rules into a pass.
#pragma once

#include <string>

#include "weft/pass/definition.hpp"
#include "weft/pass/fusion_pass.hpp"
#include "weft/rewrite/rules.hpp"

namespace weft::inline v1 {

/// Returns a pass that applies `rules` until no rule fires.
Pass rule_pass(std::string name, Stage stage, std::string description, Rules rules);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/pass_impl.hpp"
#endif
