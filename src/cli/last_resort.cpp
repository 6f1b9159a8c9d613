#include "cli/last_resort.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string_view>

#include "cli/commands.hpp"

namespace weft::cli {
namespace {

// A handler can allocate nothing, so all that it needs lies ready.
std::array<char, 64> name_of_tool{};
std::terminate_handler outer_terminate = nullptr;
struct sigaction outer_action{};

// Tools may run on several threads at once. The first installs the handlers, and the last removes them.
std::mutex installing;
int holders = 0;

[[noreturn]] void give_up(std::string_view message) {
  static std::atomic_flag has_spoken;
  while (has_spoken.test_and_set()) pause();  // Another thread is about to end the process.
  for (const std::string_view part : {std::string_view(name_of_tool.data()), message}) {
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  _exit(bad_model);
}

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR)
    give_up(": a model or its weights were truncated, or became unreadable, while in use\n");
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_terminate() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    give_up(": out of memory\n");
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is no fault of the input, and the outer handler reports it
  }
  outer_terminate();
}

}  // namespace

LastResort::LastResort(const std::string& tool_name) {
  const std::lock_guard lock(installing);
  if (holders++ > 0) return;
  name_of_tool = {};
  tool_name.copy(name_of_tool.data(), name_of_tool.size() - 1);
  outer_terminate = std::set_terminate(on_terminate);
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &outer_action);
}

LastResort::~LastResort() {
  const std::lock_guard lock(installing);
  if (--holders > 0) return;
  sigaction(SIGBUS, &outer_action, nullptr);
  std::set_terminate(outer_terminate);
}

}  // namespace weft::cli
