#pragma once

#include "sandbox/ending.hpp"
#include "sandbox/sandbox.hpp"

namespace cloche::sandbox {

struct RunRequest {
  std::string code;
  // Empty for the language's default context.
  std::string context;
  std::string language;
  StringMap environment;
  std::optional<double> timeout_s;
  // Any error undoes its changes to the variables.
  bool atomic = false;
};

struct RunEvent {
  enum class Kind : std::uint8_t { kQuiet, kStarted, kStdout, kStderr, kResult, kError, kDone };

  Kind kind = Kind::kQuiet;
  // Valid UTF-8. With kDone, a last line for stderr.
  std::string text;
  // By MIME type.
  json::object formats;
  bool is_main = false;
  // Of kError, and of kDone if Cloche ended the run.
  std::optional<RunError> error;
};

// One piece of code in one context. Dropping it before kDone interrupts the code.
class Run {
 public:
  Run(SandboxPtr sandbox, const RunRequest& request);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run();

  static json::object CallFor(const Sandbox& sandbox, const RunRequest& request);
  // `channel` carries that call. Throws if there is no such context or language.
  Task<> Begin(ChannelPtr channel);
  Task<RunEvent> Next(Deadline quiet_after);
  [[nodiscard]] bool has_more() const { return channel_->has_more(); }
  // Complete after kDone.
  [[nodiscard]] const RunSummary& summary() const { return summary_; }

 private:
  Task<RunEvent> Interpret(json::object message);
  Task<RunEvent> ReportEarlierLoss(const Fields& message);
  Task<RunEvent> Conclude(const Fields& done);
  Task<Ending> Diagnose(const Fields& message, Monitor::OomMark mark);

  SandboxPtr sandbox_;
  double timeout_s_;
  ChannelPtr channel_;
  bool may_fork_ = true;
  bool started_ = false;
  Monitor::OomMark oom_mark_;
  // What was lost before the run.
  std::optional<KernelState> earlier_loss_;
  RunSummary summary_;
};

// In lower case, with aliases such as "js" resolved.
std::string CanonicalLanguage(std::string_view name);

}  // namespace cloche::sandbox
