// Loads a checkpoint into a graph that is not frozen, as PyTorch's `load_state_dict` would.
#pragma once

#include <vector>

#include "weft/io/safetensors.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

/// The inputs of a graph that lie in one storage: one weight, or several that are tied.
using TiedInputs = Values;

/// Groups all but the user inputs by their storage, in the order of the inputs. An input without data is alone.
std::vector<TiedInputs> tied_inputs(const Graph& graph);

/// Whether a checkpoint holds this input.
bool is_in_checkpoint(Value input);

/// Gives the `storages` of `graph` the values that `checkpoint` has for them. Fails if a parameter or a persistent
/// buffer gets no value, or if a tensor does not fit any weight. After a failure, `graph` may be partly changed.
Status load_checkpoint(Graph& graph, const std::vector<TiedInputs>& storages, const StoredTensors& checkpoint);

/// Returns the parameters and persistent buffers of `graph`. Only those that are not row-major are copied.
Result<StoredTensors> checkpoint_of(const Graph& graph);

}  // namespace weft::inline v1::detail
