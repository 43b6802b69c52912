#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/fd.hpp"

namespace cloche::agent {

// A position in a tree of any depth, held with a bounded number of descriptors. Unlike Walk, it can be steered, and
// it goes on when a directory is moved from under it.
class Descent {
 public:
  explicit Descent(Fd top) { levels_.push_back({.directory = std::move(top)}); }

  // `inside` is the open directory of that name.
  void Enter(const std::string& name, Fd inside);
  void Leave();

  // -1 if it was moved away while the position was below it.
  [[nodiscard]] int directory() const { return levels_.back().directory.get(); }
  // Relative to the top.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool at_top() const { return levels_.size() == 1; }

 private:
  struct Level {
    Fd directory;
    std::size_t path_length = 0;
    // Noted when it is closed.
    std::pair<dev_t, ino_t> identity;
  };

  std::vector<Level> levels_;
  std::string path_;
};

// Opens a directory by a relative path of any length, following no link and crossing no mount. On failure, see errno.
Fd TryOpenBeneath(int top, std::string_view path);

}  // namespace cloche::agent
