// What a rewrite must preserve, and the hooks through which a pass's surroundings take part in a commit.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft::inline v1 {

enum class Mode {
  training,   ///< Gradients are preserved too.
  inference,  ///< Weights keep their names and stay replaceable.
  frozen,     ///< Weights that nothing writes are constants.
};

/// A rewrite changes nothing that a caller can see, rounding aside. These settings say what callers do and see.
struct Contract {
  Mode mode = Mode::inference;
  /// By default distinct inputs are assumed not to overlap.
  bool inputs_may_overlap = false;
  /// Outputs may change their strides and share storage with each other, for hosts that do not care.
  bool free_outputs = false;
  /// Sums and products may be regrouped. That changes only rounding, as long as every step stays finite.
  bool may_reassociate = true;
};

struct Replacement {
  Value from, to;
};

/// What one rewrite does to the graph.
struct Edit {
  /// In order. Copies that commit had to insert are among them.
  std::vector<Node> added;
  std::vector<Replacement> replaced;
  /// The nodes that nothing needs afterwards.
  std::vector<Node> removed;
  /// Once it is made: the nodes that used a replaced value.
  std::vector<Node> redirected{};
  /// The inputs whose mutation outputs go, because they are now written in place.
  Values no_longer_written_back{};
  /// The inputs that have been given a mark in their metadata.
  Values marked{};
};

class Rewriter;

/// Has the last word on rewrites that keep the contract, and hears of every outcome. The default allows all.
class RewritePolicy {
 public:
  virtual ~RewritePolicy() = default;

  virtual bool can_emit(const OpDef& /*op*/) const { return true; }
  /// An error declines the rewrite, and is the reason.
  virtual Status approve(const Edit& /*edit*/, const Rewriter& /*rewriter*/) { return {}; }
  virtual void committed(const Edit& /*edit*/) {}
  /// `subjects` are the nodes that the rule was offered.
  virtual void declined(std::span<const Node> /*subjects*/, std::string_view /*reason*/) {}
};

}  // namespace weft::inline v1
