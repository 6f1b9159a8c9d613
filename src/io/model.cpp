#include "weft/io/model.hpp"

#include <optional>

#include "exec/memory.hpp"
#include "io/pt2/pt2.hpp"
#include "io/safetensors_writer.hpp"
#include "io/text.hpp"
#include "io/views.hpp"
#include "io/zip.hpp"
#include "weft/ir/parse.hpp"

namespace weft::inline v1 {
namespace {

using namespace detail;
namespace fs = std::filesystem;

/// In its own shape if the payload is just one tensor; else flat, and as plain bytes if it must be.
StoredTensor stored_form(const Payload& payload) {
  const auto size = static_cast<std::int64_t>(payload.data.size());
  const std::optional<TensorMeta>& meta = payload.meta;
  if (!meta || !safetensors_has(meta->dtype) || size % item_size(meta->dtype) != 0)
    return {DType::u8, {size}, payload.data};
  const std::int64_t count = size / item_size(meta->dtype);
  if (!is_contiguous(*meta) || meta->numel() != count) return {meta->dtype, {count}, payload.data};
  StoredTensor tensor{meta->dtype, {}, payload.data};
  for (const Size each : meta->sizes) tensor.sizes.push_back(each.constant());
  return tensor;
}

/// Guards against a weights file that belongs to another text.
Status check_stored(const StoredTensor& stored, const TensorMeta& meta) {
  const Sizes sizes(stored.sizes.begin(), stored.sizes.end());
  const bool flat = sizes.size() == 1;
  if ((stored.dtype == meta.dtype && (flat || sizes == meta.sizes)) || (flat && stored.dtype == DType::u8)) return {};
  return invalid("the text has {}, but the weights file has {}{}", to_string(meta), to_string(stored.dtype),
                 to_string(sizes));
}

/// The nodes of a text, found without building any: a parenthesis opens their arguments unless it is part of a type, a
/// literal or metadata.
std::size_t count_calls(std::string_view text) {
  constexpr std::string_view others[] = {"with", "device", "foreign", "int", "flag", "floor_div", "mod", "min", "max"};
  std::size_t calls = 0;
  for (Scanner in(text); !in.at_end();) {
    const std::size_t start = in.position();
    const bool is_name = in.peek() == '"' || is_word_char(in.peek());
    if (!is_name) in.rewind(start + 1);
    if (is_name && std::ranges::count(others, in.name()) == 0 && in.peek() == '(') ++calls;
  }
  return calls;
}

Result<Graph> load_text(const Context& context, const fs::path& path, const Bytes& file) {
  std::optional<StoredTensors> weights;
  const auto source = [&](const std::string& key, const TensorMeta* meta) -> Result<Bytes> {
    if (!weights) {
      WEFT_ASSIGN(weights, load_safetensors(weights_path(path)));
    }
    const auto found = weights->find(key);
    if (found == weights->end()) return invalid("{} has no tensor {}", weights_path(path).string(), quote(key));
    if (meta) WEFT_TRY(check_stored(found->second, *meta));
    return aligned(found->second.data, meta ? item_size(meta->dtype) : 1);
  };
  WEFT_ASSIGN(const Bytes text, at_place(path.string(), [&]() -> Result<Bytes> {
                WEFT_TRY(check_not_lfs_pointer(file.text()));
                WEFT_ASSIGN(Bytes utf8, as_utf8(file));
                WEFT_TRY(check_node_count(count_calls(utf8.text())));
                return utf8;
              }));
  Result<Graph> graph = parse(context, text.text(), source);
  if (!graph) return Error{path.string() + ":" + graph.error().message, graph.error().kind};
  WEFT_TRY(at_place(path.string(), [&] { return check_views_lie_within(*graph); }));
  return graph;
}

Status save_text(const Graph& graph, const fs::path& path) {
  const PrintedGraph printed = print(graph);
  OutputFile text(path);
  text.write(printed.text);
  WEFT_TRY(text.finish());
  if (!printed.payloads.empty()) {
    StoredTensors tensors;
    for (const Payload& payload : printed.payloads) tensors[payload.key] = stored_form(payload);
    WEFT_TRY(save_safetensors(tensors, weights_path(path)));
  }
  return text.publish();
}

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
  if (path.extension() == ".weft" || Scanner(file.text().substr(0, 4096)).eat("weft")) {
    Result<Graph> graph = guarded([&] { return load_text(context, path, file); });
    return graph || !is_out_of_memory(graph.error()) ? std::move(graph) : graph.error().at(path.string());
  }
  return at_place(path.string(), [&] { return read_pt2(context, file, warnings); });
}

Status save_model(const Graph& graph, const fs::path& path) {
  if (path.extension() == ".weft") return save_text(graph, path);
  if (path.extension() == ".pt2") return save_archive(graph, path);
  return invalid("{}: the name must end in .pt2 or .weft", path.string());
}

}  // namespace weft::inline v1
