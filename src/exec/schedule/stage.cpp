#include "exec/schedule/stage.hpp"

#include <atomic>

#include "weft/ir/verify.hpp"

namespace weft::inline v1::detail {
namespace {

/// A task, ready to run. All offsets and steps are in bytes.
class RowWalk {
 public:
  /// Where a view's buffer lies among the local buffers of its chain.
  struct Place {
    std::int64_t start, unit_bytes;
  };

  RowWalk(Task& task, std::int64_t units, FunctionRef<std::optional<Place>(std::size_t view)> place_of)
      : kernel_(std::move(task.kernel)),
        node_(task.node),
        view_count_(task.views.size()),
        unit_rows_(task.rows() / units),
        run_(task.outer > 0 ? task.views[0].sizes[task.outer - 1] : 1) {
    for (std::int64_t d = task.outer - 2; d >= 0; --d) levels_.push_back({task.views[0].sizes[d]});
    for (std::size_t v = 0; v < view_count_; ++v) {
      const View& view = task.views[v];
      const std::int64_t size = item_size(view.dtype);
      const std::optional<Place> place = place_of(v);
      views_[v] = {place ? nullptr : view.storage, view.offset * size + (place ? place->start : 0),
                   place ? place->unit_bytes : 0, task.outer > 0 ? view.strides[task.outer - 1] * size : 0};
      for (std::size_t i = 0; i < levels_.size(); ++i) levels_[i].steps[v] = view.strides[task.outer - 2 - i] * size;
    }
  }

  /// Runs the units from `begin` to `end`. Each local buffer starts with the part of unit `begin`.
  Status run(std::int64_t begin, std::int64_t end, Worker& worker, std::byte* locals) const {
    const std::int64_t last = end * unit_rows_;
    for (Rows rows{{}, begin * unit_rows_, 0, worker}; rows.first < last; rows.first += rows.count) {
      const std::int64_t within = levels_.empty() ? rows.first : rows.first % run_;
      rows.count = std::min(run_ - within, last - rows.first);
      for (std::size_t v = 0; v < view_count_; ++v) {
        const auto& [storage, offset, unit_bytes, step] = views_[v];
        const std::int64_t outer = levels_.empty() ? 0 : outer_offset(v, rows.first / run_);
        rows.data[v] = (storage ? *storage : locals) + (offset + outer + within * step - begin * unit_bytes);
      }
      if (const Status status = kernel_(rows); !status)
        return node_ ? status.error().at(describe(node_)) : status.error();
    }
    return {};
  }

 private:
  struct Address {
    /// Null for a local buffer.
    std::byte* const* storage;
    std::int64_t offset, unit_bytes, step;
  };
  struct Level {
    std::int64_t size;
    std::array<std::int64_t, max_task_views> steps{};
  };

  /// `index` counts through the levels.
  std::int64_t outer_offset(std::size_t view, std::int64_t index) const {
    std::int64_t offset = 0;
    for (const auto& [size, steps] : std::span(levels_).first(levels_.size() - 1)) {
      offset += index % size * steps[view];
      index /= size;
    }
    return offset + index * levels_.back().steps[view];
  }

  std::function<Status(const Rows&)> kernel_;
  Node node_;
  std::size_t view_count_;
  /// The rows in a unit, and in the last outer dimension.
  std::int64_t unit_rows_, run_;
  /// The other outer dimensions, innermost first.
  std::vector<Level> levels_;
  std::array<Address, max_task_views> views_{};
};

class RunStage {
 public:
  RunStage(TaskGraph& graph, std::span<const Chain> chains, Workers& workers, Buffer& scratch)
      : workers_(&workers), scratch_(&scratch.data) {
    // A coarse chain is a single tile of several tasks. Unless there are enough of those for each thread to take some,
    // the calling thread runs them, and divides each of their products among the threads.
    const auto is_coarse = [](const Chain& chain) { return chain.tiles == 1 && chain.tasks.size() > 1; };

    const bool shares_coarse = std::ranges::count_if(chains, is_coarse) >= 2 * std::ssize(workers.threads);
    for (const Chain& chain : chains) {
      const bool divides_itself = chain.tasks.size() == 1 && graph.tasks[chain.tasks[0]].kind != Task::Kind::plain;
      const std::size_t first = walks_.size();
      add_walks(graph, chain);
      const std::int64_t tiles = divides_itself ? 1 : chain.tiles;
      std::vector<Tile>& list = divides_itself || (is_coarse(chain) && !shares_coarse) ? own_ : shared_;
      for (std::int64_t tile = 0; tile < tiles; ++tile) {
        list.push_back({first, walks_.size(), chain.start_of(tile),
                        tile + 1 == tiles ? chain.units : chain.start_of(tile + 1),
                        chain.nanoseconds / static_cast<double>(tiles)});
      }
    }
    divide_into_batches();
    worker_bytes_ = round_up(worker_bytes_, 64) + local_bytes_;
    scratch.size = worker_bytes_ * std::max<std::size_t>(thread_count_, 1);
  }

  Status operator()() const {
    if (thread_count_ > 0) WEFT_TRY(run_shared());
    return run(own_, workers_->caller, *scratch_);
  }

 private:
  /// The units from `begin` to `end` of the walks from `first` to `last`.
  struct Tile {
    std::size_t first, last;
    std::int64_t begin, end;
    double nanoseconds;
  };

  void add_walks(TaskGraph& graph, const Chain& chain) {
    std::int64_t most_units = 0, bytes = 0;
    for (std::int64_t tile = 0; tile < chain.tiles && !chain.locals.empty(); ++tile)
      most_units = std::max(most_units, chain.start_of(tile + 1) - chain.start_of(tile));
    std::map<std::size_t, RowWalk::Place> places;
    for (const auto& [memory, unit_bytes] : chain.locals) {
      places[memory] = {bytes, unit_bytes};
      bytes += round_up(most_units * unit_bytes, 64);
    }
    local_bytes_ = std::max(local_bytes_, bytes);
    for (const std::size_t id : chain.tasks) {
      worker_bytes_ = std::max(worker_bytes_, static_cast<std::int64_t>(graph.tasks[id].scratch_bytes));
      walks_.emplace_back(graph.tasks[id], chain.units, [&](std::size_t view) {
        const auto found = places.find(graph.uses[id][view]);
        return found == places.end() ? std::nullopt : std::optional(found->second);
      });
    }
  }

  /// The batches get smaller towards the end, so that the threads finish together even if one starts late.
  void divide_into_batches() {
    double left = 0;
    for (const Tile& tile : shared_) left += tile.nanoseconds;
    const auto threads = static_cast<double>(workers_->threads.size());
    for (std::size_t i = 0; threads > 0 && i < shared_.size();) {
      const double wanted = std::max(left / (2 * threads), min_shared_nanoseconds);
      for (const double rest = left - wanted; i < shared_.size() && (left > rest || left < min_shared_nanoseconds / 2);
           ++i)
        left -= shared_[i].nanoseconds;
      batch_ends_.push_back(i);
    }
    if (batch_ends_.size() > 1) {
      thread_count_ = std::min(batch_ends_.size(), workers_->threads.size());
    } else {
      own_.insert(own_.begin(), shared_.begin(), shared_.end());
      shared_ = {};
    }
  }

  Status run(std::span<const Tile> tiles, Worker& worker, std::byte* scratch) const {
    worker.scratch = scratch + local_bytes_;
    worker.queued.clear();  // A run that failed may have left some.
    for (const Tile& tile : tiles) {
      for (std::size_t i = tile.first; i < tile.last; ++i) {
        WEFT_TRY(walks_[i].run(tile.begin, tile.end, worker, scratch));
        if (tile.last - tile.first > 1) worker.flush();
      }
    }
    worker.flush();
    return {};
  }

  Status run_shared() const {
    std::atomic<std::size_t> taken = thread_count_;
    workers_->caller.options.parallel->parallel_for(thread_count_, [&](std::size_t thread) {
      Worker& worker = workers_->threads[thread];
      worker.status = {};
      for (std::size_t batch = thread; batch < batch_ends_.size() && worker.status; batch = taken++) {
        const std::size_t first = batch == 0 ? 0 : batch_ends_[batch - 1];
        worker.status = run(std::span(shared_).subspan(first, batch_ends_[batch] - first), worker,
                            *scratch_ + thread * worker_bytes_);
      }
    });
    for (const Worker& worker : std::span(workers_->threads).first(thread_count_)) WEFT_TRY(worker.status);
    return {};
  }

  Workers* workers_;
  std::byte* const* scratch_;
  std::vector<RowWalk> walks_;
  /// The tiles that the calling thread runs, and those that all threads share, a batch at a time.
  std::vector<Tile> own_, shared_;
  std::vector<std::size_t> batch_ends_;
  std::size_t thread_count_ = 0;
  /// The scratch memory of each worker, and the part of it that holds local buffers.
  std::int64_t worker_bytes_ = 0, local_bytes_ = 0;
};

}  // namespace

Step make_stage(TaskGraph& graph, std::span<const Chain> chains, Workers& workers, Buffer& scratch) {
  return RunStage(graph, chains, workers, scratch);
}

}  // namespace weft::inline v1::detail
