#pragma once

#include <termios.h>

#include <optional>

#include "wire/json.hpp"

namespace cloche::cli {

// As {cols, rows}; 80 by 24 without a terminal.
json::object TerminalSize();

// While it exists, every key reaches us as it was typed. Does nothing if the input is not a terminal.
class RawTerminal {
 public:
  RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal();

 private:
  std::optional<termios> before_;
};

}  // namespace cloche::cli
