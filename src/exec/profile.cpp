#include "exec/profile.hpp"

#include <chrono>
#include <set>

#include "exec/dispatch/dispatch.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {
namespace {

/// Returns a text such as "2 aten.linear, aten.relu (%hidden)".
std::string describe_step(std::span<const Node> nodes) {
  if (nodes.empty() || !nodes[0]) return "a copy into an input or a weight";
  std::vector<std::string_view> ops;
  std::map<std::string_view, std::set<NodeId>> calls;
  for (const Node node : nodes) {
    if (!calls.contains(node.op().name)) ops.push_back(node.op().name);
    calls[node.op().name].insert(node);
  }
  const auto counted = [&](std::string_view op) {
    return calls[op].size() > 1 ? fmt::format("{} {}", calls[op].size(), op) : std::string(op);
  };
  return join(ops, counted) + (nodes[0].result_count() > 0 ? " (" + describe(nodes[0].result(0)) + ")" : "");
}

}  // namespace

Status time_steps(const Steps& steps, std::vector<StepTime>& times) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> ends(steps.size() + 1, Clock::now());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    WEFT_TRY(run_step(steps[i]));
    ends[i + 1] = Clock::now();
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Node node = steps[i].node;
    const bool is_reference = node && node.op().family != OpFamily::region && !host_kernel(node.context(), node.op());
    times.push_back({describe_step(node ? std::span(&node, 1) : std::span(steps[i].fused)),
                     std::chrono::duration<double, std::micro>(ends[i + 1] - ends[i]).count(), is_reference});
  }
  return {};
}

}  // namespace weft::inline v1::detail
