#pragma once

#include <vector>

#include "agent/run/process_stat.hpp"

namespace cloche::agent {

// A point in the sequence of the sandbox's processes.
struct Epoch {
  std::int64_t tick = 0;
  // Tells apart those that began within the tick.
  pid_t last_pid = 0;

  static Epoch Now();
};

// The processes that a kernel has begun since the epoch, directly or not. That leaves out what earlier runs left
// behind, and whatever those have started since.
std::vector<ProcessStat> OffspringAmong(const std::vector<ProcessStat>& processes, pid_t kernel, const Epoch& since);
std::vector<ProcessStat> FindOffspring(pid_t kernel, const Epoch& since);
// Skips one whose id has passed to another process.
void SignalEach(const std::vector<ProcessStat>& processes, int number);

}  // namespace cloche::agent
