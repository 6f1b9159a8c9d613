// The progress line of `weft opt`.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "weft/pass/observer.hpp"

namespace weft::cli {

/// Shows the current task on one line of standard error, once the work has taken half a second. Prints nothing if
/// standard error is not a terminal.
class Progress final : public Observer {
 public:
  Progress();
  Progress(const Progress&) = delete;
  /// Erases the line.
  ~Progress() override;

  void begin(std::string task);

  Status before_pass(const Pass& pass, const Graph& graph) override;
  void after_edit(const Pass& /*pass*/, const Edit& /*edit*/) override { ++rewrites_; }

 private:
  void keep_drawing();

  std::mutex mutex_;
  std::condition_variable finished_;
  bool is_finished_ = false;
  std::string task_;
  std::atomic<std::size_t> rewrites_ = 0;
  std::thread drawer_;
};

}  // namespace weft::cli
