#pragma once

#include <optional>

#include "cli/command.hpp"
#include "cli/sandbox.hpp"

namespace cloche::cli {

// What the command line asks of a new sandbox.
struct SandboxFlags {
  void AddTo(Command& command, const std::string& lifetime_help);
  // Returns the server's description of the sandbox, even if a signal arrives meanwhile.
  json::object Create(Client& client) const;

  // The options, under their names as metadata.
  StringMap metadata;
  StringMap environment;
  std::optional<std::int64_t> lifetime_s;
};

// -e NAME=value, or -e NAME for its value here.
void AddEnvironmentFlag(Command& command, StringMap& environment);

}  // namespace cloche::cli
