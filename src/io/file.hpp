#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "weft/support/bytes.hpp"
#include "weft/support/function_ref.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// A large file is mapped, and a small one read, so that nothing which later happens to it can matter. Errors name the
/// file.
Result<Bytes> map_file(const std::filesystem::path& path);

/// The name to which a chain of symbolic links leads, whether or not there is such a file; `path` itself if it is none.
std::filesystem::path link_target(const std::filesystem::path& path);

/// Holds on to the file that a path names now, so that no later file can reuse its inode number.
class PinnedFile {
 public:
  explicit PinnedFile(std::filesystem::path path);
  PinnedFile(const PinnedFile&) = delete;
  ~PinnedFile();

  /// Whether the path names another file by now.
  bool has_been_replaced() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// While one lives, any other for the same path waits, in this process or another. The lock is a file in the path's
/// folder. If that file cannot be opened or locked, the writer goes on without a lock.
class WriterLock {
 public:
  explicit WriterLock(const std::filesystem::path& path);
  WriterLock(const WriterLock&) = delete;
  ~WriterLock();

 private:
  std::filesystem::path name_;
  int descriptor_ = -1;
};

/// The same bytes where kernels can read them: in place if they are aligned to `alignment`, else in a copy.
Bytes aligned(const Bytes& bytes, std::size_t alignment);

/// A file that takes its name only in `publish`. A failure or a kill thus leaves the old file whole, and the old file
/// may be what is being read. Until then it has no name at all, or where the system cannot do that a temporary one.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  bool replaces_a_file() const { return replaces_a_file_; }

  /// If there is such a file. That of the file that is replaced is taken anyway.
  void take_mode_of(const std::filesystem::path& path);

  /// Failures are kept for `finish`.
  bool write(std::string_view data);
  bool seek(std::uint64_t offset);
  std::uint64_t position() const { return position_; }

  /// Writes all out, but leaves the old file in place. If there is one, this waits for the disk, so that not even a
  /// power cut loses both. Errors name the file.
  Status finish();
  /// Finishes, and replaces the old file.
  Status publish();
  /// Gives the file a further name, which must be new. Not every file system can.
  bool link_as(const std::filesystem::path& path) const;

 private:
  bool check(bool succeeded);
  bool open_unnamed();
  /// Sets `temporary_` to one name after another, until `create` finds it free.
  bool claim_temporary_name(FunctionRef<bool(const std::filesystem::path&)> create);

  std::filesystem::path name_, destination_, temporary_;
  std::FILE* stream_ = nullptr;
  /// Keeps a file that has no name alive.
  int unnamed_ = -1;
  std::uint64_t position_ = 0;
  bool replaces_a_file_ = false;
  int error_ = 0;
};

}  // namespace weft::inline v1::detail
