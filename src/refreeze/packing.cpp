#include "refreeze/packing.hpp"

#include <libdeflate.h>

#include <cstdint>
#include <cstring>

#include "support/memory.hpp"

namespace weft::inline v1::detail {
namespace {

/// The most bytes that one block inflates to.
constexpr std::size_t max_block_bytes = std::size_t{1} << 20;

}  // namespace

void append_part(std::string& list, std::string_view part) {
  const std::uint64_t length = part.size();
  list.append(reinterpret_cast<const char*>(&length), sizeof length).append(part);
}

Result<std::vector<Bytes>> split_parts(const Bytes& list) {
  std::vector<Bytes> parts;
  for (std::size_t at = 0; at < list.size(); at += parts.back().size()) {
    std::uint64_t length = 0;
    if (list.size() - at < sizeof length) return invalid("it is truncated");
    std::memcpy(&length, list.data() + at, sizeof length);
    at += sizeof length;
    if (list.size() - at < length) return invalid("it is truncated");
    parts.push_back(list.slice(at, length));
  }
  return parts;
}

// The text of a graph repeats itself so much that the fastest level suffices.
Deflater::Deflater() : compressor_(libdeflate_alloc_compressor(1), &libdeflate_free_compressor) {
  if (!compressor_) throw std::bad_alloc();
}

void Deflater::write(std::string_view bytes) {
  while (block_.size() + bytes.size() > max_block_bytes) {
    const std::size_t room = max_block_bytes - block_.size();
    block_ += bytes.substr(0, room);
    bytes.remove_prefix(room);
    flush();
  }
  block_ += bytes;
}

Bytes Deflater::finish() && {
  flush();
  return Bytes::own(std::move(deflated_));
}

void Deflater::flush() {
  std::string out(libdeflate_zlib_compress_bound(compressor_.get(), block_.size()), '\0');
  out.resize(libdeflate_zlib_compress(compressor_.get(), block_.data(), block_.size(), out.data(), out.size()));
  append_part(deflated_, out);
  block_.clear();
}

Bytes deflated(std::string_view bytes) {
  Deflater deflater;
  deflater.write(bytes);
  return std::move(deflater).finish();
}

Result<Bytes> inflated(const Bytes& blocks) {
  const std::shared_ptr<libdeflate_decompressor> decompressor(libdeflate_alloc_decompressor(),
                                                              &libdeflate_free_decompressor);
  if (!decompressor) return out_of_memory();
  WEFT_ASSIGN(const auto buffer, allocate_bytes(max_block_bytes));
  WEFT_ASSIGN(const std::vector<Bytes> parts, split_parts(blocks));
  std::string out;
  for (const Bytes& block : parts) {
    std::size_t size = 0;
    if (libdeflate_zlib_decompress(decompressor.get(), block.data(), block.size(), buffer.get(), max_block_bytes,
                                   &size) != LIBDEFLATE_SUCCESS)
      return invalid("a block does not inflate, or does not match its checksum");
    // All blocks but the last are full, so the first block that has inflated tells how much room is needed.
    if (size == max_block_bytes && out.empty()) out.reserve(std::min(parts.size() * size, blocks.size() * 1024));
    out.append(reinterpret_cast<const char*>(buffer.get()), size);
  }
  return Bytes::own(std::move(out));
}

}  // namespace weft::inline v1::detail
