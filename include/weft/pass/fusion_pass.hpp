// Turns a `Fusion` into a pass. All such passes have the same options, which keep Inductor's names and are listed in
// docs/fusion.md.
#pragma once

#include <functional>
#include <string>

#include "weft/pass/definition.hpp"

namespace weft::inline v1 {

/// Returns a pass that finds groups of independent nodes with equal keys, and replaces each group by calling
/// `fusion.fuse`.
Pass fusion_pass(std::string name, Stage stage, std::string description, Fusion fusion);

namespace pass_helpers {

/// Returns a pass like that of `fusion_pass`, for a fusion that depends on the options, the target or the graph. The
/// pass calls `make` whenever it needs the fusion, which may be more than once for a graph.
Pass fusion_pass_of(std::string name, Stage stage, std::string description,
                    const std::function<Fusion(const PassContext&)>& make);

}  // namespace pass_helpers

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/fusion_pass_impl.hpp"
#endif
