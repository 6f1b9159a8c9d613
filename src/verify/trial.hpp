#pragma once

#include "verify/observation.hpp"
#include "weft/exec/verification.hpp"

namespace weft::inline v1::detail {

template <class... Args>
Comparison failure(fmt::format_string<Args...> reason, Args&&... args) {
  return {Verdict::failed, fmt::format(reason, std::forward<Args>(args)...)};
}

inline Comparison doubt(std::string reason) { return {Verdict::inconclusive, std::move(reason)}; }

inline Comparison suspicion(std::string reason) { return {Verdict::inconclusive, std::move(reason), true}; }

/// Of two alike, the first stands.
inline Comparison worse_of(Comparison first, Comparison second) {
  const auto weight = [](const Comparison& each) {
    return each.verdict == Verdict::failed ? 3 : each.is_suspect ? 2 : each.verdict == Verdict::inconclusive ? 1 : 0;
  };
  return weight(second) > weight(first) ? std::move(second) : std::move(first);
}

/// Runs two graphs that take the same inputs, and compares what they do. It completes `focus` from the contract
/// and the graphs.
Comparison compare_runs(const Graph& before, const Graph& after, const Contract& contract, const VerifyOptions& options,
                        Focus focus = {});

}  // namespace weft::inline v1::detail
