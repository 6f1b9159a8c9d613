#include "io/text_model.hpp"

#include <optional>

#include "io/json.hpp"
#include "io/safetensors_file.hpp"
#include "io/text.hpp"
#include "io/views.hpp"
#include "support/memory.hpp"
#include "weft/detail/support/scanner.hpp"
#include "weft/io/model.hpp"
#include "weft/ir/parse.hpp"

namespace weft::inline v1::detail {
namespace {

namespace fs = std::filesystem;

/// Returns the safetensors entry for a payload. A payload that is exactly one contiguous tensor keeps that tensor's
/// shape. Any other payload is stored flat, and as bytes if its dtype cannot be used.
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

/// Counts the nodes of a text without building any. A name followed by a parenthesis is a call, unless the name is a
/// keyword of a type, a literal or metadata.
std::size_t count_calls(std::string_view text) {
  constexpr std::string_view keywords[] = {"with",      "device", "foreign", "int", "flag",
                                           "floor_div", "mod",    "min",     "max"};
  std::size_t calls = 0;
  for (Scanner in(text); !in.at_end();) {
    const std::size_t start = in.position();
    const bool is_name = in.peek() == '"' || is_word_char(in.peek());
    if (!is_name) in.rewind(start + 1);
    if (is_name && std::ranges::count(keywords, in.name()) == 0 && in.peek() == '(') ++calls;
  }
  return calls;
}

/// Returns where the weights are while a text starts with `pending NUMBER`. The file name is no longer than that of the
/// weights file, so it cannot be too long for the file system.
fs::path pending_path(const fs::path& text_path, unsigned number) {
  return fmt::format("{}.pending-{}", link_target(text_path).string(), number);
}

/// Counts the pending weights files that interrupted saves have left. The current text may still need one of these
/// files.
unsigned count_pending(const fs::path& text_path) {
  std::error_code ignored;
  unsigned count = 0;
  while (fs::exists(pending_path(text_path, count), ignored)) ++count;
  return count;
}

/// Removes the pending weights files, highest number first. `count_pending` stops at a gap, so an interruption must not
/// leave one.
void remove_pending(const fs::path& text_path) {
  std::error_code ignored;
  for (unsigned count = count_pending(text_path); count > 0;) fs::remove(pending_path(text_path, --count), ignored);
}

/// Replaces the old text by a `pending` version of the new text, whose weights are under another name. No system
/// replaces two files at once, but after this step nothing refers to the old weights file, which can then be replaced.
Status publish_as_pending(const fs::path& path, std::string_view text, const StoredTensors& tensors,
                          const OutputFile& weights) {
  const unsigned number = count_pending(path);
  const fs::path pending = pending_path(path, number);
  OutputFile interim(path);
  interim.write(fmt::format("pending {}  # Saving was cut short. The weights are in {}.\n", number,
                            quote(pending.filename().string())));
  interim.write(text);
  WEFT_TRY(interim.finish());
  if (!weights.link_as(pending)) {
    OutputFile copy(pending);
    copy.take_mode_of(weights_path(path));
    WEFT_TRY(write_safetensors(tensors, copy, true));
    WEFT_TRY(copy.publish());
  }
  Status status = interim.publish();
  std::error_code ignored;
  if (!status) fs::remove(pending, ignored);
  return status;
}

/// Fails if the weights file of `path` is a link to another model's weights. Two texts may read one weights file, but
/// saving either text must not overwrite the other's weights.
Status check_weights_are_own(const fs::path& path) {
  const fs::path weights = link_target(weights_path(path)), owner = fs::path(weights).replace_extension();
  std::error_code ignored;
  if (weights != weights_path(owner) || owner.extension() != ".weft" || !fs::exists(owner, ignored) ||
      fs::equivalent(owner, path, ignored))
    return {};
  return invalid("{}: it is a link to the weights of {}, which writing it would destroy", weights_path(path).string(),
                 owner.string());
}

/// Writes the weights file, and publishes it and `text`. `path` must not be a symbolic link.
Status publish_with_weights(const fs::path& path, const PrintedGraph& printed, OutputFile& text) {
  WEFT_TRY(check_weights_are_own(path));
  StoredTensors tensors;
  for (const Payload& payload : printed.payloads) tensors[payload.key] = stored_form(payload);
  OutputFile weights(weights_path(path));
  WEFT_TRY(write_safetensors(tensors, weights, true));
  if (text.replaces_a_file()) WEFT_TRY(publish_as_pending(path, printed.text, tensors, weights));
  Status status = weights.publish();
  if (status) status = text.publish();
  if (status || !text.replaces_a_file()) return status;
  return invalid("{}; {} is the new model, but its weights are still in a pending file", status.error().message,
                 path.string());
}

}  // namespace

fs::path find_weights(const fs::path& text_path) {
  fs::path by_target = weights_path(link_target(text_path)), by_link = weights_path(text_path);
  std::error_code ignored;
  if (!fs::exists(by_link, ignored)) return by_target;
  if (!fs::exists(by_target, ignored) || fs::equivalent(by_link, by_target, ignored)) return by_link;
  // Both files exist. When release 0.1 saved through a link, it wrote the weights beside the link and left stale
  // weights beside the target. So the target's weights are used only if they have the mark that later releases write.
  const Result<Bytes> file = map_file(by_target);
  const Result<SafetensorsFile> weights = file ? guarded([&] { return parse_safetensors(*file); }) : file.error();
  return weights && weights->lies_beside_text ? by_target : by_link;
}

Result<Graph> load_text(const Context& context, const fs::path& path, const Bytes& file) {
  WEFT_ASSIGN(const Bytes utf8, at_place(path.string(), [&]() -> Result<Bytes> {
                WEFT_TRY(check_not_lfs_pointer(file.text()));
                WEFT_ASSIGN(Bytes converted, as_utf8(file));
                WEFT_TRY(check_node_count(count_calls(converted.text())));
                return converted;
              }));
  Scanner head(utf8.text());
  const bool is_pending = head.eat("pending");
  const fs::path weights_file = is_pending ? pending_path(path, head.number<unsigned>()) : find_weights(path);
  const std::string_view text = is_pending ? head.rest() : utf8.text();

  std::optional<StoredTensors> weights;
  const auto source = [&](const std::string& key, const TensorMeta* meta) -> Result<Bytes> {
    if (!weights) {
      WEFT_ASSIGN(weights, load_safetensors(weights_file));
    }
    const auto found = weights->find(key);
    if (found == weights->end()) return invalid("{} has no tensor {}", weights_file.string(), quote(key));
    if (meta) WEFT_TRY(check_stored(found->second, *meta));
    return aligned(found->second.data, meta ? item_size(meta->dtype) : 1);
  };
  Result<Graph> graph = head.ok() ? parse(context, text, source) : head.status().error();
  if (!graph) return Error{path.string() + ":" + graph.error().message, graph.error().kind};
  WEFT_TRY(at_place(path.string(), [&] { return check_views_lie_within(*graph); }));
  return graph;
}

Status save_text(const Graph& graph, const fs::path& path) {
  const PrintedGraph printed = print(graph);
  const fs::path target = link_target(path);
  const WriterLock lock(target);
  OutputFile text(path);
  text.write(printed.text);
  WEFT_TRY(text.finish());
  WEFT_TRY(printed.payloads.empty() ? text.publish() : publish_with_weights(target, printed, text));
  remove_pending(target);
  return {};
}

}  // namespace weft::inline v1::detail
