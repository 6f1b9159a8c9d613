// Compares two graphs by running both on drawn inputs, and provides the functions that make and combine verdicts.
#pragma once

#include "verify/observation.hpp"
#include "weft/exec/verification.hpp"

namespace weft::inline v1::detail {

template <class... Args>
Comparison failure(fmt::format_string<Args...> reason, Args&&... args) {
  return {Verdict::failed, fmt::format(reason, std::forward<Args>(args)...)};
}

/// The verdict when something could not be checked.
inline Comparison inconclusive(std::string reason) { return {Verdict::inconclusive, std::move(reason)}; }

/// The verdict when something differs, but the difference may be harmless.
inline Comparison suspected_failure(std::string reason) { return {Verdict::inconclusive, std::move(reason), true}; }

/// Returns the more severe comparison, or `first` if both are equally severe.
inline Comparison worse_of(Comparison first, Comparison second) {
  const auto severity = [](const Comparison& each) {
    return each.verdict == Verdict::failed ? 3 : each.is_suspect ? 2 : each.verdict == Verdict::inconclusive ? 1 : 0;
  };
  return severity(second) > severity(first) ? std::move(second) : std::move(first);
}

/// Runs two graphs that take the same inputs, and compares what they do. The function fills in the fields of `scope`
/// that follow from the contract, the options and the graphs.
Comparison compare_runs(const Graph& before, const Graph& after, const Contract& contract, const VerifyOptions& options,
                        ComparisonScope scope = {});

}  // namespace weft::inline v1::detail
