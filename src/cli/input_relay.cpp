#include "cli/input_relay.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

#include "base/error.hpp"
#include "cli/terminal.hpp"
#include "crypto/crypto.hpp"

namespace cloche::cli {

InputRelay::InputRelay(const Sandbox& sandbox, std::int64_t pid, bool terminal)
    : client_(sandbox.client().endpoint()),
      sandbox_(sandbox.Through(client_)),
      pid_(pid),
      terminal_(terminal),
      stop_(Sys("make an event descriptor", [] { return ::eventfd(0, EFD_CLOEXEC); })) {
  client_.CancelBy(stop_.get());
  sigset_t signals;
  if (terminal) {
    sigemptyset(&signals);
    sigaddset(&signals, SIGWINCH);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    resized_ = Fd(Sys("watch the terminal's size", [&] { return ::signalfd(-1, &signals, SFD_CLOEXEC); }));
  }
  // The thread takes no signals: they must interrupt the main one. And with SIGTTIN blocked, reading the terminal
  // from a background job fails instead of stopping it.
  sigset_t before;
  sigfillset(&signals);
  ::pthread_sigmask(SIG_BLOCK, &signals, &before);
  thread_ = std::thread([this] {
    try {
      Relay();
    } catch (const std::exception&) {
      return;  // The process has ended or closed its input. Its own stream reports anything worse.
    }
  });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

InputRelay::~InputRelay() {
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void InputRelay::Relay() {
  // It may have changed while the process was starting.
  if (terminal_) PassSize();
  std::array watched{pollfd{.fd = stop_.get(), .events = POLLIN}, pollfd{.fd = resized_.get(), .events = POLLIN},
                     pollfd{.fd = STDIN_FILENO, .events = POLLIN}};
  auto& [stop, resized, input] = watched;
  for (;;) {
    Sys("wait for input", [&] { return ::poll(watched.data(), watched.size(), -1); });
    if (stop.revents != 0) return;
    if (signalfd_siginfo taken{}; resized.revents != 0 && ::read(resized.fd, &taken, sizeof taken) > 0) PassSize();
    if (input.revents != 0 && !PassInput()) input.fd = -1;
  }
}

bool InputRelay::PassInput() {
  std::array<char, std::size_t{256} * 1024> space;
  const ssize_t size = ::read(STDIN_FILENO, space.data(), space.size());
  if (size < 0 && errno == EAGAIN) return true;
  if (size <= 0) {
    if (!terminal_) Ask("CloseStdin", {});
    return false;
  }
  json::object request;
  request["input"].emplace_object()[terminal_ ? "pty" : "stdin"] = crypto::Base64(std::string_view(space.data(), size));
  Ask("SendInput", std::move(request));
  return true;
}

void InputRelay::PassSize() {
  json::object request;
  request["pty"].emplace_object()["size"] = TerminalSize();
  Ask("Update", std::move(request));
}

void InputRelay::Ask(const std::string& method, json::object request) {
  request["process"].emplace_object()["pid"] = pid_;
  sandbox_.Unary("process.Process/" + method, request);
}

}  // namespace cloche::cli
