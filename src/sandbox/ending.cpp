#include "sandbox/ending.hpp"

#include <fmt/format.h>

#include <csignal>
#include <cstring>

namespace cloche::sandbox {
namespace {

constexpr std::string_view kLoss = "All variables and imports were lost, so define them again; files were kept.";

RunError Make(const std::string& name, const std::string& value, const std::string& traceback = "") {
  const bool needs_break = !traceback.empty() && !traceback.ends_with('\n');
  return {name, value, fmt::format("{}{}{}: {}", traceback, needs_break ? "\n" : "", name, value)};
}

}  // namespace

Ending Ending::From(const Fields& message) {
  Ending ending{.exit_code = static_cast<int>(message.OptionalInteger("exit_code", 0, 255).value_or(0))};
  if (const auto signal = message.OptionalInteger("signal", 1, NSIG)) ending.signal = static_cast<int>(*signal);
  return ending;
}

std::string Ending::Describe(const policy::Options& options) const {
  if (for_memory) return fmt::format("ran out of memory: the sandbox's limit is {} MB (memory_mb)", options.memory_mb);
  if (!signal) return fmt::format("exited with status {}", exit_code);
  const char* name = ::sigabbrev_np(*signal);
  return name == nullptr ? fmt::format("was killed by signal {}", *signal) : fmt::format("was killed by SIG{}", name);
}

RunError TimeoutError(double limit_s, bool kernel_lost, const std::string& traceback) {
  const std::string outcome = kernel_lost ? fmt::format("It ignored the interrupt, so the kernel was killed. {}", kLoss)
                                          : "It was interrupted; the variables were kept, as the code had left them.";
  return Make("RunTimeout",
              fmt::format("The run passed its time limit of {} s. {} Split the work into shorter steps, or run it as a "
                          "background process that writes to a file.",
                          limit_s, outcome),
              traceback);
}

RunError DeathError(const Ending& ending, const policy::Options& options, const std::string& fault) {
  const std::string cause = fault.empty() ? ending.Describe(options) : "was stopped because " + fault;
  if (ending.for_memory) {
    return Make("OutOfMemory", fmt::format("The kernel {}. {} Process the data in chunks, load only the columns that "
                                           "you need, and save intermediate results to Parquet.",
                                           cause, kLoss));
  }
  return Make("KernelDied", fmt::format("The kernel {}. {} The same code is likely to end it again: change it, or run "
                                        "it in a subprocess.",
                                        cause, kLoss));
}

RunError RestartError() {
  return Make("KernelDied", fmt::format("The context was restarted or removed during the run. {}", kLoss));
}

std::string LostStateNotice(const Ending& ending, const policy::Options& options) {
  return fmt::format("[cloche] Before this run, the kernel {}. {}\n", ending.Describe(options), kLoss);
}

}  // namespace cloche::sandbox
