// The commands `show` and `passes`, and the functions that all commands share.
#include <filesystem>

#include "cli/commands.hpp"
#include "io/file.hpp"
#include "io/onnx/onnx.hpp"
#include "io/text_model.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/io/model.hpp"
#include "weft/ir/dot.hpp"
#include "weft/pass/pass.hpp"

namespace weft::cli {

std::string printable(std::string text) {
  std::ranges::replace_if(text, [](char c) { return static_cast<unsigned char>(c) < 0x20 || c == 0x7f; }, '?');
  return text;
}

void warn(const std::string& path, const std::vector<std::string>& warnings, std::size_t max_shown) {
  for (std::size_t i = 0; i < std::min(warnings.size(), max_shown); ++i)
    fmt::print(stderr, "weft: warning: {}\n", printable(path + ": " + warnings[i]));
  if (warnings.size() > max_shown) fmt::print(stderr, "weft: and {} more warnings\n", warnings.size() - max_shown);
}

Result<Graph> load(const Context& context, const std::string& path, const std::function<void()>& clear_line) {
  constexpr std::size_t max_shown = 5;
  std::vector<std::string> warnings;
  WEFT_ASSIGN(Graph graph, load_model(context, path, &warnings));
  if (!warnings.empty()) clear_line();
  warn(path, warnings, max_shown);
  return graph;
}

Status check_distinct(const std::string& output, const std::vector<std::string>& kept) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  for (const std::string& path : kept) {
    if (output.empty() || path.empty()) continue;
    if (resolved(output) == resolved(path) || resolved(output) == resolved(detail::find_weights(path))) {
      return invalid("{}: writing it would destroy {}", output, path);
    }
  }
  return {};
}

std::vector<std::string> external_files(const Graph& graph, const std::string& model) {
  std::vector<std::string> files;
  if (model.ends_with(".weft")) return files;
  for (const std::string& name : detail::onnx::data_files(graph)) {
    for (const std::filesystem::path& path : {std::filesystem::path(model), detail::link_target(model)})
      files.push_back((path.parent_path() / name).string());
  }
  return files;
}

Status show(const Context& context, const ShowArguments& arguments) {
  WEFT_ASSIGN(const Graph graph, load(context, arguments.model));
  fmt::print("{}", arguments.dot ? to_dot(graph, {.collapses_siblings = !arguments.expand})
                                 : to_string(graph, {.annotations = arguments.annotations}));
  return {};
}

Status list_passes(const Context& context) {
  const auto print_options = [](std::span<const OptionDef> options) {
    for (const auto& [name, fallback, description, min] : options)
      fmt::print("    {:<44}{}\n", fmt::format("{} = {}", name, detail::literal_text(fallback)), description);
  };
  const std::vector<OptionDef> fusion_options = fusion_pass({}, {}, {}, {}).options;
  for (const Pass& pass : context.registry<PassRegistry>().passes()) {
    fmt::print("{:<28}{:<11}{}\n", pass.name + (pass.request ? " *" : ""), to_string(pass.stage), pass.description);
    print_options(
        std::span(pass.options).subspan(pass.request ? std::min(fusion_options.size(), pass.options.size()) : 0));
  }
  fmt::print("\n* A fusion, with these options:\n");
  print_options(fusion_options);
  return {};
}

}  // namespace weft::cli
