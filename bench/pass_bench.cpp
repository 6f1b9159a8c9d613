// The time and memory that passes take, on shapes that tend to make one quadratic. The time per node should stay level
// as the graph grows.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <cstdlib>
#include <fstream>

#include "weft/ir/builder.hpp"
#include "weft/weft.hpp"

namespace {

using namespace weft;

const TensorMeta square = contiguous_tensor(DType::f32, {8, 8});

/// All weights lie in one buffer that is never touched unless they are folded, as those of a mapped file do.
class Model : public Builder {
 public:
  Model(Graph& graph, std::int64_t nodes) : Builder(graph), weights_(std::calloc(nodes, weight_bytes), std::free) {}

  Value layer(Value x) {
    const std::byte* own = static_cast<const std::byte*>(weights_.get()) + weight_bytes * used_++;
    return linear(x, parameter("w", square, Bytes(own, weight_bytes, weights_)));
  }

  void write_back(Value value, Value target) {
    if (const Status added = mutable_graph().add_output({value, OutputKind::mutation, target}); !added)
      fail(added.error());
  }

 private:
  static constexpr std::size_t weight_bytes = 256;
  std::shared_ptr<void> weights_;
  std::size_t used_ = 0;
};

/// Levels of 32 parallel linears and relus, stacked and summed.
Value levels(Model& b, Value x, std::int64_t nodes) {
  for (; nodes >= 66; nodes -= 66) {
    Values parts(32);
    for (Value& part : parts) part = b.relu(b.layer(x));
    x = b("aten.sum.dim_IntList", {b.stack(parts), 0});
  }
  return x;
}

/// Every node has the key of half the others, and none is independent of another.
Value chain(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 2) x = b.relu(b.layer(x));
  return x;
}

/// Eight deep towers, each laid out whole before the next, so that every group is spread over the graph.
Value interleaved(Model& b, Value x, std::int64_t nodes) {
  Values tops(8, x);
  for (Value& top : tops) {
    for (std::int64_t depth = 0; depth < nodes / 16; ++depth) top = b.relu(b.layer(top));
  }
  return b.cat(tops);
}

/// One value with half of the nodes as users, and one node with as many operands.
Value fan(Model& b, Value x, std::int64_t nodes) {
  Values parts(nodes / 2);
  for (Value& part : parts) part = b.relu(b.layer(x));
  return b.cat(parts);
}

/// Eight linears, each followed by a chain of views that takes an eighth of the nodes.
Value views(Model& b, Value x, std::int64_t nodes) {
  Values tops(8);
  for (Value& top : tops) {
    top = b.layer(x);
    for (std::int64_t i = 0; i < nodes / 32; ++i)
      top = b.transpose(b.reshape(b.unsqueeze(b.reshape(top, {8, 2, 4}), 0), {8, 8}), 0, 1);
  }
  return b.cat(tops);
}

/// Pairs of linears between writes to the one storage that they read.
Value writes(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 4) {
    const Value first = b.layer(x);
    x = b("aten.add_.Tensor", {x, b.mul(first, b.layer(x))});
  }
  return x;
}

/// One split into as many pieces as there are nodes, which are joined again in pairs, by ever deeper cats.
Value pieces(Model& b, Value x, std::int64_t nodes) {
  const Values all = b.split(b.expand(x, {nodes, 8, 8}), Arg::List(nodes, 1));
  Value joined = all[0];
  for (std::size_t i = 1; i + 1 < all.size(); i += 2) joined = b.cat({joined, b.cat({all[i], all[i + 1]})});
  return joined;
}

/// A functional export of writes to the rows of one buffer, through a view. Each row is read only at the end.
Value updates(Model& b, Value x, std::int64_t nodes) {
  const Value buffer =
      b.input("buffer", contiguous_tensor(DType::f32, {nodes / 6, 8, 8}), {InputKind::buffer, "buffer"});
  Value state = buffer;
  Values rows;
  for (std::int64_t i = 0; i < nodes / 6; ++i) {
    const Value copied = b("aten.copy", {b("aten.select.int", {state, 0, i}), x = b.layer(x)});
    state = b("aten.select_scatter", {state, copied, 0, i});
    rows.push_back(b.transpose(b("aten.select.int", {state, 0, i}), 0, 1));
  }
  b.write_back(state, buffer);
  return b.cat(rows);
}

/// Steps that compute a tensor anew and copy it back. Each edit falls among the many writes to that one storage.
Value steps(Model& b, Value x, std::int64_t nodes) {
  for (; nodes > 0; nodes -= 2) x = b("aten.copy_", {x, b.relu(x)});
  return x;
}

/// Linux keeps the most memory that the process has held, and lets it start that count again.
void forget_peak_memory() {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
}

double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes / 1024;
}

using Shape = Value (*)(Model&, Value, std::int64_t);

struct Job {
  const char* name;
  Mode mode;
  const char* target;
  /// None means the standard pipeline.
  std::vector<std::string> passes{};
};

void time_job(benchmark::State& state, Shape shape, const Job& job) {
  const std::unique_ptr<Context> context = standard_context();
  const Options options{{job.mode}, *standard_target(job.target)};
  std::optional<Graph> graph;
  std::size_t nodes = 0;
  forget_peak_memory();
  for ([[maybe_unused]] const auto iteration : state) {
    state.PauseTiming();
    Model model(graph.emplace(*context), state.range(0));
    model.output(shape(model, model.input("x", square), state.range(0)));
    nodes = graph->node_count();
    state.ResumeTiming();
    const Result<Report> report = model.ok() ? optimize(*graph, options, job.passes) : model.status().error();
    if (!report) return state.SkipWithError(report.error().message.c_str());
  }
  state.counters["per_node"] = {static_cast<double>(nodes),
                                benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
  state.counters["nodes_left"] = static_cast<double>(graph->node_count());
  state.counters["peak_MB"] = peak_megabytes();
}

}  // namespace

int main(int argc, char** argv) {
  const std::pair<std::string, Shape> shapes[] = {
      {"levels", levels}, {"chain", chain},   {"interleaved", interleaved}, {"fan", fan},    {"views", views},
      {"writes", writes}, {"pieces", pieces}, {"updates", updates},         {"steps", steps}};
  const Job jobs[] = {{"inference", Mode::inference, "torch-cpu"},
                      {"training", Mode::training, "torch-cpu"},
                      {"frozen", Mode::frozen, "torch-cpu"},
                      {"frozen_for_cpu", Mode::frozen, "cpu"}};
  const Job alone{"batch_linear", Mode::inference, "torch-cpu", {"batch_linear"}};
  benchmark::RegisterBenchmark("levels/batch_linear", time_job, levels, alone)
      ->Arg(8000)
      ->Unit(benchmark::kMillisecond);
  for (const auto& [name, shape] : shapes) {
    for (const Job& job : jobs) {
      benchmark::RegisterBenchmark((name + "/" + job.name).c_str(), time_job, shape, job)
          ->RangeMultiplier(10)
          ->Range(10'000, 1'000'000)
          ->Iterations(1)  // A second would reuse the first's heap at the small sizes, but not at the largest.
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
