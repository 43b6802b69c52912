#pragma once

#include <optional>
#include <string>

#include "policy/options.hpp"
#include "sandbox/history.hpp"

// How processes and runs end, in words for the model that will read them.
namespace cloche::sandbox {

struct Ending {
  std::optional<int> signal;
  int exit_code = 0;
  bool for_memory = false;

  static Ending From(const Fields& message);
  // Such as "was killed by SIGSEGV".
  [[nodiscard]] std::string Describe(const policy::Options& options) const;
};

struct RunError {
  std::string name;
  std::string value;
  std::string traceback;
};

// From an agent's `state` or `state_lost`.
KernelState ReadKernelState(const Fields& state);

RunError TimeoutError(double limit_s, bool kernel_lost, const KernelState& state, const std::string& traceback);
// `fault` is how the kernel broke the protocol, if it did.
RunError DeathError(const Ending& ending, const policy::Options& options, const KernelState& state,
                    const std::string& fault);
RunError RestartError();
// Such as "the sandbox was forked", for the cause of a restore.
std::string DescribeCause(std::string_view cause);
// One line, for the stderr of the run after a loss that no error has reported.
std::string LostStateNotice(const std::string& what_happened, const KernelState& state);
// One line, for the stderr of an atomic run that failed.
std::string UndoNotice(const KernelState& state);

}  // namespace cloche::sandbox
