// A differential fuzzer of whole pipelines. Each seed generates a graph and options. The optimised graph must pass
// verification and be the same from run to run, and a second run of a standard pipeline must not change it.
//
//     weft_fuzz_pipelines FIRST_SEED COUNT [FOLDER]
//
// With a folder, each graph and its result are saved there too, for PyTorch to judge.
#include <charconv>
#include <filesystem>

#include "dice.hpp"
#include "random_graph.hpp"
#include "round_trip.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/weft.hpp"

namespace weft::fuzz {
namespace {

struct Setting {
  Options options{};
  std::string target{};
  /// An empty list means the standard pipeline.
  std::vector<std::string> passes{};

  std::string text() const {
    const auto& [mode, may_overlap, free_outputs, may_reassociate] = options.contract;
    return fmt::format("{} {}{}{}{}{} passes={}",
                       mode == Mode::training ? "training"
                       : mode == Mode::frozen ? "frozen"
                                              : "inference",
                       target, may_overlap ? " inputs_may_overlap" : "", free_outputs ? " free_outputs" : "",
                       options.permute_fusion ? " permute_fusion" : "",
                       options.max_rewrites == SIZE_MAX ? "" : fmt::format(" max_rewrites={}", options.max_rewrites),
                       detail::join(passes, std::identity(), ","));
  }
};

/// Takes from the setting's target some of the ops that have decompositions, and perhaps all nodes above some rank.
void restrict_target(const Context& context, Setting& setting, Dice& dice) {
  const int share = dice.pick({15, 40});
  const std::int64_t most_rank = dice.pick({3, 4, 64});
  std::set<const OpDef*> lacking;
  for (const std::string_view name : context.op_names()) {
    const OpDef* op = context.find_op(name);
    if ((op->decompose || !op->functional_twin.empty()) && dice.percent(share)) lacking.insert(op);
  }
  const auto can_lower = [=](Node node) { return !lacking.contains(&node.op()) && node.result().rank() <= most_rank; };
  setting.options.target = std::make_shared<RestrictedTarget>(setting.options.target, can_lower);
  setting.target += " with limits";
}

Setting random_setting(const Context& context, Dice dice) {
  Setting setting{.target = dice.pick({"torch-cpu", "torch-cuda", "cpu", "cuda"})};
  Options& options = setting.options;
  options.target = *standard_target(setting.target);
  options.contract = {dice.pick({Mode::training, Mode::inference, Mode::frozen}), dice.percent(8), dice.percent(8),
                      dice.percent(92)};
  options.permute_fusion = dice.percent(10);
  // Bisection relies on the graph being correct after any number of rewrites.
  if (dice.percent(5)) options.max_rewrites = dice.below(8);
  const bool is_standard = dice.percent(50);
  const int share = dice.pick({30, 70, 100});
  for (const Pass& pass : context.registry<PassRegistry>().passes()) {
    if (is_standard || !dice.percent(share)) continue;
    setting.passes.insert(
        dice.percent(70) ? setting.passes.end() : setting.passes.begin() + dice.below(setting.passes.size()),
        pass.name);
    if (pass.request)
      options.pass_options[pass.name] = {{"min_fuse_set_size", 2}, {"max_fuse_set_size", dice.pick({3, 300, 300})}};
  }
  options.pass_options["legalize"] = {{"partial", true}};
  if (dice.percent(15)) restrict_target(context, setting, dice);
  return setting;
}

/// Returns the graph's text followed by its weights, as files would hold them.
std::string bytes_of(const Graph& graph) {
  PrintedGraph printed = print(graph);
  for (const Payload& payload : printed.payloads) printed.text += payload.data.text();
  return printed.text;
}

Status check_settled(const Graph& result, const Setting& setting) {
  WEFT_ASSIGN(Graph again, read_again(result));
  WEFT_ASSIGN(const Report report, optimize(again, setting.options));
  if (bytes_of(again) == bytes_of(result)) return {};
  const auto first = std::ranges::find(report.remarks, true, &Remark::rewritten);
  return invalid(
      "a second run changes the result: {}\n{}",
      first == report.remarks.end() ? "without a rewrite" : first->pass + ": " + first->subject + " " + first->message,
      to_string(result, {.annotations = false}));
}

/// Whether an archive describes the node correctly. Where inference leaves strides unspecified, an archive records
/// row-major strides. That is known to be true only for the convolutions that the fuzzer generates.
bool suits_pytorch(Node node) {
  const auto is_open = [](Value value) { return value.is_tensor() && !value.meta().layout; };
  const bool opens = std::ranges::any_of(node.results(), is_open) && std::ranges::none_of(node.operands(), is_open);
  return node.op().is_known() && (!opens || node.op().family == OpFamily::window);
}

class Fuzzer {
 public:
  explicit Fuzzer(std::filesystem::path folder) : folder_(std::move(folder)) {}

  void run(std::uint64_t seed) {
    const Graph graph = random_graph(*context_, seed);
    const Setting setting = random_setting(*context_, Dice(~seed));
    ++graphs_;
    nodes_ += graph.node_count();
    const Status status = check(graph, setting, seed);
    if (status) return;
    if (!folder_.empty()) static_cast<void>(save_model(graph, folder_ / fmt::format("{}.weft", seed)));
    ++faults_;
    fmt::print("FAULT at seed {}, {}\n{}\n", seed, setting.text(), status.error().message);
    std::fflush(stdout);
  }

  /// Prints the totals, and returns whether the run passed. A run also fails if it checked too little, or if some pass
  /// never fired.
  bool print_totals() const {
    fmt::print("{} graphs of {} nodes: {} faults, {} inconclusive\n", graphs_, nodes_, faults_, doubts_);
    bool all_fired = true;
    for (const auto& [pass, count] : rewrites_) {
      fmt::print("{:>10} {}\n", count, pass);
      all_fired &= count > 0 || graphs_ < 1000;
    }
    return faults_ == 0 && doubts_ <= graphs_ / 20 && all_fired;
  }

 private:
  Status check(const Graph& graph, const Setting& setting, std::uint64_t seed) {
    Graph result = graph, again = graph;
    WEFT_ASSIGN(const Verification outcome, optimize_verified(result, setting.options, setting.passes));
    if (outcome.culprit) {
      const auto& [number, remark, reproducer] = *outcome.culprit;
      return invalid("{}: {} {}: {}\n{}", remark.pass, remark.subject, remark.message, outcome.reason,
                     to_string(reproducer, {.annotations = false}));
    }
    if (outcome.verdict != Verdict::verified) {
      ++doubts_;
      fmt::print("seed {} is inconclusive: {}\n", seed, outcome.reason);
      if (!folder_.empty()) WEFT_TRY(save_model(graph, folder_ / fmt::format("{}.weft", seed)));
    }
    for (const Node node : result.nodes()) {
      const bool is_new = node.id().index >= graph.checkpoint().nodes;
      if ((is_new || setting.options.target->can_lower(graph[node.id()])) && !setting.options.target->can_lower(node))
        return invalid("the target cannot run {}", describe(node));
    }
    for (const auto& [pass, count] : outcome.report.counters) rewrites_[pass] += count;

    WEFT_TRY(optimize(again, setting.options, setting.passes));
    if (bytes_of(again) != bytes_of(result)) return invalid("two runs differ");
    if (setting.passes.empty() && setting.options.max_rewrites == SIZE_MAX) WEFT_TRY(check_settled(result, setting));
    return folder_.empty() ? Status() : save(graph, setting, seed);
  }

  /// Saves the graph and its optimised version as archives. An archive has no unspecified layouts, so the saved graph
  /// is loaded and optimised again, with the layouts that the archive records.
  Status save(const Graph& graph, const Setting& setting, std::uint64_t seed) const {
    if (setting.options.contract.free_outputs || !std::ranges::all_of(graph.nodes(), suits_pytorch)) return {};
    const std::string stem = fmt::format("{}.{}", seed, setting.text().substr(0, setting.text().find(' ')));
    WEFT_TRY(save_model(graph, folder_ / (stem + ".before.pt2")));
    std::vector<std::string> warnings;
    Result<Graph> result = load_model(*context_, folder_ / (stem + ".before.pt2"), &warnings);
    if (!result || !warnings.empty()) return {};
    WEFT_TRY(optimize(*result, setting.options, setting.passes));
    return save_model(*result, folder_ / (stem + ".after.pt2"));
  }

  std::unique_ptr<Context> context_ = standard_context();
  std::filesystem::path folder_;
  std::size_t graphs_ = 0, nodes_ = 0, faults_ = 0, doubts_ = 0;
  std::map<std::string, std::size_t> rewrites_;
};

bool read_number(std::string_view text, std::uint64_t& number) {
  return !text.empty() &&
         std::from_chars(text.data(), text.data() + text.size(), number).ptr == text.data() + text.size();
}

}  // namespace
}  // namespace weft::fuzz

int main(int argc, char** argv) {
  std::uint64_t first = 0, count = 0;
  if (argc < 3 || argc > 4 || !weft::fuzz::read_number(argv[1], first) || !weft::fuzz::read_number(argv[2], count)) {
    fmt::print(stderr, "usage: weft_fuzz_pipelines FIRST_SEED COUNT [FOLDER]\n");
    return 2;
  }
  weft::fuzz::Fuzzer fuzzer(argc == 4 ? argv[3] : "");
  for (std::uint64_t seed = first; seed < first + count; ++seed) fuzzer.run(seed);
  return fuzzer.print_totals() ? 0 : 1;
}
