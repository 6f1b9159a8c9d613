// A recipe is a list of parts: a deflated JSON header, the deflated text of the graph, and the deflated data of each
// extra storage that the frozen graph no longer holds. An empty recipe marks a graph that was frozen without one.
#include "refreeze/recipe.hpp"

#include <libdeflate.h>

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "io/file.hpp"
#include "io/pt2/custom_metadata.hpp"
#include "refreeze/checkpoint.hpp"
#include "refreeze/packing.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/analysis/summary.hpp"
#include "weft/detail/ir/printer.hpp"
#include "weft/detail/pass/growth.hpp"
#include "weft/ir/parse.hpp"
#include "weft/pass/observer.hpp"
#include "weft/pass/pipeline.hpp"

namespace weft::inline v1::detail {
namespace {

constexpr std::int64_t recipe_version = 1;
constexpr std::string_view freeze_again = "load the checkpoint into the original model, export it, and freeze that";

/// A storage that no checkpoint holds, such as that of a tensor constant or of a buffer that is not persistent. The
/// recipe has a copy only if the frozen graph does not have the storage. One of `name`, `digest` and `copy` is set.
struct ExtraStorage {
  /// The position of the storage's first input among the inputs of the recipe's graph.
  std::size_t input = 0;
  /// The `typed_name` of a weight of the frozen graph that has the storage, whose contents may have been written since.
  std::string name{};
  /// The digest of the data of a constant in the frozen graph. Saving renames constants, but nothing writes them.
  std::string digest{};
  /// The deflated data.
  Bytes copy{};
};

/// The `name` of an extra storage that was too large to copy. No weight has such a `typed_name`.
constexpr const char* no_holder = "-";

struct Recipe {
  /// The deflated text of the graph.
  Bytes text{};
  /// The results of `write_run`.
  std::vector<std::string> runs{};
  /// For each storage that several inputs share, the positions of those inputs.
  std::vector<std::vector<std::size_t>> ties{};
  std::vector<ExtraStorage> extras{};
};

Bytes encode_recipe(const Recipe& recipe) {
  JsonText header = JsonText::object(), extras = JsonText::array();
  for (const auto& [input, name, digest, copy] : recipe.extras) extras.add(Json::array({input, name, digest}));
  header.add_members({{"version", recipe_version}, {"runs", recipe.runs}, {"ties", recipe.ties}});
  header.add("extras", std::move(extras));
  std::string list;
  append_part(list, deflated(std::move(header).finish()).text());
  append_part(list, recipe.text.text());
  for (const ExtraStorage& extra : recipe.extras) {
    if (extra.copy) append_part(list, extra.copy.text());
  }
  return Bytes::own(std::move(list));
}

Result<Recipe> decode_recipe(const Bytes& encoded) {
  WEFT_ASSIGN(const std::vector<Bytes> parts, split_parts(encoded));
  if (parts.size() < 2) return invalid("it is truncated");
  WEFT_ASSIGN(const Bytes header_text, inflated(parts[0]));
  return at_place("its header", [&]() -> Result<Recipe> {
    WEFT_ASSIGN(const Json header, parse_json(header_text.text()));
    if (const std::int64_t version = integer_of(header.at("version")); version != recipe_version)
      return unsupported("it has version {}, and this weft reads {}", version, recipe_version);
    Recipe recipe{parts[1]};
    header.at("runs").get_to(recipe.runs);
    header.at("ties").get_to(recipe.ties);
    std::size_t next_part = 2;
    for (const Json& entry : array_of(header.at("extras"))) {
      ExtraStorage& extra = recipe.extras.emplace_back(
          ExtraStorage{entry.at(0).get<std::size_t>(), string_of(entry.at(1)), string_of(entry.at(2))});
      if (!extra.name.empty() || !extra.digest.empty()) continue;
      if (next_part == parts.size()) return invalid("it lists more data than there is");
      extra.copy = parts[next_part++];
    }
    return recipe;
  });
}

/// Includes the layout, so that a weight whose elements have been moved is not mistaken for the storage that it had.
std::string typed_name(Value weight) { return weight.input()->target + ": " + to_string(weight.type()); }

std::string digest_of(const Bytes& data) {
  return fmt::format("{}:{:08x}{:08x}", data.size(), libdeflate_crc32(0, data.data(), data.size()),
                     libdeflate_adler32(1, data.data(), data.size()));
}

/// Returns the data that `frozen` has for each extra storage. An entry has no data if the recipe holds a copy, or if
/// `frozen` has lost the storage.
std::vector<Bytes> find_extras(const Graph& frozen, const std::vector<ExtraStorage>& extras) {
  std::unordered_map<std::string, Bytes> by_name, by_digest;
  std::unordered_set<std::string> digest_sizes;
  for (const ExtraStorage& extra : extras) digest_sizes.insert(extra.digest.substr(0, extra.digest.find(':')));
  std::set<std::pair<const std::byte*, std::size_t>> digested;
  for (const Value value : extras.empty() ? Values() : frozen.inputs()) {
    const Input& input = *value.input();
    if (input.kind != InputKind::user && input.kind != InputKind::constant) by_name[typed_name(value)] = input.data;
    const Bytes& data = input.data;
    if (digest_sizes.contains(std::to_string(data.size())) && digested.emplace(data.data(), data.size()).second)
      by_digest[digest_of(data)] = data;
  }
  std::vector<Bytes> found;
  found.reserve(extras.size());
  for (const auto& [input, name, digest, copy] : extras)
    found.push_back(copy ? Bytes() : name.empty() ? by_digest[digest] : by_name[name]);
  return found;
}

/// Returns whether the graph writes a weight that overlaps another storage, which starts elsewhere. Only a host can tie
/// weights in that way, and no file can.
bool writes_overlapping_storages(const Graph& graph, const std::vector<TiedInputs>& storages) {
  std::vector<std::tuple<std::uintptr_t, std::size_t, ValueId>> extents;
  for (const TiedInputs& tied : storages) {
    for (const Value weight : tied) {
      const Bytes& data = weight.input()->data;
      if (data.size() > 0)
        extents.emplace_back(reinterpret_cast<std::uintptr_t>(data.data()), data.size(), weight.id());
    }
  }
  std::ranges::sort(extents);
  std::optional<StorageAnalysis> analysis;
  std::uintptr_t previous = 0, end = 0;
  for (const auto& [start, size, weight] : extents) {
    if (start != previous && start < end) {
      if (!analysis) analysis.emplace(graph);
      if (analysis->is_written(graph[weight])) return true;
    }
    previous = start;
    end = std::max(end, start + size);
  }
  return false;
}

/// Carries a recipe across one run of a pipeline. As an observer it sees the graph once the pipeline has checked that
/// the graph is well formed, and before any pass has changed it.
class RecipeKeeper final : public Observer {
 public:
  explicit RecipeKeeper(const Run& run) : run_(run) {}

  Status before_pass(const Pass& /*pass*/, const Graph& graph) override {
    begin(graph);
    return {};
  }

  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { has_rewritten_ = true; }

  bool has_rewritten() const { return has_rewritten_; }

  /// Attaches the recipe to the rewritten graph.
  void finish(Graph& graph) {
    begin(graph);
    if (!needs_recipe_) return;
    if (is_first_ && !recipe_) {
      graph.attachments()[recipe_name] = Bytes::own("");
    } else if (recipe_ && (is_first_ || has_rewritten_)) {
      recipe_->runs.push_back(write_run(run_));
      place_extras(graph);
      graph.attachments()[recipe_name] = encode_recipe(*recipe_);
    }
  }

 private:
  void begin(const Graph& graph) {
    if (std::exchange(has_begun_, true)) return;
    is_first_ = !is_marked_frozen(graph);
    needs_recipe_ = !is_first_ || (run_.options.contract.mode == Mode::frozen &&
                                   std::ranges::any_of(graph.inputs(), is_in_checkpoint));
    if (!needs_recipe_ || (is_first_ && !run_.options.keeps_recipe)) return;
    if (is_first_) return record(graph);
    // A recipe that cannot be read is no reason to refuse the model. It stays as it is, for `thaw` to report.
    if (Result<Recipe> earlier = decode_recipe(graph.attachments().at(recipe_name))) {
      recipe_ = *std::move(earlier);
      extra_data_ = find_extras(graph, recipe_->extras);
    }
  }

  void record(const Graph& graph) {
    const std::vector<TiedInputs> storages = tied_inputs(graph);
    if (writes_overlapping_storages(graph, storages)) return;
    SideTable<ValueId, std::size_t> positions;
    std::size_t count = 0;
    for (const Value input : graph.inputs()) positions[input] = count++;
    recipe_.emplace();
    for (const TiedInputs& tied : storages) {
      if (tied.size() > 1) recipe_->ties.emplace_back();
      for (std::size_t i = 0; tied.size() > 1 && i < tied.size(); ++i)
        recipe_->ties.back().push_back(positions.get(tied[i]));
      if (!tied[0].input()->data || std::ranges::any_of(tied, is_in_checkpoint)) continue;
      recipe_->extras.push_back({positions.get(tied[0])});
      extra_data_.push_back(std::ranges::max(tied, {}, [](Value v) { return v.input()->data.size(); }).input()->data);
    }
    Deflater text;
    Printer({}).print_without_data(graph, [&](std::string_view piece) { text.write(piece); });
    recipe_->text = std::move(text).finish();
  }

  /// Decides for each extra storage how it will be found, given the storages that `frozen` still has.
  void place_extras(const Graph& frozen) {
    // A small constant is copied even if the frozen graph has it, which makes a mistaken digest all the less likely.
    constexpr std::size_t always_copied_bytes = 256;
    // Freezing keeps a model's size, so data that does not fit here must come from the checkpoint.
    double room = free_growth_bytes + static_cast<double>(summarize(frozen).weight_bytes) / 32;
    std::map<std::pair<const std::byte*, std::size_t>, Value> holders;
    std::unordered_map<std::string_view, std::size_t> namesakes;
    for (const Value input : extra_data_.empty() ? Values() : frozen.inputs()) {
      ++namesakes[input.input()->target];
      const Bytes& data = input.input()->data;
      // PyTorch's own passes drop the inputs that nothing uses.
      if (data.size() == 0 || input.use_count() == 0) continue;
      Value& holder = holders[{data.data(), data.size()}];
      if (!holder || holder.input()->kind == InputKind::constant) holder = input;
    }
    for (std::size_t i = 0; i < extra_data_.size(); ++i) {
      const Bytes& data = extra_data_[i];
      if (!data) continue;
      ExtraStorage& extra = recipe_->extras[i] = {recipe_->extras[i].input};
      const Value holder = holders[{data.data(), data.size()}];
      if (holder && holder.input()->kind != InputKind::constant && namesakes[holder.input()->target] == 1) {
        extra.name = typed_name(holder);
      } else if (holder && data.size() > always_copied_bytes) {
        extra.digest = digest_of(data);
      } else if (Bytes copy = deflated(data.text()); static_cast<double>(copy.size()) <= room) {
        room -= static_cast<double>(copy.size());
        extra.copy = std::move(copy);
      } else {
        extra.name = no_holder;
      }
    }
  }

  const Run& run_;
  bool has_begun_ = false, is_first_ = false, needs_recipe_ = false, has_rewritten_ = false;
  std::optional<Recipe> recipe_;
  /// The data of each of the recipe's extra storages, as `find_extras` describes it.
  std::vector<Bytes> extra_data_;
};

/// Returns the storages of a graph that was parsed from `recipe`, in the order of the inputs.
Result<std::vector<TiedInputs>> recorded_storages(const Recipe& recipe, const Values& inputs) {
  const auto is_weight = [&](std::size_t i) { return i < inputs.size() && inputs[i].input()->kind != InputKind::user; };
  std::vector<TiedInputs> storages(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_weight(i)) storages[i] = {inputs[i]};
  }
  for (const std::vector<std::size_t>& tie : recipe.ties) {
    for (std::size_t i = 1; i < tie.size(); ++i) {
      if (!is_weight(tie[0]) || !is_weight(tie[i]) || !is_static(inputs[tie[0]].meta()) ||
          !is_static(inputs[tie[i]].meta()))
        return invalid("it ties an input that holds no data");
      storages[tie[0]].push_back(inputs[tie[i]]);
      storages[tie[i]].clear();
    }
  }
  return storages;
}

/// Fails if `frozen` has visibly been converted since it was made from `source`, since refreezing would undo that.
Status check_not_converted(const Graph& source, const Graph& frozen) {
  // An argument is identified by its position, since saving may rename it, and a weight by its name.
  const auto identified = [](const Graph& graph) {
    std::unordered_map<std::string, Value> inputs;
    std::size_t arguments = 0;
    for (const Value input : graph.inputs()) {
      if (!input.is_tensor() || input.input()->kind == InputKind::constant) continue;
      const bool is_user = input.input()->kind == InputKind::user;
      inputs[is_user ? fmt::format("the tensor argument {}", arguments++) : quote(input.input()->target)] = input;
    }
    return inputs;
  };
  const std::unordered_map<std::string, Value> before = identified(source);
  for (const auto& [name, now] : identified(frozen)) {
    const auto then = before.find(name);
    if (then == before.end() ||
        (then->second.dtype() == now.dtype() && then->second.meta().device == now.meta().device))
      continue;
    return invalid("the model was converted after it was frozen: {} was {}, and is now {}", name,
                   to_string(then->second.type()), to_string(now.type()));
  }
  return {};
}

/// Builds the graph of a recipe. The weights that a checkpoint holds get no data. Nor do those whose data is in neither
/// the recipe nor `frozen`, which are added to `lacking`.
Result<Thawed> rebuild_from_recipe(const Graph& frozen, std::vector<TiedInputs>& storages,
                                   std::vector<ValueId>& lacking) {
  WEFT_ASSIGN(const Recipe recipe, decode_recipe(frozen.attachments().at(recipe_name)));
  WEFT_ASSIGN(const Bytes text, inflated(recipe.text));
  WEFT_ASSIGN(Graph graph, parse(frozen.context(), text.text()));
  WEFT_TRY(check_not_converted(graph, frozen));
  WEFT_ASSIGN(storages, recorded_storages(recipe, graph.inputs()));
  std::vector<Bytes> found = find_extras(frozen, recipe.extras);
  for (std::size_t i = 0; i < found.size(); ++i) {
    const ExtraStorage& extra = recipe.extras[i];
    if (extra.input >= storages.size()) return invalid("it has data for an input that does not exist");
    if (extra.copy) {
      WEFT_ASSIGN(const Bytes data, inflated(extra.copy));
      found[i] = aligned(data, alignof(std::max_align_t));
    }
    for (const Value input : storages[extra.input]) {
      if (!found[i]) lacking.push_back(input.id());
      WEFT_TRY(graph.set_data(input, found[i]));
    }
  }
  std::erase_if(storages, [](const TiedInputs& tied) { return tied.empty(); });
  std::vector<Run> runs;
  for (const std::string& run : recipe.runs) {
    WEFT_ASSIGN(runs.emplace_back(), read_run(frozen.context(), run));
  }
  if (runs.empty()) return invalid("it has no options");
  return Thawed{std::move(graph), std::move(runs)};
}

/// Fails if the graph has a constant that is named after one of the checkpoint's tensors, as a folded constant is. Such
/// a graph was frozen without being marked, by release 0.1 or by a host's own `Pipeline`.
Status check_nothing_is_folded(const Graph& graph, const StoredTensors& checkpoint) {
  // An archive calls the constant "a.weight.t" by the name "constant_a_weight_t", after the path of its module.
  constexpr std::string_view archive_prefix = "constant_";
  constexpr std::size_t max_origin_length = 256;
  const auto flattened = [](std::string name) {
    std::ranges::replace_if(name, std::not_fn(is_word_char), '_');
    return name;
  };
  std::unordered_set<std::string> origins;
  for (const Value value : graph.inputs()) {
    const Input& input = *value.input();
    const std::string own = input.target.substr(input.target.rfind('.') + 1);
    const bool is_saved_constant = own.starts_with(archive_prefix) && !checkpoint.contains(input.target);
    if (input.kind != InputKind::constant && !is_saved_constant) continue;
    if (origins.empty()) {
      for (const auto& [name, tensor] : checkpoint) origins.insert(flattened(name));
    }
    const std::string name = flattened(is_saved_constant ? own.substr(archive_prefix.size()) : input.target);
    for (std::size_t end = name.find('_'); end < max_origin_length; end = name.find('_', end + 1)) {
      if (!origins.contains(name.substr(0, end))) continue;
      return invalid("the model has folded weights, such as {}, but no recipe for them; {}", quote(input.target),
                     freeze_again);
    }
  }
  return {};
}

}  // namespace

Result<Verification> run_with_recipe(const Pipeline& pipeline, Graph& graph, const Run& run, bool verifies) {
  return guarded([&]() -> Result<Verification> {
    RecipeKeeper keeper(run);
    Options options = run.options;
    options.observers.insert(options.observers.begin(), &keeper);
    if (verifies) {
      WEFT_ASSIGN(Verification outcome, run_verified(pipeline, graph, std::move(options)));
      if (outcome.verdict != Verdict::failed) keeper.finish(graph);
      return outcome;
    }
    Result<Report> report = pipeline.run(graph, std::move(options));
    // A pipeline that fails leaves its rewrites in the graph, so the graph needs its recipe all the same.
    if (report || keeper.has_rewritten()) keeper.finish(graph);
    if (!report) return report.error();
    return Verification{.report = *std::move(report)};
  });
}

bool is_marked_frozen(const Graph& graph) { return graph.attachments().contains(recipe_name); }

Result<Thawed> thaw(const Graph& frozen, const StoredTensors& checkpoint) {
  if (!is_marked_frozen(frozen)) {
    return invalid(
        "the model has no recipe for refreezing. If it is not frozen, load the checkpoint as usual; otherwise {}",
        freeze_again);
  }
  if (frozen.attachments().at(recipe_name).size() == 0)
    return invalid("the model was frozen without a recipe, which the option keep_recipe controls; {}", freeze_again);
  std::vector<TiedInputs> storages;
  std::vector<ValueId> lacking;
  Result<Thawed> thawed = rebuild_from_recipe(frozen, storages, lacking);
  if (!thawed) {
    return Error{fmt::format("the model's recipe cannot be used: {}; {}", thawed.error().message, freeze_again),
                 thawed.error().kind};
  }
  Graph& graph = thawed->graph;
  WEFT_TRY(check_nothing_is_folded(graph, checkpoint));
  WEFT_TRY(load_checkpoint(graph, storages, checkpoint));
  for (const ValueId weight : lacking) {
    const Input& input = *graph[weight].input();
    if (!input.data)
      return invalid(
          "the frozen model no longer has {}, which is not part of a state_dict; add it to the checkpoint under that "
          "name",
          quote(input.target));
  }

  // What the user has attached to the model since it was frozen stays with it.
  graph.attachments() = frozen.attachments();
  graph.attachments().erase(recipe_name);
  for (const auto& [name, text] : frozen.metadata()) {
    if (!name.starts_with(pt2::key::prefix) && !name.starts_with("weft.")) graph.metadata()[name] = text;
  }
  WEFT_TRY(pt2::copy_user_metadata(frozen, graph));
  return thawed;
}

Status replace_weights(Graph& graph, const StoredTensors& checkpoint) {
  WEFT_TRY(check_nothing_is_folded(graph, checkpoint));
  return load_checkpoint(graph, tied_inputs(graph), checkpoint);
}

}  // namespace weft::inline v1::detail
