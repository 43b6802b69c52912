#include "agent/sudo/terminal_relay.hpp"

#include "base/error.hpp"

namespace cloche::agent::sudo {
namespace {

constexpr std::size_t kChunk = 4096;
constexpr int kFinalChunks = 32;

}  // namespace

TerminalRelay::TerminalRelay() : terminal_(OpenTerminal({})) {
  CopySize();
  Sys("read the terminal's modes", [&] { return ::tcgetattr(STDIN_FILENO, &outer_modes_); });
  ::tcsetattr(inner(), TCSANOW, &outer_modes_);
  termios raw = outer_modes_;
  ::cfmakeraw(&raw);
  ::tcsetattr(STDIN_FILENO, TCSADRAIN, &raw);
}

TerminalRelay::~TerminalRelay() {
  for (int chunks = 0; chunks < kFinalChunks && ShowOutput();) ++chunks;
  ::tcsetattr(STDIN_FILENO, TCSADRAIN, &outer_modes_);
}

void TerminalRelay::CopySize() const {
  winsize size{};
  if (::ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0) Resize(terminal_.master.get(), size);
}

std::array<pollfd, 2> TerminalRelay::Interests() const {
  const auto inner_events = static_cast<short>(POLLIN | (typed_.empty() ? 0 : POLLOUT));
  return {Readable(typed_.empty() && !input_ended_ ? STDIN_FILENO : -1), {terminal_.master.get(), inner_events}};
}

void TerminalRelay::Transfer(std::span<const pollfd, 2> ready) {
  if (ready[0].revents != 0) {
    typed_.resize(kChunk);
    typed_.resize(std::max<ssize_t>(::read(STDIN_FILENO, typed_.data(), typed_.size()), 0));
    input_ended_ = typed_.empty();
  }
  if (!typed_.empty())
    typed_.erase(0, std::max<ssize_t>(::write(terminal_.master.get(), typed_.data(), typed_.size()), 0));
  if (ready[1].revents != 0) ShowOutput();
}

bool TerminalRelay::ShowOutput() const {
  std::array<char, kChunk> chunk{};
  const ssize_t size = ::read(terminal_.master.get(), chunk.data(), chunk.size());
  return size > 0 && ::write(STDOUT_FILENO, chunk.data(), size) > 0;
}

}  // namespace cloche::agent::sudo
