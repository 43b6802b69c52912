#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace cloche::agent::sudo {

inline constexpr const char* kUsage =
    "usage: sudo [-EHknS] [-u user] [-D directory] [--preserve-env=LIST] [VAR=value] [-i | -s] [--] command [arg ...]\n"
    "       sudo -v | -k | -K | -l | -V | -h\n"
    "Runs a command as root, or as another user of this sandbox. There is no password.\n";

struct Options {
  // Anything but kRun needs no command.
  enum class Action { kRun, kValidate, kList, kForget, kHelp, kVersion };

  Action action = Action::kRun;
  std::string user = "root";
  std::string directory;
  bool keep_environment = false;
  std::vector<std::string> kept_variables;
  bool set_home = false;
  bool login = false;
  bool shell = false;
  std::map<std::string, std::string> assignments;
  std::vector<std::string> command;
};

// Throws Error for what it does not know.
Options ParseOptions(std::span<const std::string> arguments);
// The command as one line for `sh -c`. As in the real sudo, variables are left for that shell to expand.
std::string ShellLine(std::span<const std::string> command);

}  // namespace cloche::agent::sudo
