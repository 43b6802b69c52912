#pragma once

#include <cstddef>

#include "async/task.hpp"

namespace cloche::http {

// Keeps work that never has to wait from holding the loop.
class Pacer {
 public:
  void Count(std::size_t bytes);
  [[nodiscard]] bool due() const;
  // For work that has just waited anyway.
  void Reset() { spent_ = 0; }
  Task<> Yield();

 private:
  std::size_t spent_ = 0;
};

}  // namespace cloche::http
