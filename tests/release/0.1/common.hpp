// The tests in this folder are a program that was written against release 0.1, and files that it stored. They use every
// public name through the header that declared it then. They are never edited to suit a change: if one fails, the
// change breaks users.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include "weft/ir/parse.hpp"
#include "weft/optimize.hpp"
#include "weft/support/result.hpp"

namespace release {

using namespace weft;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

inline void must(const Status& status) {
  if (!status) throw std::runtime_error(status.error().message);
}
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

inline const Context& context() {
  static const std::unique_ptr<Context> standard = standard_context();
  return *standard;
}

inline Graph graph_of(const std::string& statements, const Context& in = context()) {
  return must(parse(in, "weft 1\n" + statements + "\nend\n"));
}

inline Bytes floats(const std::vector<float>& values) {
  return Bytes::own({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

inline std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node node : graph.nodes()) names.push_back(node.op().name);
  return names;
}

inline std::filesystem::path stored(const std::string& name) {
  return std::filesystem::path(WEFT_SOURCE_DIR) / "tests/release/0.1/stored" / name;
}

/// A path in the temporary folder that no other test uses.
inline std::filesystem::path scratch(const std::string& name) {
  const auto* test = ::testing::UnitTest::GetInstance()->current_test_info();
  return ::testing::TempDir() + fmt::format("weft-{}-{}-{}", getpid(), test->name(), name);
}

}  // namespace release
