#pragma once

#include <deque>

#include "sandbox/history.hpp"
#include "sandbox/host.hpp"

namespace cloche::sandbox {

// A sandbox that belongs to a client. Its coroutines may be awaited only by a holder of its shared pointer.
class Sandbox {
 public:
  Sandbox(Host& host, Guest guest, Record record);

  [[nodiscard]] const Record& record() const { return record_; }
  [[nodiscard]] const std::string& id() const { return record_.id; }
  [[nodiscard]] bool alive() const { return guest_.link->alive(); }
  [[nodiscard]] bool paused() const { return record_.paused_at.has_value(); }
  Host& host() { return host_; }

  // Every call to the guest goes through here; docs/protocols.md lists them.
  Task<ChannelPtr> Open(json::object request);
  // The reply to a call that may need a kernel started.
  Task<json::object> ReplyAfterKernel(ChannelPtr channel);

  // Changes the record and stores it.
  Task<> Update(std::function<void(Record&)> change);
  // These two are false if it was in that state already.
  Task<bool> Pause();
  // Also makes it live at least this much longer.
  Task<bool> Resume(std::chrono::seconds lifetime);
  // Returns once nothing is left of it.
  Task<> Kill();
  // Enforces its lifetime and samples its usage. Returns when it has ended, whatever the cause.
  Task<> Supervise();

  Task<> TakeSample();
  [[nodiscard]] const std::deque<Sample>& samples() const { return samples_; }
  void Remember(RunSummary run);
  [[nodiscard]] const std::deque<RunSummary>& runs() const { return runs_; }

  // A process that got SIGKILL was killed for memory if the count rose after the mark that its owner took.
  using OomMark = std::shared_ptr<std::int64_t>;
  OomMark MarkOomKills();
  Task<bool> WasKilledForMemory(OomMark mark);
  // The mark taken at the start of the last run, for a kernel that died after it.
  OomMark last_run_mark = std::make_shared<std::int64_t>(0);

 private:
  Task<> Expire();
  [[nodiscard]] Clock::duration SampleInterval() const;

  Host& host_;
  Guest guest_;
  Record record_;
  Turnstile state_changes_{1};
  Signal changed_;
  Deadline last_used_ = Clock::now();
  std::deque<Sample> samples_;
  std::deque<RunSummary> runs_;
  std::shared_ptr<std::int64_t> oom_kills_ = std::make_shared<std::int64_t>(0);
};

using SandboxPtr = std::shared_ptr<Sandbox>;

}  // namespace cloche::sandbox
