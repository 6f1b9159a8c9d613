// Runs the cases in this folder's .golden files, whose form docs/writing-a-pass.md describes.
//
// With WEFT_BLESS=1 a case's result is written to its file instead of compared. Both graphs are still run and held to
// the contract, and the `expect` line is still checked, so blessing cannot hide a wrong or a missing rewrite.
#include <cstdlib>
#include <map>
#include <sstream>

#include "support/support.hpp"
#include "verify/whole.hpp"
#include "weft/io/config.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

struct GoldenCase {
  fs::path file;
  std::string name{};
  std::map<std::string, std::string> settings{};
  std::string graph{}, result{};
  /// The offsets of the expected result in the file.
  std::size_t result_start = 0, end = 0;
};

void PrintTo(const GoldenCase& golden, std::ostream* out) { *out << golden.name; }  // NOLINT: GoogleTest's name

/// Settings before the first case hold for the whole file.
std::vector<GoldenCase> read_cases(const fs::path& file) {
  std::vector<GoldenCase> cases{{file}};
  std::istringstream lines(read_file(file));
  std::string GoldenCase::* section = nullptr;
  std::size_t position = 0;
  for (std::string line; std::getline(lines, line);) {
    position += line.size() + 1;
    if (line.starts_with("=== ")) {
      cases.push_back({file, line.substr(4), cases[0].settings});
      section = nullptr;
    } else if (line == "--- graph" || line == "--- result") {
      section = line == "--- graph" ? &GoldenCase::graph : &GoldenCase::result;
      cases.back().result_start = cases.back().end = position;
    } else if (section && !line.empty()) {
      cases.back().*section += line + "\n";
      cases.back().end = position;
    } else if (const std::size_t colon = line.find(": "); !line.starts_with('#') && colon != std::string::npos) {
      cases.back().settings[line.substr(0, colon)] = line.substr(colon + 2);
    }
  }
  return {cases.begin() + 1, cases.end()};
}

std::vector<GoldenCase> all_cases() {
  std::vector<GoldenCase> all;
  for (const fs::directory_entry& entry : fs::directory_iterator(source_path("tests/golden"))) {
    if (entry.path().extension() == ".golden") std::ranges::move(read_cases(entry.path()), std::back_inserter(all));
  }
  return all;
}

void bless(const GoldenCase& golden, const std::string& result) {
  // Blessing an earlier case may have moved this case.
  const std::vector<GoldenCase> current = read_cases(golden.file);
  const GoldenCase& place = *std::ranges::find(current, golden.name, &GoldenCase::name);
  write_file(golden.file, read_file(golden.file).replace(place.result_start, place.end - place.result_start, result));
}

/// Compares the graphs by running them. Ops that have no kernel and that the passes left alone are first cut out of
/// both graphs.
Comparison compare_all(const Graph& before, const Graph& after, const Contract& contract) {
  const Comparison whole = compare(before, after, contract);
  return whole.verdict == Verdict::inconclusive ? detail::compare_edited(before, after, contract, {}) : whole;
}

class Golden : public ::testing::TestWithParam<GoldenCase> {
 protected:
  std::string take(const std::string& key, const std::string& fallback) {
    const auto entry = settings_.extract(key);
    return entry ? entry.mapped() : fallback;
  }

  std::map<std::string, std::string> settings_ = GetParam().settings;
};

TEST_P(Golden, Holds) {
  const std::map<std::string, Mode> modes = {
      {"training", Mode::training}, {"inference", Mode::inference}, {"frozen", Mode::frozen}};
  Options options{{modes.at(take("mode", "inference"))}};
  options = must(parse_config(context(), take("config", "{}"), options));
  options.target = must(standard_target(take("target", "torch-cpu"), options.cost_model));
  const std::string listed = take("passes", "standard");
  std::istringstream names(listed == "standard" ? "" : listed);
  const std::vector<std::string> passes{std::istream_iterator<std::string>(names), {}};

  const Graph before = graph_of(GetParam().graph);
  Graph after = before;
  const Report report = must(optimize(after, options, passes));
  must(verify(after));
  // A case that cannot be run must quote the verifier's reason, so the exemption ends when that reason no longer
  // applies.
  const auto [verdict, reason, is_suspect] = compare_all(before, after, options.contract);
  const std::string excuse = take("cannot run", "");
  ASSERT_EQ(verdict, excuse.empty() ? Verdict::verified : Verdict::inconclusive) << reason;
  ASSERT_THAT(reason, HasSubstr(excuse));
  ASSERT_FALSE(is_suspect) << reason;

  const bool rewritten = std::ranges::any_of(report.counters, [](const auto& counter) { return counter.second > 0; });
  ASSERT_EQ(rewritten ? "rewritten" : "unchanged", take("expect", "rewritten")) << text_of(after);
  ASSERT_EQ(rewritten, text_of(after) != text_of(before)) << text_of(after);
  ASSERT_THAT(settings_, IsEmpty()) << "unknown settings";

  std::string result = rewritten ? text_of(after) : "";
  for (const auto& [pass, made, subject, message, location] : report.remarks) {
    result += fmt::format("# {}: {} {}{}\n", pass, subject, made ? "" : "stayed: ", message);
  }
  if (std::getenv("WEFT_BLESS")) return bless(GetParam(), result);
  EXPECT_EQ(result, GetParam().result);
}

INSTANTIATE_TEST_SUITE_P(, Golden, ::testing::ValuesIn(all_cases()),
                         [](const auto& given) { return given.param.file.stem().string() + "_" + given.param.name; });

}  // namespace
}  // namespace weft::test
