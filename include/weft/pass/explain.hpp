// Formats a report as text for people to read, with similar remarks merged.
#pragma once

#include <string>
#include <vector>

#include "weft/ir/verify.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

/// Returns lines of text that say what was rewritten, and which rewrites were declined and why. Remarks that differ
/// only in names and numbers are listed once, with their count and their source locations. Names from the model appear
/// in the lines unescaped.
std::vector<std::string> explain(const Report& report);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/explain_impl.hpp"
#endif
