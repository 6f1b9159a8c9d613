// A safetensors file is a little-endian 64-bit length, a JSON header of that length, and the tensors' bytes with no
// gaps between them.
#include <bit>
#include <cstring>

#include "io/json.hpp"
#include "io/safetensors_file.hpp"
#include "io/text.hpp"

#include "weft/detail/ir/strides.hpp"
#include "weft/detail/support/text.hpp"
#include "weft/ir/layout.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;

static_assert(std::endian::native == std::endian::little, "weights are mapped as they are stored: little-endian");

constexpr const char* beside_text_key = "weft.beside_text";

constexpr std::pair<std::string_view, DType> dtype_names[] = {{"BOOL", DType::boolean},
                                                              {"U8", DType::u8},
                                                              {"I8", DType::i8},
                                                              {"I16", DType::i16},
                                                              {"I32", DType::i32},
                                                              {"I64", DType::i64},
                                                              {"F16", DType::f16},
                                                              {"BF16", DType::bf16},
                                                              {"F32", DType::f32},
                                                              {"F64", DType::f64},
                                                              {"U16", DType::u16},
                                                              {"U32", DType::u32},
                                                              {"U64", DType::u64},
                                                              {"F8_E4M3", DType::f8e4m3fn},
                                                              {"F8_E5M2", DType::f8e5m2},
                                                              {"F8_E4M3FNUZ", DType::f8e4m3fnuz},
                                                              {"F8_E5M2FNUZ", DType::f8e5m2fnuz},
                                                              {"F8_E8M0", DType::f8e8m0fnu},
                                                              {"C64", DType::c64}};

std::string_view name_of(DType dtype) {
  const auto* found = std::ranges::find(dtype_names, dtype, &std::pair<std::string_view, DType>::second);
  return found == std::end(dtype_names) ? "" : found->first;
}

Status check_size(const StoredTensor& tensor) {
  const TensorMeta meta = contiguous_tensor(tensor.dtype, {tensor.sizes.begin(), tensor.sizes.end()});
  WEFT_TRY(check_meta(meta));
  if (storage_bytes(meta) == tensor.data.size()) return {};
  return invalid("{} needs {} bytes, but has {}", to_string(meta), storage_bytes(meta), tensor.data.size());
}

/// Where a tensor's bytes begin and end, and its name.
using Extent = std::tuple<std::int64_t, std::int64_t, std::string_view>;

/// Checks that the tensors cover the data exactly, with no gap or overlap. The format requires this, so that a file can
/// hide nothing and all readers see the same contents.
Status check_without_gaps(std::vector<Extent> extents, std::size_t size) {
  std::ranges::sort(extents);
  std::int64_t reached = 0;
  for (const auto& [begin, end, name] : extents) {
    if (begin < reached) return invalid("tensor {}: its bytes overlap those of another", quote(name));
    if (begin > reached) return invalid("tensor {}: a hole of {} bytes comes before it", quote(name), begin - reached);
    reached = end;
  }
  return std::cmp_equal(reached, size) ? Status() : invalid("{} bytes at the end belong to no tensor", size - reached);
}

Result<StoredTensor> read_tensor(const Json& entry, const Bytes& data, Extent& extent) {
  const std::string& dtype = string_of(entry.at("dtype"));
  const auto* found = std::ranges::find(dtype_names, dtype, &std::pair<std::string_view, DType>::first);
  if (found == std::end(dtype_names)) return unsupported("unknown dtype {}", quote(dtype));
  StoredTensor tensor{found->second};
  for (const Json& size : array_of(entry.at("shape"))) tensor.sizes.push_back(integer_of(size));
  const std::int64_t begin = integer_of(entry.at("data_offsets").at(0)),
                     end = integer_of(entry.at("data_offsets").at(1));
  if (begin < 0 || end < begin || static_cast<std::uint64_t>(end) > data.size()) {
    return invalid("its bytes lie outside the file, which may be truncated");
  }
  extent = {begin, end, std::get<2>(extent)};
  tensor.data = aligned(data.slice(begin, end - begin), item_size(tensor.dtype));
  WEFT_TRY(check_size(tensor));
  return tensor;
}

}  // namespace

bool detail::safetensors_has(DType dtype) { return !name_of(dtype).empty(); }

Result<SafetensorsFile> detail::parse_safetensors(const Bytes& file) {
  WEFT_TRY(check_not_lfs_pointer(file.text()));
  std::uint64_t length = UINT64_MAX;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (file.size() < sizeof length || length > file.size() - sizeof length) {
    return invalid("this is not a safetensors file, or it is truncated: its header does not fit");
  }
  WEFT_ASSIGN(const Json header,
              at_place("header", [&] { return parse_json(file.text().substr(sizeof length, length)); }));
  if (!header.is_object()) return invalid("the header is not a JSON object");
  const Bytes data = file.slice(sizeof length + length, file.size() - sizeof length - length);
  SafetensorsFile found;
  std::vector<Extent> extents;
  for (const auto& entry : object_of(header)) {
    if (entry.first == "__metadata__") {
      found.lies_beside_text = entry.second.contains(beside_text_key);
      continue;
    }
    Extent& extent = extents.emplace_back(0, 0, entry.first);
    WEFT_ASSIGN(found.tensors[entry.first],
                at_place("tensor " + quote(entry.first), [&] { return read_tensor(entry.second, data, extent); }));
  }
  WEFT_TRY(check_without_gaps(std::move(extents), data.size()));
  return found;
}

Result<StoredTensors> read_safetensors(const Bytes& file) {
  WEFT_ASSIGN(SafetensorsFile found, guarded([&] { return parse_safetensors(file); }));
  return std::move(found.tensors);
}

Result<StoredTensors> load_safetensors(const std::filesystem::path& path) {
  WEFT_ASSIGN(const Bytes file, map_file(path));
  return at_place(path.string(), [&] { return read_safetensors(file); });
}

Status detail::write_safetensors(const StoredTensors& tensors, OutputFile& out, bool lies_beside_text) {
  // The format allows no padding, so wide elements come first to keep all of them aligned.
  std::vector<const StoredTensors::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::ranges::sort(order, {}, [](const auto* entry) {
    return std::pair(-item_size(entry->second.dtype), std::string_view(entry->first));
  });

  std::map<std::string_view, std::size_t> offsets;
  std::size_t offset = 0;
  for (const auto* entry : order) {
    const auto& [name, tensor] = *entry;
    if (!safetensors_has(tensor.dtype))
      return unsupported("tensor {}: safetensors has no {}", quote(name), to_string(tensor.dtype));
    if (const Status status = check_size(tensor); !status) return status.error().at("tensor " + quote(name));
    if (name == "__metadata__" || *parse_json(dump_json(name)) != name) {
      return invalid("tensor {}: safetensors cannot hold this name", quote(name));
    }
    offsets[name] = std::exchange(offset, offset + tensor.data.size());
  }

  JsonText header = JsonText::object();
  // Some checkpoint loaders require a "format" entry if the file has any metadata.
  if (lies_beside_text) header.add("__metadata__", Json{{"format", "pt"}, {beside_text_key, "true"}});
  for (const auto& [name, tensor] : tensors) {
    header.add(name, Json{{"dtype", name_of(tensor.dtype)},
                          {"shape", tensor.sizes},
                          {"data_offsets", {offsets[name], offsets[name] + tensor.data.size()}}});
  }
  constexpr std::size_t alignment = 64;
  std::string text = std::move(header).finish();
  text.append((alignment - (sizeof(std::uint64_t) + text.size()) % alignment) % alignment, ' ');
  const std::uint64_t length = text.size();
  out.write({reinterpret_cast<const char*>(&length), sizeof length});
  out.write(text);
  for (const auto* entry : order) out.write(entry->second.data.text());
  return out.finish();
}

Status save_safetensors(const StoredTensors& tensors, const std::filesystem::path& path) {
  OutputFile out(path);
  WEFT_TRY(guarded([&] { return write_safetensors(tensors, out); }, path.string()));
  return out.publish();
}

}  // namespace weft::inline v1
