#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace cloche {

enum class Code : std::uint8_t {
  kInvalidArgument,
  kUnauthenticated,
  kPermissionDenied,
  kNotFound,
  kAlreadyExists,
  kFailedPrecondition,
  kTooLarge,
  kNoSpace,
  kResourceExhausted,
  kUnavailable,
  kDeadlineExceeded,
  kUnimplemented,
  kInternal,
};

// The name in snake case, such as "not_found".
std::string_view NameOf(Code code);
// An unknown name is kInternal.
Code CodeNamed(std::string_view name);
Code CodeOfErrno(int number);

// A failure whose message is written for the person or model that caused it.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  [[nodiscard]] Code code() const noexcept { return code_; }

 private:
  Code code_;
};

[[noreturn]] void ThrowErrno(std::string_view doing, int number = errno);

// Makes a system call, again if a signal interrupts it, and throws an Error that says what was being done.
auto Sys(std::string_view doing, auto call) {
  for (;;) {
    if (auto result = call(); result != -1) return result;
    if (errno != EINTR) ThrowErrno(doing);
  }
}

}  // namespace cloche
