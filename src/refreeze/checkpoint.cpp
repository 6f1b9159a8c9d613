#include "refreeze/checkpoint.hpp"

#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "exec/reference/reference.hpp"
#include "io/file.hpp"
#include "io/pt2/pt2.hpp"
#include "io/views.hpp"
#include "support/memory.hpp"
#include "weft/analysis/storage.hpp"
#include "weft/detail/support/text.hpp"

namespace weft::inline v1::detail {
namespace {

const std::string& weight_name(Value weight) { return weight.input()->target; }

TensorMeta row_major_meta(const TensorMeta& meta) { return contiguous_tensor(meta.dtype, meta.sizes); }

/// Returns the weight's type with the layout in which it holds data.
TensorMeta stored_meta(Value weight) { return weight.meta().layout ? weight.meta() : row_major_meta(weight.meta()); }

/// Copies the elements of a tensor from one storage to another, of which only the second is written.
Status copy_between_storages(const TensorMeta& from_meta, const std::byte* from, const TensorMeta& to_meta,
                             std::byte* to) {
  if (item_size(from_meta.dtype) == 0)
    return unsupported("the elements of {} are not whole bytes", to_string(from_meta.dtype));
  auto* const source = const_cast<std::byte*>(from);
  return copy_step(View::of(from_meta, &source), View::of(to_meta, &to))();
}

/// Returns the elements of a tensor in row-major order, without a copy if they already lie so.
Result<Bytes> row_major_elements(const TensorMeta& meta, const Bytes& storage) {
  const std::size_t size = storage_bytes(row_major_meta(meta));
  if (size == 0) return storage.slice(0, 0);
  if (is_contiguous(meta)) return storage.slice(storage_bytes(meta) - size, size);
  WEFT_ASSIGN(const auto memory, allocate_bytes(size));
  WEFT_TRY(copy_between_storages(meta, storage.data(), row_major_meta(meta), memory.get()));
  return Bytes(memory.get(), size, memory);
}

/// Returns the first of `names`, and says how many follow.
std::string first_of_names(const std::vector<std::string_view>& names) {
  return quote(names[0]) + (names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "");
}

/// Returns what precedes `end` in `name`, if that is the path of a wrapper such as "module.". Otherwise returns "".
std::string_view wrapper_prefix(std::string_view name, std::string_view end) {
  const std::string_view prefix = name.ends_with(end) ? name.substr(0, name.size() - end.size()) : "";
  return prefix.ends_with('.') ? prefix : "";
}

/// Guesses why the checkpoint has the `unexpected` name, which is none of the `missing` ones.
std::string naming_hint(std::string_view unexpected, const std::vector<std::string_view>& missing) {
  // The longest match wins, since "module.a.bias" also ends with the name "bias".
  std::string_view extra;
  for (const std::string_view name : missing) {
    const std::string_view prefix = wrapper_prefix(unexpected, name);
    if (!prefix.empty() && (extra.empty() || prefix.size() < extra.size())) extra = prefix;
  }
  if (!extra.empty()) return fmt::format("; remove the prefix {} from the checkpoint's names", quote(extra));
  for (const std::string_view name : missing) {
    const std::string_view prefix = wrapper_prefix(name, unexpected);
    if (!prefix.empty()) return fmt::format("; add the prefix {} to the checkpoint's names", quote(prefix));
  }
  return "";
}

class CheckpointLoader {
 public:
  CheckpointLoader(Graph& graph, const StoredTensors& checkpoint) : graph_(graph), checkpoint_(checkpoint) {}

  Status load(const std::vector<TiedInputs>& storages) {
    WEFT_TRY(check_names(storages));
    for (const TiedInputs& tied : storages) {
      for (const Value weight : tied) WEFT_TRY(check_type(weight));
    }
    std::vector<Bytes> data;
    for (const TiedInputs& tied : storages) {
      WEFT_ASSIGN(data.emplace_back(), new_storage(tied));
    }
    WEFT_TRY(copy_overlapping(data));
    for (std::size_t i = 0; i < storages.size(); ++i) {
      if (!data[i]) continue;
      for (const Value weight : storages[i]) WEFT_TRY(graph_.set_data(weight, data[i]));
    }
    return check_views_lie_within(graph_);
  }

 private:
  /// Returns the checkpoint's tensor for `input`, or null. Besides the `state_dict`, a checkpoint may hold a buffer
  /// that is no longer persistent, as checkpoints from older versions of a model do.
  const StoredTensor* given(Value input) const {
    const auto found = checkpoint_.find(weight_name(input));
    return found == checkpoint_.end() || input.input()->kind == InputKind::constant ? nullptr : &found->second;
  }

  /// Checkpoints often lack the counter of a batch norm, which only training reads, and PyTorch accepts them too.
  static bool is_unused_counter(Value weight) {
    return weight.use_count() == 0 && weight_name(weight).ends_with("num_batches_tracked") && is_static(weight.meta());
  }

  /// Adds to `missing` the first of the tied inputs whose elements the checkpoint should have, but does not.
  void list_missing(const TiedInputs& tied, std::vector<std::string_view>& missing) const {
    Values sources;
    std::ranges::copy_if(tied, std::back_inserter(sources), [&](Value weight) { return given(weight) != nullptr; });
    if (sources.empty() && std::ranges::none_of(tied, is_in_checkpoint)) return;
    for (const Value weight : tied) {
      const auto holds_it = [&](Value source) { return pass_helpers::contains(source.meta(), weight.meta()); };
      if (!given(weight) && !is_unused_counter(weight) && std::ranges::none_of(sources, holds_it))
        return missing.push_back(weight_name(weight));
    }
  }

  Status check_names(const std::vector<TiedInputs>& storages) const {
    std::vector<std::string_view> missing, unexpected;
    std::unordered_set<const StoredTensor*> used;
    for (const TiedInputs& tied : storages) {
      list_missing(tied, missing);
      for (const Value weight : tied) {
        if (given(weight) && !used.insert(given(weight)).second)
          return invalid("the model has two weights named {}", quote(weight_name(weight)));
      }
    }
    for (const auto& [name, tensor] : checkpoint_) {
      if (!used.contains(&tensor)) unexpected.push_back(name);
    }
    if (unexpected.empty())
      return missing.empty() ? Status() : invalid("the checkpoint lacks {}", first_of_names(missing));
    if (missing.empty()) return invalid("the checkpoint has {}, which the model lacks", first_of_names(unexpected));
    return invalid("the checkpoint lacks {}, and has {}, which the model lacks{}", first_of_names(missing),
                   first_of_names(unexpected), naming_hint(unexpected[0], missing));
  }

  Status check_type(Value weight) const {
    const StoredTensor* tensor = given(weight);
    if (!tensor) return {};
    const TensorMeta& meta = weight.meta();
    const Sizes sizes(tensor->sizes.begin(), tensor->sizes.end());
    if (tensor->dtype != meta.dtype || sizes != meta.sizes) {
      return invalid("{} is {}{} in the checkpoint, but {}{} in the model{}", quote(weight_name(weight)),
                     to_string(tensor->dtype), to_string(sizes), to_string(meta.dtype), to_string(meta.sizes),
                     sizes == meta.sizes ? "; convert the checkpoint's tensors to the model's dtypes" : "");
    }
    if (meta.device.name == "meta" || !is_static(meta))
      return unsupported("{} is {} in the model, and so can hold no data", quote(weight_name(weight)), to_string(meta));
    const std::size_t size = storage_bytes(row_major_meta(meta));
    if (tensor->data.size() == size) return {};
    return invalid("{} needs {} bytes, but has {} in the checkpoint", quote(weight_name(weight)), size,
                   tensor->data.size());
  }

  /// Returns the storage that the inputs get, which may be the one that they have.
  Result<Bytes> new_storage(const TiedInputs& tied) {
    Values sources;
    std::ranges::copy_if(tied, std::back_inserter(sources), [&](Value weight) { return given(weight) != nullptr; });
    const Bytes& old = tied[0].input()->data;
    if (sources.empty() && (old || !is_in_checkpoint(tied[0]))) return old;
    std::size_t size = 0, alignment = 1;
    for (const Value weight : tied) {
      size = std::max(size, storage_bytes(stored_meta(weight)));
      alignment = std::max<std::size_t>(alignment, item_size(weight.dtype()));
    }
    if (size == 0) return Bytes(nullptr, 0);

    const auto spans_all = [&](Value weight) { return given(weight)->data.size() == size; };
    const auto whole = std::ranges::find_if(
        sources, [&](Value weight) { return spans_all(weight) && is_contiguous(stored_meta(weight)); });
    Bytes storage;
    if (whole != sources.end()) {
      storage = aligned(given(*whole)->data, alignment);
    } else {
      const auto fills_all = [&](Value weight) { return spans_all(weight) && is_dense(stored_meta(weight)); };
      if (std::ranges::none_of(sources, fills_all)) WEFT_TRY(check_gaps_are_unread(tied));
      WEFT_ASSIGN(storage, assemble(sources, size));
    }
    if (sources.size() > 1 || (sources.size() == 1 && !is_dense(stored_meta(sources[0]))))
      WEFT_TRY(check_agreement(sources, storage));
    return storage;
  }

  /// Copies each of the checkpoint's tensors to its place in a new storage.
  Result<Bytes> assemble(const Values& sources, std::size_t size) const {
    WEFT_ASSIGN(const auto memory, allocate_bytes(size));
    std::memset(memory.get(), 0, size);
    for (const Value weight : sources) {
      const Bytes data = aligned(given(weight)->data, std::max<std::size_t>(item_size(weight.dtype()), 1));
      WEFT_TRY(copy_between_storages(row_major_meta(weight.meta()), data.data(), stored_meta(weight), memory.get()));
    }
    return Bytes(memory.get(), size, memory);
  }

  /// A checkpoint does not say what lies in a storage between the elements of its weights.
  Status check_gaps_are_unread(const TiedInputs& tied) {
    if (!analysis_) analysis_.emplace(graph_);
    for (const Value weight : tied) {
      if (!analysis_->facts(weight).addressed) continue;
      return unsupported(
          "the model may read the storage of {} outside that weight, and a checkpoint does not hold that",
          quote(weight_name(weight)));
    }
    return {};
  }

  /// Fails if the checkpoint gives two values to one element of the storage.
  Status check_agreement(const Values& sources, const Bytes& storage) const {
    for (const Value weight : sources) {
      WEFT_ASSIGN(const Bytes held, row_major_elements(stored_meta(weight), storage));
      if (held.data() == given(weight)->data.data() || held.text() == given(weight)->data.text()) continue;
      const auto other = std::ranges::find_if(sources, [&](Value source) {
        return source != weight && !pass_helpers::are_disjoint(source.meta(), weight.meta());
      });
      return invalid("{} shares memory with {} in the model, but the checkpoint has different values for them",
                     quote(weight_name(weight)), other == sources.end() ? "itself" : quote(weight_name(*other)));
    }
    return {};
  }

  /// Copies each storage that overlaps another, so that the checkpoint ties no weights that the model keeps apart.
  static Status copy_overlapping(std::vector<Bytes>& storages) {
    std::vector<std::pair<std::uintptr_t, Bytes*>> by_address;
    for (Bytes& storage : storages) {
      if (storage.size() > 0) by_address.emplace_back(reinterpret_cast<std::uintptr_t>(storage.data()), &storage);
    }
    std::ranges::sort(by_address);
    std::uintptr_t end = 0;
    for (const auto& [start, storage] : by_address) {
      if (start >= end) {
        end = start + storage->size();
        continue;
      }
      WEFT_ASSIGN(const auto memory, allocate_bytes(storage->size()));
      std::memcpy(memory.get(), storage->data(), storage->size());
      *storage = Bytes(memory.get(), storage->size(), memory);
    }
    return {};
  }

  Graph& graph_;
  const StoredTensors& checkpoint_;
  std::optional<StorageAnalysis> analysis_;
};

}  // namespace

std::vector<TiedInputs> tied_inputs(const Graph& graph) {
  std::vector<TiedInputs> storages;
  std::unordered_map<const std::byte*, std::size_t> places;
  for (const Value input : graph.inputs()) {
    if (input.input()->kind == InputKind::user) continue;
    const Bytes& data = input.input()->data;
    const std::size_t place =
        data.size() > 0 ? places.try_emplace(data.data(), storages.size()).first->second : storages.size();
    if (place == storages.size()) storages.emplace_back();
    storages[place].push_back(input);
  }
  return storages;
}

bool is_in_checkpoint(Value input) { return pt2::is_state(*input.input()); }

Status load_checkpoint(Graph& graph, const std::vector<TiedInputs>& storages, const StoredTensors& checkpoint) {
  return CheckpointLoader(graph, checkpoint).load(storages);
}

Result<StoredTensors> checkpoint_of(const Graph& graph) {
  StoredTensors checkpoint;
  for (const Value weight : graph.inputs()) {
    if (!is_in_checkpoint(weight)) continue;
    if (!weight.input()->data) return invalid("{} has no data", quote(weight_name(weight)));
    StoredTensor& tensor = checkpoint[weight_name(weight)] = {weight.dtype()};
    for (const Size size : weight.sizes()) tensor.sizes.push_back(size.constant());
    WEFT_ASSIGN(tensor.data, row_major_elements(weight.meta(), weight.input()->data));
  }
  return checkpoint;
}

}  // namespace weft::inline v1::detail
