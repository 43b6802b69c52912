#pragma once

#include <cstdint>
#include <thread>

#include "base/fd.hpp"
#include "cli/sandbox.hpp"

namespace cloche::cli {

// While it exists, passes our input to a process in a sandbox; for a terminal, changes of size too.
// It has a thread and a connection of its own, since the process may not read until its output has been taken.
class InputRelay {
 public:
  InputRelay(const Sandbox& sandbox, std::int64_t pid, bool terminal);
  InputRelay(const InputRelay&) = delete;
  InputRelay& operator=(const InputRelay&) = delete;
  ~InputRelay();

 private:
  void Relay();
  // False at the end of the input.
  bool PassInput();
  void PassSize();
  void Ask(const std::string& method, json::object request);

  Client client_;
  Sandbox sandbox_;
  std::int64_t pid_;
  bool terminal_;
  Fd stop_;
  Fd resized_;
  std::thread thread_;
};

}  // namespace cloche::cli
