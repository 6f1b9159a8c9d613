#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "weft/support/bytes.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Errors name the file.
Result<Bytes> map_file(const std::filesystem::path& path);

/// The same bytes where kernels can read them: in place if they are aligned to `alignment`, else in a copy.
Bytes aligned(const Bytes& bytes, std::size_t alignment);

/// A file that is written under a temporary name and takes its own only in `publish`. A failure or a kill thus leaves
/// the old file whole, and the old file may be what is being read.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  /// Failures are kept for `finish`.
  bool write(std::string_view data);
  bool seek(std::uint64_t offset);
  std::uint64_t position() const { return position_; }

  /// Writes all out, but leaves the old file in place. If there is one, this waits for the disk, so that not even a
  /// power cut loses both. Errors name the file.
  Status finish();
  /// Finishes, and replaces the old file.
  Status publish();

 private:
  bool check(bool succeeded);

  std::filesystem::path name_, destination_, temporary_;
  std::FILE* stream_ = nullptr;
  std::uint64_t position_ = 0;
  bool replaces_a_file_ = false;
  int error_ = 0;
};

}  // namespace weft::inline v1::detail
