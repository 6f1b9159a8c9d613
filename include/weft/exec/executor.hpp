// Runs graphs on the CPU, and folds constants with the same kernels. docs/executor.md lists the supported ops.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/exec/tensor.hpp"
#include "weft/exec/thread_pool.hpp"
#include "weft/ir/graph.hpp"
#include "weft/pass/evaluator.hpp"

namespace weft::inline v1 {

/// The set of kernels that an executor uses.
enum class Kernels {
  tuned,      ///< The tuned kernels for the ops that have them, and the reference kernels for the other ops.
  reference,  ///< Plain kernels that compute in f64 and round once for each op.
};

/// Controls how an `Executor` runs a graph.
struct ExecutorOptions {
  /// The kernels to use.
  Kernels kernels = Kernels::tuned;
  /// The threads that share the work, which must outlive the executor. Null keeps all work on the calling thread.
  Parallel* parallel = nullptr;
  /// A name from `cpu::instruction_sets()`. Any other text selects the best instruction set.
  std::string_view instruction_set{};
  /// Whether the graph's writes to a weight go to the weight's own `Input::data`, which must then be writable, and not
  /// to a copy. An output that views a weight then views that data too.
  bool writes_weights_in_place = false;
};

/// One step of a plan, and how long it took.
struct StepTime {
  /// The ops that the step computes, and the name of the first one's result. The wording may change between releases.
  std::string description;
  /// The time from the step's start to its end, in microseconds.
  double microseconds = 0;
  /// Whether the step runs a reference kernel, which is many times slower than a tuned kernel.
  bool is_reference = false;
};

/// Runs a graph on the CPU, without applying any passes.
///
/// The first run with given input sizes and strides prepares a plan. Later runs with the same sizes and strides reuse
/// the plan, and allocate only their outputs.
///
/// Several threads may call `run` at once, each with a plan of its own, provided that `ExecutorOptions::parallel`
/// allows concurrent calls. If the graph writes a weight, the runs happen one at a time.
class Executor {
 public:
  /// Makes an executor for `graph`. By default, weights that the graph writes are copied, and the copies keep their
  /// state from run to run. Fails if the graph is malformed, if a weight has no data, or if any ops have neither a
  /// kernel nor a decomposition into ops that have one, in which case the error names all such ops.
  static Result<Executor> create(Graph graph, ExecutorOptions options = {});

  ///@{
  /// An `Executor` can be moved but not copied. After a move, the source may only be assigned to or destroyed.
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();
  ///@}

  /// Runs the graph, and returns the user outputs that are tensors. `inputs` has a tensor for each value of
  /// `tensor_inputs`, and is modified if the graph writes its inputs. The outputs share storage with each other and
  /// with the inputs as they would in PyTorch.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs);

  /// Runs the graph as `run` does, and returns the time of each step instead of the outputs. A step may compute several
  /// nodes together, and a node may take several steps.
  Result<std::vector<StepTime>> profile(std::span<const Tensor> inputs);

  /// Returns the number of bytes that the last run used for its intermediate tensors and its outputs.
  std::size_t allocated_bytes() const;

  /// Returns the number of bytes in the packed copies that plans have made of the weights marked by `prepack_weights`.
  std::size_t packed_bytes() const;

  /// Returns a copy of the current contents of the weight whose qualified name is `target`. Fails if there is no such
  /// weight.
  Result<Tensor> weight(std::string_view target) const;

 private:
  struct State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// Returns the graph's user inputs that are tensors, in order. The token that orders the effects in an archive is left
/// out.
Values tensor_inputs(const Graph& graph);

/// Returns a `Tensor::random` for each value of `tensor_inputs`, with symbolic sizes evaluated at their hints.
Result<std::vector<Tensor>> random_inputs(const Graph& graph, std::uint64_t seed = 0);

/// Returns an evaluator that folds constants with the reference kernels. The evaluator refuses to cast a float to an
/// integer dtype that cannot hold the value, because processors differ in the result.
const Evaluator& reference_evaluator();

/// Returns an evaluator like `reference_evaluator` that uses the threads of `parallel` for products, and for scaling
/// and joining large weights. `parallel` must outlive the evaluator.
std::unique_ptr<Evaluator> threaded_evaluator(Parallel& parallel);

}  // namespace weft::inline v1
