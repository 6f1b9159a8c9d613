// A plan is a graph specialised to its inputs' sizes and strides. Inference runs again with these constants, which
// resolves every size and view. What remains is a list of prepared kernels, on buffers that share memory where their
// live ranges do not overlap.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "exec/plan/backend.hpp"

namespace weft::inline v1::detail {

class Plan {
 public:
  /// `inputs` has a tensor for each of the graph's `tensor_inputs`. Weights with the same storage are tied. Only one
  /// thread at a time may use the plan.
  static Result<std::unique_ptr<Plan>> prepare(const Graph& graph, const std::map<ValueId, Tensor>& weights,
                                               std::span<const Tensor> inputs, std::unique_ptr<Backend> backend);

  explicit Plan(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  /// Whether the plan was prepared for user inputs with these types and storage sizes.
  bool matches(std::span<const Tensor> inputs) const;
  /// Runs the plan in host memory. The first run allocates the arena, which holds the temporaries.
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs, FunctionRef<Status(const Steps&)> run_all);

  /// Returns the sizes of the storages that a run uses: one for each input, one for each new storage of the outputs,
  /// and last the arena.
  std::vector<std::size_t> storage_sizes() const;
  /// Runs the plan in the caller's memory, which has an address for each of the `storage_sizes`. A plan is run either
  /// always by this function, or always by `run`.
  Status run_at(std::span<std::byte* const> storages);

  struct PlacedOutput {
    TensorMeta meta;
    /// The position of the output's storage in `storage_sizes`, unless the output is a view of `weight`.
    std::optional<std::size_t> storage{};
    std::span<std::byte> weight{};
  };
  std::vector<PlacedOutput> placed_outputs() const;

  std::size_t allocated_bytes() const;

 private:
  friend class Planner;

  struct PlannedTensor {
    TensorMeta meta;
    Buffer* buffer;
  };

  Status place_temporaries();
  void move_temporaries_to(std::byte* arena);

  std::unique_ptr<Backend> backend_;
  std::deque<Buffer> buffers_;
  std::vector<PlannedTensor> inputs_, outputs_;
  std::vector<Buffer*> returned_;
  /// The graphs of the decomposed calls, whose nodes the steps name.
  std::vector<Graph> decompositions_;
  /// The steps of the graph, followed by those of each branch.
  std::deque<Steps> sequences_{1};
  ScratchPool scratch_pool_;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_size_ = 0;
};

/// Whether a node has work to do when the plan runs. Views and arithmetic on sizes, for example, are resolved while the
/// plan is prepared.
bool needs_kernel(Node node);
/// Fails if the graph is malformed, or has nodes that lack a kernel even once they are decomposed. `runner` names what
/// lacks the kernels.
Status check_runnable(const Graph& graph, HasKernel has_kernel, std::string_view runner);

}  // namespace weft::inline v1::detail
