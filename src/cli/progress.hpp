// The progress line of `weft opt`.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "weft/pass/observer.hpp"

namespace weft::cli {

/// Shows the current task on one line of standard error, once the work has taken half a second. Prints nothing if
/// standard error is not a terminal. Destruction erases the line.
class Progress final : public Observer {
 public:
  Progress();

  void begin(std::string task);

  Status before_pass(const Pass& pass, const Graph& graph) override;
  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { ++rewrites_; }

 private:
  void keep_drawing(const std::stop_token& stop);

  std::mutex mutex_;
  std::string task_;
  std::atomic<std::size_t> rewrites_ = 0;
  /// The last member, so that the thread is joined before the members that it reads are destroyed.
  std::jthread drawer_;
};

}  // namespace weft::cli
