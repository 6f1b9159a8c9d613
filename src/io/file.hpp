// Reading and mapping files, and writing them so that a failure never leaves half a file.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string_view>

#include "weft/support/bytes.hpp"
#include "weft/support/function_ref.hpp"
#include "weft/support/result.hpp"

namespace weft::inline v1::detail {

/// Returns the contents of a file. A large file is mapped. A small file is read into memory, so that later changes to
/// the file cannot affect the result. Errors name the file.
Result<Bytes> map_file(const std::filesystem::path& path);

/// Follows a chain of symbolic links and returns the last name, whether or not such a file exists. Returns `path`
/// itself if it is not a link.
std::filesystem::path link_target(const std::filesystem::path& path);

/// Detects whether the file at a path gets replaced. It keeps the file open, so that no later file can reuse its inode
/// number.
class PinnedFile {
 public:
  explicit PinnedFile(std::filesystem::path path);
  PinnedFile(const PinnedFile&) = delete;
  ~PinnedFile();

  /// Whether the path now names a different file than it did at construction.
  bool has_been_replaced() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// An exclusive lock on a path. The constructor waits while another `WriterLock` for the path exists, in this process
/// or another. The lock is a file in the path's folder. If that file cannot be opened or locked, the writer goes on
/// without a lock.
class WriterLock {
 public:
  explicit WriterLock(const std::filesystem::path& path);
  WriterLock(const WriterLock&) = delete;
  ~WriterLock();

 private:
  std::filesystem::path name_;
  int descriptor_ = -1;
};

/// Returns `bytes` itself if its address is a multiple of `alignment`, and otherwise a copy that kernels can read.
Bytes aligned(const Bytes& bytes, std::size_t alignment);

/// A file being written, which gets its name only in `publish`. A failure or a kill thus leaves the old file intact,
/// and the old file can be read while the new one is written. Until `publish` the new file has no name, or a temporary
/// name where the system has no unnamed files. A device or a pipe is written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  bool replaces_a_file() const { return replaces_a_file_; }

  /// Copies the permissions of the file at `path`, if it exists. The constructor already does so for the file that is
  /// being replaced.
  void take_mode_of(const std::filesystem::path& path);

  /// `write` and `seek` return false after any failure, and `finish` reports the first error.
  bool write(std::string_view data);
  bool seek(std::uint64_t offset);
  std::uint64_t position() const { return position_; }

  /// Flushes and closes the new file, but leaves the old file in place. If there is an old file, waits until the data
  /// is on the disk, so that not even a power cut loses both files. Errors name the file.
  Status finish();
  /// Calls `finish`, and then gives the new file its name, replacing any old file.
  Status publish();
  /// Makes a hard link to the new file at `path`, which must not exist. Returns false on failure, as on a file system
  /// without hard links.
  bool link_as(const std::filesystem::path& path) const;

 private:
  /// Records `errno` if this is the first failure. Returns whether nothing has failed so far.
  bool check(bool succeeded);
  bool open_unnamed();
  /// Calls `create` with one temporary name after another until it finds a free name, which is stored in `temporary_`.
  bool claim_temporary_name(FunctionRef<bool(const std::filesystem::path&)> create);

  std::filesystem::path name_, destination_, temporary_;
  std::FILE* stream_ = nullptr;
  /// The descriptor that keeps an unnamed file alive, or -1.
  int unnamed_ = -1;
  std::uint64_t position_ = 0;
  bool replaces_a_file_ = false;
  int error_ = 0;
};

}  // namespace weft::inline v1::detail
