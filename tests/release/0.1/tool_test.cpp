// tool.hpp, and every command and flag.
#include "weft/tool.hpp"

#include "common.hpp"
#include "weft/pass/pipeline.hpp"
#include "weft/weft.hpp"

namespace release {
namespace {

TEST(Release01, CommandsAndFlags) {
  int adjusted = 0;
  const Tool tool{.name = "own",
                  .extend = [](Context& own) { return own.add_synonym("host.relu", "aten.relu"); },
                  .targets = {{"npu", must(standard_target("cpu"))}},
                  .adjust_pipeline = [&](Pipeline&) { ++adjusted; }};
  const std::string model = stored("frozen.weft"), config = stored("config.json"),
                    inputs = stored("inputs.safetensors");
  const std::string out = scratch("out.pt2"), report = scratch("report.json"), results = scratch("y.safetensors");
  const std::vector<std::vector<std::string>> lines = {
      {"--version"},
      {"opt", model, "-o", out, "--freeze", "--verify", "--explain", "--report", report, "--target", "npu"},
      {"opt", model, "--output", out, "--training", "--passes", "remove_unused,split_cat", "--target", "torch-cuda"},
      {"opt", model, "-o", out, "--config", config},
      {"run", out, "--inputs", inputs, "--output", results, "--threads", "1", "--reference", "--device", "cpu"},
      {"bench", model, "--seed", "3", "--seconds", "0", "--json", "--config", config},
      {"show", model, "--annotations"},
      {"show", model, "--dot", "--expand"},
      {"passes"}};
  for (const std::vector<std::string>& line : lines) {
    std::vector<const char*> arguments{"own"};
    for (const std::string& word : line) arguments.push_back(word.c_str());
    ::testing::internal::CaptureStdout();
    const int status = run_tool(static_cast<int>(arguments.size()), arguments.data(), tool);
    ::testing::internal::GetCapturedStdout();
    EXPECT_EQ(status, 0) << fmt::format("{} {}", line[0], line.back());
  }
  EXPECT_EQ(adjusted, 2);
  for (const std::string& path : {out, report, results}) EXPECT_TRUE(std::filesystem::remove(path)) << path;
}

}  // namespace
}  // namespace release
