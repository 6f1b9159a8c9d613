// Finds a program's files in a zip, which may have been unpacked and packed again. For any other file, the error says
// what the file appears to be.
#include "io/onnx/onnx.hpp"
#include "io/pt2/pt2.hpp"
#include "io/text.hpp"
#include "io/zip.hpp"
#include "weft/detail/support/scanner.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

using Names = std::set<std::string>;

Error explain_other_file(std::string_view file, const Names& entries) {
  const auto has = [&](std::string_view end) {
    return std::ranges::any_of(entries, [&](const std::string& name) { return name.ends_with(end); });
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
  if (onnx::looks_like_onnx(file)) return invalid("this is an ONNX model, and not a torch.export archive");
  if (has(".pt2")) return invalid("this zip holds a .pt2 archive; unpack it first");
  if (!entries.empty()) return invalid("this zip is not a torch.export archive: it has no archive_format");
  return invalid("this is neither a torch.export archive nor a .weft text");
}

/// Whether this is one of the metadata files that macOS and Windows leave in folders.
bool is_os_metadata(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('/') + 1);
  return name.starts_with("__MACOSX/") || name.find("/__MACOSX/") != std::string_view::npos || last.starts_with("._") ||
         last == ".DS_Store" || last == "Thumbs.db" || last == "desktop.ini";
}

/// Whether the file `name` exists and does not begin with `start`.
bool differs_from(const Files& files, const std::string& name, std::string_view start) {
  if (!files.contains(name)) return false;
  const Result<Bytes> text = as_utf8(files.at(name));
  return !text || !Scanner(text->text()).eat(start);
}

/// Erases from `names` everything but the program's files, and returns the archive's root folder.
Result<std::string> choose_files(std::string_view file, Names& names) {
  std::erase_if(names, is_os_metadata);
  constexpr std::string_view marker = "archive_format";
  std::optional<std::string> root;
  for (const std::string& name : names) {
    const bool marks = name == marker || name.ends_with("/" + std::string(marker));
    if (marks && (!root || name.size() < root->size() + marker.size()))
      root = name.substr(0, name.size() - marker.size());
  }
  if (!root) return explain_other_file(file, names);
  std::vector<std::string> models;
  const std::string folder = *root + std::string(models_folder);
  constexpr std::string_view extension = ".json";
  for (const std::string& name : names) {
    if (name.starts_with(folder) && name.ends_with(extension))
      models.push_back(name.substr(folder.size(), name.size() - folder.size() - extension.size()));
  }
  if (models.size() > 1) {
    return unsupported(
        "the archive holds the programs {}, but weft reads only archives with one model; save each with "
        "torch.export.save",
        join(models, quote));
  }
  const auto is_compiled = [&](const std::string& name) {
    return name.starts_with(*root) && is_compiled_file(name.substr(root->size()));
  };
  if (models.empty() && std::ranges::any_of(names, is_compiled))
    return unsupported("this package holds compiled code, as AOTInductor writes it, and no program; {}",
                       compile_afterwards);
  if (names.contains(fmt::format("{}{}{}.pt", *root, weights_folder.path, models.empty() ? "model" : models[0])))
    return unsupported("this archive is from PyTorch 2.8 or so, and its weights are pickled; {}", export_again);
  // An editor may have left a backup beside the program.
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(*root) || (name.starts_with(folder) && !name.ends_with(extension));
  });
  return *root;
}

}  // namespace

Result<Files> open_archive(const Bytes& file) {
  if (!file.text().starts_with("PK")) return explain_other_file(file.text(), {});
  std::string root;
  WEFT_ASSIGN(const Files entries, read_zip(file, [&](Names& names) -> Status {
                WEFT_ASSIGN(root, choose_files(file.text(), names));
                return {};
              }));
  Files files;
  for (const auto& [name, data] : entries) files[name.substr(root.size())] = data;
  if (differs_from(files, "archive_format", "pt2")) return invalid("archive_format is not \"pt2\"");
  if (differs_from(files, "byteorder", "little")) return unsupported("the weights are big-endian");
  return files;
}

}  // namespace weft::inline v1::detail::pt2
