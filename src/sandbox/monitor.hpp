#pragma once

#include <deque>

#include "sandbox/history.hpp"
#include "sandbox/host.hpp"

namespace cloche::sandbox {

// A sandbox's readings and recent runs. The guest that is read may change, and an empty id stands for none.
class Monitor {
 public:
  // A process that got SIGKILL was killed for memory if the count rose after the mark that its owner took.
  using OomMark = std::shared_ptr<std::int64_t>;

  Monitor(Host& host, double cpus) : host_(host), cpus_(cpus) {}
  void Watch(std::string guest_id);

  Task<> TakeSample();
  [[nodiscard]] const std::deque<Sample>& samples() const { return samples_; }
  // Whether it was computing when last sampled.
  [[nodiscard]] bool busy() const { return !samples_.empty() && samples_.back().cpu_percent * cpus_ > 5; }

  void Remember(RunSummary run);
  [[nodiscard]] const std::deque<RunSummary>& runs() const { return runs_; }

  OomMark MarkOomKills();
  Task<bool> WasKilledForMemory(OomMark mark);
  // The mark taken at the start of the last run, for a kernel that died after it.
  OomMark last_run_mark;

 private:
  Host& host_;
  double cpus_;
  std::string guest_id_;
  std::optional<Sample> previous_;
  std::deque<Sample> samples_;
  std::deque<RunSummary> runs_;
  OomMark oom_kills_;
};

}  // namespace cloche::sandbox
