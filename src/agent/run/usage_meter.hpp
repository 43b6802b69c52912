#pragma once

#include "agent/system/children.hpp"

namespace cloche::agent {

// Measures one run of a kernel at a time. Its /proc files stay open, since opening them costs more than a small cell.
class UsageMeter {
 public:
  explicit UsageMeter(pid_t pid);

  void Begin();
  // The run's `usage`. A kernel that has ended is measured by its ending.
  [[nodiscard]] json::object Finish(const std::optional<Ending>& ending) const;

 private:
  [[nodiscard]] std::chrono::nanoseconds CpuTime() const;

  pid_t pid_;
  Fd stat_;
  Fd status_;
  Fd clear_refs_;
  Clock::time_point began_;
  std::chrono::nanoseconds cpu_before_{};
};

}  // namespace cloche::agent
