// Checks that rewrites keep the contract, by running the graphs before and after on the reference kernels with seeded
// random inputs. docs/verification.md says what is checked.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/pass/pipeline_options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

struct Pipeline;

/// The outcome of a check.
enum class Verdict {
  verified,      ///< Everything was checked, and nothing differs.
  failed,        ///< A difference was found that breaks the contract.
  inconclusive,  ///< Nothing was found wrong, but something could not be checked.
};

/// Returns "verified", "failed" or "inconclusive".
constexpr std::string_view to_string(Verdict verdict) {
  return verdict == Verdict::verified ? "verified" : verdict == Verdict::failed ? "failed" : "inconclusive";
}

/// The result of comparing two graphs.
struct Comparison {
  /// Whether the graphs agree.
  Verdict verdict = Verdict::verified;
  /// What differs, or what could not be checked.
  std::string reason{};
  /// For an inconclusive verdict: true if a difference was found that may be harmless, and false if the check could not
  /// observe anything.
  bool is_suspect = false;
};

/// Runs both graphs, and reports whether a caller could tell `after` from `before`. The verdict is inconclusive if an
/// op has no kernel.
Comparison compare(const Graph& before, const Graph& after, const Contract& contract = {},
                   const VerifyOptions& options = {});

/// The first rewrite that breaks the contract.
struct BadRewrite {
  /// The rewrite's number, counting from 1. With `Options::max_rewrites` set to this number, the pipeline stops just
  /// after the rewrite.
  std::size_t number = 0;
  /// The rewrite's pass, its nodes and their source location.
  Remark remark;
  /// A small graph on which the same pipeline and options also fail.
  Graph reproducer;
};

/// The result of a verified run of a pipeline.
struct Verification {
  /// Whether the rewrites keep the contract.
  Verdict verdict = Verdict::inconclusive;
  /// What differs, what could not be checked, or how everything was checked, according to the verdict.
  std::string reason{};
  /// The pipeline's report.
  Report report{};
  /// The first bad rewrite, which is present if the verdict is `Verdict::failed`.
  std::optional<BadRewrite> culprit{};
};

/// Runs `pipeline` on `graph`, checks each rewrite on the region that it replaces, and compares the whole result with
/// the original graph. Ops that have no kernel are cut out of that comparison, and the rest is still checked. If the
/// verdict is `Verdict::failed`, or the call returns an error, `graph` is left as it was.
///
/// The passes must be deterministic, because the search for a bad rewrite runs them again, without the observers.
Result<Verification> run_verified(const Pipeline& pipeline, Graph& graph, Options options = {});

}  // namespace weft::inline v1
