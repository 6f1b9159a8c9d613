#include "exec/schedule/schedule.hpp"

#include <numeric>
#include <unordered_map>

namespace weft::inline v1::detail {
namespace {

class Scheduler {
 public:
  Scheduler(std::deque<Buffer>& buffers, Workers& workers, std::int64_t cache_bytes)
      : buffers_(buffers), workers_(workers), cache_bytes_(cache_bytes) {
    for (Buffer& buffer : buffers) by_storage_[&buffer.data] = &buffer;
  }

  void extend_live_ranges(const Steps& steps) {
    for (const PlannedStep& step : steps) {
      for (std::size_t point = step.point; const Task& task : step.tasks) {
        for (const View& view : task.views) buffer_of(view).live_end = std::max(buffer_of(view).live_end, point);
        ++point;
      }
    }
  }

  Steps scheduled(Steps steps) {
    for (PlannedStep& step : steps) {
      for (std::size_t point = step.point; Task & task : step.tasks) {
        // A write to an input or a weight keeps its place. Two inputs may be one tensor, and if a later task fails, the
        // caller sees which writes have happened.
        const bool is_barrier = buffer_of(task.views[0]).kind == Buffer::Kind::given;
        if (is_barrier) schedule_pending();
        if (pending_.empty()) first_point_ = point;
        last_point_ = point++;
        pending_.push_back(std::move(task));
        if (is_barrier) schedule_pending();
      }
      if (!step.run) continue;
      schedule_pending();
      done_.push_back(std::move(step));
    }
    schedule_pending();
    return std::exchange(done_, {});
  }

 private:
  Buffer& buffer_of(const View& view) const { return *by_storage_.at(view.storage); }

  TaskGraph take_pending() {
    TaskGraph graph{std::exchange(pending_, {})};
    std::unordered_map<Buffer*, std::size_t> numbers;
    for (const Task& task : graph.tasks) {
      std::vector<std::size_t>& uses = graph.uses.emplace_back();
      for (const View& view : task.views) {
        Buffer& buffer = buffer_of(view);
        const auto [entry, is_new] = numbers.try_emplace(&buffer, graph.memories.size());
        const bool is_temporary = buffer.kind == Buffer::Kind::temporary;
        if (is_new)
          graph.memories.push_back({&buffer, is_temporary && buffer.live_start >= first_point_,
                                    is_temporary && buffer.live_end <= last_point_});
        ++graph.memories[uses.emplace_back(entry->second)].uses;
      }
    }
    return graph;
  }

  void schedule_pending() {
    if (pending_.empty()) return;
    TaskGraph graph = take_pending();
    TaskOrder order(graph.tasks.size());
    std::iota(order.begin(), order.end(), 0);
    // While the temporaries fit in the cache, the graph's own order is best, since it keeps products in groups.
    const std::size_t peak = peak_bytes(graph, order);
    const bool spills = peak > static_cast<std::size_t>(cache_bytes_ / 2);
    if (spills) {
      // Putting a task off keeps its operands alive, which for some graphs takes much more memory.
      TaskOrder deep = depth_first_order(graph);
      if (peak_bytes(graph, deep) <= 2 * peak) order = std::move(deep);
    }
    add_stages(graph, form_chains(graph, order, cache_bytes_, spills));
  }

  /// Gathers consecutive chains in one stage for as long as they are independent.
  void add_stages(TaskGraph& graph, const std::vector<Chain>& chains) {
    // The last stage that used and that wrote each memory. Stages are numbered from 1.
    std::vector<std::size_t> used(graph.memories.size()), written(used.size());
    std::size_t stage = 1, first = 0;
    const auto depends = [&](std::size_t task) {
      const std::vector<std::size_t>& uses = graph.uses[task];
      return (graph.tasks[task].overwrites && used[uses[0]] == stage) ||
             std::any_of(uses.begin() + 1, uses.end(), [&](std::size_t read) { return written[read] == stage; });
    };
    for (std::size_t i = 0; i < chains.size(); ++i) {
      if (std::ranges::any_of(chains[i].tasks, depends)) {
        add_stage(graph, std::span(chains).subspan(first, i - first), first_point_ + stage++ - 1);
        first = i;
      }
      for (const std::size_t task : chains[i].tasks) {
        written[graph.uses[task][0]] = stage;
        for (const std::size_t memory : graph.uses[task]) {
          const auto& [buffer, starts_here, ends_here, uses] = graph.memories[memory];
          if (starts_here && used[memory] == 0) buffer->live_start = first_point_ + stage - 1;
          if (ends_here) buffer->live_end = first_point_ + stage - 1;
          used[memory] = stage;
        }
      }
    }
    add_stage(graph, std::span(chains).subspan(first), first_point_ + stage - 1);
  }

  void add_stage(TaskGraph& graph, std::span<const Chain> chains, std::size_t point) {
    PlannedStep& step = done_.emplace_back();
    for (const Chain& chain : chains) {
      for (const Chain::Local& local : chain.locals) graph.memories[local.memory].buffer->size = 0;
      for (const std::size_t task : chain.tasks) {
        const Node node = graph.tasks[task].node;
        if (node && (step.fused.empty() || step.fused.back() != node)) step.fused.push_back(node);
      }
    }
    step.run =
        make_stage(graph, chains, workers_, buffers_.emplace_back(Buffer{.live_start = point, .live_end = point}));
  }

  std::deque<Buffer>& buffers_;
  Workers& workers_;
  std::int64_t cache_bytes_;
  std::unordered_map<std::byte* const*, Buffer*> by_storage_;
  Steps done_;
  /// The tasks that have not been scheduled yet, and the program points of the first and the last of them.
  Tasks pending_;
  std::size_t first_point_ = 0, last_point_ = 0;
};

}  // namespace

void schedule(std::deque<Steps>& sequences, std::deque<Buffer>& buffers, Workers& workers, std::int64_t cache_bytes) {
  Scheduler scheduler(buffers, workers, cache_bytes);
  for (const Steps& steps : sequences) scheduler.extend_live_ranges(steps);
  for (Steps& steps : sequences) steps = scheduler.scheduled(std::move(steps));
}

}  // namespace weft::inline v1::detail
