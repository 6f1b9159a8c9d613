#include "refreeze/outcomes.hpp"

#include <algorithm>

#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {

void append_report(Report& whole, Report later) {
  // A large graph has many remarks, so those of a single run are not moved one by one.
  if (whole.passes.empty() && whole.remarks.empty()) return void(whole = std::move(later));
  for (const auto& [pass, count] : later.counters) whole.counters[pass] += count;
  std::ranges::move(later.passes, std::back_inserter(whole.passes));
  std::ranges::move(later.remarks, std::back_inserter(whole.remarks));
  whole.left_apart = std::move(later.left_apart);
}

void append_outcome(Verification& whole, Verification later) {
  append_report(whole.report, std::move(later.report));
  if (whole.reason.empty() || (whole.verdict == Verdict::verified && later.verdict != Verdict::verified)) {
    whole.verdict = later.verdict;
    whole.reason = std::move(later.reason);
  }
}

std::string describe_culprit(const Verification& failed) {
  const Remark& remark = failed.culprit->remark;
  return fmt::format("verification failed at rewrite {}, in the pass {}{}: {} {}, and then {}", failed.culprit->number,
                     remark.pass, remark.location.empty() ? "" : " at " + to_string(remark.location[0]), remark.subject,
                     remark.message, failed.reason);
}

}  // namespace weft::inline v1::detail
