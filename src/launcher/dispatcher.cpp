#include "launcher/dispatcher.hpp"

#include <spdlog/spdlog.h>

namespace cloche::launcher {
namespace {

using Clock = std::chrono::steady_clock;
using wire::LaunchOp;

constexpr std::chrono::seconds kPatience{60};

wire::Limits Checked(const wire::Limits& limits) {
  for (const auto field :
       {&wire::Limits::millicpus, &wire::Limits::memory_mb, &wire::Limits::pids, &wire::Limits::disk_mb}) {
    if (limits.*field < wire::kLeastLimits.*field || limits.*field > wire::kMostLimits.*field) {
      throw Error(Code::kInvalidArgument, "a limit is out of range");
    }
  }
  return limits;
}

}  // namespace

void Dispatcher::Handle(const wire::LaunchRequest& request, Fd file) {
  Pending pending{request, Clock::now() + kPatience, std::move(file)};
  if (!Attempt(pending)) pending_.push_back(std::move(pending));
}

bool Dispatcher::RemoveEnded() {
  ending_.remove_if([&](const std::string& id) {
    try {
      return sandboxes_.at(id).enclosure->Destroy() && sandboxes_.erase(id) == 1;
    } catch (const std::exception& error) {
      spdlog::debug("sandbox {} is not removed yet: {}", id, error.what());
      return false;
    }
  });
  return !ending_.empty();
}

bool Dispatcher::Advance() {
  warming_ = tier_.Tend();
  RemoveEnded();
  pending_.remove_if([&](Pending& pending) { return Attempt(pending); });
  return warming_ || !ending_.empty() || !pending_.empty();
}

void Dispatcher::ForgetServer() {
  pending_.clear();
  for (const auto& [id, entry] : sandboxes_) {
    if (entry.stage == Stage::kStarting) BeginEnding(id);
  }
}

void Dispatcher::DestroyAll() {
  pending_.clear();
  for (const auto& [id, entry] : sandboxes_) BeginEnding(id);
}

void Dispatcher::BeginEnding(const std::string& id) {
  const auto found = sandboxes_.find(id);
  if (found == sandboxes_.end() || found->second.stage == Stage::kEnding) return;
  found->second.stage = Stage::kEnding;
  ending_.push_back(id);
}

Enclosure& Dispatcher::Live(const std::string& id) {
  const auto found = sandboxes_.find(id);
  if (found == sandboxes_.end() || found->second.stage != Stage::kLive) {
    throw Error(Code::kNotFound, "the sandbox was not found");
  }
  return *found->second.enclosure;
}

bool Dispatcher::Attempt(Pending& pending) {
  Answer answer;
  try {
    const bool done = Step(pending, answer);
    pending.begun = true;
    if (!done && Clock::now() < pending.deadline) return false;
    if (!done) throw Error(Code::kUnavailable, "the host did not finish the operation in time");
  } catch (const Error& error) {
    answer = {{.failed = true, .code = error.code(), .message = wire::FixedMessage(error.what())}};
  } catch (const std::exception& error) {
    answer = {{.failed = true, .code = Code::kInternal, .message = wire::FixedMessage(error.what())}};
  }
  if (answer.reply.failed && pending.begun && pending.request.op == LaunchOp::kStart) {
    BeginEnding(std::string(pending.request.id.view()));
  }
  answer.reply.serial = pending.request.serial;
  send_(answer.reply, answer.stream);
  return true;
}

bool Dispatcher::StepStart(const Pending& pending, Answer& answer) {
  const std::string id(pending.request.id.view());
  if (!pending.begun) {
    if (!IsId(id) || sandboxes_.contains(id)) throw Error(Code::kInvalidArgument, "that is no new sandbox id");
    sandboxes_.emplace(
        id, Entry{tier_.Start(id, Checked(pending.request.limits), std::string(pending.request.image.view())),
                  Stage::kStarting});
    return false;
  }
  const auto found = sandboxes_.find(id);
  if (found == sandboxes_.end() || found->second.stage != Stage::kStarting) {
    throw Error(Code::kNotFound, "the sandbox was destroyed while it started");
  }
  if (!found->second.enclosure->HasStarted()) return false;
  found->second.stage = Stage::kLive;
  answer.stream = found->second.enclosure->stream();
  return true;
}

void Dispatcher::AdoptNext(const std::string& after, Answer& answer) const {
  for (auto next = sandboxes_.upper_bound(after); next != sandboxes_.end(); ++next) {
    if (next->second.stage != Stage::kLive) continue;
    answer = {{.id = wire::FixedId(next->first)}, next->second.enclosure->stream()};
    return;
  }
  throw Error(Code::kNotFound, "there are no more sandboxes");
}

bool Dispatcher::Step(Pending& pending, Answer& answer) {
  const std::string id(pending.request.id.view());
  switch (pending.request.op) {
    case LaunchOp::kStart:
      return StepStart(pending, answer);
    case LaunchOp::kSetLimits:
      Live(id).SetLimits(Checked(pending.request.limits));
      return true;
    case LaunchOp::kForkKernel:
      if (warming_) return false;
      if (!Live(id).ForkKernel()) throw Error(Code::kUnavailable, "there is no zygote");
      return true;
    case LaunchOp::kFreeze:
      if (!pending.begun) Live(id).SetFrozen(true);
      return Live(id).IsFrozen();
    case LaunchOp::kThaw:
      Live(id).SetFrozen(false);
      return true;
    case LaunchOp::kUsage:
      answer.reply.usage = Live(id).ReadUsage();
      return true;
    case LaunchOp::kCountOomKills:
      answer.reply.usage.oom_kills = Live(id).CountOomKills();
      return true;
    case LaunchOp::kDestroy:
      BeginEnding(id);
      return !sandboxes_.contains(id);
    case LaunchOp::kAdoptNext:
      AdoptNext(id, answer);
      return true;
    case LaunchOp::kAwaitZygote:
      return !warming_;
    case LaunchOp::kAttachCheckpoint:
      Live(id).AttachCheckpoint(pending.file);
      return true;
    case LaunchOp::kCheckMemory:
      tier_.CheckMemory();
      return true;
  }
  throw Error(Code::kInvalidArgument, "unknown request");
}

}  // namespace cloche::launcher
