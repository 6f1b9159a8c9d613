// A plan is a graph specialised to its inputs' sizes and strides. Inference runs again on those, which resolves
// every size and view, and leaves a list of prepared kernels on buffers that are reused by liveness.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "exec/kernel/backend.hpp"

namespace weft::inline v1::detail {

/// Each with the node to blame for an error, if any.
using Steps = std::vector<std::pair<Node, Step>>;

Status run_steps(const Steps& steps);

class Plan {
 public:
  /// `given` has a tensor for each tensor input of the graph, weights included. Those with one storage are tied.
  /// A plan serves one thread at a time.
  static Result<std::unique_ptr<Plan>> prepare(const Graph& graph, const SideTable<ValueId, const Tensor*>& given,
                                               std::unique_ptr<Backend> backend);

  explicit Plan(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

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

  std::unique_ptr<Backend> backend_;
  std::deque<Buffer> buffers_;
  std::vector<Located> inputs_, outputs_;
  std::vector<Buffer*> returned_;
  Steps steps_;
  Recycler recycler_;
  std::shared_ptr<std::byte> arena_;
  std::size_t arena_size_ = 0;
};

/// Whether there is more to a node than what inference resolves.
bool needs_kernel(Node node);
/// The names of the ops that need a kernel and have none, joined. Empty if there are none.
std::string ops_without_kernel(const Graph& graph, bool (*has_kernel)(const OpDef&));

}  // namespace weft::inline v1::detail
