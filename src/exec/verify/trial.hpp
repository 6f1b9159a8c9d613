#pragma once

#include "exec/verify/observation.hpp"
#include "weft/exec/verification.hpp"

namespace weft::inline v1::detail {

template <class... Args>
Comparison failure(fmt::format_string<Args...> reason, Args&&... args) {
  return {Verdict::failed, fmt::format(reason, std::forward<Args>(args)...)};
}

inline Comparison doubt(std::string reason) { return {Verdict::inconclusive, std::move(reason)}; }

/// A failure outweighs a doubt, and of two alike the first stands.
inline Comparison worse_of(Comparison first, Comparison second) {
  const bool is_worse = first.verdict == Verdict::verified ||
                        (first.verdict == Verdict::inconclusive && second.verdict == Verdict::failed);
  return is_worse ? std::move(second) : std::move(first);
}

/// Runs two graphs that take the same inputs, and compares what they do. It completes `attention` from the contract
/// and the graphs.
Comparison compare_runs(const Graph& before, const Graph& after, const Contract& contract, const VerifyOptions& options,
                        Attention attention = {});

}  // namespace weft::inline v1::detail
