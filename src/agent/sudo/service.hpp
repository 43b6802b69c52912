#pragma once

#include "agent/core/quota.hpp"
#include "agent/sudo/protocol.hpp"
#include "agent/system/guest.hpp"

namespace cloche::agent::sudo {

// Runs commands for `sudo` clients. Anything in the sandbox can connect, so all that arrives is hostile.
class Service {
 public:
  explicit Service(Guest& guest);

  // Until this, connections are refused, so a sandbox without root can send the agent nothing here.
  void Open();

 private:
  void Accept();
  // Returns the command's wait status.
  int Serve(int connection);
  [[nodiscard]] std::optional<Launch> LaunchFor(const Request& request, uid_t caller) const;

  Guest& guest_;
  Fd listener_;
  std::atomic<bool> open_ = false;
  // A connection keeps its share until its command has ended.
  Quota quota_{32, "sudo commands running"};
};

}  // namespace cloche::agent::sudo
