#include "verify/autograd.hpp"

#include "verify/copier.hpp"
#include "weft/detail/analysis/aliasing.hpp"
#include "weft/detail/analysis/gradient_routes.hpp"

namespace weft::inline v1::detail {
namespace {

/// Maps the description of each kind of fault to the description of the first node that has the fault.
using AutogradFaults = std::map<std::string, std::string>;

constexpr std::string_view overwrites_saved = "overwrites a tensor that the backward pass may need";
constexpr std::string_view shares_gradients = "may give two inputs their gradients in the same memory";

AutogradFaults autograd_faults(const Graph& graph, Mode mode) {
  const StorageAnalysis storage(graph);
  const SideTable<ValueId, Tracked> tracked = gradient_tracking(graph, storage, false);
  const Tracked least = mode == Mode::training ? Tracked::if_inputs_are : Tracked::always;
  SideTable<ValueId, bool> is_in_piece;
  SideTable<ValueId, bool> is_saved;  // By storage: whether the backward pass may need the contents.
  // The input that each value views. `origin_of` cannot be used for this: it merges tied inputs, so once a rewrite
  // drops one of them it may name different inputs in the two graphs.
  SideTable<ValueId, Value> viewed_input;
  for (const Value input : graph.inputs()) viewed_input[input] = input;
  const GradientRoutes routes(graph);
  AutogradFaults faults;
  const auto check_write = [&](Value written, bool is_tracked, const std::string& writer) {
    const Value leaf = viewed_input.get(written);
    if (leaf && tracked.get(leaf) >= least)
      faults.emplace(fmt::format("writes {}, a leaf that may require grad", describe(leaf)), writer);
    if (is_tracked && is_in_piece.get(written)) faults.emplace("writes a piece of a split", writer);
    if (is_saved.get(storage.storage_of(written))) faults.emplace(overwrites_saved, writer);
  };

  for (Node node = graph.first_node(); node; node = node.next()) {
    for (const Value result : node.results()) {
      if (result.base() && storage.origin_of(result) == storage.origin_of(result.base()))
        viewed_input[result] = Value(viewed_input.get(result.base()));
    }
    if (!passes_gradients(node)) continue;
    const bool is_tracked = std::ranges::any_of(node.operands(), [&](Value v) { return tracked.get(v) >= least; });
    for (std::size_t i = 0; node.op().is_known() && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::write) check_write(node.operand(i), is_tracked, describe(node));
    }
    for (const Value result : node.results()) is_in_piece[result] = is_piece(result) || is_in_piece.get(result.base());
    if (mode != Mode::training || !is_tracked) continue;
    if (routes.shares(node)) faults.emplace(shares_gradients, describe(node));
    for (std::size_t i = 0; may_save_operands(node) && i < node.operand_count(); ++i) {
      if (node.access(i) == Access::read) is_saved[storage.storage_of(node.operand(i))] = true;
    }
    for (std::size_t i = 0; may_save_results(node) && i < node.result_count(); ++i)
      is_saved[storage.storage_of(node.result(i))] = true;
  }
  for (const Output& output : graph.outputs()) {
    if (output.target) check_write(output.target, false, "a write-back");
  }
  return faults;
}

bool is_float(Value value) { return value.is_tensor() && is_floating(value.dtype()); }

/// Whether the node computes floats from floats without passing gradients, as `detach` and a region without gradients
/// do.
bool stops_gradients(Node node) {
  return !passes_gradients(node) && node.op().family != OpFamily::factory &&
         std::ranges::any_of(node.results(), is_float) && std::ranges::any_of(node.operands(), is_float);
}

struct HeldGraph {
  Graph graph;
  /// The number of detached views that could not be held fixed, because they are written and another value would see
  /// the write.
  std::size_t unheld = 0;
};

/// Whether no other value observes the value's storage, so that a clone could replace the value even if it is written.
bool has_storage_to_itself(Value value) {
  while (value.base() && value.base().data_use_count() == 1 && is_dense(value.meta())) value = value.base();
  return value.producer() && value.aliasing() == Aliasing::fresh;
}

/// Builds a graph that contains two copies of `graph`, each with its own inputs and weights, and returns the outputs of
/// the second copy. Wherever gradients stop, the second copy takes the value from the first, which holds that value
/// fixed. The gradients that autograd computes are then the true derivatives of the second copy. So if two such graphs
/// compute equal functions, their originals have equal gradients.
Result<HeldGraph> with_held_values(const Graph& graph) {
  HeldGraph both{blank_like(graph)};
  Copier held(both.graph), varying(both.graph);
  const StorageAnalysis storage(graph);
  for (const Value input : graph.inputs()) held.copy_input(input);
  for (const Value input : graph.inputs())
    varying.bind(input, input.input()->kind == InputKind::constant ? held[input] : varying.stand_in(input));
  for (Node node = graph.first_node(); node; node = node.next()) {
    held.copy_node(node);
    varying.copy_node(node);
    for (std::size_t i = 0; stops_gradients(node) && i < node.result_count(); ++i) {
      const Value result = node.result(i);
      if (!is_float(result)) continue;
      // The two copies must not write each other's tensors, so a value is either cloned, or shared if never written.
      if (has_storage_to_itself(result)) {
        varying.bind(result, varying("aten.clone", {held[result]}));
      } else if (!storage.first_writer(result, node.next())) {
        varying.bind(result, held[result]);
      } else if (result.data_use_count() > 0) {
        ++both.unheld;
      }
    }
  }
  for (const Output& output : graph.outputs()) {
    if (output.kind == OutputKind::user) varying.copy_output(output);
  }
  WEFT_TRY(held.status());
  WEFT_TRY(varying.status());
  return both;
}

}  // namespace

Comparison compare_writes_under_autograd(const Graph& before, const Graph& after, Mode mode) {
  const AutogradFaults known = autograd_faults(before, mode);
  Comparison found;
  for (const auto& [fault, writer] : autograd_faults(after, mode)) {
    if (known.contains(fault)) continue;
    const std::string reason = fmt::format("with grad mode on, {} {}", writer, fault);
    // Two kinds of fault are only suspected, because weft models neither which operands an op saves nor the strides of
    // gradients.
    found = worse_of(found, fault == overwrites_saved || fault == shares_gradients ? suspected_failure(reason)
                                                                                   : failure("{}", reason));
  }
  return found;
}

Comparison compare_gradients(const Graph& before, const Graph& after, const VerifyOptions& options) {
  if (std::ranges::none_of(before.nodes(), stops_gradients) && std::ranges::none_of(after.nodes(), stops_gradients))
    return {};
  const Result<HeldGraph> wanted = with_held_values(before), got = with_held_values(after);
  if (wanted && got && wanted->unheld != got->unheld)
    return suspected_failure(
        "gradients are unchecked: a detached view is written, and can be held fixed in only one of the graphs");
  Comparison found = wanted && got
                         ? compare_runs(wanted->graph, got->graph, {Mode::training}, options, {.values_only = true})
                         : inconclusive((wanted ? got : wanted).error().message);
  if (found.verdict != Verdict::verified)
    found.reason.insert(0, "in the check of gradients, which holds detached values fixed, ");
  return found;
}

}  // namespace weft::inline v1::detail
