#include "exec/schedule/task_graph.hpp"

#include <algorithm>

namespace weft::inline v1::detail {
namespace {

/// What must run before what. The first vertices are the tasks. Each further vertex stands for all the writers, or all
/// the readers, of one state of a buffer, so that many writers and many readers make only linearly many edges.
class Dependences {
 public:
  explicit Dependences(const TaskGraph& graph) : needs_(graph.tasks.size()) {
    struct State {
      std::size_t writers, readers;
    };
    std::vector<State> states(graph.memories.size());
    for (State& state : states) state = {add_vertex(), add_vertex()};
    std::vector<std::size_t> writers_of;
    for (std::size_t task = 0; task < graph.tasks.size(); ++task) {
      const std::size_t written = graph.uses[task][0];
      for (const std::size_t read : std::span(graph.uses[task]).subspan(1)) {
        needs_[task].push_back(states[read].writers);
        if (read != written) needs_[states[read].readers].push_back(task);
      }
      if (State& state = states[written]; graph.tasks[task].overwrites) {
        needs_[task].insert(needs_[task].end(), {state.writers, state.readers});
        state = {add_vertex(), add_vertex()};
      }
      needs_[writers_of.emplace_back(states[written].writers)].push_back(task);
    }
    std::vector<bool> is_needed(needs_.size());
    const auto latest = [&](std::size_t group) { return needs_[group].empty() ? 0 : needs_[group].back(); };
    for (std::size_t task = 0; task < graph.tasks.size(); ++task) {
      std::ranges::stable_sort(needs_[task], std::less(), latest);
      for (const std::size_t group : needs_[task]) is_needed[group] = true;
    }
    for (std::size_t task = 0; task < graph.tasks.size(); ++task) {
      if (!is_needed[writers_of[task]]) roots_.push_back(task);
    }
  }

  /// Returns all vertices that the roots need, each after those that it needs.
  std::vector<std::size_t> postorder() const {
    std::vector<std::size_t> order, path, visited_needs(needs_.size());
    std::vector<bool> is_reached(needs_.size());
    const auto reach = [&](std::size_t vertex) {
      if (!is_reached[vertex]) path.push_back(vertex);
      is_reached[vertex] = true;
    };
    for (const std::size_t root : roots_) {
      for (reach(root); !path.empty();) {
        const std::size_t vertex = path.back();
        if (visited_needs[vertex] < needs_[vertex].size()) {
          reach(needs_[vertex][visited_needs[vertex]++]);
        } else {
          order.push_back(vertex);
          path.pop_back();
        }
      }
    }
    return order;
  }

 private:
  std::size_t add_vertex() {
    needs_.emplace_back();
    return needs_.size() - 1;
  }

  std::vector<std::vector<std::size_t>> needs_;
  /// The tasks whose results no other task needs.
  std::vector<std::size_t> roots_;
};

}  // namespace

TaskOrder depth_first_order(const TaskGraph& graph) {
  TaskOrder order = Dependences(graph).postorder();
  std::erase_if(order, [&](std::size_t vertex) { return vertex >= graph.tasks.size(); });
  return order;
}

std::size_t peak_bytes(const TaskGraph& graph, const TaskOrder& order) {
  std::vector<std::size_t> seen(graph.memories.size());
  const auto size_of = [](const TaskGraph::Memory& memory) {
    return memory.buffer->kind == Buffer::Kind::temporary ? memory.buffer->size : 0;
  };
  std::size_t live = 0, peak = 0;
  for (const TaskGraph::Memory& memory : graph.memories) live += memory.starts_here ? 0 : size_of(memory);
  for (const std::size_t task : order) {
    std::size_t released = 0;
    for (const std::size_t used : graph.uses[task]) {
      const TaskGraph::Memory& memory = graph.memories[used];
      if (++seen[used] == 1 && memory.starts_here) live += size_of(memory);
      if (seen[used] == memory.uses && memory.ends_here) released += size_of(memory);
    }
    peak = std::max(peak, live);
    live -= released;
  }
  return peak;
}

}  // namespace weft::inline v1::detail
