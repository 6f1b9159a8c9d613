// Holds rewrites to the contract, by running graphs on the reference kernels with seeded inputs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "weft/pass/pipeline_options.hpp"
#include "weft/pass/report.hpp"

namespace weft::inline v1 {

struct Pipeline;

enum class Verdict {
  verified,
  failed,
  inconclusive,  ///< Nothing was found wrong, but something could not be checked.
};

constexpr std::string_view to_string(Verdict verdict) {
  return verdict == Verdict::verified ? "verified" : verdict == Verdict::failed ? "failed" : "inconclusive";
}

struct Comparison {
  Verdict verdict = Verdict::verified;
  /// What differs, or what could not be checked.
  std::string reason{};
  /// It is inconclusive because something differs that may be harmless, rather than because nothing could be seen.
  bool is_suspect = false;
};

/// Whether a caller could tell `after` from `before`. It is inconclusive if an op has no kernel.
Comparison compare(const Graph& before, const Graph& after, const Contract& contract = {},
                   const VerifyOptions& options = {});

/// The first rewrite that breaks the contract.
struct BadRewrite {
  /// It is the last that a pipeline makes with this as its `max_rewrites`.
  std::size_t number = 0;
  /// Its pass, its nodes and their source.
  Remark remark;
  /// A small graph on which the same pipeline and options fail too.
  Graph reproducer;
};

struct Verification {
  Verdict verdict = Verdict::inconclusive;
  /// What differs, what could not be checked, or how all was checked.
  std::string reason{};
  Report report{};
  /// There is one if it failed.
  std::optional<BadRewrite> culprit{};
};

/// Runs a pipeline, checks each rewrite on the region that it replaces, and compares the whole result with the
/// original, around any ops that have no kernel. If that fails, or on an error, `graph` stays as it was.
/// The passes must be deterministic, since the search for a bad rewrite runs them again, without the observers.
Result<Verification> run_verified(const Pipeline& pipeline, Graph& graph, Options options = {});

}  // namespace weft::inline v1
