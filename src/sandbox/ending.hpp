#pragma once

#include <optional>
#include <string>

#include "policy/options.hpp"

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

RunError TimeoutError(double limit_s, bool kernel_lost, const std::string& traceback);
// `fault` is how the kernel broke the protocol, if it did.
RunError DeathError(const Ending& ending, const policy::Options& options, const std::string& fault);
RunError RestartError();
// One line, for the stderr of the run after a death that no error has reported.
std::string LostStateNotice(const Ending& ending, const policy::Options& options);

}  // namespace cloche::sandbox
