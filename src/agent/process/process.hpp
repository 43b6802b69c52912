#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "agent/core/channel.hpp"
#include "agent/system/guest.hpp"
#include "agent/system/output_pipe.hpp"
#include "agent/system/terminal.hpp"

namespace cloche::agent {

winsize TerminalSizeIn(const Fields& fields);

// A command or a terminal that a client started.
class Process {
 public:
  Process(Guest& guest, const Fields& request);

  [[nodiscard]] const Child& child() const { return *child_; }
  [[nodiscard]] const std::optional<std::string>& tag() const { return tag_; }
  // As process.list shows it.
  [[nodiscard]] const json::object& description() const { return description_; }
  [[nodiscard]] json::object Greeting() const { return {{"pid", child_->pid()}, {"pty", terminal_ != nullptr}}; }

  // Greets the channel, which from then on gets the output until it closes.
  void AddReader(Channel& channel);
  // Passes output to the readers until the process has ended, and returns its ending. Called once.
  json::object Relay();
  // The same ending, for the other readers, once they have had all the output.
  void Conclude(const json::object& ending);
  json::object AwaitConclusion(const Channel& channel);

  // Throws unless that input is open.
  std::shared_ptr<const Fd> Input(bool terminal);
  void Write(bool terminal, std::string_view bytes, const Channel& channel);
  void CloseStdin();
  void ResizeTerminal(const winsize& size) const;

 private:
  void Start(const Spawner& spawner, Launch launch, const Fields& request);
  // Whether there was any.
  bool PassOutput(std::size_t index, ReadBuffer& buffer);
  void RelayUntil(int stop_fd, Clock::time_point deadline, ReadBuffer& buffer);

  Loop& loop_;
  std::optional<std::string> tag_;
  json::object description_;
  std::shared_ptr<Child> child_;
  // Standard output or the terminal, then standard error.
  std::vector<OutputPipe> outputs_;
  std::shared_ptr<const Fd> terminal_;
  std::optional<Loop::Timer> timeout_;
  std::shared_ptr<std::atomic<bool>> timed_out_ = std::make_shared<std::atomic<bool>>(false);
  Event concluded_;

  std::mutex mutex_;
  std::shared_ptr<const Fd> stdin_;
  std::vector<std::shared_ptr<Channel>> readers_;
  json::object conclusion_;
};

}  // namespace cloche::agent
