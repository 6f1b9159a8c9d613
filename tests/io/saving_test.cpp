// Saving that fails or is killed, at each step that changes the folder.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>

#include "io/file.hpp"
#include "support/support.hpp"

namespace weft::test {
namespace {

struct Mishaps {
  /// The rename at which things go wrong, counted from 1.
  int at_rename = 0;
  bool kills = false;
} mishaps;

}  // namespace
}  // namespace weft::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): it takes the place of the C library's
extern "C" int rename(const char* from, const char* to) noexcept {
  auto& [at_rename, kills] = weft::test::mishaps;
  const bool goes_wrong = at_rename == 1;
  if (at_rename > 0) --at_rename;
  if (!goes_wrong) return renameat(AT_FDCWD, from, AT_FDCWD, to);
  if (kills) std::raise(SIGKILL);
  errno = EIO;
  return -1;
}

namespace weft::test {
namespace {

namespace fs = std::filesystem;

/// Returns a model with `number` in its text and in its weights. Any version's text would load any other version's
/// weights.
Graph version_of_model(int number) {
  Graph graph = graph_of(fmt::format("parameter %w: u8[1] output %w output {}", number));
  must(graph.set_data(graph.inputs()[0], Bytes::own(std::to_string(number))));
  return graph;
}

class Saving : public ::testing::Test {
 protected:
  ~Saving() override { mishaps = {}; }

  /// Returns the version number in the saved text, followed by the version number in the saved weights.
  std::string stored() const {
    const Graph graph = must(load_model(context(), path));
    return fmt::format("{}{}", *graph.output(1).value.get<std::int64_t>(), graph.inputs()[0].input()->data.text());
  }

  void save_and_die(int number, int at_rename) const {
    const auto save = [&] {
      mishaps = {at_rename, true};
      must(save_model(version_of_model(number), path));
    };
    EXPECT_EXIT(save(), ::testing::KilledBySignal(SIGKILL), "");
  }

  TempDir folder;
  fs::path path = folder / "m.weft";
};

TEST_F(Saving, AKillLeavesTheOldModelOrTheNewOne) {
  for (const int first : {1, 2, 3}) {
    for (const int second : {1, 2, 3}) {
      must(save_model(version_of_model(1), path));
      EXPECT_THAT(folder.names(), Not(::testing::Contains(HasSubstr("pending"))));
      save_and_die(2, first);
      const std::string left = stored();
      EXPECT_EQ(left, first == 1 ? "11" : "22");
      save_and_die(3, second);
      EXPECT_EQ(stored(), second == 1 ? left : "33");
    }
  }
}

TEST_F(Saving, AFailedRenameSaysWhichModelIsLeft) {
  for (const int step : {1, 2, 3}) {
    must(save_model(version_of_model(1), path));
    mishaps = {step};
    const std::string error = error_of(save_model(version_of_model(2), path));
    EXPECT_THAT(error, HasSubstr("cannot write it: Input/output error"));
    EXPECT_EQ(error.find("is the new model") != std::string::npos, step > 1);
    EXPECT_EQ(stored(), step == 1 ? "11" : "22");
    EXPECT_EQ(folder.names().size(), step == 1 ? 2U : 3U);
  }
}

TEST_F(Saving, ATextWithoutItsPendingWeightsTakesNoOthers) {
  must(save_model(version_of_model(1), path));
  save_and_die(2, 2);
  ASSERT_TRUE(fs::remove(folder / "m.weft.pending-0"));
  EXPECT_THAT(error_of(load_model(context(), path)), HasSubstr("m.weft.pending-0: cannot read it"));
}

TEST_F(Saving, APendingTextOpensByItsOwnNameIfItWasSavedThroughALink) {
  must(save_model(version_of_model(1), path));
  const fs::path real = std::exchange(path, folder / "latest.weft");
  fs::create_symlink(real, path);
  fs::create_symlink(weights_path(real), weights_path(path));
  save_and_die(2, 2);
  EXPECT_EQ(stored(), "22");
  path = real;
  EXPECT_EQ(stored(), "22");
}

TEST_F(Saving, ThroughALinkEveryNameOpensTheNewModel) {
  const fs::path real = path, link = folder / "elsewhere/latest.weft";
  fs::create_directory(link.parent_path());
  fs::create_symlink("../m.weft", link);
  for (const int number : {1, 2, 3}) {  // The first save goes through a link to a file that does not exist yet.
    must(save_model(version_of_model(number), number == 2 ? real : link));
    for (const fs::path& name : {real, link}) {
      path = name;
      EXPECT_EQ(stored(), std::to_string(11 * number));
    }
  }
  EXPECT_TRUE(fs::is_symlink(link));
}

TEST_F(Saving, AnotherModelsWeightsAreNotOverwrittenThroughALink) {
  must(save_model(version_of_model(1), path));
  fs::create_symlink(weights_path(path), folder / "copy.weft.safetensors");
  EXPECT_THAT(error_of(save_model(version_of_model(2), folder / "copy.weft")), HasSubstr("would destroy"));
  EXPECT_EQ(stored(), "11");
}

TEST_F(Saving, AReaderAmongWritersAlwaysGetsATextWithItsOwnWeights) {
  must(save_model(version_of_model(1), path));
  std::atomic<int> writing = 2;
  const auto write = [&](int number) {
    for (int i = 0; i < 60; ++i) EXPECT_EQ(error_of(save_model(version_of_model(number), path)), "(no error)");
    --writing;
  };
  const std::jthread first(write, 1), second(write, 2);
  for (bool is_last = false; !is_last;) {
    is_last = writing == 0;
    ASSERT_THAT(stored(), ::testing::AnyOf("11", "22"));
  }
  EXPECT_THAT(folder.names(), ElementsAre("m.weft", "m.weft.safetensors"));
}

TEST_F(Saving, AModelWithTheLongestNameCanBeReplaced) {
  path = folder / (std::string(255 - weights_path(".weft").string().size(), 'm') + ".weft");
  must(save_model(version_of_model(1), path));
  must(save_model(version_of_model(2), path));
  EXPECT_EQ(stored(), "22");
}

TEST_F(Saving, WorksWhereTheWeightsCannotBeLinked) {
  const fs::path elsewhere = fmt::format("/dev/shm/weft-test-{}", getpid());
  if (access("/dev/shm", W_OK) != 0) GTEST_SKIP() << "there is no second file system at /dev/shm";
  must(save_model(version_of_model(1), path));
  fs::copy_file(weights_path(path), elsewhere);
  fs::remove(weights_path(path));
  fs::create_symlink(elsewhere, weights_path(path));
  EXPECT_EQ(error_of(save_model(version_of_model(2), path)), "(no error)");
  EXPECT_EQ(stored(), "22");
  EXPECT_TRUE(fs::is_symlink(weights_path(path)));
  fs::remove(elsewhere);
}

TEST_F(Saving, AFileHasNoNameUntilItIsWhole) {
  const int probe = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (probe < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(probe);
  detail::OutputFile out(path);
  out.write("text");
  must(out.finish());
  EXPECT_THAT(folder.names(), IsEmpty());
  must(out.publish());
  EXPECT_THAT(folder.names(), ElementsAre("m.weft"));
}

TEST_F(Saving, AFailureLeavesTheOldFiles) {
  write_file(folder / "m.pt2", "old");
  write_file(path, "old");
  fs::create_directory(weights_path(path));
  EXPECT_THAT(error_of(save_model(version_of_model(1), path)), HasSubstr("m.weft.safetensors: cannot write it"));
  EXPECT_THAT(error_of(save_model(graph_of("parameter %w: f32[2] nodata"), folder / "m.pt2")),
              HasSubstr("%w: it has no data"));
  EXPECT_THAT(error_of(save_model(version_of_model(1), folder / "m.bin")),
              HasSubstr("must end in .pt2, .onnx or .weft"));
  EXPECT_THAT(error_of(save_model(version_of_model(1), folder / "no/m.weft")), HasSubstr("cannot write it"));
  EXPECT_EQ(read_file(folder / "m.pt2") + read_file(path), "oldold");
  EXPECT_THAT(folder.names(), ElementsAre("m.pt2", "m.weft", "m.weft.safetensors"));
}

}  // namespace
}  // namespace weft::test
