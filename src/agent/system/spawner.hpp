#pragma once

#include <string>
#include <vector>

#include "agent/system/accounts.hpp"
#include "agent/system/children.hpp"

namespace cloche::agent {

struct Launch {
  std::vector<std::string> argv;
  StringMap environment;
  User user;
  std::string cwd;
  // Borrowed; they become descriptors 0, 1, 2 and so on.
  std::vector<int> fds;
  // Makes descriptor 0 the controlling terminal.
  bool terminal = false;
};

// Starts every process of the agent's: confined, in the work cgroups, and leading a session of its own.
class Spawner {
 public:
  // Also raises the agent's own limit on open files. Children get the earlier one.
  Spawner(Reaper& reaper, std::vector<int> work_cgroups);

  // Returns once the program runs. A program that is not there is kNotFound.
  [[nodiscard]] std::shared_ptr<Child> Start(const Launch& launch) const;

 private:
  Reaper& reaper_;
  std::vector<int> work_cgroups_;
  rlimit open_files_{};
};

// Where to look for a program, in order.
std::vector<std::string> ProgramCandidates(const std::string& program, std::string_view search_path);
// A pipe that the user can open again as /dev/stdout and the like. The read end, then the write end.
std::pair<Fd, Fd> MakePipeFor(const User& user);

}  // namespace cloche::agent
