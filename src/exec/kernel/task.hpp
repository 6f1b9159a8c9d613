// A task is work that can be done for any range of its rows. The tuned CPU kernels describe a call as tasks, so that a
// plan can choose their order, run several of them a few rows at a time, and share the rows among threads.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "exec/kernel/view.hpp"
#include "weft/ir/graph.hpp"

namespace weft::inline v1::detail {

struct Worker;

inline constexpr std::size_t max_task_views = 6;

/// Consecutive rows of a task that differ only in the last of its outer dimensions.
struct Rows {
  /// The address of the first row in each of the task's views.
  std::array<std::byte*, max_task_views> data;
  /// The number of the first row, counting through all outer dimensions, and the number of rows.
  std::int64_t first, count;
  Worker& worker;

  template <class T = float>
  T* at(std::size_t view) const {
    return reinterpret_cast<T*>(data[view]);
  }
};

struct Task {
  enum class Kind : std::uint8_t {
    plain,
    /// The kernel only queues products on its worker, which divides them among threads if the task runs alone.
    product,
    /// The kernel reads the storages of its views itself, and runs whole on the calling thread.
    whole,
  };

  /// The result, followed by every tensor that the kernel reads. No view is empty. All begin with the same `outer`
  /// dimensions, and each index of those dimensions is one row.
  std::vector<View> views;
  std::int64_t outer = 0;
  std::function<Status(const Rows&)> kernel{};
  /// A rough time on one thread.
  double nanoseconds = 0;
  Kind kind = Kind::plain;
  /// The kernel is slower for each row if it gets fewer rows than this at a time.
  std::int64_t least_rows = 1;
  /// The size of the weights that all rows share, which must stay in the cache if the task runs a few rows at a time.
  std::size_t shared_bytes = 0;
  /// How much of `Worker::scratch` the kernel uses.
  std::size_t scratch_bytes = 0;
  /// Whether the result may replace elements that were written before. Otherwise the tasks that write one storage
  /// write different parts of it, and nothing reads the storage in between.
  bool overwrites = false;
  /// The node that errors and profiles name, which may be null.
  Node node{};

  std::int64_t rows() const { return views[0].numel(0, outer); }
};

using Tasks = std::vector<Task>;

/// Makes a row-major tensor that lives for as long as the tasks of one call need it.
using MakeTemporary = FunctionRef<Result<View>(DType, const Extents&)>;

}  // namespace weft::inline v1::detail
