#include "agent/run/context.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "confine/confine.hpp"

namespace cloche::agent {

json::object Context::Describe() const {
  return {{"id", traits_.id}, {"language", traits_.language}, {"cwd", traits_.cwd}};
}

void Context::ThrowIfClosed() const {
  if (closed_) throw Error(Code::kNotFound, "context " + Quoted(traits_.id) + " was removed");
}

std::shared_ptr<Kernel> Context::ReadyKernel(Channel& channel) {
  for (bool may_fork = true;;) {
    auto kernel = LivingKernel();
    if (!kernel) kernel = NewKernel(channel, may_fork);
    try {
      MakeReady(*kernel, channel);
      proven_ = true;
      return kernel;
    } catch (const Error&) {
      Bury(kernel, std::nullopt);
      if (kernel->retired()) continue;
      if (!kernel->forked()) throw;
      may_fork = false;
    }
  }
}

std::shared_ptr<Kernel> Context::LivingKernel() {
  const std::scoped_lock lock(mutex_);
  ThrowIfClosed();
  if (const auto ending = kernel_ ? kernel_->child().ending() : std::nullopt) {
    if (kernel_->runs() > 0) unreported_loss_ = ending;
    kernel_.reset();
  }
  return kernel_;
}

std::shared_ptr<Kernel> Context::NewKernel(Channel& channel, bool may_fork) {
  const User user = settings_.Admit(traits_.user);
  // A forked kernel has these ids and no other group.
  const bool like_forked = user.uid == confine::kUserId && user.groups == std::vector<gid_t>{confine::kUserId};
  auto kernel = may_fork && like_forked && traits_.language == kPython ? source_.Fork(channel) : nullptr;
  if (!kernel) kernel = source_.StartCold(traits_.language, user, traits_.cwd);
  const std::scoped_lock lock(mutex_);
  ThrowIfClosed();
  return kernel_ = kernel;
}

void Context::MakeReady(Kernel& kernel, const Channel& channel) {
  kernel.AwaitReady(channel);
  if (kernel.configured() || traits_.language != kPython || !settings_.configured()) return;
  kernel.Configure(settings_.EnvironmentFor(settings_.Admit(traits_.user)), traits_.cwd);
  kernel.AwaitReady(channel);
}

void Context::Bury(const std::shared_ptr<Kernel>& kernel, std::optional<Ending> loss) {
  const std::scoped_lock lock(mutex_);
  if (kernel_ != kernel) return;
  kernel_.reset();
  if (loss) unreported_loss_ = loss;
}

std::optional<Ending> Context::TakeUnreportedLoss() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(unreported_loss_, std::nullopt);
}

void Context::Restart(const Channel& channel) {
  std::unique_lock lock(mutex_);
  unreported_loss_.reset();
  const auto kernel = std::exchange(kernel_, nullptr);
  if (!kernel) return;
  kernel->Retire();
  lock.unlock();
  channel.Await(Readable(kernel->child().ended_fd()));
}

void Context::Close(const Channel& channel) {
  closed_ = true;
  Restart(channel);
}

}  // namespace cloche::agent
