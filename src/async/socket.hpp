#pragma once

#include <memory>
#include <span>

#include "async/task.hpp"
#include "base/fd.hpp"

namespace cloche {

// A non-blocking socket on the loop, for callers that make their own system calls.
class Socket {
 public:
  Socket(const Executor& executor, Fd fd);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  [[nodiscard]] int fd();
  // 0 at the end, after a failure, and once closed.
  Task<std::size_t> ReadSome(std::span<char> into);
  // Call these only after a system call has said EAGAIN.
  Task<> AwaitReadable();
  Task<> AwaitWritable();
  void Close();

 private:
  struct Descriptor;
  std::unique_ptr<Descriptor> descriptor_;
};

}  // namespace cloche
