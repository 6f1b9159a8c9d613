// Presents several runs of a pipeline on one graph as a single run.
#pragma once

#include <string>

#include "weft/exec/verification.hpp"

namespace weft::inline v1::detail {

/// Adds the report of a later run to `whole`.
void append_report(Report& whole, Report later);

/// Adds a later run that did not fail to `whole`. The first run gives the verdict and its reason, unless a later run
/// has a worse verdict.
void append_outcome(Verification& whole, Verification later);

/// Says which rewrite of a failed run broke the contract, and how.
std::string describe_culprit(const Verification& failed);

}  // namespace weft::inline v1::detail
