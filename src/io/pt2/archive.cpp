// Finds a program's files in a zip, however that has been unpacked and packed again, or says what the file is instead.
#include "io/pt2/pt2.hpp"
#include "io/text.hpp"
#include "io/zip.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// A protobuf message that starts with a small `ir_version`, and goes on with another field of ONNX's `ModelProto`.
bool looks_like_onnx(std::string_view file) {
  constexpr std::string_view next_tags = "\x12\x1a\x22\x28\x32\x3a\x42";
  return file.size() > 2 && file[0] == 0x08 && file[1] > 0 && next_tags.find(file[2]) != std::string_view::npos;
}

Error explain_other_file(std::string_view file, const Files& entries) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(entries, [&](const auto& entry) { return entry.first.ends_with(end); });
  };
  if (file.empty()) return invalid("the file is empty");
  WEFT_TRY(check_not_lfs_pointer(file));
  if (has("serialized_exported_program.json")) {
    return unsupported("this archive is from PyTorch 2.7 or earlier, and its weights are pickled; {}", export_again);
  }
  if (file.size() > 9 && file.substr(4).starts_with(std::string_view("\0\0\0\0{", 5)))
    return unsupported("this is a safetensors file, which has weights but no graph");
  if (has("data.pkl") || file.starts_with('\x80')) {
    return unsupported("this is a pickle from torch.save or TorchScript, which weft never loads; {}", export_again);
  }
  if (looks_like_onnx(file)) return unsupported("this is an ONNX model, which weft does not read; {}", export_again);
  if (has(".pt2")) return invalid("this zip holds a .pt2 archive; unpack it first");
  if (!entries.empty()) return invalid("this zip is no torch.export archive: it has no archive_format");
  return invalid("this is neither a torch.export archive nor a .weft text");
}

/// What macOS and Windows leave in folders.
bool is_litter(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('/') + 1);
  return name.starts_with("__MACOSX/") || name.find("/__MACOSX/") != std::string_view::npos || last.starts_with("._") ||
         last == ".DS_Store" || last == "Thumbs.db" || last == "desktop.ini";
}

/// Whether a one-line file is there and starts with something else.
bool differs_from(const Files& files, const std::string& name, std::string_view start) {
  if (!files.contains(name)) return false;
  const Result<Bytes> text = as_utf8(files.at(name));
  return !text || !text->text().starts_with(start);
}

}  // namespace

Result<Files> open_archive(const Bytes& file) {
  Files entries;
  if (file.text().starts_with("PK")) {
    WEFT_ASSIGN(entries, read_zip(file));
  }
  std::erase_if(entries, [](const auto& entry) { return is_litter(entry.first); });

  constexpr std::string_view marker = "archive_format";
  std::optional<std::string> root;
  for (const auto& [name, data] : entries) {
    const bool marks = name == marker || name.ends_with("/" + std::string(marker));
    if (marks && (!root || name.size() < root->size() + marker.size()))
      root = name.substr(0, name.size() - marker.size());
  }
  if (!root) return explain_other_file(file.text(), entries);

  Files files;
  for (const auto& [name, data] : entries) {
    if (name.starts_with(*root)) files[name.substr(root->size())] = data;
  }
  if (differs_from(files, std::string(marker), "pt2")) return invalid("archive_format is not \"pt2\"");
  if (differs_from(files, "byteorder", "little")) return unsupported("the weights are big-endian");
  if (files.contains("data/weights/model.pt")) {
    return unsupported("this archive is from PyTorch 2.8 or so, and its weights are pickled; {}", export_again);
  }
  for (const auto& [name, data] : files) {
    // An editor's backup of the program is no second model.
    if (name.starts_with("models/") && name.ends_with(".json") && name != program_file) {
      return unsupported("the archive holds {}; weft reads those with one model, as torch.export.save writes them",
                         quote(name));
    }
  }
  std::erase_if(files, [](const auto& entry) { return entry.first.starts_with("models/") && entry.first != program_file; });
  return files;
}

}  // namespace weft::inline v1::detail::pt2
