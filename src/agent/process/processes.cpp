#include "agent/process/processes.hpp"

#include <algorithm>
#include <csignal>
#include <ranges>

#include "base/text.hpp"

namespace cloche::agent {
namespace {

constexpr auto kEndingKept = std::chrono::seconds(30);
constexpr std::size_t kMostEndingsKept = 1024;

bool Selects(const Fields& selector, pid_t pid, const std::optional<std::string>& tag) {
  return selector.Has("tag") ? selector.String("tag") == tag : selector.Integer("pid") == pid;
}

[[noreturn]] void ThrowNotFound(const Fields& selector) {
  const std::string name =
      selector.Has("tag") ? "tag " + Quoted(selector.String("tag")) : "pid " + std::to_string(selector.Integer("pid"));
  throw Error(Code::kNotFound, "process with " + name + " not found");
}

}  // namespace

Reply Processes::Start(Channel& channel, const Fields& request) {
  const Quota::Share share = quota_.Take();
  const auto process = std::make_shared<Process>(guest_, request);
  {
    const std::scoped_lock lock(mutex_);
    live_.push_back(process);
  }
  process->AddReader(channel);
  json::object ending = process->Relay();
  Retire(process, ending);
  process->Conclude(ending);
  return ending;
}

void Processes::Retire(const std::shared_ptr<Process>& process, const json::object& ending) {
  const auto now = Clock::now();
  const std::scoped_lock lock(mutex_);
  std::erase(live_, process);
  ended_.push_front({process->child().pid(), process->tag(), process->Greeting(), ending, now});
  while (ended_.size() > kMostEndingsKept || now - ended_.back().when > kEndingKept) ended_.pop_back();
}

std::shared_ptr<Process> Processes::Find(const Fields& selector) {
  const std::scoped_lock lock(mutex_);
  for (const auto& process : std::views::reverse(live_)) {
    if (Selects(selector, process->child().pid(), process->tag())) return process;
  }
  ThrowNotFound(selector);
}

Reply Processes::Attach(Channel& channel, const Fields& request) {
  std::shared_ptr<Process> process;
  try {
    process = Find(request);
  } catch (const Error&) {
    std::unique_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(ended_, [&](const Ended& each) { return Selects(request, each.pid, each.tag); });
    if (found == ended_.end() || Clock::now() - found->when > kEndingKept) throw;
    Ended ended = *found;
    lock.unlock();
    channel.Send(ended.greeting);
    return std::move(ended.ending);
  }
  process->AddReader(channel);
  return process->AwaitConclusion(channel);
}

Reply Processes::Input(Channel& channel, const Fields& request) {
  const auto process = Find(request);
  const bool terminal = request.Bool("pty");
  process->Input(terminal);
  channel.Send(json::object());
  while (const auto bytes = channel.ReceiveData()) process->Write(terminal, *bytes, channel);
  return json::object();
}

Reply Processes::CloseStdin(Channel& /*channel*/, const Fields& request) {
  Find(request)->CloseStdin();
  return json::object();
}

Reply Processes::Signal(Channel& /*channel*/, const Fields& request) {
  const auto number = static_cast<int>(request.Integer("signal", 1, NSIG - 1));
  if (!Find(request)->child().Signal(number)) ThrowNotFound(request);
  return json::object();
}

Reply Processes::Resize(Channel& /*channel*/, const Fields& request) {
  Find(request)->ResizeTerminal(TerminalSizeIn(request));
  return json::object();
}

json::array Processes::List() {
  const std::scoped_lock lock(mutex_);
  json::array list;
  for (const auto& process : live_) {
    if (!process->child().ending()) list.push_back(process->description());
  }
  return list;
}

}  // namespace cloche::agent
