#include "io/zip.hpp"

#include <libdeflate.h>
#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <memory>
#include <optional>

#include "exec/memory.hpp"
#include "weft/exec/thread_pool.hpp"
#include "weft/support/text.hpp"

namespace weft::inline v1::detail {
namespace {

/// minizip and zlib count in 32 bits.
constexpr std::size_t chunk = 1 << 24;

/// libdeflate's is several times as fast as zlib's.
std::uint32_t crc_of(const Bytes& data) { return libdeflate_crc32(0, data.data(), data.size()); }

struct Cursor {
  std::string_view data;
  std::uint64_t at = 0;
};

/// Callbacks that treat `stream` as an open file.
zlib_filefunc64_def callbacks(void* stream) {
  zlib_filefunc64_def io{};
  io.opaque = stream;
  io.zopen64_file = [](voidpf opaque, const void*, int) { return opaque; };
  io.zclose_file = io.zerror_file = [](voidpf, voidpf) { return 0; };
  return io;
}

zlib_filefunc64_def reading(Cursor& source) {
  zlib_filefunc64_def io = callbacks(&source);
  io.ztell64_file = [](voidpf, voidpf stream) -> ZPOS64_T { return static_cast<Cursor*>(stream)->at; };
  io.zread_file = [](voidpf, voidpf stream, void* buffer, uLong size) -> uLong {
    Cursor& cursor = *static_cast<Cursor*>(stream);
    const std::size_t count = cursor.data.copy(static_cast<char*>(buffer), size, cursor.at);
    cursor.at += count;
    return count;
  };
  io.zseek64_file = [](voidpf, voidpf stream, ZPOS64_T offset, int origin) -> long {
    Cursor& cursor = *static_cast<Cursor*>(stream);
    offset += origin == ZLIB_FILEFUNC_SEEK_CUR ? cursor.at : origin == ZLIB_FILEFUNC_SEEK_END ? cursor.data.size() : 0;
    if (offset > cursor.data.size()) return -1;
    cursor.at = offset;
    return 0;
  };
  return io;
}

struct Sink {
  OutputFile& file;
  /// Once this is set, it collects what is written.
  std::optional<std::string> directory{};
};

zlib_filefunc64_def writing(Sink& out) {
  zlib_filefunc64_def io = callbacks(&out);
  io.ztell64_file = [](voidpf, voidpf stream) -> ZPOS64_T {
    const Sink& sink = *static_cast<Sink*>(stream);
    return sink.file.position() + (sink.directory ? sink.directory->size() : 0);
  };
  io.zwrite_file = [](voidpf, voidpf stream, const void* buffer, uLong size) -> uLong {
    Sink& sink = *static_cast<Sink*>(stream);
    const std::string_view data(static_cast<const char*>(buffer), size);
    if (sink.directory) sink.directory->append(data);
    return sink.directory || sink.file.write(data) ? size : 0;
  };
  io.zseek64_file = [](voidpf, voidpf stream, ZPOS64_T offset, int origin) -> long {
    return origin == ZLIB_FILEFUNC_SEEK_SET && static_cast<Sink*>(stream)->file.seek(offset) ? 0 : -1;
  };
  return io;
}

/// Little-endian. What lies beyond the end counts as zeros.
std::uint64_t number_at(std::string_view bytes, std::uint64_t at, std::size_t width) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < width && at < bytes.size() && i < bytes.size() - at; ++i)
    number |= std::uint64_t{static_cast<unsigned char>(bytes[at + i])} << 8 * i;
  return number;
}

/// The reverse.
std::string field_of(std::uint64_t number, std::size_t width) {
  std::string bytes;
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>(number >> 8 * i);
  return bytes;
}

/// The size, compressed size and header offset, as far as they do not fit 32 bits. minizip 1.1, which Debian ships,
/// fails to read them on a 64-bit system.
std::vector<std::uint64_t> zip64_numbers(std::string_view extra) {
  std::vector<std::uint64_t> numbers;
  for (std::size_t at = 0, length = 0; at + 4 <= extra.size(); at += 4 + length) {
    length = number_at(extra, at + 2, 2);
    for (std::size_t i = 0; number_at(extra, at, 2) == 1 && i + 8 <= length; i += 8)
      numbers.push_back(number_at(extra, at + 4 + i, 8));
  }
  return numbers;
}

/// Where the current entry's bytes begin.
Result<std::uint64_t> data_offset(unzFile zip, const std::vector<std::uint64_t>& zip64, std::string_view archive) {
  if (unzOpenCurrentFile(zip) == UNZ_OK) return unzGetCurrentFileZStreamPos64(zip);
  constexpr std::uint64_t signature = 0x04034b50, name_length = 26, extra_length = 28, fixed_part = 30;
  const std::uint64_t header = zip64.empty() ? archive.size() : zip64.back();
  if (number_at(archive, header, 4) != signature) return invalid("its header is damaged");
  return header + fixed_part + number_at(archive, header + name_length, 2) +
         number_at(archive, header + extra_length, 2);
}

/// The buffer grows with what really comes out, so a false size in the directory allocates nothing.
Result<Bytes> inflated(std::string_view compressed, std::uint64_t size) {
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return out_of_memory();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);
  std::string content;
  for (int status = Z_OK; stream.total_out < size;) {
    if (status != Z_OK) return invalid("the compressed data is damaged");
    content.resize(stream.total_out + std::min<std::uint64_t>(chunk, size - stream.total_out));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(compressed.data())) + stream.total_in;
    stream.avail_in = static_cast<uInt>(std::min<std::uint64_t>(chunk, compressed.size() - stream.total_in));
    stream.next_out = reinterpret_cast<Bytef*>(content.data()) + stream.total_out;
    stream.avail_out = static_cast<uInt>(content.size() - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END) return invalid("the compressed data is damaged");
  }
  return Bytes::own(std::move(content));
}

struct Entry {
  std::string name;
  std::uint64_t offset = 0, size = 0;
  bool is_deflated = false;
  uLong crc = 0;
  Bytes content{};
  bool crc_matches = false;
};

/// Tensors may be zeros, as a cache is, which deflate to a thousandth. Text does not, so it is held to its own size.
constexpr std::uint64_t inflated_allowance = std::uint64_t{4} << 30, inflated_ratio = 32;
constexpr std::uint64_t text_allowance = std::uint64_t{64} << 20, text_ratio = 512;

Result<Entry> current_entry(unzFile zip, std::string name, const unz_file_info64& info, std::string_view extra,
                            const Bytes& archive) {
  if ((info.flag & 1) != 0) return unsupported("it is encrypted");
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    return unsupported("it uses compression method {}; only store and deflate can be read", info.compression_method);
  }
  const std::vector<std::uint64_t> zip64 = zip64_numbers(extra);
  WEFT_ASSIGN(const std::uint64_t offset, data_offset(zip, zip64, archive.text()));
  const std::uint64_t size = info.uncompressed_size == UINT32_MAX && !zip64.empty() ? zip64[0] : info.uncompressed_size;
  const bool is_deflated = info.compression_method == Z_DEFLATED;
  if (offset > archive.size() || (!is_deflated && size > archive.size() - offset))
    return invalid("it runs past the end of the file");
  const bool is_tensor_data = ("/" + name).find("/data/") != std::string::npos && !name.ends_with(".json");
  const std::uint64_t most =
      text_allowance + text_ratio * std::min<std::uint64_t>(info.compressed_size, archive.size());
  if (!is_tensor_data && size > most)
    return invalid("it would inflate to {} bytes, and the limit for it is {}", size, most);
  return Entry{std::move(name), offset, size, is_deflated, info.crc};
}

/// minizip makes do with less, if there is a zip64 record before it.
bool has_whole_end_record(std::string_view archive) {
  constexpr std::size_t fixed_part = 22, comment_length = 20;
  const std::string_view tail =
      archive.substr(archive.size() - std::min<std::size_t>(archive.size(), fixed_part + UINT16_MAX));
  const std::size_t start = tail.rfind("PK\5\6");
  if (start == std::string_view::npos) return false;
  const std::size_t end = start + fixed_part + number_at(tail, start + comment_length, 2);
  // If a directory follows, this is the end of a stored zip, such as the sample inputs.
  return end <= tail.size() && tail.find("PK\1\2", end) == std::string_view::npos;
}

/// Nothing is inflated yet, so a file that is over a limit costs no memory.
Result<std::vector<Entry>> read_directory(const Bytes& archive) {
  Cursor cursor{archive.text()};
  zlib_filefunc64_def io = reading(cursor);
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen2_64("", &io), unzClose);
  if (!zip || !has_whole_end_record(archive.text()))
    return invalid("the zip directory is missing: the file is truncated or damaged");

  std::vector<Entry> entries;
  const std::uint64_t most = inflated_allowance + inflated_ratio * archive.size();
  std::string buffer(UINT16_MAX + 1, '\0'), extra = buffer;
  unz_global_info64 directory{};
  unzGetGlobalInfo64(zip.get(), &directory);
  for (std::uint64_t i = 0, total = 0; i < directory.number_entry; ++i) {
    unz_file_info64 info{};
    if ((i == 0 ? unzGoToFirstFile(zip.get()) : unzGoToNextFile(zip.get())) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip.get(), &info, buffer.data(), buffer.size(), extra.data(), extra.size(), nullptr,
                                0) != UNZ_OK) {
      return invalid("the zip directory is damaged");
    }
    std::string name = buffer.substr(0, info.size_filename);
    if (name.find('/') == std::string::npos)
      std::ranges::replace(name, '\\', '/');  // As Windows PowerShell writes them.
    if (name.ends_with('/')) continue;
    Result<Entry> entry = current_entry(zip.get(), name, info, {extra.data(), info.size_file_extra}, archive);
    if (!entry) return entry.error().at("entry " + quote(name));
    if (entry->size > most - total)
      return invalid("entry {}: the archive would inflate to more than its limit of {} bytes", quote(name), most);
    total += entry->size;
    entries.push_back(*std::move(entry));
  }
  return entries;
}

Status check_crcs(std::vector<Entry>& entries) {
  constexpr std::size_t worth_threads = 1 << 24;
  std::size_t bytes = 0;
  for (const Entry& each : entries) bytes += each.content.size();
  ThreadPool(bytes < worth_threads ? 1 : 0).parallel_for(entries.size(), [&](std::size_t i) {
    entries[i].crc_matches = crc_of(entries[i].content) == entries[i].crc;
  });
  const auto damaged = std::ranges::find(entries, false, &Entry::crc_matches);
  return damaged == entries.end()
             ? Status()
             : invalid("entry {}: its CRC does not match: the file is damaged", quote(damaged->name));
}

// minizip copies a stored entry a byte at a time, which takes longer than all the rest of freezing a model. So it is
// told only the size and CRC, and the bytes go straight to the file. It then records a compressed size of 0, in the
// entry's header and in the directory, and that field is set afterwards.

bool write_past_minizip(zipFile zip, OutputFile& out, std::uint64_t header, const Bytes& data) {
  // The sum is taken while the system copies the bytes.
  constexpr std::size_t worth_a_thread = 1 << 20;
  auto crc = std::async(
      data.size() < worth_a_thread ? std::launch::deferred : std::launch::async | std::launch::deferred, crc_of, data);
  constexpr std::size_t compressed_size = 18;
  if (!out.write(data.text()) || zipCloseFileInZipRaw64(zip, data.size(), crc.get()) != ZIP_OK) return false;
  const std::uint64_t end = out.position();
  return out.seek(header + compressed_size) && out.write(field_of(data.size(), 4)) && out.seek(end);
}

void set_compressed_sizes(std::string& directory, std::size_t entries) {
  constexpr std::size_t compressed_size = 20, size = 24, name_length = 28, extra_length = 30, fixed_part = 46;
  for (std::size_t at = 0; entries > 0 && at + fixed_part <= directory.size(); --entries) {
    std::memcpy(&directory[at + compressed_size], &directory[at + size], 4);
    at += fixed_part + number_at(directory, at + name_length, 2) + number_at(directory, at + extra_length, 2);
  }
}

/// The plain end record counts entries in 16 bits. minizip 1.1 adds the zip64 one only for a large offset, so that
/// entries past 65,535 would be lost. `directory` ends in the end records, and starts at `offset` in the file.
void add_zip64_end(std::string& directory, std::uint64_t offset, std::size_t entries) {
  constexpr std::size_t plain_end = 22, locator = 20, rest_of_record = 44, version = 45;
  if (entries < UINT16_MAX || directory.size() < plain_end + locator) return;
  const std::size_t size = directory.size() - plain_end;
  if (directory.compare(size - locator, 4, "PK\6\7") == 0) return;
  const std::string record = "PK\6\6" + field_of(rest_of_record, 8) + field_of(version, 2) + field_of(version, 2) +
                             field_of(0, 8) + field_of(entries, 8) + field_of(entries, 8) + field_of(size, 8) +
                             field_of(offset, 8);
  directory.insert(size, record + "PK\6\7" + field_of(0, 4) + field_of(offset + size, 8) + field_of(1, 4));
}

bool write_entry(zipFile zip, OutputFile& out, const std::string& name, const Bytes& data) {
  constexpr std::size_t alignment = 64, header = 30, zip64_field = 20, field_header = 4;
  const bool zip64 = data.size() >= UINT32_MAX;
  const std::size_t start = out.position(),
                    unpadded = start + header + name.size() + field_header + (zip64 ? zip64_field : 0);
  const std::size_t padding = (alignment - unpadded % alignment) % alignment;
  const std::string extra = std::string{'F', 'B', static_cast<char>(padding), 0} + std::string(padding, 'Z');

  zip_fileinfo info{};  // A fixed date keeps the output the same from run to run.
  info.tmz_date.tm_mday = 1;
  info.tmz_date.tm_year = 1980;
  constexpr uLong utf8_names = 1 << 11;
  if (zipOpenNewFileInZip4_64(zip, name.c_str(), &info, extra.data(), static_cast<uInt>(extra.size()), nullptr, 0,
                              nullptr, 0, 0, zip64 ? 0 : 1, 0, 0, 0, nullptr, 0, 0, utf8_names,
                              zip64 ? 1 : 0) != ZIP_OK) {
    return false;
  }
  if (!zip64) return write_past_minizip(zip, out, start, data);
  for (std::size_t at = 0; at < data.size(); at += chunk) {
    if (zipWriteInFileInZip(zip, data.data() + at, static_cast<unsigned>(std::min(chunk, data.size() - at))) != ZIP_OK)
      return false;
  }
  return zipCloseFileInZip(zip) == ZIP_OK;
}

}  // namespace

Result<std::map<std::string, Bytes>> read_zip(const Bytes& archive,
                                              const std::function<Status(std::set<std::string>&)>& choose) {
  WEFT_ASSIGN(std::vector<Entry> entries, read_directory(archive));
  std::set<std::string> names;
  for (const Entry& entry : entries) names.insert(entry.name);
  if (choose) WEFT_TRY(choose(names));
  std::erase_if(entries, [&](const Entry& entry) { return !names.contains(entry.name); });
  std::map<std::string, Bytes> files;
  for (Entry& entry : entries) {
    const Result<Bytes> content =
        entry.is_deflated ? guarded([&] { return inflated(archive.text().substr(entry.offset), entry.size); })
                          : archive.slice(entry.offset, entry.size);
    if (!content) return content.error().at("entry " + quote(entry.name));
    entry.content = *content;
    if (!files.emplace(entry.name, *content).second) return invalid("the entry {} is there twice", quote(entry.name));
  }
  WEFT_TRY(check_crcs(entries));
  return files;
}

Status write_zip(const std::vector<std::pair<std::string, Bytes>>& files, OutputFile& out) {
  Sink sink{out};
  zlib_filefunc64_def io = writing(sink);
  zipFile zip = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &io);
  bool written = zip != nullptr;
  for (const auto& [name, data] : files)
    written = written && name.size() <= UINT16_MAX && write_entry(zip, out, name, data);
  sink.directory.emplace();
  written = zip && zipClose(zip, nullptr) == ZIP_OK && written;
  set_compressed_sizes(*sink.directory, files.size());
  add_zip64_end(*sink.directory, out.position(), files.size());
  out.write(*sink.directory);
  WEFT_TRY(out.finish());
  return written ? Status() : invalid("the zip library could not write the archive");
}

}  // namespace weft::inline v1::detail
