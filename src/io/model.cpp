#include "weft/io/model.hpp"

#include "io/pt2/pt2.hpp"
#include "io/text_model.hpp"
#include "io/zip.hpp"
#include "weft/support/scanner.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;
namespace fs = std::filesystem;

Status save_archive(const Graph& graph, const fs::path& path) {
  WEFT_ASSIGN(const pt2::Files files, at_place(path.string(), [&] { return pt2::write_files(graph); }));
  std::vector<std::pair<std::string, Bytes>> entries;
  for (const auto& [name, data] : files) entries.emplace_back("archive/" + name, data);
  OutputFile out(path);
  WEFT_TRY(write_zip(entries, out));
  return out.publish();
}

}  // namespace

fs::path weights_path(const fs::path& text_path) { return text_path.string() + ".safetensors"; }

Result<Graph> load_model(const Context& context, const fs::path& path, std::vector<std::string>* warnings) {
  WEFT_ASSIGN(const Bytes file, map_file(path));
  Scanner head(file.text().substr(0, 4096));
  if (path.extension() == ".weft" || head.eat("weft") || head.eat("pending")) return load_text(context, path, file);
  return at_place(path.string(), [&] { return read_pt2(context, file, warnings); });
}

Status save_model(const Graph& graph, const fs::path& path) {
  if (path.extension() == ".weft") return save_text(graph, path);
  if (path.extension() == ".pt2") return save_archive(graph, path);
  return invalid("{}: the name must end in .pt2 or .weft", path.string());
}

}  // namespace weft::inline v1
