// The stack of module calls that an archive records for each node, from which `torch.export.unflatten` rebuilds the
// modules.
//
// `unflatten` needs a stack on every node, and the nodes of each call must be consecutive. A module whose call
// signature is preserved can be swapped for another afterwards, so no node may move into or out of such a module.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/pt2/pt2.hpp"

namespace weft::inline v1::detail::pt2 {

class ModuleStacks {
 public:
  static constexpr const char* key = "nn_module_stack";
  /// The prefix of the stack that PyTorch gives to nodes that it adds itself. Such a node belongs to the same call as
  /// the node before it.
  static constexpr std::string_view placeholder = "_empty_nn_module_stack";

  /// Takes the preserved modules from the program's `module_call_graph`, which may be null.
  explicit ModuleStacks(const Json& call_graph);

  /// Whether a call of a preserved module begins or ends just before the node with this metadata. The reader must call
  /// this for every node, in order.
  bool is_at_boundary(const Metadata& metadata);

  /// Computes each node's stack for the writer. A node that has been fused or moved is assigned to the innermost call
  /// that can hold it.
  void arrange(const Graph& graph);
  /// Returns the stack that `arrange` gave the node, or an empty string if it gave none.
  std::string_view stack_of(Node node) const { return texts_[text_of_.get(node)]; }
  /// Returns the path of the innermost preserved module that contains the node, followed by a dot. Returns an empty
  /// string if there is no such module.
  std::string preserved_prefix(Node node) const;

 private:
  /// The frames of a stack, outermost first. Each frame is "key,path,type".
  using Frames = std::vector<std::string_view>;

  /// Counts the frames up to and including the innermost frame of a preserved module.
  std::size_t preserved_depth(const Frames& frames) const;

  std::set<std::string, std::less<>> preserved_;
  std::string open_call_;
  std::vector<std::string> texts_{1};
  SideTable<NodeId, std::uint32_t> text_of_;
};

}  // namespace weft::inline v1::detail::pt2
