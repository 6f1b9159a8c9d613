// weft's command line with a target `small`, which has almost none of the ops that have decompositions.
#include "weft/pass/target.hpp"
#include "weft/tool.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a test may end that way
  const auto can_lower = [](const weft::OpDef& op) {
    // Each of these is one of a pair of ops that are each other's decompositions.
    const std::set<std::string> kept{"aten.mm", "aten.bmm", "aten.reshape", "aten.permute"};
    return !op.decompose || kept.contains(op.name);
  };
  const auto target = std::make_shared<weft::RestrictedTarget>(*weft::standard_target("torch-cpu"), can_lower);
  return weft::run_tool(argc, argv, {.targets = {{"small", target}}});
}
