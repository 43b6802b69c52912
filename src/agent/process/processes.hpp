#pragma once

#include <list>

#include "agent/core/quota.hpp"
#include "agent/process/process.hpp"

namespace cloche::agent {

// The process.* calls.
class Processes {
 public:
  explicit Processes(Guest& guest) : guest_(guest) {}

  // Its thread relays the output for as long as the process lives, whatever becomes of the channel.
  Reply Start(Channel& channel, const Fields& request);
  Reply Attach(Channel& channel, const Fields& request);
  Reply Input(Channel& channel, const Fields& request);
  Reply CloseStdin(Channel& channel, const Fields& request);
  Reply Signal(Channel& channel, const Fields& request);
  Reply Resize(Channel& channel, const Fields& request);
  json::array List();

 private:
  struct Ended {
    pid_t pid = 0;
    std::optional<std::string> tag;
    json::object greeting;
    json::object ending;
    Clock::time_point when;
  };

  std::shared_ptr<Process> Find(const Fields& selector);
  void Retire(const std::shared_ptr<Process>& process, const json::object& ending);

  Guest& guest_;
  // Moving a process into a cgroup is not held to its process limit, so the agent has one of its own.
  Quota quota_{256, "commands running"};
  std::mutex mutex_;
  std::vector<std::shared_ptr<Process>> live_;
  // Newest first.
  std::list<Ended> ended_;
};

}  // namespace cloche::agent
