#pragma once

#include <atomic>
#include <memory>

#include "agent/core/channel.hpp"
#include "agent/run/line_socket.hpp"
#include "agent/run/usage_meter.hpp"
#include "agent/system/output_pipe.hpp"

namespace cloche::agent {

struct KernelEnds {
  Fd out;
  Fd err;
  Fd control;
};

// One kernel process, which dies with this object. Only the holder of its context's turn may use it, but anyone may
// retire it.
class Kernel {
 public:
  Kernel(Loop& loop, std::shared_ptr<Child> child, KernelEnds ends, bool forked);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel();

  // Returns at once if it has said so already. A refusal is kInvalidArgument; any other failure is kInternal.
  void AwaitReady(const Channel& channel);
  // Once only; it is then ready again only when it has adopted them.
  void Configure(const StringMap& environment, const std::string& cwd);
  [[nodiscard]] bool configured() const { return configured_; }
  [[nodiscard]] bool forked() const { return forked_; }

  // Kills it on a client's request.
  void Retire();
  [[nodiscard]] bool retired() const { return retired_; }

  [[nodiscard]] const Child& child() const { return *child_; }
  // Standard output, then standard error.
  std::array<OutputPipe, 2>& pipes() { return pipes_; }
  LineSocket& control() { return control_; }
  UsageMeter& meter() { return meter_.value(); }
  [[nodiscard]] std::int64_t runs() const { return runs_; }
  std::int64_t CountRun() { return ++runs_; }

 private:
  void TakeGreeting(const std::string& line);
  void KeepLastWords();
  [[noreturn]] void ThrowStartFailure(const std::string& cause);

  std::shared_ptr<Child> child_;
  std::array<OutputPipe, 2> pipes_;
  LineSocket control_;
  std::optional<UsageMeter> meter_;
  bool forked_;
  bool ready_ = false;
  bool configured_ = false;
  std::atomic<bool> retired_ = false;
  std::int64_t runs_ = 0;
  // The end of what it printed while starting, to explain a failure.
  std::string last_words_;
};

}  // namespace cloche::agent
