#pragma once

#include <optional>
#include <string>

#include "agent/core/wait.hpp"

namespace cloche::agent {

// A kernel's control socket. Nothing here blocks.
class LineSocket {
 public:
  static constexpr std::size_t kLongestLine = 16 << 20;

  explicit LineSocket(Fd socket) : socket_(std::move(socket)) {}

  void Send(std::string line);
  // What to wait for before Transfer.
  [[nodiscard]] pollfd Interest() const;
  // Writes what it can, and reads once. Returns whether it read anything.
  bool Transfer();
  // Throws Error for a line that is too long.
  std::optional<std::string> NextLine();
  // Leaves any other line where it is.
  std::optional<std::string> NextLineStartingWith(std::string_view start) {
    return incoming_.starts_with(start) ? NextLine() : std::nullopt;
  }
  [[nodiscard]] bool has_unread() const { return !incoming_.empty(); }
  [[nodiscard]] bool ended() const { return ended_; }

 private:
  void Write();

  Fd socket_;
  std::string outgoing_;
  std::size_t written_ = 0;
  std::string incoming_;
  std::size_t searched_ = 0;
  bool ended_ = false;
};

}  // namespace cloche::agent
