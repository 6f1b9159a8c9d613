#include "io/pt2/locations.hpp"

#include "io/pt2/module_stacks.hpp"
#include "weft/detail/support/scanner.hpp"

namespace weft::inline v1::detail::pt2 {
namespace {

/// Parts of the paths of files that only pass a call on, or that hold a library's generic layers. A folder named
/// "torch" is not enough to tell, because a model may be kept in one.
constexpr std::string_view wrapper_paths[] = {
    // PyTorch, wherever it is installed
    "-packages/torch/", "/torch/_", "/torch/amp/", "/torch/ao/", "/torch/autograd/", "/torch/distributed/",
    "/torch/distributions/", "/torch/export/", "/torch/functional.py", "/torch/fx/", "/torch/nn/",
    "/torch/overrides.py", "/torch/utils/",
    // Python's decorators
    "/contextlib.py", "/functools.py",
    // Libraries that models are written with
    "/accelerate/hooks.py", "/einops/", "/transformers/activations.py", "/transformers/integrations/",
    "/transformers/modeling_layers.py", "/transformers/pytorch_utils.py", "/transformers/utils/"};

bool is_wrapper(std::string_view file) {
  // A name in angle brackets stands for generated code.
  if (file.starts_with('<') || file.starts_with("torch/")) return true;
  std::string path = "/" + std::string(file);
  std::ranges::replace(path, '\\', '/');
  return std::ranges::any_of(wrapper_paths,
                             [&](std::string_view part) { return path.find(part) != std::string::npos; });
}

/// Returns the innermost frame that is not a wrapper's, or else the innermost frame.
Source authors_frame(std::string_view trace) {
  constexpr std::string_view opening = "File \"", closing = "\", line ";
  Source innermost;
  for (std::size_t at = trace.rfind(opening); at != std::string_view::npos; at = trace.rfind(opening)) {
    const std::string_view frame = trace.substr(at + opening.size());
    trace = trace.substr(0, at);
    const std::size_t end = frame.find(closing);
    if (end == std::string_view::npos) continue;
    Source source{std::string(frame.substr(0, end)), Scanner(frame.substr(end + closing.size(), 20)).number()};
    if (!is_wrapper(source.file)) return source;
    if (innermost.file.empty()) innermost = std::move(source);
  }
  return innermost;
}

}  // namespace

Location location_of(const Metadata& metadata) {
  Source source = authors_frame(kept_text(metadata, "stack_trace"));
  // A module stack has the form "key,path,type;key,path,type".
  std::string_view module = kept_text(metadata, ModuleStacks::key);
  module.remove_prefix(module.rfind(';') + 1);
  module.remove_prefix(module.find(',') + 1);
  if (!module.starts_with(ModuleStacks::placeholder)) source.module = module.substr(0, module.find(','));
  return source == Source{} ? Location() : Location{source};
}

}  // namespace weft::inline v1::detail::pt2
