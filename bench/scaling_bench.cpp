// How the time and memory of verifying, running and writing a graph grow when it has four times the nodes.
//
//     weft_scaling_bench [PART OF A NAME]
//
// The exit status is 1 if time or memory grows more than sixfold.
#include <chrono>
#include <filesystem>

#include "graph_shapes.hpp"
#include "peak_memory.hpp"
#include "weft/exec/executor.hpp"
#include "weft/weft.hpp"

namespace {

using namespace weft;
using namespace weft::bench;

constexpr double most_growth = 6;

Status verify_frozen(Graph& graph) {
  WEFT_ASSIGN(const Verification found, optimize_verified(graph, {{Mode::frozen}}));
  return found.verdict == Verdict::verified ? Status() : invalid("{}: {}", to_string(found.verdict), found.reason);
}

Status run_once(Graph& graph) {
  WEFT_ASSIGN(const std::vector<Tensor> inputs, random_inputs(graph));
  WEFT_ASSIGN(Executor executor, Executor::create(std::move(graph)));
  WEFT_TRY(executor.run(inputs));
  return {};
}

Status write_archive(Graph& graph) {
  const std::filesystem::path path = std::filesystem::temp_directory_path() / "weft_scaling_bench.pt2";
  WEFT_TRY(save_model(graph, path));
  std::filesystem::remove(path);
  return {};
}

struct Case {
  std::string name;
  Shape shape;
  Status (*job)(Graph&);
  std::int64_t nodes;
  /// Whether running the graph inherently copies a quadratic number of elements.
  bool is_quadratic_to_run = false;
};

struct Usage {
  double seconds = std::numeric_limits<double>::infinity(), megabytes = 0;
};

/// Keeps the shortest time in `best`. The memory includes the graph.
Status measure(const Context& context, const Case& each, std::int64_t nodes, Usage& best) {
  forget_peak_memory();
  const double idle = peak_megabytes();
  Graph graph(context);
  Model model(graph, nodes);
  model.output(each.shape(model, model.input("x", square), nodes));
  WEFT_TRY(model.status());
  const auto start = std::chrono::steady_clock::now();
  WEFT_TRY(each.job(graph));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  best = {std::min(best.seconds, taken.count()), std::max(best.megabytes, peak_megabytes() - idle)};
  return {};
}

/// Prints a row, and returns whether it is within the target.
Result<bool> report(const Context& context, const Case& each) {
  Usage small, large;
  for (int run = 0; run < 5; ++run) {  // The sizes take turns, since a machine's speed drifts.
    WEFT_TRY(measure(context, each, each.nodes, small));
    WEFT_TRY(measure(context, each, 4 * each.nodes, large));
  }
  const double time = large.seconds / small.seconds, memory = large.megabytes / small.megabytes;
  fmt::print("{:20} {:7} {:8.2f} s {:4.1f}x {:7.0f} MB {:4.1f}x\n", each.name, 4 * each.nodes, large.seconds, time,
             large.megabytes, memory);
  return (time <= most_growth || each.is_quadratic_to_run) && memory <= most_growth;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a benchmark may end that way
  std::vector<Case> cases = {
      {"verify/pairs", pairs, verify_frozen, 4000},     {"verify/rows", rows, verify_frozen, 4000},
      {"verify/scalars", scalars, verify_frozen, 4000}, {"verify/ports", ports, verify_frozen, 4000},
      {"run/cache", cache, run_once, 4000, true},       {"run/ports", ports, run_once, 25'000},
      {"write/ports", ports, write_archive, 25'000}};
  for (const auto& [name, shape] : pass_shapes) {
    // Skip `updates`: until it is rewritten, that graph keeps a copy of its whole buffer alive for each row.
    if (shape != updates) cases.push_back({"verify/" + name, shape, verify_frozen, 4000, shape == pieces});
  }

  const std::unique_ptr<Context> context = standard_context();
  bool all_hold = true;
  for (const Case& each : cases) {
    if (argc > 1 && each.name.find(argv[1]) == std::string::npos) continue;
    const Result<bool> holds = report(*context, each);
    if (!holds) fmt::print("{:20} {}\n", each.name, holds.error().message);
    std::fflush(stdout);
    all_hold &= holds && *holds;
  }
  return all_hold ? 0 : 1;
}
