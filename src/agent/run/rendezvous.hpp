#pragma once

#include <vector>

#include "agent/core/wait.hpp"
#include "agent/system/children.hpp"

namespace cloche::agent {

// A kernel, or a clone of one, that has come to a rendezvous.
struct Visitor {
  Fd socket;
  // Its own word.
  pid_t pid = 0;
  std::vector<Fd> gifts;
};

// A socket that lasts for one visit. A clone reaches the agent by its name, so it needs none of the descriptors that
// it shares with a kernel, which the code may have closed or left in the middle of a line.
class Rendezvous {
 public:
  Rendezvous();

  [[nodiscard]] std::uint32_t address() const { return address_; }
  // Nothing if the visitor is late or leaves without a word, or if the process that was to send it ends first.
  [[nodiscard]] std::optional<Visitor> Await(const Child& sender) const;

 private:
  std::uint32_t address_ = 0;
  Fd listener_;
};

// Null unless the process is a child of the agent's, or of `parent`, that the agent does not know yet.
std::shared_ptr<Child> AdoptClone(Reaper& reaper, pid_t pid, pid_t parent = 1);

}  // namespace cloche::agent
