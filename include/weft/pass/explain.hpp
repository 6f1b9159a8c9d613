// A report as text for people, in which like remarks read as one.
#pragma once

#include <string>
#include <vector>

#include "weft/ir/verify.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

/// Lines that say what was rewritten, and what nearly was and why not. Remarks that differ only in names and numbers
/// are given once, with their count and their sources. Names from the model are in them as they are.
std::vector<std::string> explain(const Report& report);

}  // namespace weft::inline v1

#ifndef WEFT_COMPILED
#include "weft/detail/pass/explain_impl.hpp"
#endif
