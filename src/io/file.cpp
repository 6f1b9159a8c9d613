#include "io/file.hpp"
#include "support/memory.hpp"
#include "weft/detail/support/interner.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sys/file.h>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

namespace weft::inline v1::detail {
namespace {

namespace fs = std::filesystem;

Error file_error(const fs::path& path, std::string_view action, int code) {
  // `write` gives EFAULT only if its data comes from a mapping whose file has shrunk.
  const std::string cause =
      code == EFAULT ? "the file that the weights come from has been truncated" : std::generic_category().message(code);
  return {fmt::format("{}: cannot {} it: {}", path.string(), action, cause),
          code == ENOMEM ? Error::Kind::out_of_memory : Error::Kind::invalid};
}

/// Reads to the end of the file. On failure, returns null `Bytes` and leaves `errno` set.
Bytes read_all(int descriptor) {
  std::string content, block(1 << 16, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return {};
    if (count > 0) content.append(block, 0, static_cast<std::size_t>(count));
  }
  // Files align their tensors to cache lines, and so must the copy.
  const Result<std::shared_ptr<std::byte>> memory = allocate_bytes(content.size());
  errno = ENOMEM;
  if (!memory) return {};
  content.copy(reinterpret_cast<char*>(memory->get()), content.size());
  return {memory->get(), content.size(), *memory};
}

Bytes map_descriptor(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) return {};
  constexpr std::size_t worth_mapping = 1 << 24;
  const auto size = static_cast<std::size_t>(status.st_size);
  if (!S_ISREG(status.st_mode) || size < worth_mapping) return read_all(descriptor);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return {};
  return {address, size, std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); })};
}

bool names_file(const fs::path& path, int descriptor) {
  struct stat opened{}, named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 && opened.st_ino == named.st_ino &&
         opened.st_dev == named.st_dev;
}

fs::path path_of(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

Result<Bytes> map_file(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return file_error(path, "read", errno);
  Result<Bytes> bytes = guarded(
      [&]() -> Result<Bytes> {
        const Bytes content = map_descriptor(descriptor);
        return content ? Result<Bytes>(content) : file_error(path, "read", errno);
      },
      path.string());
  close(descriptor);
  return bytes;
}

fs::path link_target(const fs::path& path) {
  constexpr int max_links = 40;  // As in Linux.
  fs::path name = path;
  std::error_code ignored;
  for (int i = 0; i < max_links && fs::is_symlink(name, ignored); ++i)
    name = name.parent_path() / fs::read_symlink(name, ignored);
  return name;
}

PinnedFile::PinnedFile(fs::path path) : path_(std::move(path)), descriptor_(open(path_.c_str(), O_PATH | O_CLOEXEC)) {}

PinnedFile::~PinnedFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool PinnedFile::has_been_replaced() const {
  return descriptor_ >= 0 ? !names_file(path_, descriptor_) : access(path_.c_str(), F_OK) == 0;
}

WriterLock::WriterLock(const fs::path& path)
    : name_(path.parent_path() / fmt::format(".weft-{:x}.tmp", hash_text(path.filename().string()))) {
  while ((descriptor_ = open(name_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) >= 0) {
    if (flock(descriptor_, LOCK_EX) != 0 && errno != EINTR) return;  // The file system has no locks.
    // The previous holder deletes the lock file before unlocking it, and a lock on a deleted file excludes nobody. So
    // try again unless the locked file still has its name.
    if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0 && names_file(name_, descriptor_)) return;
    close(descriptor_);
  }
}

WriterLock::~WriterLock() {
  if (descriptor_ < 0) return;
  unlink(name_.c_str());
  flock(descriptor_, LOCK_UN);  // Closing is not enough, since a child forked meanwhile shares the descriptor.
  close(descriptor_);
}

Bytes aligned(const Bytes& bytes, std::size_t alignment) {
  if (bytes.size() == 0 || alignment < 2 || reinterpret_cast<std::uintptr_t>(bytes.data()) % alignment == 0)
    return bytes;
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.data(), bytes.data() + bytes.size());
  return {copy->data(), copy->size(), copy};
}

OutputFile::OutputFile(const fs::path& path) : name_(path), destination_(link_target(path)) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // Renaming would replace a device or a pipe with a file.
    stream_ = std::fopen(path.c_str(), "wbe");
    check(stream_ != nullptr);
    return;
  }
  if (!check(exists || errno != ELOOP)) return;
  const auto create = [&](const fs::path& name) { return (stream_ = std::fopen(name.c_str(), "wbxe")) != nullptr; };
  check(open_unnamed() || claim_temporary_name(create));
  replaces_a_file_ = exists;
  take_mode_of(path);
}

void OutputFile::take_mode_of(const fs::path& path) {
  struct stat source{};
  if (stream_ && stat(path.c_str(), &source) == 0) fchmod(fileno(stream_), source.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (stream_) std::fclose(stream_);
  if (unnamed_ >= 0) close(unnamed_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

bool OutputFile::open_unnamed() {
#ifdef O_TMPFILE
  const fs::path folder = destination_.has_parent_path() ? destination_.parent_path() : ".";
  unnamed_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  // Without /proc this `fopen` fails, which is as well: `link_as` could not name the file either.
  if (unnamed_ >= 0) stream_ = std::fopen(path_of(unnamed_).c_str(), "wbe");
  if (unnamed_ >= 0 && !stream_) close(std::exchange(unnamed_, -1));
#endif
  return stream_ != nullptr;
}

bool OutputFile::claim_temporary_name(FunctionRef<bool(const fs::path&)> create) {
  static std::atomic<unsigned> count = 0;
  do {
    const fs::path name = destination_.parent_path() / fmt::format(".weft-{}-{}.tmp", getpid(), count++);
    if (create(name)) temporary_ = name;
  } while (temporary_.empty() && errno == EEXIST);
  return !temporary_.empty();
}

bool OutputFile::check(bool succeeded) {
  if (!succeeded && error_ == 0) error_ = errno != 0 ? errno : EIO;
  return error_ == 0;
}

bool OutputFile::write(std::string_view data) {
  position_ += data.size();
  return error_ == 0 && check(data.empty() || std::fwrite(data.data(), 1, data.size(), stream_) == data.size());
}

bool OutputFile::seek(std::uint64_t offset) {
  position_ = offset;
  return error_ == 0 && check(fseeko(stream_, static_cast<off_t>(offset), SEEK_SET) == 0);
}

Status OutputFile::finish() {
  if (std::FILE* stream = std::exchange(stream_, nullptr)) {
    check(std::fflush(stream) == 0 && (!replaces_a_file_ || fsync(fileno(stream)) == 0));
    check(std::fclose(stream) == 0);
  }
  return error_ == 0 ? Status() : file_error(name_, "write", error_);
}

Status OutputFile::publish() {
  WEFT_TRY(finish());
  // `linkat` cannot replace a file, so an unnamed file is linked under a temporary name and then renamed.
  if ((unnamed_ >= 0 && !claim_temporary_name([&](const fs::path& name) { return link_as(name); })) ||
      (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0))
    return file_error(name_, "write", errno);
  temporary_.clear();
  return {};
}

bool OutputFile::link_as(const fs::path& path) const {
  const fs::path own = unnamed_ >= 0 ? path_of(unnamed_) : temporary_;
  return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace weft::inline v1::detail
