// `sudo` in a sandbox. Nothing there is setuid: this asks the agent to run the command, and stands in for it.
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdio>
#include <memory>

#include "agent/sudo/options.hpp"
#include "agent/sudo/protocol.hpp"
#include "agent/sudo/terminal_relay.hpp"
#include "agent/system/accounts.hpp"
#include "base/error.hpp"
#include "base/packet.hpp"

namespace cloche::agent::sudo {
namespace {

using Action = Options::Action;

// Other commands use the caller's terminal directly, which leaves what was typed ahead to the caller's shell.
bool NeedsOwnTerminal(const Options& options) {
  if (::isatty(STDOUT_FILENO) == 0 || ::tcgetpgrp(STDIN_FILENO) != ::getpgrp()) return false;
  if (options.command.empty()) return options.login || options.shell;
  const std::string program = options.command.front().substr(options.command.front().rfind('/') + 1);
  const bool is_shell = program == "bash" || program == "sh" || program == "zsh";
  const bool only_flags = std::all_of(options.command.begin() + 1, options.command.end(),
                                      [](const std::string& word) { return word.starts_with('-'); });
  return (is_shell && only_flags) || (program == "su" && std::ranges::count(options.command, "-c") == 0);
}

Fd CatchSignals() {
  sigset_t caught;
  ::sigemptyset(&caught);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT, SIGWINCH}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) ::sigaddset(&caught, number);
  }
  ::sigprocmask(SIG_BLOCK, &caught, nullptr);
  return Fd(Sys("catch signals", [&] { return ::signalfd(-1, &caught, SFD_CLOEXEC); }));
}

Fd Submit(const Request& request, const TerminalRelay* relay) {
  const Fd file(Sys("make the request", [] { return ::memfd_create("sudo", MFD_CLOEXEC); }));
  WriteAll(file.get(), Encode(request));
  Fd agent(Sys("make a socket", [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }));
  const auto* address = reinterpret_cast<const sockaddr*>(&kAddress);
  if (::connect(agent.get(), address, sizeof kAddress) != 0) {
    if (errno != ECONNREFUSED) ThrowErrno("reach the sandbox's agent");
    throw Error(Code::kPermissionDenied, "this sandbox does not allow root: " + std::string(kHowToAllowRoot));
  }
  std::array fds{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, file.get()};
  for (int standard = 0; relay != nullptr && standard <= STDERR_FILENO; ++standard) {
    if (::isatty(standard) != 0) fds[standard] = relay->inner();
  }
  // A refusal may close the socket first, and can still be read.
  if (!SendPacket(agent.get(), BytesOf('s'), fds) && errno != EPIPE && errno != ECONNRESET)
    ThrowErrno("send the request");
  return agent;
}

void PassOnSignal(int signals, int agent, const TerminalRelay* relay) {
  signalfd_siginfo caught{};
  if (::read(signals, &caught, sizeof caught) != sizeof caught) return;
  if (caught.ssi_signo == SIGWINCH && relay != nullptr) {
    relay->CopySize();
    return;
  }
  // The command's process group is an orphan, which SIGTSTP does not stop.
  const auto number = static_cast<unsigned char>(caught.ssi_signo == SIGTSTP ? SIGSTOP : caught.ssi_signo);
  std::ignore = SendPacket(agent, BytesOf(number));
  if (number == SIGSTOP) (void)std::raise(SIGSTOP);
}

Verdict AskAgent(const Request& request) {
  const Fd signals = CatchSignals();
  const auto relay = request.own_terminal ? std::make_unique<TerminalRelay>() : nullptr;
  const Fd agent = Submit(request, relay.get());
  for (;;) {
    const auto terminals = relay ? relay->Interests() : std::array{Readable(-1), Readable(-1)};
    std::array fds{terminals[0], terminals[1], Readable(signals.get()), Readable(agent.get())};
    Poll(fds);
    if (fds[3].revents != 0) break;
    if (fds[2].revents != 0) PassOnSignal(signals.get(), agent.get(), relay.get());
    if (relay) relay->Transfer(std::span(fds).first<2>());
  }
  Verdict verdict;
  ssize_t size = ReceivePacket(agent.get(), WritableBytesOf(verdict)).size;
  // If the agent left something of ours unread, that is reported once, ahead of its verdict.
  if (size < 0 && errno == ECONNRESET) size = ReceivePacket(agent.get(), WritableBytesOf(verdict)).size;
  if (size != sizeof verdict) throw Error(Code::kUnavailable, "the sandbox's agent did not answer");
  return verdict;
}

// So that the caller's shell sees what it would have seen of the command.
int EndLike(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  sigset_t only;
  ::sigemptyset(&only);
  ::sigaddset(&only, number);
  (void)std::signal(number, SIG_DFL);
  ::sigprocmask(SIG_UNBLOCK, &only, nullptr);
  (void)std::raise(number);
  return 128 + number;
}

int Print(const char* text) { return std::fputs(text, stdout) < 0 ? 1 : 0; }

int Sudo(std::vector<std::string> arguments) {
  const Options options = ParseOptions(arguments);
  if (options.action == Action::kHelp) return Print(kUsage);
  if (options.action == Action::kVersion) return Print("Sudo for Cloche sandboxes\n");
  if (options.action == Action::kForget) return 0;
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) {
    if (::fcntl(standard, F_GETFD) < 0) Open("/dev/null", O_RDWR).Release();
  }
  std::array<char, PATH_MAX> cwd{};
  Request request{.cwd = ::getcwd(cwd.data(), cwd.size()) != nullptr ? cwd.data() : "/",
                  .own_terminal = NeedsOwnTerminal(options),
                  .arguments = std::move(arguments)};
  for (char** variable = environ; *variable != nullptr; ++variable) request.environment.emplace_back(*variable);
  const Verdict verdict = AskAgent(request);
  if (verdict.complaint.front() != '\0') throw Error(Code::kPermissionDenied, verdict.complaint.data());
  if (options.action == Action::kList) return Print("You may run these commands:\n    (ALL) NOPASSWD: ALL\n");
  return EndLike(verdict.wait_status);
}

}  // namespace
}  // namespace cloche::agent::sudo

int main(int argc, char** argv) {
  try {
    return cloche::agent::sudo::Sudo({argv + std::min(argc, 1), argv + argc});
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "sudo: %s\n", error.what());
    return 1;
  }
}
