#pragma once

#include <exception>

// Turns the signals that end a command into an exception, so that it can clean up first.
namespace cloche::cli {

class Interrupted : public std::exception {
 public:
  explicit Interrupted(int signal) : signal_(signal) {}
  [[nodiscard]] int signal() const { return signal_; }
  [[nodiscard]] const char* what() const noexcept override { return "interrupted"; }

 private:
  int signal_;
};

// As a shell reports it.
constexpr int StatusOfSignal(int signal) { return 128 + signal; }

// From now on SIGINT, SIGTERM and SIGHUP make blocked calls fail with EINTR, and are remembered.
void CatchInterrupts();
// Becomes readable, and stays so, at the first of them. -1 before CatchInterrupts.
int InterruptFd();
void ThrowIfInterrupted();

}  // namespace cloche::cli
