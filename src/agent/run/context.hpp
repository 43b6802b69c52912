#pragma once

#include "agent/run/kernel_source.hpp"
#include "agent/run/turn_queue.hpp"

namespace cloche::agent {

inline constexpr const char* kPython = "python";

// A language, a directory and a succession of kernels.
class Context {
 public:
  struct Traits {
    std::string id;
    std::string language;
    std::string cwd;
    std::string user = kDefaultUser;
    bool is_default = false;
  };

  Context(const Settings& settings, KernelSource& source, Traits traits)
      : settings_(settings), source_(source), traits_(std::move(traits)) {}

  [[nodiscard]] const Traits& traits() const { return traits_; }
  [[nodiscard]] json::object Describe() const;
  TurnQueue& queue() { return queue_; }

  // For the holder of the turn: the kernel, started if need be.
  std::shared_ptr<Kernel> ReadyKernel(Channel& channel);
  // Whether any kernel of this context has ever been ready.
  [[nodiscard]] bool proven() const { return proven_; }
  // Forgets a kernel that has ended. With a loss, its end is reported at the next run.
  void Bury(const std::shared_ptr<Kernel>& kernel, std::optional<Ending> loss);
  std::optional<Ending> TakeUnreportedLoss();

  // These kill the kernel, whatever it is doing, and wait for its end.
  void Restart(const Channel& channel);
  void Close(const Channel& channel);

 private:
  std::shared_ptr<Kernel> LivingKernel();
  std::shared_ptr<Kernel> NewKernel(Channel& channel, bool may_fork);
  void MakeReady(Kernel& kernel, const Channel& channel);
  void ThrowIfClosed() const;

  const Settings& settings_;
  KernelSource& source_;
  Traits traits_;
  TurnQueue queue_;
  std::atomic<bool> proven_ = false;
  std::atomic<bool> closed_ = false;

  std::mutex mutex_;
  std::shared_ptr<Kernel> kernel_;
  std::optional<Ending> unreported_loss_;
};

}  // namespace cloche::agent
