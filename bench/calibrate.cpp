// The part of calibrate.py that needs weft's library.
//
//     weft_calibrate probes FOLDER TARGET CONFIG   writes the probes, and prints the path of each
//     weft_calibrate fit FOLDER TARGET CONFIG      prints the fitted config, and a report on the standard error
//
// CONFIG is JSON whose `cost_model` changes the target's starting constants. `fit` reads FOLDER/times.txt, which has a
// line for each probe in order: its time in nanoseconds, or else the reason why it could not be run.
#include "weft/calibrate.hpp"

#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "calibration/probes.hpp"
#include "weft/io/config.hpp"
#include "weft/optimize.hpp"

namespace {

using namespace weft;

Status write_probes(const Context& context, const CostModel& start, const std::filesystem::path& folder) {
  WEFT_ASSIGN(const std::vector<detail::ProbeGraph> probes, detail::probe_graphs(context, start));
  for (std::size_t i = 0; i < probes.size(); ++i) {
    const std::filesystem::path path = folder / fmt::format("{}.weft", i);
    WEFT_TRY(save_model(probes[i].graph, path));
    fmt::print("{}\n", path.string());
  }
  return {};
}

Status fit(const Context& context, const CostModel& start, const std::filesystem::path& folder) {
  std::ifstream times(folder / "times.txt");
  const auto next_time = [&](const Graph& /*probe*/) -> Result<double> {
    std::string line;
    if (!std::getline(times, line)) return invalid("times.txt has no line for this probe");
    if (double ns = 0; std::istringstream(line) >> ns) return ns;
    return unsupported("{}", line);
  };
  WEFT_ASSIGN(const Calibration calibration, calibrate(context, start, next_time));
  fmt::print(stderr, "{}", to_string(calibration));
  fmt::print("{}", config_json(calibration));
  return {};
}

Status run(const std::vector<std::string>& arguments) {
  if (arguments.size() != 4 || (arguments[0] != "probes" && arguments[0] != "fit"))
    return invalid("usage: weft_calibrate probes|fit FOLDER TARGET CONFIG");
  const std::unique_ptr<Context> context = standard_context();
  WEFT_ASSIGN(const Options options, parse_config(*context, arguments[3]));
  WEFT_ASSIGN(const std::shared_ptr<const Target> target, standard_target(arguments[2], options.cost_model));
  const CostModel& start = dynamic_cast<const ModelledTarget&>(*target).cost_model();
  return (arguments[0] == "probes" ? write_probes : fit)(*context, start, arguments[1]);
}

}  // namespace

int main(int argc, char** argv) {
  const Status status = run({argv + 1, argv + argc});
  if (!status) fmt::print(stderr, "{}\n", status.error().message);
  return status ? 0 : 1;
}
