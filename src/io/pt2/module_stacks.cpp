#include "io/pt2/module_stacks.hpp"

#include <unordered_set>

#include "weft/detail/ops/scalars.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Splits a stack into its frames. The placeholder stack has none.
std::vector<std::string_view> frames_of(std::string_view stack) {
  std::vector<std::string_view> frames;
  while (!stack.empty() && !stack.starts_with(ModuleStacks::placeholder)) {
    frames.push_back(stack.substr(0, stack.find(';')));
    stack.remove_prefix(std::min(frames.back().size() + 1, stack.size()));
  }
  return frames;
}

std::string_view path_of(std::string_view frame) {
  frame.remove_prefix(frame.find(',') + 1);
  return frame.substr(0, frame.rfind(','));
}

std::string text_of(std::span<const std::string_view> frames) { return join(frames, std::identity(), ";"); }

bool holds_all_sources(std::string_view path, Node node) {
  return std::ranges::all_of(node.location(), [&](const Source& source) {
    return source.module.starts_with(path) &&
           (source.module.size() == path.size() || source.module[path.size()] == '.');
  });
}

}  // namespace

ModuleStacks::ModuleStacks(const Json& call_graph) {
  for (const Json& entry : call_graph) {
    // Later calls of one module are listed as "name@1" and so on.
    const std::string& name = string_of(entry.at("fqn"));
    if (!name.empty() && !field(entry, "signature").is_null()) preserved_.insert(name.substr(0, name.find('@')));
  }
}

std::size_t ModuleStacks::preserved_depth(const Frames& frames) const {
  std::size_t depth = frames.size();
  while (depth > 0 && !preserved_.contains(path_of(frames[depth - 1]))) --depth;
  return depth;
}

bool ModuleStacks::is_at_boundary(const Metadata& metadata) {
  const Frames frames = preserved_.empty() ? Frames() : frames_of(kept_text(metadata, key));
  if (frames.empty()) return false;
  const std::string before = std::exchange(open_call_, text_of(std::span(frames).first(preserved_depth(frames))));
  return before != open_call_;
}

void ModuleStacks::arrange(const Graph& graph) {
  Frames open{"L__self__,,torch.nn.modules.module.Module"};
  for (Node node = graph.last_node(); node; node = node.previous()) {
    const std::string_view stack = kept_text(node.metadata(), key);
    if (!frames_of(stack).empty()) open = {stack.substr(0, stack.find(';'))};
  }
  std::unordered_set<std::string_view> ended;
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (node.is(module_boundary)) continue;
    Frames frames = frames_of(kept_text(node.metadata(), key));
    if (frames.empty()) frames = open;
    frames[0] = open[0];
    const std::size_t min_depth = std::max<std::size_t>(preserved_depth(frames), 1);
    while (node.location().size() > 1 && frames.size() > min_depth && !holds_all_sources(path_of(frames.back()), node))
      frames.pop_back();

    // A call that has ended must not be reopened, or `unflatten` would define its module twice.
    const auto [first_new, first_ending] = std::ranges::mismatch(frames, open);
    ended.insert(first_ending, open.end());
    frames.erase(std::find_if(first_new, frames.end(), [&](std::string_view frame) { return ended.contains(frame); }),
                 frames.end());
    if (frames != open || texts_.size() == 1) texts_.push_back(text_of(frames));
    text_of_[node] = static_cast<std::uint32_t>(texts_.size() - 1);
    open = std::move(frames);
  }
}

std::string ModuleStacks::preserved_prefix(Node node) const {
  const Frames frames = preserved_.empty() ? Frames() : frames_of(stack_of(node));
  const std::size_t depth = preserved_depth(frames);
  return depth == 0 ? "" : std::string(path_of(frames[depth - 1])) + ".";
}

}  // namespace weft::inline v1::detail::pt2
