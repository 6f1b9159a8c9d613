#include "io/zip.hpp"

#include <libdeflate.h>
#include <zip.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "support/memory.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {
namespace {

using OpenZip = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using OpenEntry = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

/// Takes the lock to hold while libzip converts a time stamp. glibc's `mktime` guards the time zone with a lock that
/// ThreadSanitizer cannot see. Without a visible lock, a host that loads models on several threads would get a false
/// report of a data race.
std::unique_lock<std::mutex> lock_time_zone() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

/// Opens an archive and takes ownership of `source`.
Result<OpenZip> open_zip(zip_source_t* source, int flags) {
  zip_error_t error;
  zip_error_init_with_code(&error, ZIP_ER_MEMORY);
  const auto lock = lock_time_zone();
  OpenZip zip(source ? zip_open_from_source(source, flags, &error) : nullptr, zip_discard);
  if (!zip) zip_source_free(source);
  const bool lacks_memory = zip_error_code_zip(&error) == ZIP_ER_MEMORY;
  zip_error_fini(&error);
  if (zip) return zip;
  return lacks_memory ? out_of_memory() : invalid("the zip directory is missing or damaged: the file may be truncated");
}

/// Limits on inflated sizes, each a fixed allowance plus a multiple of the compressed size. A tensor of zeros, such as
/// a cache, deflates to a thousandth, so tensor data is limited only by the total for the archive. Text does not
/// deflate that well, so every other entry also has a limit of its own.
constexpr std::uint64_t inflated_allowance = std::uint64_t{4} << 30, inflated_ratio = 32;
constexpr std::uint64_t text_allowance = std::uint64_t{64} << 20, text_ratio = 512;

Status check_zip_entry(const std::string& name, const zip_stat_t& entry, std::uint64_t archive_size) {
  if (entry.encryption_method != ZIP_EM_NONE) return unsupported("it is encrypted");
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE)
    return unsupported("it uses compression method {}; only store and deflate can be read", entry.comp_method);
  const bool is_tensor_data = ("/" + name).find("/data/") != std::string::npos && !name.ends_with(".json");
  const std::uint64_t limit = text_allowance + text_ratio * std::min<std::uint64_t>(entry.comp_size, archive_size);
  if (is_tensor_data || entry.size <= limit) return {};
  return invalid("it would inflate to {} bytes, but its limit is {}", entry.size, limit);
}

using ZipDirectory = std::vector<std::pair<std::string, zip_stat_t>>;

/// Lists the entries and checks their sizes. Nothing is inflated here, so a file that is over a limit costs no memory.
Result<ZipDirectory> read_directory(zip_t* zip, std::uint64_t archive_size) {
  ZipDirectory entries;
  const std::uint64_t limit = inflated_allowance + inflated_ratio * archive_size;
  for (std::uint64_t i = 0, total = 0; std::cmp_less(i, zip_get_num_entries(zip, 0)); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(zip, i, ZIP_FL_ENC_RAW, &stat) != 0) return invalid("the zip directory is damaged");
    std::string name = stat.name;
    if (name.find('/') == std::string::npos) std::ranges::replace(name, '\\', '/');  // As PowerShell writes them.
    if (name.ends_with('/')) continue;
    if (const Status fit = check_zip_entry(name, stat, archive_size); !fit)
      return fit.error().at("entry " + quote(name));
    if (stat.size > limit - total)
      return invalid("entry {}: the archive would inflate to more than its limit of {} bytes", quote(name), limit);
    total += stat.size;
    entries.emplace_back(std::move(name), stat);
  }
  return entries;
}

/// Returns an uncompressed entry as a slice of the archive, so that weights are not copied. The entry's offset is found
/// by reading its first byte, which leaves the archive's `source` positioned just after that byte.
Result<Bytes> stored_entry(zip_file_t* file, std::uint64_t size, zip_source_t* source, const Bytes& archive) {
  char first = 0;
  if (size == 0) return archive.slice(0, 0);
  const std::int64_t start = zip_fread(file, &first, 1) == 1 ? zip_source_tell(source) - 1 : -1;
  if (start < 0 || size > archive.size() - start) return invalid("it runs past the end of the file");
  return archive.slice(start, size);
}

/// Inflates an entry. The buffer grows with the actual output, so a false size in the directory causes no huge
/// allocation.
Result<Bytes> inflated_entry(zip_file_t* file, std::uint64_t size) {
  constexpr std::uint64_t chunk = 1 << 24;
  std::string content;
  while (content.size() < size) {
    const std::size_t start = content.size(), wanted = std::min(chunk, size - start);
    content.resize(start + wanted);
    if (std::cmp_not_equal(zip_fread(file, &content[start], wanted), wanted))
      return invalid("the compressed data is damaged");
  }
  return Bytes::own(std::move(content));
}

Result<Bytes> read_entry(zip_t* zip, const zip_stat_t& entry, zip_source_t* source, const Bytes& archive) {
  const OpenEntry file(zip_fopen_index(zip, entry.index, 0), zip_fclose);
  if (!file) return invalid("its header is damaged");
  WEFT_ASSIGN(Bytes data, entry.comp_method == ZIP_CM_STORE ? stored_entry(file.get(), entry.size, source, archive)
                                                            : inflated_entry(file.get(), entry.size));
  // libdeflate's CRC is several times as fast as that of zlib, which libzip would use.
  if (libdeflate_crc32(0, data.data(), data.size()) != entry.crc)
    return invalid("its CRC does not match: the file is damaged");
  return data;
}

/// The callback of a libzip source that starts empty and forwards all writes to an `OutputFile`, which records any
/// write error.
zip_int64_t write_to_file(void* file, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  OutputFile& out = *static_cast<OutputFile*>(file);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_WRITE:
      return out.write({static_cast<const char*>(data), length}) ? static_cast<zip_int64_t>(length) : -1;
    case ZIP_SOURCE_TELL_WRITE: return static_cast<zip_int64_t>(out.position());
    case ZIP_SOURCE_SEEK_WRITE:
      return out.seek(zip_source_seek_compute_offset(out.position(), UINT64_MAX / 2, data, length, nullptr)) ? 0 : -1;
    default: return 0;
  }
}

/// Adds an uncompressed entry, and advances `position` from the offset where the entry will begin to where it will end.
bool add_entry(zip_t* zip, const std::string& name, const Bytes& data, std::uint64_t& position) {
  zip_source_t* source = name.size() <= UINT16_MAX ? zip_source_buffer(zip, data.data(), data.size(), 0) : nullptr;
  const zip_int64_t index = source ? zip_file_add(zip, name.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  // As in PyTorch's own archives, an extra field of the header pads the data to its alignment.
  constexpr std::size_t alignment = 64, header = 30, field_header = 4, zip64_field = 20;
  constexpr zip_uint16_t padding_field = 0x4246, first_of_1980 = 0x21;
  position += header + name.size() + field_header + (data.size() >= UINT32_MAX ? zip64_field : 0);
  const std::vector<zip_uint8_t> padding((alignment - position % alignment) % alignment, 'Z');
  position += padding.size() + data.size();
  // A fixed date keeps the output the same from run to run.
  const auto lock = lock_time_zone();
  return zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(zip, index, 0, first_of_1980, 0) == 0 &&
         zip_file_extra_field_set(zip, index, padding_field, ZIP_EXTRA_FIELD_NEW, padding.data(),
                                  static_cast<zip_uint16_t>(padding.size()), ZIP_FL_LOCAL) == 0;
}

}  // namespace

Result<std::map<std::string, Bytes>> read_zip(const Bytes& archive,
                                              const std::function<Status(std::set<std::string>&)>& choose) {
  zip_source_t* source = zip_source_buffer_create(archive.data(), archive.size(), 0, nullptr);
  WEFT_ASSIGN(const OpenZip zip, open_zip(source, ZIP_RDONLY));
  WEFT_ASSIGN(const ZipDirectory entries, read_directory(zip.get(), archive.size()));
  std::set<std::string> names;
  for (const auto& [name, stat] : entries) names.insert(name);
  if (choose) WEFT_TRY(choose(names));

  std::map<std::string, Bytes> files;
  for (const auto& [name, stat] : entries) {
    if (!names.contains(name)) continue;
    const Result<Bytes> content = guarded([&, &entry = stat] { return read_entry(zip.get(), entry, source, archive); });
    if (!content) return content.error().at("entry " + quote(name));
    if (!files.emplace(name, *content).second) return invalid("the entry {} appears twice", quote(name));
  }
  return files;
}

Status write_zip(const std::vector<std::pair<std::string, Bytes>>& files, OutputFile& out) {
  WEFT_ASSIGN(OpenZip zip,
              open_zip(zip_source_function_create(write_to_file, &out, nullptr), ZIP_CREATE | ZIP_TRUNCATE));
  std::uint64_t position = 0;
  const auto add = [&](const auto& file) { return add_entry(zip.get(), file.first, file.second, position); };
  Status status;
  if (std::ranges::all_of(files, add) && zip_close(zip.get()) == 0) {
    static_cast<void>(zip.release());  // NOLINT(bugprone-unused-return-value): closing has freed it
  } else if (zip_error_code_zip(zip_get_error(zip.get())) == ZIP_ER_MEMORY) {
    status = out_of_memory();
  } else {
    status = invalid("the archive could not be written: {}", zip_strerror(zip.get()));
  }
  WEFT_TRY(out.finish());
  return status;
}

}  // namespace weft::inline v1::detail
