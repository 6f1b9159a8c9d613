// The main job on several threads at once, each with a context of its own. It is meant for ThreadSanitizer.
//
//     threads MODEL OUT
#include <thread>

#include "weft/exec/executor.hpp"
#include "weft/optimize.hpp"

namespace threads {

using namespace weft;

Result<std::vector<double>> job(const std::string& from, const std::string& to, const char* target) {
  const auto context = standard_context();
  WEFT_ASSIGN(Graph graph, load_model(*context, from));
  Options options{.contract = {.mode = Mode::frozen}};
  WEFT_ASSIGN(options.target, standard_target(target));
  WEFT_ASSIGN(const Verification outcome, optimize_verified(graph, options));
  if (outcome.verdict != Verdict::verified) return Error{outcome.reason};
  WEFT_TRY(save_model(graph, to));

  ThreadPool pool(2);
  WEFT_ASSIGN(const Graph saved, load_model(*context, to));
  WEFT_ASSIGN(Executor executor, Executor::create(saved, {.parallel = &pool}));
  WEFT_ASSIGN(const std::vector<Tensor> inputs, random_inputs(saved));
  WEFT_ASSIGN(const std::vector<Tensor> outputs, executor.run(inputs));
  return outputs[0].values();
}

Status run(const std::string& from, const std::string& to) {
  std::vector<Result<std::vector<double>>> results(4, invalid("the thread did not run"));
  std::vector<std::thread> workers;
  workers.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    workers.emplace_back([&, i] {
      results[i] =
          job(from, fmt::format("{}.{}.{}", to, i, i % 2 == 0 ? "weft" : "pt2"), i % 2 == 0 ? "cpu" : "torch-cpu");
    });
  }
  for (std::thread& worker : workers) worker.join();
  for (const auto& result : results) WEFT_TRY(result);
  return *results[0] == *results[2] && *results[1] == *results[3] ? Status() : invalid("two threads disagree");
}

}  // namespace threads

int main(int argc, char** argv) {
  const weft::Status status = argc == 3 ? threads::run(argv[1], argv[2]) : weft::invalid("usage: threads MODEL OUT");
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
