// The stack of module calls that an archive records for each node, from which `torch.export.unflatten` rebuilds the
// modules.
//
// `unflatten` needs a stack on every node, and the nodes of each call side by side. A module whose call signature is
// preserved can be swapped afterwards, so it must also keep all of its own work and get no other's.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/pt2/pt2.hpp"

namespace weft::inline v1::detail::pt2 {

class ModuleStacks {
 public:
  static constexpr const char* key = "nn_module_stack";
  /// The prefix of the stack that PyTorch gives to nodes that it adds itself. Such a node belongs to the call under
  /// way.
  static constexpr std::string_view placeholder = "_empty_nn_module_stack";

  /// Takes the preserved modules from the program's `module_call_graph`, which may be null.
  explicit ModuleStacks(const Json& call_graph);

  /// For reading, with each node's metadata in order: whether a preserved call begins or ends just before the node.
  bool is_at_boundary(const Metadata& metadata);

  /// For writing. A node that has been fused or moved goes to the innermost call that can hold it.
  void arrange(const Graph& graph);
  /// Empty for a node that was not arranged.
  std::string_view stack_of(Node node) const { return texts_[text_of_.get(node)]; }
  /// The path of the innermost preserved module that the node lies in, with a dot after it; or nothing.
  std::string preserved_prefix(Node node) const;

 private:
  /// Each is "key,path,type".
  using Frames = std::vector<std::string_view>;

  /// How many frames there are up to the last preserved one.
  std::size_t preserved_depth(const Frames& frames) const;

  std::set<std::string, std::less<>> preserved_;
  std::string open_call_;
  std::vector<std::string> texts_{1};
  SideTable<NodeId, std::uint32_t> text_of_;
};

}  // namespace weft::inline v1::detail::pt2
