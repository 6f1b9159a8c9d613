// What all tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>

#include "weft/exec/executor.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/print.hpp"
#include "weft/ir/verify.hpp"
#include "weft/weft.hpp"

namespace weft::inline v1 {
inline void PrintTo(Size size, std::ostream* out) { *out << to_string(size); }  // NOLINT: GoogleTest's name
}  // namespace weft::inline v1

namespace weft::test {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// The value of a result. An error fails the test.
inline void must(const Status& status) {
  if (!status) throw std::runtime_error(status.error().message);
}
template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(no error)" : result.error().message;
}

/// A shared context with the standard ops and passes.
const Context& context();

/// Parses statements, given without the `weft 1` and `end` lines. Each weight gets values derived from its key.
Result<Graph> try_graph(std::string_view statements);
inline Graph graph_of(std::string_view statements) { return must(try_graph(statements)); }

/// Returns the statements of a graph, without annotations and without the `weft 1` and `end` lines.
std::string text_of(const Graph& graph);

Value value_named(const Graph& graph, std::string_view name);

/// Runs both graphs twice and compares all that a caller can see. Empty if `after` keeps the contract.
std::string contract_violation(const Graph& before, const Graph& after, const Contract& contract = {});

/// Describes how the tensors differ. Empty if they agree within the dtype's tolerance, relative to the largest value.
std::string difference(const Tensor& wanted, const Tensor& got);

std::filesystem::path source_path(std::string_view relative);
std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view content);

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  const std::filesystem::path& path() const { return path_; }
  /// Returns the sorted names of the files in the folder.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

}  // namespace weft::test
