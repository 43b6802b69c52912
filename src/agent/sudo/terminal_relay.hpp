#pragma once

#include <termios.h>

#include <array>
#include <string>

#include "agent/core/wait.hpp"
#include "agent/system/terminal.hpp"

namespace cloche::agent::sudo {

// A terminal belongs to one session, and the command leads another. So a shell, which needs job control, gets a new
// terminal, and this joins it to the one on descriptors 0 and 1.
class TerminalRelay {
 public:
  TerminalRelay();
  TerminalRelay(const TerminalRelay&) = delete;
  TerminalRelay& operator=(const TerminalRelay&) = delete;
  // Shows the last output, and restores the outer terminal's modes.
  ~TerminalRelay();

  [[nodiscard]] int inner() const { return terminal_.slave.get(); }
  [[nodiscard]] std::array<pollfd, 2> Interests() const;
  void Transfer(std::span<const pollfd, 2> ready);
  void CopySize() const;

 private:
  bool ShowOutput() const;

  Terminal terminal_;
  termios outer_modes_{};
  std::string typed_;
  bool input_ended_ = false;
};

}  // namespace cloche::agent::sudo
