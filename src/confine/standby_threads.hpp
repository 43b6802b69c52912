#pragma once

#include <span>

namespace cloche::confine {

struct OtherThreads {
  bool any = false;
  // Threads that a native library started, and that still run.
  bool native = false;
  // A thread was in the middle of native work, so the pools were left as they were and a clone cannot use them.
  bool busy = false;
};

// A clone has only the thread that made it, and a library that waits for its other threads would hang there. This
// has the libraries that can do so stop their pools, which they start again on demand. The caller holds Python's
// global lock, and names Python's other threads.
OtherThreads SettleThreads(std::span<const int> python_threads);

}  // namespace cloche::confine
