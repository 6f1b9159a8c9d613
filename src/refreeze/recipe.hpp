// A frozen graph's recipe is the graph as it was before freezing, without the data that a checkpoint holds, and the
// options of each pipeline that has run on the graph since. Refreezing loads a checkpoint into that graph and runs the
// pipelines again. No pass needs to know of this, and no decision that a pass took from the old values can outlive
// them.
//
//     recipe.hpp      Records a recipe, and rebuilds the graph from it.
//     run.hpp         The options of one run.
//     outcomes.hpp    Merges what several runs report.
//     checkpoint.hpp  Checks a checkpoint against a graph's weights, and loads it.
//     packing.hpp     The recipe's encoding.
#pragma once

#include <vector>

#include "refreeze/run.hpp"
#include "weft/exec/verification.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::inline v1::detail {

/// Runs `pipeline` with the options of `run`, and brings the graph's recipe up to date. Unless `verifies` is set, the
/// verdict means nothing.
Result<Verification> run_with_recipe(const Pipeline& pipeline, Graph& graph, const Run& run, bool verifies);

/// Whether the graph has a recipe, or is marked as frozen without one.
bool is_marked_frozen(const Graph& graph);

/// A graph from before freezing, and the runs that will freeze it.
struct Thawed {
  Graph graph;
  std::vector<Run> runs;
};

/// Rebuilds the graph from which `frozen` was made, with the weights of `checkpoint`.
Result<Thawed> thaw(const Graph& frozen, const StoredTensors& checkpoint);

/// Loads `checkpoint` into a graph that has no recipe. Fails if the graph has visibly been frozen all the same. After a
/// failure, `graph` may be partly changed.
Status replace_weights(Graph& graph, const StoredTensors& checkpoint);

}  // namespace weft::inline v1::detail
