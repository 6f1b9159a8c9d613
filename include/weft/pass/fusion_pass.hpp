// Makes a pass of a fusion, with the options that all such passes have. Their names are Inductor's.
#pragma once

#include <functional>
#include <string>

#include "weft/pass/definition.hpp"

namespace weft::inline v1 {

/// A pass that fuses groups.
Pass fusion_pass(std::string name, Stage stage, std::string description, Fusion fusion);

namespace pass_helpers {

/// For a fusion that depends on the options, the target or the graph.
Pass fusion_pass_of(std::string name, Stage stage, std::string description,
                    const std::function<Fusion(const PassContext&)>& make);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/fusion_pass_impl.hpp"
#endif
