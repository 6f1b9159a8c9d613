#include "support/support.hpp"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "weft/detail/ir/strides.hpp"
#include "weft/detail/support/interner.hpp"
#include "weft/ir/parse.hpp"

namespace weft::test {

namespace fs = std::filesystem;

const Context& context() {
  static const std::unique_ptr<Context> shared = standard_context();
  return *shared;
}

Result<Graph> try_graph(std::string_view statements) {
  const auto source = [](const std::string& key, const TensorMeta* meta) -> Result<Bytes> {
    if (!meta || !is_computable(meta->dtype)) return Bytes::own(meta ? std::string(storage_bytes(*meta), 'x') : key);
    std::size_t seed = 0;
    for (const char c : key) seed = detail::mix(seed, static_cast<unsigned char>(c));
    return must(Tensor::random(contiguous_tensor(meta->dtype, {detail::storage_end(*meta)}), seed)).bytes();
  };
  return parse(context(), "weft 1 " + std::string(statements) + "\nend", source);
}

std::string text_of(const Graph& graph) {
  std::string text = to_string(graph, {.annotations = false});
  text.erase(text.rfind("end"));
  return text.substr(text.find('\n') + 1);
}

Value value_named(const Graph& graph, std::string_view name) {
  Values all = graph.inputs();
  for (const Node node : graph.nodes()) std::ranges::copy(node.results(), std::back_inserter(all));
  const auto found = std::ranges::find(all, name, &Value::name);
  if (found == all.end()) throw std::runtime_error("no value is named " + std::string(name));
  return *found;
}

fs::path source_path(std::string_view relative) { return fs::path(WEFT_SOURCE_DIR) / relative; }

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

void write_file(const fs::path& path, std::string_view content) { std::ofstream(path, std::ios::binary) << content; }

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "weft-test-XXXXXX";
  if (!mkdtemp(pattern.data())) throw std::runtime_error("cannot make a temporary folder");
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<std::string> TempDir::names() const {
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) found.push_back(entry.path().filename());
  std::ranges::sort(found);
  return found;
}

}  // namespace weft::test
