// The main job in a few lines: weft_freeze MODEL OUT
#include "weft/optimize.hpp"  // link weft::weft

weft::Status freeze(const char* from, const char* to) {
  const auto context = weft::standard_context();
  WEFT_ASSIGN(weft::Graph graph, weft::load_model(*context, from));

  weft::Options options{.contract = {.mode = weft::Mode::frozen}};
  WEFT_ASSIGN(options.target, weft::standard_target("torch-cpu"));
  WEFT_ASSIGN(const weft::Verification outcome, weft::optimize_verified(graph, options));
  if (outcome.verdict != weft::Verdict::verified) return weft::Error{outcome.reason};

  fmt::print("{} nodes are left\n", graph.node_count());
  return weft::save_model(graph, to);
}

int main(int argc, char** argv) {
  const weft::Status status = argc == 3 ? freeze(argv[1], argv[2]) : weft::invalid("usage: weft_freeze MODEL OUT");
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
