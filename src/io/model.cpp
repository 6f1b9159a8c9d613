#include "weft/io/model.hpp"

#include "io/onnx/onnx.hpp"
#include "io/pt2/pt2.hpp"
#include "io/text_model.hpp"
#include "io/zip.hpp"
#include "weft/detail/ir/walk.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/ir/verify.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;
namespace fs = std::filesystem;

Status save_archive(const Graph& graph, const fs::path& path) {
  if (const Node carried = detail::onnx::first_carried_node(graph))
    return unsupported("{}: {} is an ONNX op that PyTorch lacks", path.string(), describe(carried));
  WEFT_ASSIGN(const pt2::Files files, at_place(path.string(), [&] { return pt2::write_files(graph); }));
  std::vector<std::pair<std::string, Bytes>> entries;
  for (const auto& [name, data] : files) entries.emplace_back("archive/" + name, data);
  OutputFile out(path);
  WEFT_TRY(write_zip(entries, out));
  return out.publish();
}

Status check_writable(const Graph& graph) {
  WEFT_TRY(check_subgraph_depth(graph));
  return at_place("the graph is malformed", [&] { return verify(graph); });
}

Result<Graph> load_once(const Context& context, const fs::path& path, std::vector<std::string>* warnings) {
  WEFT_ASSIGN(const Bytes file, map_file(path));
  Scanner head(file.text().substr(0, 4096));
  if (path.extension() == ".onnx" || detail::onnx::looks_like_onnx(file.text()))
    return at_place(path.string(), [&] { return detail::onnx::read(context, file, path, warnings); });
  if (path.extension() == ".weft" || head.eat("weft") || head.eat("pending"))
    return guarded([&] { return load_text(context, path, file); }, path.string());
  return at_place(path.string(), [&] { return read_pt2(context, file, warnings); });
}

}  // namespace

fs::path weights_path(const fs::path& text_path) { return text_path.string() + ".safetensors"; }

Result<Graph> load_model(const Context& context, const fs::path& path, std::vector<std::string>* warnings) {
  // Saving replaces a `.weft` text before it changes the weights file. So if the text is still the same file after
  // loading, the weights that were read belong to that text. A reader thus needs no lock, and no permission to write
  // the folder.
  constexpr int max_attempts = 100;
  for (int attempt = 0; attempt < max_attempts; ++attempt) {
    const PinnedFile pinned(path);
    std::vector<std::string> attempt_warnings;
    Result<Graph> graph = load_once(context, path, &attempt_warnings);
    if (pinned.has_been_replaced()) continue;
    if (warnings) warnings->insert(warnings->end(), attempt_warnings.begin(), attempt_warnings.end());
    return graph;
  }
  return invalid("{}: the file keeps being replaced while it is being read", path.string());
}

Status save_model(const Graph& graph, const fs::path& path) {
  const fs::path format = path.extension();
  const auto save = format == ".weft"   ? save_text
                    : format == ".pt2"  ? save_archive
                    : format == ".onnx" ? detail::onnx::save
                                        : nullptr;
  if (!save) return invalid("{}: the name must end in .pt2, .onnx or .weft", path.string());
  WEFT_TRY(at_place(path.string(), [&] { return check_writable(graph); }));
  return guarded([&] { return save(graph, path); }, path.string());
}

Result<Graph> read_onnx(const Context& context, const Bytes& model, std::vector<std::string>* warnings) {
  return guarded([&] { return detail::onnx::read(context, model, {}, warnings); });
}

Result<std::string> write_onnx(const Graph& graph) {
  return guarded([&]() -> Result<std::string> {
    WEFT_TRY(check_writable(graph));
    return detail::onnx::write(graph);
  });
}

}  // namespace weft::inline v1
