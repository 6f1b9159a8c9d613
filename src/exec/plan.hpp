// A plan is a graph specialised to its inputs' sizes and strides. Inference runs again on those, which resolves
// every size and view, and leaves a list of prepared kernels on buffers that are reused by liveness.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "exec/cpu/tuned.hpp"

namespace weft::inline v1::detail {

/// Each with the node to blame for an error, if any.
using Steps = std::vector<std::pair<Node, Step>>;

Status run_steps(const Steps& steps);

class Plan {
 public:
  /// `given` has a tensor for each tensor input of the graph, weights included. Those with one storage are tied.
  /// A plan serves one thread at a time.
  static Result<std::unique_ptr<Plan>> prepare(const Graph& graph, const SideTable<ValueId, const Tensor*>& given,
                                               const ExecutorOptions& options, PackedWeights& packed);

  Plan(const ExecutorOptions& options, PackedWeights& packed)
      : tuned_{{options.parallel, options.instruction_set}, packed} {}

  /// Whether the plan was prepared for user inputs like these.
  bool suits(std::span<const Tensor> inputs) const;
  Result<std::vector<Tensor>> run(std::span<const Tensor> inputs);

  std::size_t allocated_bytes() const;

 private:
  friend class Planner;

  struct Buffer {
    enum class Kind { temporary, given, returned };

    Kind kind = Kind::temporary;
    std::size_t size = 0;
    std::byte* data = nullptr;
    std::shared_ptr<void> owner{};
    /// The first and the last moment at which a temporary is needed.
    std::size_t born = 0, dies = 0;
  };

  struct Located {
    TensorMeta meta;
    Buffer* buffer;
  };

  Status place_temporaries();
  Status reserve_workspace();

  std::deque<Buffer> buffers_;
  std::vector<Located> inputs_, outputs_;
  std::vector<Buffer*> returned_;
  Steps steps_;
  TunedResources tuned_;
  Recycler recycler_;
  std::shared_ptr<std::byte> arena_, workspace_;
  std::size_t arena_size_ = 0;
};

/// Whether running the node takes a kernel, going by the types that the graph holds.
bool needs_kernel(Node node);

}  // namespace weft::inline v1::detail
