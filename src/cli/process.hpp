#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/sandbox.hpp"

namespace cloche::cli {

struct Launch {
  std::vector<std::string> argv;
  StringMap environment;
  std::optional<std::string> user;
  std::optional<std::int64_t> timeout_ms;
  // The size of a terminal to give it, as {cols, rows}.
  std::optional<json::object> terminal;
  // Without this its input is empty.
  bool forward_input = false;
  std::function<void(std::int64_t pid)> on_start;
};

struct Ending {
  // As a shell reports it.
  int status = 0;
  // Set if there is more to say than the status: a signal, or a lack of memory.
  std::string cause;
};

// Runs a process in the workspace, with its output on ours. Throws Error (kDeadlineExceeded) at the timeout.
Ending RunProcess(const Sandbox& sandbox, const Launch& launch);

}  // namespace cloche::cli
