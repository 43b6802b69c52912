#include "agent/run/kernel.hpp"

#include <csignal>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::agent {
namespace {

constexpr auto kStartTimeout = std::chrono::seconds(120);
constexpr std::size_t kLastWordsKept = 2000;

}  // namespace

Kernel::Kernel(Loop& loop, std::shared_ptr<Child> child, KernelEnds ends, bool forked)
    : child_(std::move(child)),
      pipes_{OutputPipe(loop, std::move(ends.out)), OutputPipe(loop, std::move(ends.err))},
      control_(std::move(ends.control)),

      forked_(forked) {}

Kernel::~Kernel() { child_->Signal(SIGKILL); }

void Kernel::Retire() {
  retired_ = true;
  child_->Signal(SIGKILL);
}

void Kernel::Configure(const StringMap& environment, const std::string& cwd) {
  control_.Send(Serialize(json::object{{"op", "configure"}, {"env", ToJson(environment)}, {"cwd", cwd}}));
  configured_ = true;
  ready_ = false;
}

void Kernel::AwaitReady(const Channel& channel) {
  if (ready_) return;
  for (OutputPipe& pipe : pipes_) pipe.Claim();
  const auto deadline = Clock::now() + kStartTimeout;
  for (;;) {
    std::array fds{control_.Interest(), Readable(pipes_[0].fd()), Readable(pipes_[1].fd()),
                   Readable(child_->ended_fd()), Readable(channel.closed_fd())};
    Poll(fds, deadline);
    channel.ThrowIfClosed();
    const bool ended = child_->ending().has_value();
    KeepLastWords();
    control_.Transfer();
    if (const auto line = control_.NextLine()) {
      TakeGreeting(*line);
      break;
    }
    if (ended) ThrowStartFailure("it ended");
    if (Clock::now() >= deadline) ThrowStartFailure("it was not ready in time");
  }
  // Not earlier: a forked kernel's /proc files are closed to the agent until it has finished confining itself.
  if (!meter_) meter_.emplace(child_->pid());
  std::string().swap(last_words_);
  for (OutputPipe& pipe : pipes_) pipe.Release();
}

void Kernel::TakeGreeting(const std::string& line) {
  std::optional<std::string> refusal;
  try {
    const json::object message = ParseObject(line, "its first line");
    const Fields fields(message);
    if (fields.String("event") == "refused") refusal = fields.String("message").substr(0, kLastWordsKept);
    ready_ = fields.String("event") == "ready";
  } catch (const Error& error) {
    ThrowStartFailure(error.what());
  }
  if (refusal) throw Error(Code::kInvalidArgument, *refusal);
  if (!ready_) ThrowStartFailure("it said " + Quoted(line));
}

void Kernel::KeepLastWords() {
  ReadBuffer buffer(OutputPipe::kReadSize);
  for (OutputPipe& pipe : pipes_) last_words_.append(pipe.Read(buffer.space()));
  last_words_.erase(0, last_words_.size() - std::min(last_words_.size(), kLastWordsKept));
}

void Kernel::ThrowStartFailure(const std::string& cause) {
  std::string message = "the kernel did not start: " + cause;
  if (const auto ending = child_->ending()) message += " (" + ending->Describe() + ")";
  if (!Trim(last_words_).empty()) message.append(". It printed: ").append(Trim(last_words_));
  throw Error(Code::kInternal, message);
}

}  // namespace cloche::agent
